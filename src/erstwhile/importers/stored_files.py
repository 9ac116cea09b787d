"""The documents that earlier imports stored, and the repository or archive that a file belongs to."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from erstwhile.errors import UnavailableError
from erstwhile.filesystem.git import Git
from erstwhile.filesystem.ignore_rules import repository_root
from erstwhile.importers.base import Source
from erstwhile.text.decoding import decode
from erstwhile.text.hashing import digest
from erstwhile.text.masking import mask
from erstwhile.types.episodes import Episode


def archive_root(path: Path) -> Path | None:
    """The start of a member's path, such as `/data/docs.zip!`, if the path leads into an archive."""
    return next((part for part in (path, *path.parents) if part.name.endswith("!") and not os.path.lexists(part)), None)


def container(path: Path) -> Path | None:
    """The archive or working tree that a file or folder is in."""
    return archive_root(path) or repository_root(path)


def exists(path: Path) -> bool:
    """A member of an archive is taken to exist for as long as the archive does."""
    archive = archive_root(path)
    return os.path.lexists(str(archive).removesuffix("!") if archive else path)


def repository_names(top: Path) -> set[str]:
    """Names that the clones and worktrees of a repository have in common.

    The first commit would not do, because repositories that start from one template share it.
    """
    names = {str(top)}
    with suppress(UnavailableError):
        git = Git(top)
        common = git.ask("rev-parse", "--git-common-dir")
        origin = git.ask("config", "--local", "remote.origin.url")
        for address in filter(None, (common, origin)):
            resolved = str((top / address).resolve()) if os.path.lexists(top / address) else address
            names.add(resolved.rstrip("/").removesuffix(".git").rstrip("/\\"))
    return names


KEY_PREFIX = "file:"


@dataclass(frozen=True)
class StoredFile:
    key: str
    text_hash: str
    is_gone: bool = False
    # Kept only for decisions and for files that are gone, because a store's documents may not fit in memory.
    episode: Episode | None = None

    @cached_property
    def path(self) -> Path:
        return Path(self.key.removeprefix(KEY_PREFIX))


class StoredFiles:
    def __init__(self, list_files: Callable[[], Iterable[Episode]]) -> None:
        """`list_files` is called once, and only if the import meets a document."""
        self._list_files = list_files
        self._repository_names = cache(repository_names)
        self._same_trees: dict[tuple[Path, Path], bool] = {}

    @cached_property
    def by_key(self) -> dict[str, StoredFile]:
        """The current version of each file, as it was before this import."""
        files = {}
        for episode in self._list_files():
            if episode.key and episode.key.startswith(KEY_PREFIX):
                is_gone = not exists(Path(episode.key.removeprefix(KEY_PREFIX)))
                kept = episode if is_gone or episode.type == "decision" else None
                files[episode.key] = StoredFile(episode.key, digest(episode.content), is_gone, kept)
        return files

    @cached_property
    def _by_folder(self) -> dict[Path, list[StoredFile]]:
        folders = defaultdict(list)
        for file in self.by_key.values():
            for folder in file.path.parents:
                folders[folder].append(file)
        return folders

    def holds(self, key: str) -> bool:
        return key in self.by_key

    def same_repository(self, first: Path, second: Path) -> bool | None:
        """Whether two paths are in checkouts of one repository. None if either is in no repository."""
        tops = [None if archive_root(path) else container(path) for path in (first, second)]
        if tops[0] is None or tops[1] is None:
            return None
        return tops[0] == tops[1] or not self._repository_names(tops[0]).isdisjoint(self._repository_names(tops[1]))

    def same_project(self, old: Path, source: Source) -> bool:
        """Whether a stored path is in the source's repository or archive, or in a copy or former place of it."""
        new = Path(source.home)
        if container(old) == container(new):
            return True
        verdict = self.same_repository(old, new)
        return self._same_tree(old, source) if verdict is None else verdict

    def _same_tree(self, old: Path, source: Source) -> bool:
        """Whether most stored files around `old` are found unchanged at the same places around the source."""
        old_root, new_root = old.parent, Path(source.home).parent
        while old_root.name and old_root.name == new_root.name:
            old_root, new_root = old_root.parent, new_root.parent
        if (old_root, new_root) not in self._same_trees:
            files = self._by_folder.get(old_root, [])
            folder = on_disk(source, new_root)
            texts = ((file, stored_text(folder / file.path.relative_to(old_root), source)) for file in files)
            unchanged = sum(file.text_hash == digest(text) for file, text in texts)
            # Unrelated projects often have one file in common, such as a licence.
            is_copy = unchanged >= 2 and 2 * unchanged > len(files)
            is_moved = unchanged >= 1 and 2 * unchanged >= len(files) and not exists(old_root)
            self._same_trees[old_root, new_root] = is_copy or is_moved
        return self._same_trees[old_root, new_root]


def on_disk(source: Source, path: Path) -> Path:
    """Where a path near the source's home can be read. They differ while an archive is unpacked."""
    archive = archive_root(Path(source.home))
    if archive is None or not path.is_relative_to(archive):
        return path
    depth = len(Path(source.home).relative_to(archive).parts)
    return source.path.parents[depth - 1] / path.relative_to(archive)


def stored_text(path: Path, source: Source) -> str | None:
    """The content that importing a text file would store, or None if there is no such file."""
    with suppress(OSError, ValueError):
        if path.is_file() and path.stat().st_size <= source.limits.document_bytes:
            return mask(decode(path.read_bytes()).strip("\n").rstrip())
    return None
