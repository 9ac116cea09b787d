"""Applying a SQL filter to an in-memory ranking of passage ids."""

import json
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import BigInteger, Select, Text, bindparam, column, delete, func, select, table

from erstwhile.store.base import WORKSPACE, Transaction
from erstwhile.store.columns import Vector
from erstwhile.store.filters import (
    EVERYTHING,
    alternatives,
    fetch_selected,
    has_filters,
    selected_passages,
    selected_positions,
)
from erstwhile.store.schema import episodes, passages, streams
from erstwhile.store.sqlite import fts
from erstwhile.types.filters import Selection

Ids = NDArray[np.int64]

removals = table("vector_removals", column("workspace"), column("change", BigInteger), column("passage", BigInteger))

# Removals are kept for this many changes, for the caches of other processes.
REMOVALS_KEPT = 1000
_EXPIRE_REMOVALS = delete(removals).where(removals.c.workspace == WORKSPACE, removals.c.change <= bindparam("through"))
_REMOVED = select(removals.c.passage).where(removals.c.workspace == WORKSPACE, removals.c.change > bindparam("since"))
_EVERY_STREAM = select(streams.c.id).where(streams.c.workspace == WORKSPACE)
_ALL_IDS = select(func.group_concat(passages.c.id, type_=Text)).where(passages.c.workspace == WORKSPACE)
# Each id in a JSON array.
LISTED_ID = func.json_each(bindparam("ids", type_=Text)).table_valued("value").c.value
_MAX_SHORTLIST = 5000
_SMALL_SCOPE = 1000
# Reading this many selected ids costs about as much as checking one place on the shortlists of both searches.
_READ_PER_CHECKED = 8


class Ranking(Protocol):
    def best(self, limit: int, among: Ids | None = None) -> list[int]:
        """The ids of the best passages, of all or of some, best first."""


@dataclass(frozen=True, slots=True)
class Scored:
    ids: Ids
    scores: Vector

    def best(self, limit: int, among: Ids | None = None) -> list[int]:
        """Ties go to the newer passage."""
        ids, scores = self.ids, self.scores
        if among is not None:
            rows = rows_among(ids, among)
            ids, scores = ids.take(rows), scores.take(rows)
        if len(ids) > limit:
            rows = np.flatnonzero(scores >= np.partition(scores, -limit)[-limit])
            ids, scores = ids.take(rows), scores.take(rows)
        ranked: list[int] = ids.take(np.lexsort((ids, scores))[: -limit - 1 : -1]).tolist()
        return ranked


@dataclass(frozen=True, slots=True)
class Restricted:
    """A ranking of only some passages."""

    ranking: Ranking
    allowed: Ids

    def best(self, limit: int, among: Ids | None = None) -> list[int]:
        return self.ranking.best(limit, self.allowed if among is None else among.take(rows_among(among, self.allowed)))


def rows_among(ids: Ids, among: Ids) -> Ids:
    is_included = np.zeros(among.max(initial=0) + 2, np.bool_)
    is_included[among] = True
    return np.flatnonzero(is_included.take(ids, mode="clip"))


def note_removed(tx: Transaction, ids: list[int]) -> None:
    if ids:
        tx.change(_EXPIRE_REMOVALS, through=tx.state.last_change - REMOVALS_KEPT)
        tx.insert(removals, [{"change": tx.state.last_change, "passage": id} for id in ids])


def removed_since(tx: Transaction, change: int) -> Ids:
    """The passages that were removed after a change, and perhaps earlier ones."""
    if change < tx.state.last_change - REMOVALS_KEPT:
        stored = fts.numbers(tx.with_hidden_rows.run(_ALL_IDS).scalar())
        return np.setdiff1d(np.arange(1, tx.state.last_passage + 1), stored, assume_unique=True)
    return np.array([id for (id,) in tx.fetch(_REMOVED, since=change)], np.int64)


def best_selected(tx: Transaction, ranking: Ranking, selection: Selection, limit: int, among: Ids | None) -> list[int]:
    """The best selected passages. `among`, if given, is a superset of the selected passages."""
    if selection == EVERYTHING:
        return ranking.best(limit)
    # Most filters pass most rows, so a shortlist is tried before all selected ids are read.
    length, cache_key = 4 * limit, repr(selection)
    while length <= _MAX_SHORTLIST and cache_key not in tx.memo and not _is_small_scope(tx, selection):
        shortlist = ranking.best(length, among)
        passed = _selected_among(tx, selection, shortlist)
        if len(passed) >= limit or len(shortlist) < length:
            return [id for id in shortlist if id in passed][:limit]
        expected = tx.state.passages * len(passed) // length
        # 1.5 times the length that the observed pass rate needs.
        length = 3 * length * limit // (2 * len(passed) or 1)
        if expected <= _READ_PER_CHECKED * length:
            break
    return ranking.best(limit, tx.cached(cache_key, lambda: _all_selected(tx, selection)))


def _is_small_scope(tx: Transaction, selection: Selection) -> bool:
    """Whether the scope sees few records, in which case a shortlist would hold mostly those of other scopes."""
    if selection.scopes.name is None:
        return False
    parts = alternatives(Selection(scopes=selection.scopes, kinds=selection.kinds))
    return all(fetch_selected(tx, part, _count_first)[0][0] < _SMALL_SCOPE for part in parts)


def _count_first(selection: Selection) -> Select[int]:
    return select(func.count()).select_from(_indexed_positions(selection).limit(_SMALL_SCOPE).subquery())


def _selected_among(tx: Transaction, selection: Selection, ids: list[int]) -> set[int]:
    return {id for (id,) in fetch_selected(tx, selection, _among_listed, ids=json.dumps(ids))} if ids else set()


def _among_listed(selection: Selection) -> Select[int]:
    # Asked as a plain join, SQLite walks every passage rather than look these up.
    return select(LISTED_ID).where(selected_passages(selection).where(passages.c.id == LISTED_ID).exists())


def _all_selected(tx: Transaction, selection: Selection) -> Ids:
    return np.concatenate([fts.numbers(fetch_selected(tx, part, _all_ids)[0][0]) for part in alternatives(selection)])


def _all_ids(selection: Selection) -> Select[str]:
    scopes = selection.scopes
    if scopes.name is not None and not (selection.kinds or has_filters(selection)):
        # With any other condition beside the scope, SQLite prefers an index that covers both and reads all of it.
        in_scope = passages.c.position.in_(selected_positions(Selection(scopes=scopes)))
        return _ALL_IDS.where(in_scope, selected_passages(selection).correlate(passages).exists())
    return _ALL_IDS.where(passages.c.position.in_(_indexed_positions(selection)))


def _indexed_positions(selection: Selection) -> Select[int]:
    records, scopes = selected_positions(selection), selection.scopes
    is_shared = scopes.name is None and not scopes.is_all
    is_narrowed = (selection.since and selection.until) or (selection.hides_archived and not has_filters(selection))
    if not (selection.stream or selection.kinds) and (is_shared or (scopes.is_all and is_narrowed)):
        # These are indexed within each stream.
        visited = _EVERY_STREAM.where(streams.c.archived.is_(False)) if selection.hides_archived else _EVERY_STREAM
        visited = visited.where(streams.c.event_count > streams.c.scoped_count) if is_shared else visited
        records = records.where(episodes.c.stream.in_(visited))
    return records
