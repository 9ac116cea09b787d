"""Matching a new file with one that was imported earlier and has since gone from its place."""

import heapq
import os
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from erstwhile.model.episodes import Episode
from erstwhile.text.hashing import digest

_SKETCH = 128
_ALIKE_FROM = 0.5


class Renames:
    def __init__(self, stored: Callable[[], Iterable[Episode]], named: Sequence[Path], scope: str | None) -> None:
        """`stored` lists the documents that came from files. It is called once, and only if a file needs it."""
        self._stored: Callable[[], Iterable[Episode]] | None = stored
        self._near = [path.resolve().parent for path in named]
        self._scope = scope
        self._keys: set[str] = set()
        self._by_text: dict[str, str] = {}
        self._by_phrase: defaultdict[int, list[str]] = defaultdict(list)
        # The keys of the files that have gone and are still unmatched, with the sizes of their sketches.
        self._gone: dict[str, int] = {}

    def holds(self, key: str) -> bool:
        if self._stored:
            for episode in self._stored():
                is_current = episode.scope == self._scope and not episode.replaced_by
                if is_current and episode.key and episode.key.startswith("file:"):
                    self._note(episode.key, episode.content)
            self._stored = None
        return key in self._keys

    def _note(self, key: str, text: str) -> None:
        self._keys.add(key)
        path = key.removeprefix("file:")
        if os.path.lexists(path) or ("!/" in path and os.path.lexists(path.partition("!/")[0])):
            return
        self._by_text[digest(text)] = key
        # A path that is far from this import may be another machine's, so only its exact text counts.
        sketch = _sketch(text) if any(Path(path).is_relative_to(folder) for folder in self._near) else []
        self._gone[key] = len(sketch)
        for phrase in sketch:
            self._by_phrase[phrase].append(key)

    def old_key(self, key: str, text: str) -> str | None:
        if self.holds(key) or not self._gone:
            return None
        old = self._by_text.get(digest(text))
        if old not in self._gone:
            sketch = _sketch(text)
            shared = Counter(one for phrase in sketch for one in self._by_phrase.get(phrase, ()) if one in self._gone)
            alike = {one: count / max(len(sketch), self._gone[one]) for one, count in shared.items()}
            old = max((one for one in alike if alike[one] >= _ALIKE_FROM), key=alike.__getitem__, default=None)
        self._gone.pop(old or "", None)
        return old


def _sketch(text: str) -> list[int]:
    """The smallest hashes of a text's three-word phrases, which similar texts mostly share."""
    words = text[:200_000].split()
    phrases = (" ".join(words[index : index + 3]) for index in range(len(words) - 2))
    return heapq.nsmallest(_SKETCH, {zlib.crc32(phrase.encode()) for phrase in phrases})
