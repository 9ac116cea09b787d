"""Reading files without blocking, replacing them atomically in their own encoding, and locking."""

import codecs
import errno
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path

from erstwhile.errors import DeniedError, InvalidError, NotFoundError, TooLargeError, UnavailableError, quoted
from erstwhile.text.decoding import decode, decode_narrow, wide_encoding

OWN_FOLDER = ".erstwhile"
DRAFT_PREFIX = ".erstwhile-draft-"
# A store's file, and those that SQLite keeps beside it.
SQLITE_SUFFIXES = ("", "-wal", "-shm", "-journal")
# A file that changes twice in one tick of the file system's clock would look unchanged, so a newer one is read again.
SETTLED_NS = 2 * 10**9
_LOCK_SECONDS = 300
_BINARY = getattr(os, "O_BINARY", 0)
_CAUTIOUS = _BINARY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_NOFOLLOW", 0)
_BAD_PATH = (errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.ELOOP, errno.ENAMETOOLONG, errno.EINVAL)


@contextmanager
def translate_errors(path: str | Path) -> Iterator[None]:
    """Turns the system's errors into ours, naming the path as the caller gave it."""
    try:
        yield
    except FileNotFoundError:
        raise NotFoundError(f"{quoted(path)} doesn't exist") from None
    except PermissionError:
        raise DeniedError(f"the system denies access to {quoted(path)}") from None
    except OSError as error:
        kind = InvalidError if error.errno in _BAD_PATH else UnavailableError
        raise kind(f"{quoted(path)} can't be used: {error.strerror}") from None


def status_of(path: Path) -> os.stat_result | None:
    """The status of whatever is there, following links."""
    try:
        return path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None


def shown(name: str) -> str:
    """A name that JSON can carry, even if its bytes are not UTF-8."""
    return os.fsencode(name).decode(errors="backslashreplace")


@contextmanager
def opened(path: Path) -> Iterator[BufferedReader]:
    """A regular file, open for reading. Anything else, a link too, raises OSError."""
    descriptor = os.open(path, os.O_RDONLY | _CAUTIOUS)
    try:
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "it is not a regular file")
        with os.fdopen(descriptor, "rb", closefd=False) as file:
            yield file
    finally:
        os.close(descriptor)


def read_bytes(path: Path, most: int) -> bytes:
    with opened(path) as file:
        if os.fstat(file.fileno()).st_size <= most and len(data := file.read()) <= most:
            return data
    raise TooLargeError(f"{quoted(path.name)} is past the limit of {most:,} bytes")


def replace(path: Path, data: bytes, mode: int | None = None) -> None:
    """Puts a whole file in place at once. With no `mode`, a file that is there keeps its own."""
    before = None if path.is_symlink() else status_of(path)
    if mode is None and before:
        mode = before.st_mode
    with _draft_of(path) as draft:
        # A private file's text must not be open to others even while it is a draft.
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL | _BINARY, 0o666 if mode is None else 0o600)
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            if before and hasattr(os, "fchown"):
                with suppress(OSError):
                    os.fchown(descriptor, before.st_uid, before.st_gid)
            if mode is not None:
                draft.chmod(mode & 0o777)
            os.fsync(descriptor)


def append(path: Path, data: bytes) -> None:
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | _CAUTIOUS, 0o666), "ab") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def replace_with_link(path: Path, target: str) -> None:
    with _draft_of(path) as draft:
        draft.symlink_to(target)


@contextmanager
def _draft_of(path: Path) -> Iterator[Path]:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(DRAFT_PREFIX + secrets.token_hex(8))
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    # The new name is durable only once its folder is, and not every system can flush a folder.
    with suppress(OSError):
        descriptor = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def keep_out_of_git(folder: Path) -> None:
    if not os.path.lexists(folder / ".gitignore"):
        replace(folder / ".gitignore", b"*\n")


@contextmanager
def locked(root: Path) -> Iterator[None]:
    """Holds off every other write, checkpoint and restore of this folder, in any thread or process."""
    # It is slow to import, and task memory needs this module without it.
    from filelock import FileLock, Timeout

    own = root / OWN_FOLDER
    if own.is_symlink():
        raise InvalidError(f"{OWN_FOLDER} is a link; it must be a real folder of the workspace")
    lock = FileLock(own / "folder.lock")
    with translate_errors(OWN_FOLDER):
        own.mkdir(exist_ok=True)
        try:
            lock.acquire(timeout=_LOCK_SECONDS, poll_interval=0.01)
        except Timeout:
            raise UnavailableError(f"another run has kept the workspace locked for {_LOCK_SECONDS} s") from None
    try:
        with translate_errors(OWN_FOLDER):
            keep_out_of_git(own)
        yield
    finally:
        lock.release()


_MARK = "\ufeff"
_SAMPLE = 4096
# Windows maps its five unassigned bytes to control characters. Doing the same lets any bytes survive a round trip.
_WINDOWS = "".join(bytes([byte]).decode("cp1252", errors="ignore") or chr(byte) for byte in range(256))
_WINDOWS_BYTES = codecs.charmap_build(_WINDOWS)


@dataclass(frozen=True)
class Encoding:
    codec: str = "utf-8"
    marked: bool = False

    def encode(self, text: str) -> bytes:
        """The text in this encoding, or in UTF-8 if this one lacks one of its characters."""
        if self.codec != "cp1252":
            return (_MARK + text.removeprefix(_MARK) if self.marked else text).encode(self.codec)
        try:
            return codecs.charmap_encode(text, "strict", _WINDOWS_BYTES)[0]
        except UnicodeEncodeError:
            return text.encode()


def decode_file(data: bytes, path: object) -> tuple[str, Encoding]:
    """A file's text, with its line ends as they are."""
    try:
        decode(data[: 4 * _SAMPLE])
    except ValueError:
        raise InvalidError(f"{quoted(path)} is binary data, not text") from None
    codec = _codec(data)
    text = (
        codecs.charmap_decode(data, "strict", _WINDOWS)[0]
        if codec == "cp1252"
        else data.decode(codec, errors="replace")
    )
    return text.removeprefix(_MARK), Encoding(codec, text.startswith(_MARK))


def _codec(data: bytes) -> str:
    wide = wide_encoding(data[:_SAMPLE])
    if wide in ("utf-16", "utf-32"):
        return f"{wide}-le" if data.startswith(codecs.BOM_UTF16_LE) else f"{wide}-be"
    if wide:
        return wide
    is_utf8 = data.startswith(codecs.BOM_UTF8) or decode_narrow(data) == data.decode(errors="replace")
    return "utf-8" if is_utf8 else "cp1252"
