"""Holding a workspace's indexes against its log. It only reads, and each comparison sees one snapshot."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import date
from itertools import islice

from pydantic import ValidationError

from erstwhile.enrichment import comparing
from erstwhile.model.status import Checked, Problem
from erstwhile.store import Store, Transaction, integrity, recounting, strays
from erstwhile.store.failures import RESTORE, DamagedError

_EXAMPLES = 5
_REINDEX = "Run `erstwhile reindex`"
_FORGET = "Restore a backup, or import an export that holds the evidence; or `erstwhile forget` each"

_MESSAGES = {
    "engine": "The store is damaged",
    "strays": "Rows belong to no record",
    "keywords": "The keyword index doesn't hold the terms of the passages",
    "counters": "The workspace's counters are wrong",
    "tallies": "The counts of episodes by day are wrong",
    "streams": "Streams are missing, or their counts are wrong",
    "passages": "The passages of records don't match their text",
    "vectors": "Records have no usable vectors, and no job to make them",
    "models": "Vectors are not of the workspace's model",
    "entities": "The entities of episodes are not indexed, and no job will do it",
    "facets": "The tags and metadata of records are indexed wrongly",
    "strengths": "The salience of records is missing, or is for another kind of record",
    "tasks": "Tickets don't match their episodes",
    "evidence": "Knowledge has less evidence than it claims",
}
_REMEDIES = {"engine": RESTORE, "evidence": _FORGET}


class _Findings:
    """Counts every fault, and keeps the first few of each kind."""

    def __init__(self) -> None:
        self.problems: dict[str, Problem] = {}

    def note(self, kind: str, count: int, examples: Iterable[str] = ()) -> None:
        if count:
            earlier = self.problems.get(kind)
            self.problems[kind] = Problem(
                kind=kind,
                message=_MESSAGES[kind],
                count=count + (earlier.count if earlier else 0),
                examples=[*(earlier.examples if earlier else ()), *islice(examples, _EXAMPLES)][:_EXAMPLES],
                remedy=_REMEDIES.get(kind, _REINDEX),
            )

    def note_each(self, kind: str, faults: Sequence[str]) -> None:
        self.note(kind, len(faults), faults)

    @contextmanager
    def noting_damage(self) -> Iterator[None]:
        try:
            yield
        except DamagedError as error:
            self.note("engine", 1, [error.cause])
        except ValidationError:
            self.note("engine", 1, ["a row holds a value that no release writes"])


def check(store: Store, workspace: str) -> Checked:
    found, records = _Findings(), 0
    notices: list[str] = []
    with found.noting_damage():
        faults, notices = integrity.engine_faults(store)
        found.note_each("engine", faults)
    # Nothing that is read from a damaged file can be trusted.
    if not found.problems:
        with found.noting_damage():
            for part in _WHOLE:
                with store.read(workspace) as tx:
                    part(tx, found)
            records = _records(store, workspace, found)
            with store.read(workspace) as tx:
                if early := strays.early_evidence(tx):
                    notices.append(
                        f"{early:,} rows of evidence wait for their knowledge. If an import was cut off, run it again."
                    )
    problems = [found.problems[kind] for kind in _MESSAGES if kind in found.problems]
    return Checked(ok=not problems, records=records, problems=problems, notices=notices)


def _strays(tx: Transaction, found: _Findings) -> None:
    counts = strays.by_table(tx)
    found.note("strays", sum(counts.values()), (f"{count:,} in {table}" for table, count in counts.items()))
    found.note("models", strays.foreign_vectors(tx))


def _keywords(tx: Transaction, found: _Findings) -> None:
    found.note("keywords", int(not integrity.keywords_agree(tx)))


def _counts(tx: Transaction, found: _Findings) -> None:
    found.note_each("counters", list(recounting.wrong_counters(tx)))
    days = [(min(max(day, 1), date.max.toordinal()), type) for day, type in recounting.wrong_tallies(tx)]
    found.note_each("tallies", [f"{date.fromordinal(day)} {type}" for day, type in days])
    found.note_each("streams", list({*recounting.wrong_streams(tx), *recounting.wrong_lags(tx)}))


_WHOLE: list[Callable[[Transaction, _Findings], None]] = [_strays, _keywords, _counts]


def _records(store: Store, workspace: str, found: _Findings) -> int:
    """Goes as far as the log went at the start, so that it ends however busy the writers are."""
    with store.read(workspace) as tx:
        through = recounting.wrong_counters(tx).get("last_position", tx.state.last_position)
    after = count = 0
    while after < through:
        with store.read(workspace) as tx:
            stretch = comparing.Stretch(tx, after)
            if not stretch.positions:
                break
            for kind, positions in stretch.faults().items():
                found.note_each(kind, [stretch.ids[position] for position in positions])
        after, count = stretch.positions[-1], count + len(stretch.positions)
    return count
