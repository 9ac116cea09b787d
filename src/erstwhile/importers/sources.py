"""Opening what the user named: a file, a repository, a folder or an archive."""

import shutil
import stat
import tempfile
import time
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from os import utime
from pathlib import Path, PureWindowsPath

from erstwhile.errors import ErstwhileError, InvalidError, TooLargeError, quoted, suggestion
from erstwhile.filesystem.ignore_rules import Patterns, repository_root
from erstwhile.filesystem.permissions import has_private_name
from erstwhile.importers import documents, folders, formats, git, json_values, slack, tables
from erstwhile.importers.base import Found, Source, UnknownShapeError, passed_over, valid_unicode
from erstwhile.importers.stored_files import archive_root
from erstwhile.types.transfer import Skipped

# Exports shrink by 5 to 30 times, and deflate's best is about 1,000.
_MOST_EXPANSION = 200
_ALWAYS_ALLOWED = 64 << 20
_MOST_MEMBERS = 500_000
_MEDIA = frozenset({".png", ".jpg", ".jpeg", ".gif", ".webp", ".wav", ".mp3", ".mp4", ".mov", ".webm", ".dat"})
# Python can't bound what one read of bzip2 or LZMA expands to.
_BOUNDED = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)


def check(source: Source) -> None:
    """Refuses an archive by its listing. `zipfile` never reads more of a member than the listing declares."""
    try:
        with zipfile.ZipFile(source.path) as archive:
            members = archive.infolist()
    except (zipfile.BadZipFile, NotImplementedError) as error:
        raise InvalidError(f"the archive is damaged or cut short ({error})") from None
    if any(member.filename in ("[Content_Types].xml", "mimetype") for member in members):
        raise InvalidError("an office document can't be read; save it as CSV, HTML or PDF")
    size = sum(member.file_size for member in members)
    most = max(_ALWAYS_ALLOWED, _MOST_EXPANSION * source.path.stat().st_size)
    if size > most or len(members) > _MOST_MEMBERS:
        raise TooLargeError(
            f"the archive would expand to {size:,} bytes in {len(members):,} files, past the limit of {most:,} bytes "
            f"or {_MOST_MEMBERS:,} files; if you trust it, unpack it and import the folder"
        )


def unpack(source: Source, folder: Path) -> Iterator[Skipped]:
    with zipfile.ZipFile(source.path) as archive:
        for member in (member for member in archive.infolist() if not member.filename.endswith("/")):
            place, name = valid_unicode(f"{source.place}/{_name(member)}"), PureWindowsPath(_name(member))
            if name.anchor or not name.parts or any(not part.strip(". ") for part in name.parts):
                yield Skipped(place=place, reason="its path leads out of the archive")
            elif stat.S_ISLNK(member.external_attr >> 16):
                yield passed_over(place, "a link")
            elif name.suffix.lower() == ".zip":
                yield passed_over(place, "an archive inside an archive; unpack the outer one first")
            elif name.suffix.lower() in _MEDIA:
                yield passed_over(place, "a picture, sound or video")
            elif _is_needed(name) and (problem := _copy(archive, member, folder, folder.joinpath(*name.parts))):
                yield Skipped(place=place, reason=problem)


def _is_needed(name: PureWindowsPath) -> bool:
    parts = name.parts[:-1] if name.name == ".gitignore" else name.parts
    return not any(part.startswith(".") or part == "__MACOSX" for part in parts)


def _name(member: zipfile.ZipInfo) -> str:
    """Many programs write names in UTF-8 without the flag that says so."""
    with suppress(UnicodeError):
        return member.filename if member.flag_bits & 0x800 else member.filename.encode("cp437").decode()
    return member.filename


def _copy(archive: zipfile.ZipFile, member: zipfile.ZipInfo, folder: Path, target: Path) -> str | None:
    if not target.resolve().is_relative_to(folder.resolve()):
        return "its path leads out of the archive"
    if member.flag_bits & 1 or member.compress_type not in _BOUNDED:
        return "it is encrypted, or compressed in an unusual way; unpack the archive first"
    if member.file_size > shutil.disk_usage(folder).free // 2:
        return "there is no room for it in the temporary folder (TMPDIR)"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with archive.open(member) as packed, target.open("wb") as file:
            shutil.copyfileobj(packed, file)
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, NotImplementedError) as error:
        with suppress(OSError):
            target.unlink()
        return f"it can't be unpacked ({getattr(error, 'strerror', None) or error})"
    with suppress(OverflowError, ValueError):
        utime(target, (time.mktime((*member.date_time, 0, 0, -1)),) * 2)
    return None


_CREDENTIALS = "a private key or environment file"
_NOT_PROSE = "data or settings, not prose; name the file to import it"
# In a folder, these formats choose files by name.
_SUFFIXES = {"text": documents.SUFFIXES, "jsonl": json_values.LINE_SUFFIXES, "csv": tables.SUFFIXES, "json": {".json"}}
_FAILURES = (ErstwhileError, OSError, ValueError)


class Opener:
    def __init__(self, format: str | None, exclude: Iterable[str], is_document: Callable[[str], bool]) -> None:
        """`is_document` says whether the store holds a document under a key."""
        if format not in (None, *formats.FORMATS):
            raise InvalidError(f"format {quoted(format)} is unknown; {suggestion(format, formats.FORMATS)}")
        self._format = format
        self._exclude = Patterns(exclude)
        self._is_document = is_document
        # How many files and folders the ignore rules and `exclude` have left out so far.
        self.ignored = 0

    def open(self, source: Source) -> Callable[[], Found]:
        """A function that reads the path. Whatever is wrong with the path itself is raised now, before any write."""
        path = source.path
        if not path.exists():
            raise InvalidError(f"{path} does not exist")
        if self._format == "git" and not git.is_repository(path):
            raise InvalidError(f"{path} is not the top folder of a git repository")
        if path.is_dir():
            if self._format in (None, "git") and git.is_repository(path):
                return partial(git.read, path)
            return partial(self._folder, source)
        if not path.is_file():
            raise InvalidError(f"{path} is not a regular file; to read a pipe, give - as the path")
        with _naming(source):
            with path.open("rb") as file:
                is_archive = file.read(4) in (b"PK\3\4", b"PK\5\6")
            if is_archive:
                check(source)
                return partial(self._archive, source)
            return partial(_named_file, source, self._reader(source, self._format))

    def _reader(self, source: Source, format: str | None) -> formats.Reader:
        reader = formats.reader(source, format)
        # A file that is already in the store as a document would be doubled if it were now read as an export.
        may_be_text = format is None and source.path.suffix.lower() in ("", ".txt")
        if may_be_text and reader.format not in ("text", "html", "pdf") and self._is_document(documents.key_of(source)):
            return formats.reader(source, "text")
        return reader

    def _archive(self, source: Source) -> Found:
        with tempfile.TemporaryDirectory(prefix="erstwhile-") as temporary:
            # Readers look at a file's folder and the one above, so both are ours.
            folder = Path(temporary, source.path.stem.strip(". ") or "archive")
            folder.mkdir()
            yield from unpack(source, folder)
            yield from self._folder(replace(source, path=folder, home=f"{source.home}!"), is_unpacked=True)

    def _folder(self, root: Source, is_unpacked: bool = False) -> Found:
        top = root.path.resolve()
        # A repository with no documents, or a folder whose files are all left out on purpose, is not a mistake.
        is_usable = not is_unpacked and repository_root(top) is not None
        for entry in folders.entries(top, self._exclude, is_unpacked):
            place = valid_unicode(str(Path(root.place, entry.name)))
            if entry.left_out:
                is_ignored = entry.left_out in (folders.IGNORED, folders.EXCLUDED)
                is_usable |= is_ignored
                self.ignored += is_ignored
                yield Skipped(place=place, reason=entry.left_out, malformed=entry.unreadable)
                continue
            path = root.path / entry.name
            home = f"{root.home}/{entry.name}" if is_unpacked else str(path.resolve())
            source = replace(root, path=path, place=place, home=home, shown=Path(top.name, entry.name).as_posix())
            try:
                read = self._member(source)
                is_usable = True
                yield from read()
            except UnknownShapeError as error:
                yield passed_over(place, str(error).partition(":")[0])
            except _FAILURES as error:
                is_usable = True
                yield Skipped(place=place, reason=valid_unicode(_reason(error)))
        if not is_usable:
            kinds = f"{self._format} files" if self._format else "Markdown, text, HTML, PDF or known export"
            raise UnknownShapeError(f"{root.place} is not a git repository, and holds no {kinds}")

    def _member(self, source: Source) -> Callable[[], Found]:
        path, wanted = source.path, self._format
        if not path.is_file():
            raise UnknownShapeError("not a regular file")
        if has_private_name(path.name) and path.suffix.lower() not in documents.SUFFIXES:
            raise UnknownShapeError(_CREDENTIALS)
        if path.name == "chat.html" and any(path.parent.glob("conversations*.json")):
            raise UnknownShapeError("a copy of the conversations beside it")
        if path.name in slack.LISTINGS and any(path.parent.glob("*/????-??-??.json")):
            raise UnknownShapeError("read only for the names in it")
        if path.suffix.lower() == ".zip" and wanted != "text":
            check(source)
            return partial(self._archive, source)
        if wanted in _SUFFIXES and path.suffix.lower() not in _SUFFIXES[wanted]:
            raise UnknownShapeError(f"not {wanted}")
        if path.suffix.lower() == ".txt" and _in_repository(source) and folders.read_sample(path) is None:
            raise UnknownShapeError(_NOT_PROSE)
        reader = formats.reader(source, wanted) if wanted in _SUFFIXES else self._reader(source, None)
        # A file with no suffix, such as a Makefile, is a document only if the user names it.
        if wanted not in (None, *_SUFFIXES, reader.format) or (reader.format == "text" and not path.suffix):
            raise UnknownShapeError(f"not {wanted}" if wanted else formats.UNKNOWN)
        if reader.format == "text":
            self._screen(source)
        return reader.read

    def _screen(self, source: Source) -> None:
        """Raises UnknownShapeError for a folder's text file that is not a document."""
        text = folders.read_sample(source.path) or ""
        if folders.is_credentials(source.path, text):
            raise UnknownShapeError(_CREDENTIALS)
        if source.path.suffix.lower() != ".txt":
            return
        # Among source code, `.txt` is also the suffix of word lists and fixtures. Elsewhere a list is someone's note.
        is_data = folders.is_tool_input(source.path, text) or (
            _in_repository(source) and folders.is_project_data(Path(source.shown or ""), text)
        )
        # A file that is already stored is kept up to date.
        if is_data and not self._is_document(documents.key_of(source)):
            raise UnknownShapeError(_NOT_PROSE)


def _in_repository(source: Source) -> bool:
    return archive_root(Path(source.home)) is None and repository_root(Path(source.home)) is not None


def _named_file(source: Source, reader: formats.Reader) -> Found:
    with _naming(source):
        yield from reader.read()


@contextmanager
def _naming(source: Source) -> Iterator[None]:
    try:
        yield
    except _FAILURES as error:
        reason = _reason(error)
        if isinstance(error, UnknownShapeError):
            reason += "; to read it as a document anyway, give the format text"
        kind = type(error) if isinstance(error, ErstwhileError) else InvalidError
        raise kind(reason if reason.startswith(source.place) else f"{source.place}: {reason}") from None


def _reason(error: Exception) -> str:
    return (error.strerror if isinstance(error, OSError) else None) or str(error)
