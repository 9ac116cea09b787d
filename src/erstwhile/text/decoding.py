"""Turning bytes into text. chardet decides the encoding."""

import io
import re
from collections.abc import Collection
from typing import BinaryIO

UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
# Given more candidates, chardet takes Windows-1252 text that is mostly ASCII for one of its relatives.
_COMMON = (*UNICODE, "cp1252", "cp1251", "cp932", "gb18030", "cp949", "big5hkscs")
NOT_TEXT = "binary data, or text in an unknown encoding"

_DECLARATION = re.compile(rb"(?is)\A\W*<.*?\b(?:meta|xml)\b[^<>]{0,200}(?:charset|encoding)=[\"']?([\w-]+)")
_SAMPLE_BYTES = 200_000
_CONTEXT_BYTES = 16
_PADDING = bytes(4096)
_LONG_ASCII = re.compile(rb"[\x00-\x7f]{36,}")
_WITHOUT_CONTROLS = bytes.maketrans(b"\0\a\b\v\f\x1a\x1b", b" " * 7)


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


def declared_encoding(start: bytes) -> str | None:
    """The encoding that an HTML page declares, unless it is one that pages declare whatever they hold."""
    from chardet.registry import lookup_encoding

    declaration = _DECLARATION.search(start)
    encoding = lookup_encoding(declaration[1].decode()) if declaration else None
    return None if encoding in (*UNICODE, "iso8859-1") else encoding


def _sample(file: BinaryIO) -> bytes:
    """A file without the middle of its long runs of ASCII, which would hide or outweigh the bytes that matter."""

    def shorten(run: re.Match[bytes]) -> bytes:
        # Cutting a multiple of four bytes keeps UTF-16 and UTF-32 aligned.
        return run[0][: _CONTEXT_BYTES + len(run[0]) % 4] + run[0][-_CONTEXT_BYTES:]

    sample = b""
    while len(sample) <= _SAMPLE_BYTES and (block := file.read(1 << 18)):
        # Zeros after the start pad a sparse or damaged file. They say nothing of its encoding, and may be endless.
        padding = block.find(_PADDING, 0 if sample else len(_PADDING))
        sample += _LONG_ASCII.sub(shorten, block if padding < 0 else block[: padding - padding % 4])
        if padding >= 0:
            break
    # chardet would take a log with colour codes, page breaks or a stray NUL for binary data.
    return sample if sample.count(0) > 1 else sample.translate(_WITHOUT_CONTROLS)


def decode(data: bytes, encoding: str | None = None) -> str:
    """Text with `\\n` line ends and no byte order mark. Raises ValueError for data that is not text."""
    if not (encoding := encoding or detect_encoding(data)):
        raise ValueError(f"this is {NOT_TEXT}")
    return io.TextIOWrapper(io.BytesIO(data), encoding, errors="replace").read().removeprefix("\ufeff")
