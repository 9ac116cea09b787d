"""Detecting a file's format from its content, and choosing its reader."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, Protocol

from erstwhile.errors import InvalidError
from erstwhile.importers import (
    chatgpt,
    claude_code,
    codex,
    cursor,
    documents,
    episodes,
    exports,
    gemini,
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
from erstwhile.importers.base import Items, Records, Source, UnknownFormatError, ignored_entry
from erstwhile.importers.provenance import HTML_SUFFIXES, TEXT_SUFFIXES
from erstwhile.text.decoding import decode


class _JsonFormat(Protocol):
    def matches(self, value: object) -> bool: ...
    def read(self, source: Source, records: Callable[[], Records]) -> Items: ...


# In the order in which they are tried.
_JSON_FORMATS: dict[str, _JsonFormat] = {
    "claude-code": claude_code,
    "codex": codex,
    "gemini": gemini,
    "cursor": cursor,
    "openai": openai_runs,
    "jsonl": episodes,
    "chatgpt": chatgpt,
    "slack": slack,
    "otel": otel,
    "jira": jira,
    "github": github,
    "mem0": mem0,
}
_TABLE_FORMATS = {"jira": (jira.matches_header, jira.read_table), "csv": (episodes.matches_header, episodes.read_table)}
_DOCUMENT_FORMATS = ("text", "html", "pdf")
FORMATS = ("git", *_DOCUMENT_FORMATS, "json", "csv", "task-data", *_JSON_FORMATS)

_SAMPLE_RECORDS = 100
_HTML_START = re.compile(r"(?is)(?:<\?xml[^>]*>\s*|<!--.*?-->\s*)*+<(?:!doctype html|html)\b")
UNKNOWN = "not Markdown, text, HTML, PDF or a known export"


class Reader(NamedTuple):
    format: str
    read: Callable[[], Items]


def choose_reader(source: Source, format: str | None = None) -> Reader:
    """Raises UnknownFormatError for a file that is in no supported format, or not in the given format."""
    if format in _DOCUMENT_FORMATS:
        return Reader(format, partial(documents.read, source, format))
    if format == "task-data":
        return Reader(format, partial(task_data.read, source))
    suffix = source.path.suffix.lower()
    with source.path.open("rb") as file:
        start = file.read(4096)
    if format is None and (start.startswith(b"%PDF-") or suffix == ".pdf"):
        return choose_reader(source, "pdf")
    if format is None and suffix in TEXT_SUFFIXES - {".txt"}:
        return choose_reader(source, "text")
    try:
        text = decode(start).lstrip()
    except ValueError:
        has_known_suffix = suffix in TEXT_SUFFIXES | json_values.LINE_SUFFIXES | tables.SUFFIXES
        raise (InvalidError if has_known_suffix else UnknownFormatError)(f"{UNKNOWN}: this is binary data") from None
    if not text and len(start) < 4096 and suffix not in ("", ".txt", *HTML_SUFFIXES):
        raise UnknownFormatError("the file is empty")
    if format:
        is_table = format == "csv" or (format == "jira" and not text.startswith(("{", "[")))
        return _table_reader(source, format) if is_table else _json_reader(source, format)
    return _detect_reader(source, suffix, text)


def _detect_reader(source: Source, suffix: str, start: str) -> Reader:
    if suffix in HTML_SUFFIXES or (
        _HTML_START.match(start) and (suffix in ("", ".txt") or source.relative_path is None)
    ):
        return choose_reader(source, "html")
    if re.match(r'\{\s*["}]|\[\s*(?:[{\[\]"]|$)', start):
        try:
            return _json_reader(source, None)
        except InvalidError:
            # Notes may open with a bracket. JSON with no suffix is still JSON.
            if suffix not in ("", ".txt", *tables.SUFFIXES) or (not suffix and re.match(r"\[?\s*\{", start)):
                raise
    if suffix in ("", ".txt", *tables.SUFFIXES) or source.relative_path is None:
        try:
            return _table_reader(source, None)
        except (UnknownFormatError, ValueError):
            if suffix in tables.SUFFIXES:
                raise
    if suffix in ("", ".txt"):
        return choose_reader(source, "text")
    if suffix in (".json", *json_values.LINE_SUFFIXES):
        return _json_reader(source, None)
    raise UnknownFormatError(UNKNOWN)


def _table_reader(source: Source, format: str | None) -> Reader:
    for name, (matches_header, read) in _TABLE_FORMATS.items():
        header = tables.find_header(source, matches_header) if format in (None, "csv", name) else None
        if header and (format or source.path.suffix.lower() in tables.SUFFIXES or _is_clearly_table(source, header)):
            return Reader(name, partial(read, source, partial(tables.rows, source, header)))
    raise UnknownFormatError(f'{UNKNOWN}: a CSV file needs a "content" column, or Jira\'s "Issue key" and "Summary"')


def _is_clearly_table(source: Source, header: tables.Header) -> bool:
    """Prose can hold the word "content" between two commas."""
    rows = [row for _, row in islice(tables.rows(source, header), 5)]
    is_regular = all(isinstance(row, list) and len(row) == len(header.titles) for row in rows)
    has_known_column = {"timestamp", "author", "type", "issuekey"} & set(map(tables.column, header.titles))
    return bool(rows and is_regular and has_known_column and header.delimiter != "|")


def _json_reader(source: Source, format: str | None) -> Reader:
    records = partial(_records, source)
    detected: list[str | None] = []
    first_error = None
    for place, value in islice(records(), _SAMPLE_RECORDS):
        if isinstance(value, InvalidError):
            first_error = first_error or InvalidError(f"{place}: {value}")
            continue
        if exports.matches(value) and not any(detected):
            return Reader("jsonl", partial(exports.read, source))
        detected.append(_json_format(value))
        # Lines with a role form a run only if none of them is an episode.
        if detected[-1] and not openai_runs.is_message(value):
            break
    last_detected = next(filter(None, reversed(detected)), None)
    if format == "jsonl" and last_detected not in ("jsonl", "openai") and not first_error:
        raise UnknownFormatError('expected an export, or one JSON object per line, each with a "content" field')
    if name := (format if last_detected and format in _JSON_FORMATS else last_detected):
        return Reader(name, partial(_JSON_FORMATS[name].read, source, records))
    if format is None and task_data.looks_like(source.path):
        return choose_reader(source, "task-data")
    if first_error and not detected:
        raise first_error if format or _should_be_json(source) else UnknownFormatError(UNKNOWN)
    if not detected:
        return Reader("json", lambda: iter([ignored_entry(source.place, "it lists nothing")]))
    raise UnknownFormatError(f'{UNKNOWN}: its JSON has an unknown shape, and an episode needs a "content" field')


def _should_be_json(source: Source) -> bool:
    suffix = source.path.suffix.lower()
    if source.relative_path and suffix not in json_values.LINE_SUFFIXES:
        # A project's settings are often JSON with comments, which must not fail the folder. Exports are lists.
        with source.path.open("rb") as file:
            return suffix == ".json" and decode(file.read(4096)).lstrip().startswith("[")
    return suffix in ("", ".json", *json_values.LINE_SUFFIXES)


def _json_format(value: object) -> str | None:
    return next((name for name, module in _JSON_FORMATS.items() if module.matches(value)), None)


def _records(source: Source) -> Iterator[tuple[str, Any]]:
    has_episodes = False
    for place, value in json_values.values(source):
        # Among lines of episodes, a line that is a list is a mistake, not a page.
        yield from [(place, value)] if has_episodes else _unwrap(place, value)
        has_episodes = has_episodes or episodes.matches(value)


def _unwrap(place: str, value: Any, depth: int = 0) -> Iterator[tuple[str, Any]]:
    """The records in a page of results, or the value itself if it is a record."""
    if depth < 4 and isinstance(value, dict | list) and not _json_format(value) and not exports.matches(value):
        if isinstance(value, list):
            for number, element in enumerate(value, 1):
                yield from _unwrap(f"{place}, item {number}", element, depth + 1)
            return
        for name in (*json_values.LIST_FIELDS, "trace"):
            if isinstance(value.get(name), dict | list):
                yield from _unwrap(place, value[name], depth + 1)
                return
    yield place, value
