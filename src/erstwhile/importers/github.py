"""GitHub's issues, pull requests and comments, as the REST API and `gh --json` give them."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from erstwhile.errors import InvalidError
from erstwhile.importers.base import Found, Item, Records, Source, each, iso, passed_over, present, version
from erstwhile.text.hashing import digest
from erstwhile.types.transfer import Skipped

_ADDRESS = re.compile(r"([\w.-]+/[\w.-]+)/(issues|pulls?)/(\d+)(?:$|[#/?])")
_OF_A_PULL = (
    *("pull_request", "head", "merged_at", "merged_by", "merge_commit", "head_ref_name", "base_ref_name"),
    *("is_draft", "is_pull_request", "additions", "files", "reviews", "review_decision", "mergeable"),
)
_SIGNS = {"state", "url", "html_url", "body", "labels", "author", "user", "createdAt", "mergedAt", "headRefName"}
_NUMBER = re.compile(r"(\d+)(?:\.0)?")
_FILES_KEPT = 500


def matches(value: object) -> bool:
    if not isinstance(value, dict) or "content" in value:
        return False
    is_numbered = (
        _NUMBER.fullmatch(str(value.get("number"))) and "title" in value and (len(value) == 2 or _SIGNS & value.keys())
    )
    return bool(is_numbered) or _is_comment(value)


def _is_comment(value: dict[str, Any]) -> bool:
    return "body" in value and ("issue_url" in value or "pull_request_url" in value) and "title" not in value


def read(source: Source, records: Callable[[], Records]) -> Found:
    return each(records(), _record)


def _snake_case(value: dict[str, Any]) -> dict[str, Any]:
    """`gh` spells in camelCase what REST spells in snake_case."""
    return {re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower(): item for name, item in value.items()}


def _record(place: str, value: dict[str, Any]) -> Iterator[Item | Skipped]:
    one = _snake_case(value)
    urls = (one.get(name) or "" for name in ("html_url", "issue_url", "pull_request_url", "url"))
    address = next(filter(None, map(_ADDRESS.search, urls)), None)
    repo = address[1] if address else (one.get("repository") or {}).get("nameWithOwner")
    number = _NUMBER.fullmatch(str(one.get("number") or (address and address[3])))
    if number is None:
        raise InvalidError("it has no number")
    one["number"], ticket = int(number[1]), f"{repo or ''}#{number[1]}"
    if not repo:
        # The same number may be another repository's.
        ticket += f"@{digest(iso(one.get('created_at')) or one.get('title'))[:6]}"
    if _is_comment(one):
        yield _comment(place, ticket, repo, one) or passed_over(place, "a comment with no text")
        return
    one["title"] = one.get("title") or ticket
    is_pull = any(one.get(name) is not None for name in _OF_A_PULL) and one.get("is_pull_request") is not False
    is_pull = is_pull or bool(address and address[2] != "issues") or one.get("state") == "MERGED" or "merged_at" in one
    created, updated = iso(one.get("created_at")), iso(one.get("updated_at"))
    metadata = present(
        title=one["title"],
        repo=repo,
        url=one.get("html_url") or one.get("url"),
        labels=[label["name"] if isinstance(label, dict) else label for label in _listed(one.get("labels"))],
        milestone=(one.get("milestone") or {}).get("title"),
        created_at=created,
        updated_at=updated,
    )
    merged = iso(_real(one.get("merged_at") or (one.get("pull_request") or {}).get("merged_at")))
    fields = present(
        type="code" if is_pull else "task",
        content=f"{one['title']}\n\n{_body(one)}".strip(),
        source="github",
        author=_login(one),
        timestamp=(merged or created or updated)
        if is_pull
        else (updated or iso(_real(one.get("closed_at"))) or created),
        metadata=metadata | (_pull(one, merged) if is_pull else _issue(one, ticket)),
    )
    yield version(place, f"github:{ticket}", fields)
    for comment in [*_listed(one.get("comments")), *_listed(one.get("reviews"))]:
        if item := _comment(place, ticket, repo, _snake_case(comment)):
            yield item


def _issue(one: dict[str, Any], ticket: str) -> dict[str, Any]:
    state, reason = (str(one.get(name) or "").lower() for name in ("state", "state_reason"))
    is_dropped = state == "closed" and reason in ("not_planned", "duplicate")
    people = [person["login"] for person in _listed(one.get("assignees")) or [one.get("assignee")] if person]
    metadata = present(ticket_id=ticket, status=reason if is_dropped else state, assignees=people[1:] and people)
    return metadata | ({"assignee": next(iter(people), None)} if one.keys() & {"assignee", "assignees"} else {})


def _pull(one: dict[str, Any], merged: str | None) -> dict[str, Any]:
    commit = one.get("merge_commit_sha") or (one.get("merge_commit") or {}).get("oid")
    return present(
        pr_number=one["number"],
        status="merged" if merged else str(one.get("state") or "").lower(),
        commit=merged and commit,
        branch=one.get("head_ref_name") or (one.get("head") or {}).get("ref"),
        base=one.get("base_ref_name") or (one.get("base") or {}).get("ref"),
        files_changed=[file.get("path") or file["filename"] for file in _listed(one.get("files"))[:_FILES_KEPT]],
        diff_summary=f"+{one['additions']} -{one.get('deletions', 0)}" if "additions" in one else None,
    )


def _comment(place: str, ticket: str, repo: str | None, one: dict[str, Any]) -> Item | None:
    if not _body(one):
        return None
    at = iso(one.get("created_at") or one.get("submitted_at"))
    updated = iso(one.get("updated_at"))
    metadata = present(
        thread_id=ticket, ticket_id=ticket, path=one.get("path"), updated_at=None if updated == at else updated
    )
    # The node's id is the one that REST and `gh` share.
    key = f"github:{ticket}:comment:{one.get('node_id') or one.get('id')}:{at}"
    fields = present(
        type="message", content=_body(one), source="github", author=_login(one), channel=repo, timestamp=at
    )
    return Item(place, fields | {"metadata": metadata, "key": key}, identity=(key, _body(one)), dated=True)


def _listed(value: object) -> list[Any]:
    """REST gives some lists as counts, and GraphQL as `nodes`."""
    value = value.get("nodes") if isinstance(value, dict) else value
    return value if isinstance(value, list) else []


def _real(time: str | None) -> str | None:
    """`gh` writes the year 1 for a time that has not come."""
    return None if time and time.startswith("0001") else time


def _body(one: dict[str, Any]) -> str:
    return str(one.get("body") or "").replace("\r\n", "\n").strip()


def _login(one: dict[str, Any]) -> str | None:
    person = one.get("user") or one.get("author")
    return person.get("login") if isinstance(person, dict) else person
