"""Opening what the user named: a file, a repository, a folder or an archive."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from erstwhile.errors import ErstwhileError, InvalidError, quoted, suggestion
from erstwhile.folder.ignoring import repository_root
from erstwhile.folder.patterns import Patterns
from erstwhile.folder.private_files import has_private_name
from erstwhile.importers import archives, documents, formats, git, json_values, screening, slack, tables, traversal
from erstwhile.importers.found import Found, Source, UnknownShapeError, passed_over, valid_unicode
from erstwhile.importers.repositories import archive_root
from erstwhile.model.transfer import Skipped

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
        top = root.path.resolve()
        # A repository with no documents, or a folder whose files are all left out on purpose, is not a mistake.
        is_usable = not is_unpacked and repository_root(top) is not None
        for entry in traversal.entries(top, self._exclude, is_unpacked):
            place = valid_unicode(str(Path(root.place, entry.name)))
            if entry.left_out:
                is_ignored = entry.left_out in (traversal.IGNORED, traversal.EXCLUDED)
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
            archives.check(source)
            return partial(self._archive, source)
        if wanted in _SUFFIXES and path.suffix.lower() not in _SUFFIXES[wanted]:
            raise UnknownShapeError(f"not {wanted}")
        if path.suffix.lower() == ".txt" and _in_repository(source) and screening.read_sample(path) is None:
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
        text = screening.read_sample(source.path) or ""
        if screening.is_credentials(source.path, text):
            raise UnknownShapeError(_CREDENTIALS)
        if source.path.suffix.lower() != ".txt":
            return
        # Among source code, `.txt` is also the suffix of word lists and fixtures. Elsewhere a list is someone's note.
        is_data = screening.is_tool_input(source.path, text) or (
            _in_repository(source) and screening.is_project_data(Path(source.shown or ""), text)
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
