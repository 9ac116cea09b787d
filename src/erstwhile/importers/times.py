"""The times of one file, which share one order of day and month."""

from collections.abc import Callable, Iterable

from erstwhile.errors import quoted
from erstwhile.importers.found import AmbiguousDateError
from erstwhile.text.times import short_time
from erstwhile.text.written_times import DateOrder, is_ambiguous, order_shown, read_time


def iso(value: object) -> str | None:
    """A time that a program wrote, in the one spelling that compares as text."""
    return short_time(read_time(value)) if value else None


class Times:
    def __init__(self, order: DateOrder | None, all_times: Callable[[], Iterable[object]]) -> None:
        """`all_times` reads the file once more, which only an ambiguous date calls for."""
        self._order = order
        self._all_times = all_times
        self._shown: set[DateOrder] | None = None

    def read(self, value: object, place: str) -> str:
        order = self._order or (self._only_order(value, place) if is_ambiguous(value) else None)
        return read_time(value, order).isoformat().replace("+00:00", "Z")

    def _only_order(self, value: object, place: str) -> DateOrder:
        if self._shown is None:
            self._shown = set(filter(None, map(order_shown, self._all_times())))
        if len(self._shown) != 1:
            raise AmbiguousDateError(
                f"{place}: the date {quoted(value)} is ambiguous, as its day and month could be either way round; "
                "give --date-order dmy or --date-order mdy (date_order in Python)"
            )
        return next(iter(self._shown))
