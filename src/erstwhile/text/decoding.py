"""Decoding files in the encodings that editors commonly write."""

import codecs
import io
import re
from collections.abc import Collection, Generator, Iterator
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


UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
# Given more candidates, chardet takes Windows-1252 text that is mostly ASCII for one of its relatives.
_COMMON = (*UNICODE, "cp1252", "cp1251", "cp932", "gb18030", "cp949", "big5hkscs")
NOT_TEXT = "binary data, or text in an unknown encoding"

_SAMPLE_BYTES = 200_000
_CONTEXT_BYTES = 16
_LONG_ASCII = re.compile(rb"[\x00-\x7f]{36,}")
# chardet counts a terminal's colour codes, bells and page breaks as signs of binary data.
_WITHOUT_TERMINAL_CODES = bytes.maketrans(b"\a\b\v\f\x1a\x1b", b"      ")


def detect_encoding(data: bytes | BinaryIO, candidates: Collection[str] = _COMMON) -> str | None:
    """The name of Python's codec for some bytes or a file of any size, or None if no candidate fits."""
    # Imported late, because most commands read no file.
    import chardet

    encoding = chardet.detect(
        _sample(io.BytesIO(data) if isinstance(data, bytes) else data),
        max_bytes=_SAMPLE_BYTES,
        include_encodings=candidates,
        no_match_encoding=None,
        compat_names=False,
    )["encoding"]
    return "utf-8" if encoding == "ascii" else encoding


def _sample(file: BinaryIO) -> bytes:
    """A file without the middle of its long runs of ASCII, which would hide or outweigh the bytes that matter."""

    def shorten(run: re.Match[bytes]) -> bytes:
        # Cutting a multiple of four bytes keeps UTF-16 and UTF-32 aligned.
        return run[0][: _CONTEXT_BYTES + len(run[0]) % 4] + run[0][-_CONTEXT_BYTES:]

    sample = b""
    while len(sample) <= _SAMPLE_BYTES and (block := file.read(1 << 18)):
        sample += _LONG_ASCII.sub(shorten, block)
    return sample.translate(_WITHOUT_TERMINAL_CODES)
