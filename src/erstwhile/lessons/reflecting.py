"""The queued job in which a language model reflects on a trace or a learn."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from erstwhile.config import Config
from erstwhile.errors import UnavailableError
from erstwhile.experience.sketches import cues_of
from erstwhile.knowledge.shelf import Shelf
from erstwhile.lessons import asking, crediting, keeping, observing
from erstwhile.lessons.asking import Proposal
from erstwhile.lessons.finding import Candidate, rank
from erstwhile.model.episodes import LogEntry
from erstwhile.model.fields import JsonObject
from erstwhile.model.lessons import Draft, taught_in
from erstwhile.model.traces import Trace, trace_of
from erstwhile.providers.embedding import describe
from erstwhile.providers.llm import Llm
from erstwhile.store import Transaction, episodes, evidence, jobs, knowledge
from erstwhile.text.flatten import compact_json
from erstwhile.text.masking import mask_start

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

    def obstacle(self, tx: Transaction) -> str | None:
        return None

    def load(self, tx: Transaction, positions: Sequence[int]) -> list[Work]:
        return [
            work
            for entry in episodes.at(tx, positions).values()
            if not entry.replaced_by and (work := self._work(tx, entry))
        ]

    def _work(self, tx: Transaction, entry: LogEntry) -> Work | None:
        taught = taught_in(entry)
        if (trace := observing.as_trace(taught) if taught else trace_of(entry)) is None:
            return None
        run = _shown(trace) | ({"the_agents_own_note": taught.content[:2000]} if taught else {})
        # A lesson's own scope only: what a model writes from one scope's run must not change another's.
        recent = [
            one
            for written in (True, False)
            for one in knowledge.latest_of_topic(tx, keeping.topic(entry.scope, written), _COMPARED)
        ]
        lessons = {one.id: Candidate.of(one) for one in recent if one.stands}
        related = rank(compact_json(run), list(lessons.values()), "ACE", {})[:_BULLETS_SHOWN]
        same_task = [
            keeping.lesson_id(entry.scope, key)
            for key, _ in observing.attempt(trace.model_copy(update={"outcome": "success"}), "ReMe")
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
            return asking.ace(self._llm, work.run, work.bullets)
        return (asking.reme if algorithm == "ReMe" else asking.reasoning_bank)(self._llm, work.run, work.attempts)

    def save(self, tx: Transaction, positions: Sequence[int], done: Done) -> tuple[set[int], dict[int, str]]:
        # A job is gone if its episode was forgotten, or task memory cleared, meanwhile.
        wanted, shelf = jobs.among(tx, self.kind, positions), Shelf(tx, self._now())
        for work, proposal in done[0]:
            if work.entry.position in wanted:
                self._apply(shelf, work, proposal)
        shelf.save()
        return wanted - done[1].keys(), done[1]

    def _apply(self, shelf: Shelf, work: Work, proposal: Proposal) -> None:
        """A model may add lessons, and reword or retire its own. Others it can only count for or against."""
        entry, task = work.entry, {"query": " ".join(cues_of(work.trace)) or None}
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
                crediting.credit(shelf, lessons[id], helpful, self._config)
        for id in proposal.removed & lessons.keys():
            lesson = lessons[id]
            if lesson.body["written_by"] == "model" and lesson.harmful > lesson.helpful + 1:
                crediting.retire(
                    shelf, lesson, "The curator found it wrong, and it has done more harm than good.", "ACE"
                )
        keeping.add(shelf, entry, [(id, draft.model_copy(update=task)) for id, draft in drafts])

    def _home(self, shelf: Shelf, entry: LogEntry, draft: Draft) -> str:
        twin = keeping.near_twin(shelf, entry.scope, draft.content)
        return twin or keeping.lesson_id(entry.scope, ["text", observing.text_key(draft.content)])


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
