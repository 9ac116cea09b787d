"""Decision records: reading their fields, and naming the series within which a record's number is unique."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache, cached_property
from itertools import count
from pathlib import Path
from typing import Any

from erstwhile.importers.base import Source, valid_unicode
from erstwhile.importers.stored_files import (
    TEXT_SUFFIXES,
    StoredFiles,
    Version,
    container,
    exists,
    is_revision,
    on_disk,
    stored_text,
)
from erstwhile.text.dates import find_dates
from erstwhile.text.hashing import digest
from erstwhile.text.passages import headings
from erstwhile.types.episodes import Episode

# Subfolders that sort one series by state or by year, or that hold one record each.
_SUBDIVISION = re.compile(
    r"(?i)[\W_]*(?:archive[sd]?|old|attic|history|historic(?:al)?|legacy|super[sc]eded|deprecated|obsolete|retired"
    r"|rejected|withdrawn|accepted|approved|active|current|proposed|drafts?|(?:adr)?[_-]?\d{3,5}(?:[_-].*)?)"
)
# Earlier releases stored the bare folder name, without this suffix, and unrelated folders can share such a name.
_UNIQUE_NAME = re.compile(r".*@[0-9a-f]{8}", re.DOTALL)
_MAX_NAME_CHARACTERS = 100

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


def _record_number(name: str) -> int | None:
    """The number that a file's name or a title starts with."""
    match = _NUMBER.match(name.replace("_", "-"))
    return int(match[1]) if match else None


def decision_fields(path: Path, text: str) -> dict[str, Any] | None:
    """The episode's type, time and metadata, if the text is a decision record."""
    outline = headings(text[:200_000])
    ends = [heading.start for heading in outline[1:]] + [len(text)]
    sections = {
        heading.title.strip("*_: ").lower(): text[heading.end : end].strip()
        for heading, end in zip(outline, ends, strict=False)
    }
    preamble = _TABLE.sub(_table_to_fields, text[: min(outline[1].start if len(outline) > 1 else 3000, 3000)])
    status_text = sections.get("status") or _field(preamble, "status")
    number = _record_number(path.stem)
    number = _record_number(outline[0].title) if number is None and outline else number
    numbered = number is not None
    signals = [
        any(map(_DECISION.fullmatch, sections)),
        any(map(_BACKGROUND.fullmatch, sections)),
        status_text,
        numbered,
    ]
    # A status and a date-stamped name alone are just as likely a report.
    if not ((signals[0] and sum(map(bool, signals)) >= 3) or "decision outcome" in sections or all(signals[1:])):
        return None
    status = _STATUS.search(status_text or "")
    links = f"{preamble}\n{sections.get('status', '')}\n{sections.get('links', '')}\n{sections.get('context', '')}"
    deciders = _field(preamble, "deciders|decision-makers|decided by") or ""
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
    dates = find_dates(_field(preamble, "date") or sections.get("date", "")[:100] or path.stem[:10], datetime.now(UTC))
    if dates and dates[0].has_year and not dates[0].relative:
        fields["timestamp"] = dates[0].first
    return fields


def _table_to_fields(table: re.Match[str]) -> str:
    """Rewrites a table whose header row names the fields as `name: value` lines."""
    names, values = (row.split("|") for row in table.groups())
    names_fields = "status" in table[1].lower() and (len(names) > 2 or "date" in table[1].lower())
    return (
        "\n".join(f"{name.strip()}: {value}" for name, value in zip(names, values, strict=False))
        if names_fields
        else table[0]
    )


def _field(text: str, names: str) -> str | None:
    match = re.search(_FIELD % names, text)
    return match[1].strip() if match else None


def _references(text: str, phrase: str) -> list[str]:
    numbers = ("".join(groups) for line in re.findall(_LINKED % phrase, text) for groups in _REFERENCE.findall(line))
    return list(dict.fromkeys(f"ADR-{int(number):04}" for number in numbers))


class SeriesNames:
    """A series is named once, from its folder's path, and keeps that name when the folder is moved or copied."""

    def __init__(self, stored: StoredFiles) -> None:
        self._stored = stored
        self._names: dict[Path, str] = {}
        self._folders: dict[Path, Path] = {}
        self._numbered_files = cache(_numbered_files)

    @cached_property
    def _decisions(self) -> dict[Path, Episode]:
        files = self._stored.by_key.values()
        return {file.path: file.episode for file in files if file.episode and file.episode.type == "decision"}

    def assign(self, source: Source) -> tuple[str, list[Episode]]:
        """The name of a record's series, and the stored records that have now been given that name and need saving."""
        folder = self._series_folder(Path(source.origin).parent, source)
        if folder in self._names:
            return self._names[folder], []
        members = self._members(folder, source)
        names = [str(episode.metadata.get("series", "")) for episode in members.values()]
        others = {
            str(episode.metadata.get("series")) for path, episode in self._decisions.items() if path not in members
        }
        name = (
            next(filter(_UNIQUE_NAME.fullmatch, names), None)
            or next((name for name in names if name and name not in others), None)
            or next(name for name in _new_names(folder) if name not in others)
        )
        self._names[folder] = name
        renamed = [episode for episode in members.values() if episode.metadata.get("series") != name]
        for episode in renamed:
            episode.metadata["series"] = name
        return name, renamed

    def _members(self, folder: Path, source: Source) -> dict[Path, Episode]:
        """The stored records of the folder, then those of its former locations and its copies."""
        groups: defaultdict[Path, dict[Path, Episode]] = defaultdict(dict)
        for path in sorted(self._decisions, key=lambda path: len(path.parts)):
            groups[self._series_folder(path.parent, source)][path] = self._decisions[path]
        members = groups.pop(folder, {})
        for other, records in groups.items():
            if self._is_same_series(other, records, folder, source):
                members |= records
        return members

    def _series_folder(self, folder: Path, source: Source) -> Path:
        if folder not in self._folders:
            is_root = folder in (container(folder), folder.parent)
            is_subdivision = not is_root and self._is_subdivision(on_disk(source, folder), source)
            self._folders[folder] = self._series_folder(folder.parent, source) if is_subdivision else folder
        return self._folders[folder]

    def _is_subdivision(self, folder: Path, source: Source) -> bool:
        """Whether a folder shares its parent's numbering. A folder that reuses a number is a separate series."""
        has_subdivision_name = bool(_SUBDIVISION.fullmatch(folder.name))
        parent_files = self._numbered_files(folder.parent)
        if not (
            has_subdivision_name or any(decision_fields(path, stored_text(path, source) or "") for path in parent_files)
        ):
            return False
        siblings = (
            path
            for path in _children(folder.parent)
            if path != folder and bool(_SUBDIVISION.fullmatch(path.name)) == has_subdivision_name
        )
        used = parent_files | {
            path: number for sibling in siblings for path, number in self._numbered_files(sibling).items()
        }
        return not _reuses_number(self._numbered_files(folder), used)

    def _is_same_series(self, old: Path, records: dict[Path, Episode], new: Path, source: Source) -> bool:
        is_missing = not any(map(exists, records))
        old_root, new_root = container(old), container(new)
        if old_root and old_root == new_root:
            if not is_missing:
                return False
        elif old_root and new_root and (is_clone := self._stored.same_repository(old, new)) is not None:
            return is_clone and old.relative_to(old_root) == new.relative_to(new_root)
        folder = on_disk(source, new)
        files = {path.name: path for child in _children(folder) for path in (*_children(child), child)}
        if 2 * sum(path.name in files for path in records) <= len(records):
            return False
        stored_numbers = {path: number for path in records if (number := _record_number(path.stem)) is not None}
        missing = {path: number for path, number in stored_numbers.items() if path.name not in files}
        if _reuses_number(missing, self._numbered_files(folder)):
            return False
        matching = 0
        for path, episode in records.items():
            if text := path.name in files and stored_text(files[path.name], source):
                before, after = Version(path, episode.content), Version(new / path.name, text)
                matching += text == episode.content or is_revision(before, after)
        # Many series open with the same boilerplate record, so one match does not prove a copy.
        return 2 * matching >= len(records) and matching >= (1 if is_missing else 2)


def _new_names(folder: Path) -> Iterator[str]:
    """Names such as `shop/docs/adr@3fa1c2d4`."""
    relative_path = folder.relative_to((container(folder) or folder).parent).as_posix()
    for attempt in count():
        yield f"{valid_unicode(relative_path)[-_MAX_NAME_CHARACTERS:]}@{digest(str(folder), attempt)[:8]}"


def _children(folder: Path) -> list[Path]:
    with suppress(OSError):
        return sorted(folder.iterdir())
    return []


def _numbered_files(folder: Path) -> dict[Path, int]:
    numbers = ((path, _record_number(path.stem)) for path in _children(folder) if path.suffix.lower() in TEXT_SUFFIXES)
    # Number 0 is a template, which every folder may have.
    return {path: number for path, number in numbers if number}


def _reuses_number(first: dict[Path, int], second: dict[Path, int]) -> bool:
    names = {number: path.stem for path, number in second.items()}
    return any(names.get(number, path.stem) != path.stem for path, number in first.items())
