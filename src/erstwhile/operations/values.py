"""The tools for mutable state: values under keys, and JSON documents."""

from datetime import datetime, timedelta
from itertools import islice, takewhile
from typing import Any

from pydantic import Field

from erstwhile.errors import NotFoundError, quoted
from erstwhile.log.reader import parse_cursor
from erstwhile.operations.base import operation
from erstwhile.operations.rendering import as_json
from erstwhile.operations.session import Session, Write
from erstwhile.state import documents
from erstwhile.store import Transaction, state
from erstwhile.text.hashing import new_id
from erstwhile.text.json_text import compact_json
from erstwhile.types.base import Arguments, Count, Cursor, JsonObject, Name, byte_size
from erstwhile.types.filters import ScopeArguments, only_scope
from erstwhile.types.state import Deleted, Document, Documents, Item, Items, Names, Note, NoteKind, Saved, Stored


class OwnerArguments(Arguments):
    scope: Name | None = Field(None, description="The owner. Each scope's data is separate from shared data.")


class _InNamespace(OwnerArguments):
    namespace: Name = "default"


class GetValue(_InNamespace, ScopeArguments):
    key: Name


class DeleteValue(Write, GetValue):
    pass


class SetValue(Write, _InNamespace):
    key: Name
    value: Any
    ttl_seconds: float | None = Field(None, gt=0, le=3e9, description="Seconds until it expires.")
    expected: Any = Field(None, description="Set it only if this is its value now. Null: only if it has none.")

    @classmethod
    def without_nulls(cls, arguments: JsonObject) -> JsonObject:
        return super().without_nulls(arguments) | {
            name: arguments[name] for name in ("value", "expected") if name in arguments
        }


class ListValues(_InNamespace, ScopeArguments):
    prefix: str = Field("", max_length=500)
    cursor: Cursor = None
    limit: Count = 100


class _InCollection(OwnerArguments):
    collection: Name = "default"


class GetDocument(_InCollection, ScopeArguments):
    id: Name


class DeleteDocument(Write, GetDocument):
    pass


class SaveDocument(Write, _InCollection):
    document: JsonObject
    id: Name | None = Field(None, description="Replaces the document with this id. Default: a new one.")


class UpdateDocument(Write, _InCollection):
    id: Name
    patch: JsonObject = Field(description="Fields to merge in. Null removes one.")


class QueryDocuments(_InCollection, ScopeArguments):
    where: JsonObject = Field(
        default_factory=dict,
        description='Dotted paths with values or conditions, as in {"n": {"$gt": 2}}. The operators are $eq, $ne, '
        "$gt, $gte, $lt, $lte, $in, $contains and $exists.",
    )
    order_by: Name | None = Field(None, description="A path; prefix - for descending order. Default: the id.")
    offset: int = Field(0, ge=0, le=2**31)
    limit: Count = 100


class ListSpaces(OwnerArguments, ScopeArguments):
    pass


def _find_live(tx: Transaction, kind: NoteKind, scope: str | None, space: str, key: str, now: datetime) -> Note | None:
    note = state.find(tx, state.slot(kind, scope, space), key)
    return note if note and note.is_live(now) else None


def _find_in_scopes(tx: Transaction, kind: NoteKind, space: str, key: str) -> list[Note]:
    """The note of the call's scope with this key, or with `all_scopes` that of each scope."""
    if tx.scopes.is_all:
        return state.in_every_scope(tx, kind, space, key)
    return list(filter(None, [state.find(tx, state.slot(kind, tx.scopes.name, space), key)]))


def _get(session: Session, kind: NoteKind, space: str, key: str) -> Note | None:
    with session.read() as tx:
        live = {note.scope: note for note in _find_in_scopes(tx, kind, space, key) if note.is_live(session.now())}
    return live.get(only_scope(live, quoted(key)))


def _document(session: Session, collection: str, id: str) -> Document:
    note = _get(session, "json", collection, id)
    return _as_document(note) if note else Document(id=id, document=None, version=0)


def _as_document(note: Note) -> Document:
    return Document(id=note.key, document=note.value, **vars(note))


def _put(session: Session, tx: Transaction, old: Note | None, **fields: Any) -> int:
    session.check_size("the value", byte_size(compact_json(fields["value"])))
    state.put(tx, note := Note(version=old.version + 1 if old else 1, **fields | tx.provenance))
    return note.version


def _delete(session: Session, args: DeleteValue | DeleteDocument, kind: NoteKind, space: str, key: str) -> Deleted:
    def delete(tx: Transaction, now: datetime) -> bool:
        notes = _find_in_scopes(tx, kind, space, key)
        for note in notes:
            state.remove(tx, state.slot(kind, note.scope, space), key)
        return any(note.is_live(now) for note in notes)

    return Deleted(deleted=session.write(args, delete))


@operation("kv_get", "read", as_json)
def get_value(session: Session, args: GetValue) -> Item:
    """Get the value under a key, or null if there is none or it has expired."""
    note = _get(session, "kv", args.namespace, args.key)
    return Item(**vars(note)) if note else Item(key=args.key, value=None, version=0)


@operation("kv_set", "write", as_json)
def set_value(session: Session, args: SetValue) -> Stored:
    """Put any JSON value under a key. With expected, it is an atomic compare-and-set, as for a lock or a counter."""

    def put(tx: Transaction, now: datetime) -> tuple[bool, int]:
        old = _find_live(tx, "kv", args.scope, args.namespace, args.key, now)
        if "expected" in args.model_fields_set and not documents.json_equal(old.value if old else None, args.expected):
            return False, old.version if old else 0
        expires_at = now + timedelta(seconds=args.ttl_seconds) if args.ttl_seconds else None
        address = {"kind": "kv", "scope": args.scope, "space": args.namespace, "key": args.key}
        return True, _put(session, tx, old, value=args.value, updated_at=now, expires_at=expires_at, **address)

    stored, version = session.write(args, put)
    return Stored(stored=stored, version=version)


@operation("kv_delete", "write", as_json, destructive=True)
def delete_value(session: Session, args: DeleteValue) -> Deleted:
    """Remove the value under a key, and say whether there was one."""
    return _delete(session, args, "kv", args.namespace, args.key)


@operation("kv_list", "read", as_json)
def list_values(session: Session, args: ListValues) -> Items:
    """List the keys that begin with a prefix, in order, with their values."""
    now = session.now()
    if args.all_scopes:
        return _list_every_scope(session, args)
    with session.read() as tx:
        later = state.starting_at(tx, state.slot("kv", args.scope, args.namespace), max(args.cursor or "", args.prefix))
        with_prefix = takewhile(lambda note: note.key.startswith(args.prefix), later)
        notes = list(islice((note for note in with_prefix if note.is_live(now)), args.limit + 1))
    return Items(
        items=[Item(**vars(note)) for note in notes[: args.limit]],
        next_cursor=notes[-1].key if len(notes) > args.limit else None,
    )


def _list_every_scope(session: Session, args: ListValues) -> Items:
    """Many scopes can have one key, so here the cursor counts items."""
    now, start = session.now(), parse_cursor(args.cursor)[0]
    with session.read() as tx:
        stored = state.in_every_scope(tx, "kv", args.namespace)
    notes = [note for note in stored if note.key.startswith(args.prefix) and note.is_live(now)]
    end = start + args.limit
    return Items(
        items=[Item(**vars(note)) for note in notes[start:end]], next_cursor=str(end) if end < len(notes) else None
    )


@operation("kv_namespaces", "read", as_json)
def list_namespaces(session: Session, args: ListSpaces) -> Names:
    """List the namespaces that hold a value, for kv_list."""
    with session.read() as tx:
        return Names(names=state.spaces(tx, "kv", session.now()))


@operation("json_collections", "read", as_json)
def list_collections(session: Session, args: ListSpaces) -> Names:
    """List the collections that hold a JSON document, for json_query."""
    with session.read() as tx:
        return Names(names=state.spaces(tx, "json", session.now()))


@operation("json_save", "write", as_json)
def save_document(session: Session, args: SaveDocument) -> Saved:
    """Store a JSON object in a collection, to be found again by json_query, and get its id."""

    def save(tx: Transaction, now: datetime) -> str:
        id = args.id or new_id("doc")
        old = _find_live(tx, "json", args.scope, args.collection, id, now)
        address = {"kind": "json", "scope": args.scope, "space": args.collection, "key": id}
        _put(session, tx, old, value=args.document, updated_at=now, **address)
        return id

    return Saved(id=session.write(args, save))


@operation("json_get", "read", as_json)
def get_document(session: Session, args: GetDocument) -> Document:
    """Get one JSON document by its id, or null if there is none."""
    return _document(session, args.collection, args.id)


@operation("json_update", "write", as_json)
def update_document(session: Session, args: UpdateDocument) -> Document:
    """Atomically merge fields into a JSON document, and get the result."""

    def update(tx: Transaction, now: datetime) -> None:
        if (old := _find_live(tx, "json", args.scope, args.collection, args.id, now)) is None:
            raise NotFoundError(f"the collection {quoted(args.collection)} has no document {quoted(args.id)}")
        address = old.model_dump(include={"kind", "scope", "space", "key"})
        _put(session, tx, old, value=documents.merge_patch(old.value, args.patch), updated_at=now, **address)

    session.write(args, update)
    return _document(session, args.collection, args.id)


@operation("json_delete", "write", as_json, destructive=True)
def delete_document(session: Session, args: DeleteDocument) -> Deleted:
    """Remove a JSON document from its collection, and say whether it was there."""
    return _delete(session, args, "json", args.collection, args.id)


@operation("json_query", "read", as_json)
def query_documents(session: Session, args: QueryDocuments) -> Documents:
    """Find the JSON documents of a collection whose fields meet all the given conditions."""
    matches = documents.compile_query(args.where)
    with session.read() as tx:
        stored = (
            state.in_every_scope(tx, "json", args.collection)
            if args.all_scopes
            else state.starting_at(tx, state.slot("json", args.scope, args.collection))
        )
        notes = [note for note in stored if matches(note.value)]
    if path := args.order_by:
        notes.sort(
            key=lambda note: documents.sort_key(note.value, path.removeprefix("-")), reverse=path.startswith("-")
        )
    page = notes[args.offset : args.offset + args.limit]
    return Documents(documents=[_as_document(note) for note in page], total=len(notes))
