"""One end user's votes on a shared record count once, so that no user decides what everyone is told."""

from erstwhile.store import Transaction, tombstones
from erstwhile.text.hashing import digest
from erstwhile.types.episodes import LogEntry
from erstwhile.types.knowledge import KnowledgeEntry


def _mark(tx: Transaction, record: LogEntry | KnowledgeEntry) -> str | None:
    return digest("voted", tx.scopes.name, record.id) if tx.scopes.name and record.scope is None else None


def admit(tx: Transaction, record: LogEntry | KnowledgeEntry) -> bool:
    """Notes a vote on a record's own id. False if it must not be counted."""
    if mark := _mark(tx, record):
        if tombstones.among(tx, [mark]):
            return False
        tombstones.add(tx, [mark])
    return True


def withdraw(tx: Transaction, record: LogEntry | KnowledgeEntry) -> None:
    """Lets the call's scope vote again, once its vote has been undone."""
    if mark := _mark(tx, record):
        tombstones.remove(tx, mark)
