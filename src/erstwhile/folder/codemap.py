"""A map of the workspace's source files and their symbols."""

import time
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path, PurePosixPath

from erstwhile.errors import InvalidError, NotFoundError, TooLargeError, quoted
from erstwhile.folder.bounds import Bounds, private_file_denial
from erstwhile.folder.disk import SETTLED_NS, read_bytes, shown
from erstwhile.folder.encoding import text_of
from erstwhile.folder.languages import BY_SUFFIX, Language
from erstwhile.folder.listing import list_files
from erstwhile.folder.private_files import holds_private_key
from erstwhile.folder.symbols import Symbol, parser_for, symbols_in
from erstwhile.model.fields import JsonObject

LARGEST_FILE = 1 << 20
MOST_FILES = 2_000
MOST_SYMBOLS = 20_000
_MOST_NOTICES = 20
_NEEDS_EXTRA = 'symbols need the code extra: in the clone, run pip install ".[code]"'


def codemap(bounds: Bounds, path: str | None = None) -> JsonObject:
    """The source files of the workspace, of one folder, or the one file that `path` names."""
    files: list[JsonObject] = []
    notices: list[str] = []
    room, truncated = MOST_SYMBOLS, False
    for name in _names(bounds, path or "."):
        if (language := _language(name)) is None or bounds.is_private_name(name):
            continue
        if len(files) == MOST_FILES or room <= 0:
            truncated = True
            break
        symbols, notice = _symbols(bounds, name, language)
        if notice and notice not in notices and len(notices) < _MOST_NOTICES:
            notices.append(notice)
        files.append({"path": shown(name), "language": language.name, "symbols": list(map(_plain, symbols[:room]))})
        room -= len(symbols)
    if truncated := truncated or room < 0:
        notices.append(f"the map stops at {MOST_FILES:,} files or {MOST_SYMBOLS:,} symbols; ask for one folder")
    return {"files": files, "truncated": truncated, "notices": notices}


def _names(bounds: Bounds, path: str) -> Iterable[str]:
    real = bounds.for_reading(path)
    name = bounds.name_of(real)
    if real.is_dir():
        return list_files(bounds, name)
    if not real.exists():
        raise NotFoundError(f"{quoted(path)} doesn't exist")
    if bounds.is_private_name(name) or bounds.is_private_name(bounds.name_of(path)):
        raise private_file_denial(path)
    if _language(name) is None:
        raise InvalidError(f"{quoted(path)} is in no language of the code map. Known: {', '.join(BY_SUFFIX)}")
    return [name]


def _language(name: str) -> Language | None:
    return BY_SUFFIX.get(PurePosixPath(name).suffix.lower())


def _symbols(bounds: Bounds, name: str, language: Language) -> tuple[tuple[Symbol, ...], str | None]:
    file = bounds.root / name
    try:
        found = file.stat()
        parse = _parsed if time.time_ns() - found.st_mtime_ns > SETTLED_NS else _parsed.__wrapped__
        symbols, has_key = parse(file, language, (found.st_mtime_ns, found.st_ctime_ns, found.st_size))
    except ImportError:
        return (), _NEEDS_EXTRA
    except TooLargeError:
        return (), f"{quoted(name, 200)} is past the limit of {LARGEST_FILE:,} bytes, so its symbols are left out"
    except (OSError, InvalidError):
        return (), f"{quoted(name, 200)} can't be read as text, so its symbols are left out"
    if has_key and not bounds.exposes(name):
        return (), f"{quoted(name, 200)} holds a private key, so its symbols are left out"
    return symbols, None


@lru_cache(maxsize=2 * MOST_FILES)
def _parsed(file: Path, language: Language, version: tuple[int, ...]) -> tuple[tuple[Symbol, ...], bool]:
    """The symbols, and whether the file holds a private key. `version` is here only as part of the cache's key."""
    parser, data = parser_for(language), read_bytes(file, LARGEST_FILE)
    return symbols_in(text_of(data, file)[0], language, parser), holds_private_key(data)


def _plain(symbol: Symbol) -> JsonObject:
    return {key: value for key, value in symbol._asdict().items() if value is not None}
