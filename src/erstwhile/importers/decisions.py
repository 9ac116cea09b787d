"""Telling a decision record from any other Markdown, and reading its status, date and links."""

import re
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from erstwhile.text.dates import find_dates
from erstwhile.text.passages import headings

_DECISION = re.compile(r"(?:the )?decisions?(?: outcome)?|outcome|chosen (?:option|solution)|proposal|resolution")
_BACKGROUND = re.compile(
    r"context.*|problem.*|background|issue|consequences|(?:considered )?(?:options|alternatives).*"
)
_NUMBER = re.compile(r"(?i)(?:adr|dr)?[ _#-]*(\d{1,5})(?![\d-]\d*-\d\d)\b")
_FIELD = r"(?im)^[ \t>*|_-]{0,8}(?:%s)[*_]{0,2}[ \t]{0,8}[:|][*_ \t]{0,8}([^\n|]{1,300})"
# A record that is superseded in part still stands.
_LINKED = r"(?i)(?<!in part )(?<!partly )(?<!partially )\b%s\b[:*_ ]{0,6}([^\n]{1,300})"
_REFERENCE = re.compile(
    r"\[[^\]]*\]\((?:[^)]*/)?(?:adr-?)?(\d{1,5})[^)/]*\)|(?:ADR|adr|#)[ _#-]*(\d{1,5})\b|^\W*(\d{1,5})\b"
)
_STATUS = re.compile(r"(?i)(?:(?:partly|partially) )?super[sc]eded|on hold|[a-z]+")
_TABLE = re.compile(r"(?m)^\|(.+\|.+)\|[ \t]*\n\|[ :|-]+\n\|(.+)\|")
_OPTION = re.compile(r"(?m)^[*-] +(?:\[([^\]\n]+)\]|([^\n]+))")


def record_number(name: str) -> int | None:
    """The number that a file's name or a title starts with."""
    match = _NUMBER.match(name.replace("_", "-"))
    return int(match[1]) if match else None


def decision_fields(path: Path, text: str) -> dict[str, Any] | None:
    """The episode's type, time and metadata, if the text is a decision record."""
    found = headings(text[:200_000])
    ends = [heading.start for heading in found[1:]] + [len(text)]
    sections = {h.title.strip("*_: ").lower(): text[h.end : end].strip() for h, end in zip(found, ends, strict=False)}
    top = _TABLE.sub(_as_fields, text[: min(found[1].start if len(found) > 1 else 3000, 3000)])
    stated = sections.get("status") or _field(top, "status")
    number = record_number(path.stem)
    number = record_number(found[0].title) if number is None and found else number
    numbered = number is not None
    signs = [any(map(_DECISION.fullmatch, sections)), any(map(_BACKGROUND.fullmatch, sections)), stated, numbered]
    # A status and a date-stamped name alone are just as likely a report.
    if not ((signs[0] and sum(map(bool, signs)) >= 3) or "decision outcome" in sections or all(signs[1:])):
        return None
    status = _STATUS.search(stated or "")
    links = f"{top}\n{sections.get('status', '')}\n{sections.get('links', '')}\n{sections.get('context', '')}"
    deciders = _field(top, "deciders|decision-makers|decided by") or ""
    metadata = {
        "decision_id": f"ADR-{number:04}" if numbered else path.stem,
        "status": status and status[0].lower().replace("superceded", "superseded"),
        "supersedes": _references(links, "(?:super[sc]edes|replaces)"),
        "superseded_by": _references(links, r"(?:super[sc]eded|replaced)[ _-]by"),
        "decided_by": [name for part in deciders.split(",") if (name := part.strip(" []\"'"))],
        "alternatives_considered": [
            (link or plain)[:200] for link, plain in _OPTION.findall(sections.get("considered options", ""))
        ],
    }
    fields: dict[str, Any] = {
        "type": "decision",
        "metadata": {name: value for name, value in metadata.items() if value},
    }
    dates = find_dates(_field(top, "date") or sections.get("date", "")[:100] or path.stem[:10], datetime.now(UTC))
    if dates and dates[0].has_year and not dates[0].relative:
        fields["timestamp"] = dates[0].first
    return fields


def _as_fields(table: re.Match[str]) -> str:
    """A table with the fields' names across its head, as a line for each."""
    names, values = (row.split("|") for row in table.groups())
    is_across = "status" in table[1].lower() and (len(names) > 2 or "date" in table[1].lower())
    return (
        "\n".join(f"{name.strip()}: {value}" for name, value in zip(names, values, strict=False))
        if is_across
        else table[0]
    )


def _field(text: str, names: str) -> str | None:
    match = re.search(_FIELD % names, text)
    return match[1].strip() if match else None


def _references(text: str, phrase: str) -> list[str]:
    numbers = ("".join(groups) for line in re.findall(_LINKED % phrase, text) for groups in _REFERENCE.findall(line))
    return list(dict.fromkeys(f"ADR-{int(number):04}" for number in numbers))
