"""An axis of time."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

TICKS = 4
_LABELS = [
    (timedelta(seconds=5), "%H:%M:%S.%f"),
    (timedelta(minutes=10), "%H:%M:%S"),
    (timedelta(days=1), "%H:%M"),
    (timedelta(days=5), "%d %b %H:%M"),
    (timedelta(days=200), "%d %b"),
    (timedelta.max, "%b %Y"),
]


@dataclass(frozen=True)
class Axis:
    start: datetime
    end: datetime

    @classmethod
    def over(cls, moments: Iterable[datetime]) -> "Axis":
        ordered = sorted(moments)
        return cls(ordered[0], ordered[-1])

    def share(self, moment: datetime) -> float:
        return min(max((moment - self.start) / (self.end - self.start), 0), 1) if self.end > self.start else 0.5

    @property
    def ticks(self) -> list[str]:
        """Labels at even steps, from one end to the other."""
        span = self.end - self.start
        return [self.label(self.start + span // TICKS * step) for step in range(TICKS + 1 if span else 1)]

    def label(self, moment: datetime) -> str:
        span = self.end - self.start
        pattern = next(pattern for longest, pattern in _LABELS if span <= longest) if span else "%d %b %H:%M"
        return moment.strftime(pattern)[: -4 if "%f" in pattern else None]
