"""The rows of the log, and their counts by day."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, date, datetime
from itertools import accumulate
from typing import Any, NamedTuple

from sqlalchemy import (
    BigInteger,
    Subquery,
    Text,
    bindparam,
    delete,
    func,
    literal_column,
    select,
    text,
    tuple_,
    type_coerce,
    update,
)

from erstwhile.store.base import IN_LIST, WORKSPACE, Transaction, batches
from erstwhile.store.filters import conditions, facets_of, pinned_positions, required_facets
from erstwhile.store.schema import episodes, facets, jobs, tallies
from erstwhile.text.hashing import digest
from erstwhile.types.episodes import RETIRED, LogEntry
from erstwhile.types.filters import Selection

_MAX_SEARCHED = 1000

_tally = tallies.c
_TALLIES_IN_WORKSPACE = _tally.workspace == WORKSPACE
_THIS_TALLY = (_TALLIES_IN_WORKSPACE, _tally.day == bindparam("on"), _tally.type == bindparam("of"))
# As text, because SQLAlchemy has a separate upsert for each engine.
_ADD_TO_TALLY = text(
    "INSERT INTO tallies (workspace, day, type, episodes) VALUES (:ws, :on, :of, :added)"
    " ON CONFLICT (workspace, day, type) DO UPDATE SET episodes = tallies.episodes + excluded.episodes"
)
_DROP_EMPTY_TALLY = delete(tallies).where(*_THIS_TALLY, _tally.episodes <= 0)

_col = episodes.c
_FIELDS = list(LogEntry.model_fields)
_IN_WORKSPACE = _col.workspace == WORKSPACE
_ENTRIES = select(*(_col[name] for name in _FIELDS))
_AT = _ENTRIES.where(_IN_WORKSPACE, _col.position.in_(IN_LIST))
_WITH_IDS = _ENTRIES.where(_IN_WORKSPACE, _col.id.in_(IN_LIST))
_CURRENT = _ENTRIES.where(_IN_WORKSPACE, _col.key_hash.in_(IN_LIST), _col.replaced_by.is_(None))
_WITH_IDENTITIES = select(_col.identity, _col.position, _col.id, _col.timestamp).where(
    _IN_WORKSPACE, _col.identity.in_(IN_LIST)
)
# The ordinal of an episode's date in UTC, from its time in microseconds.
_MICROSECONDS_PER_DAY = 86_400_000_000
_SINCE_ORDINAL_ZERO = type_coerce(_col.timestamp, BigInteger) + literal_column(
    str(date(1970, 1, 1).toordinal() * _MICROSECONDS_PER_DAY), BigInteger
)
DAY = _SINCE_ORDINAL_ZERO // literal_column(str(_MICROSECONDS_PER_DAY), BigInteger)
_CHAT_MESSAGES = select(_col.scope, _col.metadata, _col.content, _col.timestamp).where(
    _IN_WORKSPACE,
    _col.position.in_(IN_LIST),
    _col.type == "message",
    type_coerce(_col.metadata, Text).like('%"conversation_id"%'),
)
_CHANGE = update(episodes).where(_IN_WORKSPACE, _col.position == bindparam("at"))


class ChatMessage(NamedTuple):
    scope: str | None
    metadata: dict[str, Any]
    content: str
    timestamp: datetime


def _update_tallies(tx: Transaction, times_and_types: Iterable[tuple[datetime, str]], sign: int) -> None:
    """Adds episodes to the daily counts, or subtracts them if `sign` is -1."""
    numbers: defaultdict[tuple[int, str], int] = defaultdict(int)
    for at, type in times_and_types:
        numbers[at.astimezone(UTC).toordinal(), type] += 1
    for (day, type), number in numbers.items():
        tx.change(_ADD_TO_TALLY, on=day, of=type, added=sign * number)
        if sign < 0:
            tx.run(_DROP_EMPTY_TALLY, on=day, of=type)


def _daily_counts(tx: Transaction) -> Subquery:
    """The tallies cover every scope, so the episodes of fewer scopes are counted from the log."""
    if tx.scopes.is_all:
        return select(_tally.day, _tally.type, _tally.episodes.label("total")).where(_TALLIES_IN_WORKSPACE).subquery()
    counted = select(DAY.label("day"), _col.type, func.count().label("total"))
    return counted.where(*conditions(Selection(scopes=tx.scopes))).group_by(DAY, _col.type).subquery()


def counts_by_type(tx: Transaction) -> dict[str, int]:
    daily = _daily_counts(tx).c
    rows = tx.run(select(daily.type, func.sum(daily.total)).group_by(daily.type))
    return dict(sorted((type, int(number)) for type, number in rows))


def counts_by_day(tx: Transaction, first: int, last: int) -> dict[date, dict[str, int]]:
    """The days between two ordinals on which anything happened, in order."""
    daily = _daily_counts(tx)
    counts: dict[date, dict[str, int]] = {}
    for day, type, number in tx.run(
        select(daily).where(daily.c.day.between(first, last)).order_by(daily.c.day, daily.c.type)
    ):
        counts.setdefault(date.fromordinal(day), {})[type] = number
    return counts


def count_queued(tx: Transaction, kinds: Sequence[str]) -> tuple[int, int]:
    """How many of the call's own episodes wait for a job, and how many of those have a failed one."""
    waiting = func.count(_col.position.distinct())
    its_job = (jobs.c.workspace == _col.workspace, jobs.c.position == _col.position, jobs.c.kind.in_(kinds))
    owned = conditions(Selection(scopes=tx.scopes.owned))
    row = tx.run(select(waiting, waiting.filter(jobs.c.attempts > 0)).where(*owned, *its_job)).one()
    return row[0], row[1]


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
    _update_tallies(tx, ((entry.timestamp, entry.type) for entry in entries), 1)
    tx.insert(
        facets,
        [
            {"position": entry.position, "facet": facet, "stream": entry.stream}
            for entry in entries
            for facet in facets_of(entry.tags, entry.metadata)
        ],
    )


def mark_replaced(tx: Transaction, position: int, replaced_by: str | None) -> None:
    tx.run(_CHANGE, at=position, replaced_by=replaced_by)


def pin(tx: Transaction, position: int, pinned: bool) -> None:
    tx.run(_CHANGE, at=position, pinned=pinned)


def remove(tx: Transaction, positions: Sequence[int]) -> None:
    for batch in batches(positions):
        removed = tx.run(select(_col.timestamp, _col.type).where(_IN_WORKSPACE, _col.position.in_(batch)))
        _update_tallies(tx, [(row[0], row[1]) for row in removed], -1)
    tx.delete_among(facets.c.position, positions)
    tx.delete_among(_col.position, positions)


def _entries(rows: Iterable[Sequence[Any]]) -> list[LogEntry]:
    return [LogEntry.model_validate(dict(zip(_FIELDS, row, strict=True))) for row in rows]


def at(tx: Transaction, positions: Iterable[int]) -> dict[int, LogEntry]:
    return {entry.position: entry for entry in _entries(tx.fetch_among(_AT, positions))}


def with_ids(tx: Transaction, ids: Iterable[str]) -> dict[str, LogEntry]:
    return {entry.id: entry for entry in _entries(tx.fetch_among(_WITH_IDS, ids))}


def existing(tx: Transaction, ids: Sequence[str]) -> set[str]:
    return {id for batch in batches(ids) for id in tx.scalars(select(_col.id).where(_IN_WORKSPACE, _col.id.in_(batch)))}


def ids_at(tx: Transaction, positions: Sequence[int]) -> list[str]:
    return tx.scalars(select(_col.id).where(_IN_WORKSPACE, _col.position.in_(positions)).order_by(_col.position))


def chat_messages(tx: Transaction, positions: Iterable[int]) -> Iterator[ChatMessage]:
    """Those of these episodes that are messages and name a conversation."""
    for batch in batches(sorted(positions), 500):
        yield from (ChatMessage(*row) for row in tx.fetch_among(_CHAT_MESSAGES, batch))


def all_selected(tx: Transaction, selection: Selection, after: int = 0) -> list[int]:
    """The position of every selected episode after one.

    Tags and metadata are looked up apart. Just after a large import, PostgreSQL would plan a join of quadratic cost.
    """
    rest = replace(selection, tags=selection.tags if selection.any_tag else None, metadata=None)
    statement = select(_col.position).where(*conditions(rest), _col.position > after)
    having = select(facets.c.position).where(facets.c.workspace == WORKSPACE, facets.c.position > after)
    if not (found := [set(tx.scalars(having.where(facets.c.facet == facet))) for facet in required_facets(selection)]):
        return sorted(tx.scalars(statement))
    among = statement.where(_col.position.in_(IN_LIST))
    return sorted(at for batch in batches(sorted(set.intersection(*found))) for at in tx.scalars(among, in_list=batch))


def derived_after(tx: Transaction, position: int) -> list[int]:
    """The positions of the observations and traces after one."""
    is_derived = (_col.type == "observation") | (_col.record_kind == "trace")
    return tx.scalars(select(_col.position).where(_IN_WORKSPACE, _col.position > position, is_derived))


def current_versions(tx: Transaction, keys: Iterable[tuple[str | None, str]]) -> dict[tuple[str | None, str], LogEntry]:
    """The latest version of each (scope, key) that has one."""
    entries = _entries(tx.fetch_among(_CURRENT, {key_hash(*key) for key in keys}))
    return {(entry.scope, entry.key): entry for entry in entries if entry.key}


def retired_versions(tx: Transaction, keys: Iterable[tuple[str | None, str]]) -> dict[tuple[str | None, str], LogEntry]:
    """The retired version of each (scope, key) that has one."""
    statement = _ENTRIES.where(_IN_WORKSPACE, _col.key_hash.in_(IN_LIST), _col.replaced_by == RETIRED)
    hashes = list({key_hash(*key) for key in keys})
    entries = _entries(row for batch in batches(hashes) for row in tx.run(statement, in_list=batch))
    return {(entry.scope, entry.key): entry for entry in entries if entry.key}


def identities(tx: Transaction, candidates: Sequence[str]) -> set[str]:
    """Returns those of the identities that are in the log."""
    statement = select(_col.identity).where(_IN_WORKSPACE, _col.identity.in_(IN_LIST))
    return {identity for batch in batches(candidates) for identity in tx.scalars(statement, in_list=batch)}


def current_with_identity(tx: Transaction, identity: str, *, retired: bool = False) -> LogEntry | None:
    state = _col.replaced_by == RETIRED if retired else _col.replaced_by.is_(None)
    statement = _ENTRIES.where(_IN_WORKSPACE, _col.identity == identity, state).limit(1)
    return next(iter(_entries(tx.run(statement))), None)


def with_identities(tx: Transaction, candidates: Iterable[str]) -> dict[str, tuple[int, str, datetime]]:
    """The position, id and timestamp of the episode for each of the identities that are in the log."""
    return {row[0]: (row[1], row[2], row[3]) for row in tx.fetch_among(_WITH_IDENTITIES, candidates)}


def pinned(tx: Transaction, limit: int) -> list[LogEntry]:
    """The newest pinned episodes that the call may read."""
    return list(at(tx, pinned_positions(tx, episodes, limit)).values())


def recent_offsets(tx: Transaction, scope: str | None, limit: int) -> list[int | None]:
    """The UTC offsets of the latest messages of one scope, newest first."""
    # The shared records have no index of their own, so only the end of the log is searched for them.
    is_shared = _col.scope.is_(None) & (_col.position > tx.state.last_position - _MAX_SEARCHED)
    of_scope = is_shared if scope is None else _col.scope == scope
    statement = select(_col.utc_offset).where(_IN_WORKSPACE, of_scope, _col.label == "message")
    return tx.scalars(statement.order_by(_col.position.desc()).limit(limit))


def set_key(tx: Transaction, entry: LogEntry, key: str) -> None:
    tx.run(_CHANGE, at=entry.position, key=key, key_hash=key_hash(entry.scope, key))


def move_key(tx: Transaction, scope: str | None, old: str, new: str) -> None:
    tx.run(
        update(episodes)
        .where(_IN_WORKSPACE, _col.key_hash == key_hash(scope, old))
        .values(key=new, key_hash=key_hash(scope, new))
    )


def set_metadata(tx: Transaction, entry: LogEntry) -> None:
    tx.run(update(episodes).where(_IN_WORKSPACE, _col.position == entry.position).values(metadata=entry.metadata))
    tx.delete_among(facets.c.position, [entry.position])
    hashes = facets_of(entry.tags, entry.metadata)
    tx.insert(facets, [{"position": entry.position, "facet": facet, "stream": entry.stream} for facet in hashes])


def amend(tx: Transaction, old: LogEntry, new: LogEntry) -> None:
    """Rewrites the fields that an import may correct."""
    fields = {name: getattr(new, name) for name in ("type", "timestamp", "utc_offset", "author", "tags")}
    tx.run(_CHANGE, at=new.position, label=new.event_type or new.type, **fields)
    _update_tallies(tx, [(old.timestamp, old.type)], -1)
    _update_tallies(tx, [(new.timestamp, new.type)], 1)
    set_metadata(tx, new)


def current_positions(tx: Transaction) -> list[int]:
    return sorted(tx.scalars(select(_col.position).where(_IN_WORKSPACE, _col.replaced_by.is_(None))))


def with_older_versions(tx: Transaction, chosen: Sequence[int]) -> list[int]:
    """Adds every replaced version of a current or retired episode's key, and the versions before a replaced episode."""
    older = episodes.alias("older")
    same_key = (older.c.workspace == WORKSPACE, older.c.workspace == _col.workspace, older.c.key_hash == _col.key_hash)
    is_earlier = tuple_(older.c.timestamp, older.c.position) < tuple_(_col.timestamp, _col.position)
    versions = select(older.c.position).where(*same_key, older.c.replaced_by.is_not(None))
    keyed = select(_col.key_hash, _col.position).where(_IN_WORKSPACE, _col.key_hash.is_not(None))
    is_last = func.coalesce(_col.replaced_by, RETIRED) == RETIRED
    keyed = keyed.add_columns(is_last, _col.timestamp)
    rows = [row for batch in batches(chosen) for row in tx.run(keyed.where(_col.position.in_(batch)))]
    # Only the latest chosen version of each key is joined, or the work would grow with the square of the versions.
    latest = {key: position for key, position, *_ in sorted(rows, key=lambda row: (row[2], row[3], row[1]))}
    positions = set(chosen)
    for batch in batches(list(latest.values())):
        statement = versions.where(_IN_WORKSPACE, _col.position.in_(batch), is_last | is_earlier)
        positions.update(tx.scalars(statement))
    return sorted(positions)


def within_size(tx: Transaction, positions: Sequence[int], max_bytes: int) -> Sequence[int]:
    """Returns the leading positions whose episodes fit in about `max_bytes` together, and at least one."""
    size = func.length(_col.content) + func.length(_col.metadata) + func.coalesce(func.length(_col.payload), 0)
    sizes = tx.pairs(select(_col.position, size).where(_IN_WORKSPACE, _col.position.in_(positions)))
    totals = accumulate(sizes.get(position, 0) for position in positions)
    return positions[: max(1, sum(total <= max_bytes for total in totals))]


def event_types(tx: Transaction, selection: Selection) -> list[str]:
    return sorted(tx.scalars(select(_col.label).where(*conditions(selection)).distinct()))


def authors(tx: Transaction, selection: Selection) -> list[str]:
    return sorted(tx.scalars(select(_col.author).where(*conditions(selection), _col.author.is_not(None)).distinct()))


def tags(tx: Transaction, selection: Selection) -> list[str]:
    lists = tx.scalars(select(_col.tags).where(*conditions(selection)).distinct())
    return sorted({tag for tag_list in lists for tag in tag_list})


def mark_imported(tx: Transaction, identities: Sequence[str]) -> dict[int, LogEntry]:
    """Changes the origin of the captured episodes with these identities to "imported", and returns them."""
    captured = select(_col.position).where(_IN_WORKSPACE, _col.identity.in_(IN_LIST), _col.origin == "captured")
    positions = [position for batch in batches(identities) for position in tx.scalars(captured, in_list=batch)]
    tx.run_each(_CHANGE, [{"at": position, "origin": "imported"} for position in positions])
    return at(tx, positions)
