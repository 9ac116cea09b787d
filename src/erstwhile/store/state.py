"""Values and JSON documents."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, bindparam, delete, select, tuple_

from erstwhile.store.base import WORKSPACE, Transaction
from erstwhile.store.filters import in_scopes
from erstwhile.store.schema import notes
from erstwhile.text.hashing import digest
from erstwhile.types.state import Note, NoteKind

_col = notes.c
_IN_WORKSPACE = _col.workspace == WORKSPACE
_FIELDS = list(Note.model_fields)
_ALL = select(*(_col[name] for name in _FIELDS)).where(_IN_WORKSPACE)
_DELETE = delete(notes).where(_IN_WORKSPACE, _col.slot == bindparam("in_slot"), _col.key == bindparam("name"))
_ROWS_PER_PAGE = 200


def slot(kind: NoteKind, scope: str | None, space: str) -> str:
    return digest(kind, scope, space)


def _note(row: Sequence[Any]) -> Note:
    return Note.model_validate(dict(zip(_FIELDS, row, strict=True)))


def find(tx: Transaction, slot: str, key: str) -> Note | None:
    row = tx.run(_ALL.where(_col.slot == slot, _col.key == key)).first()
    return _note(row) if row else None


def put(tx: Transaction, note: Note) -> None:
    note_slot = slot(note.kind, note.scope, note.space)
    remove(tx, note_slot, note.key)
    tx.insert(notes, [vars(note) | {"slot": note_slot}])


def _remove(tx: Transaction, *where: ColumnElement[bool]) -> int:
    return tx.run(delete(notes).where(_IN_WORKSPACE, *where)).rowcount


def remove(tx: Transaction, slot: str, key: str) -> None:
    _remove(tx, _col.slot == slot, _col.key == key)


def any_expired(tx: Transaction, now: datetime) -> bool:
    return tx.run(select(_col.slot).where(_IN_WORKSPACE, _col.expires_at <= now).limit(1)).first() is not None


def remove_expired(tx: Transaction, now: datetime) -> None:
    _remove(tx, _col.expires_at <= now)


def remove_scope(tx: Transaction, scope: str, limit: int) -> list[Note]:
    """Removes up to `limit` of a scope's notes, and returns them."""
    removed = [_note(row) for row in tx.run(_ALL.where(_col.scope == scope).limit(limit))]
    tx.run_each(_DELETE, [{"in_slot": slot(note.kind, scope, note.space), "name": note.key} for note in removed])
    return removed


def starting_at(tx: Transaction, slot: str, first: str = "") -> Iterator[Note]:
    """Yields a slot's notes from the key `first` on, in code point order."""
    where = _col.key >= first
    while rows := tx.run(_ALL.where(_col.slot == slot, where).order_by(_col.key).limit(_ROWS_PER_PAGE)).all():
        yield from map(_note, rows)
        where = _col.key > rows[-1].key


def in_every_scope(tx: Transaction, kind: NoteKind, space: str, key: str | None = None) -> list[Note]:
    """In the order of their keys. No index spans the scopes, so this reads all of the workspace's notes."""
    where = [_col.kind == kind, _col.space == space, *([] if key is None else [_col.key == key])]
    return [_note(row) for row in tx.run(_ALL.where(*where).order_by(_col.key, _col.slot))]


def spaces(tx: Transaction, kind: NoteKind, now: datetime) -> list[str]:
    """The namespaces or collections that hold a live note of the call's own scopes."""
    is_live = _col.expires_at.is_(None) | (_col.expires_at > now)
    where = [_IN_WORKSPACE, _col.kind == kind, is_live, *in_scopes(notes, tx.scopes.owned)]
    return sorted(tx.scalars(select(_col.space).where(*where).distinct()))


def page(tx: Transaction, after: tuple[str, str], limit: int) -> list[Note]:
    later = tuple_(_col.slot, _col.key) > tuple_(*after, types=[_col.slot.type, _col.key.type])
    return [
        _note(row)
        for row in tx.run(_ALL.where(later, *in_scopes(notes, tx.scopes)).order_by(_col.slot, _col.key).limit(limit))
    ]
