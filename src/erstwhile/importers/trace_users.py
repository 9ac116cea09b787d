"""The user of each OpenTelemetry trace, from the attributes of any of its spans in any file of an import."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from erstwhile.errors import InvalidError, quoted
from erstwhile.importers import columns, owners
from erstwhile.importers.base import Source, is_empty
from erstwhile.importers.notices import field_name
from erstwhile.types.base import from_json_text

# These hold a JSON object, in which an application or its request may name the user.
_OBJECTS = ("metadata", "llm.invocation_parameters")
_STANDARD = ("user.id", "enduser.id")


class TraceUsers:
    def __init__(self) -> None:
        # Whether any record of the import, in any format, names a user.
        self.has_users = False
        # The distinct values of each attribute that may name a user, by trace.
        self._values: defaultdict[str, dict[str, list[Any]]] = defaultdict(dict)
        # The attributes' titles, if the user named one of them.
        self._titles: dict[str, str] = {}

    def add(self, source: Source, trace: str, attributes: Mapping[str, Any]) -> None:
        given = field_name(source.columns.get("scope", ""))
        for title, value in attributes.items():
            if title in _OBJECTS and isinstance(fields := from_json_text(value), dict):
                self.add(source, trace, {f"{title}.{name}": item for name, item in owners.with_nested(fields).items()})
            elif (name := owners.attribute_name(title)) or (given and field_name(title) == given):
                if not is_empty(value):
                    values = self._values[trace].setdefault(title, [])
                    values += [value] if str(value) not in map(str, values) else []
                    self.has_users = True
                # Instrumentations record a request's optional `user` even when it is not set.
                elif name != owners.REQUEST_USER:
                    self._values[trace].setdefault(title, [])
            if given:
                self._titles[field_name(title)] = title

    def is_named(self, trace: str) -> bool:
        return any(self._values.get(trace, {}).values())

    def users(self, source: Source, traces: Iterable[str]) -> dict[str, owners.User | InvalidError]:
        """Raises InvalidError if the user has to say which attribute to read."""
        if (given := source.columns.get("scope")) and field_name(given) not in self._titles:
            raise InvalidError(columns.no_such_column("scope", given, self._titles.values()))
        users = {trace: _user(source, self._values.get(trace, {})) for trace in traces}
        is_divided = self.has_users or any(user is not None for user in users.values())
        nobody = owners.nobody(source, "it names no user, but other records of this import do") if is_divided else None
        return {trace: user or nobody for trace, user in users.items()}


def _user(source: Source, values: dict[str, list[Any]]) -> owners.User | InvalidError:
    titles = sorted(values, key=lambda title: (not values[title], title not in _STANDARD, title))
    firsts = {title: next(iter(values[title]), None) for title in titles}
    user = owners.user_of(source, firsts, owners.attribute_name)
    if source.columns.get("scope") and not isinstance(user, str):
        # Another service may name its users in a standard attribute instead of the given one.
        with suppress(InvalidError):
            user = owners.owner(replace(source, columns={}), firsts, owners.attribute_name) or user
    mixed = (title for title in titles if len(values[title]) > 1 and str(firsts[title]).strip() == user)
    if title := next(mixed, None):
        return InvalidError(f"its spans name several users in {quoted(title)}")
    return user
