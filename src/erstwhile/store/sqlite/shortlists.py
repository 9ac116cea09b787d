"""Applying a SQL filter to an in-memory ranking of passage ids."""

import json
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import BigInteger, Select, Text, bindparam, column, func, select, table

from erstwhile.store.base import WORKSPACE, Transaction
from erstwhile.store.columns import Vector
from erstwhile.store.filters import EVERYTHING, alternatives, selected_passages, selected_positions
from erstwhile.store.schema import episodes, passages, streams
from erstwhile.store.sqlite import fts
from erstwhile.types.filters import SHARED, Selection

Ids = NDArray[np.int64]

removals = table("vector_removals", column("workspace"), column("change", BigInteger), column("passage", BigInteger))

_REMOVED = select(removals.c.passage).where(removals.c.workspace == WORKSPACE, removals.c.change > bindparam("since"))
_EVERY_STREAM = select(streams.c.id).where(streams.c.workspace == WORKSPACE)
_ALL_IDS = select(func.group_concat(passages.c.id, type_=Text)).where(passages.c.workspace == WORKSPACE)
# Each id in a JSON array.
LISTED_ID = func.json_each(bindparam("ids", type_=Text)).table_valued("value").c.value
_MAX_SHORTLIST = 5000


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


def removed_since(tx: Transaction, change: int) -> Ids:
    return np.array([id for (id,) in tx.fetch(_REMOVED, since=change)], np.int64)


def best_selected(tx: Transaction, ranking: Ranking, selection: Selection, limit: int, among: Ids | None) -> list[int]:
    """The best selected passages. `among`, if given, is a superset of the selected passages."""
    if selection == EVERYTHING:
        return ranking.best(limit)
    # Most filters pass most rows, so a shortlist is tried before all selected ids are read.
    length, cache_key = 4 * limit, repr(selection)
    while length <= _MAX_SHORTLIST and cache_key not in tx.memo:
        shortlist = ranking.best(length, among)
        passed = _selected_among(tx, selection, shortlist)
        if len(passed) >= limit or len(shortlist) < length:
            return [id for id in shortlist if id in passed][:limit]
        if not passed:
            break
        # 1.5 times the length that the observed pass rate needs.
        length = 3 * length * limit // (2 * len(passed))
    return ranking.best(limit, tx.cached(cache_key, lambda: _all_selected(tx, selection)))


def _selected_among(tx: Transaction, selection: Selection, ids: list[int]) -> set[int]:
    if not ids:
        return set()

    def build() -> Select[int]:
        # Asked as a plain join, SQLite walks every passage rather than look these up.
        is_selected = selected_passages(selection).where(passages.c.id == LISTED_ID).exists()
        return select(LISTED_ID).where(is_selected)

    # Building the statement takes longer than running it, and one recall needs it several times.
    return set(tx.scalars(tx.cached(("selected among", repr(selection)), build), ids=json.dumps(ids)))


def _all_selected(tx: Transaction, selection: Selection) -> Ids:
    id_arrays = []
    for part in alternatives(selection):
        records = selected_positions(part)
        if not (part.stream or part.kinds) and (
            part.scopes == SHARED or (part.since and part.until and part.scopes.is_all)
        ):
            # These are indexed within each stream.
            records = records.where(episodes.c.stream.in_(_EVERY_STREAM))
        id_arrays.append(fts.numbers(tx.run(_ALL_IDS.where(passages.c.position.in_(records))).scalar()))
    return np.concatenate(id_arrays)
