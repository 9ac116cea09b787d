"""Retrieving local and shared lessons within a deadline, and formatting them for a prompt."""

import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from erstwhile.enrichment.worker import Worker
from erstwhile.errors import InvalidError, describe
from erstwhile.knowledge.lessons import ranking, reflection
from erstwhile.knowledge.lessons.composition import reported_error
from erstwhile.knowledge.lessons.drafts import text_key
from erstwhile.knowledge.lessons.keys import tool_key
from erstwhile.knowledge.lessons.ranking import Candidate
from erstwhile.knowledge.lessons.service import TaskMemory
from erstwhile.providers.llm import Llm
from erstwhile.providers.timeouts import OptionalCall
from erstwhile.records.retrievals import retrieval_id
from erstwhile.records.views import Viewer
from erstwhile.search.recall import Search
from erstwhile.search.texts import Embeddings
from erstwhile.store import knowledge
from erstwhile.text.masking import mask
from erstwhile.text.terms import STOP_WORDS, index_terms
from erstwhile.types.filters import Filters
from erstwhile.types.knowledge import KnowledgeEntry
from erstwhile.types.lessons import Algorithm, Lesson, Retrieved

GUIDANCE = "For this task: "

_OUTDATED = "Where this differs from a newer lesson above, follow that one."
_SENTENCE_BREAK = re.compile(r"(?<=[.!?])\s+|\n+")
_MAX_UNTRIMMED_CHARACTERS = 600
_MAX_CANDIDATES = 60
_MAX_TOOL_NAMES = 300
_ACTIVE_STATUSES = ["active", "contested"]


def memory_string(lessons: Sequence[Lesson], algorithm: Algorithm, query: str) -> str:
    return mask(
        "\n\n".join(_format_lesson(number, lesson, algorithm, query) for number, lesson in enumerate(lessons, 1))
    )


def _format_lesson(number: int, lesson: Lesson, algorithm: Algorithm, query: str) -> str:
    lines: dict[str, str | None]
    if algorithm == "ACE":
        head = [f"[{lesson.id}] helpful={lesson.helpful} harmful={lesson.harmful} neutral={lesson.neutral}"]
        lines = {"Section": lesson.section, "Content": lesson.content}
    elif algorithm == "ReasoningBank":
        head, lines = [], {"Title": lesson.title, "Description": lesson.description, "Content": lesson.content}
    else:
        head, lines = (
            [f"Memory {number}:"],
            {"When to use": lesson.when_to_use, "Content": _trim_to_query(mask(lesson.content), query)},
        )
    lines |= reported_error(lesson) | {"Note": _OUTDATED if lesson.newer_lesson else None}
    # Continuation lines are indented, so that they can't be mistaken for another lesson.
    return "\n".join([*head, *(f"{name}: " + "\n  ".join(text.splitlines()) for name, text in lines.items() if text)])


def _trim_to_query(text: str, query: str) -> str:
    """Cuts a long lesson to its first sentence and the sentences that share a term with the query."""
    if len(text) <= _MAX_UNTRIMMED_CHARACTERS:
        return text
    query_terms = set(index_terms(query)) - STOP_WORDS
    first, *rest = _SENTENCE_BREAK.split(text)
    relevant = [sentence for sentence in rest if query_terms.intersection(index_terms(sentence))]
    return " ".join([first, *relevant, "…"]) if 0 < len(relevant) < len(rest) else text


@dataclass
class Retrieval:
    memory: TaskMemory
    search: Search
    worker: Worker
    now: datetime
    query: str
    k: int
    algorithm: Algorithm

    def run(self, *, read_only: bool, local_only: bool = False, with_model: bool = True) -> Retrieved:
        # The query may be sent to a model or a server.
        self.query = mask(self.query)
        workspace, llm = self.search.workspace, self.memory.llm if with_model and not local_only else None
        notices = self.memory.refresh(workspace, read_only=read_only)
        server = None if local_only else self.memory.server(workspace)
        # Sending removes calls from the outbox, which is a write.
        send = None if local_only or read_only else self.memory.start_sending(workspace, self.worker)
        server_query = server and OptionalCall(
            "the shared server", lambda: server.retrieve(self.query, self.k, self.search.scopes, self.algorithm)
        )
        llm_check = llm and OptionalCall("the language model", llm.check)
        deadline = time.monotonic() + self.memory.settings.timeout
        local = self._local_candidates()
        shared = self._only_new((server_query.result(deadline) if server_query else None) or [], local)
        lessons = self._top_lessons(local, shared, notices)
        calls = [call for call in (server_query, send, llm_check) if call]
        for call in calls:
            call.result(deadline)
        problems, guidance = [call.problem for call in calls if call.problem], None
        if llm and llm_check and not llm_check.problem and self.algorithm == "ReMe" and lessons:
            adaptation = OptionalCall("the language model", lambda: _adapt(llm, self.query, lessons, notices))
            lessons, guidance = adaptation.result(time.monotonic() + self.memory.settings.timeout) or (lessons, None)
            problems += [adaptation.problem] if adaptation.problem else []
        text = memory_string(lessons, self.algorithm, self.query)
        reason = "; ".join(dict.fromkeys(problems)) if calls else self.memory.no_service_reason
        return Retrieved(
            status="persisted_only" if reason else "success",
            reason=reason or None,
            notices=list(notices),
            memory_string=f"{GUIDANCE}{guidance}\n\n{text}" if guidance else text,
            retrieved_memory=lessons,
            retrieval_id=retrieval_id([lesson.id for lesson in lessons]),
        )

    def _local_candidates(self) -> list[KnowledgeEntry]:
        """All lessons if there are few. Otherwise recall's hits, and the lessons about a tool that the query names."""
        store, workspace = self.search.store, self.search.workspace
        with store.read(workspace, self.search.scopes) as tx:
            first_page = knowledge.page(tx, 0, _MAX_CANDIDATES + 1, kinds=["lesson"], statuses=_ACTIVE_STATUSES)
        if len(first_page) <= _MAX_CANDIDATES:
            return first_page
        hits = self.search.recall(self.query, Filters(), _MAX_CANDIDATES, self.now, ["lesson"]).hits
        names = ranking.possible_tool_names(self.query)
        with store.read(workspace, self.search.scopes) as tx:
            about_tools = knowledge.about(tx, map(tool_key, [*names[:_MAX_TOOL_NAMES], *names[-20:]]), _MAX_CANDIDATES)
            entries = knowledge.with_ids(tx, [hit.id for hit in hits]) | {entry.id: entry for entry in about_tools}
        return [entry for entry in entries.values() if entry.is_in_effect]

    def _only_new(self, shared: list[Lesson], local: list[KnowledgeEntry]) -> list[Lesson]:
        """The server's lessons that neither duplicate a local lesson nor were retracted or superseded here."""
        with self.search.store.read(self.search.workspace) as tx:
            stored = knowledge.with_ids(tx, [lesson.id for lesson in shared]).values()
        ended = {entry.id for entry in stored if entry.status in ("retracted", "superseded")}
        ids, texts = {entry.id for entry in local} | ended, [text_key(entry.text) for entry in local]
        return [lesson for lesson in shared if lesson.id not in ids and text_key(lesson.content) not in texts]

    def _top_lessons(self, local: list[KnowledgeEntry], shared: list[Lesson], notices: list[str]) -> list[Lesson]:
        candidates = [*map(Candidate.of, local), *map(Candidate.of, shared)]
        ranked = ranking.rank(self.query, candidates, self.algorithm, self._embed(candidates, notices))
        positions = {entry.id: entry.position for entry in local}
        written = [lesson for lesson in candidates if lesson.body.written_by != "rules"]
        written.sort(key=lambda lesson: (lesson.body.added_at, positions.get(lesson.id, 0)))
        newer = ranking.newer_lessons(ranked, written)
        scores = dict(ranking.newest_first(ranked, newer)[: self.k])
        with self.search.store.read(self.search.workspace) as tx:
            viewer = Viewer(tx, self.search.retention, self.now)
            lessons = {lesson.id: lesson for lesson in shared} | {
                id: viewer.view(entry, Lesson)
                for id, entry in knowledge.with_ids(tx, scores).items()
                if entry.is_in_effect
            }
        return [
            lessons[id].model_copy(update={"score": score, "newer_lesson": newer.get(id)})
            for id, score in scores.items()
            if id in lessons
        ]

    def _embed(self, candidates: list[Candidate], notices: list[str]) -> Embeddings | None:
        embedder = self.memory.embedder
        if not (embedder and candidates):
            return None
        query, texts = self.query[:4000], ranking.compared_texts(candidates, self.algorithm)
        if self.memory.embeds_remotely:
            call = OptionalCall("the embedder", lambda: embedder.embed(query, texts))
            embeddings = call.result(time.monotonic() + self.memory.settings.timeout)
            notices += [f"Ranked by keywords alone, because {call.problem}."] if call.problem else []
            return embeddings
        try:
            is_unreadable = self.search.model and not self.search.model.can_read(query)
            return None if is_unreadable else embedder.embed(query, texts)
        except Exception as error:  # noqa: BLE001 - the embedder may be the caller's own code
            notices.append(f"Ranked by keywords alone, because the embedder failed: {describe(error)}")
            return None


def _adapt(llm: Llm, query: str, lessons: list[Lesson], notices: list[str]) -> tuple[list[Lesson], str | None]:
    try:
        return reflection.adapt(llm, query, lessons)
    except InvalidError as error:
        notices.append(f"Not reranked or rewritten: {error}.")
        return lessons, None
