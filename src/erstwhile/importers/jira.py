"""Jira's CSV exports and REST replies, from Cloud or Server: a `task` per issue and a `message` per comment."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from erstwhile.errors import InvalidError
from erstwhile.importers.base import (
    Item,
    Items,
    Records,
    Source,
    TimeParser,
    iso_time,
    non_empty,
    read_each,
    versioned_item,
)
from erstwhile.importers.notices import field_name
from erstwhile.importers.tables import Row

FIELDS = (
    "key fields.summary fields.status fields.assignee fields.reporter fields.creator fields.issuetype fields.priority "
    "fields.resolution fields.labels fields.components fields.fixVersions fields.created fields.updated fields.duedate "
    "fields.description fields.project fields.parent fields.comment"
)
COLUMNS = (
    "issue_key work_item_key key summary description status status_category assignee reporter creator issue_type "
    "work_type priority resolution labels components fix_versions sprint created updated due_date "
    "project_key parent comment"
)

_COMMENT = re.compile(r"(\d[^;\n]{3,36}\d\d(?::\d\d|\s?[AaPp][Mm]|Z)?);([^;\n]*);(.*)", re.DOTALL)
_INLINE_NODES = ("paragraph", "heading", "codeBlock", "taskItem", "decisionItem")
_LIST_FIELDS = ("labels", "components", "fixversions", "sprint")
_METADATA_NAMES = {"issuetype": "issue_type", "priority": "priority", "resolution": "resolution", "duedate": "due"}
_METADATA_NAMES |= {"statuscategory": "status_category", "projectkey": "project", "parent": "parent"}


def matches(value: object) -> bool:
    return isinstance(value, dict) and isinstance(value.get("key"), str) and isinstance(value.get("fields"), dict)


def matches_header(columns: set[str]) -> bool:
    return "summary" in columns and bool(columns & {"issuekey", "workitemkey", "key"}) and "content" not in columns


def read(source: Source, records: Callable[[], Records]) -> Items:
    return read_each(records(), _from_json)


def read_table(source: Source, rows: Callable[[], Records]) -> Items:
    def all_times() -> Iterator[str]:
        for cells in (_cells(row) for _, row in rows() if isinstance(row, list)):
            for name in ("created", "updated", "resolved", "duedate", "lastviewed", "comment"):
                yield from (cell.partition(";")[0][:40] for cell in cells[name])

    return read_each(rows(), partial(_from_row, TimeParser(source, all_times)))


def _cells(row: Row) -> defaultdict[str, list[str]]:
    cells = defaultdict(list)
    for title, cell in row:
        if cell:
            cells[field_name(title)].append(cell)
    return cells


def _from_row(times: TimeParser, place: str, row: Row) -> Iterator[Item]:
    cells = _cells(row)
    issue: dict[str, Any] = {name: values if name in _LIST_FIELDS else values[0] for name, values in cells.items()}
    if not (key := issue.get("issuekey") or issue.get("workitemkey") or issue.get("key")):
        raise InvalidError("it has no issue key")
    issue |= {name: times.read(issue[name], place) for name in ("created", "updated", "duedate") if name in issue}
    if any(field_name(title) == "assignee" for title, _ in row):
        issue.setdefault("assignee", None)
    issue.setdefault("issuetype", issue.get("worktype"))
    yield _task(place, key, issue)
    for cell in cells["comment"]:
        parts = _COMMENT.fullmatch(cell)
        created, author, text = (
            (times.read(parts[1], place), _account_name(cells, parts[2]), parts[3]) if parts else (None, "", cell)
        )
        if text.strip():
            yield Item(
                place, _comment(key, text, author, created or issue.get("created")), ("jira", key, created, text)
            )


def _account_name(cells: defaultdict[str, list[str]], account: str) -> str:
    """Cloud gives a comment's author as an account id, which another column of the row may map to a name."""
    for role in ("reporter", "assignee", "creator", "watchers", "projectlead"):
        for id, name in zip(cells[f"{role}id"], cells[role], strict=False):
            if id == account:
                return name
    return account


def _from_json(place: str, value: dict[str, Any]) -> Iterator[Item]:
    key, fields = value["key"], value["fields"]
    issue: dict[str, Any] = {
        name: _name(fields[name])
        for name in ("summary", "status", "assignee", "reporter", "creator", "issuetype", "priority", "resolution")
        if name in fields
    }
    issue |= {
        name.lower(): list(map(_name, fields.get(name) or ())) for name in ("labels", "components", "fixVersions")
    }
    issue |= {name: iso_time(fields.get(name)) for name in ("created", "updated", "duedate")}
    issue |= {
        "description": _rich_text(fields.get("description")),
        "statuscategory": _name(status.get("statusCategory"))
        if isinstance(status := fields.get("status"), dict)
        else "",
        "projectkey": (fields.get("project") or {}).get("key"),
        "parent": (fields.get("parent") or {}).get("key"),
    }
    yield _task(place, key, issue)
    for entry in (fields.get("comment") or {}).get("comments") or ():
        if text := _rich_text(entry.get("body")).strip():
            comment = _comment(key, text, _name(entry.get("author")), iso_time(entry.get("created")))
            comment["metadata"] |= non_empty(updated_at=iso_time(entry.get("updated")))
            yield versioned_item(
                place, f"jira:{key}:comment:{entry.get('id') or entry.get('created') or text[:200]}", comment
            )


def _task(place: str, key: str, issue: dict[str, Any]) -> Item:
    title, updated = issue.get("summary"), iso_time(issue.get("updated"))
    metadata = non_empty(ticket_id=key, title=title, status=issue.get("status"), created_at=issue.get("created"))
    metadata |= non_empty(
        updated_at=updated,
        **{name_in_metadata: issue.get(name_in_jira) for name_in_jira, name_in_metadata in _METADATA_NAMES.items()},
    )
    metadata |= non_empty(**{name.replace("fixv", "fix_v"): issue.get(name) for name in _LIST_FIELDS})
    # An empty assignee clears the stored assignee; an export without that field leaves it unchanged.
    if "assignee" in issue:
        metadata["assignee"] = None if issue["assignee"] == "Unassigned" else issue["assignee"]
    fields = non_empty(
        type="task",
        content=f"{title or key}\n\n{issue.get('description') or ''}".replace("\r\n", "\n").strip(),
        source="jira",
        author=issue.get("reporter") or issue.get("creator"),
        timestamp=updated or issue.get("created"),
        metadata=metadata,
    )
    return versioned_item(place, f"jira:{key}", fields)


def _comment(key: str, text: str, author: str | None, created: str | None) -> dict[str, Any]:
    metadata = {"ticket_id": key, "thread_id": key}
    return non_empty(
        type="message", content=text.strip(), source="jira", author=author, timestamp=created, metadata=metadata
    )


def _name(value: Any) -> Any:
    return value.get("displayName") or value.get("name") if isinstance(value, dict) else value


def _rich_text(node: Any) -> str:
    """Server gives wiki markup as a string, and Cloud a tree in the Atlassian Document Format."""
    if not isinstance(node, dict):
        return node or ""
    kind, attributes = node.get("type"), node.get("attrs") or {}
    if "content" not in node:
        text = node.get("text") or attributes.get("text") or attributes.get("url") or attributes.get("shortName")
        return "\n" if kind == "hardBreak" else text or ""
    separator = "" if kind in _INLINE_NODES else " | " if kind == "tableRow" else "\n"
    return ("- " if kind in ("listItem", "taskItem") else "") + separator.join(map(_rich_text, node["content"]))
