"""Text together with the way it was saved, so that it can be saved that way again."""

import codecs
from dataclasses import dataclass

from erstwhile.errors import InvalidError, quoted
from erstwhile.text.decoding import decode, decode_narrow, wide_encoding

_MARK = "\ufeff"
_SAMPLE = 4096
# Windows maps its five unassigned bytes to control characters. Doing the same lets any bytes survive a round trip.
_WINDOWS = "".join(bytes([byte]).decode("cp1252", errors="ignore") or chr(byte) for byte in range(256))
_WINDOWS_BYTES = codecs.charmap_build(_WINDOWS)


@dataclass(frozen=True)
class Encoding:
    codec: str = "utf-8"
    marked: bool = False

    def encode(self, text: str) -> bytes:
        """The text in this encoding, or in UTF-8 if this one lacks one of its characters."""
        if self.codec != "cp1252":
            return (_MARK + text.removeprefix(_MARK) if self.marked else text).encode(self.codec)
        try:
            return codecs.charmap_encode(text, "strict", _WINDOWS_BYTES)[0]
        except UnicodeEncodeError:
            return text.encode()


def text_of(data: bytes, path: object) -> tuple[str, Encoding]:
    """A file's text, with its line ends as they are."""
    try:
        decode(data[: 4 * _SAMPLE])
    except ValueError:
        raise InvalidError(f"{quoted(path)} is binary data, not text") from None
    codec = _codec(data)
    text = (
        codecs.charmap_decode(data, "strict", _WINDOWS)[0]
        if codec == "cp1252"
        else data.decode(codec, errors="replace")
    )
    return text.removeprefix(_MARK), Encoding(codec, text.startswith(_MARK))


def _codec(data: bytes) -> str:
    wide = wide_encoding(data[:_SAMPLE])
    if wide in ("utf-16", "utf-32"):
        return f"{wide}-le" if data.startswith(codecs.BOM_UTF16_LE) else f"{wide}-be"
    if wide:
        return wide
    is_utf8 = data.startswith(codecs.BOM_UTF8) or decode_narrow(data) == data.decode(errors="replace")
    return "utf-8" if is_utf8 else "cp1252"
