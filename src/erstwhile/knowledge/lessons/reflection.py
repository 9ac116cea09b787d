"""The steps of each algorithm that a language model takes, and the queued job that runs them.

Every reply is validated before it is used.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from importlib.resources import files
from typing import Any, Literal, TypeVar

from pydantic import BaseModel

from erstwhile.config import Config
from erstwhile.errors import UnavailableError, describe
from erstwhile.knowledge.lessons import crediting, drafts, keys, matching, merge
from erstwhile.knowledge.lessons.ranking import Candidate, rank
from erstwhile.providers.llm import Llm
from erstwhile.records.unit_of_work import UnitOfWork
from erstwhile.store import Transaction, episodes, evidence, jobs, knowledge
from erstwhile.text.json_text import compact_json, leaves
from erstwhile.text.masking import mask, mask_json, mask_start
from erstwhile.text.terms import STOP_WORDS, index_terms
from erstwhile.traces.memory_calls import without_memory_calls
from erstwhile.traces.sketches import trace_keywords
from erstwhile.types.base import JsonObject
from erstwhile.types.episodes import LogEntry
from erstwhile.types.lessons import Algorithm, Draft, Lesson, submission_of
from erstwhile.types.traces import Trace, trace_of

Reply = TypeVar("Reply", bound=BaseModel)

_MAX_DRAFTS = 3
_MIN_CHARACTERS, _MAX_CHARACTERS = 15, 1000
_MIN_SCORE = 0.5
_PROMPT_CALLS = 30
_PROMPT_TURNS = 6
_PROMPT_BULLETS = 8
_PROMPT_ATTEMPTS = 4
_RECENT_LESSONS = 300
_PROMPT_VALUE_CHARACTERS = 300


class _Tag(BaseModel):
    id: str
    helpful: bool


class _Reflection(BaseModel):
    insight: str
    tags: list[_Tag] = []


class _Delta(BaseModel):
    op: Literal["add", "update", "remove", "ADD", "UPDATE", "REMOVE"]
    id: str | None = None
    section: str | None = None
    content: str | None = None


class _Curation(BaseModel):
    operations: list[_Delta]


class _Verdict(BaseModel):
    success: bool


class _Strategy(BaseModel):
    title: str
    description: str = ""
    content: str


class _Strategies(BaseModel):
    items: list[_Strategy]


class _Experience(BaseModel):
    when_to_use: str
    content: str


class _Experiences(BaseModel):
    lessons: list[_Experience]


class _Scores(BaseModel):
    scores: list[float]


class _Adaptation(BaseModel):
    order: list[int]
    guidance: str = ""


@dataclass
class Proposal:
    """What a model would change. `Reflection.save` applies the changes."""

    added: list[Draft] = field(default_factory=list)
    updated: dict[str, Draft] = field(default_factory=dict)
    removed: set[str] = field(default_factory=set)
    tagged: dict[str, bool] = field(default_factory=dict)


def _ask(llm: Llm, prompt: str, data: JsonObject, reply_type: type[Reply]) -> Reply:
    instructions = files(__package__).joinpath("prompts", f"{prompt}.txt").read_text("utf-8")
    messages = [{"role": "system", "content": instructions}, {"role": "user", "content": compact_json(mask_json(data))}]
    return llm.structured(messages, reply_type)


def _content_terms(value: Any) -> set[str]:
    return set(index_terms(" ".join(str(item) for _, item in leaves(value)))) - STOP_WORDS


def _valid_drafts(run: JsonObject, algorithm: Algorithm, proposed: Sequence[dict[str, str | None]]) -> list[Draft]:
    """The proposals that have a sensible length, are about the run, and aren't the prompt's placeholders."""
    run_terms, valid = _content_terms(run), []
    for fields in proposed:
        texts = {
            name: mask(" ".join(text.encode(errors="replace").decode().split()))
            for name, text in fields.items()
            if text
        }
        content = texts.get("content", "")
        is_looping = 3 * len(set(content.split())) < len(content.split())
        if (
            _MIN_CHARACTERS <= len(content) <= _MAX_CHARACTERS
            and not content.startswith("<")
            and not is_looping
            and len(_content_terms(content) & run_terms) >= 2
        ):
            short = {name: text[:200] for name, text in texts.items() if not text.startswith("<")}
            valid.append(Draft.model_validate(short | {"form": "model", "algorithm": algorithm, "content": content}))
    return valid[:_MAX_DRAFTS]


def ace(llm: Llm, run: JsonObject, bullets: dict[str, str]) -> Proposal:
    """A reflector diagnoses the run and tags bullets; a curator turns that into small deltas."""
    listed = [{"id": id, "content": content} for id, content in bullets.items()]
    reflection = _ask(llm, "ace_reflect", {"run": run, "bullets": listed}, _Reflection)
    insight = reflection.insight[:_MAX_CHARACTERS].encode(errors="replace").decode()
    curation = _ask(llm, "ace_curate", {"insight": insight, "bullets": listed}, _Curation)
    proposal = Proposal(tagged={tag.id: tag.helpful for tag in reflection.tags if tag.id in bullets})
    for delta in curation.operations[:_MAX_DRAFTS]:
        drafts = _valid_drafts(run, "ACE", [{"content": delta.content, "section": delta.section}])
        if delta.op.lower() == "add":
            proposal.added += drafts
        elif delta.id in bullets and delta.op.lower() == "remove":
            proposal.removed.add(delta.id)
        elif delta.id in bullets and drafts:
            proposal.updated[delta.id] = drafts[0]
    return proposal


def reasoning_bank(llm: Llm, run: JsonObject, attempts: list[JsonObject]) -> Proposal:
    """A run whose outcome isn't known is judged first."""
    if run["outcome"] not in ("success", "failure") and run.get("calls"):
        run = run | {"outcome": "success" if _ask(llm, "judge", {"run": run}, _Verdict).success else "failure"}
    items = _ask(llm, "bank_distil", {"run": run, "other_attempts": attempts}, _Strategies).items
    return Proposal(
        _valid_drafts(run, "ReasoningBank", [item.model_dump() | {"section": "strategies"} for item in items])
    )


def reme(llm: Llm, run: JsonObject, attempts: list[JsonObject]) -> Proposal:
    lessons = _ask(llm, "reme_extract", {"run": run, "other_attempts": attempts}, _Experiences).lessons
    if not (drafts := _valid_drafts(run, "ReMe", [lesson.model_dump() for lesson in lessons])):
        return Proposal()
    listed = [draft.model_dump(include={"when_to_use", "content"}) for draft in drafts]
    scores = _ask(llm, "reme_validate", {"run": run, "lessons": listed}, _Scores).scores
    return Proposal([draft for draft, score in zip(drafts, scores, strict=False) if score >= _MIN_SCORE])


def adapt(llm: Llm, query: str, lessons: Sequence[Lesson]) -> tuple[list[Lesson], str | None]:
    """ReMe's reranking and rewriting. The model can't drop a lesson, and its guidance must be based on the lessons."""
    numbered = [
        {
            "number": number,
            "when_to_use": mask_start(lesson.when_to_use, _MAX_CHARACTERS),
            "content": mask_start(lesson.content, _MAX_CHARACTERS),
        }
        for number, lesson in enumerate(lessons, 1)
    ]
    reply = _ask(llm, "reme_adapt", {"task": query[:4000], "lessons": numbered}, _Adaptation)
    order = dict.fromkeys(
        [*(number for number in reply.order if 1 <= number <= len(lessons)), *range(1, len(lessons) + 1)]
    )
    guidance = " ".join(reply.guidance.encode(errors="replace").decode().split())
    terms = _content_terms(guidance)
    is_faithful = _MIN_CHARACTERS <= len(guidance) <= 2 * _MAX_CHARACTERS and 2 * len(
        terms & _content_terms([query, numbered])
    ) > len(terms)
    return [lessons[number - 1] for number in order], guidance if is_faithful else None


@dataclass(frozen=True)
class ReflectionInput:
    entry: LogEntry
    trace: Trace
    run: JsonObject
    bullets: dict[str, str]
    attempts: list[JsonObject]


ReflectionResult = tuple[list[tuple[ReflectionInput, Proposal]], dict[int, str]]


class Reflection:
    """The job in which a language model draws lessons from a trace or a lesson submission."""

    kind: jobs.Kind = "reflect"
    batch_size = 1

    def __init__(self, llm: Llm, timeout: float, config: Config, now: Callable[[], datetime]) -> None:
        self._llm = llm
        self._config = config
        self._now = now
        self.lease_seconds: float | None = jobs.LEASE_SECONDS + 3 * timeout

    def blocked_reason(self, tx: Transaction) -> str | None:
        return None

    def load(self, tx: Transaction, positions: Sequence[int]) -> list[ReflectionInput]:
        return [
            work
            for entry in episodes.at(tx, positions).values()
            if not entry.replaced_by and (work := self._input_for(tx, entry))
        ]

    def _input_for(self, tx: Transaction, entry: LogEntry) -> ReflectionInput | None:
        submission = submission_of(entry)
        if (trace := drafts.as_trace(submission) if submission else trace_of(entry)) is None:
            return None
        trace = trace if submission else without_memory_calls(trace)
        run = _summarise(trace) | ({"the_agents_own_note": submission.content[:2000]} if submission else {})
        # Only the episode's scope, because a run in one scope must not change the lessons of another.
        recent = [
            lesson
            for written in (True, False)
            for lesson in knowledge.latest_of_topic(tx, keys.topic(entry.scope, written), _RECENT_LESSONS)
        ]
        lessons = {lesson.id: Candidate.of(lesson) for lesson in recent if lesson.is_in_effect}
        related = rank(compact_json(run), list(lessons.values()), "ACE")[:_PROMPT_BULLETS]
        same_task = [
            keys.lesson_id(entry.scope, key)
            for key, _ in drafts.attempt(trace.model_copy(update={"outcome": "success"}), "ReMe")
        ]
        others = [
            row for id in same_task for row in evidence.latest(tx, id, _PROMPT_ATTEMPTS + 1) if row.source != entry.id
        ]
        attempts = [
            {"outcome": row.detail["outcome"], "tools": row.detail.get("tools", [])}
            for row in others[:_PROMPT_ATTEMPTS]
        ]
        return ReflectionInput(
            entry, trace, run, {id: mask_start(lessons[id].text, 1000) for id, _ in related}, attempts
        )

    def compute(self, work: list[ReflectionInput]) -> ReflectionResult:
        proposals, errors = [], {}
        for item in work:
            try:
                proposals.append((item, self._propose(item)))
            except UnavailableError:
                raise
            except Exception as error:  # noqa: BLE001 - the model may be the caller's own code
                errors[item.entry.position] = describe(error)
        return proposals, errors

    def _propose(self, work: ReflectionInput) -> Proposal:
        algorithm = self._config.task_memory.summary_algo
        if algorithm == "ACE":
            return ace(self._llm, work.run, work.bullets)
        return (reme if algorithm == "ReMe" else reasoning_bank)(self._llm, work.run, work.attempts)

    def save(
        self, tx: Transaction, positions: Sequence[int], result: ReflectionResult
    ) -> tuple[set[int], dict[int, str]]:
        # A job is gone if its episode was forgotten, or task memory cleared, meanwhile.
        proposals, errors = result
        queued, uow = jobs.among(tx, self.kind, positions), UnitOfWork(tx, self._now())
        for work, proposal in proposals:
            if work.entry.position in queued:
                self._apply(uow, work, proposal)
        uow.save()
        return queued - errors.keys(), errors

    def _apply(self, uow: UnitOfWork, work: ReflectionInput, proposal: Proposal) -> None:
        """A model may add lessons, and reword or retire its own. Any other lesson it can only rate."""
        entry, task = work.entry, {"query": " ".join(trace_keywords(work.trace)) or None}
        named = uow.with_ids([*proposal.updated, *proposal.removed, *proposal.tagged])
        lessons = {id: lesson for id, lesson in named.items() if lesson.is_in_effect}
        reworded = {
            id: draft
            for id, draft in proposal.updated.items()
            if id in lessons and lessons[id].body["written_by"] == "model" and not lessons[id].pinned
        }
        added = [*proposal.added, *(draft for id, draft in proposal.updated.items() if id not in reworded)]
        drafts = [*reworded.items(), *((self._target_id(uow, entry, draft), draft) for draft in added)]
        supported = {row.record for row in evidence.from_sources(uow.tx, [entry.id])}
        for id, helpful in proposal.tagged.items():
            # A run that named its retrievals has credited them by its outcome already.
            if id in lessons and id not in supported and not work.trace.retrieval_ids:
                crediting.credit(uow, lessons[id], helpful, self._config)
        for id in proposal.removed & lessons.keys():
            lesson = lessons[id]
            if lesson.body["written_by"] == "model" and lesson.harmful > lesson.helpful + 1:
                crediting.retire(uow, lesson, "The curator found it wrong, and it has done more harm than good.", "ACE")
        merge.add(uow, entry, [(id, draft.model_copy(update=task)) for id, draft in drafts])

    def _target_id(self, uow: UnitOfWork, entry: LogEntry, draft: Draft) -> str:
        return matching.target_id(uow, entry.scope, ["text", drafts.text_key(draft.content)], draft)


def _summarise(trace: Trace) -> JsonObject:
    """A run, small enough for a prompt: its errors first, then its last calls."""

    def shorten(value: Any) -> str:
        return (value if isinstance(value, str) else compact_json(value))[:_PROMPT_VALUE_CHARACTERS]

    indexes = sorted(range(len(trace.tool_graph)), key=lambda index: (trace.tool_graph[index].failed, index))[
        -_PROMPT_CALLS:
    ]
    calls = [
        {"tool": call.tool}
        | {
            name: shorten(value)
            for name in ("args", "error" if call.failed else "result")
            if (value := getattr(call, name)) is not None
        }
        for call in (trace.tool_graph[index] for index in sorted(indexes))
    ]
    turns = [f"{turn.role}: {shorten(turn.text)}" for turn in trace.dialogue[-_PROMPT_TURNS:]]
    return {"goal": trace.goal[:1000], "outcome": trace.outcome, "calls": calls} | (
        {"last_turns": turns} if turns else {}
    )
