"""One run's reads and writes."""

from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass, field
from typing import Any

from erstwhile.errors import ConflictError, InvalidError, NotFoundError, TooLargeError, quoted
from erstwhile.filesystem import disk, git
from erstwhile.filesystem.change_log import Change, ChangeLog
from erstwhile.filesystem.disk import Encoding, decode_file
from erstwhile.filesystem.ignore_rules import path_steps
from erstwhile.filesystem.permissions import PathPolicy
from erstwhile.filesystem.snapshots import FOLDER, Entry, History, blob_id, file_entry, read_entry
from erstwhile.types.base import JsonObject


@dataclass(frozen=True)
class _SeenFile:
    """A file as this run last read or wrote it. `blob` is None if the file was missing."""

    real_name: str
    blob: str | None
    encoding: Encoding = field(default_factory=Encoding)


class Files:
    """Reads and writes text, and rejects a write that would undo a change that this run hasn't seen.

    `runs` holds the id of this run, then those of its ancestors.
    """

    def __init__(self, policy: PathPolicy, max_bytes: int, runs: Sequence[str] = ()) -> None:
        self._policy = policy
        self._max_bytes = max_bytes
        self._runs = runs
        self._history, self._log = History(policy.root), ChangeLog(policy.root)
        self._seen: dict[str, _SeenFile] = {}
        # Every version that this run has read or written, since a rollback may bring one back.
        self._known: set[tuple[str, str | None]] = set()

    def read(self, path: str) -> str:
        real = self._policy.for_reading(path)
        name = self._policy.name_of(real)
        with disk.translate_errors(path):
            try:
                data = disk.read_bytes(real, self._max_bytes)
            except (FileNotFoundError, NotADirectoryError):
                # Two runs that both found nothing there must not both create the file.
                self._remember(path, _SeenFile(name, None))
                raise NotFoundError(f"{quoted(path)} doesn't exist") from None
        self._policy.check_content(path, real, data)
        text, encoding = decode_file(data, path)
        self._remember(path, _SeenFile(name, blob_id(data), encoding))
        return text

    def write(self, path: str, content: str, *, must_have_read: bool = False) -> JsonObject:
        """Replaces the whole file, and saves its previous content.

        With `must_have_read`, content that this run hasn't read is replaced only if it is committed in git.
        """
        if not isinstance(content, str):
            raise InvalidError(f"the content of {quoted(path)} must be a string, not {type(content).__name__}")
        # Checked before the lock, so that a denial leaves no trace, and again after it, as a restore may move links.
        self._policy.for_writing(path)
        with disk.locked(self._policy.root), disk.translate_errors(path):
            real = self._policy.for_writing(path)
            name, real_name = self._policy.name_of(path), self._policy.name_of(real)
            before, old = read_entry(real)
            self._policy.check_content(path, real, old)
            blob = before.blob if before else None
            seen = self._seen.get(real_name) or self._seen.get(name)
            if seen and blob != seen.blob:
                change = "was deleted" if blob is None else "changed" if seen.blob else "was created"
                raise ConflictError(f"{quoted(path)} {change} since this run last saw it; read it again, then write")
            encoding = seen.encoding if seen else _encoding_of(old)
            if seen and not encoding.is_exact:
                raise InvalidError(
                    f"{quoted(path)} holds bytes that would be lost if it were written back as {encoding.codec}; "
                    "convert it to UTF-8, then read it again"
                )
            data = self._encode(path, content, encoding)
            is_unread = seen is None and (real_name, blob) not in self._known
            if must_have_read and is_unread and old not in (b"", data) and not git.is_committed(real):
                raise ConflictError(
                    f"{quoted(path)} has content that is not committed in git, and this run hasn't read it; "
                    "read it first, then write"
                )
            if before:
                self._replace(real_name, before, old, data)
            else:
                self._create(real_name, data)
            self._remember(path, _SeenFile(real_name, blob_id(data), encoding))
        return {"status": "ok", "path": disk.display_name(name), "bytes": len(data)}

    def forget_reads(self, paths: Iterable[str]) -> None:
        """Forgets the versions of files that this run rolled back, so that its next write does not conflict."""
        changed = set(paths)
        for name, seen in list(self._seen.items()):
            if not changed.isdisjoint((disk.display_name(name), disk.display_name(seen.real_name))):
                self._seen.pop(name, None)

    def save_reads(self) -> list[list[Any]]:
        """The versions that this run has seen, as JSON, so that it detects conflicts after it is resumed."""
        return [[name, seen.real_name, seen.blob, *astuple(seen.encoding)] for name, seen in self._seen.items()]

    def load_reads(self, saved: Iterable[Sequence[Any]]) -> None:
        for name, real_name, blob, *encoding in saved:
            self._seen[name] = _SeenFile(real_name, blob, Encoding(*encoding))

    def _replace(self, name: str, before: Entry, old: bytes, data: bytes) -> None:
        # The copy and its record come first, so that no crash can lose the old content.
        if data != old:
            self._history.save_blob(old)
            self._log.append("write", self._runs, [Change(name, before, file_entry(before.mode, data))])
        disk.replace(self._policy.root / name, data)

    def _create(self, name: str, data: bytes) -> None:
        root = self._policy.root
        folders = [step for step, is_folder in path_steps(name) if is_folder and not (root / step).exists()]
        disk.replace(root / name, data)
        created = Change(name, None, file_entry((root / name).stat().st_mode, data))
        self._log.append("write", self._runs, [*(Change(folder, None, FOLDER) for folder in folders), created])

    def _remember(self, path: str, seen: _SeenFile) -> None:
        # Under both names, so that neither another link to the file nor a link that moves hides a change.
        self._seen[self._policy.name_of(path)] = self._seen[seen.real_name] = seen
        self._known.add((seen.real_name, seen.blob))

    def _encode(self, path: str, content: str, encoding: Encoding) -> bytes:
        try:
            data = encoding.encode(content)
        except UnicodeEncodeError:
            raise InvalidError(f"the content of {quoted(path)} holds half of a surrogate pair") from None
        if len(data) > self._max_bytes:
            raise TooLargeError(f"the content of {quoted(path)} is past the limit of {self._max_bytes:,} bytes")
        return data


def _encoding_of(data: bytes) -> Encoding:
    try:
        return decode_file(data, "")[1]
    except InvalidError:
        return Encoding()
