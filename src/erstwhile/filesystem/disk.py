"""Reading files without blocking, replacing them atomically in their own encoding, and locking."""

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
from erstwhile.text.decoding import NOT_TEXT, detect_encoding

STATE_FOLDER = ".erstwhile"
TEMPORARY_PREFIX = ".erstwhile-draft-"
# A store's file, and those that SQLite keeps beside it.
SQLITE_SUFFIXES = ("", "-wal", "-shm", "-journal")
# A file that changes twice in one tick of the file system's clock would look unchanged, so newer files are reread.
SETTLED_NS = 2 * 10**9
_LOCK_TIMEOUT = 300
_BINARY_FLAG = getattr(os, "O_BINARY", 0)
_SAFE_OPEN_FLAGS = _BINARY_FLAG | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_NOFOLLOW", 0)
_BAD_PATH_ERRORS = (errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.ELOOP, errno.ENAMETOOLONG, errno.EINVAL)

_BOM = "\ufeff"


@contextmanager
def translate_errors(path: str | Path) -> Iterator[None]:
    """Converts an OSError to an Erstwhile error that names the path as the caller gave it."""
    try:
        yield
    except FileNotFoundError:
        raise NotFoundError(f"{quoted(path)} doesn't exist") from None
    except PermissionError:
        raise DeniedError(f"the system denies access to {quoted(path)}") from None
    except OSError as error:
        kind = InvalidError if error.errno in _BAD_PATH_ERRORS else UnavailableError
        raise kind(f"{quoted(path)} can't be used: {error.strerror}") from None


def stat_or_none(path: Path) -> os.stat_result | None:
    """The path's status, following links, or None if nothing exists there."""
    try:
        return path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None


def display_name(name: str) -> str:
    """A name that JSON can carry, even if its bytes are not UTF-8."""
    return os.fsencode(name).decode(errors="backslashreplace")


@contextmanager
def open_regular_file(path: Path) -> Iterator[BufferedReader]:
    """A regular file, open for reading. Anything else, including a link, raises OSError."""
    descriptor = os.open(path, os.O_RDONLY | _SAFE_OPEN_FLAGS)
    try:
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "it is not a regular file")
        with os.fdopen(descriptor, "rb", closefd=False) as file:
            yield file
    finally:
        os.close(descriptor)


def read_bytes(path: Path, max_bytes: int) -> bytes:
    with open_regular_file(path) as file:
        if os.fstat(file.fileno()).st_size <= max_bytes and len(data := file.read()) <= max_bytes:
            return data
    raise TooLargeError(f"{quoted(path.name)} is past the limit of {max_bytes:,} bytes")


def replace(path: Path, data: bytes, mode: int | None = None) -> None:
    """Replaces a file atomically. With no `mode`, an existing file keeps its permissions."""
    before = None if path.is_symlink() else stat_or_none(path)
    if mode is None and before:
        mode = before.st_mode
    with _via_temporary_file(path) as temporary:
        # A private file's text must not be readable by others, even in the temporary file.
        descriptor = os.open(
            temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL | _BINARY_FLAG, 0o666 if mode is None else 0o600
        )
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            if before and hasattr(os, "fchown"):
                with suppress(OSError):
                    os.fchown(descriptor, before.st_uid, before.st_gid)
            if mode is not None:
                temporary.chmod(mode & 0o777)
            os.fsync(descriptor)


def append(path: Path, data: bytes) -> None:
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | _SAFE_OPEN_FLAGS, 0o666), "ab") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def replace_with_link(path: Path, target: str) -> None:
    with _via_temporary_file(path) as temporary:
        temporary.symlink_to(target)


@contextmanager
def _via_temporary_file(path: Path) -> Iterator[Path]:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(TEMPORARY_PREFIX + secrets.token_hex(8))
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
    # The new name is durable only once its folder is, and not every system can flush a folder.
    with suppress(OSError):
        descriptor = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def add_gitignore(folder: Path) -> None:
    if not os.path.lexists(folder / ".gitignore"):
        replace(folder / ".gitignore", b"*\n")


@contextmanager
def locked(root: Path) -> Iterator[None]:
    """The workspace lock, which serialises writes, checkpoints and restores across threads and processes."""
    # Imported late, because filelock is slow to import and hooks load this module.
    from filelock import FileLock, Timeout

    state_folder = root / STATE_FOLDER
    if state_folder.is_symlink():
        raise InvalidError(f"{STATE_FOLDER} is a link; it must be a real folder of the workspace")
    lock = FileLock(state_folder / "folder.lock")
    with translate_errors(STATE_FOLDER):
        state_folder.mkdir(exist_ok=True)
        try:
            lock.acquire(timeout=_LOCK_TIMEOUT, poll_interval=0.01)
        except Timeout:
            raise UnavailableError(f"another run has kept the workspace locked for {_LOCK_TIMEOUT} s") from None
    try:
        with translate_errors(STATE_FOLDER):
            add_gitignore(state_folder)
        yield
    finally:
        lock.release()


@dataclass(frozen=True)
class Encoding:
    codec: str = "utf-8"
    has_bom: bool = False
    # Whether encoding the file's text gives back its bytes.
    is_exact: bool = True

    def encode(self, text: str) -> bytes:
        """The text in this encoding, or in UTF-8 if this one lacks one of its characters."""
        try:
            return (_BOM + text.removeprefix(_BOM) if self.has_bom else text).encode(self.codec)
        except UnicodeEncodeError:
            return text.encode()


def decode_file(data: bytes, path: object) -> tuple[str, Encoding]:
    """A file's text, with its line endings unchanged, and its encoding."""
    if not (codec := detect_encoding(data)):
        raise InvalidError(f"{quoted(path)} is {NOT_TEXT}")
    # These codecs hide the byte order mark, which must be written back as it was.
    if codec in ("utf-16", "utf-32"):
        codec += "-le" if data.startswith(_BOM.encode("utf-16-le")) else "-be"
    codec = codec.removesuffix("-sig")
    text = data.decode(codec, errors="replace")
    is_exact = text.encode(codec, errors="replace") == data
    return text.removeprefix(_BOM), Encoding(codec, text.startswith(_BOM), is_exact)
