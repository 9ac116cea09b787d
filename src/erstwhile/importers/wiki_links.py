"""The notes that a note links to, and the names by which other notes link to it."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from erstwhile.extraction.tokens import link_targets, page_name, without_code_blocks
from erstwhile.importers.stored_files import StoredFiles
from erstwhile.text.terms import fold
from erstwhile.types.base import JsonObject
from erstwhile.types.conventions import texts

NOTE_SUFFIXES = frozenset({".md", ".markdown", ".mdx", ".txt", ".text"})

_ATTACHMENT_SUFFIXES = frozenset(
    {".png", ".jpg", ".jpeg", ".gif", ".webp", ".svg", ".bmp", ".avif", ".mp3", ".m4a", ".wav", ".mp4", ".mov", ".webm"}
)
_MAX_LINKS = 100
# Every folder may have a file with one of these names, and those files are not about one thing.
_GENERIC_NAMES = frozenset({"readme", "index", "_index", "untitled"})


def linked_names(text: str) -> list[str]:
    """The notes that a text links to or embeds, outside code."""
    targets = link_targets(without_code_blocks(text)) if "[[" in text else []
    names: dict[str, str] = {}
    for name in filter(None, map(page_name, targets)):
        if Path(name).suffix.lower() not in _ATTACHMENT_SUFFIXES:
            names.setdefault(fold(name), name)
    return list(names.values())[:_MAX_LINKS]


def _link_name(path: Path) -> str:
    """A link names a note without its suffix, and any other file with it."""
    return path.stem if path.suffix.lower() in NOTE_SUFFIXES else path.name


class LinkTargets:
    """Adds a file's name to its aliases if it is part of a wiki. Otherwise every file's name would be an entity."""

    def __init__(self, stored: StoredFiles) -> None:
        self._stored = stored
        # The path and aliases of each document that this import has read, by key.
        self._read: dict[str, tuple[Path, list[str]]] = {}

    @cached_property
    def _linked(self) -> set[str]:
        return {fold(name) for file in self._stored.by_key.values() for name in texts(file.metadata.get("links"))}

    def add_name(self, path: Path, record: JsonObject) -> None:
        metadata = record["metadata"]
        self._linked.update(map(fold, metadata.get("links", ())))
        is_in_wiki = ("links" in metadata or "aliases" in metadata) and fold(path.stem) not in _GENERIC_NAMES
        if is_in_wiki or fold(_link_name(path)) in self._linked:
            metadata["aliases"] = _with_name(path, metadata.get("aliases", []))
        self._read[record["key"]] = (path, metadata.get("aliases", []))

    def newly_linked(self) -> Iterator[tuple[str, list[str]]]:
        """The key and new aliases of each document that was stored before the first link to it was read."""
        if not (self._read and self._linked):
            return
        stored = {key: (file.path, texts(file.metadata.get("aliases"))) for key, file in self._stored.by_key.items()}
        for key, (path, aliases) in (stored | self._read).items():
            if fold(_link_name(path)) in self._linked and (named := _with_name(path, aliases)) != aliases:
                yield key, named


def _with_name(path: Path, aliases: list[str]) -> list[str]:
    return list(dict.fromkeys([_link_name(path), *aliases]))
