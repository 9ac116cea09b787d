"""Unpacking a zip file within bounds."""

import shutil
import stat
import time
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from os import utime
from pathlib import Path, PureWindowsPath

from erstwhile.errors import InvalidError, TooLargeError
from erstwhile.importers.found import Source, passed_over, valid_unicode
from erstwhile.model.transfer import Skipped

# Exports shrink by 5 to 30 times, and deflate's best is about 1,000.
_MOST_EXPANSION = 200
_ALWAYS_ALLOWED = 64 << 20
_MOST_MEMBERS = 500_000
_MEDIA = frozenset({".png", ".jpg", ".jpeg", ".gif", ".webp", ".wav", ".mp3", ".mp4", ".mov", ".webm", ".dat"})
# Python can't bound what one read of bzip2 or LZMA expands to.
_BOUNDED = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)


def check(source: Source) -> None:
    """Refuses an archive by its listing. `zipfile` never reads more of a member than the listing declares."""
    try:
        with zipfile.ZipFile(source.path) as archive:
            members = archive.infolist()
    except (zipfile.BadZipFile, NotImplementedError) as error:
        raise InvalidError(f"the archive is damaged or cut short ({error})") from None
    if any(member.filename in ("[Content_Types].xml", "mimetype") for member in members):
        raise InvalidError("an office document can't be read; save it as CSV, HTML or PDF")
    size = sum(member.file_size for member in members)
    most = max(_ALWAYS_ALLOWED, _MOST_EXPANSION * source.path.stat().st_size)
    if size > most or len(members) > _MOST_MEMBERS:
        raise TooLargeError(
            f"the archive would expand to {size:,} bytes in {len(members):,} files, past the limit of {most:,} bytes "
            f"or {_MOST_MEMBERS:,} files; if you trust it, unpack it and import the folder"
        )


def unpack(source: Source, folder: Path) -> Iterator[Skipped]:
    with zipfile.ZipFile(source.path) as archive:
        for member in (member for member in archive.infolist() if not member.filename.endswith("/")):
            place, name = valid_unicode(f"{source.place}/{_name(member)}"), PureWindowsPath(_name(member))
            if name.anchor or not name.parts or any(not part.strip(". ") for part in name.parts):
                yield Skipped(place=place, reason="its path leads out of the archive")
            elif stat.S_ISLNK(member.external_attr >> 16):
                yield passed_over(place, "a link")
            elif name.suffix.lower() == ".zip":
                yield passed_over(place, "an archive inside an archive; unpack the outer one first")
            elif name.suffix.lower() in _MEDIA:
                yield passed_over(place, "a picture, sound or video")
            elif _is_needed(name) and (problem := _copy(archive, member, folder, folder.joinpath(*name.parts))):
                yield Skipped(place=place, reason=problem)


def _is_needed(name: PureWindowsPath) -> bool:
    parts = name.parts[:-1] if name.name == ".gitignore" else name.parts
    return not any(part.startswith(".") or part == "__MACOSX" for part in parts)


def _name(member: zipfile.ZipInfo) -> str:
    """Many programs write names in UTF-8 without the flag that says so."""
    with suppress(UnicodeError):
        return member.filename if member.flag_bits & 0x800 else member.filename.encode("cp437").decode()
    return member.filename


def _copy(archive: zipfile.ZipFile, member: zipfile.ZipInfo, folder: Path, target: Path) -> str | None:
    if not target.resolve().is_relative_to(folder.resolve()):
        return "its path leads out of the archive"
    if member.flag_bits & 1 or member.compress_type not in _BOUNDED:
        return "it is encrypted, or compressed in an unusual way; unpack the archive first"
    if member.file_size > shutil.disk_usage(folder).free // 2:
        return "there is no room for it in the temporary folder (TMPDIR)"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with archive.open(member) as packed, target.open("wb") as file:
            shutil.copyfileobj(packed, file)
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, NotImplementedError) as error:
        with suppress(OSError):
            target.unlink()
        return f"it can't be unpacked ({getattr(error, 'strerror', None) or error})"
    with suppress(OverflowError, ValueError):
        utime(target, (time.mktime((*member.date_time, 0, 0, -1)),) * 2)
    return None
