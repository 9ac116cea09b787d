"""Deciding whether a file at a new path is a moved document, a copy, or a new document.

A wrong match hides a document and a missed one only duplicates it, so every doubt counts against a match.
"""

import heapq
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from difflib import SequenceMatcher
from functools import cached_property
from itertools import islice
from pathlib import Path, PurePath
from typing import NamedTuple

from erstwhile.importers.base import Source
from erstwhile.importers.stored_files import StoredFile, StoredFiles, container, stored_text
from erstwhile.text.hashing import digest
from erstwhile.text.terms import STOP_WORDS
from erstwhile.types.base import JsonObject

_SKETCH = 128
_MOST_LOST = 0.2
_LEAST_KEPT = 0.5
# Comparing words takes quadratic time, so a larger block of changed lines counts as rewritten.
_MOST_COMPARISONS = 4_000_000

# Chinese, Japanese and Thai are written without spaces, so each character counts as a word.
_WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u9fff]|[^\W_\u0e00-\u0e7f\u3040-\u9fff]+(?:[.,:]\d+)*")
_FIELD = re.compile(r"[\s>*_-]*(?:\||[^\W\d][\w /#-]{0,30}[*_]*(?::[*_]*\s|：| = |\t)|\[[ xX]\])")
# What changes whenever a document is revised, and so says nothing about which document it is.
_REVISION_FIELD = re.compile(
    r"(?i)[\s>*_|-]*(?:(?:status|title|(?:last[ _-])?(?:updated|modified|reviewed))[*_ ]*[:|]"
    r"|(?:draft|proposed|accepted|rejected|deprecated|super[sc]eded)\W*(?:$|by\b))"
)
_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|january|february|march|april|june|july|august"
_SERIAL = re.compile(
    rf"(?<![a-z])(?:{_MONTHS}|september|october|november|december|(?:mon|tues|wednes|thurs|fri|satur|sun)day)(?![a-z])"
    r"|\d+"
)
_VERSION = re.compile(r"(?<![a-z])v\d+")


class Version(NamedTuple):
    path: PurePath
    text: str


class _Word(NamedTuple):
    text: str
    starts_sentence: bool
    in_heading: bool
    in_field: bool
    in_template: bool


def sketch(text: str) -> list[int]:
    """The smallest hashes of a text's three-word phrases, which similar texts mostly share."""
    words = _WORD.findall(text[:200_000])
    phrases = (" ".join(words[index : index + 3]) for index in range(len(words) - 2))
    return heapq.nsmallest(_SKETCH, {zlib.crc32(phrase.encode()) for phrase in phrases})


def is_revision(old: Version, new: Version, template: Collection[str] = ()) -> bool:
    """Whether `new` keeps most of `old`, and all that identifies it. `template` holds lines that other files share."""
    if _are_numbered_apart(old.path, new.path):
        return False
    old_lines, new_lines = _lines(old.text, template), _lines(new.text, template)
    changes = list(_changes(old_lines, new_lines))
    old_words = [word for line in old_lines for word in line]
    lost = [word for removed, _ in changes for word in removed]
    if len(lost) > _MOST_LOST * sum(not word.in_template for word in old_words):
        return False
    if len(old_words) - len(lost) < _LEAST_KEPT * sum(map(len, new_lines)):
        return False
    replacements = [(removed, added) for removed, added in changes if removed and added]
    lowercase = {word.text for line in old_lines + new_lines for word in line if word.text.islower()} | STOP_WORDS
    return not (
        _changes_figures(replacements)
        or any(word.in_field for word in lost)
        or any(_changes_a_name(*replacement, lowercase) for replacement in replacements)
        or any(_follows_the_path(*replacement, old.path, new.path) for replacement in replacements)
    )


def _are_numbered_apart(old: PurePath, new: PurePath) -> bool:
    """Whether two paths name different members of a sequence, such as two invoices or two days' notes."""

    def in_name(path: PurePath) -> list[str]:
        return [part.lstrip("0") for part in _SERIAL.findall(_VERSION.sub("", path.stem.lower()))]

    def in_folders(path: PurePath, other: PurePath) -> list[str]:
        folders = (part.lower() for part in path.parent.parts if part not in other.parent.parts)
        return [folder for folder in folders if not _SERIAL.sub("", folder).strip("-_. qw")]

    pairs = (in_name(old), in_name(new)), (in_folders(old, new), in_folders(new, old))
    return any(before and after and before != after for before, after in pairs)


def _lines(text: str, template: Collection[str]) -> list[list[_Word]]:
    lines: list[list[_Word]] = []
    for line in map(str.strip, text.split("\n")):
        if _REVISION_FIELD.match(line):
            continue
        is_heading = line.startswith("#") or (not lines and len(line) < 80 and not line.endswith("."))
        # A longer line with a colon is a sentence.
        is_field = bool(_FIELD.match(line)) and (len(line) < 100 or line.startswith("|"))
        words, end = [], 0
        for match in _WORD.finditer(line):
            starts_sentence = not end or bool(re.search(r"[.!?]\W*\s", line[end : match.start()]))
            words.append(_Word(match[0], starts_sentence, is_heading, is_field, line in template))
            end = match.end()
        lines += [words] if words else []
    return lines


def _changes(old: list[list[_Word]], new: list[list[_Word]]) -> Iterator[tuple[list[_Word], list[_Word]]]:
    """The words removed and added at each place. Lines are compared first, for speed."""
    old_keys, new_keys = ([tuple(word.text.lower() for word in line) for line in lines] for lines in (old, new))
    for kind, old_start, old_end, new_start, new_end in SequenceMatcher(None, old_keys, new_keys).get_opcodes():
        if kind == "equal":
            continue
        removed = [word for line in old[old_start:old_end] for word in line]
        added = [word for line in new[new_start:new_end] for word in line]
        if len(removed) * len(added) > _MOST_COMPARISONS:
            yield removed, added
            continue
        before, after = ([word.text.lower() for word in words] for words in (removed, added))
        start = added_start = 0
        for at, added_at, size in SequenceMatcher(None, before, after, False).get_matching_blocks():
            # A lone "the" inside a rewritten sentence matches by chance, and would split it into swapped words.
            if size == 1 and before[at] in STOP_WORDS and 0 < at < len(before) - 1:
                continue
            if at > start or added_at > added_start:
                yield removed[start:at], added[added_start:added_at]
            start, added_start = at + size, added_at + size


def _changes_figures(replacements: list[tuple[list[_Word], list[_Word]]]) -> bool:
    """One small number in the body is a correction. Any other changed number is an id, a date or an amount."""
    figures = [word for removed, added in replacements if _numbers(added) for word in _numbers(removed)]
    return len(figures) > 1 or any(word.in_heading or not re.fullmatch(r"\d{1,3}", word.text) for word in figures)


def _numbers(words: list[_Word]) -> list[_Word]:
    return [word for word in words if any(map(str.isdigit, word.text))]


def _changes_a_name(removed: list[_Word], added: list[_Word], lowercase: Collection[str]) -> bool:
    is_swap = max(len(removed), len(added)) <= 3

    def is_name(word: _Word) -> bool:
        if word.text[0].isalpha() and word.text.lower() == word.text.upper():
            # In a script without capitals, any short replacement may be a name.
            return is_swap
        is_capitalised = word.text[0].isupper() and word.text.lower() not in lowercase
        return is_capitalised and (not word.starts_sentence or (is_swap and not word.in_heading))

    return any(map(is_name, removed)) and any(map(is_name, added))


def _follows_the_path(removed: list[_Word], added: list[_Word], old: PurePath, new: PurePath) -> bool:
    """Whether the text changes as the path does, which means that each file is named for its subject."""

    def names(words: list[_Word], path: PurePath, other: PurePath) -> bool:
        in_path, in_name, in_other = (set(_WORD.findall(str(part).lower())) for part in (path, path.stem, other))
        # A file is often renamed together with its title.
        texts = {word.text.lower() for word in words if not (word.in_heading and word.text.lower() in in_name)}
        return bool(texts & in_path - in_other - STOP_WORDS)

    return names(removed, old, new) and names(added, new, old)


_CANDIDATES = 5
_LEAST_SHARED = 0.3
_SIBLINGS_READ = 20


class Renames:
    def __init__(self, stored: StoredFiles, named: Sequence[Path]) -> None:
        self._stored = stored
        self._near = [path.resolve().parent for path in named]
        self._followed: set[str] = set()
        # The series of the decisions that this import has placed, by key.
        self._series: dict[str, object] = {}

    @cached_property
    def _by_text(self) -> defaultdict[str, list[StoredFile]]:
        files = defaultdict(list)
        for file in self._stored.by_key.values():
            files[file.text_hash].append(file)
        return files

    @cached_property
    def _gone_by_phrase(self) -> dict[int, list[str]]:
        keys = defaultdict(list)
        for file in self._stored.by_key.values():
            for phrase in sketch(file.episode.content) if file.is_gone and file.episode else ():
                keys[phrase].append(file.key)
        return keys

    def placement(self, source: Source, record: JsonObject) -> JsonObject | None:
        """The fields that tie a file's record to a stored one, or keep it apart. None for a needless copy."""
        key, text_hash, series = record["key"], digest(record["content"]), record["metadata"].get("series")
        twins = [file for file in self._by_text[text_hash] if file.key != key and file.key not in self._followed]
        related = [file for file in twins if self._is_related(file, source, series)]
        fields: JsonObject = {"distinct": True} if len(related) < len(twins) else {}
        if self._stored.holds(key):
            pass
        elif old := next((file for file in related if file.is_gone), None if related else self._edited(source, record)):
            self._followed.add(old.key)
            fields["moved_from"] = old.key
        elif related and fields:
            # The store would take any record with this text for the copy's original, even another project's.
            return None
        if not related or "moved_from" in fields:
            self._series[key] = series
            self._by_text[text_hash].append(StoredFile(key, text_hash))
        return fields

    def _is_related(self, file: StoredFile, source: Source, series: object) -> bool:
        """Whether a file with the same text is the same document, and not boilerplate that two projects share."""
        home = Path(source.home)
        stored_series = file.episode.metadata.get("series") if file.episode else self._series.get(file.key)
        if series and stored_series:
            return series == stored_series or (file.is_gone and self._is_near(file.path, home))
        # A path that is gone, and in no repository here, may have moved or be another machine's.
        return (file.is_gone and container(file.path) is None) or self._stored.same_project(file.path, source)

    def _is_near(self, old: Path, new: Path) -> bool:
        top = container(new)
        return container(old) == top and (top is not None or any(map(old.is_relative_to, self._near)))

    def _edited(self, source: Source, record: JsonObject) -> StoredFile | None:
        """The one stored file that is gone and of which the record is a revision."""
        if not self._gone_by_phrase:
            return None
        new = Version(Path(source.home), record["content"])
        phrases = sketch(new.text)
        shared = Counter(key for phrase in phrases for key in self._gone_by_phrase.get(phrase, ()))
        similar = (
            self._stored.by_key[key]
            for key, count in shared.most_common()
            if count >= _LEAST_SHARED * len(phrases) and key not in self._followed
        )
        candidates = sorted(
            (file for file in similar if self._may_have_moved(file.path, source)),
            key=lambda file: file.path.name != new.path.name,
        )[:_CANDIDATES]
        template = _sibling_lines(source) if candidates else set()
        matches = [
            file
            for file in candidates
            if file.episode and is_revision(Version(file.path, file.episode.content), new, template)
        ]
        same_name = [file for file in matches if file.path.name == new.path.name]
        return next((files[0] for files in (same_name, matches) if len(files) == 1), None)

    def _may_have_moved(self, old: Path, source: Source) -> bool:
        new = Path(source.home)
        is_elsewhere = container(old) != container(new)
        return self._stored.same_project(old, source) if is_elsewhere else self._is_near(old, new)


def _sibling_lines(source: Source) -> set[str]:
    """The lines of other files in the folder. A line that recurs there belongs to a template."""
    siblings = (path for path in source.path.parent.iterdir() if path.suffix == source.path.suffix)
    texts = (stored_text(path, source) for path in islice(siblings, _SIBLINGS_READ) if path != source.path)
    return {line.strip() for text in texts if text for line in text.split("\n")}
