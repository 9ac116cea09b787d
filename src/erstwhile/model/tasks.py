"""Tasks: the current state of each ticket, and how it got there."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime

from pydantic import Field

from erstwhile.model.fields import Record
from erstwhile.model.graph import preview


@dataclass(frozen=True, slots=True)
class TaskUpdate:
    """What one episode says of a ticket. None leaves a value as it was, and an empty assignee clears it."""

    position: int
    ticket: str
    ticket_id: str
    status: str | None
    assignee: str | None
    id: str
    timestamp: datetime
    scope: str | None


class Transition(Record):
    id: str = Field(description="The episode that made this change.")
    status: str | None
    assignee: str | None
    timestamp: datetime


class Task(Record):
    ticket_id: str
    status: str | None
    assignee: str | None
    history: list[Transition]
    title: str = Field(description="The first line of the ticket's first episode.")
    id: str = Field(description="The ticket's latest episode.")
    content: str = Field(description="The start of that episode's text.")
    updated_at: datetime
    scope: str | None


@dataclass(frozen=True, slots=True)
class TicketState:
    first: TaskUpdate
    latest: TaskUpdate
    history: list[Transition]

    @property
    def now(self) -> Transition:
        return self.history[-1]

    def as_task(self, texts: Mapping[int, str]) -> Task:
        """`texts` holds the content of the first and latest episodes, by position."""
        now, latest = self.now, self.latest
        return Task(
            ticket_id=latest.ticket_id,
            status=now.status,
            assignee=now.assignee,
            history=self.history,
            id=latest.id,
            title=preview(texts[self.first.position].strip().partition("\n")[0]),
            content=preview(texts[latest.position]),
            updated_at=latest.timestamp,
            scope=latest.scope,
        )


def ticket_states(updates: Iterable[TaskUpdate]) -> dict[str, TicketState]:
    """Replays updates by the time they happened, whatever order they were stored in."""
    states: dict[str, TicketState] = {}
    for update in sorted(updates, key=lambda one: (one.timestamp, one.position)):
        history = states[update.ticket].history if update.ticket in states else []
        before = (history[-1].status, history[-1].assignee) if history else (None, None)
        status, assignee = update.status or before[0], before[1] if update.assignee is None else update.assignee or None
        if not history or (status, assignee) != before:
            history.append(Transition(id=update.id, status=status, assignee=assignee, timestamp=update.timestamp))
        states[update.ticket] = TicketState(
            states[update.ticket].first if update.ticket in states else update, update, history
        )
    return states
