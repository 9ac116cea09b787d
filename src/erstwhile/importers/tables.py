"""The rows of a CSV file, with any delimiter and any lines above the header."""

import csv
import re
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice

from erstwhile.errors import InvalidError
from erstwhile.importers.base import NotDataError, Source
from erstwhile.importers.notices import field_name

SUFFIXES = frozenset({".csv", ".tsv"})

_DELIMITERS = ",;\t|"
_MAX_LINES_ABOVE_HEADER = 30
_MAX_TITLE_WORDS = 4
_SUM = re.compile(r"-?[\d.,\s]+")


@dataclass(frozen=True)
class Header:
    line: int
    delimiter: str
    titles: list[str]


# Titles as they are written, each with its cell. A title can repeat.
Row = list[tuple[str, str]]


def _candidates(source: Source) -> list[Header]:
    with closing(source.lines(source.limits.content_bytes, "content_bytes")) as lines:
        start = list(islice(lines, _MAX_LINES_ABOVE_HEADER))
    return [
        Header(number, delimiter, [title.strip() for title in titles])
        for number, line in enumerate(start, 1)
        for delimiter in _DELIMITERS
        for titles in csv.reader([line[:100_000].rstrip("\n")], delimiter=delimiter, skipinitialspace=True)
    ]


def find_header(source: Source, matches_header: Callable[[set[str]], object]) -> Header | None:
    headers = [header for header in _candidates(source) if matches_header(set(map(field_name, header.titles)))]
    # A title above the table may be the name of one of its columns.
    return next((header for header in headers if sum(map(bool, header.titles)) > 1), headers[0] if headers else None)


def likely_titles(source: Source) -> list[str]:
    """The header of a table with no known column: the first of the lines that have most cells of a few words."""

    def score(titles: list[str]) -> int:
        return sum(title[:1].isalpha() and len(title.split()) <= _MAX_TITLE_WORDS for title in titles)

    return max((header.titles for header in _candidates(source)), key=score, default=[])


def possible_headers(source: Source) -> list[Header]:
    """For each delimiter, the first line that is a list of short titles."""
    headers = (
        header
        for header in reversed(_candidates(source))
        if sum(map(bool, header.titles)) > 1 and all(len(title.split()) <= _MAX_TITLE_WORDS for title in header.titles)
    )
    return list({header.delimiter: header for header in headers}.values())


def _is_total(cells: list[str]) -> bool:
    label, *sums = [cell for cell in cells if cell] or [""]
    return (
        bool(sums) and field_name(label) in ("total", "totals", "grandtotal", "sum") and all(map(_SUM.fullmatch, sums))
    )


def rows(source: Source, header: Header) -> Iterator[tuple[str, Row | InvalidError]]:
    csv.field_size_limit(max(csv.field_size_limit(), min(source.limits.document_bytes, 2**31 - 1)))
    width = len(header.titles)
    with closing(source.lines(source.limits.request_bytes)) as lines:
        text = islice(lines, header.line, None)
        reader = csv.reader(text, delimiter=header.delimiter, skipinitialspace=True, strict=True)
        while True:
            first = header.line + reader.line_num + 1
            place = f"{source.place}:{first}"
            try:
                cells = [cell.strip() for cell in next(reader)]
            except StopIteration:
                return
            except csv.Error as error:
                last = header.line + reader.line_num
                lost = f", so lines {first} to {last} were not read" if last > first else ""
                yield place, InvalidError(f"a quote is out of place ({error}){lost}")
                continue
            if any(cells[width:]):
                yield place, InvalidError(f"it has {len(cells)} cells, but the header has {width}")
            elif cells == ["```"]:
                yield place, NotDataError("the end of a Markdown code block")
            elif _is_total(cells):
                yield place, NotDataError("a row of totals")
            elif len(cells) == 1 and cells[0] and width > 2:
                yield place, InvalidError(f"it has one cell, but the header has {width}")
            elif any(cells) and cells != header.titles:
                yield place, list(zip(header.titles, cells, strict=False))
