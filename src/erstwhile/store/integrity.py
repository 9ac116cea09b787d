"""The queries that check and repair a workspace's indexes and counters."""

import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import date, datetime
from pathlib import Path
from typing import Any

from sqlalchemy import BigInteger, Column, Connection, Table, delete, func, literal_column, select, text, type_coerce

from erstwhile.store import passages, schema, streams, tasks
from erstwhile.store.base import WORKSPACE, Store, Transaction
from erstwhile.store.schema import episodes, facets, knowledge, tallies, task_updates, tickets
from erstwhile.store.sqlite import fts
from erstwhile.store.sqlite.binary_codes import CODES
from erstwhile.store.sqlite.bm25 import LENGTHS
from erstwhile.types.episodes import LogEntry, Stream
from erstwhile.types.filters import Selection

Rows = defaultdict[int, set[tuple[Any, ...]]]

_MAX_FAULTS = 10
_NO_AMCHECK = "PostgreSQL's indexes were not verified: that takes CREATE EXTENSION amcheck, and the right to run it."
_AMCHECK = text(
    "SELECT pronamespace::regnamespace::text FROM pg_proc"
    " WHERE proname = 'bt_index_check' AND has_function_privilege(oid, 'EXECUTE')"
)
_BTREES = text(
    "SELECT i.indexrelid::regclass::text FROM pg_index i"
    " JOIN pg_class c ON c.oid = i.indexrelid JOIN pg_am a ON a.oid = c.relam JOIN pg_class t ON t.oid = i.indrelid"
    " WHERE a.amname = 'btree' AND t.relname = ANY(:names) AND pg_table_is_visible(t.oid) ORDER BY 1"
)
_POSTINGS = text(
    "SELECT term, count(DISTINCT doc), sum(DISTINCT doc % :modulus) FROM search_instances"
    " WHERE term >= :first AND term < :last GROUP BY term"
)
_MODULUS = 2**31 - 1


def positions_after(tx: Transaction, after: int, limit: int) -> list[int]:
    """The next positions that an episode or a piece of knowledge holds."""
    positions: list[int] = []
    for c in (episodes.c, knowledge.c):
        later = select(c.position).where(c.workspace == WORKSPACE, c.position > after)
        positions += tx.scalars(later.order_by(c.position).limit(limit))
    return sorted(positions)[:limit]


def _rows(tx: Transaction, table: Table, positions: Sequence[int], *names: str) -> Rows:
    statement = select(table.c.position, *(table.c[name] for name in names))
    rows: Rows = defaultdict(set)
    for row in tx.run(statement.where(table.c.workspace == WORKSPACE, table.c.position.in_(positions))):
        rows[row[0]].add(tuple(row[1:]))
    return rows


def facets_at(tx: Transaction, positions: Sequence[int]) -> Rows:
    return _rows(tx, facets, positions, "facet", "stream")


def mentions_at(tx: Transaction, positions: Sequence[int]) -> Rows:
    return _rows(tx, schema.mentions, positions, "entity")


def person_names_at(tx: Transaction, positions: Sequence[int]) -> Rows:
    return _rows(tx, schema.person_names, positions, "word", "scope_hash", "spelling")


def replace_facets(tx: Transaction, by_position: Mapping[int, set[tuple[int, str]]]) -> None:
    tx.run(delete(facets).where(facets.c.workspace == WORKSPACE, facets.c.position.in_(by_position)))
    rows = [
        {"position": at, "facet": facet, "stream": stream}
        for at, pairs in by_position.items()
        for facet, stream in pairs
    ]
    tx.insert(facets, rows)


def wrong_tasks(tx: Transaction, entries: Sequence[LogEntry]) -> list[int]:
    """The positions of those task episodes whose update, or whose ticket's state, is missing or wrong."""
    expected = {entry.position: tasks.update_of(entry) for entry in entries if entry.type == "task"}
    if not expected:
        return []
    names = ("ticket", "ticket_id", "status", "assignee")
    stored = _rows(tx, task_updates, list(expected), *names)
    ticket_keys = {str(row["ticket"]) for row in expected.values()}
    listed = select(tickets.c.ticket, tickets.c.status, tickets.c.assignee, tickets.c.updated_at)
    listed = listed.where(tickets.c.workspace == WORKSPACE, tickets.c.ticket.in_(ticket_keys))
    stored_states = {row[0]: tuple(row[1:]) for row in tx.run(listed)}
    correct = {
        ticket
        for ticket, state in tasks.states(tx, Selection(), ticket_keys).items()
        if stored_states.get(ticket) == (state.now.status or "", state.now.assignee or "", state.latest.timestamp)
    }
    return [
        at
        for at, row in expected.items()
        if stored[at] != {tuple(row[name] for name in names)} or row["ticket"] not in correct
    ]


def engine_faults(store: Store) -> tuple[list[str], list[str]]:
    """Runs the engine's own check on the whole store. Returns the faults, and notices of what was not checked."""
    with store.connect(write=False) as connection:
        if connection.dialect.name == "sqlite":
            return _sqlite_faults(connection), []
        if (home := connection.scalar(_AMCHECK)) is None:
            return [], [_NO_AMCHECK]
        for index in connection.scalars(_BTREES, {"names": list(schema.metadata.tables)}).all():
            # It raises at the first fault.
            connection.execute(text(f"SELECT {home}.bt_index_check(CAST(:name AS regclass), true)"), {"name": index})
    return [], []


def _sqlite_faults(connection: Connection) -> list[str]:
    # FTS5's check trusts the segments that this connection last saw, which another may have merged away since.
    # A query makes it look again.
    connection.exec_driver_sql("SELECT 1 FROM search WHERE search MATCH 'x' LIMIT 1").all()
    report = connection.exec_driver_sql(f"PRAGMA integrity_check({_MAX_FAULTS})").scalars()
    lines = [line for fault in report for line in fault.splitlines()]
    faults = [line for line in lines if line != "ok" and not line.startswith("***")]
    # SQLite reads the missing end of a last page as zeros. While its log holds pages, they may yet complete the file.
    file = Path(connection.exec_driver_sql("PRAGMA database_list").all()[0][2])
    log, page = Path(f"{file}-wal"), connection.exec_driver_sql("PRAGMA page_size").scalar_one()
    if file.stat().st_size % page and not (log.exists() and log.stat().st_size):
        faults.append("the file ends in the middle of a page")
    return faults


def _search_rows(tx: Transaction) -> Iterator[tuple[int, str]]:
    for batch in passages.in_batches(tx):
        for row in fts.expected_rows(tx, batch):
            yield int(str(row["rowid"])), str(row["terms"])


def keyword_index_is_valid(tx: Transaction) -> bool:
    """Whether the keyword index holds each term of each passage and nothing else, by a checksum of both."""
    if tx.connection.dialect.name != "sqlite":
        from erstwhile.store.postgres import term_counts

        # PostgreSQL indexes the passages' own column, so only the counts can be wrong.
        return term_counts.are_valid(tx)
    balance = 0
    for rowid, terms in _search_rows(tx):
        balance += sum(map(zlib.crc32, set(terms.encode().split()))) * (_MODULUS + rowid % _MODULUS)
    # A workspace's terms start with its number, and then one of these separators.
    for separator in "_+":
        span = {"first": f"{tx.state.number}{separator}", "last": f"{tx.state.number}{chr(ord(separator) + 1)}"}
        for term, rows, total in tx.connection.execute(_POSTINGS, span | {"modulus": _MODULUS}):
            balance -= zlib.crc32(term.encode()) * (_MODULUS * rows + total)
    return balance == 0


def rebuild_keywords(tx: Transaction) -> None:
    """Rebuilds the index for all workspaces of a SQLite store: FTS5 can delete a row only by its original terms."""
    if tx.connection.dialect.name != "sqlite":
        from erstwhile.store.postgres import term_counts

        term_counts.rebuild(tx)
        return
    tx.connection.exec_driver_sql("INSERT INTO search (search) VALUES ('delete-all')")
    for name in tx.connection.scalars(select(schema.workspaces.c.workspace)).all():
        workspace_tx = Transaction(tx.store, tx.connection, name)
        for batch in passages.in_batches(workspace_tx):
            fts.add(workspace_tx, batch)


def count_wrong_blocks(tx: Transaction) -> int:
    return LENGTHS.count_wrong(tx) + CODES.count_wrong(tx) if tx.connection.dialect.name == "sqlite" else 0


def rebuild_blocks(tx: Transaction) -> None:
    for packed in (LENGTHS, CODES):
        packed.clear(tx)
        while packed.pack(tx):
            pass


# The columns whose values each counter allocates.
_ALLOCATED_COLUMNS = {
    "last_position": [episodes.c.position, schema.knowledge.c.position],
    "last_passage": [schema.passages.c.id],
    "last_stream": [schema.streams.c.number],
    "last_change": [schema.vectors.c.change],
    "last_run": [schema.runs.c.number],
    "last_sent": [schema.outbox.c.number],
}
_MICROSECONDS_PER_DAY = 86_400_000_000
# Counted from the year 1, so that the division never meets a negative number.
_SINCE_YEAR_ONE = type_coerce(episodes.c.timestamp, BigInteger) + date(1970, 1, 1).toordinal() * _MICROSECONDS_PER_DAY
_ORDINAL = _SINCE_YEAR_ONE.self_group().op("/")(_MICROSECONDS_PER_DAY).label("ordinal")


def _highest(tx: Transaction, column: Column[int]) -> int:
    return tx.run(select(func.max(column)).where(column.table.c.workspace == WORKSPACE)).scalar() or 0


def wrong_counters(tx: Transaction) -> dict[str, int]:
    """Returns the correct value of each workspace counter that is wrong."""
    state = vars(tx.state)
    correct = {
        name: max(state[name], *(_highest(tx, column) for column in columns))
        for name, columns in _ALLOCATED_COLUMNS.items()
    }
    sums = select(func.count(), func.sum(schema.passages.c.length)).where(schema.passages.c.workspace == WORKSPACE)
    count, length = tx.run(sums).one()
    correct |= {"passages": count, "passage_length": int(length or 0)}
    return {name: value for name, value in correct.items() if value != state[name]}


def wrong_tallies(tx: Transaction) -> dict[tuple[int, str], int]:
    """Returns the correct number of episodes for each day and type whose stored count is wrong."""
    counted = select(_ORDINAL, episodes.c.type, func.count()).where(episodes.c.workspace == WORKSPACE)
    correct = {(day, type): n for day, type, n in tx.run(counted.group_by(literal_column("ordinal"), episodes.c.type))}
    stored_rows = select(tallies.c.day, tallies.c.type, tallies.c.episodes).where(tallies.c.workspace == WORKSPACE)
    stored = {(day, type): n for day, type, n in tx.run(stored_rows)}
    return {key: correct.get(key, 0) for key in sorted(correct.keys() | stored) if correct.get(key) != stored.get(key)}


def wrong_streams(tx: Transaction) -> dict[str, tuple[int, int]]:
    """Returns the correct numbers of events and of scoped events for each stream whose row is wrong or missing."""
    c = schema.streams.c
    counted = select(episodes.c.stream, func.count(), func.count(episodes.c.scope)).group_by(episodes.c.stream)
    correct = {row[0]: (row[1], row[2]) for row in tx.run(counted.where(episodes.c.workspace == WORKSPACE))}
    stored_rows = select(c.id, c.event_count, c.scoped_count).where(c.workspace == WORKSPACE)
    stored = {row[0]: (row[1], row[2]) for row in tx.run(stored_rows)}
    return {
        id: counts for id in sorted(correct.keys() | stored) if (counts := correct.get(id, (0, 0))) != stored.get(id)
    }


def wrong_lags(tx: Transaction) -> dict[str, tuple[datetime, int]]:
    """The latest time and the lag of each stream that understates either. Erasing may leave them overstated."""
    c, time = schema.streams.c, type_coerce(episodes.c.timestamp, BigInteger)
    behind = func.max(time).over(partition_by=episodes.c.stream, order_by=episodes.c.position) - time
    lags = (
        select(episodes.c.stream, episodes.c.timestamp, behind.label("behind"))
        .where(episodes.c.workspace == WORKSPACE)
        .subquery()
    )
    correct = select(lags.c.stream, func.max(lags.c.timestamp), func.max(lags.c.behind)).group_by(lags.c.stream)
    stored = {row[0]: row[1:] for row in tx.run(select(c.id, c.latest, c.lag).where(c.workspace == WORKSPACE))}
    return {
        id: (latest, lag)
        for id, latest, lag in tx.run(correct)
        if id in stored and (stored[id][0] is None or stored[id][0] < latest or stored[id][1] < lag)
    }


def repair(tx: Transaction, now: datetime) -> None:
    vars(tx.state).update(wrong_counters(tx))
    for (day, type), count in wrong_tallies(tx).items():
        tx.run(delete(tallies).where(tallies.c.workspace == WORKSPACE, tallies.c.day == day, tallies.c.type == type))
        tx.insert(tallies, [{"day": day, "type": type, "episodes": count}] if count else [])
    for id, (count, scoped) in wrong_streams(tx).items():
        if streams.find(tx, id) is None:
            streams.add(tx, Stream(id=id, title=id, created_at=now, updated_at=now))
        streams.change(tx, id, event_count=count, scoped_count=scoped)
    for id, (latest, lag) in wrong_lags(tx).items():
        streams.change(tx, id, latest=latest, lag=lag)
