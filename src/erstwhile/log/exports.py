"""A workspace or a scope as export records, in an order in which they can be restored, even from a damaged store."""

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import Any

from pydantic_core import to_jsonable_python

from erstwhile.errors import InvalidError, counted
from erstwhile.extraction.speakers import is_user_turn
from erstwhile.log.reader import invalid_cursor
from erstwhile.store import Transaction, episodes, evidence, jobs, knowledge, pagination, streams, strengths, tombstones
from erstwhile.store.errors import DamagedError
from erstwhile.types.base import MEGABYTE
from erstwhile.types.episodes import LogEntry, Stream
from erstwhile.types.filters import Selection
from erstwhile.types.salience import Strength, category_of
from erstwhile.types.transfer import EXPORT_FORMAT, ExportPage

_RECORDS_PER_PAGE = 500
_STREAMS_PER_PAGE = 2000
_BYTES_PER_PAGE = 8 * MEGABYTE

Read = Callable[[], AbstractContextManager[Transaction]]
# A damaged value may also get past the engine, and fail as it is decoded.
_DAMAGE_ERRORS = (DamagedError, ValueError, LookupError, TypeError)
_POSITIONS_PER_SALVAGE_PAGE = 100
_NEXT_PART = {"evidence": "knowledge:0", "knowledge": "notes:", "notes": "runs:0:0", "runs": "tombstones:"}


def export_page(tx: Transaction, cursor: str | None) -> ExportPage:
    """The next records. The first page fixes where the log ends, so no episode comes without its stream."""
    match (cursor or "").split(":", 2):
        case [""]:
            return _start(tx)
        case ["streams", after, through] if _is_position(after) and _is_position(through):
            return _streams(tx, int(after), int(through))
        case ["episodes", after, through] if _is_position(after) and _is_position(through):
            return _episodes(tx, int(after), int(through))
        case ["evidence", after]:
            return _evidence(tx, after)
        case ["knowledge", after] if _is_position(after):
            return _knowledge(tx, int(after))
        case ["tombstones", after]:
            # A tombstone doesn't say whose record it stands for.
            rows = tombstones.page(tx, after, _RECORDS_PER_PAGE) if tx.scopes.is_all else []
            records = [
                {"record": "tombstone"} | {name: value for name, value in tombstone._asdict().items() if value}
                for tombstone in rows
            ]
            if len(rows) == _RECORDS_PER_PAGE:
                return ExportPage(records=records, next_cursor=f"tombstones:{rows[-1].digest}")
            return ExportPage(records=[*records, {"record": "end"}], next_cursor=None)
    raise invalid_cursor(cursor)


def _is_position(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) < 16


def _start(tx: Transaction) -> ExportPage:
    page = _streams(tx, 0, tx.state.last_position)
    records: list[dict[str, Any]] = [{"record": "export", "format": EXPORT_FORMAT}, *page.records]
    if tx.scopes.name is not None:
        # One scope's export also needs the other streams that it wrote to.
        others = streams.with_ids(tx, streams.holding(tx, tx.scopes.name))
        records += [_stream_record(_as_shared(stream)) for stream in others if stream.scope not in tx.scopes]
    return page.model_copy(update={"records": records})


def _streams(tx: Transaction, after: int, through: int) -> ExportPage:
    listed, last = streams.page(tx, after, _STREAMS_PER_PAGE, with_archived=True)
    cursor = f"streams:{last}:{through}" if last else f"episodes:0:{through}"
    return ExportPage(records=[_stream_record(stream) for stream in listed], next_cursor=cursor)


def _as_shared(stream: Stream) -> Stream:
    return stream.model_copy(update={"scope": None, "title": "Untitled", "swarm_id": None}) if stream.scope else stream


def _stream_record(stream: Stream) -> dict[str, Any]:
    fields = stream.model_dump(mode="json", by_alias=False, exclude={"event_count"}, exclude_none=True)
    return {"record": "stream", **fields}


def _episodes(tx: Transaction, after: int, through: int) -> ExportPage:
    positions = pagination.positions(
        tx, Selection(scopes=tx.scopes), after=after, through=through, limit=_RECORDS_PER_PAGE
    )
    if not positions:
        return ExportPage(records=[], next_cursor="evidence:")
    entries = sorted(episodes.at(tx, episodes.within_size(tx, positions, _BYTES_PER_PAGE)).items())
    states = strengths.at(tx, [position for position, _ in entries])
    turns = {position for position, entry in entries if is_user_turn(entry)}
    profiled = turns - jobs.among(tx, "profile", sorted(turns))
    records: list[dict[str, Any]] = [
        _episode_record(entry, states[position]) | ({"profiled": True} if position in profiled else {})
        for position, entry in entries
    ]
    # A version written since the export began isn't in it, so the one that it replaced must stay current there.
    replacements = episodes.with_ids(tx, [entry.replaced_by for _, entry in entries if entry.replaced_by])
    for record in records:
        if (later := replacements.get(record.get("replaced_by", ""))) and later.position > through:
            del record["replaced_by"]
    return ExportPage(records=records, next_cursor=f"episodes:{entries[-1][0]}:{through}")


def _episode_record(entry: LogEntry, strength: Strength) -> dict[str, Any]:
    state = {
        "reinforced_at": strength.since != entry.recorded_at and to_jsonable_python(strength.since),
        "level": strength.level != 1 and strength.level,
        "compressed": strength.compressed,
        "consolidated": strength.consolidated,
    }
    fields = entry.model_dump(mode="json", exclude_defaults=True)
    return {"record": "episode", **fields, **{name: value for name, value in state.items() if value}}


def _evidence(tx: Transaction, after: str) -> ExportPage:
    try:
        record, _, source = bytes.fromhex(after).decode().partition("\n")
    except ValueError:
        raise invalid_cursor(f"evidence:{after}") from None
    rows = evidence.page(tx, (record, source), _RECORDS_PER_PAGE)
    if not rows:
        return _knowledge(tx, 0)
    records = [
        {
            "record": "evidence",
            "supports": row.record,
            **row.model_dump(mode="json", exclude={"record"}, exclude_defaults=True),
        }
        for row in rows
    ]
    last = f"{rows[-1].record}\n{rows[-1].source}"
    return ExportPage(records=records, next_cursor=f"evidence:{last.encode().hex()}")


def _knowledge(tx: Transaction, after: int) -> ExportPage:
    entries = knowledge.page(tx, after, _RECORDS_PER_PAGE)
    states = strengths.at(tx, [entry.position for entry in entries])
    records = [
        {"record": "knowledge", **entry.model_dump(mode="json", exclude_defaults=True)}
        | ({"reinforced_at": to_jsonable_python(states[entry.position].since)} if entry.position in states else {})
        for entry in entries
    ]
    return ExportPage(records=records, next_cursor=f"knowledge:{entries[-1].position}" if entries else "notes:")


def salvage_page(read: Read, whole_page: Callable[[], ExportPage], cursor: str | None) -> ExportPage:
    """Returns the normal page. If that is damaged, reads episodes one by one, or skips the rest of any other part."""
    try:
        return whole_page()
    except _DAMAGE_ERRORS as error:
        if not cursor or isinstance(error, InvalidError):
            raise
    part, *bounds = cursor.split(":")
    if part == "streams":
        notice = "The rest of the streams could not be read."
        return ExportPage(records=[], next_cursor=f"episodes:0:{bounds[1]}", notices=[notice])
    if part == "episodes":
        return _salvage_episodes(read, *map(int, bounds))
    records = [] if part in _NEXT_PART else [{"record": "end"}]
    notice = f"The rest of the {part} could not be read."
    return ExportPage(records=records, next_cursor=_NEXT_PART.get(part), notices=[notice])


def _salvage_episodes(read: Read, after: int, through: int) -> ExportPage:
    last = min(after + _POSITIONS_PER_SALVAGE_PAGE, through)
    records, lost = [], 0
    for position in range(after + 1, last + 1):
        try:
            records += _episode_at(read, position)
        except _DAMAGE_ERRORS:
            lost += 1
    notices = [f"Up to {counted(lost, 'episode')} could not be read."] if lost else []
    next_cursor = f"episodes:{last}:{through}" if last < through else "evidence:"
    return ExportPage(records=records, next_cursor=next_cursor, notices=notices)


def _episode_at(read: Read, position: int) -> list[dict[str, Any]]:
    with read() as tx:
        entry = episodes.at(tx, [position]).get(position)
    if entry is None:
        return []
    strength = Strength(position, category_of(entry), entry.recorded_at)
    with suppress(*_DAMAGE_ERRORS), read() as tx:
        strength = strengths.at(tx, [position])[position]
    return [_episode_record(entry, strength)]
