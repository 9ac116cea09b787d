"""The values in a JSON or JSON Lines file of any size, one at a time."""

import json
import re
from collections.abc import Iterator
from contextlib import closing
from itertools import count
from typing import Any

from erstwhile.errors import InvalidError, TooLargeError
from erstwhile.importers.base import Source
from erstwhile.text.decoding import decode_blocks, decode_lines

LINE_SUFFIXES = frozenset({".jsonl", ".ndjson"})
# The fields under which APIs and exports list their records.
LISTS = (
    *("issues", "results", "items", "data", "nodes", "episodes", "memories", "conversations", "messages", "runs"),
    *("records", "resourceSpans", "resource_spans", "resourceLogs", "batches"),
)

_READ_WHOLE = 4 << 20
_SPACE = re.compile(r"\s*")
# Python's own decoder takes what strict streaming parsers stop at, and real exports hold: half an emoji, NaN.
_DECODER = json.JSONDecoder(strict=False)


def lines(source: Source) -> Iterator[tuple[int, Any, int]]:
    """Each line that isn't blank: its number, its value or the error that it gave, and its length."""
    with source.path.open("rb") as file:
        for number, line in enumerate(decode_lines(file, source.limits.request_bytes), 1):
            if line.strip():
                try:
                    value = json.loads(line)
                except (ValueError, RecursionError) as error:
                    value = InvalidError(f"not valid JSON ({getattr(error, 'msg', 'too deep or too long')})")
                yield number, value, len(line)


def values(source: Source) -> Iterator[tuple[str, Any]]:
    """Lines, or the elements of a list, each with its place. Damage ends the file with an error as its value."""
    if _is_lines(source):
        yield from ((f"{source.place}:{number}", value) for number, value, _ in lines(source))
        return
    with source.path.open("rb") as file:
        stream = _Stream(decode_blocks(file), source.limits.request_bytes)
        try:
            yield from ((f"{source.place}:{line}, record {n}", one) for n, (line, one) in enumerate(stream.read(), 1))
        except (InvalidError, TooLargeError) as error:
            yield f"{source.place}:{stream.line}", InvalidError(f"{error}; the rest of the file was not read")


def _is_lines(source: Source) -> bool:
    with source.path.open("rb") as file, closing(decode_lines(file, _READ_WHOLE)) as text:
        is_named_so = source.path.suffix.lower() in LINE_SUFFIXES
        try:
            first = next(filter(None, map(str.strip, text)), "")
        except ValueError:
            return is_named_so and any(map(str.strip, _later_lines(source)))
    try:
        json.loads(first)
    except (ValueError, RecursionError):
        return is_named_so and first != "{" and not first.startswith("[")
    return True


def _later_lines(source: Source) -> Iterator[str]:
    with source.path.open("rb") as file:
        blocks = decode_blocks(file)
        read = 0
        for block in blocks:
            if "\n" in block:
                yield from (block.partition("\n")[2], next(blocks, ""))
            if "\n" in block or (read := read + len(block)) > source.limits.request_bytes:
                return


class _Stream:
    """Walks the outer list or object, and leaves each value inside it to the decoder."""

    def __init__(self, blocks: Iterator[str], longest: int) -> None:
        self._blocks, self._longest = blocks, longest
        self._text, self._at = "", 0
        self.line = 1

    def read(self) -> Iterator[tuple[int, Any]]:
        # `gh api --paginate` writes one list after another.
        while start := self._peek():
            line = self.line
            if start == "[":
                yield from self._elements()
                continue
            try:
                yield line, self._value(_READ_WHOLE)
            except TooLargeError:
                yield from self._large_object()

    def _elements(self) -> Iterator[tuple[int, Any]]:
        for _ in self._members("[", "]"):
            yield self.line, self._value(self._longest)

    def _large_object(self) -> Iterator[tuple[int, Any]]:
        line, fields, is_list = self.line, {}, False
        for _ in self._members("{", "}"):
            name = str(self._value(self._longest))
            self._take(":")
            if self._peek() == "[" and name in LISTS:
                is_list = True
                yield from self._elements()
            else:
                fields[name] = self._value(self._longest)
        if not is_list:
            yield line, fields

    def _members(self, opening: str, closing: str) -> Iterator[None]:
        self._take(opening)
        for number in count():
            if number and self._peek() != closing:
                self._take(",")
            if self._peek() == closing:
                return self._take(closing)
            yield None

    def _take(self, expected: str) -> None:
        if (found := self._peek()) != expected:
            raise InvalidError(f"not valid JSON ({f'expecting {expected!r}' if found else 'it is cut short'})")
        self._advance(self._at + 1)

    def _peek(self) -> str:
        while True:
            space = _SPACE.match(self._text, self._at)
            self._advance(space.end() if space else self._at)
            if self._at < len(self._text) or not self._fill():
                return self._text[self._at : self._at + 1]

    def _value(self, longest: int) -> Any:
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                may_go_on = error.msg.startswith("Unterminated") or error.pos > len(self._text) - 16
                if may_go_on and len(self._text) - self._at > longest:
                    raise TooLargeError(f"a record is past the limit of {longest:,} (limits.request_bytes)") from None
                if not (may_go_on and self._fill()):
                    self.line += self._text.count("\n", self._at, error.pos)
                    is_cut = may_go_on and not self._text.rstrip().endswith(("}", "]"))
                    raise InvalidError(f"not valid JSON ({'it is cut short' if is_cut else error.msg})") from None
            except (ValueError, RecursionError):
                raise InvalidError("not valid JSON (too deep or too long)") from None
            else:
                # A number at the end of the text may have more digits to come.
                if type(value) not in (int, float) or end < len(self._text) - 3 or not self._fill():
                    self._advance(end)
                    return value

    def _advance(self, to: int) -> None:
        self.line += self._text.count("\n", self._at, to)
        self._at = to

    def _fill(self) -> bool:
        """Doubles the unread text, so that decoding a long value again and again stays linear."""
        more, wanted = [], len(self._text) - self._at
        for block in filter(None, self._blocks):
            more.append(block)
            if (wanted := wanted - len(block)) < 0:
                break
        if more:
            self._text, self._at = "".join([self._text[self._at :], *more]), 0
        return bool(more)
