"""Matching a file with the documents that earlier imports stored: it may be moved, copied or new.

A wrong match hides a document and a missed one only duplicates it, so doubtful cases are not matched.
"""

import heapq
import os
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from functools import cache, cached_property
from itertools import islice
from pathlib import Path, PurePath
from typing import NamedTuple

from erstwhile.errors import UnavailableError
from erstwhile.filesystem.git import Git
from erstwhile.filesystem.ignore_rules import repository_root
from erstwhile.importers.base import Source, storable
from erstwhile.text.hashing import digest
from erstwhile.text.masking import mask
from erstwhile.text.private import without_private
from erstwhile.text.terms import STOP_WORDS
from erstwhile.types.base import JsonObject
from erstwhile.types.episodes import Episode

KEY_PREFIX = "file:"

_SKETCH_SIZE = 128
_MAX_LOST_SHARE = 0.2
_MIN_KEPT_SHARE = 0.5
# Comparing words takes quadratic time, so a larger block of changed lines counts as rewritten.
_MAX_COMPARISONS = 4_000_000

# Chinese, Japanese and Thai are written without spaces, so each character counts as a word.
_WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u9fff]|[^\W_\u0e00-\u0e7f\u3040-\u9fff]+(?:[.,:]\d+)*")
_FIELD = re.compile(r"[\s>*_-]*(?:\||[^\W\d][\w /#-]{0,30}[*_]*(?::[*_]*\s|：| = |\t)|\[[ xX]\])")
# Fields that change with every revision, and so do not identify a document.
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

_MAX_CANDIDATES = 5
_MIN_SHARED_PHRASES = 0.3
_MAX_SIBLINGS = 20


def archive_root(path: Path) -> Path | None:
    """The start of a member's path, such as `/data/docs.zip!`, if the path leads into an archive."""
    return next((part for part in (path, *path.parents) if part.name.endswith("!") and not os.path.lexists(part)), None)


def container(path: Path) -> Path | None:
    """The archive or working tree that a file or folder is in."""
    return archive_root(path) or repository_root(path)


def exists(path: Path) -> bool:
    """A member of an archive is taken to exist for as long as the archive does, as is a path that can't be checked."""
    archive = archive_root(path)
    try:
        os.lstat(str(archive).removesuffix("!") if archive else path)
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return False
    except OSError:
        return True
    return True


def _repository_names(root: Path) -> set[str]:
    """Names that the clones and worktrees of a repository have in common.

    The first commit would not do, because repositories that start from one template share it.
    """
    names = {str(root)}
    with suppress(UnavailableError):
        git = Git(root)
        common = git.query("rev-parse", "--git-common-dir")
        origin = git.query("config", "--local", "remote.origin.url")
        for address in filter(None, (common, origin)):
            resolved = str((root / address).resolve()) if os.path.lexists(root / address) else address
            names.add(resolved.rstrip("/").removesuffix(".git").rstrip("/\\"))
    return names


@dataclass(frozen=True)
class StoredFile:
    key: str
    text_hash: str
    is_missing: bool = False
    # Set only for decisions and missing files, because a store's documents may not fit in memory.
    episode: Episode | None = None
    metadata: JsonObject = field(default_factory=dict)
    pinned: bool = False

    @cached_property
    def path(self) -> Path:
        return Path(self.key.removeprefix(KEY_PREFIX))

    @property
    def is_emptied(self) -> bool:
        """Whether its path now holds an empty file or a folder."""
        with suppress(OSError):
            return self.path.is_dir() or self.path.stat().st_size == 0
        return False


class StoredFiles:
    def __init__(self, list_files: Callable[[], Iterable[Episode]]) -> None:
        """`list_files` is called once, and only if the import contains a document or a folder."""
        self._list_files = list_files
        self._repository_names = cache(_repository_names)
        self._same_trees: dict[tuple[Path, Path], bool] = {}

    @cached_property
    def by_key(self) -> dict[str, StoredFile]:
        """The current version of each file, as it was before this import."""
        files = {}
        for episode in self._list_files():
            if episode.key and episode.key.startswith(KEY_PREFIX):
                is_missing = not exists(Path(episode.key.removeprefix(KEY_PREFIX)))
                retained = episode if is_missing or episode.type == "decision" else None
                files[episode.key] = StoredFile(
                    episode.key, digest(episode.content), is_missing, retained, episode.metadata, episode.pinned
                )
        return files

    @cached_property
    def _by_folder(self) -> dict[Path, list[StoredFile]]:
        folders = defaultdict(list)
        for file in self.by_key.values():
            for folder in file.path.parents:
                folders[folder].append(file)
        return folders

    def below(self, folder: Path) -> list[StoredFile]:
        return self._by_folder.get(folder, [])

    def contains(self, key: str) -> bool:
        return key in self.by_key

    def same_repository(self, first: Path, second: Path) -> bool | None:
        """Whether two paths are in checkouts of one repository. None if either is in no repository."""
        roots = [None if archive_root(path) else container(path) for path in (first, second)]
        if roots[0] is None or roots[1] is None:
            return None
        return roots[0] == roots[1] or not self._repository_names(roots[0]).isdisjoint(self._repository_names(roots[1]))

    def same_project(self, old: Path, source: Source) -> bool:
        """Whether a stored path is in the source's repository or archive, or in a copy or former location of it."""
        new = Path(source.origin)
        if container(old) == container(new):
            return True
        is_same = self.same_repository(old, new)
        return self._same_tree(old, source) if is_same is None else is_same

    def _same_tree(self, old: Path, source: Source) -> bool:
        """Whether most stored files around `old` are found unchanged at the same relative paths around the source."""
        old_root, new_root = old.parent, Path(source.origin).parent
        while old_root.name and old_root.name == new_root.name:
            old_root, new_root = old_root.parent, new_root.parent
        if (old_root, new_root) not in self._same_trees:
            files = self.below(old_root)
            folder = on_disk(source, new_root)
            texts = ((file, stored_text(folder / file.path.relative_to(old_root), source)) for file in files)
            unchanged = sum(file.text_hash == digest(text) for file, text in texts)
            # Unrelated projects often have one file in common, such as a licence.
            is_copy = unchanged >= 2 and 2 * unchanged > len(files)
            is_moved = unchanged >= 1 and 2 * unchanged >= len(files) and not exists(old_root)
            self._same_trees[old_root, new_root] = is_copy or is_moved
        return self._same_trees[old_root, new_root]


def on_disk(source: Source, path: Path) -> Path:
    """Where a path near the source's origin can be read: for an archive member, in the unpacked copy."""
    archive = archive_root(Path(source.origin))
    if archive is None or not path.is_relative_to(archive):
        return path
    depth = len(Path(source.origin).relative_to(archive).parts)
    return source.path.parents[depth - 1] / path.relative_to(archive)


def stored_text(path: Path, source: Source) -> str | None:
    """The content that importing a text file would store, or None if there is no such file."""
    with suppress(OSError, ValueError):
        if path.is_file() and path.stat().st_size <= source.limits.document_bytes:
            return mask(storable(without_private(replace(source, path=path).text().strip("\n").rstrip())))
    return None


class Version(NamedTuple):
    path: PurePath
    text: str


class _Word(NamedTuple):
    text: str
    starts_sentence: bool
    in_heading: bool
    in_field: bool
    in_template: bool


def _sketch(text: str) -> list[int]:
    """The smallest hashes of a text's three-word phrases, which similar texts mostly share."""
    words = _WORD.findall(text[:200_000])
    phrases = (" ".join(words[index : index + 3]) for index in range(len(words) - 2))
    return heapq.nsmallest(_SKETCH_SIZE, {zlib.crc32(phrase.encode()) for phrase in phrases})


def is_revision(old: Version, new: Version, template: Collection[str] = ()) -> bool:
    """Whether `new` keeps most of `old`, and all that identifies it. `template` holds lines that other files share."""
    if _differ_in_serial(old.path, new.path):
        return False
    old_lines, new_lines = _lines(old.text, template), _lines(new.text, template)
    changes = list(_changes(old_lines, new_lines))
    old_words = [word for line in old_lines for word in line]
    lost = [word for removed, _ in changes for word in removed]
    if len(lost) > _MAX_LOST_SHARE * sum(not word.in_template for word in old_words):
        return False
    if len(old_words) - len(lost) < _MIN_KEPT_SHARE * sum(map(len, new_lines)):
        return False
    replacements = [(removed, added) for removed, added in changes if removed and added]
    lowercase = {word.text for line in old_lines + new_lines for word in line if word.text.islower()} | STOP_WORDS
    return not (
        _changes_figures(replacements)
        or any(word.in_field for word in lost)
        or any(_changes_name(*replacement, lowercase) for replacement in replacements)
        or any(_changes_with_path(*replacement, old.path, new.path) for replacement in replacements)
    )


def _differ_in_serial(old: PurePath, new: PurePath) -> bool:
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
    """The words removed and added by each edit. Lines are compared first, for speed."""
    old_keys, new_keys = ([tuple(word.text.lower() for word in line) for line in lines] for lines in (old, new))
    for kind, old_start, old_end, new_start, new_end in SequenceMatcher(None, old_keys, new_keys).get_opcodes():
        if kind == "equal":
            continue
        removed = [word for line in old[old_start:old_end] for word in line]
        added = [word for line in new[new_start:new_end] for word in line]
        if len(removed) * len(added) > _MAX_COMPARISONS:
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


def _changes_name(removed: list[_Word], added: list[_Word], lowercase: Collection[str]) -> bool:
    is_swap = max(len(removed), len(added)) <= 3

    def is_name(word: _Word) -> bool:
        if word.text[0].isalpha() and word.text.lower() == word.text.upper():
            # In a script without capitals, any short replacement may be a name.
            return is_swap
        is_capitalised = word.text[0].isupper() and word.text.lower() not in lowercase
        return is_capitalised and (not word.starts_sentence or (is_swap and not word.in_heading))

    return any(map(is_name, removed)) and any(map(is_name, added))


def _changes_with_path(removed: list[_Word], added: list[_Word], old: PurePath, new: PurePath) -> bool:
    """Whether the text changes as the path does, which means that each file is named for its subject."""

    def names(words: list[_Word], path: PurePath, other: PurePath) -> bool:
        in_path, in_name, in_other = (set(_WORD.findall(str(part).lower())) for part in (path, path.stem, other))
        # A file is often renamed together with its title.
        texts = {word.text.lower() for word in words if not (word.in_heading and word.text.lower() in in_name)}
        return bool(texts & in_path - in_other - STOP_WORDS)

    return names(removed, old, new) and names(added, new, old)


class RenameDetector:
    def __init__(self, stored: StoredFiles, roots: Sequence[Path]) -> None:
        self._stored = stored
        self._parent_folders = [path.resolve().parent for path in roots]
        # The new path of each stored file that this import has found elsewhere.
        self.moves: dict[Path, Path] = {}
        # The files that this import has sent, by the hash of their text.
        self._sent: defaultdict[str, list[StoredFile]] = defaultdict(list)
        # The series of the decisions that this import has read, by key.
        self._series: dict[str, object] = {}

    @cached_property
    def _by_text(self) -> defaultdict[str, list[StoredFile]]:
        files = defaultdict(list)
        for file in self._stored.by_key.values():
            files[file.text_hash].append(file)
        return files

    @cached_property
    def _missing_by_phrase(self) -> dict[int, list[str]]:
        keys = defaultdict(list)
        for file in self._stored.by_key.values():
            for phrase in _sketch(file.episode.content) if file.is_missing and file.episode else ():
                keys[phrase].append(file.key)
        return keys

    def link_fields(self, source: Source, record: JsonObject) -> JsonObject | None:
        """The fields that link a file's record to a stored record or mark it as distinct. None for a redundant copy."""
        key, text_hash, series = record["key"], digest(record["content"]), record["metadata"].get("series")
        duplicates = [file for file in self._by_text[text_hash] if file.key != key and file.path not in self.moves]
        related = [file for file in duplicates if self._is_related(file, source, series)]
        fields: JsonObject = {"distinct": True} if len(related) < len(duplicates) else {}
        if self._is_redundant_copy(key, text_hash, source, series):
            return None
        if self._stored.contains(key):
            pass
        elif old := next(
            (file for file in related if file.is_missing), None if related else self._previous_version(source, record)
        ):
            self.moves[old.path] = Path(source.origin)
            fields["moved_from"] = old.key
        elif related and fields:
            # The store would take any record with this text for the copy's original, even another project's.
            return None
        if not related or "moved_from" in fields:
            self._by_text[text_hash].append(StoredFile(key, text_hash))
        self._series[key] = series
        self._sent[text_hash].append(StoredFile(key, text_hash))
        return fields

    def _is_redundant_copy(self, key: str, text_hash: str, source: Source, series: object) -> bool:
        """Whether this import has sent the same document from another file, whose name and date it then keeps."""
        stored = self._stored.by_key
        if key in stored and stored[key].text_hash != text_hash:
            return False
        # Two files that are both stored have an episode each.
        originals = (file for file in self._sent[text_hash] if not (key in stored and file.key in stored))
        return any(self._is_related(file, source, series) for file in originals)

    def _is_related(self, file: StoredFile, source: Source, series: object) -> bool:
        """Whether a file with the same text is the same document, and not boilerplate that two projects share."""
        origin = Path(source.origin)
        stored_series = file.episode.metadata.get("series") if file.episode else self._series.get(file.key)
        if series and stored_series:
            return series == stored_series or (file.is_missing and self._is_near(file.path, origin))
        # A path that is gone, and in no repository here, may have moved or be another machine's.
        return (file.is_missing and container(file.path) is None) or self._stored.same_project(file.path, source)

    def _is_near(self, old: Path, new: Path) -> bool:
        root = container(new)
        return container(old) == root and (root is not None or any(map(old.is_relative_to, self._parent_folders)))

    def _previous_version(self, source: Source, record: JsonObject) -> StoredFile | None:
        """The missing stored file of which the record is a revision, if there is exactly one."""
        if not self._missing_by_phrase:
            return None
        new = Version(Path(source.origin), record["content"])
        phrases = _sketch(new.text)
        shared = Counter(key for phrase in phrases for key in self._missing_by_phrase.get(phrase, ()))
        similar = (
            self._stored.by_key[key]
            for key, count in shared.most_common()
            if count >= _MIN_SHARED_PHRASES * len(phrases) and self._stored.by_key[key].path not in self.moves
        )
        candidates = sorted(
            (file for file in similar if self._may_have_moved(file.path, source)),
            key=lambda file: file.path.name != new.path.name,
        )[:_MAX_CANDIDATES]
        template = _sibling_lines(source) if candidates else set()
        matches = [
            file
            for file in candidates
            if file.episode and is_revision(Version(file.path, file.episode.content), new, template)
        ]
        same_name = [file for file in matches if file.path.name == new.path.name]
        return next((files[0] for files in (same_name, matches) if len(files) == 1), None)

    def _may_have_moved(self, old: Path, source: Source) -> bool:
        new = Path(source.origin)
        is_elsewhere = container(old) != container(new)
        return self._stored.same_project(old, source) if is_elsewhere else self._is_near(old, new)


def _sibling_lines(source: Source) -> set[str]:
    """The lines of other files in the folder. A line that recurs there belongs to a template."""
    siblings = (path for path in source.path.parent.iterdir() if path.suffix == source.path.suffix)
    texts = (stored_text(path, source) for path in islice(siblings, _MAX_SIBLINGS) if path != source.path)
    return {line.strip() for text in texts if text for line in text.split("\n")}
