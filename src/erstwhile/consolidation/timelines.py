"""The periods of rival facts, from their claims. The order in which the claims arrived plays no part."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from erstwhile.model.knowledge import Period


class Mark(NamedTuple):
    """A claim for a fact, or a revision that ends its period. Marks sort into the order in which they count."""

    at: datetime
    turn: int
    is_claim: bool
    fact: str
    witness: str = ""
    stated: bool = False
    # A claim's episode, or the fact that a revision put in this one's place.
    source: str = ""


@dataclass
class Timeline:
    periods: defaultdict[str, list[Period]] = field(default_factory=lambda: defaultdict(list))
    current: str | None = None
    # Unconfirmed claims that are newer than the current fact's last support.
    contested_by: list[str] = field(default_factory=list)

    def close(self, at: datetime, by: str | None) -> None:
        if self.current:
            periods = self.periods[self.current]
            periods[-1] = periods[-1].model_copy(update={"valid_to": at, "superseded_by": by})


def timeline(marks: Iterable[Mark]) -> Timeline:
    """At most one of the facts holds at a time. One takes over when it is stated, or has two witnesses."""
    line = Timeline()
    waiting: dict[str, list[Mark]] = {}
    last: Mark | None = None
    for mark in sorted(marks):
        if mark.fact == line.current:
            last = mark
            if not mark.is_claim:
                line.close(mark.at, mark.source or None)
                line.current = None
        elif mark.is_claim:
            own = waiting.setdefault(mark.fact, [])
            own.append(mark)
            if mark.stated or own[0].witness != mark.witness:
                # It has held since its first claim that the fact before it didn't outlast.
                start = next(one.at for one in waiting.pop(mark.fact) if last is None or one > last)
                line.close(start, mark.fact)
                line.periods[mark.fact].append(Period(valid_from=start, supersedes=line.current))
                line.current, last = mark.fact, mark
    if line.current and last:
        line.contested_by = [own[-1].source for _, own in sorted(waiting.items()) if own[-1] > last]
    return line
