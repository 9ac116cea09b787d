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
from functools import cache, partial
from os import utime
from pathlib import Path, PureWindowsPath

from erstwhile.errors import ErstwhileError, InvalidError, TooLargeError, quoted, suggestion
from erstwhile.filesystem.ignore_rules import Patterns, repository_root
from erstwhile.filesystem.permissions import has_private_name
from erstwhile.importers import (
    chatgpt,
    claude_ai,
    documents,
    folders,
    formats,
    git,
    json_values,
    otel,
    slack,
    tables,
    third_party,
)
from erstwhile.importers.base import (
    AmbiguousFileError,
    Item,
    Items,
    Source,
    UnknownFormatError,
    ignored_entry,
    valid_unicode,
)
from erstwhile.importers.retirement import ReadFolder
from erstwhile.importers.settled import encoding_metadata
from erstwhile.importers.statuses import StatusWords
from erstwhile.importers.stored_files import StoredFiles, archive_root
from erstwhile.importers.suffixes import HTML_SUFFIXES, TEXT_SUFFIXES
from erstwhile.text.decoding import NOT_TEXT, UNICODE, detect_encoding, is_valid
from erstwhile.types.transfer import Skipped

# Exports shrink by 5 to 30 times, and deflate's best is about 1,000.
_MAX_EXPANSION_RATIO = 200
_ALWAYS_ALLOWED_BYTES = 64 << 20
_MAX_MEMBERS = 500_000
_MEDIA_SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".gif", ".webp", ".wav", ".mp3", ".mp4", ".mov", ".webm", ".dat"})
# Python can't bound what one read of bzip2 or LZMA expands to.
_SAFE_COMPRESSIONS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)

_CREDENTIALS = "a private key or environment file"
_NOT_PROSE = "data or settings, not prose; name the file to import it"
# In a folder, these formats choose files by name.
_SUFFIXES = {"text": TEXT_SUFFIXES, "jsonl": json_values.LINE_SUFFIXES, "csv": tables.SUFFIXES, "json": {".json"}}
_DOCUMENT_SUFFIXES = {"text": TEXT_SUFFIXES, "html": HTML_SUFFIXES, "pdf": {".pdf"}}
_ENCODING_NAMES = {
    "cp1252": "Windows-1252 (cp1252)",
    "cp1251": "Windows-1251 (cp1251)",
    "cp932": "Shift JIS (cp932)",
    "gb18030": "GBK (gb18030)",
    "cp949": "EUC-KR (cp949)",
    "big5hkscs": "Big5 (big5hkscs)",
}
_WITH_USERS = ("openai", "otel", "mem0", "claude-ai")
_ROWS = ("jsonl", "csv")
_THIRD_PARTY = (third_party.VENDORED, third_party.GENERATED)
_READ_ERRORS = (ErstwhileError, OSError, ValueError)


def _check_archive(source: Source) -> None:
    """Validates an archive's listing. `zipfile` never reads more of a member than the listing declares."""
    try:
        with zipfile.ZipFile(source.path) as archive:
            members = archive.infolist()
    except (zipfile.BadZipFile, NotImplementedError) as error:
        raise InvalidError(f"the archive is damaged or cut short ({error})") from None
    if any(member.filename in ("[Content_Types].xml", "mimetype") for member in members):
        raise InvalidError("an office document can't be read; save it as CSV, HTML or PDF")
    size = sum(member.file_size for member in members)
    max_size = max(_ALWAYS_ALLOWED_BYTES, _MAX_EXPANSION_RATIO * source.path.stat().st_size)
    if size > max_size or len(members) > _MAX_MEMBERS:
        raise TooLargeError(
            f"the archive would expand to {size:,} bytes in {len(members):,} files, past the limit of "
            f"{max_size:,} bytes or {_MAX_MEMBERS:,} files; if you trust it, unpack it and import the folder"
        )


def _unpack(source: Source, folder: Path) -> Iterator[Skipped]:
    with zipfile.ZipFile(source.path) as archive:
        for member in (member for member in archive.infolist() if not member.filename.endswith("/")):
            place, name = valid_unicode(f"{source.place}/{_member_name(member)}"), PureWindowsPath(_member_name(member))
            if name.anchor or not name.parts or any(not part.strip(". ") for part in name.parts):
                yield Skipped(place=place, reason="its path leads out of the archive")
            elif stat.S_ISLNK(member.external_attr >> 16):
                yield ignored_entry(place, "a link")
            elif name.suffix.lower() == ".zip":
                yield ignored_entry(place, "an archive inside an archive; unpack the outer one first")
            elif name.suffix.lower() in _MEDIA_SUFFIXES:
                yield ignored_entry(place, "a picture, sound or video")
            elif _is_needed(name) and (problem := _extract(archive, member, folder, folder.joinpath(*name.parts))):
                yield Skipped(place=place, reason=problem)


def _is_needed(name: PureWindowsPath) -> bool:
    parts = name.parts[:-1] if name.name == ".gitignore" else name.parts
    return not any(part.startswith(".") or part == "__MACOSX" for part in parts)


def _member_name(member: zipfile.ZipInfo) -> str:
    """Many programs write names in UTF-8 without the flag that says so."""
    if member.flag_bits & 0x800:
        return member.filename
    name = member.filename.encode("cp437", errors="replace")
    return name.decode(detect_encoding(name, ("ascii", "utf-8")) or "cp437", errors="replace")


def _extract(archive: zipfile.ZipFile, member: zipfile.ZipInfo, folder: Path, target: Path) -> str | None:
    if not target.resolve().is_relative_to(folder.resolve()):
        return "its path leads out of the archive"
    if member.flag_bits & 1 or member.compress_type not in _SAFE_COMPRESSIONS:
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


class SourceOpener:
    def __init__(self, format: str | None, exclude: Iterable[str], stored: StoredFiles, statuses: StatusWords) -> None:
        format = formats.ALIASES.get(format or "", format)
        if format not in (None, *formats.FORMATS):
            raise InvalidError(f"format {quoted(format)} is unknown; {suggestion(format, formats.FORMATS)}")
        self._format = format
        self._exclude = Patterns(exclude)
        self._stored = stored
        self._statuses = statuses
        self.read_folders: list[ReadFolder] = []
        # How many files and folders the ignore rules and `exclude` have left out so far.
        self.ignored = 0
        self._traces = otel.Traces()
        self._trace_files: list[tuple[Source, Items]] = []

    def close(self) -> None:
        self._traces.close()

    def open(self, source: Source) -> Callable[[], Items]:
        """A function that reads the path. Any problem with the path itself is raised now, before any write."""
        path, source = source.path, replace(source, spool_spans=self._traces.add)
        if not path.exists():
            raise InvalidError(f"{path} does not exist")
        if self._format == "git" and not git.is_repository(path):
            raise InvalidError(f"{path} is not the top folder of a git repository")
        if path.is_dir():
            if self._format in (None, "git") and git.is_repository(path):
                return partial(git.read, source)
            return partial(self._read_folder, source)
        if not path.is_file():
            raise InvalidError(f"{path} is not a regular file; to read a pipe, give - as the path")
        with _errors_with_location(source):
            with path.open("rb") as file:
                is_archive = file.read(4) in (b"PK\3\4", b"PK\5\6")
            if is_archive:
                _check_archive(source)
                return partial(self._read_archive, source)
            return partial(
                _read_named_file, source, partial(self._read_file, source, self._reader(source, self._format))
            )

    def read_traces(self) -> Items:
        """The traces of all the files. They come last, because any file may name a trace's user."""
        for source, items in self._trace_files:
            if source.relative_path is None:
                yield from _read_named_file(source, partial(iter, items))
                continue
            try:
                yield from items
            except _READ_ERRORS as error:
                yield Skipped(place=source.place, reason=valid_unicode(_reason(error)))

    def _read_file(self, source: Source, reader: formats.Reader) -> Items:
        """A reader's output, with notices of what was guessed about the file's encoding and statuses."""
        codec = None if reader.format == "pdf" else source.codec
        is_legacy = codec is not None and source.detected_codec not in UNICODE
        if codec and is_legacy:
            _note_encoding(source, codec)
        given = encoding_metadata(source.path, source.codec) if is_legacy and source.given_codec else None
        usable = [*source.columns] if reader.format in _ROWS else ["scope"] * (reader.format in _WITH_USERS)
        if source.relative_path is None and (unused := [field for field in source.columns if field not in usable]):
            source.notify(f"it was read as {reader.format}, for which --column {', '.join(unused)} has no effect")
        advice = f"if it is not in {codec}, {source.encoding_advice}"
        # A file may also hold the replacement character itself.
        is_damaged = cache(lambda: not is_valid(source.path, source.codec))

        def checked(items: Items) -> Items:
            needs_sample = is_legacy and not source.given_codec
            for item in items:
                if not isinstance(item, Item):
                    yield item
                    continue
                # A document is replaced by its correct reading, but a row would be stored twice.
                if reader.format in _ROWS and "\ufffd" in str(item.fields) and is_damaged():
                    reason = f"it has bytes that could not be decoded; repair the file or, {advice}"
                    yield Skipped(place=valid_unicode(item.place), reason=reason)
                    continue
                if codec and any("\ufffd" in str(item.fields.get(name)) for name in ("content", "author")):
                    source.notify(f"it has characters that could not be decoded (\ufffd); {advice}")
                if is_legacy and not str(item.fields).isascii():
                    if given and isinstance(metadata := item.fields.get("metadata", {}), dict):
                        item = replace(item, fields=item.fields | {"metadata": metadata | given})
                    item, needs_sample = replace(item, shows_encoding=needs_sample), False
                self._traces.users.has_users |= bool(item.fields.get("scope"))
                yield self._statuses.settle(item, source)

        yield from checked(reader.read())
        if reader.format == "otel":
            self._trace_files.append((source, checked(self._traces.take(source))))

    def _reader(self, source: Source, format: str | None) -> formats.Reader:
        # A file that is already in the store as a document would be duplicated if it were now read as an export.
        def is_stored_text() -> bool:
            may_be_text = format is None and source.path.suffix.lower() in ("", ".txt")
            return may_be_text and self._stored.contains(documents.document_key(source))

        try:
            reader = formats.choose_reader(source, format)
        except AmbiguousFileError:
            if not is_stored_text():
                raise
        else:
            if reader.format in ("text", "html", "pdf") or not is_stored_text():
                return reader
        return formats.choose_reader(source, "text")

    def _read_archive(self, source: Source) -> Items:
        with tempfile.TemporaryDirectory(prefix="erstwhile-") as temporary:
            # Readers look at a file's folder and the one above, so both must be inside the temporary folder.
            folder = Path(temporary, source.path.stem.strip(". ") or "archive")
            folder.mkdir()
            yield from _unpack(source, folder)
            yield from self._read_folder(replace(source, path=folder, origin=f"{source.origin}!"), is_unpacked=True)

    def _read_folder(self, root: Source, is_unpacked: bool = False) -> Items:
        folder_path = root.path.resolve()
        # A repository with no documents, or a folder whose files are all left out on purpose, is not a mistake.
        is_usable = not is_unpacked and repository_root(folder_path) is not None
        suffixes = _DOCUMENT_SUFFIXES.get(self._format, ()) if self._format else None
        folder = ReadFolder(root, self._exclude, suffixes)
        for entry in folders.entries(folder_path, self._exclude, is_unpacked):
            place = valid_unicode(str(Path(root.place, entry.name)))
            if entry.skip_reason:
                is_ignored = entry.skip_reason in (folders.IGNORED, folders.EXCLUDED)
                is_usable |= is_ignored
                self.ignored += is_ignored
                if entry.skip_reason in _THIRD_PARTY:
                    folder.third_party.add(entry.name.removesuffix("/"))
                yield Skipped(place=place, reason=entry.skip_reason, malformed=entry.unreadable)
                continue
            path = root.path / entry.name
            origin = f"{root.origin}/{entry.name}" if is_unpacked else str(path.resolve())
            source = replace(
                root, path=path, place=place, origin=origin, relative_path=Path(folder_path.name, entry.name).as_posix()
            )
            try:
                read = self._open_member(source)
                is_usable = True
                yield from read()
            except UnknownFormatError as error:
                if str(error) in _THIRD_PARTY:
                    folder.third_party.add(entry.name)
                yield ignored_entry(place, str(error).partition(":")[0])
            except _READ_ERRORS as error:
                is_usable = True
                yield Skipped(place=place, reason=valid_unicode(_reason(error)))
        if not is_unpacked:
            self.read_folders.append(folder)
        # A folder from which the last document has been deleted is not a mistake either.
        if not (is_usable or folder.third_party or (suffixes != () and self._stored.below(folder_path))):
            kinds = f"{self._format} files" if self._format else "Markdown, text, HTML, PDF or known export"
            raise UnknownFormatError(f"{root.place} is not a git repository, and holds no {kinds}")

    def _open_member(self, source: Source) -> Callable[[], Items]:
        path, format = source.path, self._format
        if not path.is_file():
            raise UnknownFormatError("not a regular file")
        if has_private_name(path.name) and path.suffix.lower() not in TEXT_SUFFIXES:
            raise UnknownFormatError(_CREDENTIALS)
        if path.name == "chat.html" and any(path.parent.glob("conversations*.json")):
            raise UnknownFormatError("a copy of the conversations beside it")
        if path.name in chatgpt.COMPANIONS and any(path.parent.glob("conversations*.json")):
            raise UnknownFormatError("an export's feedback or settings")
        if path.name in claude_ai.COMPANIONS and any(path.parent.glob("conversations*.json")):
            raise UnknownFormatError("an export's account details, which are not stored")
        if path.name in slack.LISTINGS and any(path.parent.glob("*/????-??-??.json")):
            raise UnknownFormatError("read only for the names in it")
        if path.suffix.lower() == ".zip" and format != "text":
            _check_archive(source)
            return partial(self._read_archive, source)
        if format in _SUFFIXES and path.suffix.lower() not in _SUFFIXES[format]:
            raise UnknownFormatError(f"not {format}")
        if path.suffix.lower() == ".txt" and _in_repository(source) and folders.read_sample(source) is None:
            raise UnknownFormatError(f"{NOT_TEXT}; if it is text, {source.encoding_advice}")
        reader = formats.choose_reader(source, format) if format in _SUFFIXES else self._reader(source, None)
        # A file with no suffix, such as a Makefile, is a document only if the user names it.
        if format not in (None, *_SUFFIXES, reader.format) or (reader.format == "text" and not path.suffix):
            raise UnknownFormatError(f"not {format}" if format else formats.UNKNOWN)
        if reader.format in ("text", "html") and third_party.is_generated(folders.read_sample(source) or ""):
            raise UnknownFormatError(third_party.GENERATED)
        if reader.format == "text":
            self._check_is_document(source)
        return partial(self._read_file, source, reader)

    def _check_is_document(self, source: Source) -> None:
        """Raises UnknownFormatError for a folder's text file that is not a document."""
        text = folders.read_sample(source) or ""
        if folders.is_credentials(source.path, text):
            raise UnknownFormatError(_CREDENTIALS)
        if source.path.suffix.lower() != ".txt":
            return
        # Among source code, `.txt` is also the suffix of word lists and fixtures. Elsewhere a list is someone's note.
        is_data = folders.is_tool_input(source.path, text) or (
            _in_repository(source) and folders.is_project_data(Path(source.relative_path or ""), text)
        )
        # A file that is already stored is kept up to date.
        if is_data and not self._stored.contains(documents.document_key(source)):
            raise UnknownFormatError(_NOT_PROSE)


def _note_encoding(source: Source, codec: str) -> None:
    """Reports a legacy encoding that was guessed, or that a folder's encoding put in the place of a readable one."""
    name, detected = _ENCODING_NAMES.get(codec, codec), source.detected_codec
    if not source.given_codec:
        source.notify(f"it was read as {name}; if that is wrong, {source.encoding_advice}")
    elif source.relative_path and codec == source.encoding and detected not in (None, codec):
        source.notify(
            f"it was read as {name}, which was given for its folder, but it looks like "
            f"{_ENCODING_NAMES.get(detected or '', detected)}; if that is right, {source.encoding_advice} {detected}"
        )


def _in_repository(source: Source) -> bool:
    return archive_root(Path(source.origin)) is None and repository_root(Path(source.origin)) is not None


def _read_named_file(source: Source, read: Callable[[], Items]) -> Items:
    with _errors_with_location(source):
        yield from read()


@contextmanager
def _errors_with_location(source: Source) -> Iterator[None]:
    try:
        yield
    except _READ_ERRORS as error:
        reason = _reason(error)
        if isinstance(error, UnknownFormatError):
            reason += "; to read it as a document anyway, give the format text"
        kind = type(error) if isinstance(error, ErstwhileError) else InvalidError
        raise kind(reason if reason.startswith(source.place) else f"{source.place}: {reason}") from None


def _reason(error: Exception) -> str:
    return (error.strerror if isinstance(error, OSError) else None) or str(error)
