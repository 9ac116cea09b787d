"""What a store needs from the SQLite library that Python is linked to."""

import sqlite3
from contextlib import closing
from functools import cache

from erstwhile.errors import UnavailableError

# Earlier versions allow only 999 parameters in a statement.
_MIN_VERSION = (3, 32)
_EXTENSIONS = {"FTS5": "CREATE VIRTUAL TABLE probe USING fts5(terms)", "JSON": "SELECT * FROM json_each('[]')"}


def check_library() -> None:
    is_old = sqlite3.sqlite_version_info < _MIN_VERSION
    if not (is_old or _missing_extensions()):
        return
    lacking = "" if is_old else f" without {' or '.join(_missing_extensions())}"
    raise UnavailableError(
        f"a store needs SQLite {'.'.join(map(str, _MIN_VERSION))} or later with FTS5 and JSON, but this Python has "
        f"{sqlite3.sqlite_version}{lacking}; install a Python from python.org, uv or conda-forge, or use PostgreSQL"
    )


@cache
def _missing_extensions() -> list[str]:
    missing = []
    with closing(sqlite3.connect(":memory:")) as connection:
        for name, statement in _EXTENSIONS.items():
            try:
                connection.execute(statement)
            except sqlite3.OperationalError:
                missing.append(name)
    return missing
