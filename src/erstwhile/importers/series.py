"""Naming the series within which a decision record's number is unique."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property
from itertools import count
from pathlib import Path

from erstwhile.importers.base import Source, valid_unicode
from erstwhile.importers.decisions import read_decision, record_number
from erstwhile.importers.front_matter import split_front_matter
from erstwhile.importers.stored_files import (
    StoredFiles,
    Version,
    container,
    exists,
    is_revision,
    on_disk,
    stored_text,
)
from erstwhile.importers.suffixes import TEXT_SUFFIXES
from erstwhile.text.hashing import digest
from erstwhile.types.episodes import Episode

# Subfolders that sort one series by state or by year, or that hold one record each.
_SUBDIVISION = re.compile(
    r"(?i)[\W_]*(?:archive[sd]?|old|attic|history|historic(?:al)?|legacy|super[sc]eded|deprecated|obsolete|retired"
    r"|rejected|withdrawn|accepted|approved|active|current|proposed|drafts?|(?:adr)?[_-]?\d{3,5}(?:[_-].*)?)"
)
# Earlier releases stored the bare folder name, without this suffix, and unrelated folders can share such a name.
_UNIQUE_NAME = re.compile(r".*@[0-9a-f]{8}", re.DOTALL)
_MAX_NAME_CHARACTERS = 100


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
        records = (read_decision(path, *split_front_matter(stored_text(path, source) or "")) for path in parent_files)
        if not (has_subdivision_name or any(records)):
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
        stored_numbers = {path: number for path in records if (number := record_number(path.stem)) is not None}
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
    numbers = ((path, record_number(path.stem)) for path in _children(folder) if path.suffix.lower() in TEXT_SUFFIXES)
    # Number 0 is a template, which every folder may have.
    return {path: number for path, number in numbers if number}


def _reuses_number(first: dict[Path, int], second: dict[Path, int]) -> bool:
    names = {number: path.stem for path, number in second.items()}
    return any(names.get(number, path.stem) != path.stem for path, number in first.items())
