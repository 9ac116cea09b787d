"""Telling an edited document from another document on the same template.

A wrong match hides a document and a missed one only duplicates it, so every doubt counts against a match.
"""

import heapq
import re
import zlib
from collections.abc import Collection, Iterator
from difflib import SequenceMatcher
from pathlib import PurePath
from typing import NamedTuple

from erstwhile.text.terms import STOP_WORDS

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
