"""GitHub's issues, pull requests and comments, as the REST API and `gh --json` give them."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from erstwhile.errors import InvalidError
from erstwhile.importers.base import (
    Item,
    Items,
    Records,
    Source,
    ignored_entry,
    iso_time,
    label,
    non_empty,
    read_each,
    versioned_item,
)
from erstwhile.text.hashing import digest
from erstwhile.types.transfer import Skipped

FIELDS = (
    "number title body state state_reason url html_url issue_url pull_request_url repository user author assignee "
    "assignees labels milestone created_at updated_at closed_at submitted_at merged_at pull_request is_pull_request "
    "merge_commit merge_commit_sha head head_ref_name base base_ref_name files additions deletions comments reviews "
    "id node_id path"
)

_ISSUE_URL = re.compile(r"([\w.-]+/[\w.-]+)/(issues|pulls?)/(\d+)(?:$|[#/?])")
_PULL_FIELDS = (
    *("pull_request", "head", "merged_at", "merged_by", "merge_commit", "head_ref_name", "base_ref_name"),
    *("is_draft", "is_pull_request", "additions", "files", "reviews", "review_decision", "mergeable"),
)
_ISSUE_FIELDS = {"state", "url", "html_url", "body", "labels", "author", "user", "createdAt", "mergedAt", "headRefName"}
_NUMBER = re.compile(r"(\d+)(?:\.0)?")
_MAX_FILES = 500


def matches(value: object) -> bool:
    if not isinstance(value, dict) or "content" in value:
        return False
    is_numbered = (
        _NUMBER.fullmatch(str(value.get("number")))
        and "title" in value
        and (len(value) == 2 or _ISSUE_FIELDS & value.keys())
    )
    return bool(is_numbered) or _is_comment(value)


def _is_comment(value: dict[str, Any]) -> bool:
    return "body" in value and ("issue_url" in value or "pull_request_url" in value) and "title" not in value


def read(source: Source, records: Callable[[], Records]) -> Items:
    return read_each(records(), _read_record)


def _snake_case(value: dict[str, Any]) -> dict[str, Any]:
    """`gh` uses camelCase field names where REST uses snake_case."""
    return {re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower(): item for name, item in value.items()}


def _read_record(place: str, value: dict[str, Any]) -> Iterator[Item | Skipped]:
    record = _snake_case(value)
    urls = (record.get(name) or "" for name in ("html_url", "issue_url", "pull_request_url", "url"))
    url_match = next(filter(None, map(_ISSUE_URL.search, urls)), None)
    repo = url_match[1] if url_match else (record.get("repository") or {}).get("nameWithOwner")
    number = _NUMBER.fullmatch(str(record.get("number") or (url_match and url_match[3])))
    if number is None:
        raise InvalidError("it has no number")
    record["number"], ticket = int(number[1]), f"{repo or ''}#{number[1]}"
    if not repo:
        # The same number may be another repository's.
        ticket += f"@{digest(iso_time(record.get('created_at')) or record.get('title'))[:6]}"
    if _is_comment(record):
        yield _comment(place, ticket, repo, record) or ignored_entry(place, "a comment with no text")
        return
    record["title"] = record.get("title") or ticket
    is_pull = any(record.get(name) is not None for name in _PULL_FIELDS) and record.get("is_pull_request") is not False
    is_pull = (
        is_pull
        or bool(url_match and url_match[2] != "issues")
        or label(record, "state") == "merged"
        or "merged_at" in record
    )
    created, updated = iso_time(record.get("created_at")), iso_time(record.get("updated_at"))
    metadata = non_empty(
        title=record["title"],
        repo=repo,
        url=record.get("html_url") or record.get("url"),
        labels=[label["name"] if isinstance(label, dict) else label for label in _as_list(record.get("labels"))],
        milestone=(record.get("milestone") or {}).get("title"),
        created_at=created,
        updated_at=updated,
    )
    merged = iso_time(_time_if_set(record.get("merged_at") or (record.get("pull_request") or {}).get("merged_at")))
    fields = non_empty(
        type="code" if is_pull else "task",
        content=f"{record['title']}\n\n{_body(record)}".strip(),
        source="github",
        author=_login(record),
        timestamp=(merged or created or updated)
        if is_pull
        else (updated or iso_time(_time_if_set(record.get("closed_at"))) or created),
        metadata=metadata | (_pull_metadata(record, merged) if is_pull else _issue_metadata(record, ticket)),
    )
    yield versioned_item(place, f"github:{ticket}", fields)
    for comment in [*_as_list(record.get("comments")), *_as_list(record.get("reviews"))]:
        if item := _comment(place, ticket, repo, _snake_case(comment)):
            yield item


def _issue_metadata(issue: dict[str, Any], ticket: str) -> dict[str, Any]:
    state, reason = (label(issue, name) for name in ("state", "state_reason"))
    is_dropped = state == "closed" and reason in ("not_planned", "duplicate")
    people = [person["login"] for person in _as_list(issue.get("assignees")) or [issue.get("assignee")] if person]
    metadata = non_empty(ticket_id=ticket, status=reason if is_dropped else state, assignees=people[1:] and people)
    return metadata | ({"assignee": next(iter(people), None)} if issue.keys() & {"assignee", "assignees"} else {})


def _pull_metadata(pull: dict[str, Any], merged: str | None) -> dict[str, Any]:
    commit = pull.get("merge_commit_sha") or (pull.get("merge_commit") or {}).get("oid")
    return non_empty(
        pr_number=pull["number"],
        status="merged" if merged else str(pull.get("state") or "").lower(),
        commit=merged and commit,
        branch=pull.get("head_ref_name") or (pull.get("head") or {}).get("ref"),
        base=pull.get("base_ref_name") or (pull.get("base") or {}).get("ref"),
        files_changed=[file.get("path") or file["filename"] for file in _as_list(pull.get("files"))[:_MAX_FILES]],
        diff_summary=f"+{pull['additions']} -{pull.get('deletions', 0)}" if "additions" in pull else None,
    )


def _comment(place: str, ticket: str, repo: str | None, comment: dict[str, Any]) -> Item | None:
    if not _body(comment):
        return None
    created = iso_time(comment.get("created_at") or comment.get("submitted_at"))
    updated = iso_time(comment.get("updated_at"))
    metadata = non_empty(
        thread_id=ticket, ticket_id=ticket, path=comment.get("path"), updated_at=None if updated == created else updated
    )
    # The node's id is the one that REST and `gh` share.
    key = f"github:{ticket}:comment:{comment.get('node_id') or comment.get('id')}:{created}"
    fields = non_empty(
        type="message", content=_body(comment), source="github", author=_login(comment), channel=repo, timestamp=created
    )
    return Item(place, fields | {"metadata": metadata, "key": key}, identity=(key, _body(comment)), dated=True)


def _as_list(value: object) -> list[Any]:
    """REST gives some lists as counts, and GraphQL as `nodes`."""
    value = value.get("nodes") if isinstance(value, dict) else value
    return value if isinstance(value, list) else []


def _time_if_set(time: str | None) -> str | None:
    """`gh` writes the year 1 for a time that is not set."""
    return None if time and time.startswith("0001") else time


def _body(record: dict[str, Any]) -> str:
    return str(record.get("body") or "").replace("\r\n", "\n").strip()


def _login(record: dict[str, Any]) -> str | None:
    person = record.get("user") or record.get("author")
    return person.get("login") if isinstance(person, dict) else person
