"""Checking a workspace's indexes against its log, and repairing or rebuilding them.

A check only reads, and each comparison sees one snapshot. A repair writes only where it finds a fault.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import date, datetime
from itertools import islice

import numpy as np
from pydantic import ValidationError

from erstwhile.enrichment.jobs import index_rows
from erstwhile.errors import UnavailableError, describe
from erstwhile.log import index
from erstwhile.log.index import indexed_at
from erstwhile.providers.embedding import EmbeddingModel
from erstwhile.store import (
    Store,
    Transaction,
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
from erstwhile.text.terms import index_terms
from erstwhile.types.administration import Checked, Problem
from erstwhile.types.filters import Selection
from erstwhile.types.salience import Strength, category_of

_RECORDS_PER_BATCH = 500
_CHARACTERS_PER_BATCH = 2_000_000
_RECORDS_PER_COMMIT = 200
_MAX_EXAMPLES = 5
_REINDEX_REMEDY = "Run `erstwhile reindex`"
_EVIDENCE_REMEDY = "Restore a backup, or import an export that holds the evidence; or `erstwhile forget` each"
_MESSAGES = {
    "engine": "The store is damaged",
    "strays": "Rows belong to no record",
    "keywords": "The keyword index doesn't hold the terms of the passages",
    "blocks": "The packed copy of the search indexes doesn't match the passages and vectors",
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
_REMEDIES = {"engine": RESTORE, "evidence": _EVIDENCE_REMEDY}


class Batch:
    """The records that follow a position, up to a limit on their total size, and at least one."""

    def __init__(self, tx: Transaction, after: int) -> None:
        self._tx = tx
        following = integrity.positions_after(tx, after, _RECORDS_PER_BATCH)
        self.positions = episodes.within_size(tx, following, _CHARACTERS_PER_BATCH)
        self.episodes = episodes.at(tx, self.positions)
        self.knowledge = knowledge.at(tx, self.positions)
        self.ids = {position: record.id for position, record in (self.episodes | self.knowledge).items()}
        self._current = {
            position: record
            for position, record in self.episodes.items()
            if not (record.replaced_by or record.record_kind == "lesson_submission")
        }
        self._indexed_knowledge = {position: record for position, record in self.knowledge.items() if record.is_indexed}

    def faults(self) -> dict[str, list[int]]:
        """For each index, the positions at which it is wrong."""
        stored: defaultdict[int, list[tuple[Passage, Vector | None]]] = defaultdict(list)
        for passage, vector in passages.of_episodes(self._tx, self.positions):
            stored[passage.position].append((passage, vector))
        searched = self._current | indexed_at(self._tx, self._indexed_knowledge)
        queued = jobs.among(self._tx, "embed", self.positions)
        return {
            "passages": [
                position
                for position, record in searched.items()
                if not _passages_cover(record.content, [passage for passage, _ in stored[position]])
            ],
            "vectors": [
                position
                for position in searched
                if not all(self._is_valid_vector(vector, position in queued) for _, vector in stored[position])
            ],
            "entities": self._wrong_entities(),
            "facets": list(self.wrong_facets()),
            "strengths": [strength.position for strength in self.wrong_strengths()],
            "tasks": integrity.wrong_tasks(self._tx, list(self.episodes.values())),
            "evidence": self._unsupported(),
        }

    def _is_valid_vector(self, vector: Vector | None, is_queued: bool) -> bool:
        if vector is None:
            return is_queued
        # An embedder may give all zeros. Anything else was scaled to a length of one.
        length = float(np.linalg.norm(vector))
        return len(vector) == self._tx.state.dimensions and (length == 0 or abs(length - 1) < 0.01)

    def _wrong_entities(self) -> list[int]:
        extracted = extractions.at(self._tx, self.positions)
        queued = jobs.among(self._tx, "extract", self.positions)
        mentions = integrity.mentions_at(self._tx, self.positions)
        names = integrity.person_names_at(self._tx, self.positions)

        def is_indexed(position: int) -> bool:
            rows = index_rows(extracted[position], self._current[position].scope)
            return mentions[position] == {(entity,) for entity, _ in rows.mentions} and names[position] == rows.names

        return [at for at in self._current if at not in queued and not (at in extracted and is_indexed(at))]

    def wrong_facets(self) -> dict[int, set[tuple[int, str]]]:
        """The correct facets and stream of each record whose stored facets differ."""
        stored = integrity.facets_at(self._tx, self.positions)
        expected = {
            position: {(facet, record.stream) for facet in facets_of(record.tags, record.metadata)}
            for position, record in self.episodes.items()
        }
        expected |= {
            position: {(facet, "") for facet in facets_of(record.tags, record.metadata)}
            for position, record in self._indexed_knowledge.items()
        }
        return {position: facets for position, facets in expected.items() if facets != stored[position]}

    def wrong_strengths(self) -> list[Strength]:
        """An initial strength for each record whose strength is missing or has the wrong category."""
        stored = strengths.at(self._tx, self.positions)
        expected = [
            Strength(position, category_of(record), record.recorded_at, pinned=record.pinned)
            for position, record in self.episodes.items()
        ]
        expected += [
            Strength(position, record.kind, record.updated_at, compressed=True, consolidated=True, pinned=record.pinned)
            for position, record in self.knowledge.items()
            if record.status != "candidate"
        ]
        return [
            strength
            for strength in expected
            if strength.position not in stored or stored[strength.position].category != strength.category
        ]

    def _unsupported(self) -> list[int]:
        known = {position: record for position, record in self.knowledge.items() if record.status != "candidate"}
        counts = orphans.evidence_counts(self._tx, [record.id for record in known.values()])
        return [position for position, record in known.items() if counts.get(record.id, 0) < max(record.support, 1)]


def _passages_cover(text: str, stored: Sequence[Passage]) -> bool:
    """Whether these passages hold each of a text's words once, and are indexed under the terms of those words."""
    end = 0
    for passage in sorted(stored, key=lambda passage: passage.start):
        if not end <= passage.start <= passage.stop <= len(text) or text[end : passage.start].strip():
            return False
        if not set(passage.terms).issuperset(index_terms(text[passage.start : passage.stop])):
            return False
        end = passage.stop
    return not text[end:].strip()


class _Findings:
    """Counts every fault, and keeps the first few of each kind."""

    def __init__(self) -> None:
        self.problems: dict[str, Problem] = {}

    def add(self, kind: str, count: int, examples: Iterable[str] = ()) -> None:
        if count:
            earlier = self.problems.get(kind)
            self.problems[kind] = Problem(
                kind=kind,
                message=_MESSAGES[kind],
                count=count + (earlier.count if earlier else 0),
                examples=[*(earlier.examples if earlier else ()), *islice(examples, _MAX_EXAMPLES)][:_MAX_EXAMPLES],
                remedy=_REMEDIES.get(kind, _REINDEX_REMEDY),
            )

    def add_each(self, kind: str, faults: Sequence[str]) -> None:
        self.add(kind, len(faults), faults)

    @contextmanager
    def catching_damage(self) -> Iterator[None]:
        try:
            yield
        except DamagedError as error:
            self.add("engine", 1, [error.cause])
        except ValidationError:
            self.add("engine", 1, ["a row holds a value that no release writes"])


def check(store: Store, workspace: str) -> Checked:
    findings, records = _Findings(), 0
    notices: list[str] = []
    with findings.catching_damage():
        faults, notices = integrity.engine_faults(store)
        findings.add_each("engine", faults)
    # Nothing that is read from a damaged file can be trusted.
    if not findings.problems:
        with findings.catching_damage():
            for check_part in (_check_orphans, _check_search_indexes, _check_counts):
                with store.read(workspace) as tx:
                    check_part(tx, findings)
            records = _check_records(store, workspace, findings)
            with store.read(workspace) as tx:
                if early := orphans.count_unattached_evidence(tx):
                    notices.append(
                        f"{early:,} rows of evidence wait for their knowledge. If an import was interrupted, rerun it."
                    )
    problems = [findings.problems[kind] for kind in _MESSAGES if kind in findings.problems]
    return Checked(ok=not problems, records=records, problems=problems, notices=notices)


def _check_orphans(tx: Transaction, findings: _Findings) -> None:
    counts = orphans.by_table(tx)
    findings.add("strays", sum(counts.values()), (f"{count:,} in {table}" for table, count in counts.items()))
    findings.add("models", orphans.count_other_model_vectors(tx))


def _check_search_indexes(tx: Transaction, findings: _Findings) -> None:
    findings.add("keywords", int(not integrity.keyword_index_is_valid(tx)))
    findings.add("blocks", integrity.count_wrong_blocks(tx))


def _check_counts(tx: Transaction, findings: _Findings) -> None:
    findings.add_each("counters", list(integrity.wrong_counters(tx)))
    days = [(min(max(day, 1), date.max.toordinal()), type) for day, type in integrity.wrong_tallies(tx)]
    findings.add_each("tallies", [f"{date.fromordinal(day)} {type}" for day, type in days])
    findings.add_each("streams", list({*integrity.wrong_streams(tx), *integrity.wrong_lags(tx)}))


def _check_records(store: Store, workspace: str, findings: _Findings) -> int:
    """Stops where the log ended at the start, so that the check finishes however busy the writers are."""
    with store.read(workspace) as tx:
        through = integrity.wrong_counters(tx).get("last_position", tx.state.last_position)
    after = count = 0
    while after < through:
        with store.read(workspace) as tx:
            batch = Batch(tx, after)
            if not batch.positions:
                break
            for kind, positions in batch.faults().items():
                findings.add_each(kind, [batch.ids[position] for position in positions])
        after, count = batch.positions[-1], count + len(batch.positions)
    return count


def repair(store: Store, workspace: str, now: datetime) -> None:
    with store.read(workspace) as tx:
        is_miscounted = any(
            wrong(tx)
            for wrong in (
                integrity.wrong_counters,
                integrity.wrong_tallies,
                integrity.wrong_streams,
                integrity.wrong_lags,
            )
        )
        is_faulty = is_miscounted or orphans.by_table(tx) or integrity.count_wrong_blocks(tx)
        is_sound = not is_faulty and integrity.keyword_index_is_valid(tx)
        through = tx.state.last_position
    if not is_sound:
        with store.write(workspace) as tx:
            orphans.remove(tx)
            integrity.repair(tx, now)
            if not integrity.keyword_index_is_valid(tx):
                integrity.rebuild_keywords(tx)
            if integrity.count_wrong_blocks(tx):
                integrity.rebuild_blocks(tx)
            through = tx.state.last_position
    after = 0
    while after < through:
        with store.read(workspace) as tx:
            batch = Batch(tx, after)
            is_sound = not (batch.wrong_facets() or batch.wrong_strengths())
        if not is_sound:
            with store.write(workspace) as tx:
                _repair_batch(tx, batch := Batch(tx, after), now)
        after = batch.positions[-1] if batch.positions else through


def _repair_batch(tx: Transaction, batch: Batch, now: datetime) -> None:
    integrity.replace_facets(tx, batch.wrong_facets())
    archived = set(streams.archived_ids(tx))
    frozen = {position for position, entry in batch.episodes.items() if entry.stream in archived}
    # The time of the last reinforcement is lost. Counting from now, no record is pruned too early.
    initial = [
        replace(strength, since=now, frozen_at=now if strength.position in frozen else None)
        for strength in batch.wrong_strengths()
    ]
    strengths.remove(tx, [strength.position for strength in initial])
    strengths.add(tx, initial)


def check_model(model: EmbeddingModel | None) -> None:
    """Tests the model before the existing vectors are dropped."""
    try:
        if model is not None:
            model.documents(["probe"])
    except Exception as error:
        raise UnavailableError(f"nothing was changed, because the embedder fails: {describe(error)}") from error


def begin_reindex(tx: Transaction, model: EmbeddingModel | None) -> None:
    # The jobs are queued in the same transaction, so that every vector is rebuilt even if the reindex is killed.
    passages.switch_model(tx, model.name if model else None, model.dimensions if model else None)
    # A job that stems a record stays until that record's keywords are rebuilt.
    positions = episodes.current_positions(tx)
    jobs.remove(tx, positions, [kind for kind in jobs.INDEXING if kind != "stem"])
    jobs.add(tx, positions)
    learned = knowledge.indexed_positions(tx)
    jobs.remove(tx, learned, [kind for kind in jobs.KINDS if kind != "stem"])
    jobs.add(tx, learned, ["embed"])


def rebuild_indexes(store: Store, workspace: str) -> None:
    """Rebuilds the keyword index in short steps, so that recall and writes continue meanwhile."""
    with store.read(workspace) as tx:
        positions, learned = pagination.positions(tx, Selection()), knowledge.indexed_positions(tx)
    for batch in batches(positions, _RECORDS_PER_COMMIT):
        with store.write(workspace) as tx:
            entries = [entry for _, entry in sorted(episodes.at(tx, batch).items())]
            index.unindex(tx, batch)
            index.index(tx, [entry for entry in entries if not entry.replaced_by])
            tasks.remove(tx, batch)
            tasks.add(tx, entries)
    for batch in batches(learned, _RECORDS_PER_COMMIT):
        with store.write(workspace) as tx:
            index.unindex(tx, batch)
            index.index_knowledge(
                tx, [entry for _, entry in sorted(knowledge.at(tx, batch).items()) if entry.is_indexed]
            )
