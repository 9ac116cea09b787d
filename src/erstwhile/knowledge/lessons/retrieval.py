"""One retrieval of lessons, local and shared, within one deadline, and its text."""

import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from erstwhile.enrichment.worker import Worker
from erstwhile.errors import InvalidError, describe
from erstwhile.knowledge.lessons import credit, ranking, reflection
from erstwhile.knowledge.lessons.drafts import text_key
from erstwhile.knowledge.lessons.merge import tool_key
from erstwhile.knowledge.lessons.ranking import Candidate
from erstwhile.knowledge.lessons.service import TaskMemory
from erstwhile.providers.llm import Llm
from erstwhile.providers.timeouts import OptionalCall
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

_SENTENCE_BREAK = re.compile(r"(?<=[.!?])\s+|\n+")
_SHORT_ENOUGH = 600


def memory_string(lessons: Sequence[Lesson], algorithm: Algorithm, query: str) -> str:
    return mask("\n\n".join(_block(number, lesson, algorithm, query) for number, lesson in enumerate(lessons, 1)))


def _block(number: int, lesson: Lesson, algorithm: Algorithm, query: str) -> str:
    lines: dict[str, str | None]
    if algorithm == "ACE":
        head = [f"[{lesson.id}] helpful={lesson.helpful} harmful={lesson.harmful} neutral={lesson.neutral}"]
        lines = {"Section": lesson.section, "Content": lesson.content}
    elif algorithm == "ReasoningBank":
        head, lines = [], {"Title": lesson.title, "Description": lesson.description, "Content": lesson.content}
    else:
        head, lines = (
            [f"Memory {number}:"],
            {"When to use": lesson.when_to_use, "Content": _for_query(mask(lesson.content), query)},
        )
    lines |= reported_error(lesson)
    # Further lines of a text are indented, so that they can't pass for another lesson.
    return "\n".join([*head, *(f"{name}: " + "\n  ".join(text.splitlines()) for name, text in lines.items() if text)])


def reported_error(lesson: Lesson) -> dict[str, str | None]:
    """What `tools_used` adds to a caller's own words."""
    if lesson.written_by != "caller" or not lesson.tool:
        return {}
    return {"Failed": f"{lesson.tool}: {lesson.error}", "Fix": lesson.fix}


def _for_query(text: str, query: str) -> str:
    """A long lesson, cut to its first sentence and those that touch the query."""
    if len(text) <= _SHORT_ENOUGH:
        return text
    asked = set(index_terms(query)) - STOP_WORDS
    first, *rest = _SENTENCE_BREAK.split(text)
    kept = [sentence for sentence in rest if asked.intersection(index_terms(sentence))]
    return " ".join([first, *kept, "…"]) if 0 < len(kept) < len(rest) else text


_CANDIDATES = 60
_TOOLS_LOOKED_UP = 300
_STANDING = ["active", "contested"]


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
        # It may go to a model or a server.
        self.query = mask(self.query)
        workspace, llm = self.search.workspace, self.memory.llm if with_model and not local_only else None
        notices = self.memory.refresh(workspace, read_only=read_only)
        server = None if local_only else self.memory.server(workspace)
        # Sending removes calls from the outbox, which is a write.
        sending = None if local_only or read_only else self.memory.sending(workspace, self.worker)
        asking_server = server and OptionalCall(
            "the shared server", lambda: server.retrieve(self.query, self.k, self.search.scopes, self.algorithm)
        )
        checking = llm and OptionalCall("the language model", llm.check)
        deadline = time.monotonic() + self.memory.settings.timeout
        local = self._local()
        shared = self._news((asking_server.result(deadline) if asking_server else None) or [], local)
        lessons = self._best(local, shared, notices)
        errands = [errand for errand in (asking_server, sending, checking) if errand]
        for errand in errands:
            errand.result(deadline)
        problems, guidance = [errand.problem for errand in errands if errand.problem], None
        if llm and checking and not checking.problem and self.algorithm == "ReMe" and lessons:
            adapting = OptionalCall("the language model", lambda: _adapted(llm, self.query, lessons, notices))
            lessons, guidance = adapting.result(time.monotonic() + self.memory.settings.timeout) or (lessons, None)
            problems += [adapting.problem] if adapting.problem else []
        text = memory_string(lessons, self.algorithm, self.query)
        reason = "; ".join(dict.fromkeys(problems)) if errands else self.memory.absence
        return Retrieved(
            status="persisted_only" if reason else "success",
            reason=reason or None,
            notices=list(notices),
            memory_string=f"{GUIDANCE}{guidance}\n\n{text}" if guidance else text,
            retrieved_memory=lessons,
            retrieval_id=credit.retrieval_id([lesson.id for lesson in lessons]),
        )

    def _local(self) -> list[KnowledgeEntry]:
        """All lessons while they are few; then those that recall finds, and those about a tool that the query names."""
        store, workspace = self.search.store, self.search.workspace
        with store.read(workspace, self.search.scopes) as tx:
            few = knowledge.page(tx, 0, _CANDIDATES + 1, kinds=["lesson"], statuses=_STANDING)
        if len(few) <= _CANDIDATES:
            return few
        hits = self.search.recall(self.query, Filters(), _CANDIDATES, self.now, ["lesson"]).hits
        named = ranking.possible_tool_names(self.query)
        with store.read(workspace, self.search.scopes) as tx:
            about_tools = knowledge.about(tx, map(tool_key, [*named[:_TOOLS_LOOKED_UP], *named[-20:]]), _CANDIDATES)
            found = knowledge.with_ids(tx, [hit.id for hit in hits]) | {entry.id: entry for entry in about_tools}
        return [entry for entry in found.values() if entry.stands]

    def _news(self, shared: list[Lesson], local: list[KnowledgeEntry]) -> list[Lesson]:
        """Those of the server's lessons that aren't here too, and that haven't been retracted here."""
        with self.search.store.read(self.search.workspace) as tx:
            retracted = {
                id for id, entry in knowledge.with_ids(tx, [one.id for one in shared]).items() if entry.retracted
            }
        ids, texts = {entry.id for entry in local} | retracted, [text_key(entry.text) for entry in local]
        return [one for one in shared if one.id not in ids and text_key(one.content) not in texts]

    def _best(self, local: list[KnowledgeEntry], shared: list[Lesson], notices: list[str]) -> list[Lesson]:
        candidates = [*map(Candidate.of, local), *map(Candidate.of, shared)]
        scores = dict(ranking.rank(self.query, candidates, self.algorithm, self._embed(candidates, notices))[: self.k])
        with self.search.store.read(self.search.workspace) as tx:
            viewer = Viewer(tx, self.search.retention, self.now)
            found = {one.id: one for one in shared} | {
                id: viewer.lesson(entry) for id, entry in knowledge.with_ids(tx, scores).items() if entry.stands
            }
        return [found[id].model_copy(update={"score": score}) for id, score in scores.items() if id in found]

    def _embed(self, candidates: list[Candidate], notices: list[str]) -> Embeddings | None:
        embedder = self.memory.embedder
        if not (embedder and candidates):
            return None
        query, texts = self.query[:4000], ranking.compared_texts(candidates, self.algorithm)
        if self.memory.embeds_remotely:
            errand = OptionalCall("the embedder", lambda: embedder.embed(query, texts))
            found = errand.result(time.monotonic() + self.memory.settings.timeout)
            notices += [f"Ranked by keywords alone, because {errand.problem}."] if errand.problem else []
            return found
        try:
            return embedder.embed(query, texts)
        except Exception as error:  # noqa: BLE001 - the embedder may be the caller's own code
            notices.append(f"Ranked by keywords alone, because the embedder failed: {describe(error)}")
            return None


def _adapted(llm: Llm, query: str, lessons: list[Lesson], notices: list[str]) -> tuple[list[Lesson], str | None]:
    try:
        return reflection.adapt(llm, query, lessons)
    except InvalidError as error:
        notices.append(f"Not reranked or rewritten: {error}.")
        return lessons, None
