"""Finding the stored documents whose files have been deleted from the folders that an import read."""

import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from erstwhile.filesystem.ignore_rules import Patterns, path_steps
from erstwhile.importers.base import Source, valid_unicode
from erstwhile.importers.provenance import GitHistories
from erstwhile.importers.stored_files import StoredFile, StoredFiles, archive_root


@dataclass
class ReadFolder:
    """A folder on disk that an import has read to its end."""

    source: Source
    exclude: Patterns
    # The suffixes that the import's format reads. None for all.
    suffixes: Collection[str] | None
    # The names of the files and folders that were left out as vendored or generated.
    third_party: set[str] = field(default_factory=set)

    def covers(self, name: Path) -> bool:
        """Whether the import would have read a file of this name."""
        has_format = self.suffixes is None or name.suffix.lower() in self.suffixes
        return has_format and not self.exclude.covers(name.as_posix())


def retirements(
    folder: ReadFolder, stored: StoredFiles, moves: Mapping[Path, Path], histories: GitHistories
) -> Iterator[tuple[str, str]]:
    """The key of each document to retire, and its place for the report. `moves` gives renamed files' new paths."""
    root = Path(folder.source.origin)
    for base in (root, *_former_locations(root, moves)):
        for file in stored.below(base):
            name = file.path.relative_to(base)
            if file.path in moves or not folder.covers(name) or archive_root(file.path):
                continue
            if base == root:
                is_retired = _is_deleted(file, histories) or _is_third_party(file, name, folder)
            else:
                # It may be in a teammate's clone, and newer than this one. Only git can say that it was deleted.
                tree = histories.tree(root / name) if file.is_missing and not os.path.lexists(root / name) else None
                is_retired = tree is not None and tree.was_deleted(root / name)
            if is_retired:
                yield file.key, valid_unicode(str(Path(folder.source.place, name)))


def _former_locations(root: Path, moves: Mapping[Path, Path]) -> list[Path]:
    """The folders from which files have moved to the same relative paths below `root`."""
    depths = {old: len(new.relative_to(root).parts) for old, new in moves.items() if new.is_relative_to(root)}
    same = (old.parents[depth - 1] for old, depth in depths.items() if old.parts[-depth:] == moves[old].parts[-depth:])
    return sorted(folder for folder in set(same) if not folder.is_relative_to(root))


def _is_deleted(file: StoredFile, histories: GitHistories) -> bool:
    if not file.is_missing:
        return file.is_emptied
    # A name that is not valid Unicode was stored with replacement characters, so its key names no file.
    if "\ufffd" in file.key:
        return False
    tree = histories.tree(file.path)
    return not (tree and tree.is_left_out(file.path))


def _is_third_party(file: StoredFile, name: Path, folder: ReadFolder) -> bool:
    """Whether an earlier import of this same folder stored it. A file that the user named or pinned stays."""
    is_left_out = any(step in folder.third_party for step, _ in path_steps(name.as_posix()))
    stored_path = Path(Path(folder.source.origin).name, name).as_posix()
    return is_left_out and not file.pinned and file.metadata.get("path") == stored_path
