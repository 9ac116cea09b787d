"""One run's reads and writes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from erstwhile.errors import ConflictError, InvalidError, NotFoundError, TooLargeError, quoted
from erstwhile.filesystem import disk, git
from erstwhile.filesystem.change_log import Change, ChangeLog
from erstwhile.filesystem.disk import Encoding, decode_file
from erstwhile.filesystem.history import History
from erstwhile.filesystem.ignore_rules import descent
from erstwhile.filesystem.permissions import PathPolicy
from erstwhile.filesystem.snapshots import FOLDER, Entry, blob_id, file_entry, read_entry
from erstwhile.types.base import JsonObject


@dataclass(frozen=True)
class _Seen:
    """A file as this run last knew it. With no blob, it was missing."""

    real_name: str
    blob: str | None
    encoding: Encoding = field(default_factory=Encoding)


class Files:
    """Reads and writes text, and refuses a write that would undo a change that this run hasn't seen.

    `runs` holds the id of this run, then those of its ancestors.
    """

    def __init__(self, bounds: PathPolicy, most_bytes: int, runs: Sequence[str] = ()) -> None:
        self._bounds = bounds
        self._most_bytes = most_bytes
        self._runs = runs
        self._history, self._log = History(bounds.root), ChangeLog(bounds.root)
        self._seen: dict[str, _Seen] = {}
        # Every version that it has read or written, since a rollback may bring one back.
        self._known: set[tuple[str, str | None]] = set()

    def read(self, path: str) -> str:
        real = self._bounds.for_reading(path)
        name = self._bounds.name_of(real)
        with disk.translate_errors(path):
            try:
                data = disk.read_bytes(real, self._most_bytes)
            except (FileNotFoundError, NotADirectoryError):
                # Two runs that both found nothing there must not both create the file.
                self._remember(path, _Seen(name, None))
                raise NotFoundError(f"{quoted(path)} doesn't exist") from None
        self._bounds.check_content(path, real, data)
        text, encoding = decode_file(data, path)
        self._remember(path, _Seen(name, blob_id(data), encoding))
        return text

    def write(self, path: str, content: str, *, must_have_read: bool = False) -> JsonObject:
        """Replaces the whole file, and saves what was there.

        With `must_have_read`, content that this run hasn't read is replaced only if it is committed in git.
        """
        if not isinstance(content, str):
            raise InvalidError(f"the content of {quoted(path)} must be a string, not {type(content).__name__}")
        # Asked before the lock, so that a denial leaves no trace, and again after it, as a restore may move links.
        self._bounds.for_writing(path)
        with disk.locked(self._bounds.root), disk.translate_errors(path):
            real = self._bounds.for_writing(path)
            name, real_name = self._bounds.name_of(path), self._bounds.name_of(real)
            before, old = read_entry(real)
            self._bounds.check_content(path, real, old)
            blob = before.blob if before else None
            seen = self._seen.get(real_name) or self._seen.get(name)
            if seen and blob != seen.blob:
                change = "was deleted" if blob is None else "changed" if seen.blob else "was created"
                raise ConflictError(f"{quoted(path)} {change} since this run last saw it; read it again, then write")
            encoding = seen.encoding if seen else _encoding_of(old)
            data = self._encoded(path, content, encoding)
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
            self._remember(path, _Seen(real_name, blob_id(data), encoding))
        return {"status": "ok", "path": disk.shown(name), "bytes": len(data)}

    def forget_reads(self, paths: Iterable[str]) -> None:
        """For the files that a rollback changed, which is this run's own doing."""
        changed = set(paths)
        for name, seen in list(self._seen.items()):
            if not changed.isdisjoint((disk.shown(name), disk.shown(seen.real_name))):
                self._seen.pop(name, None)

    def _replace(self, name: str, before: Entry, old: bytes, data: bytes) -> None:
        # The copy and its record come first, so that no crash can lose the old content.
        if data != old:
            self._history.keep(old)
            self._log.append("write", self._runs, [Change(name, before, file_entry(before.mode, data))])
        disk.replace(self._bounds.root / name, data)

    def _create(self, name: str, data: bytes) -> None:
        root = self._bounds.root
        folders = [step for step, is_folder in descent(name) if is_folder and not (root / step).exists()]
        disk.replace(root / name, data)
        created = Change(name, None, file_entry((root / name).stat().st_mode, data))
        self._log.append("write", self._runs, [*(Change(folder, None, FOLDER) for folder in folders), created])

    def _remember(self, path: str, seen: _Seen) -> None:
        # Under both names, so that neither another link to the file nor a link that moves hides a change.
        self._seen[self._bounds.name_of(path)] = self._seen[seen.real_name] = seen
        self._known.add((seen.real_name, seen.blob))

    def _encoded(self, path: str, content: str, encoding: Encoding) -> bytes:
        try:
            data = encoding.encode(content)
        except UnicodeEncodeError:
            raise InvalidError(f"the content of {quoted(path)} holds half of a surrogate pair") from None
        if len(data) > self._most_bytes:
            raise TooLargeError(f"the content of {quoted(path)} is past the limit of {self._most_bytes:,} bytes")
        return data


def _encoding_of(data: bytes) -> Encoding:
    try:
        return decode_file(data, "")[1]
    except InvalidError:
        return Encoding()
