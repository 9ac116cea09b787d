"""Opening what the user named: a file, a repository, a folder or an archive."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from erstwhile.errors import ErstwhileError, InvalidError, quoted, suggestion
from erstwhile.importers import archives, documents, formats, git, json_values, slack, tables
from erstwhile.importers.found import Found, Source, UnknownShapeError, passed_over, valid_unicode
from erstwhile.model.transfer import Skipped

_NOT_OURS = frozenset({"node_modules", "__pycache__", "site-packages"})
# In a folder, these formats choose files by name.
_SUFFIXES = {"text": documents.SUFFIXES, "jsonl": json_values.LINE_SUFFIXES, "csv": tables.SUFFIXES, "json": {".json"}}
_FAILURES = (ErstwhileError, OSError, ValueError)


class Opener:
    def __init__(self, format: str | None, is_document: Callable[[str], bool]) -> None:
        """`is_document` says whether the store holds a document under a key."""
        if format not in (None, *formats.FORMATS):
            raise InvalidError(f"format {quoted(format)} is unknown; {suggestion(format, formats.FORMATS)}")
        self._format = format
        self._is_document = is_document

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
                archives.check(source)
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
            yield from archives.unpack(source, folder)
            yield from self._folder(replace(source, path=folder, home=f"{source.home}!"), is_unpacked=True)

    def _folder(self, root: Source, is_unpacked: bool = False) -> Found:
        unreadable: list[OSError] = []
        any_read = False
        top = root.path.resolve()
        for path in _files(root.path, unreadable):
            inner = path.relative_to(root.path)
            home = f"{root.home}/{inner.as_posix()}" if is_unpacked else str(path.resolve())
            place = valid_unicode(str(Path(root.place, inner)))
            source = replace(root, path=path, place=place, home=home, shown=Path(top.name, inner).as_posix())
            if not path.resolve().is_relative_to(top):
                yield passed_over(place, "a link to outside the folder")
                continue
            try:
                read = self._member(source)
                any_read = True
                yield from read()
            except UnknownShapeError as error:
                yield passed_over(place, str(error).partition(":")[0])
            except _FAILURES as error:
                any_read = True
                yield Skipped(place=place, reason=valid_unicode(_reason(error)))
        yield from (Skipped(place=valid_unicode(str(error.filename)), reason=_reason(error)) for error in unreadable)
        if not any_read:
            kinds = f"{self._format} files" if self._format else "Markdown, text, HTML, PDF or known export"
            raise UnknownShapeError(f"{root.place} is not a git repository, and holds no {kinds}")

    def _member(self, source: Source) -> Callable[[], Found]:
        path, wanted = source.path, self._format
        if not path.is_file():
            raise UnknownShapeError("not a regular file")
        if path.name == "chat.html" and any(path.parent.glob("conversations*.json")):
            raise UnknownShapeError("a copy of the conversations beside it")
        if path.name in slack.LISTINGS and any(path.parent.glob("*/????-??-??.json")):
            raise UnknownShapeError("read only for the names in it")
        if path.suffix.lower() == ".zip" and wanted != "text":
            archives.check(source)
            return partial(self._archive, source)
        if wanted in _SUFFIXES and path.suffix.lower() in _SUFFIXES[wanted]:
            return formats.reader(source, wanted).read
        reader = None if wanted in _SUFFIXES else self._reader(source, None)
        # A file with no suffix, such as a Makefile, is a document only if the user names it.
        if reader is None or wanted not in (None, reader.format) or (reader.format == "text" and not path.suffix):
            raise UnknownShapeError(f"not {wanted}" if wanted else formats.UNKNOWN)
        return reader.read


def _files(root: Path, unreadable: list[OSError]) -> Iterator[Path]:
    for folder, folders, names in os.walk(root, onerror=unreadable.append):
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in _NOT_OURS)
        yield from (Path(folder, name) for name in sorted(names) if not name.startswith("."))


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
