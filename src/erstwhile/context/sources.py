"""Gathering the items of a brief from the profile, pinned records, task memory and recall."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from itertools import chain, zip_longest
from typing import get_args

from erstwhile.context.answers import Answers
from erstwhile.context.approved_calls import approved_call_items
from erstwhile.context.brief import Item
from erstwhile.context.excerpts import Excerpts, best_sentences, episode_item, fact_item, sentences_of, shortened
from erstwhile.context.handoff import handoff_items, has_called_tools, state_items
from erstwhile.context.prompts import Prompt, is_filler, subject_terms
from erstwhile.context.repository import command_items, current_fix, file_items, known_fixes
from erstwhile.context.shared_fixes import shared_fix_item, shared_fix_items
from erstwhile.context.statements import Task, statement_item, statement_items
from erstwhile.enrichment.worker import Worker
from erstwhile.errors import UnavailableError
from erstwhile.extraction.phrases import has, plain
from erstwhile.extraction.readings import key_terms
from erstwhile.knowledge.lessons import composition, keys
from erstwhile.knowledge.lessons.retrieval import Retrieval
from erstwhile.knowledge.lessons.service import TaskMemory
from erstwhile.search.recall import Search
from erstwhile.store import Transaction, episodes, jobs, knowledge, streams
from erstwhile.traces.commands import command_of
from erstwhile.traces.results import error_signature, signature_key
from erstwhile.traces.shared_tools import SharedError
from erstwhile.traces.suggestions import AdviserCache
from erstwhile.types.episodes import EpisodeType
from erstwhile.types.filters import Filters
from erstwhile.types.lessons import Lesson
from erstwhile.types.search import Hit
from erstwhile.types.traces import Call

_MAX_TASK_CHARACTERS = 3500
_MAX_HITS = 10
_MAX_LESSONS = 5
_MIN_SHARE_OF_BEST_LESSON = 0.45
_MAX_LESSON_CHARACTERS = 600
_MAX_COMMAND_TASK_TERMS = 12
_MAX_PLANS = 2
_MIN_PLAN_TERMS = 2
_MIN_SHARED_TERMS = 2
_MAX_PINNED = 50
_MAX_TOOL_LESSONS = 200
UNREAD_MESSAGES = "Some messages have not been read yet; memory_flush waits for them."
_MAX_CAUGHT_UP = {"profile": 256, "embed": 8}
# A statement may be an allergy, so it is worth a longer wait than a vector.
_CATCH_UP_SECONDS = {"profile": 5.0, "embed": 1.0}
_FIX_REASON = "fix for the last call's error"
_RECALLED_TYPES = ["fact", *get_args(EpisodeType)]


@dataclass
class Sources:
    search: Search
    worker: Worker
    task_memory: TaskMemory
    advisers: AdviserCache
    now: datetime
    read_only: bool
    notices: list[str] = field(default_factory=list)

    def items(self, task: str | None, conversation: str | None = None, *, standing: bool = True) -> list[Item]:
        """Standing items, then the relevant ones, each kind best first."""
        search, query = self.search, (task or "").strip()[:_MAX_TASK_CHARACTERS]
        is_start, query = standing and not query, "" if is_filler(query) else query
        self._catch_up()
        hits, embedded = self._recall(query) if query else ([], None)
        advice = [*self._lessons(query), *self._plans(query)] if query else []
        advice += self._shared_fixes(embedded, advice) if embedded else []
        prompt = Prompt(query)
        answers = self._answers(prompt, hits, embedded, conversation) if embedded else []
        with search.store.read(search.workspace, search.scopes) as tx:
            pinned = list(self._pinned(tx, query, conversation))
            excerpts = list(Excerpts(tx, self.now, query, conversation).items(hits))
            is_particular = bool(answers) or (bool(conversation) and not search.scopes.name and prompt.starts_change)
            excerpts = [*(item for item in excerpts if not (is_particular and _is_background(item, prompt))), *answers]
            embedded = embedded and replace(embedded, has_strong_hit=any(item.is_strong for item in excerpts))
            stated = statement_items(tx, self.now, embedded, conversation, standing=standing)
            is_under_way = bool(query and conversation and has_called_tools(tx, conversation))
            handoff = handoff_items(tx, self.now, conversation) if is_start else []
            # Once work is under way, "what is left?" is about this conversation.
            if prompt.asks_for_state and not answers and (prompt.names_earlier_session or not is_under_way):
                handoff = state_items(tx, self.now, conversation, prompt)
            calls = approved_call_items(tx, self.now, query, standing=standing)
            commands = list(command_items(tx)) if standing and self.task_memory.settings.enabled else []
        is_new_task = not prompt.is_chore and (not conversation or (prompt.starts_change and not is_under_way))
        files = self._likely_files(query, hits, is_typed=bool(conversation)) if is_new_task else []
        files = [item for item in files if not all(path.rpartition("/")[2] in query for path in item.text.split(", "))]
        pinned_ids = {item.id for item in pinned}
        by_id: dict[str, Item] = {}
        # A pinned message that is one statement would otherwise be shown twice.
        pinned = [item for item in pinned if all(item.text != other.text for other in stated if other.id != item.id)]
        always = [item for item in stated if item.is_standing]
        rivals = [[item for item in stated if not item.is_standing], [item for item in excerpts if item.is_strong]]
        best = zip_longest(*(reversed(rivals) if embedded and embedded.asks_for_record else rivals))
        relevant = [
            *handoff,
            *files,
            *(item for item in advice if item.is_strong),
            *filter(None, chain.from_iterable(best)),
            *advice,
            *excerpts,
        ]
        for item in [*always, *calls, *commands, *(pinned if standing else []), *relevant]:
            by_id.setdefault(item.id, item)
        if standing:
            return [replace(item, is_standing=True) if item.id in pinned_ids else item for item in by_id.values()]
        required = {id for item in by_id.values() for id in item.requires}
        return [item for item in by_id.values() if item.id in required or item.id not in pinned_ids]

    def _recall(self, query: str) -> tuple[list[Hit], Task]:
        search = self.search
        recalled, vector = search.recall_with_vector(query, Filters(), _MAX_HITS, self.now, _RECALLED_TYPES)
        hits, task = recalled.hits, Task(query, vector, 0.0)
        self.notices += recalled.notices
        if vector is not None and search.model:
            # The embedder has just answered. If it fails now, most models' baseline is near 0.
            with suppress(Exception):
                task = replace(task, baseline=search.model.baseline())
        return hits, task

    def _answers(self, prompt: Prompt, hits: Sequence[Hit], task: Task, conversation: str | None) -> list[Item]:
        search, answers = self.search, Answers(prompt)
        with search.store.read(search.workspace, search.scopes) as tx:
            if not answers.read(Excerpts(tx, self.now, prompt.text, conversation), hits):
                return []
        answers.compare(partial(self._similarities, task))
        with search.store.read(search.workspace, search.scopes) as tx:
            return list(answers.items(Excerpts(tx, self.now, prompt.text, conversation)))

    def _similarities(self, task: Task, texts: list[str]) -> list[float] | None:
        """None if there is no embedder, or it has failed since it answered for the task."""
        if task.vector is not None and self.search.model:
            with suppress(Exception):
                cosines = self.search.model.documents(texts) @ task.vector
                return [(float(cosine) - task.baseline) / (1 - task.baseline) for cosine in cosines]
        return None

    def _catch_up(self) -> None:
        """The user's latest messages and statements count even if no worker has got to them, as in a short script."""
        search = self.search
        kinds: tuple[jobs.Kind, ...] = () if self.read_only else ("profile", "embed")
        scope = search.scopes.name
        with search.store.read(search.workspace) as tx:
            waiting = {kind: jobs.latest_in_scope(tx, kind, scope, _MAX_CAUGHT_UP[kind]) for kind in kinds}
        if not any(waiting.values()):
            return

        def finish() -> bool:
            with suppress(UnavailableError):
                for kind, positions in waiting.items():
                    self.worker.finish(search.workspace, kind, positions, time.monotonic() + _CATCH_UP_SECONDS[kind])
            return True

        self.worker.for_reader(search.workspace, finish)
        with search.store.read(search.workspace) as tx:
            if jobs.latest_in_scope(tx, "profile", scope, 1):
                self.notices.append(UNREAD_MESSAGES)

    def _pinned(self, tx: Transaction, task: str, conversation: str | None) -> Iterator[Item]:
        for entry in knowledge.pinned(tx, _MAX_PINNED):
            if entry.status_at(self.now) not in ("active", "contested"):
                continue
            if not entry.statement_kind:
                item = fact_item(tx, entry, self.now, "pinned")
                yield replace(item, text=shortened(item.text, _MAX_LESSON_CHARACTERS))
            elif entry.scope in tx.scopes.owned:
                yield replace(statement_item(tx, entry, self.now), why="pinned")
        pinned = [entry for entry in episodes.pinned(tx, _MAX_PINNED) if not (entry.replaced_by or entry.record_kind)]
        if not pinned:
            return
        archived, terms = streams.archived_among(tx, {entry.stream for entry in pinned}), set(key_terms(task))
        entries = {entry.id: entry for entry in pinned if entry.stream not in archived}
        contents = {id: entry.content for id, entry in entries.items()}
        texts = Excerpts(tx, self.now, task, conversation).current_texts(entries, contents)
        for id in sorted(texts, key=lambda id: -entries[id].position):
            if text := best_sentences(sentences_of(texts[id]), terms):
                yield episode_item(tx, entries[id], text, "pinned")

    def _lessons(self, query: str) -> Iterator[Item]:
        settings = self.task_memory.settings
        if not settings.enabled:
            return
        retrieval = Retrieval(
            self.task_memory, self.search, self.worker, self.now, query, _MAX_LESSONS, settings.retrieval_algo
        )
        # No language model: a brief precedes every call to one.
        retrieved = retrieval.run(read_only=self.read_only, with_model=False)
        self.notices += retrieved.notices
        # The commands that work are standing items, and the fix for a command's error comes when it fails.
        terms = set(key_terms(query))
        lessons = [lesson for lesson in retrieved.retrieved_memory if not _is_for_later(lesson, terms)]
        # A lesson is advice for work to be done, and seldom the answer to a question of fact.
        asks_fact = has("asks_fact", plain(query))
        shown: set[str | None] = {None}
        for lesson in lessons:
            # A lesson matches as well as those that it may correct.
            older = " ".join(other.content for other in lessons if other.newer_lesson == lesson.id)
            item = _lesson_item(lesson, terms, older)
            is_close = (lesson.score or 0) >= _MIN_SHARE_OF_BEST_LESSON * (lessons[0].score or 0)
            is_answer = item.is_strong and (len(terms) > 1 or not asks_fact)
            if not (is_answer or (is_close and not asks_fact)) or lesson.newer_lesson not in shown:
                continue
            if lesson.form != "command_error":
                shown.add(lesson.id)
                yield item
                continue
            with self.search.store.read(self.search.workspace, self.search.scopes) as tx:
                current = current_fix(tx, item)
            yield from [current] if current else []

    def _shared_errors(self) -> list[SharedError]:
        search = self.search
        if search.scopes.name is None or not self.task_memory.settings.enabled:
            return []
        with search.store.read(search.workspace, search.scopes) as tx:
            return self.advisers.shared_fixes(tx)

    def _shared_fixes(self, task: Task, advice: Sequence[Item]) -> list[Item]:
        """What other scopes learned about the errors that this scope's own advice doesn't cover."""
        if not (errors := self._shared_errors()):
            return []
        with self.search.store.read(self.search.workspace, self.search.scopes) as tx:
            lessons = knowledge.with_ids(tx, [item.id for item in advice if item.type == "lesson"]).values()
        covered = {(lesson.body.get("tool"), signature_key(lesson.body.get("error") or "")) for lesson in lessons}
        errors = [error for error in errors if (error.tool, error.key) not in covered]
        return shared_fix_items(errors, task.text, partial(self._similarities, task))

    def _likely_files(self, query: str, hits: Sequence[Hit], *, is_typed: bool) -> list[Item]:
        if not query:
            return []
        finder = self.advisers.of(self.search.workspace, self.search.scopes).files
        return list(file_items(finder, query, hits, self.now, is_typed=is_typed))

    def _plans(self, query: str) -> Iterator[Item]:
        search = self.search
        if not (advised := self.advisers.of(search.workspace, search.scopes).plans_for(query)):
            return
        with search.store.read(search.workspace, search.scopes) as tx:
            entries = knowledge.with_ids(tx, advised)
        terms = set(key_terms(query))
        plans = [entries[id] for id in advised if id in entries and entries[id].is_in_effect][:_MAX_PLANS]
        for plan in plans:
            # A plan is advised for any goal that shares a word with an earlier one.
            # A coding run's plan is only the programs that it ran, which the standing items give.
            if any(node.get("command") for node in plan.body["nodes"]) and len(terms) > _MAX_COMMAND_TASK_TERMS:
                continue
            if len(terms.intersection(key_terms(plan.indexed_text))) >= min(_MIN_PLAN_TERMS, len(terms)):
                with self.search.store.read(self.search.workspace, self.search.scopes) as tx:
                    item = fact_item(tx, plan, self.now, "worked for similar tasks")
                yield item

    def advice(self, calls: Sequence[Call]) -> list[Item]:
        """What got earlier runs past the last call's error."""
        last, search = calls[-1], self.search
        if not (last.error and self.task_memory.settings.enabled):
            return []
        error = signature_key(error_signature(last.error, last.args))
        with search.store.read(search.workspace, search.scopes) as tx:
            lessons = knowledge.about(tx, [keys.tool_key(last.tool)], _MAX_TOOL_LESSONS)
            fixes = known_fixes(tx, last, self.now, _FIX_REASON)
            # A command's error is matched by `known_fixes`, but a caller may have written about it too.
            lessons = [lesson for lesson in lessons if not command_of(last) or lesson.body["written_by"] != "rules"]
            reported = [
                replace(item := fact_item(tx, lesson, self.now, _FIX_REASON), text=_with_fix(item.text, fix))
                for lesson in lessons
                if (fix := lesson.body["fix"] or (lesson.body["written_by"] != "rules" and lesson.text))
                and signature_key(error_signature(lesson.body["error"] or "")) == error
            ]
        return [*fixes, *reported[:_MAX_LESSONS]] or [
            shared_fix_item(shared, _FIX_REASON)
            for shared in self._shared_errors()
            if (shared.tool, shared.key) == (last.tool, error)
        ]


def _is_background(item: Item, prompt: Prompt) -> bool:
    """Whether a commit or a document only describes the project that a prompt is about, with nothing to heed."""
    if item.type not in ("code", "document"):
        return False
    text, shared = plain(item.text), prompt.terms.keys() & subject_terms(item.text).keys()
    is_on_subject = len(shared) >= _MIN_SHARED_TERMS and 2 * len(shared) > len(prompt.terms)
    return not (is_on_subject or any(has(name, text) for name in ("gives_warning", "gives_guidance")))


def _with_fix(text: str, fix: str | None) -> str:
    text = shortened(text, _MAX_LESSON_CHARACTERS)
    return f"{text} Fix: {shortened(fix)}" if fix and fix.lower().rstrip(".") not in text.lower() else text


def _is_for_later(lesson: Lesson, terms: set[str]) -> bool:
    """Whether a lesson that was drawn from commands is not what the task is about."""
    if lesson.form == "command_error":
        named = set(key_terms(lesson.error or ""))
        return 2 * len(terms & named) <= len(named)
    return lesson.form == "command"


def _lesson_item(lesson: Lesson, terms: set[str], older_text: str) -> Item:
    is_long = len(lesson.content) > _MAX_LESSON_CHARACTERS
    text = best_sentences(sentences_of(lesson.content), terms) if is_long else lesson.content
    if lesson.written_by != "rules" and lesson.when_to_use.rstrip("…") not in lesson.content:
        text = f"({shortened(lesson.when_to_use, 120)}) {text}"
    fix = composition.reported_error(lesson).get("Fix")
    item = Item(lesson.id, "lesson", "relevant lesson", lesson.added_at, "lesson", _with_fix(text, fix))
    if lesson.newer_lesson:
        return replace(item, label="lesson (older; a newer one may replace it)", requires=(lesson.newer_lesson,))
    return replace(item, is_strong=2 * len(terms.intersection(key_terms(f"{text} {older_text}"))) > len(terms))
