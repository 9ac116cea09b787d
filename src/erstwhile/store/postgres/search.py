"""Finding candidates on PostgreSQL: keywords by a GIN index, and vectors by HNSW indexes."""

from collections.abc import Collection, Mapping, Sequence

from sqlalchemy import ColumnElement, Float, bindparam, cast, func, literal, select

from erstwhile.store.base import WORKSPACE, Transaction
from erstwhile.store.columns import HalfVector, PgHalfVector, Vector
from erstwhile.store.filters import EVERYTHING, selected_passages
from erstwhile.store.schema import passages, vectors
from erstwhile.text.terms import BM25_B, BM25_K1
from erstwhile.types.filters import Selection

# Up to this many passages, comparing with each is about as quick as the index, and exact.
EXACT_UP_TO = 4000


def frequencies(tx: Transaction, terms: Sequence[str]) -> dict[str, int]:
    counts = select(*(func.count().filter(passages.c.terms.op("@>")([term])) for term in terms))
    row = tx.run(counts.where(passages.c.workspace == WORKSPACE, _holds_any(terms))).one()
    return {term: count for term, count in zip(terms, row, strict=True) if count}


def matching(
    tx: Transaction,
    weights: Mapping[str, float],
    selection: Selection,
    limit: int,
    without: Collection[str] = (),
) -> list[int]:
    mean_length = tx.state.mean_length
    damping = BM25_K1 * (1 - BM25_B) + BM25_K1 * BM25_B / mean_length * passages.c.length
    # BM25's count / (count + damping), rearranged so that each term is counted once: the least loss is the best.
    losses = [
        literal(weight, Float) / (func.cardinality(func.array_positions(passages.c.terms, term)) + damping)
        for term, weight in weights.items()
    ]
    every = select(passages.c.id).where(passages.c.workspace == WORKSPACE)
    statement = (every if selection == EVERYTHING else selected_passages(selection)).where(_holds_any(weights))
    if without:
        statement = statement.where(~_holds_any(without))
    order = (damping * sum(losses[1:], losses[0]), passages.c.id.desc())
    return tx.scalars(statement.order_by(*order).limit(limit))


def nearest(
    tx: Transaction, query: Vector, selection: Selection, limit: int, without: Collection[str] = ()
) -> list[int]:
    width = len(query)
    statement = select(vectors.c.passage).where(vectors.c.workspace == WORKSPACE).limit(limit)
    if selection != EVERYTHING or without:
        same_passage = (passages.c.workspace == vectors.c.workspace, passages.c.id == vectors.c.passage)
        selected = select(passages.c.id) if selection == EVERYTHING else selected_passages(selection)
        if without:
            selected = selected.where(~_holds_any(without))
        statement = statement.where(selected.where(*same_passage).exists())
    target = cast(bindparam("query", query, HalfVector), PgHalfVector(width))
    if tx.state.passages > EXACT_UP_TO:
        tx.connection.exec_driver_sql("SET LOCAL hnsw.iterative_scan = relaxed_order")
        tx.connection.exec_driver_sql(f"SET LOCAL hnsw.ef_search = {min(max(2 * limit, 200), 1000)}")
        indexed = statement.where(vectors.c.dimensions == literal(width, literal_execute=True))
        distance = cast(vectors.c.embedding, PgHalfVector(width)).op("<#>")(target)
        ids = tx.scalars(indexed.order_by(distance))
        # The index gives up after so many rows, which a narrow filter can leave short.
        if len(ids) == limit:
            return ids
    return tx.scalars(statement.order_by(vectors.c.embedding.op("<#>")(target)))


def _holds_any(terms: Collection[str]) -> ColumnElement[bool]:
    return passages.c.terms.bool_op("&&")(list(terms))
