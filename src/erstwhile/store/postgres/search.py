"""Finding candidates on PostgreSQL.

A search of few passages, such as one user's, compares each of them and reads no others. A search of many goes through
the indexes, GIN for keywords and HNSW for vectors, and looks at a bounded number of passages.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import accumulate, combinations
from typing import Any

from sqlalchemy import (
    ARRAY,
    REAL,
    BigInteger,
    ColumnElement,
    Double,
    Integer,
    Select,
    Text,
    any_,
    bindparam,
    cast,
    func,
    literal_column,
    select,
    text,
    true,
)
from sqlalchemy.sql.expression import Grouping

from erstwhile.store import passages as passage_rows
from erstwhile.store.base import WORKSPACE, Transaction
from erstwhile.store.batching import Rows, prefetch
from erstwhile.store.columns import HalfVector, PgHalfVector, Vector
from erstwhile.store.filters import EVERYTHING, fetch_selected, selected_passages, selected_positions
from erstwhile.store.postgres import term_counts
from erstwhile.store.schema import episodes, passages, streams, vectors
from erstwhile.text.terms import BM25_B, BM25_K1
from erstwhile.types.filters import SHARED, Selection

# Up to this many passages, comparing with each is about as quick as the index, and exact.
EXACT_UP_TO = 4000
# A filter that passes s of n passages makes the index visit n / s for each result, so the limit grows with n's root.
EXACT_PER_ROOT = 20
# About this many passages from the GIN index are scored.
SCORED_MATCHES = 1000
_PAIRED_TERMS = 5
# A search for more than this returns only ids.
_MAX_LOADED = 200

Statement = Select[*tuple[Any, ...]]

_col = passages.c
_IN_WORKSPACE = _col.workspace == WORKSPACE
_TEXTS = ARRAY(Text)
_LIMIT, _MAX_ROWS = bindparam("max_results", type_=Integer), bindparam("max_rows", type_=Integer)
# As text, which the driver passes many times faster than a list. In a subquery, or it would be parsed for each row.
_IDS = cast(select(cast(bindparam("ids", type_=Text), ARRAY(BigInteger))).scalar_subquery(), ARRAY(BigInteger))
_IS_ALLOWED = ~_col.terms.bool_op("&&")(bindparam("without", type_=_TEXTS))


@dataclass(frozen=True)
class _Parts:
    """The passages of a selection."""

    # Those of its small parts, as an array's text, or None if there are none.
    ids: str | None
    large: list[Selection]


def parts(tx: Transaction, selection: Selection) -> _Parts:
    """A scope's own passages and the shared ones are two parts, because either may be few and the other many."""
    # A plan that is kept suits the average workspace and scope, and would read all of a large one.
    _set(tx, "plan_cache_mode", "force_custom_plan")
    if selection == EVERYTHING:
        return _Parts(None, [selection])
    scopes = selection.scopes
    each = [replace(selection, scopes=own) for own in ([scopes] if scopes == scopes.owned else [scopes.owned, SHARED])]
    max_rows = 1 + max(EXACT_UP_TO, EXACT_PER_ROOT * math.isqrt(tx.state.passages))
    reads = [partial(fetch_selected, tx, part, _listing, max_rows=max_rows) for part in each]
    prefetch(tx, *reads)
    small, large = [], []
    for part, read in zip(each, reads, strict=True):
        ((records, count, ids),) = read()
        if max(records, count) == max_rows:
            large.append(part)
        elif ids:
            small.append(ids)
    return _Parts(f"{{{','.join(small)}}}" if small else None, large)


def _listing(selection: Selection) -> Statement:
    """The numbers of selected records and of their passages, up to a limit, and the passages' ids."""
    selected = selected_positions(selection)
    if selection.since and selection.until and selection.scopes.name is None and not selection.stream:
        # Times are indexed within each stream.
        selected = selected.where(episodes.c.stream.in_(select(streams.c.id).where(streams.c.workspace == WORKSPACE)))
    first = selected.limit(_MAX_ROWS).subquery("first_records")
    records = select(func.count().label("number"), func.array_agg(first.c.position).label("positions")).subquery(
        "records"
    )
    of_records = select(_col.id).where(_IN_WORKSPACE, _col.position == any_(records.c.positions))
    ids = of_records.where(records.c.number < _MAX_ROWS).limit(_MAX_ROWS).correlate(records).lateral("ids")
    listed = select(func.count().label("number"), func.array_to_string(func.array_agg(ids.c.id), ",").label("ids"))
    found = listed.correlate(records).lateral("listed")
    return select(records.c.number, *found.c).select_from(records.join(found, true()))


def _best(tx: Transaction, searches: Sequence[Callable[[], Rows]], limit: int) -> list[int]:
    """Merges the searches' rows, which start with an id and a score. Ties go to the newer passage."""
    prefetch(tx, *searches)
    rows = sorted((row for search in searches for row in search()), key=lambda row: (row[1], row[0]), reverse=True)
    if _loads_rows(tx, limit):
        passage_rows.keep(tx, rows[:limit])
    return [row[0] for row in rows[:limit]]


def _loads_rows(tx: Transaction, limit: int) -> bool:
    return limit <= _MAX_LOADED and not tx.writes


def _results(ordered: Statement, with_rows: bool) -> Statement:
    best = ordered.limit(_LIMIT)
    return passage_rows.with_rows(best.subquery("best")) if with_rows else best


def matching(
    tx: Transaction,
    weights: Mapping[str, float],
    selection: Selection,
    limit: int,
    without: Collection[str] = (),
) -> list[int]:
    selected, with_rows = parts(tx, selection), _loads_rows(tx, limit)
    values: dict[str, Any] = {
        "terms": list(weights),
        "weights": [float(weight) for weight in weights.values()],
        "damping_per_word": BM25_K1 * BM25_B / tx.state.mean_length,
        "without": sorted(without),
        "max_results": limit,
    }
    searches = [partial(tx.fetch, _matching_listed(with_rows), ids=selected.ids, **values)] if selected.ids else []
    if selected.large:
        budget = max(SCORED_MATCHES, 4 * limit)
        counts = term_counts.frequencies(tx, weights) if len(weights) > 1 else {}
        probes = _probes({term: counts.get(term, 0) for term in weights}, budget)
        values["firsts"], values["seconds"] = (
            [" ".join(terms) for terms in side] for side in zip(*probes, strict=True)
        )
        # Every probe may find the same passages.
        values["max_rows"] = max(budget, limit * len(probes))
        searches += [
            partial(fetch_selected, tx, part, _matching_probed, with_rows, **values) for part in selected.large
        ]
    return _best(tx, searches, limit)


def _probes(counts: Mapping[str, int], budget: int) -> list[tuple[list[str], list[str]]]:
    """Lookups in the index, the likeliest to find a good match first. Each is for any of two lists of terms, both.

    If the terms' passages exceed the budget, the rare terms come first, then pairs of the others, then those alone.
    """
    terms = sorted(counts, key=counts.__getitem__)
    if sum(counts.values()) <= budget:
        return [(terms, terms)]
    number_rare = sum(total <= budget // 2 for total in accumulate(map(counts.__getitem__, terms)))
    rare, common = terms[:number_rare], terms[number_rare:]
    paired, rest = common[:_PAIRED_TERMS], common[_PAIRED_TERMS:]
    pairs = sorted(combinations(paired, 2), key=lambda pair: counts[pair[0]] * counts[pair[1]])
    probes = [(rare, rare), *(([first], [second]) for first, second in pairs)]
    probes += [*(([term], [term]) for term in paired), (rest, rest)]
    return [probe for probe in probes if probe[0]]


@cache
def _matching_listed(with_rows: bool) -> Statement:
    return _results(_by_bm25(_col.id == any_(_IDS), _IS_ALLOWED), with_rows)


def _matching_probed(selection: Selection, with_rows: bool) -> Statement:
    """The probes run in order, each giving its newest passages first, until they have found `max_rows`."""
    lists = func.unnest(bindparam("firsts", type_=_TEXTS), bindparam("seconds", type_=_TEXTS))
    probes = lists.table_valued("first_terms", "second_terms").render_derived("probes")
    holds = [_col.terms.bool_op("&&")(func.string_to_array(terms, " ")) for terms in probes.c]
    where = [_IN_WORKSPACE, *holds, _IS_ALLOWED]
    if selection != EVERYTHING:
        where.append(_for_each_row(selected_passages(selection).correlate(passages)))
    newest = select(_col.id).where(*where).order_by(_col.id.desc()).limit(_MAX_ROWS)
    found = newest.correlate(probes).lateral("found")
    ids = select(found.c.id).select_from(probes.join(found, true())).limit(_MAX_ROWS).correlate(None)
    return _results(_by_bm25(_col.id == any_(func.array(ids.scalar_subquery()))), with_rows)


def _for_each_row(rows: Statement) -> ColumnElement[bool]:
    """Whether there are any. The offset keeps the planner from starting with them: it can't tell that they are many."""
    return rows.offset(literal_column("0")).exists()


def _by_bm25(*where: ColumnElement[bool]) -> Statement:
    """It reads each passage's terms once, so a long query costs no more for each passage than a short one."""
    terms, weights = bindparam("terms", type_=_TEXTS), bindparam("weights", type_=ARRAY(Double))
    held = select(_col.id, _col.length, func.unnest(_col.terms, type_=Text).label("term")).where(_IN_WORKSPACE, *where)
    id, length, term = held.subquery("held").c
    numbered = select(id, length, func.array_position(terms, term).label("place")).where(term_counts.is_wanted(term))
    matches = numbered.subquery("matches")
    counted = select(matches, func.count().label("repeats")).group_by(*matches.c).subquery("counted").c
    damping = BM25_K1 * (1 - BM25_B) + bindparam("damping_per_word", type_=Double) * counted.length
    gain = Grouping(weights)[counted.place] * counted.repeats / (counted.repeats + damping)
    # Rounded, so that the order of the additions breaks no tie.
    score = cast(func.sum(gain), REAL).label("score")
    return select(counted.id, score).group_by(counted.id).order_by(score.desc(), counted.id.desc())


def nearest(
    tx: Transaction, query: Vector, selection: Selection, limit: int, without: Collection[str] = ()
) -> list[int]:
    selected, options = parts(tx, selection), (len(query), bool(without), _loads_rows(tx, limit))
    vector = tx.cached(query.tobytes(), lambda: HalfVector().process_bind_param(query, tx.connection.dialect))
    values: dict[str, Any] = {"query": vector, "max_results": limit} | ({"without": sorted(without)} if without else {})

    def search(part: Selection) -> Rows:
        if tx.state.passages > EXACT_UP_TO:
            _set(tx, "hnsw.iterative_scan", "relaxed_order")
            _set(tx, "hnsw.ef_search", min(max(2 * limit, 200), 1000))
            rows = fetch_selected(tx, part, _nearest_selected, True, *options, **values)
            # The index gives up after so many rows, which a narrow filter can leave short.
            if len(rows) == limit:
                return rows
        return fetch_selected(tx, part, _nearest_selected, False, *options, **values)

    searches = [partial(tx.fetch, _nearest_listed(*options), ids=selected.ids, **values)] if selected.ids else []
    return _best(tx, [*searches, *(partial(search, part) for part in selected.large)], limit)


def _set(tx: Transaction, setting: str, value: object) -> None:
    """Changes a setting for the rest of the transaction. It travels with the next statement."""
    if tx.memo.get(setting) != value:
        tx.memo[setting] = value
        tx.change(text(f"SET LOCAL {setting} = {value}"))


@cache
def _nearest_listed(width: int, has_without: bool, with_rows: bool) -> Statement:
    statement = _by_distance(EVERYTHING, False, width, has_without).where(vectors.c.passage == any_(_IDS))
    return _results(statement, with_rows)


def _nearest_selected(
    selection: Selection, by_index: bool, width: int, has_without: bool, with_rows: bool
) -> Statement:
    return _results(_by_distance(selection, by_index, width, has_without), with_rows)


def _by_distance(selection: Selection, by_index: bool, width: int, has_without: bool) -> Statement:
    where = [vectors.c.workspace == WORKSPACE]
    if selection != EVERYTHING or has_without:
        selected = select(_col.id) if selection == EVERYTHING else selected_passages(selection)
        selected = selected.where(_col.workspace == vectors.c.workspace, _col.id == vectors.c.passage)
        selected = selected.where(_IS_ALLOWED) if has_without else selected
        where.append(_for_each_row(selected) if by_index else selected.exists())
    embedding: ColumnElement[Any] = vectors.c.embedding
    if by_index:
        # As the partial index of this width has them.
        embedding = cast(embedding, PgHalfVector(width))
        where.append(vectors.c.dimensions == literal_column(str(width)))
    distance = embedding.op("<#>", return_type=Double)(
        cast(bindparam("query", type_=PgHalfVector()), PgHalfVector(width))
    )
    return select(vectors.c.passage, (-distance).label("score")).where(*where).order_by(distance)
