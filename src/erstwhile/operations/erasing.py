"""What the operations that erase have in common."""

from typing import Any

from erstwhile.erasure.eraser import Outcome
from erstwhile.erasure.targets import Plan, Target
from erstwhile.errors import UnavailableError
from erstwhile.operations.session import Session, Write


def erase(session: Session, arguments: Write, target: Target) -> Outcome:
    with session.read() as tx:
        plan = Plan.of(tx, target)
    receipt: list[Any] = session.write(arguments, lambda tx, now: list(session.eraser.begin(tx, now, plan)))
    return session.eraser.complete(session.workspace, target, Outcome(*receipt))


def remove_copies(session: Session) -> list[str]:
    """Updates the copies of lessons outside the store. Returns notices about whatever stays of erased records."""
    try:
        return [*session.store.erasure_notices, *session.task_memory.flush(session.workspace, session.worker)]
    except UnavailableError as error:
        return [f"Copies of the erased lessons may stay until the next flush, because {error}."]
