"""The encodings and statuses that the user gave to earlier imports, which a later guess must not replace.

They are kept in the metadata of the records that they decided, and so are exported and erased with them.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import chain
from pathlib import Path

from erstwhile.text.hashing import digest
from erstwhile.types.base import JsonObject
from erstwhile.types.episodes import Episode

_MAX_LINE_BYTES = 4096
# A file with one vast line is not read to its end before it is refused.
_MAX_PIECES_OF_LINE = 4096


def encoding_metadata(path: Path, encoding: str) -> JsonObject:
    return {"file_encoding": encoding, "file_fingerprint": _fingerprint(path)}


def status_metadata(wording: str) -> JsonObject:
    return {"status_given": True, "status_wording": wording}


def _fingerprint(path: Path) -> str:
    """A hash of the first line that depends on the encoding. It stays the same when the file is renamed or grows."""
    with path.open("rb") as file:
        line, pieces = b"", 0
        while pieces < _MAX_PIECES_OF_LINE and (line := file.readline(_MAX_LINE_BYTES)) and line.isascii():
            pieces = 0 if line.endswith(b"\n") else pieces + 1
        return digest((b"" if line.isascii() else line.strip()).hex())[:12]


class Settled:
    def __init__(self, list_stored: Callable[..., Iterable[Episode]], scope: str | None) -> None:
        self._list_stored = list_stored
        self._scope = scope

    def _with_metadata(self, **metadata: object) -> Iterator[Episode]:
        # A file's records can be in many scopes, but a key that is bound to one scope can't list them all.
        everywhere = iter(self._list_stored(scope=None, all_scopes=True, metadata=metadata))
        if first := next(everywhere, None):
            return chain([first], everywhere)
        return iter(self._list_stored(scope=self._scope, metadata=metadata) if self._scope else ())

    def encoding(self, path: Path) -> str | None:
        """The encoding that was last given for this file."""
        encoding = None
        for episode in self._with_metadata(file_fingerprint=_fingerprint(path)):
            encoding = episode.metadata.get("file_encoding")
        try:
            "".encode(encoding or "")
        except (LookupError, TypeError, ValueError):
            return None
        return encoding

    @cached_property
    def _statuses(self) -> dict[tuple[str | None, str | None, str], str]:
        return {
            (episode.scope, name, str(episode.metadata.get("status_wording"))): status
            for episode in self._with_metadata(status_given=True)
            if episode.key and isinstance(status := episode.metadata.get("status"), str)
            for name in (episode.key, digest(episode.content))
        }

    def status(self, fields: JsonObject, wording: str, is_document: bool) -> str | None:
        """What this wording was said to mean for the same key, or for a renamed document."""
        scope, key = fields.get("scope") or self._scope, fields.get("key")
        if not (isinstance(key, str) and isinstance(scope, str | None) and self._statuses):
            return None
        names = [key, digest(fields["content"])] if is_document else [key]
        return next(filter(None, (self._statuses.get((scope, name, wording)) for name in names)), None)
