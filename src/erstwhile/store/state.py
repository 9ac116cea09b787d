"""Values and JSON documents."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, delete, select, tuple_

from erstwhile.store.base import WORKSPACE, Transaction
from erstwhile.store.schema import notes
from erstwhile.text.hashing import digest
from erstwhile.types.state import Note, NoteKind

_c = notes.c
_OWN = _c.workspace == WORKSPACE
_FIELDS = list(Note.model_fields)
_ALL = select(*(_c[name] for name in _FIELDS)).where(_OWN)
_READ_AT_ONCE = 200


def slot(kind: NoteKind, scope: str | None, space: str) -> str:
    return digest(kind, scope, space)


def _note(row: Sequence[Any]) -> Note:
    return Note.model_validate(dict(zip(_FIELDS, row, strict=True)))


def find(tx: Transaction, slot: str, key: str) -> Note | None:
    row = tx.run(_ALL.where(_c.slot == slot, _c.key == key)).first()
    return _note(row) if row else None


def put(tx: Transaction, note: Note) -> None:
    own = slot(note.kind, note.scope, note.space)
    remove(tx, own, note.key)
    tx.insert(notes, [vars(note) | {"slot": own}])


def _remove(tx: Transaction, *where: ColumnElement[bool]) -> int:
    return tx.run(delete(notes).where(_OWN, *where)).rowcount


def remove(tx: Transaction, slot: str, key: str) -> None:
    _remove(tx, _c.slot == slot, _c.key == key)


def any_expired(tx: Transaction, now: datetime) -> bool:
    return tx.run(select(_c.slot).where(_OWN, _c.expires_at <= now).limit(1)).first() is not None


def remove_expired(tx: Transaction, now: datetime) -> None:
    _remove(tx, _c.expires_at <= now)


def remove_scope(tx: Transaction, scope: str) -> list[Note]:
    removed = [_note(row) for row in tx.run(_ALL.where(_c.scope == scope))]
    _remove(tx, _c.scope == scope)
    return removed


def starting_at(tx: Transaction, slot: str, first: str = "") -> Iterator[Note]:
    """In the order of their keys' code points."""
    where = _c.key >= first
    while rows := tx.run(_ALL.where(_c.slot == slot, where).order_by(_c.key).limit(_READ_AT_ONCE)).all():
        yield from map(_note, rows)
        where = _c.key > rows[-1].key


def in_every_scope(tx: Transaction, kind: NoteKind, space: str, key: str | None = None) -> list[Note]:
    """In the order of their keys. No index spans the scopes, so this reads all of the workspace's notes."""
    where = [_c.kind == kind, _c.space == space, *([] if key is None else [_c.key == key])]
    return [_note(row) for row in tx.run(_ALL.where(*where).order_by(_c.key, _c.slot))]


def page(tx: Transaction, after: tuple[str, str], limit: int) -> list[Note]:
    later = tuple_(_c.slot, _c.key) > tuple_(*after, types=[_c.slot.type, _c.key.type])
    return [_note(row) for row in tx.run(_ALL.where(later).order_by(_c.slot, _c.key).limit(limit))]
