"""Telling a file's format from its content, and choosing its reader."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, Protocol

from erstwhile.errors import InvalidError
from erstwhile.importers import (
    chatgpt,
    claude_code,
    documents,
    episodes,
    exports,
    github,
    jira,
    json_values,
    mem0,
    openai_runs,
    otel,
    slack,
    tables,
    task_data,
)
from erstwhile.importers.base import Found, Records, Source, UnknownShapeError, passed_over
from erstwhile.text.decoding import decode


class _Shape(Protocol):
    def matches(self, value: object) -> bool: ...
    def read(self, source: Source, records: Callable[[], Records]) -> Found: ...


# In the order in which they are tried.
_SHAPES: dict[str, _Shape] = {
    "claude-code": claude_code,
    "openai": openai_runs,
    "jsonl": episodes,
    "chatgpt": chatgpt,
    "slack": slack,
    "otel": otel,
    "jira": jira,
    "github": github,
    "mem0": mem0,
}
_TABLES = {"jira": (jira.fits, jira.read_table), "csv": (episodes.fits, episodes.read_table)}
_DOCUMENTS = ("text", "html", "pdf")
FORMATS = ("git", *_DOCUMENTS, "json", "csv", "task-data", *_SHAPES)

_RECORDS_TO_JUDGE_BY = 100
_PAGE = re.compile(r"(?is)(?:<\?xml[^>]*>\s*|<!--.*?-->\s*)*+<(?:!doctype html|html)\b")
UNKNOWN = "not Markdown, text, HTML, PDF or a known export"


class Reader(NamedTuple):
    format: str
    read: Callable[[], Found]


def reader(source: Source, format: str | None = None) -> Reader:
    """Raises UnknownShapeError for a file that is in none of our formats, or not in the given one."""
    if format in _DOCUMENTS:
        return Reader(format, partial(documents.read, source, format))
    if format == "task-data":
        return Reader(format, partial(task_data.read, source))
    suffix = source.path.suffix.lower()
    with source.path.open("rb") as file:
        start = file.read(4096)
    if format is None and (start.startswith(b"%PDF-") or suffix == ".pdf"):
        return reader(source, "pdf")
    if format is None and suffix in documents.SUFFIXES - {".txt"}:
        return reader(source, "text")
    try:
        text = decode(start).lstrip()
    except ValueError:
        is_ours = suffix in documents.SUFFIXES | json_values.LINE_SUFFIXES | tables.SUFFIXES
        raise (InvalidError if is_ours else UnknownShapeError)(f"{UNKNOWN}: this is binary data") from None
    if not text and len(start) < 4096 and suffix not in ("", ".txt", *documents.HTML_SUFFIXES):
        raise UnknownShapeError("the file is empty")
    if format:
        is_table = format == "csv" or (format == "jira" and not text.startswith(("{", "[")))
        return _table(source, format) if is_table else _json(source, format)
    return _by_content(source, suffix, text)


def _by_content(source: Source, suffix: str, start: str) -> Reader:
    if suffix in documents.HTML_SUFFIXES or (_PAGE.match(start) and (suffix in ("", ".txt") or source.shown is None)):
        return reader(source, "html")
    if re.match(r'\{\s*["}]|\[\s*(?:[{\[\]"]|$)', start):
        try:
            return _json(source, None)
        except InvalidError:
            # Notes may open with a bracket. JSON with no suffix is still JSON.
            if suffix not in ("", ".txt", *tables.SUFFIXES) or (not suffix and re.match(r"\[?\s*\{", start)):
                raise
    if suffix in ("", ".txt", *tables.SUFFIXES) or source.shown is None:
        try:
            return _table(source, None)
        except (UnknownShapeError, ValueError):
            if suffix in tables.SUFFIXES:
                raise
    if suffix in ("", ".txt"):
        return reader(source, "text")
    if suffix in (".json", *json_values.LINE_SUFFIXES):
        return _json(source, None)
    raise UnknownShapeError(UNKNOWN)


def _table(source: Source, format: str | None) -> Reader:
    for name, (fits, read) in _TABLES.items():
        header = tables.find_header(source, fits) if format in (None, "csv", name) else None
        if header and (format or source.path.suffix.lower() in tables.SUFFIXES or _is_plainly_a_table(source, header)):
            return Reader(name, partial(read, source, partial(tables.rows, source, header)))
    raise UnknownShapeError(f'{UNKNOWN}: a CSV file needs a "content" column, or Jira\'s "Issue key" and "Summary"')


def _is_plainly_a_table(source: Source, header: tables.Header) -> bool:
    """Prose can hold the word "content" between two commas."""
    rows = [row for _, row in islice(tables.rows(source, header), 5)]
    is_regular = all(isinstance(row, list) and len(row) == len(header.titles) for row in rows)
    is_named = {"timestamp", "author", "type", "issuekey"} & set(map(tables.column, header.titles))
    return bool(rows and is_regular and is_named and header.delimiter != "|")


def _json(source: Source, format: str | None) -> Reader:
    records = partial(_records, source)
    named: list[str | None] = []
    damage = None
    for place, value in islice(records(), _RECORDS_TO_JUDGE_BY):
        if isinstance(value, InvalidError):
            damage = damage or InvalidError(f"{place}: {value}")
            continue
        if exports.matches(value) and not any(named):
            return Reader("jsonl", partial(exports.read, source))
        named.append(_shape_of(value))
        # Lines with a role are a run's only if none of them is an episode.
        if named[-1] and not openai_runs.is_message(value):
            break
    found = next(filter(None, reversed(named)), None)
    if format == "jsonl" and found not in ("jsonl", "openai") and not damage:
        raise UnknownShapeError('expected an export, or one JSON object a line, each with a "content" field')
    if name := (format if found and format in _SHAPES else found):
        return Reader(name, partial(_SHAPES[name].read, source, records))
    if format is None and task_data.looks_like(source.path):
        return reader(source, "task-data")
    if damage and not named:
        raise damage if format or _should_be_json(source) else UnknownShapeError(UNKNOWN)
    if not named:
        return Reader("json", lambda: iter([passed_over(source.place, "it lists nothing")]))
    raise UnknownShapeError(f'{UNKNOWN}: its JSON has an unknown shape, and an episode needs a "content" field')


def _should_be_json(source: Source) -> bool:
    suffix = source.path.suffix.lower()
    if source.shown and suffix not in json_values.LINE_SUFFIXES:
        # A project's settings are often JSON with comments, and no reason to fail its folder. Exports are lists.
        with source.path.open("rb") as file:
            return suffix == ".json" and decode(file.read(4096)).lstrip().startswith("[")
    return suffix in ("", ".json", *json_values.LINE_SUFFIXES)


def _shape_of(value: object) -> str | None:
    return next((name for name, shape in _SHAPES.items() if shape.matches(value)), None)


def _records(source: Source) -> Iterator[tuple[str, Any]]:
    is_in_lines = False
    for place, value in json_values.values(source):
        # Among lines of episodes, a line that is a list is a mistake, not a page.
        yield from [(place, value)] if is_in_lines else _unwrapped(place, value)
        is_in_lines = is_in_lines or episodes.matches(value)


def _unwrapped(place: str, value: Any, depth: int = 0) -> Iterator[tuple[str, Any]]:
    """The records in a page of results, or the value itself if it is one."""
    if depth < 4 and isinstance(value, dict | list) and not _shape_of(value) and not exports.matches(value):
        if isinstance(value, list):
            for number, one in enumerate(value, 1):
                yield from _unwrapped(f"{place}, item {number}", one, depth + 1)
            return
        for name in (*json_values.LISTS, "trace"):
            if isinstance(value.get(name), dict | list):
                yield from _unwrapped(place, value[name], depth + 1)
                return
    yield place, value
