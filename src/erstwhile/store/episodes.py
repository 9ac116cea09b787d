"""The rows of the log, and their counts by day."""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import UTC, date, datetime
from itertools import accumulate
from typing import Any

from sqlalchemy import bindparam, delete, func, select, tuple_, update

from erstwhile.store.base import WANTED, WORKSPACE, Transaction, batches
from erstwhile.store.filters import conditions, facets_of
from erstwhile.store.schema import episodes, facets, tallies
from erstwhile.text.hashing import digest
from erstwhile.types.episodes import LogEntry
from erstwhile.types.filters import Selection

_tally = tallies.c
_TALLIES_IN_WORKSPACE = _tally.workspace == WORKSPACE
_THIS = (_TALLIES_IN_WORKSPACE, _tally.day == bindparam("on"), _tally.type == bindparam("of"))
_ADD = update(tallies).where(*_THIS).values(episodes=_tally.episodes + bindparam("added"))
_DROP_EMPTY = delete(tallies).where(*_THIS, _tally.episodes <= 0)


def count_by_day(tx: Transaction, happened: Iterable[tuple[datetime, str]], sign: int) -> None:
    """Adds episodes, given by their times and types, or with a `sign` of -1 takes them away."""
    for (day, type), number in Counter((at.astimezone(UTC).toordinal(), type) for at, type in happened).items():
        # The writer holds the workspace's lock, so no one else can insert the row in between.
        if not tx.change(_ADD, on=day, of=type, added=sign * number):
            tx.insert(tallies, [{"day": day, "type": type, "episodes": sign * number}])
        if sign < 0:
            tx.run(_DROP_EMPTY, on=day, of=type)


def counts_by_type(tx: Transaction) -> dict[str, int]:
    rows = tx.run(select(_tally.type, func.sum(_tally.episodes)).where(_TALLIES_IN_WORKSPACE).group_by(_tally.type))
    return dict(sorted((type, int(number)) for type, number in rows))


def counts_by_day(tx: Transaction, first: int, last: int) -> dict[date, dict[str, int]]:
    """The days between two ordinals on which anything happened, in order."""
    statement = select(_tally.day, _tally.type, _tally.episodes).where(
        _TALLIES_IN_WORKSPACE, _tally.day.between(first, last)
    )
    found: dict[date, dict[str, int]] = {}
    for day, type, number in tx.run(statement.order_by(_tally.day, _tally.type)):
        found.setdefault(date.fromordinal(day), {})[type] = number
    return found


_c = episodes.c
_FIELDS = list(LogEntry.model_fields)
_OWN = _c.workspace == WORKSPACE
_ENTRIES = select(*(_c[name] for name in _FIELDS))
_AT = _ENTRIES.where(_OWN, _c.position.in_(WANTED))
_WITH_IDS = _ENTRIES.where(_OWN, _c.id.in_(WANTED))
_CURRENT = _ENTRIES.where(_OWN, _c.key_hash.in_(WANTED), _c.replaced_by.is_(None))
_CHANGE = update(episodes).where(_OWN, _c.position == bindparam("at"))


def key_hash(scope: str | None, key: str) -> str:
    return digest(scope, key)


def add(tx: Transaction, entries: Sequence[LogEntry]) -> None:
    rows = [
        vars(entry)
        | {
            "label": entry.event_type or entry.type,
            "key_hash": entry.key and key_hash(entry.scope, entry.key),
            "claims": [claim.model_dump(exclude_none=True) for claim in entry.claims],
        }
        for entry in entries
    ]
    tx.insert(episodes, rows)
    count_by_day(tx, ((entry.timestamp, entry.type) for entry in entries), 1)
    tx.insert(
        facets,
        [
            {"position": entry.position, "facet": facet, "stream": entry.stream}
            for entry in entries
            for facet in facets_of(entry.tags, entry.metadata)
        ],
    )


def mark_replaced(tx: Transaction, position: int, replaced_by: str) -> None:
    tx.run(_CHANGE, at=position, replaced_by=replaced_by)


def pin(tx: Transaction, position: int, pinned: bool) -> None:
    tx.run(_CHANGE, at=position, pinned=pinned)


def remove(tx: Transaction, positions: Sequence[int]) -> None:
    for some in batches(positions):
        going = tx.run(select(_c.timestamp, _c.type).where(_OWN, _c.position.in_(some)))
        count_by_day(tx, [(row[0], row[1]) for row in going], -1)
    for table in (facets, episodes):
        for some in batches(positions):
            tx.run(delete(table).where(table.c.workspace == WORKSPACE, table.c.position.in_(some)))


def _entries(rows: Iterable[Sequence[Any]]) -> list[LogEntry]:
    return [LogEntry.model_validate(dict(zip(_FIELDS, row, strict=True))) for row in rows]


def at(tx: Transaction, positions: Iterable[int]) -> dict[int, LogEntry]:
    return {entry.position: entry for entry in _entries(tx.fetch_among(_AT, positions))}


def with_ids(tx: Transaction, ids: Iterable[str]) -> dict[str, LogEntry]:
    return {entry.id: entry for entry in _entries(tx.fetch_among(_WITH_IDS, ids))}


def existing(tx: Transaction, ids: Sequence[str]) -> set[str]:
    return {id for some in batches(ids) for id in tx.run(select(_c.id).where(_OWN, _c.id.in_(some))).scalars()}


def ids_at(tx: Transaction, positions: Sequence[int]) -> list[str]:
    return list(tx.run(select(_c.id).where(_OWN, _c.position.in_(positions)).order_by(_c.position)).scalars())


def current_versions(tx: Transaction, keys: Iterable[tuple[str | None, str]]) -> dict[tuple[str | None, str], LogEntry]:
    """The latest version of each (scope, key) that has one."""
    found = _entries(tx.fetch_among(_CURRENT, {key_hash(*key) for key in keys}))
    return {(entry.scope, entry.key): entry for entry in found if entry.key}


def identities(tx: Transaction, wanted: Sequence[str]) -> set[str]:
    """Those of the identities that the log holds."""
    found = (tx.run(select(_c.identity).where(_OWN, _c.identity.in_(some))).scalars() for some in batches(wanted))
    return {identity for some in found for identity in some}


def current_with_identity(tx: Transaction, identity: str) -> LogEntry | None:
    found = _entries(tx.run(_ENTRIES.where(_OWN, _c.identity == identity, _c.replaced_by.is_(None)).limit(1)))
    return found[0] if found else None


def move_key(tx: Transaction, scope: str | None, old: str, new: str) -> None:
    tx.run(
        update(episodes).where(_OWN, _c.key_hash == key_hash(scope, old)).values(key=new, key_hash=key_hash(scope, new))
    )


def set_metadata(tx: Transaction, entry: LogEntry) -> None:
    tx.run(update(episodes).where(_OWN, _c.position == entry.position).values(metadata=entry.metadata))
    tx.run(delete(facets).where(facets.c.workspace == WORKSPACE, facets.c.position == entry.position))
    own = facets_of(entry.tags, entry.metadata)
    tx.insert(facets, [{"position": entry.position, "facet": facet, "stream": entry.stream} for facet in own])


def current_positions(tx: Transaction) -> list[int]:
    return sorted(tx.run(select(_c.position).where(_OWN, _c.replaced_by.is_(None))).scalars())


def with_older_versions(tx: Transaction, chosen: Sequence[int]) -> list[int]:
    """With every replaced version of a current episode's key, and the earlier versions of a replaced one's."""
    older = episodes.alias("older")
    same_key = (older.c.workspace == WORKSPACE, older.c.workspace == _c.workspace, older.c.key_hash == _c.key_hash)
    is_earlier = tuple_(older.c.timestamp, older.c.position) < tuple_(_c.timestamp, _c.position)
    versions = select(older.c.position).where(*same_key, older.c.replaced_by.is_not(None))
    keyed = select(_c.key_hash, _c.position).where(_OWN, _c.key_hash.is_not(None))
    keyed = keyed.add_columns(_c.replaced_by.is_(None), _c.timestamp)
    rows = [row for some in batches(chosen) for row in tx.run(keyed.where(_c.position.in_(some)))]
    # Only the latest chosen version of each key is joined, or the work would grow with the square of the versions.
    latest = {key: position for key, position, *_ in sorted(rows, key=lambda row: (row[2], row[3], row[1]))}
    found = set(chosen)
    for some in batches(list(latest.values())):
        statement = versions.where(_OWN, _c.position.in_(some), _c.replaced_by.is_(None) | is_earlier)
        found.update(tx.run(statement).scalars())
    return sorted(found)


def within_size(tx: Transaction, wanted: Sequence[int], room: int) -> Sequence[int]:
    """The first of these positions whose episodes fit in about `room` bytes together, and at least one."""
    size = func.length(_c.content) + func.length(_c.metadata) + func.coalesce(func.length(_c.payload), 0)
    sizes = {row[0]: row[1] for row in tx.run(select(_c.position, size).where(_OWN, _c.position.in_(wanted)))}
    return wanted[: max(1, sum(total <= room for total in accumulate(sizes.get(position, 0) for position in wanted)))]


def event_types(tx: Transaction, selection: Selection) -> list[str]:
    return sorted(tx.run(select(_c.label).where(*conditions(selection)).distinct()).scalars())


def authors(tx: Transaction, selection: Selection) -> list[str]:
    return sorted(tx.run(select(_c.author).where(*conditions(selection), _c.author.is_not(None)).distinct()).scalars())


def tags(tx: Transaction, selection: Selection) -> list[str]:
    lists = tx.run(select(_c.tags).where(*conditions(selection)).distinct()).scalars()
    return sorted({tag for some in lists for tag in some})


def mark_imported(tx: Transaction, identities: Sequence[str]) -> dict[int, LogEntry]:
    """Changes the origin of the captured episodes with these identities to "imported", and returns them."""
    captured = select(_c.position).where(_OWN, _c.identity.in_(WANTED), _c.origin == "captured")
    positions = [position for some in batches(identities) for position in tx.run(captured, wanted=some).scalars()]
    tx.run_each(_CHANGE, [{"at": position, "origin": "imported"} for position in positions])
    return at(tx, positions)
