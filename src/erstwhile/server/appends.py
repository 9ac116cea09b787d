"""Group commit: the appends that are waiting in one workspace share a transaction, and so one wait for the disk."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from erstwhile.errors import ErstwhileError
from erstwhile.operations.base import Operation
from erstwhile.operations.episodic import AppendEvent, append_event, append_events
from erstwhile.operations.session import Session
from erstwhile.store.errors import is_caused_by_data
from erstwhile.types.base import Record
from erstwhile.types.episodes import Event

# A larger append is written alone, because it would hold up its group.
MAX_BYTES = 32 * 1024

# Runs an operation with one request's key and arguments.
Call = Callable[[Operation[AppendEvent, Any]], object]
# None means that nothing was stored, and that the call should be made alone, where it fails or waits by itself.
Outcome = Event | ErstwhileError | None


def commit(calls: Sequence[Call]) -> list[Outcome]:
    """Returns after the commit, so an acknowledged append is as durable as one that was made alone."""
    accepted: list[tuple[Session, AppendEvent]] = []

    def accept(session: Session, args: AppendEvent) -> Record:
        accepted.append((session, args))
        return Record()

    # Each call passes all the usual checks, and only its handler is put off.
    checking = replace(append_event, handler=accept)  # type: ignore[arg-type]
    errors = [_error_of(call, checking) for call in calls]
    outcomes = iter(_store(accepted) if accepted else ())
    return [error or next(outcomes) for error in errors]


def _error_of(call: Call, operation: Operation[AppendEvent, Any]) -> ErstwhileError | None:
    try:
        call(operation)
    except ErstwhileError as error:
        return error
    return None


def _store(group: Sequence[tuple[Session, AppendEvent]]) -> list[Outcome]:
    """Halves a group that fails, until the appends at fault are alone."""
    try:
        return list(append_events(group))
    except ErstwhileError as error:
        if error.__cause__ and not is_caused_by_data(error):
            # The store failed, perhaps after the commit. Trying again could store the events twice.
            return [error] * len(group)
    middle = len(group) // 2
    return [*_store(group[:middle]), *_store(group[middle:])] if middle else [None]
