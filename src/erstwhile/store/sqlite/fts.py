"""SQLite's keyword index.

All workspaces share one FTS5 table. A row's id holds the workspace's number above the passage's id, and each term
starts with that number, so that a search reads the postings of one workspace alone.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import BigInteger, Connection, Text, bindparam, column, func, insert, select, table

from erstwhile.store.base import Passage, Transaction
from erstwhile.types.episodes import KNOWLEDGE_KINDS
from erstwhile.types.search import Traits

PASSAGE_BITS = 40
# A term that only knowledge passages have, so that a search can skip the episodes. No text has an empty term.
KNOWLEDGE_TERM = ""

search = table("search", column("rowid", BigInteger), column("terms", Text), column("search", Text))
_instances = table("search_instances", column("term", Text), column("doc", BigInteger))
# As one string, which NumPy parses several times faster than the driver makes rows.
_INSTANCES = select(func.group_concat(_instances.c.doc.bitwise_and(2**PASSAGE_BITS - 1), type_=Text)).where(
    _instances.c.term == bindparam("term")
)


def add(tx: Transaction, added: Sequence[Passage]) -> None:
    tx.insert(search, [row(tx, passage) for passage in added])


def remove(tx: Transaction, removed: Sequence[Passage]) -> None:
    tx.insert(search, [row(tx, passage) | {"search": "delete"} for passage in removed])


def merge(connection: Connection) -> None:
    """A deleted term stays in the index's segments until they are merged."""
    connection.execute(insert(search), {"search": "optimize"})


def instances(tx: Transaction, term: str) -> NDArray[np.int64]:
    """A passage's id for each time that it holds the term, in rising order."""
    return numbers(tx.fetch(_INSTANCES, term=_stored_term(tx, term))[0][0])


def numbers(comma_separated: str | None) -> NDArray[np.int64]:
    return np.fromstring(comma_separated, np.int64, sep=",") if comma_separated else np.empty(0, np.int64)


def indexed_terms(terms: list[str], traits: Traits) -> list[str]:
    return [*terms, KNOWLEDGE_TERM] if traits["type"] in KNOWLEDGE_KINDS else terms


def _stored_term(tx: Transaction, term: str) -> str:
    return f"{tx.state.number}_{term}" if term else f"{tx.state.number}+learned"


def row(tx: Transaction, passage: Passage) -> dict[str, object]:
    prefix = f"{tx.state.number}_"
    terms = prefix + f" {prefix}".join(passage.terms) if passage.terms else ""
    if passage.traits["type"] in KNOWLEDGE_KINDS:
        terms += f" {_stored_term(tx, KNOWLEDGE_TERM)}"
    return {"rowid": tx.state.number << PASSAGE_BITS | passage.id, "terms": terms}
