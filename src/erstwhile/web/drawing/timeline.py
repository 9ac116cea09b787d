"""A stream's events along one axis."""

from collections.abc import Sequence

from erstwhile.model.browsing import Brief
from erstwhile.web.drawing.axes import TICKS, Axis


def timeline(events: Sequence[Brief], by_time: bool) -> tuple[dict[str, float], list[str]]:
    """Each event's share by its id, and the labels. Agents work in bursts, which only even spacing pulls apart."""
    axis, last = Axis.over(event.timestamp for event in events), len(events) - 1
    if by_time or not last:
        return {event.id: axis.share(event.timestamp) for event in events}, axis.ticks
    steps = min(TICKS, last)
    labels = [axis.label(events[round(last * step / steps)].timestamp) for step in range(steps + 1)]
    return {event.id: index / last for index, event in enumerate(events)}, labels
