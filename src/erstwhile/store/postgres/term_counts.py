"""The number of passages that hold each term.

Updating a row for each of its terms would slow every append, so passages are counted in groups. The table covers those
up to the workspace's `last_counted`, and a reader counts the few later ones itself.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import (
    ARRAY,
    BigInteger,
    ColumnElement,
    Select,
    Text,
    any_,
    bindparam,
    delete,
    func,
    select,
    union_all,
    update,
)
from sqlalchemy.dialects.postgresql import insert

from erstwhile.store.base import WORKSPACE, Passage, Transaction
from erstwhile.store.schema import passages, term_counts

GROUP_SIZE = 128

_col = term_counts.c
_IN_WORKSPACE = _col.workspace == WORKSPACE
_TERMS = bindparam("terms", type_=ARRAY(Text))
_LAST = bindparam("last", type_=BigInteger)


def is_wanted(term: ColumnElement[str]) -> ColumnElement[bool]:
    """Whether it is among the parameter `terms`. Written so that the planner always uses a hash table."""
    return term.in_(select(func.unnest(_TERMS))).is_(True)


def _counted(*where: ColumnElement[bool]) -> Select[str, int]:
    """The frequencies of the terms of some passages."""
    held = select(passages.c.id, func.unnest(passages.c.terms, type_=Text).collate("C").label("term"))
    pairs = held.where(passages.c.workspace == WORKSPACE, *where).distinct().subquery("pairs")
    return select(pairs.c.term, func.count().label("frequency")).group_by(pairs.c.term)


def _reading() -> Select[Any]:
    stored = select(_col.term, _col.frequency).where(_IN_WORKSPACE, _col.term == any_(_TERMS))
    held = select(passages.c.id, func.unnest(passages.c.terms, type_=Text).collate("C").label("term"))
    latest = held.where(passages.c.workspace == WORKSPACE, passages.c.id > _LAST).subquery("latest")
    counted = select(latest.c.term, func.count(latest.c.id.distinct())).where(is_wanted(latest.c.term))
    return select(union_all(stored, counted.group_by(latest.c.term)).subquery("both_counts"))


def _adding() -> Any:
    counted = _counted(passages.c.id > _LAST, passages.c.id <= bindparam("through"))
    rows = counted.with_only_columns(WORKSPACE, *counted.selected_columns)
    statement = insert(term_counts).from_select(["workspace", "term", "frequency"], rows)
    total = _col.frequency + statement.excluded.frequency
    return statement.on_conflict_do_update(index_elements=[_col.workspace, _col.term], set_={"frequency": total})


_READ, _ADD = _reading(), _adding()
_REMOVED = func.unnest(_TERMS, bindparam("numbers", type_=ARRAY(BigInteger)))
_removed = _REMOVED.table_valued("term", "number").render_derived("removed").c
_SUBTRACT = (
    update(term_counts)
    .where(_IN_WORKSPACE, _col.term == any_(_TERMS), _col.term == _removed.term)
    .values(frequency=_col.frequency - _removed.number)
)
_DROP_UNUSED = delete(term_counts).where(_IN_WORKSPACE, _col.term == any_(_TERMS), _col.frequency <= 0)


def frequencies(tx: Transaction, terms: Collection[str]) -> dict[str, int]:
    known: dict[str, int] = tx.cached("term counts", dict)
    if missing := [term for term in terms if term not in known]:
        rows = tx.fetch(_READ, terms=missing, last=tx.state.last_counted)
        known |= dict.fromkeys(missing, 0)
        for term, frequency in rows:
            known[term] += frequency
    return {term: known[term] for term in terms if known[term]}


def add(tx: Transaction, added: Sequence[Passage]) -> None:
    """Takes note of passages that were just stored."""
    if added and added[-1].id - tx.state.last_counted >= GROUP_SIZE:
        _count_through(tx, added[-1].id)


def _count_through(tx: Transaction, passage: int) -> None:
    tx.change(_ADD, last=tx.state.last_counted, through=passage)
    tx.state.last_counted = passage


def remove(tx: Transaction, removed: Sequence[Passage]) -> None:
    """A term that no passage holds any longer loses its row, so that erased text leaves nothing here."""
    counted = (passage for passage in removed if passage.id <= tx.state.last_counted)
    if numbers := Counter(term for passage in counted for term in set(passage.terms)):
        tx.change(_SUBTRACT, terms=list(numbers), numbers=list(numbers.values()))
        tx.change(_DROP_UNUSED, terms=list(numbers))


def are_valid(tx: Transaction) -> bool:
    stored, correct = select(_col.term, _col.frequency).where(_IN_WORKSPACE), _counted(passages.c.id <= _LAST)
    both = union_all(stored, correct).subquery("both_counts")
    unmatched = select(both.c.term).group_by(*both.c).having(func.count() == 1).limit(1)
    return not tx.scalars(unmatched, last=tx.state.last_counted)


def rebuild(tx: Transaction) -> None:
    tx.run(delete(term_counts).where(_IN_WORKSPACE))
    tx.state.last_counted = 0
    _count_through(tx, tx.state.last_passage)
