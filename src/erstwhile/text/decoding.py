"""Decoding files in the encodings that editors commonly write."""

import codecs
import io
import re
from collections.abc import Generator, Iterator
from typing import BinaryIO

_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_SAMPLE_SIZE = 4096
# The bytes of a UTF-8 character that may continue in the next block.
_LAST_CHARACTER = re.compile(r"[\xc0-\xff][\x80-\xbf]*\Z")
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1a]")


def decode(data: bytes) -> str:
    """Text with `\\n` line ends from UTF-8, UTF-16, UTF-32 or Windows-1252. Raises ValueError for other data."""
    wide = wide_encoding(data[:_SAMPLE_SIZE])
    text = data.decode(wide, errors="replace") if wide else decode_narrow(data)
    sample = text[:_SAMPLE_SIZE]
    # A stray NUL doesn't make a text binary.
    if "\0" in sample and len(_CONTROL.findall(sample)) > max(2, len(sample) / 100):
        raise ValueError("this is binary data, not text")
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def decode_lines(file: BinaryIO, max_length: int, limit: str = "request_bytes") -> Generator[str, None, None]:
    """The lines of a file of any size. Raises ValueError at a line of more than `max_length` characters."""
    wide = wide_encoding(file.read(_SAMPLE_SIZE))
    file.seek(0)
    # Latin-1 preserves the bytes, so that each line's encoding can be detected separately.
    text = io.TextIOWrapper(file, wide or "latin-1", errors="replace")
    while line := text.readline(max_length + 1):
        if len(line) > max_length:
            raise ValueError(f"a line is past the limit of {max_length:,} (limits.{limit})")
        yield (line if wide else decode_narrow(line.encode("latin-1"))).removeprefix("\ufeff")


def wide_encoding(start: bytes) -> str | None:
    """UTF-16 or UTF-32, if the first bytes of a file indicate either."""
    for mark, encoding in _BYTE_ORDER_MARKS:
        if start.startswith(mark):
            return encoding
    # Without a byte order mark, UTF-16 is recognised by the zero byte next to each Latin character.
    even, odd = start[0::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) / 4 and min(even, odd) < len(start) / 50:
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def decode_narrow(data: bytes) -> str:
    """Text from UTF-8, or failing that from Windows-1252."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        text = data.decode(errors="replace")
        invalid = text.count("\ufffd")
        # UTF-8 with a stray byte still has more valid non-ASCII characters than invalid ones.
        valid = len(text) - len(text.encode("ascii", errors="ignore")) - invalid
        return text if valid > invalid else data.decode("cp1252", errors="replace")


def decode_blocks(file: BinaryIO, size: int = 1 << 18) -> Iterator[str]:
    """The text of a file of any size, in pieces that need not end with a line."""
    wide = wide_encoding(file.read(_SAMPLE_SIZE))
    file.seek(0)
    text = io.TextIOWrapper(file, wide or "latin-1", errors="replace")
    is_first, rest = True, ""
    while block := text.read(size):
        if not wide:
            block, rest = rest + block, ""
            if cut := _LAST_CHARACTER.search(block[-4:]):
                block, rest = block[: -len(cut[0])], cut[0]
            block = decode_narrow(block.encode("latin-1"))
        yield block.removeprefix("\ufeff") if is_first else block
        is_first = is_first and not block
    last = decode_narrow(rest.encode("latin-1"))
    yield last.removeprefix("\ufeff") if is_first else last
