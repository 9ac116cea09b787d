"""The user of each OpenTelemetry trace, from the attributes of any of its spans."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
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
    def __init__(self, source: Source) -> None:
        self._source = source
        self._given = field_name(source.columns.get("scope", ""))
        # The distinct values of each attribute that may name a user, by trace.
        self._values: defaultdict[str, dict[str, list[Any]]] = defaultdict(dict)
        self._titles: dict[str, None] = {}

    def add(self, trace: str, attributes: Mapping[str, Any]) -> None:
        for title, value in attributes.items():
            if title in _OBJECTS and isinstance(fields := from_json_text(value), dict):
                self.add(trace, {f"metadata.{name}": item for name, item in owners.with_nested(fields).items()})
            elif field_name(title) == self._given if self._given else owners.attribute_name(title):
                values = self._values[trace].setdefault(title, [])
                values += [value] if not is_empty(value) and str(value) not in map(str, values) else []
            if self._given:
                self._titles[title] = None

    def users(self, traces: Iterable[str]) -> dict[str, owners.User | InvalidError]:
        """Raises InvalidError if the user has to say which attribute to read."""
        if self._given and not self._values:
            raise InvalidError(columns.no_such_column("scope", self._source.columns["scope"], self._titles))
        users = {trace: self._user(self._values.get(trace, {})) for trace in traces}
        is_divided = any(user is not None for user in users.values())
        nobody = owners.nobody(self._source, "it names no user, but other traces do") if is_divided else None
        return {trace: user or nobody for trace, user in users.items()}

    def _user(self, values: dict[str, list[Any]]) -> owners.User | InvalidError:
        titles = sorted(values, key=lambda title: (not values[title], title not in _STANDARD, title))
        firsts = {title: next(iter(values[title]), None) for title in titles}
        user = owners.user_of(self._source, firsts, owners.attribute_name)
        mixed = (title for title in titles if len(values[title]) > 1 and str(firsts[title]).strip() == user)
        if title := next(mixed, None):
            return InvalidError(f"its spans name several users in {quoted(title)}")
        return user
