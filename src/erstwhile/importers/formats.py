"""Detecting a file's format from its content, and choosing its reader."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, Protocol

from erstwhile.errors import InvalidError
from erstwhile.importers import (
    chatgpt,
    claude_ai,
    claude_code,
    codex,
    columns,
    cursor,
    documents,
    episodes,
    exports,
    gemini,
    github,
    jira,
    json_values,
    mcp_memory,
    mem0,
    openai_runs,
    otel,
    owners,
    slack,
    tables,
    task_data,
)
from erstwhile.importers.base import AmbiguousFileError, Items, Records, Source, UnknownFormatError, ignored_entry
from erstwhile.importers.notices import field_name
from erstwhile.importers.suffixes import HTML_SUFFIXES, TEXT_SUFFIXES


class _JsonFormat(Protocol):
    # What its reader uses, in the notation of `Notices.add_ignored_fields`.
    FIELDS: str

    def matches(self, value: object) -> bool: ...
    def read(self, source: Source, records: Callable[[], Records]) -> Items: ...


# In the order in which they are tried.
_JSON_FORMATS: dict[str, _JsonFormat] = {
    "claude-code": claude_code,
    "codex": codex,
    "gemini": gemini,
    "cursor": cursor,
    "openai": openai_runs,
    "mem0": mem0,
    "jsonl": episodes,
    "chatgpt": chatgpt,
    "claude-ai": claude_ai,
    "mcp-memory": mcp_memory,
    "slack": slack,
    "otel": otel,
    "jira": jira,
    "github": github,
}
_DOCUMENT_FORMATS = ("text", "html", "pdf")
FORMATS = ("git", *_DOCUMENT_FORMATS, "json", "csv", "task-data", *_JSON_FORMATS)

# OpenInference is one of the conventions that OpenTelemetry's spans follow.
ALIASES = {"openinference": "otel"}

_SAMPLE_RECORDS = 100
_START_LENGTH = 4096
_NEEDS_CONTENT = 'needs a "content" field, or give --column content=NAME'
_HTML_START = re.compile(r"(?is)(?:<\?xml[^>]*>\s*|<!--.*?-->\s*)*+<(?:!doctype html|html)\b")
UNKNOWN = "not Markdown, text, HTML, PDF or a known export"


class Reader(NamedTuple):
    format: str
    read: Callable[[], Items]


def choose_reader(source: Source, format: str | None = None) -> Reader:
    """Raises UnknownFormatError for a file that is in no supported format, or not in the given format."""
    if format in _DOCUMENT_FORMATS:
        # This comes before the encoding is detected, which may read the whole file.
        # A PDF is mostly images and fonts, so its limit applies to the extracted text.
        if format != "pdf":
            documents.check_size(source)
        return Reader(format, partial(documents.read, source, format))
    if format == "task-data":
        return Reader(format, partial(task_data.read, source))
    suffix = source.path.suffix.lower()
    with source.path.open("rb") as file:
        is_pdf = file.read(5) == b"%PDF-"
    if format is None and (is_pdf or suffix == ".pdf"):
        return choose_reader(source, "pdf")
    if format is None and suffix in TEXT_SUFFIXES - {".txt"}:
        return choose_reader(source, "text")
    if format is None and suffix in HTML_SUFFIXES:
        documents.check_size(source)
    try:
        start = source.text(_START_LENGTH)
    except ValueError as error:
        if suffix in {".json", *TEXT_SUFFIXES, *HTML_SUFFIXES, *json_values.LINE_SUFFIXES, *tables.SUFFIXES}:
            raise InvalidError(str(error)) from None
        raise UnknownFormatError(f"{UNKNOWN}: {error}") from None
    text = start.lstrip()
    if not text and len(start) < _START_LENGTH and suffix not in ("", ".txt", *HTML_SUFFIXES):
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
        _check_is_no_table_of_users(source)
        return choose_reader(source, "text")
    if suffix in (".json", *json_values.LINE_SUFFIXES):
        return _json_reader(source, None)
    raise UnknownFormatError(UNKNOWN)


def _table_reader(source: Source, format: str | None) -> Reader:
    def find_header(matches_header: Callable[[set[str]], object]) -> tables.Header | None:
        header = tables.find_header(source, matches_header)
        is_table = format or source.path.suffix.lower() in tables.SUFFIXES
        return header if header and (is_table or _is_clearly_table(source, header)) else None

    if "content" not in source.columns and (header := find_header(jira.matches_header)):
        titles = dict.fromkeys(header.titles, True)
        source.notices.add_ignored_fields("jira", titles, jira.COLUMNS)
        return Reader("jira", partial(jira.read_table, source, partial(tables.rows, source, header)))
    names = set(episodes.content_names(source))
    # A title above the header may hold one of the other names.
    for wanted in (names & {"content"}, names) if format != "jira" else ():
        if wanted and (header := find_header(wanted.intersection)):
            columns.check(source, [header.titles])
            return Reader("csv", partial(episodes.read_table, source, partial(tables.rows, source, header)))
    problem = f'{UNKNOWN}: a CSV file that lacks Jira\'s "Issue key" and "Summary"'
    raise _no_content(source, problem, tables.likely_titles(source))


def _no_content(source: Source, problem: str, titles: Iterable[str]) -> UnknownFormatError:
    if given := source.columns.get("content"):
        return UnknownFormatError(columns.no_such_column("content", given, titles))
    return UnknownFormatError(f"{problem} {_NEEDS_CONTENT}; {columns.listed(titles)}")


def _first_rows(source: Source, header: tables.Header) -> list[dict[str, str]]:
    """The first rows, or none if they are not regular. Prose can hold the word "content" between two commas."""
    rows = [row for _, row in islice(tables.rows(source, header), 5)]
    # Prose has no tabs, and editors strip those at the end of a row.
    width = 2 if header.delimiter == "\t" else len(header.titles)
    regular = [dict(row) for row in rows if isinstance(row, list) and len(row) >= width]
    is_regular = len(regular) == len(rows) or (header.delimiter == "\t" and 2 * len(regular) > len(rows))
    return regular if is_regular and header.delimiter != "|" else []


def _names_users(header: tables.Header, rows: list[dict[str, str]]) -> bool:
    return len(header.titles) > 1 and bool(any(map(owners.is_user_field, header.titles)) or owners.contact_column(rows))


def _is_clearly_table(source: Source, header: tables.Header) -> bool:
    rows = _first_rows(source, header)
    has_known_column = {"timestamp", "author", "type", "issuekey", "scope"} & set(map(field_name, header.titles))
    return bool(rows and (has_known_column or _names_users(header, rows)))


def _check_is_no_table_of_users(source: Source) -> None:
    """As a shared document, such a table would show each user's rows to all the others."""
    if source.scope or source.columns.get("scope") == "":
        return
    try:
        headers = [(header, _first_rows(source, header)) for header in tables.possible_headers(source)]
    except ValueError:
        # A line that is too long for a row.
        return
    for header, rows in headers:
        if len(rows) > 1 and _names_users(header, rows):
            raise AmbiguousFileError(
                "it looks like a table of several users; import it with --column content=NAME to read its rows, "
                f"or with --format text to share it as one document; {columns.listed(header.titles)}"
            )


def _json_reader(source: Source, format: str | None) -> Reader:
    detected: list[str | None] = []
    first_error = None
    has_text = False
    titles: list[str] = []
    for place, value in islice(_records(source), _SAMPLE_RECORDS):
        if isinstance(value, InvalidError):
            first_error = first_error or InvalidError(f"{place}: {value}")
            continue
        if exports.matches(value) and not any(detected):
            return Reader("jsonl", partial(exports.read, source))
        titles += value if isinstance(value, dict) else ()
        detected.append("jsonl" if _has_given_content(source, value) else _json_format(value))
        has_text = has_text or _is_episode_by_other_names(source, format, value)
        # Lines with a role form a run only if none of them is an episode.
        if detected[-1] and not openai_runs.is_message(value):
            break
    last_detected = next(filter(None, reversed(detected)), "jsonl" if has_text else None)
    if format == "jsonl" and last_detected not in ("jsonl", "openai") and not first_error:
        raise _no_content(source, "expected an export, or one JSON object per line; an episode", titles)
    if name := (format if last_detected and format in _JSON_FORMATS else last_detected):
        if name in ("jsonl", "openai"):
            records = (value for _, value in _records(source) if isinstance(value, dict))
            columns.check(source, map(owners.with_nested, records))
        return Reader(name, partial(_JSON_FORMATS[name].read, source, partial(_records, source, name)))
    if format is None and task_data.looks_like(source):
        return choose_reader(source, "task-data")
    if first_error and not detected:
        raise first_error if format or _should_be_json(source) else UnknownFormatError(UNKNOWN)
    if not detected:
        return Reader("json", lambda: iter([ignored_entry(source.place, "it lists nothing")]))
    raise _no_content(source, f"{UNKNOWN}: its JSON has an unknown shape, and an episode", titles)


def _has_given_content(source: Source, value: object) -> bool:
    title = source.columns.get("content")
    return bool(title) and isinstance(value, dict) and field_name(title or "") in map(field_name, value)


def _is_episode_by_other_names(source: Source, format: str | None, value: Any) -> bool:
    # In a folder, a JSON file with only a "message" or a "text" is more likely a program's own data.
    is_data_file = format is None and source.relative_path and source.path.suffix.lower() == ".json"
    return episodes.has_text(value) and (not is_data_file or episodes.has_time_or_author(value))


def _should_be_json(source: Source) -> bool:
    suffix = source.path.suffix.lower()
    if source.relative_path and suffix not in json_values.LINE_SUFFIXES:
        # A project's settings are often JSON with comments, which must not fail the folder. Exports are lists.
        return suffix == ".json" and source.text(_START_LENGTH).lstrip().startswith("[")
    return suffix in ("", ".json", *json_values.LINE_SUFFIXES)


def _json_format(value: object) -> str | None:
    return next((name for name, module in _JSON_FORMATS.items() if module.matches(value)), None)


def _records(source: Source, format: str | None = None) -> Iterator[tuple[str, Any]]:
    """With a `format`, the fields that its reader doesn't use are noted."""

    def note_page(other_fields: dict[str, Any]) -> None:
        if format:
            source.notices.add_ignored_fields(format, other_fields, "")

    has_episodes = False
    for place, value in json_values.values(source):
        # Among lines of episodes, a line that is a list is a mistake, not a page.
        for record in [(place, value)] if has_episodes else _unwrap(place, value, note_page):
            # A line that is one message keeps its other fields as metadata.
            if format and not (format == "openai" and openai_runs.is_message(record[1])):
                source.notices.add_ignored_fields(format, record[1], _JSON_FORMATS[format].FIELDS)
            yield record
        has_episodes = has_episodes or episodes.matches(value)


def _unwrap(
    place: str, value: Any, note_page: Callable[[dict[str, Any]], None], depth: int = 0
) -> Iterator[tuple[str, Any]]:
    """The records in a page of results, or the value itself if it is a record."""
    if depth < 4 and isinstance(value, dict | list) and not _json_format(value) and not exports.matches(value):
        if isinstance(value, list):
            for number, element in enumerate(value, 1):
                yield from _unwrap(f"{place}, item {number}", element, note_page, depth + 1)
            return
        for name in (*json_values.LIST_FIELDS, "trace"):
            if isinstance(value.get(name), dict | list):
                note_page(value | {name: None})
                yield from _unwrap(place, value[name], note_page, depth + 1)
                return
    yield place, value
