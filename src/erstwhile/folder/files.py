"""One run's reads and writes."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path

from erstwhile.errors import ConflictError, InvalidError, NotFoundError, TooLargeError, quoted
from erstwhile.folder import disk
from erstwhile.folder.bounds import Bounds
from erstwhile.folder.encoding import Encoding, text_of
from erstwhile.model.fields import JsonObject


@dataclass(frozen=True)
class _Seen:
    """A file as this run last knew it. With no digest, it was missing."""

    digest: bytes | None
    encoding: Encoding = field(default_factory=Encoding)


class Files:
    """Reads and writes text, and refuses a write that would undo a change that this run hasn't seen."""

    def __init__(self, bounds: Bounds, most_bytes: int) -> None:
        self._bounds = bounds
        self._most_bytes = most_bytes
        self._seen: dict[str, _Seen] = {}

    def read(self, path: str) -> str:
        real = self._bounds.for_reading(path)
        with disk.explained(path):
            try:
                data = disk.read_bytes(real, self._most_bytes)
            except (FileNotFoundError, NotADirectoryError):
                # Two runs that both found nothing there must not both create the file.
                self._remember(path, real, _Seen(None))
                raise NotFoundError(f"{quoted(path)} doesn't exist") from None
        self._bounds.check_content(path, real, data)
        text, encoding = text_of(data, path)
        self._remember(path, real, _Seen(hashlib.sha256(data).digest(), encoding))
        return text

    def write(self, path: str, content: str) -> JsonObject:
        """Replaces the whole file. One that this run has neither read nor written is replaced unchecked."""
        if not isinstance(content, str):
            raise InvalidError(f"the content of {quoted(path)} must be a string, not {type(content).__name__}")
        # Asked before the lock, so that a denial leaves no trace, and again after it, as a restore may move links.
        self._bounds.for_writing(path)
        with disk.locked(self._bounds.root), disk.explained(path):
            real = self._bounds.for_writing(path)
            name = self._bounds.name_of(path)
            seen = self._seen.get(self._bounds.name_of(real)) or self._seen.get(name)
            if seen and (digest := _digest(real)) != seen.digest:
                change = "was deleted" if digest is None else "changed" if seen.digest else "was created"
                raise ConflictError(f"{quoted(path)} {change} since this run last saw it; read it again, then write")
            encoding = seen.encoding if seen else self._encoding_of(real)
            data = self._encoded(path, content, encoding)
            disk.replace(real, data)
            self._remember(path, real, _Seen(hashlib.sha256(data).digest(), encoding))
        return {"status": "ok", "path": disk.shown(name), "bytes": len(data)}

    def forget_reads(self) -> None:
        """For after a rollback, whose changes are this run's own doing."""
        self._seen.clear()

    def _remember(self, path: str, real: Path, seen: _Seen) -> None:
        # Under both names, so that neither another link to the file nor a link that moves hides a change.
        self._seen[self._bounds.name_of(path)] = self._seen[self._bounds.name_of(real)] = seen

    def _encoding_of(self, real: Path) -> Encoding:
        try:
            return text_of(disk.read_bytes(real, self._most_bytes), real)[1]
        except (OSError, InvalidError, TooLargeError):
            return Encoding()

    def _encoded(self, path: str, content: str, encoding: Encoding) -> bytes:
        try:
            data = encoding.encode(content)
        except UnicodeEncodeError:
            raise InvalidError(f"the content of {quoted(path)} holds half of a surrogate pair") from None
        if len(data) > self._most_bytes:
            raise TooLargeError(f"the content of {quoted(path)} is past the limit of {self._most_bytes:,} bytes")
        return data


def _digest(real: Path) -> bytes | None:
    try:
        with disk.opened(real) as file:
            return hashlib.file_digest(file, "sha256").digest()
    except (FileNotFoundError, NotADirectoryError):
        return None
