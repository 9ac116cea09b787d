"""Checking the columns that the user named against those that a file has."""

from collections.abc import Iterable

from erstwhile.errors import InvalidError, quoted
from erstwhile.importers.base import Source
from erstwhile.importers.notices import field_name
from erstwhile.text.masking import mask

_MAX_LISTED = 30
_MAX_KEPT = 1000


def listed(titles: Iterable[str]) -> str:
    names = list(dict.fromkeys(filter(None, titles)))
    shown = ", ".join(quoted(mask(name), 40) for name in names[:_MAX_LISTED])
    return f"the columns are {shown}{' and more' * (len(names) > _MAX_LISTED)}" if names else "it has no columns"


def no_such_column(field: str, given: str, titles: Iterable[str]) -> str:
    return f"--column gives {quoted(given)} for the {field}, but there is no such column; {listed(titles)}"


def check(source: Source, records: Iterable[Iterable[str]]) -> None:
    """Raises InvalidError for a given column that no record has. It reads only until it has seen them all."""
    missing = {field: given for field, given in source.columns.items() if given}
    seen: dict[str, None] = {}
    for titles in map(list, records if missing else ()):
        seen |= dict.fromkeys(titles if len(seen) < _MAX_KEPT else ())
        names = set(map(field_name, titles))
        if not (missing := {field: given for field, given in missing.items() if field_name(given) not in names}):
            return
    for field, given in missing.items():
        raise InvalidError(no_such_column(field, given, seen))
