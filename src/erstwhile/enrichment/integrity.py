"""Checking a workspace's indexes against its log, and rebuilding or repairing them.

It only reads, and each comparison sees one snapshot.

A sound store is only read.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import date, datetime
from itertools import islice

import numpy as np
from pydantic import ValidationError

from erstwhile.enrichment.jobs import topics_of
from erstwhile.errors import UnavailableError, describe
from erstwhile.log import index
from erstwhile.log.index import indexed_at
from erstwhile.providers.embedding import EmbeddingModel
from erstwhile.store import (
    Store,
    Transaction,
    counters,
    episodes,
    extractions,
    integrity,
    jobs,
    knowledge,
    orphans,
    pagination,
    passages,
    streams,
    strengths,
    tasks,
)
from erstwhile.store.base import Passage, batches
from erstwhile.store.columns import Vector
from erstwhile.store.errors import RESTORE, DamagedError
from erstwhile.store.filters import facets_of
from erstwhile.text.hashing import digest_number
from erstwhile.text.terms import index_terms
from erstwhile.types.administration import Checked, Problem
from erstwhile.types.filters import Selection
from erstwhile.types.lessons import is_learn
from erstwhile.types.salience import Strength, category_of

_RECORDS = 500
_CHARACTERS = 2_000_000


class Batch:
    """The next records after a position: as many as fit in a little memory, and at least one."""

    def __init__(self, tx: Transaction, after: int) -> None:
        self._tx = tx
        following = integrity.positions_after(tx, after, _RECORDS)
        self.positions = episodes.fitting(tx, following, _CHARACTERS)
        self.episodes = episodes.at(tx, self.positions)
        self.knowledge = knowledge.at(tx, self.positions)
        self.ids = {at: one.id for records in (self.episodes, self.knowledge) for at, one in records.items()}
        self._current = {at: one for at, one in self.episodes.items() if not (one.replaced_by or is_learn(one))}
        self._standing = {at: one for at, one in self.knowledge.items() if one.is_indexed}

    def faults(self) -> dict[str, list[int]]:
        """For each index, the positions at which it is wrong."""
        stored: defaultdict[int, list[tuple[Passage, Vector | None]]] = defaultdict(list)
        for passage, vector in passages.of_episodes(self._tx, self.positions):
            stored[passage.position].append((passage, vector))
        searched = self._current | indexed_at(self._tx, self._standing)
        queued = jobs.among(self._tx, "embed", self.positions)
        return {
            "passages": [at for at, one in searched.items() if not _cover(one.content, [p for p, _ in stored[at]])],
            "vectors": [at for at in searched if not all(self._will_do(v, at in queued) for _, v in stored[at])],
            "entities": self._wrong_entities(),
            "facets": list(self.wrong_facets()),
            "strengths": [one.position for one in self.wrong_strengths()],
            "tasks": integrity.wrong_tasks(self._tx, list(self.episodes.values())),
            "evidence": self._unsupported(),
        }

    def _will_do(self, vector: Vector | None, is_queued: bool) -> bool:
        if vector is None:
            return is_queued
        # An embedder may give all zeros. Anything else was scaled to a length of one.
        length = float(np.linalg.norm(vector))
        return len(vector) == self._tx.state.dimensions and (length == 0 or abs(length - 1) < 0.01)

    def _wrong_entities(self) -> list[int]:
        found = extractions.at(self._tx, self.positions)
        queued = jobs.among(self._tx, "extract", self.positions)
        stored = integrity.mentions_at(self._tx, self.positions)
        wanted = {at: {(digest_number(key),) for key in topics_of(one)} for at, one in found.items()}
        return [at for at in self._current if (stored[at] != wanted[at] if at in found else at not in queued)]

    def wrong_facets(self) -> dict[int, set[tuple[int, str]]]:
        """The right facets and stream of each record whose stored ones differ."""
        stored = integrity.facets_at(self._tx, self.positions)
        wanted = {at: {(f, one.stream) for f in facets_of(one.tags, one.metadata)} for at, one in self.episodes.items()}
        wanted |= {at: {(f, "") for f in facets_of(one.tags, one.metadata)} for at, one in self._standing.items()}
        return {at: own for at, own in wanted.items() if own != stored[at]}

    def wrong_strengths(self) -> list[Strength]:
        """A new record's strength for each one that has none, or one of another category."""
        stored = strengths.at(self._tx, self.positions)
        wanted = [
            Strength(at, category_of(one), one.recorded_at, pinned=one.pinned) for at, one in self.episodes.items()
        ]
        wanted += [
            Strength(at, one.kind, one.updated_at, compressed=True, consolidated=True, pinned=one.pinned)
            for at, one in self.knowledge.items()
            if one.status != "candidate"
        ]
        return [one for one in wanted if one.position not in stored or stored[one.position].category != one.category]

    def _unsupported(self) -> list[int]:
        known = {at: one for at, one in self.knowledge.items() if one.status != "candidate"}
        counts = orphans.evidence_counts(self._tx, [one.id for one in known.values()])
        return [at for at, one in known.items() if counts.get(one.id, 0) < max(one.support, 1)]


def _cover(text: str, stored: Sequence[Passage]) -> bool:
    """Whether these passages hold each of a text's words once, and are indexed under the terms of those words."""
    end = 0
    for passage in sorted(stored, key=lambda passage: passage.start):
        if not end <= passage.start <= passage.stop <= len(text) or text[end : passage.start].strip():
            return False
        if not set(passage.terms).issuperset(index_terms(text[passage.start : passage.stop])):
            return False
        end = passage.stop
    return not text[end:].strip()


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
                if early := orphans.early_evidence(tx):
                    notices.append(
                        f"{early:,} rows of evidence wait for their knowledge. If an import was cut off, run it again."
                    )
    problems = [found.problems[kind] for kind in _MESSAGES if kind in found.problems]
    return Checked(ok=not problems, records=records, problems=problems, notices=notices)


def _strays(tx: Transaction, found: _Findings) -> None:
    counts = orphans.by_table(tx)
    found.note("strays", sum(counts.values()), (f"{count:,} in {table}" for table, count in counts.items()))
    found.note("models", orphans.foreign_vectors(tx))


def _keywords(tx: Transaction, found: _Findings) -> None:
    found.note("keywords", int(not integrity.keywords_agree(tx)))


def _counts(tx: Transaction, found: _Findings) -> None:
    found.note_each("counters", list(counters.wrong_counters(tx)))
    days = [(min(max(day, 1), date.max.toordinal()), type) for day, type in counters.wrong_tallies(tx)]
    found.note_each("tallies", [f"{date.fromordinal(day)} {type}" for day, type in days])
    found.note_each("streams", list({*counters.wrong_streams(tx), *counters.wrong_lags(tx)}))


_WHOLE: list[Callable[[Transaction, _Findings], None]] = [_strays, _keywords, _counts]


def _records(store: Store, workspace: str, found: _Findings) -> int:
    """Goes as far as the log went at the start, so that it ends however busy the writers are."""
    with store.read(workspace) as tx:
        through = counters.wrong_counters(tx).get("last_position", tx.state.last_position)
    after = count = 0
    while after < through:
        with store.read(workspace) as tx:
            stretch = Batch(tx, after)
            if not stretch.positions:
                break
            for kind, positions in stretch.faults().items():
                found.note_each(kind, [stretch.ids[position] for position in positions])
        after, count = stretch.positions[-1], count + len(stretch.positions)
    return count


def repair(store: Store, workspace: str, now: datetime) -> None:
    with store.read(workspace) as tx:
        is_miscounted = any(
            wrong(tx)
            for wrong in (
                counters.wrong_counters,
                counters.wrong_tallies,
                counters.wrong_streams,
                counters.wrong_lags,
            )
        )
        is_sound = not (is_miscounted or orphans.by_table(tx)) and integrity.keywords_agree(tx)
        through = tx.state.last_position
    if not is_sound:
        with store.write(workspace) as tx:
            orphans.remove(tx)
            counters.repair(tx, now)
            if not integrity.keywords_agree(tx):
                integrity.rebuild_keywords(tx)
            through = tx.state.last_position
    after = 0
    while after < through:
        with store.read(workspace) as tx:
            stretch = Batch(tx, after)
            is_sound = not (stretch.wrong_facets() or stretch.wrong_strengths())
        if not is_sound:
            with store.write(workspace) as tx:
                _mend_stretch(tx, stretch := Batch(tx, after), now)
        after = stretch.positions[-1] if stretch.positions else through


def _mend_stretch(tx: Transaction, stretch: Batch, now: datetime) -> None:
    integrity.replace_facets(tx, stretch.wrong_facets())
    archived = set(streams.archived_ids(tx))
    frozen = {at for at, entry in stretch.episodes.items() if entry.stream in archived}
    # When each was last reinforced is lost. Starting from now, none is pruned before its time.
    fresh = [
        replace(one, since=now, frozen_at=now if one.position in frozen else None) for one in stretch.wrong_strengths()
    ]
    strengths.remove(tx, [one.position for one in fresh])
    strengths.add(tx, fresh)


_EPISODES_A_STEP = 200


def check_model(model: EmbeddingModel | None) -> None:
    """Tries the model, before any vectors are given up for it."""
    try:
        if model is not None:
            model.documents(["probe"])
    except Exception as error:
        raise UnavailableError(f"nothing was changed, because the embedder fails: {describe(error)}") from error


def begin_reindex(tx: Transaction, model: EmbeddingModel | None) -> None:
    # The jobs go in with the switch, so that a reindex that is killed still ends with every vector in place.
    passages.switch_model(tx, model.name if model else None, model.dimensions if model else None)
    positions = episodes.current_positions(tx)
    jobs.remove(tx, positions, jobs.INDEXING)
    jobs.add(tx, positions)
    learned = knowledge.indexed_positions(tx)
    jobs.remove(tx, learned)
    jobs.add(tx, learned, ["embed"])


def rebuild_indexes(store: Store, workspace: str) -> None:
    """Rebuilds the keyword index in short steps, so that recall and writes go on meanwhile."""
    with store.read(workspace) as tx:
        positions, learned = pagination.positions(tx, Selection()), knowledge.indexed_positions(tx)
    for some in batches(positions, _EPISODES_A_STEP):
        with store.write(workspace) as tx:
            entries = [entry for _, entry in sorted(episodes.at(tx, some).items())]
            index.unindex(tx, some)
            index.index(tx, [entry for entry in entries if not entry.replaced_by])
            tasks.remove(tx, some)
            tasks.add(tx, entries)
    for some in batches(learned, _EPISODES_A_STEP):
        with store.write(workspace) as tx:
            index.unindex(tx, some)
            index.index_knowledge(
                tx, [entry for _, entry in sorted(knowledge.at(tx, some).items()) if entry.is_indexed]
            )
