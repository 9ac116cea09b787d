"""An end user's vote on a shared record counts once however often it is repeated, so that no user decides for all."""

from erstwhile.store import Transaction, tombstones
from erstwhile.text.hashing import digest
from erstwhile.types.episodes import LogEntry
from erstwhile.types.knowledge import KnowledgeEntry


def _mark(tx: Transaction, record: LogEntry | KnowledgeEntry, helpful: bool) -> str | None:
    return digest("voted", tx.scopes.name, record.id, helpful) if tx.scopes.name and record.scope is None else None


def admit(tx: Transaction, record: LogEntry | KnowledgeEntry, helpful: bool) -> bool:
    """Notes a vote on a record's own id. False if it must not be counted."""
    if mark := _mark(tx, record, helpful):
        if tombstones.among(tx, [mark]):
            return False
        tombstones.add(tx, [mark])
    return True


def withdraw(tx: Transaction, record: LogEntry | KnowledgeEntry, helpful: bool) -> None:
    """Lets the call's scope vote again, once its vote has been undone."""
    if mark := _mark(tx, record, helpful):
        tombstones.remove(tx, mark)
