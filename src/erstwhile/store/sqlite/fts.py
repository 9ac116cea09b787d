"""SQLite's keyword index.

All workspaces share one FTS5 table. A row's id holds the workspace's number above the passage's id, and each term
starts with that number, so that a search reads the postings of one workspace alone.

FTS5 writes a new segment at each commit, a fifth of the pages of a single append. So passages enter it a few dozen
at a time. Until then they are the index's tail, which a search reads from the passages' own rows.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import BigInteger, Connection, Text, bindparam, column, func, insert, select, table

from erstwhile.store.base import WORKSPACE, Passage, Transaction
from erstwhile.store.schema import passages
from erstwhile.types.episodes import KNOWLEDGE_KINDS
from erstwhile.types.search import Traits

PASSAGE_BITS = 40
# A term that only knowledge passages have, so that a search can skip the episodes. No text has an empty term.
KNOWLEDGE_TERM = ""
# The tail is indexed when a passage's id reaches a multiple of this.
_TAIL_SIZE = 64

search = table("search", column("rowid", BigInteger), column("terms", Text), column("search", Text))
_instances = table("search_instances", column("term", Text), column("doc", BigInteger))
# As one string, which NumPy parses several times faster than the driver makes rows.
_INSTANCES = select(func.group_concat(_instances.c.doc.bitwise_and(2**PASSAGE_BITS - 1), type_=Text)).where(
    _instances.c.term == bindparam("term")
)
_rows = table("search_docsize", column("id", BigInteger))
_FIRST_ROW = bindparam("first_row", type_=BigInteger)
_LAST_INDEXED = select(func.coalesce(func.max(_rows.c.id) - _FIRST_ROW, 0)).where(
    _rows.c.id.between(_FIRST_ROW, _FIRST_ROW + (2**PASSAGE_BITS - 1))
)
_TAIL = (
    select(passages.c.id, passages.c.terms)
    .where(passages.c.workspace == WORKSPACE, passages.c.id > _LAST_INDEXED.scalar_subquery())
    .order_by(passages.c.id)
)
_TAIL_BEFORE = _TAIL.where(passages.c.id < bindparam("before"))


def extend(tx: Transaction, added: Sequence[Passage]) -> None:
    """Takes note of passages that were just stored. Knowledge is indexed at once, so the tail holds only episodes."""
    is_full = added and (added[0].id - 1) // _TAIL_SIZE != added[-1].id // _TAIL_SIZE
    if is_full or any(map(_is_knowledge, added)):
        tail = tx.fetch(_TAIL_BEFORE, first_row=_row_id(tx, 0), before=added[0].id)
        tx.insert(search, [_row(tx, id, terms) for id, terms in tail])
        add(tx, added)


def add(tx: Transaction, added: Sequence[Passage]) -> None:
    tx.insert(search, [row(tx, passage) for passage in added])


def remove(tx: Transaction, removed: Sequence[Passage]) -> None:
    last = _last_indexed(tx) if removed else 0
    tx.insert(search, [row(tx, passage) | {"search": "delete"} for passage in removed if passage.id <= last])


def _last_indexed(tx: Transaction) -> int:
    last: int = tx.fetch(_LAST_INDEXED, first_row=_row_id(tx, 0))[0][0]
    return last


def expected_rows(tx: Transaction, stored: Iterable[Passage]) -> Iterator[dict[str, object]]:
    """The rows that a sound index holds for these passages."""
    last = max(_last_indexed(tx), tx.state.last_passage // _TAIL_SIZE * _TAIL_SIZE)
    return (row(tx, passage) for passage in stored if passage.id <= last or _is_knowledge(passage))


def _is_knowledge(passage: Passage) -> bool:
    return passage.traits["type"] in KNOWLEDGE_KINDS


def merge(connection: Connection) -> None:
    """A deleted term stays in the index's segments until they are merged."""
    connection.execute(insert(search), {"search": "optimize"})


def instances(tx: Transaction, term: str) -> NDArray[np.int64]:
    """A passage's id for each time that it holds the term, in rising order."""
    indexed = numbers(tx.fetch(_INSTANCES, term=_stored_term(tx, term))[0][0])
    tail = tx.cached("keyword tail", lambda: tx.fetch(_TAIL, first_row=_row_id(tx, 0)))
    latest = [id for id, terms in tail for _ in range(terms.count(term))]
    return np.concatenate([indexed, latest]) if latest else indexed


def numbers(comma_separated: str | None) -> NDArray[np.int64]:
    return np.fromstring(comma_separated, np.int64, sep=",") if comma_separated else np.empty(0, np.int64)


def indexed_terms(terms: list[str], traits: Traits) -> list[str]:
    return [*terms, KNOWLEDGE_TERM] if traits["type"] in KNOWLEDGE_KINDS else terms


def _stored_term(tx: Transaction, term: str) -> str:
    return f"{tx.state.number}_{term}" if term else f"{tx.state.number}+learned"


def _row_id(tx: Transaction, passage_id: int) -> int:
    return tx.state.number << PASSAGE_BITS | passage_id


def _row(tx: Transaction, passage_id: int, terms: Sequence[str], suffix: str = "") -> dict[str, object]:
    prefix = f"{tx.state.number}_"
    return {"rowid": _row_id(tx, passage_id), "terms": (prefix + f" {prefix}".join(terms) if terms else "") + suffix}


def row(tx: Transaction, passage: Passage) -> dict[str, object]:
    suffix = f" {_stored_term(tx, KNOWLEDGE_TERM)}" if _is_knowledge(passage) else ""
    return _row(tx, passage.id, passage.terms, suffix)
