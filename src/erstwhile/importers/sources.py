"""Choosing the reader for a path, and walking folders."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from erstwhile.errors import ErstwhileError, InvalidError, quoted, suggestion
from erstwhile.importers import documents, git, json_lines, task_data
from erstwhile.importers.found import Found
from erstwhile.model.transfer import Skipped
from erstwhile.model.validation import Limits

FORMATS = ("git", "text", "jsonl", "task-data")

_NOT_OURS = frozenset({"node_modules", "__pycache__", "site-packages"})
_KINDS = "Markdown, text or JSON Lines"


def open_source(path: Path, format: str | None, limits: Limits) -> Callable[[], Found]:
    """A function that reads the path. Whatever is wrong with the path itself is raised now, before any write."""
    if format not in (None, *FORMATS):
        raise InvalidError(f"format {quoted(format)} is unknown; {suggestion(format, FORMATS)}")
    if not path.exists():
        raise InvalidError(f"{path} does not exist")
    if format == "git" and not git.is_repository(path):
        raise InvalidError(f"{path} is not the top folder of a git repository")
    if path.is_dir():
        if format in (None, "git") and git.is_repository(path):
            return partial(git.read, path, limits)
        return partial(_folder, path, format, limits)
    if not path.is_file():
        raise InvalidError(f"{path} is not a regular file; to read a pipe, give - as the path")
    try:
        format = format or _by_suffix(path) or _by_content(path, limits)
    except OSError as error:
        raise InvalidError(f"{path}: {_reason(error)}") from None
    if format is None and path.suffix:
        raise InvalidError(f"{path} is not {_KINDS}; to read it as a document anyway, give the format text")
    return partial(_file, path, format or "text", limits)


def _by_suffix(path: Path) -> str | None:
    suffix = path.suffix.lower()
    return "text" if suffix in documents.SUFFIXES else "jsonl" if suffix in json_lines.SUFFIXES else None


def _by_content(path: Path, limits: Limits) -> str | None:
    return "jsonl" if json_lines.looks_like(path, limits) else "task-data" if task_data.looks_like(path) else None


def _reason(error: Exception) -> str:
    return (error.strerror if isinstance(error, OSError) else None) or str(error)


def _file(path: Path, format: str, limits: Limits, shown: str | None = None) -> Found:
    try:
        if format == "text":
            yield from documents.read(path, limits, shown)
        else:
            yield from (json_lines if format == "jsonl" else task_data).read(path, limits)
    except (ErstwhileError, OSError, ValueError) as error:
        if shown is None:
            kind = type(error) if isinstance(error, ErstwhileError) else InvalidError
            raise kind(f"{path}: {_reason(error)}") from None
        yield Skipped(place=str(path), reason=_reason(error))


def _folder(root: Path, wanted: str | None, limits: Limits) -> Found:
    unreadable: list[OSError] = []
    any_read = False
    for folder, folders, names in os.walk(root, onerror=unreadable.append):
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in _NOT_OURS)
        for path in (Path(folder, name) for name in sorted(names) if not name.startswith(".")):
            format = _by_suffix(path)
            if format is None or wanted not in (None, format) or not path.is_file():
                yield Skipped(place=str(path), reason=f"not {wanted or _KINDS}", malformed=False)
            elif not path.resolve().is_relative_to(root.resolve()):
                yield Skipped(place=str(path), reason="a link to outside the folder", malformed=False)
            else:
                any_read = True
                yield from _file(path, format, limits, Path(root.resolve().name, path.relative_to(root)).as_posix())
    yield from (Skipped(place=str(error.filename), reason=_reason(error)) for error in unreadable)
    if not any_read:
        raise InvalidError(f"{root} is not a git repository, and holds no {wanted or _KINDS} files")
