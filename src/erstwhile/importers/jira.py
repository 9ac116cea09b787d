"""Jira's CSV exports and REST replies, from Cloud or Server: a `task` an issue, and a `message` a comment."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from erstwhile.errors import InvalidError
from erstwhile.importers.base import Found, Item, Records, Source, Times, each, iso, present, version
from erstwhile.importers.tables import Row, column

_COMMENT = re.compile(r"(\d[^;\n]{3,36}\d\d(?::\d\d|\s?[AaPp][Mm]|Z)?);([^;\n]*);(.*)", re.DOTALL)
_INLINE = ("paragraph", "heading", "codeBlock", "taskItem", "decisionItem")
_LISTS = ("labels", "components", "fixversions", "sprint")
_SINGLE = {"issuetype": "issue_type", "priority": "priority", "resolution": "resolution", "duedate": "due"}
_SINGLE |= {"statuscategory": "status_category", "projectkey": "project", "parent": "parent"}


def matches(value: object) -> bool:
    return isinstance(value, dict) and isinstance(value.get("key"), str) and isinstance(value.get("fields"), dict)


def fits(columns: set[str]) -> bool:
    return "summary" in columns and bool(columns & {"issuekey", "workitemkey", "key"}) and "content" not in columns


def read(source: Source, records: Callable[[], Records]) -> Found:
    return each(records(), _from_json)


def read_table(source: Source, rows: Callable[[], Records]) -> Found:
    def all_times() -> Iterator[str]:
        for cells in (_cells(row) for _, row in rows() if isinstance(row, list)):
            for name in ("created", "updated", "resolved", "duedate", "lastviewed", "comment"):
                yield from (cell.partition(";")[0][:40] for cell in cells[name])

    return each(rows(), partial(_from_row, Times(source.date_order, all_times)))


def _cells(row: Row) -> defaultdict[str, list[str]]:
    cells = defaultdict(list)
    for title, cell in row:
        if cell:
            cells[column(title)].append(cell)
    return cells


def _from_row(times: Times, place: str, row: Row) -> Iterator[Item]:
    cells = _cells(row)
    issue: dict[str, Any] = {name: values if name in _LISTS else values[0] for name, values in cells.items()}
    if not (key := issue.get("issuekey") or issue.get("workitemkey") or issue.get("key")):
        raise InvalidError("it has no issue key")
    issue |= {name: times.read(issue[name], place) for name in ("created", "updated", "duedate") if name in issue}
    if any(column(title) == "assignee" for title, _ in row):
        issue.setdefault("assignee", None)
    issue.setdefault("issuetype", issue.get("worktype"))
    yield _task(place, key, issue)
    for cell in cells["comment"]:
        parts = _COMMENT.fullmatch(cell)
        at, author, text = (
            (times.read(parts[1], place), _named(cells, parts[2]), parts[3]) if parts else (None, "", cell)
        )
        if text.strip():
            yield Item(place, _comment(key, text, author, at or issue.get("created")), ("jira", key, at, text))


def _named(cells: defaultdict[str, list[str]], account: str) -> str:
    """Cloud gives a comment's author as an account id, which another column of the row may put a name to."""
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
    issue |= {name: iso(fields.get(name)) for name in ("created", "updated", "duedate")}
    issue |= {
        "description": _rich_text(fields.get("description")),
        "statuscategory": _name(status.get("statusCategory"))
        if isinstance(status := fields.get("status"), dict)
        else "",
        "projectkey": (fields.get("project") or {}).get("key"),
        "parent": (fields.get("parent") or {}).get("key"),
    }
    yield _task(place, key, issue)
    for one in (fields.get("comment") or {}).get("comments") or ():
        if text := _rich_text(one.get("body")).strip():
            comment = _comment(key, text, _name(one.get("author")), iso(one.get("created")))
            comment["metadata"] |= present(updated_at=iso(one.get("updated")))
            yield version(place, f"jira:{key}:comment:{one.get('id') or one.get('created') or text[:200]}", comment)


def _task(place: str, key: str, issue: dict[str, Any]) -> Item:
    title, updated = issue.get("summary"), iso(issue.get("updated"))
    metadata = present(ticket_id=key, title=title, status=issue.get("status"), created_at=issue.get("created"))
    metadata |= present(updated_at=updated, **{ours: issue.get(theirs) for theirs, ours in _SINGLE.items()})
    metadata |= present(**{name.replace("fixv", "fix_v"): issue.get(name) for name in _LISTS})
    # An empty assignee clears the ticket's; one that was not exported leaves it.
    if "assignee" in issue:
        metadata["assignee"] = None if issue["assignee"] == "Unassigned" else issue["assignee"]
    fields = present(
        type="task",
        content=f"{title or key}\n\n{issue.get('description') or ''}".replace("\r\n", "\n").strip(),
        source="jira",
        author=issue.get("reporter") or issue.get("creator"),
        timestamp=updated or issue.get("created"),
        metadata=metadata,
    )
    return version(place, f"jira:{key}", fields)


def _comment(key: str, text: str, author: str | None, at: str | None) -> dict[str, Any]:
    metadata = {"ticket_id": key, "thread_id": key}
    return present(type="message", content=text.strip(), source="jira", author=author, timestamp=at, metadata=metadata)


def _name(value: Any) -> Any:
    return value.get("displayName") or value.get("name") if isinstance(value, dict) else value


def _rich_text(node: Any) -> str:
    """Server gives wiki markup as a string, and Cloud a tree in the Atlassian Document Format."""
    if not isinstance(node, dict):
        return node or ""
    kind, attributes = node.get("type"), node.get("attrs") or {}
    if "content" not in node:
        shown = node.get("text") or attributes.get("text") or attributes.get("url") or attributes.get("shortName")
        return "\n" if kind == "hardBreak" else shown or ""
    glue = "" if kind in _INLINE else " | " if kind == "tableRow" else "\n"
    return ("- " if kind in ("listItem", "taskItem") else "") + glue.join(map(_rich_text, node["content"]))
