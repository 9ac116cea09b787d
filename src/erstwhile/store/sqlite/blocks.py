"""What search holds in memory for every passage, packed into blocks, so that a new process needn't read every row.

A block holds the records of the rows whose keys follow the previous block's `last`, up to its own. Keys only rise, so
the rows after the last block are all that a reader has to read singly. Blocks change in the transaction that changes
their rows.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import (
    BigInteger,
    Column,
    LargeBinary,
    Select,
    Text,
    bindparam,
    column,
    delete,
    func,
    select,
    table,
    update,
)

from erstwhile.store.base import IN_LIST, WORKSPACE, Transaction

Records = NDArray[np.void]

SIZE = 1024
# A write packs at most this many blocks, so that a backlog doesn't hold it up.
_BLOCKS_PER_WRITE = 16
_NO_END = 2**63 - 1

_blocks = table(
    "search_blocks", column("workspace"), column("kind", Text), column("last", BigInteger), column("data", LargeBinary)
)
_col = _blocks.c
_OF_KIND = (_col.workspace == WORKSPACE, _col.kind == bindparam("of"))
_THIS = (*_OF_KIND, _col.last == bindparam("at"))
_LASTS = select(_col.last).where(*_OF_KIND, _col.last > bindparam("after")).order_by(_col.last)
_END = select(func.max(_col.last)).where(*_OF_KIND)
_DATA = select(_col.data).where(*_THIS)
_REWRITE = update(_blocks).where(*_THIS).values(data=bindparam("kept"))
_DELETE = delete(_blocks).where(*_THIS)
_CLEAR = delete(_blocks).where(*_OF_KIND)


@dataclass(frozen=True)
class Blocks:
    """The blocks of one table. A change to how its records are computed needs a migration that deletes them."""

    kind: str
    # The column that orders the rows, and the one that has their passages' ids.
    key: Column[int]
    passage: Column[int]
    # It has the field `id`, for the passage.
    dtype: np.dtype[np.void]
    # The records of the rows with keys after the first number, up to the second.
    compute: Callable[[Transaction, int, int], Iterator[Records]]
    are_equal: Callable[[Records, Records], bool] = np.array_equal

    def read(self, tx: Transaction, after: int) -> Iterator[Records]:
        """The records of the rows after a key."""
        # They are cached, and some of what an erasure hides comes back.
        tx = tx.with_hidden_rows
        for index, last in enumerate(self._lasts(tx, after)):
            # The first block may start before the key.
            records = None if after and not index else self._stored(tx, last)
            yield from self.compute(tx, after, last) if records is None else [records]
            after = last
        yield from self.compute(tx, after, _NO_END)

    def pack(self, tx: Transaction) -> bool:
        """Packs the rows after the last block, if they fill a block. Returns whether there may be more to pack."""
        if not _may_have_blocks(tx):
            return False
        after = tx.fetch(_END, of=self.kind)[0][0] or 0
        for _ in range(_BLOCKS_PER_WRITE):
            if not (rows := tx.fetch(self._next_last, after=after, skipped=SIZE - 1)):
                return False
            last = rows[0][0]
            tx.insert(_blocks, [{"kind": self.kind, "last": last, "data": self._computed(tx, after, last).tobytes()}])
            after = last
        return True

    def remove(self, tx: Transaction, ids: Sequence[int]) -> None:
        """Removes these passages' records. Their rows must still exist."""
        lasts = {last for (last,) in tx.fetch_among(self._lasts_of, ids) if last} if _may_have_blocks(tx) else ()
        for last in lasts:
            if (records := self._stored(tx, last)) is None:
                # A damaged block stays unreadable, but keeps nothing of what is forgotten.
                tx.change(_REWRITE, of=self.kind, at=last, kept=b"")
            elif len(kept := records[np.isin(records["id"], ids, invert=True)]):
                tx.change(_REWRITE, of=self.kind, at=last, kept=kept.tobytes())
            else:
                tx.change(_DELETE, of=self.kind, at=last)

    def clear(self, tx: Transaction) -> None:
        if _may_have_blocks(tx):
            tx.change(_CLEAR, of=self.kind)

    def count_wrong(self, tx: Transaction) -> int:
        """Counts the blocks that don't match their rows."""
        wrong = after = 0
        for last in self._lasts(tx, 0):
            stored, expected = self._stored(tx, last), self._computed(tx, after, last)
            wrong += stored is None or not self.are_equal(_by_id(stored), _by_id(expected))
            after = last
        return wrong

    def _lasts(self, tx: Transaction, after: int) -> list[int]:
        return [last for (last,) in tx.fetch(_LASTS, of=self.kind, after=after)] if _may_have_blocks(tx) else []

    def _stored(self, tx: Transaction, last: int) -> Records | None:
        """None if the block is damaged."""
        data = tx.fetch(_DATA, of=self.kind, at=last)[0][0]
        is_whole = isinstance(data, bytes) and data and not len(data) % self.dtype.itemsize
        return np.frombuffer(data, self.dtype) if is_whole else None

    def _computed(self, tx: Transaction, after: int, last: int) -> Records:
        return np.concatenate([np.empty(0, self.dtype), *self.compute(tx, after, last)], dtype=self.dtype)

    @cached_property
    def _next_last(self) -> Select[Any]:
        later = select(self.key).where(self.key.table.c.workspace == WORKSPACE, self.key > bindparam("after"))
        return later.order_by(self.key).limit(1).offset(bindparam("skipped"))

    @cached_property
    def _lasts_of(self) -> Select[Any]:
        last = select(func.min(_col.last)).where(_col.workspace == WORKSPACE, _col.kind == self.kind)
        rows = (self.key.table.c.workspace == WORKSPACE, self.passage.in_(IN_LIST))
        return select(last.where(_col.last >= self.key).scalar_subquery()).select_from(self.key.table).where(*rows)


def _may_have_blocks(tx: Transaction) -> bool:
    return tx.state.last_passage >= SIZE


def _by_id(records: Records) -> Records:
    return records[np.argsort(records["id"])]
