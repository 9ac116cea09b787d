"""The index by which a new assertion finds the facts that it may repeat or contradict."""

from collections.abc import Collection, Mapping

from sqlalchemy import bindparam, select

from erstwhile.store.base import WORKSPACE, Transaction
from erstwhile.store.schema import knowledge_terms

_col = knowledge_terms.c
_LATEST = (
    select(_col.position)
    .where(_col.workspace == WORKSPACE, _col.term == bindparam("of_term"))
    .order_by(_col.position.desc())
    .limit(bindparam("max_rows"))
)


def replace(tx: Transaction, terms_by_position: Mapping[int, Collection[int]]) -> None:
    tx.delete_among(_col.position, list(terms_by_position))
    rows = [{"position": position, "term": term} for position, terms in terms_by_position.items() for term in terms]
    tx.insert(knowledge_terms, rows)


def latest(tx: Transaction, term: int, limit: int) -> list[int]:
    """The positions of the newest records that have a term."""
    return [row[0] for row in tx.fetch(_LATEST, of_term=term, max_rows=limit)]
