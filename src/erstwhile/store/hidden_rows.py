"""What readers see while a large erasure is in progress.

Each table in a reader's statement is replaced by a view without the erasure's rows. That happens to the statement's
text, so it covers every query, and costs nothing at other times.
"""

import re
from functools import lru_cache

from sqlalchemy import Table

from erstwhile.store.schema import erasure_marks, metadata, streams

# A table in a FROM clause, with its alias, as SQLAlchemy writes it.
_TABLE = re.compile(rf"(\bFROM|\bJOIN|,) ({'|'.join(metadata.tables)})\b(?![.(=])(?: AS (\w+))?")


@lru_cache(maxsize=512)
def without_hidden_rows(sql: str) -> str:
    def view(match: re.Match[str]) -> str:
        keyword, name, alias = match[1], match[2], match[3] or match[2]
        query = _view(metadata.tables[name], alias)
        return f"{keyword} ({query}) AS {alias}" if query else match[0]

    return _TABLE.sub(view, sql)


def _view(table: Table, row: str) -> str | None:
    if table.name == "streams":
        return _streams(row)
    if table.name == "tallies":
        return _tallies(row)
    conditions = " AND ".join(f"NOT {condition}" for condition in _hidden_if(table, row))
    return f"SELECT * FROM {table.name} AS {row} WHERE {conditions}" if conditions else None


def _hidden_if(table: Table, row: str) -> list[str]:
    match table.name:
        case erasure_marks.name:
            return []
        case "notes" | "runs":
            return [_is_in_erased_scope(row)]
        case "evidence":
            return [_names_marked("knowledge", row, "record"), _names_marked("episodes", row, "source")]
        case "tickets":
            return [_exists("task_updates", "change", row, f"change.ticket = {row}.ticket AND {_is_marked('change')}")]
        case "steps":
            is_copy = " OR ".join(_names_marked(name, "seen", "record") for name in ("episodes", "knowledge"))
            return [
                _exists(
                    "sightings", "seen", row, f"seen.run = {row}.run AND seen.number = {row}.number AND ({is_copy})"
                )
            ]
    return [_is_marked(row)] if "position" in table.c else []


def _exists(table: str, alias: str, row: str, condition: str) -> str:
    return f"EXISTS (SELECT 1 FROM {table} AS {alias} WHERE {alias}.workspace = {row}.workspace AND {condition})"


def _is_marked(row: str) -> str:
    return _exists("erasure_marks", "mark", row, f"mark.position = {row}.position")


def _is_in_erased_scope(row: str) -> str:
    return _exists("erasures", "erasure", row, f"erasure.scope = {row}.scope")


def _names_marked(table: str, row: str, column: str) -> str:
    return _exists(table, "named", row, f"named.id = {row}.{column} AND {_is_marked('named')}")


def _streams(row: str) -> str:
    """An erased scope's stream is hidden, unless it holds others' events. Then only its title is."""
    marks = f"FROM erasure_marks AS mark WHERE mark.workspace = {row}.workspace AND mark.stream = {row}.id"
    events, is_erased = f"{row}.event_count - (SELECT count(*) {marks})", _is_in_erased_scope(row)
    changed = {
        "event_count": events,
        "scoped_count": f"{row}.scoped_count - (SELECT coalesce(sum(mark.scoped), 0) {marks})",
        "title": f"CASE WHEN {is_erased} THEN 'Untitled' ELSE {row}.title END",
    }
    columns = ", ".join(f'{changed.get(c.name, f"{row}.{c.name}")} AS "{c.name}"' for c in streams.c)
    return f"SELECT {columns} FROM streams AS {row} WHERE CASE WHEN {is_erased} THEN {events} ELSE 1 END > 0"


def _tallies(row: str) -> str:
    marked = "SELECT workspace, day, type, count(*) AS marks FROM erasure_marks AS mark GROUP BY workspace, day, type"
    same = " AND ".join(f"mark.{name} = {row}.{name}" for name in ("workspace", "day", "type"))
    left = f"{row}.episodes - coalesce(mark.marks, 0)"
    return (
        f"SELECT {row}.workspace, {row}.day, {row}.type, {left} AS episodes "
        f"FROM tallies AS {row} LEFT JOIN ({marked}) AS mark ON {same} WHERE {left} > 0"
    )
