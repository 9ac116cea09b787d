"""The values in a JSON or JSON Lines file of any size, one at a time."""

import json
import re
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import count
from typing import Any, TextIO

from erstwhile.errors import InvalidError, TooLargeError
from erstwhile.importers.base import Source

LINE_SUFFIXES = frozenset({".jsonl", ".ndjson"})
# The fields under which APIs and exports list their records.
LIST_FIELDS = (
    *("issues", "results", "items", "data", "nodes", "episodes", "memories", "conversations", "messages", "runs"),
    *("records", "resourceSpans", "resource_spans", "resourceLogs", "batches", "spans"),
)

_MAX_UNSTREAMED_SIZE = 4 << 20
_BLOCK_SIZE = 1 << 18
_SPACE = re.compile(r"[\s\ufeff]*")
# Real exports contain lone surrogates and NaN, which Python's decoder accepts and strict streaming parsers reject.
_DECODER = json.JSONDecoder(strict=False)


def lines(source: Source) -> Iterator[tuple[int, Any, int]]:
    """Each line that isn't blank: its number, its value or parse error, and its length."""
    with closing(source.lines(source.limits.request_bytes)) as text:
        for number, line in enumerate(text, 1):
            if line.strip():
                try:
                    value = json.loads(line)
                except (ValueError, RecursionError) as error:
                    value = InvalidError(f"not valid JSON ({getattr(error, 'msg', 'too deep or too long')})")
                yield number, value, len(line)


def values(source: Source) -> Iterator[tuple[str, Any]]:
    """Lines, or the elements of a list, each with its location. After a syntax error, the last value is the error."""
    if _is_json_lines(source):
        yield from ((f"{source.place}:{number}", value) for number, value, _ in lines(source))
        return
    with source.open_text() as file:
        stream = _Stream(_blocks(file), source.limits.request_bytes)
        try:
            yield from (
                (f"{source.place}:{line}, record {number}", value)
                for number, (line, value) in enumerate(stream.read(), 1)
            )
        except (InvalidError, TooLargeError) as error:
            yield f"{source.place}:{stream.line}", InvalidError(f"{error}; the rest of the file was not read")


def _blocks(file: TextIO) -> Iterator[str]:
    return iter(partial(file.read, _BLOCK_SIZE), "")


def _is_json_lines(source: Source) -> bool:
    with closing(source.lines(_MAX_UNSTREAMED_SIZE)) as text:
        has_lines_suffix = source.path.suffix.lower() in LINE_SUFFIXES
        try:
            first = next(filter(None, map(str.strip, text)), "")
        except ValueError:
            return has_lines_suffix and any(map(str.strip, _later_lines(source)))
    try:
        json.loads(first)
    except (ValueError, RecursionError):
        return has_lines_suffix and first != "{" and not first.startswith("[")
    return True


def _later_lines(source: Source) -> Iterator[str]:
    with source.open_text() as file:
        blocks = _blocks(file)
        read = 0
        for block in blocks:
            if "\n" in block:
                yield from (block.partition("\n")[2], next(blocks, ""))
            if "\n" in block or (read := read + len(block)) > source.limits.request_bytes:
                return


class _Stream:
    """Walks the outer list or object, and leaves each value inside it to the decoder."""

    def __init__(self, blocks: Iterator[str], max_size: int) -> None:
        self._blocks, self._max_size = blocks, max_size
        self._text, self._position = "", 0
        self.line = 1

    def read(self) -> Iterator[tuple[int, Any]]:
        # `gh api --paginate` writes one list after another.
        while start := self._peek():
            line = self.line
            if start == "[":
                yield from self._elements()
                continue
            try:
                yield line, self._value(_MAX_UNSTREAMED_SIZE)
            except TooLargeError:
                yield from self._large_object()

    def _elements(self) -> Iterator[tuple[int, Any]]:
        for _ in self._members("[", "]"):
            yield self.line, self._value(self._max_size)

    def _large_object(self) -> Iterator[tuple[int, Any]]:
        line, fields, is_list = self.line, {}, False
        for _ in self._members("{", "}"):
            name = str(self._value(self._max_size))
            self._expect(":")
            if self._peek() == "[" and name in LIST_FIELDS:
                is_list = True
                yield from self._elements()
            else:
                fields[name] = self._value(self._max_size)
        if not is_list:
            yield line, fields

    def _members(self, opening: str, closing: str) -> Iterator[None]:
        self._expect(opening)
        for number in count():
            if number and self._peek() != closing:
                self._expect(",")
            if self._peek() == closing:
                return self._expect(closing)
            yield None

    def _expect(self, expected: str) -> None:
        if (character := self._peek()) != expected:
            raise InvalidError(f"not valid JSON ({f'expecting {expected!r}' if character else 'it is cut short'})")
        self._advance(self._position + 1)

    def _peek(self) -> str:
        while True:
            space = _SPACE.match(self._text, self._position)
            self._advance(space.end() if space else self._position)
            if self._position < len(self._text) or not self._fill():
                return self._text[self._position : self._position + 1]

    def _value(self, max_size: int) -> Any:
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._position)
            except json.JSONDecodeError as error:
                may_continue = error.msg.startswith("Unterminated") or error.pos > len(self._text) - 16
                if may_continue and len(self._text) - self._position > max_size:
                    raise TooLargeError(f"a record is past the limit of {max_size:,} (limits.request_bytes)") from None
                if not (may_continue and self._fill()):
                    self.line += self._text.count("\n", self._position, error.pos)
                    is_cut = may_continue and not self._text.rstrip().endswith(("}", "]"))
                    raise InvalidError(f"not valid JSON ({'it is cut short' if is_cut else error.msg})") from None
            except (ValueError, RecursionError):
                raise InvalidError("not valid JSON (too deep or too long)") from None
            else:
                # A number at the end of the text may have more digits to come.
                if type(value) not in (int, float) or end < len(self._text) - 3 or not self._fill():
                    self._advance(end)
                    return value

    def _advance(self, to: int) -> None:
        self.line += self._text.count("\n", self._position, to)
        self._position = to

    def _fill(self) -> bool:
        """Doubles the unread text, so that decoding a long value again and again stays linear."""
        more, remaining = [], len(self._text) - self._position
        for block in filter(None, self._blocks):
            more.append(block)
            if (remaining := remaining - len(block)) < 0:
                break
        if more:
            self._text, self._position = "".join([self._text[self._position :], *more]), 0
        return bool(more)
