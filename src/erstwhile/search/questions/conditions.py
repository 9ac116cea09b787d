"""A question as it is asked of one store, and the records that answer it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

from erstwhile.search import candidates
from erstwhile.search.candidates import Matches, Pool
from erstwhile.search.query import ParsedQuery
from erstwhile.search.questions.periods import Period
from erstwhile.search.questions.wording import Wording
from erstwhile.store import Transaction, timeline
from erstwhile.store.columns import Vector
from erstwhile.store.filters import has_filters
from erstwhile.text.dates import day_bounds
from erstwhile.types.episodes import EpisodeType
from erstwhile.types.filters import Selection
from erstwhile.types.search import Interpretation


@dataclass(frozen=True)
class Answer:
    interpretation: Interpretation
    matches: Matches
    # Candidates that were found while choosing the matches.
    pool: Pool | None = None
    # Set when the exact answer is "none".
    notice: str | None = None


@dataclass(frozen=True)
class Question:
    tx: Transaction
    query: ParsedQuery
    wording: Wording
    vector: Vector | None
    # The caller's own filters.
    selection: Selection
    k: int
    now: datetime

    def allows(self, type: EpisodeType) -> bool:
        """Whether the caller's filters allow this type, and the workspace has an episode of it."""
        return type in (self.selection.types or [type]) and type in self.last_days

    @cached_property
    def last_days(self) -> dict[str, int]:
        return timeline.last_days(self.tx)

    def has(self, selection: Selection) -> bool:
        return timeline.any_selected(self.tx, selection)

    def search(self, selection: Selection) -> Pool:
        return candidates.gather(self.tx, self.query, self.vector, selection, self.k)

    def told_later(self, period: Period, selection: Selection) -> list[int]:
        """Records of any date whose text refers to a day in the period, and to no longer a span."""
        if period.first is None or period.last is None:
            return []
        first, last = period.first.toordinal(), period.last.toordinal()
        return sorted(
            {
                passage.position
                for passage in self.search(selection)
                if passage.traits["type"] != "code"
                and any(first <= start and end <= last for start, end in passage.traits.get("days", ()))
            }
        )

    def is_empty(self, period: Period) -> bool:
        """Whether nothing of any type is from the period, or refers to it."""
        return not (self.has(within(self.selection, period)) or self.told_later(period, self.selection))

    def listing(self, interpretation: Interpretation, positions: Sequence[int], *, is_exclusive: bool = True) -> Answer:
        """An answer that is these records, in this order."""
        update = {"filtered": is_exclusive, "has_more": len(positions) > self.k}
        matches = Matches(list(positions[: self.k + 1]), is_ordered=True, is_exclusive=is_exclusive)
        return Answer(interpretation.model_copy(update=update), matches)

    def none(self, interpretation: Interpretation, notice: str) -> Answer:
        limit = " among the records that pass the filters" if has_filters(self.selection) else ""
        return Answer(interpretation, Matches([], is_exclusive=True), notice=f"{notice}{limit}.")


def within(selection: Selection, period: Period | None) -> Selection:
    """Narrows a selection to the period's days."""
    if period is None:
        return selection
    since = day_bounds(period.first, period.zone)[0] if period.first else None
    until = day_bounds(period.last, period.zone)[1] if period.last else None
    return replace(
        selection,
        since=max(filter(None, [since, selection.since]), default=None),
        until=min(filter(None, [until, selection.until]), default=None),
    )
