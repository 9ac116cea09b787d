"""The steps of each algorithm that a language model takes, and the queued job that runs them.

Nothing that it says is used unchecked.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from importlib.resources import files
from typing import Any, Literal, TypeVar

from pydantic import BaseModel

from erstwhile.config import Config
from erstwhile.errors import UnavailableError, describe
from erstwhile.knowledge.lessons import drafts, merge
from erstwhile.knowledge.lessons.ranking import Candidate, rank
from erstwhile.providers.llm import Llm
from erstwhile.records.unit_of_work import UnitOfWork
from erstwhile.store import Transaction, episodes, evidence, jobs, knowledge
from erstwhile.text.json_text import compact_json, leaves
from erstwhile.text.masking import mask, mask_json, mask_start
from erstwhile.text.terms import STOP_WORDS, index_terms
from erstwhile.traces.sketches import trace_keywords
from erstwhile.types.base import JsonObject
from erstwhile.types.episodes import LogEntry
from erstwhile.types.lessons import Algorithm, Draft, Lesson, taught_in
from erstwhile.types.traces import Trace, trace_of

Shape = TypeVar("Shape", bound=BaseModel)

_MOST_DRAFTS = 3
_SHORTEST, _LONGEST = 15, 1000
_VALID_FROM = 0.5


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


class _Adapted(BaseModel):
    order: list[int]
    guidance: str = ""


@dataclass
class Proposal:
    """What a model would change. `keeping` and `crediting` make the changes."""

    added: list[Draft] = field(default_factory=list)
    updated: dict[str, Draft] = field(default_factory=dict)
    removed: set[str] = field(default_factory=set)
    tagged: dict[str, bool] = field(default_factory=dict)


def _ask(llm: Llm, prompt: str, data: JsonObject, shape: type[Shape]) -> Shape:
    instructions = files(__package__).joinpath("prompts", f"{prompt}.txt").read_text("utf-8")
    messages = [{"role": "system", "content": instructions}, {"role": "user", "content": compact_json(mask_json(data))}]
    return llm.structured(messages, shape)


def _words(value: Any) -> set[str]:
    return set(index_terms(" ".join(str(item) for _, item in leaves(value)))) - STOP_WORDS


def _drafts(run: JsonObject, algorithm: Algorithm, proposed: Sequence[dict[str, str | None]]) -> list[Draft]:
    """Those that are of a sensible length, are about the run, and aren't the prompt's own placeholders."""
    known, sound = _words(run), []
    for fields in proposed:
        texts = {
            name: mask(" ".join(text.encode(errors="replace").decode().split()))
            for name, text in fields.items()
            if text
        }
        content = texts.get("content", "")
        is_looping = 3 * len(set(content.split())) < len(content.split())
        if (
            _SHORTEST <= len(content) <= _LONGEST
            and not content.startswith("<")
            and not is_looping
            and len(_words(content) & known) >= 2
        ):
            short = {name: text[:200] for name, text in texts.items() if not text.startswith("<")}
            sound.append(Draft.model_validate(short | {"form": "model", "algorithm": algorithm, "content": content}))
    return sound[:_MOST_DRAFTS]


def ace(llm: Llm, run: JsonObject, bullets: dict[str, str]) -> Proposal:
    """A reflector diagnoses the run and tags bullets; a curator turns that into small deltas."""
    listed = [{"id": id, "content": content} for id, content in bullets.items()]
    reflection = _ask(llm, "ace_reflect", {"run": run, "bullets": listed}, _Reflection)
    insight = reflection.insight[:_LONGEST].encode(errors="replace").decode()
    curation = _ask(llm, "ace_curate", {"insight": insight, "bullets": listed}, _Curation)
    proposal = Proposal(tagged={tag.id: tag.helpful for tag in reflection.tags if tag.id in bullets})
    for delta in curation.operations[:_MOST_DRAFTS]:
        drafts = _drafts(run, "ACE", [{"content": delta.content, "section": delta.section}])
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
    return Proposal(_drafts(run, "ReasoningBank", [item.model_dump() | {"section": "strategies"} for item in items]))


def reme(llm: Llm, run: JsonObject, attempts: list[JsonObject]) -> Proposal:
    lessons = _ask(llm, "reme_extract", {"run": run, "other_attempts": attempts}, _Experiences).lessons
    if not (drafts := _drafts(run, "ReMe", [lesson.model_dump() for lesson in lessons])):
        return Proposal()
    listed = [draft.model_dump(include={"when_to_use", "content"}) for draft in drafts]
    scores = _ask(llm, "reme_validate", {"run": run, "lessons": listed}, _Scores).scores
    return Proposal([draft for draft, score in zip(drafts, scores, strict=False) if score >= _VALID_FROM])


def adapted(llm: Llm, query: str, lessons: Sequence[Lesson]) -> tuple[list[Lesson], str | None]:
    """ReMe's reranking and rewriting. A model can reorder lessons but not drop them, nor say much that they don't."""
    listed = [
        {
            "number": number,
            "when_to_use": mask_start(one.when_to_use, _LONGEST),
            "content": mask_start(one.content, _LONGEST),
        }
        for number, one in enumerate(lessons, 1)
    ]
    reply = _ask(llm, "reme_adapt", {"task": query[:4000], "lessons": listed}, _Adapted)
    order = dict.fromkeys(
        [*(number for number in reply.order if 1 <= number <= len(lessons)), *range(1, len(lessons) + 1)]
    )
    guidance = " ".join(reply.guidance.encode(errors="replace").decode().split())
    own = _words(guidance)
    is_faithful = _SHORTEST <= len(guidance) <= 2 * _LONGEST and 2 * len(own & _words([query, listed])) > len(own)
    return [lessons[number - 1] for number in order], guidance if is_faithful else None


_CALLS_SHOWN = 30
_TURNS_SHOWN = 6
_BULLETS_SHOWN = 8
_ATTEMPTS_SHOWN = 4
_COMPARED = 300
_CHARACTERS_SHOWN = 300


@dataclass(frozen=True)
class Work:
    entry: LogEntry
    trace: Trace
    run: JsonObject
    bullets: dict[str, str]
    attempts: list[JsonObject]


Done = tuple[list[tuple[Work, Proposal]], dict[int, str]]


class Reflection:
    kind: jobs.Kind = "reflect"
    batch_size = 1

    def __init__(self, llm: Llm, timeout: float, config: Config, now: Callable[[], datetime]) -> None:
        self._llm = llm
        self._config = config
        self._now = now
        self.lease_seconds: float | None = jobs.LEASE_SECONDS + 3 * timeout

    def blocked_reason(self, tx: Transaction) -> str | None:
        return None

    def load(self, tx: Transaction, positions: Sequence[int]) -> list[Work]:
        return [
            work
            for entry in episodes.at(tx, positions).values()
            if not entry.replaced_by and (work := self._work(tx, entry))
        ]

    def _work(self, tx: Transaction, entry: LogEntry) -> Work | None:
        taught = taught_in(entry)
        if (trace := drafts.as_trace(taught) if taught else trace_of(entry)) is None:
            return None
        run = _shown(trace) | ({"the_agents_own_note": taught.content[:2000]} if taught else {})
        # A lesson's own scope only: what a model writes from one scope's run must not change another's.
        recent = [
            one
            for written in (True, False)
            for one in knowledge.latest_of_topic(tx, merge.topic(entry.scope, written), _COMPARED)
        ]
        lessons = {one.id: Candidate.of(one) for one in recent if one.stands}
        related = rank(compact_json(run), list(lessons.values()), "ACE")[:_BULLETS_SHOWN]
        same_task = [
            merge.lesson_id(entry.scope, key)
            for key, _ in drafts.attempt(trace.model_copy(update={"outcome": "success"}), "ReMe")
        ]
        others = [
            one for id in same_task for one in evidence.latest(tx, id, _ATTEMPTS_SHOWN + 1) if one.source != entry.id
        ]
        attempts = [
            {"outcome": one.detail["outcome"], "tools": one.detail.get("tools", [])} for one in others[:_ATTEMPTS_SHOWN]
        ]
        return Work(entry, trace, run, {id: mask_start(lessons[id].text, 1000) for id, _ in related}, attempts)

    def compute(self, work: list[Work]) -> Done:
        proposals, errors = [], {}
        for one in work:
            try:
                proposals.append((one, self._propose(one)))
            except UnavailableError:
                raise
            except Exception as error:  # noqa: BLE001 - the model may be the caller's own code
                errors[one.entry.position] = describe(error)
        return proposals, errors

    def _propose(self, work: Work) -> Proposal:
        algorithm = self._config.task_memory.summary_algo
        if algorithm == "ACE":
            return ace(self._llm, work.run, work.bullets)
        return (reme if algorithm == "ReMe" else reasoning_bank)(self._llm, work.run, work.attempts)

    def save(self, tx: Transaction, positions: Sequence[int], done: Done) -> tuple[set[int], dict[int, str]]:
        # A job is gone if its episode was forgotten, or task memory cleared, meanwhile.
        wanted, shelf = jobs.among(tx, self.kind, positions), UnitOfWork(tx, self._now())
        for work, proposal in done[0]:
            if work.entry.position in wanted:
                self._apply(shelf, work, proposal)
        shelf.save()
        return wanted - done[1].keys(), done[1]

    def _apply(self, shelf: UnitOfWork, work: Work, proposal: Proposal) -> None:
        """A model may add lessons, and reword or retire its own. Others it can only count for or against."""
        entry, task = work.entry, {"query": " ".join(trace_keywords(work.trace)) or None}
        named = shelf.with_ids([*proposal.updated, *proposal.removed, *proposal.tagged])
        lessons = {id: one for id, one in named.items() if one.stands}
        own = {
            id: draft
            for id, draft in proposal.updated.items()
            if id in lessons and lessons[id].body["written_by"] == "model" and not lessons[id].pinned
        }
        added = [*proposal.added, *(draft for id, draft in proposal.updated.items() if id not in own)]
        drafts = [*own.items(), *((self._home(shelf, entry, draft), draft) for draft in added)]
        supported = {one.record for one in evidence.from_sources(shelf.tx, [entry.id])}
        for id, helpful in proposal.tagged.items():
            # A run that named its retrievals has credited them by its outcome already.
            if id in lessons and id not in supported and not work.trace.retrieval_ids:
                merge.credit(shelf, lessons[id], helpful, self._config)
        for id in proposal.removed & lessons.keys():
            lesson = lessons[id]
            if lesson.body["written_by"] == "model" and lesson.harmful > lesson.helpful + 1:
                merge.retire(shelf, lesson, "The curator found it wrong, and it has done more harm than good.", "ACE")
        merge.add(shelf, entry, [(id, draft.model_copy(update=task)) for id, draft in drafts])

    def _home(self, shelf: UnitOfWork, entry: LogEntry, draft: Draft) -> str:
        twin = merge.near_twin(shelf, entry.scope, draft.content)
        return twin or merge.lesson_id(entry.scope, ["text", drafts.text_key(draft.content)])


def _shown(trace: Trace) -> JsonObject:
    """A run, small enough for a prompt: its errors first, then its last calls."""

    def short(value: Any) -> str:
        return (value if isinstance(value, str) else compact_json(value))[:_CHARACTERS_SHOWN]

    places = sorted(range(len(trace.tool_graph)), key=lambda at: (trace.tool_graph[at].failed, at))[-_CALLS_SHOWN:]
    calls = [
        {"tool": call.tool}
        | {
            name: short(value)
            for name in ("args", "error" if call.failed else "result")
            if (value := getattr(call, name)) is not None
        }
        for call in (trace.tool_graph[at] for at in sorted(places))
    ]
    said = [f"{turn.role}: {short(turn.text)}" for turn in trace.dialogue[-_TURNS_SHOWN:]]
    return {"goal": trace.goal[:1000], "outcome": trace.outcome, "calls": calls} | (
        {"last_turns": said} if said else {}
    )
