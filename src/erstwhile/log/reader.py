"""Reading the log in order, a page at a time."""

import re
from dataclasses import dataclass

from erstwhile.errors import InvalidError, NotFoundError, quoted
from erstwhile.log import streams as named_streams
from erstwhile.store import Transaction, episodes, pagination
from erstwhile.store.filters import any_archived, effective
from erstwhile.types.episodes import Episode, LogEntry
from erstwhile.types.filters import Filters, Selection

# A position to read after, and for the later pages of "the last N", the position at which those N ended.
_CURSOR = re.compile(r"([0-9]{1,15})(?:-([0-9]{1,15}))?")


@dataclass(frozen=True, slots=True)
class Page:
    entries: list[LogEntry]
    next_cursor: str | None
    resume_cursor: str


def selection(tx: Transaction, filters: Filters, *, with_archived: bool = False) -> Selection:
    """Filters with their stream looked up, in the call's scopes. Naming an archived stream is an error."""
    stream = named_streams.named(tx, filters.stream) if filters.stream else None
    if stream and not with_archived:
        named_streams.active(stream)
    # Without the condition a search may need no filter at all, but one in a scope has a filter anyway.
    hides_archived = not (filters.stream or with_archived) and (tx.scopes.name is not None or any_archived(tx))
    return Selection(
        types=filters.type or None,
        stream=stream.id if stream else filters.stream,
        hides_archived=hides_archived,
        source=filters.source,
        author=filters.author,
        channel=filters.channel,
        key=filters.key,
        tags=filters.tags or None,
        metadata=filters.metadata or None,
        since=filters.since,
        until=filters.until,
        scopes=effective(tx),
    )


def invalid_cursor(cursor: str | None) -> InvalidError:
    return InvalidError(f"cursor {quoted(cursor)} is not one that an earlier reply gave")


def parse_cursor(cursor: str | None) -> tuple[int, int | None]:
    match = _CURSOR.fullmatch(cursor or "0")
    if not match:
        raise invalid_cursor(cursor)
    return int(match[1]), int(match[2]) if match[2] else None


def page(
    tx: Transaction, selected: Selection, cursor: str | None, limit: int, last: int | None = None, max_bytes: int = 0
) -> Page:
    """Returns up to `limit` entries after the cursor, oldest first. `last` limits them to the newest `last`."""
    after, through = parse_cursor(cursor)
    if last and through is None:
        positions = pagination.positions(tx, selected, after=after, limit=last, from_end=True)
        through = positions[-1] if positions else None
    else:
        positions = pagination.positions(tx, selected, after=after, through=through, limit=limit + 1)
    shown = positions[:limit]
    if max_bytes and len(shown) > 1:
        shown = list(episodes.within_size(tx, shown, max_bytes))
    entries = episodes.at(tx, shown)
    if len(positions) > len(shown):
        next_cursor, resume = f"{shown[-1]}-{through}" if through else str(shown[-1]), shown[-1]
    else:
        # Positions rise in commit order, so nothing can later appear at or before the last one.
        next_cursor, resume = None, through or max(after, tx.state.last_position)
    return Page([entries[position] for position in shown], next_cursor, str(resume))


def get(tx: Transaction, episode_id: str) -> LogEntry:
    entry = episodes.with_ids(tx, [episode_id]).get(episode_id)
    if entry is None or entry.scope not in tx.scopes:
        raise NotFoundError(f"no record has the id {quoted(episode_id)}")
    return entry


def public(entry: LogEntry) -> Episode:
    return Episode.model_construct(**{name: getattr(entry, name) for name in Episode.model_fields})
