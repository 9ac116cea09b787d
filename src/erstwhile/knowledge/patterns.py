"""What competences and plans share: counting their runs, and the words that their goals have in common."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime

from erstwhile.records.evidence import by_record, newest_first, source_identity, withdraw
from erstwhile.records.registry import SourceEpisode
from erstwhile.records.unit_of_work import UnitOfWork
from erstwhile.store import evidence
from erstwhile.traces.results import stem
from erstwhile.types.base import Record
from erstwhile.types.episodes import KnowledgeKind
from erstwhile.types.knowledge import Evidence, KnowledgeEntry, Trigger

# A record's description uses only its latest runs, so that the cost is bounded. Its tally counts every run.
SAMPLE = 30
SUCCESSES_NEEDED = 2

_MAX_TRIGGERS = 8
_MIN_TRIGGER_SHARE = 0.3


class Tally(Record):
    runs: int = 0
    successes: int = 0
    failures: int = 0
    timed: int = 0
    total_ms: float = 0
    last: datetime | None = None

    def plus(self, runs: Iterable[Evidence]) -> "Tally":
        tally = dict(vars(self))
        for run in runs:
            duration = run.detail.get("duration_ms")
            tally["runs"] += 1
            tally["successes"] += run.detail["outcome"] == "success"
            tally["failures"] += run.detail["outcome"] == "failure"
            tally["timed"] += duration is not None
            tally["total_ms"] += duration or 0
            tally["last"] = max(tally["last"] or run.at, run.at)
        return Tally(**tally)

    @property
    def success_rate(self) -> float:
        return self.successes / max(self.successes + self.failures, 1)

    @property
    def latency(self) -> float | None:
        return round(self.total_ms / self.timed, 1) if self.timed else None


def tally_of(entry: KnowledgeEntry) -> Tally:
    return Tally.model_validate(entry.body.get("tally", {}))


def apply_tally(entry: KnowledgeEntry, tally: Tally, is_proven: bool) -> None:
    entry.support = tally.runs
    entry.confidence = (tally.successes + 1) / (tally.successes + tally.failures + 2)
    entry.body = entry.body | {"tally": tally.model_dump(mode="json")}
    entry.status = entry.revised_status if is_proven else "candidate"


def successes(runs: Iterable[Evidence]) -> list[Evidence]:
    """The latest successful runs, newest first."""
    return [run for run in newest_first(list(runs)) if run.detail["outcome"] == "success"][:SAMPLE]


def triggers(goals: Sequence[list[str]]) -> list[Trigger]:
    """The words that recur in these goals; if none does, the first words of the latest."""
    goal_counts = Counter(term for words in goals for term in dict.fromkeys(map(stem, words)))
    spellings = {
        stem(word): word for word, _ in reversed(Counter(word for words in goals for word in words).most_common())
    }
    common = [term for term, count in goal_counts.most_common() if count >= max(2, _MIN_TRIGGER_SHARE * len(goals))]
    chosen = (common or list(goal_counts))[:_MAX_TRIGGERS]
    return [Trigger(signal=spellings[term], share=round(goal_counts[term] / len(goals), 2)) for term in chosen]


class Tallied(Record):
    """The part of a body that counts runs. A candidate has it too."""

    tally: Tally = Tally()


def latest_runs(uow: UnitOfWork, sources: Sequence[SourceEpisode], kind: KnowledgeKind) -> list[SourceEpisode]:
    """The latest version of each trace. The evidence that earlier versions gave to this kind is withdrawn."""
    runs = {source_identity(source.entry): source for source in sources if source.trace}
    withdraw(uow, [row for row in evidence.from_witnesses(uow.tx, list(runs)) if row.kind == kind])
    return list(runs.values())


def rebuild(
    uow: UnitOfWork,
    entries: Sequence[KnowledgeEntry],
    describe: Callable[[KnowledgeEntry, Tally, Sequence[Evidence]], None],
) -> None:
    """Rebuilds each record from all its runs, and deletes those that have none."""
    runs = by_record(uow.tx, entries)
    uow.erase([entry for entry in entries if not runs[entry.id]])
    for entry in entries:
        if runs[entry.id]:
            entry.body, entry.content = {}, ""
            describe(entry, Tally().plus(runs[entry.id]), runs[entry.id])
