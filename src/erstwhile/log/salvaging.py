"""Exporting what a damaged store can still give."""

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import Any

from erstwhile.errors import InvalidError, counted
from erstwhile.log.exporting import episode_record
from erstwhile.model.salience import Strength, category_of
from erstwhile.model.transfer import ExportPage
from erstwhile.store import Transaction, episodes, strengths
from erstwhile.store.failures import DamagedError

Read = Callable[[], AbstractContextManager[Transaction]]

# A damaged value may also get past the engine, and fail as it is decoded.
_DAMAGE = (DamagedError, ValueError, LookupError, TypeError)
_POSITIONS_A_PAGE = 100
_NEXT_PART = {"evidence": "knowledge:0", "knowledge": "notes:", "notes": "runs:0:0", "runs": "tombstones:"}


def page(read: Read, whole_page: Callable[[], ExportPage], cursor: str | None) -> ExportPage:
    """The usual page. Where that fails: the episodes one by one, and of any other part nothing more."""
    try:
        return whole_page()
    except _DAMAGE as error:
        if not cursor or isinstance(error, InvalidError):
            raise
    part, *place = cursor.split(":")
    if part == "episodes":
        return _one_by_one(read, *map(int, place))
    records = [] if part in _NEXT_PART else [{"record": "end"}]
    notice = f"The rest of the {part} could not be read."
    return ExportPage(records=records, next_cursor=_NEXT_PART.get(part), notices=[notice])


def _one_by_one(read: Read, after: int, through: int) -> ExportPage:
    last = min(after + _POSITIONS_A_PAGE, through)
    records, lost = [], 0
    for position in range(after + 1, last + 1):
        try:
            records += _episode_at(read, position)
        except _DAMAGE:
            lost += 1
    notices = [f"Up to {counted(lost, 'episode')} could not be read."] if lost else []
    following = f"episodes:{last}:{through}" if last < through else "evidence:"
    return ExportPage(records=records, next_cursor=following, notices=notices)


def _episode_at(read: Read, position: int) -> list[dict[str, Any]]:
    with read() as tx:
        entry = episodes.at(tx, [position]).get(position)
    if entry is None:
        return []
    strength = Strength(position, category_of(entry), entry.recorded_at)
    with suppress(*_DAMAGE), read() as tx:
        strength = strengths.at(tx, [position])[position]
    return [episode_record(entry, strength)]
