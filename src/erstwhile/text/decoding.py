"""Turning bytes into text. chardet names the encoding."""

import codecs
import io
from collections.abc import Collection
from functools import partial
from itertools import islice
from pathlib import Path

UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
# Given more candidates, chardet takes Windows-1252 text that is mostly ASCII for one of its relatives.
COMMON = (*UNICODE, "cp1252", "cp1251", "cp932", "gb18030", "cp949", "big5hkscs")
DETECTION_BYTES = 2_000_000
# A file past a limit must be refused without being read to its end.
_MAX_CHECKED_BLOCKS = 32
NOT_TEXT = "binary data, damaged text, or text in an unknown encoding"
# chardet takes a log with colour codes or page breaks for binary data.
_WITHOUT_CONTROLS = bytes.maketrans(b"\a\b\v\f\x1a\x1b", b"\n" * 6)


def detect_encoding(data: bytes, candidates: Collection[str] | None = COMMON) -> str | None:
    """The name of Python's codec, or None if no candidate gives readable text. `None` allows every encoding."""
    # Imported late, because most commands read no file.
    import chardet

    start = data[: DETECTION_BYTES + 1].translate(_WITHOUT_CONTROLS)
    encoding = chardet.detect(
        start, max_bytes=DETECTION_BYTES, include_encodings=candidates, no_match_encoding=None, compat_names=False
    )["encoding"]
    if encoding is None or encoding in UNICODE:
        return "utf-8" if encoding == "ascii" else encoding
    from ftfy.badness import is_bad

    # Almost any bytes are valid in a legacy encoding, UTF-8 with a damaged byte included, so garbled text is refused.
    return None if is_bad(start.decode(encoding, errors="ignore")) else encoding


def is_valid(path: Path, encoding: str, may_be_cut: bool = False) -> bool:
    """Whether a file's first 64 MB are valid in an encoding. With `may_be_cut`, the last character may be cut."""
    decoder = codecs.getincrementaldecoder(encoding)()
    with path.open("rb") as file:
        try:
            for block in islice(iter(partial(file.read, DETECTION_BYTES), b""), _MAX_CHECKED_BLOCKS):
                decoder.decode(block)
            decoder.decode(b"", final=not (may_be_cut or file.read(1)))
        except UnicodeError:
            return False
    return True


def decode(data: bytes) -> str:
    """Text with `\\n` line ends and no byte order mark. Raises ValueError for data that is not text."""
    if not (encoding := detect_encoding(data)):
        raise ValueError(f"this is {NOT_TEXT}")
    return io.TextIOWrapper(io.BytesIO(data), encoding, errors="replace").read().removeprefix("\ufeff")
