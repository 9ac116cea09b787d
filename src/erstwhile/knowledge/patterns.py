"""What competences and plans share: counting their runs, and the words that their goals have in common."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime

from erstwhile.records.evidence import by_record, newest_first, withdraw, witness
from erstwhile.records.registry import SourceEpisode
from erstwhile.records.unit_of_work import UnitOfWork
from erstwhile.store import evidence
from erstwhile.traces.results import stem
from erstwhile.types.base import Record
from erstwhile.types.episodes import KnowledgeKind
from erstwhile.types.knowledge import Evidence, KnowledgeEntry, Trigger

# A record is described by its latest runs, so that the work doesn't grow with its history. It counts them all.
SAMPLE = 30
SUCCESSES_NEEDED = 2

_MOST_TRIGGERS = 8
_COMMON = 0.3


class Tally(Record):
    runs: int = 0
    successes: int = 0
    failures: int = 0
    timed: int = 0
    total_ms: float = 0
    last: datetime | None = None

    def counting(self, runs: Iterable[Evidence]) -> "Tally":
        tally = dict(vars(self))
        for run in runs:
            took = run.detail.get("duration_ms")
            tally["runs"] += 1
            tally["successes"] += run.detail["outcome"] == "success"
            tally["failures"] += run.detail["outcome"] == "failure"
            tally["timed"] += took is not None
            tally["total_ms"] += took or 0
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


def judge(entry: KnowledgeEntry, tally: Tally, is_proven: bool) -> None:
    entry.support = tally.runs
    entry.confidence = (tally.successes + 1) / (tally.successes + tally.failures + 2)
    entry.body = entry.body | {"tally": tally.model_dump(mode="json")}
    entry.status = entry.revised_status if is_proven else "candidate"


def successes(runs: Iterable[Evidence]) -> list[Evidence]:
    """The latest of them, newest first."""
    return [run for run in newest_first(list(runs)) if run.detail["outcome"] == "success"][:SAMPLE]


def triggers(cues: Sequence[list[str]]) -> list[Trigger]:
    """The words that recur in these goals; if none does, the first words of the latest."""
    holders = Counter(term for words in cues for term in dict.fromkeys(map(stem, words)))
    spellings = {
        stem(word): word for word, _ in reversed(Counter(word for words in cues for word in words).most_common())
    }
    common = [term for term, count in holders.most_common() if count >= max(2, _COMMON * len(cues))]
    chosen = (common or list(holders))[:_MOST_TRIGGERS]
    return [Trigger(signal=spellings[term], share=round(holders[term] / len(cues), 2)) for term in chosen]


class Tallied(Record):
    """The part of a body that counts runs. A candidate has it too."""

    tally: Tally = Tally()


def latest_runs(work: UnitOfWork, sources: Sequence[SourceEpisode], kind: KnowledgeKind) -> list[SourceEpisode]:
    """The latest version of each trace. The evidence that earlier versions gave to this kind is withdrawn."""
    runs = {witness(source.entry): source for source in sources if source.trace}
    withdraw(work, [row for row in evidence.from_witnesses(work.tx, list(runs)) if row.kind == kind])
    return list(runs.values())


def rebuild(
    work: UnitOfWork,
    entries: Sequence[KnowledgeEntry],
    describe: Callable[[KnowledgeEntry, Tally, Sequence[Evidence]], None],
) -> None:
    """Describes each record afresh from all its runs, and deletes those that have none."""
    runs = by_record(work.tx, entries)
    work.erase([entry for entry in entries if not runs[entry.id]])
    for entry in entries:
        if runs[entry.id]:
            entry.body, entry.content = {}, ""
            describe(entry, Tally().counting(runs[entry.id]), runs[entry.id])
