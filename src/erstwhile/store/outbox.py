"""Calls that a shared server has yet to be sent, in order."""

from sqlalchemy import delete, func, select

from erstwhile.model.fields import JsonObject
from erstwhile.store.base import WORKSPACE, Transaction
from erstwhile.store.schema import outbox

_c = outbox.c
_OWN = _c.workspace == WORKSPACE


def add(tx: Transaction, tool: str, calls: list[JsonObject]) -> None:
    # From a counter that never goes back, so that a slow sender can't remove a later call by its number.
    first, tx.state.last_sent = tx.state.last_sent + 1, tx.state.last_sent + len(calls)
    tx.insert(outbox, [{"number": number, "tool": tool, "arguments": one} for number, one in enumerate(calls, first)])


def first(tx: Transaction) -> tuple[int, str, JsonObject] | None:
    row = tx.run(select(_c.number, _c.tool, _c.arguments).where(_OWN).order_by(_c.number).limit(1)).first()
    return (row[0], row[1], row[2]) if row else None


def remove(tx: Transaction, number: int) -> None:
    tx.run(delete(outbox).where(_OWN, _c.number == number))


def remove_scope(tx: Transaction, scope: str) -> None:
    for number, arguments in tx.run(select(_c.number, _c.arguments).where(_OWN)).all():
        if arguments.get("scope") == scope:
            remove(tx, number)


def count(tx: Transaction) -> int:
    total: int = tx.run(select(func.count()).where(_OWN)).scalar_one()
    return total
