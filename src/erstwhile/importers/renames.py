"""Deciding whether a file at a new path is a stored document that has moved, a copy of one, or a new document."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path

from erstwhile.importers.found import Source
from erstwhile.importers.repositories import container
from erstwhile.importers.revisions import Version, is_revision, sketch
from erstwhile.importers.stored_files import StoredFile, StoredFiles, stored_text
from erstwhile.model.fields import JsonObject
from erstwhile.text.hashing import digest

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
