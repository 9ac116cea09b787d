"""How many episodes of each type happened on each day, kept as they are written so that no reader counts the log."""

from collections import Counter
from collections.abc import Iterable
from datetime import UTC, date, datetime

from sqlalchemy import bindparam, delete, func, select, update

from erstwhile.store.base import WORKSPACE, Transaction
from erstwhile.store.schema import tallies

_c = tallies.c
_OWN = _c.workspace == WORKSPACE
_THIS = (_OWN, _c.day == bindparam("on"), _c.type == bindparam("of"))
_ADD = update(tallies).where(*_THIS).values(episodes=_c.episodes + bindparam("added"))
_DROP_EMPTY = delete(tallies).where(*_THIS, _c.episodes <= 0)


def count(tx: Transaction, happened: Iterable[tuple[datetime, str]], sign: int) -> None:
    """Adds episodes, given by their times and types, or with a `sign` of -1 takes them away."""
    for (day, type), number in Counter((at.astimezone(UTC).toordinal(), type) for at, type in happened).items():
        # The writer holds the workspace's lock, so no one else can insert the row in between.
        if not tx.change(_ADD, on=day, of=type, added=sign * number):
            tx.insert(tallies, [{"day": day, "type": type, "episodes": sign * number}])
        if sign < 0:
            tx.run(_DROP_EMPTY, on=day, of=type)


def by_type(tx: Transaction) -> dict[str, int]:
    rows = tx.run(select(_c.type, func.sum(_c.episodes)).where(_OWN).group_by(_c.type))
    return dict(sorted((type, int(number)) for type, number in rows))


def by_day(tx: Transaction, first: int, last: int) -> dict[date, dict[str, int]]:
    """The days between two ordinals on which anything happened, in order."""
    statement = select(_c.day, _c.type, _c.episodes).where(_OWN, _c.day.between(first, last))
    found: dict[date, dict[str, int]] = {}
    for day, type, number in tx.run(statement.order_by(_c.day, _c.type)):
        found.setdefault(date.fromordinal(day), {})[type] = number
    return found
