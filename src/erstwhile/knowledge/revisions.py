"""Corrections that a caller makes to knowledge."""

from typing import Literal

from erstwhile.errors import ConflictError
from erstwhile.records import registry
from erstwhile.records.unit_of_work import UnitOfWork
from erstwhile.types.knowledge import KnowledgeEntry

Action = Literal["supersede", "contest", "retract", "restore", "reword"]


def reword(shelf: UnitOfWork, entry: KnowledgeEntry, text: str, actor: str, reason: str) -> None:
    shelf.note(entry, "revise", f"{reason} It read: {entry.text}".strip(), actor)
    entry.wording = text
    shelf.save()


def rule(shelf: UnitOfWork, entry: KnowledgeEntry, action: Action, actor: str, reason: str) -> None:
    """Contests, retracts or restores a record."""
    if action == "contest" and not entry.is_in_effect:
        raise ConflictError(f"{entry.id} is {entry.status}, so there is nothing to contest")
    kind = registry.kind_of(entry.kind)
    moment = kind.revised_at(entry, (shelf.now, shelf.tx.state.last_position))
    if action == "restore":
        entry.retracted = entry.contested = None
    elif action == "retract":
        entry.retracted = moment
    else:
        entry.contested = moment
    shelf.note(entry, action, reason, actor)
    kind.update_status(shelf, entry)
    shelf.save()
