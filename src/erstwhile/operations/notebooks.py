"""The tools for Markdown notebooks and narrative threads."""

from datetime import datetime
from typing import Annotated

from pydantic import Field

from erstwhile.errors import quoted
from erstwhile.log import reader, streams, writer
from erstwhile.log.index import text_of
from erstwhile.log.removal import THREAD_PREFIX
from erstwhile.operations.base import operation
from erstwhile.operations.rendering import as_json
from erstwhile.operations.session import Session, Write
from erstwhile.operations.values import OwnerArguments
from erstwhile.records import views
from erstwhile.records.unit_of_work import UnitOfWork
from erstwhile.state import notebooks
from erstwhile.store import Transaction
from erstwhile.store import streams as stream_rows
from erstwhile.text.hashing import digest
from erstwhile.types import conventions
from erstwhile.types.base import Count, Cursor, Name, OneOrMany, Text, byte_size
from erstwhile.types.episodes import LogEntry, NewEpisode
from erstwhile.types.filters import ScopeArguments, Selection, only_scope
from erstwhile.types.state import Beat, BeatKind, Deleted, Names, Notebook, Saved, Thread

Ids = Annotated[list[Name], OneOrMany, Field(max_length=100)]


class _InNotebook(OwnerArguments):
    name: Name = Field("notes", description="The notebook.")
    section: Name | None = Field(None, description="The text of a heading. Default: the whole notebook.")


class ReadNotebook(_InNotebook, ScopeArguments):
    pass


class DeleteNotebook(Write, ReadNotebook):
    pass


class WriteNotebook(Write, _InNotebook):
    text: Text
    append: bool = Field(False, description="Add to the end, rather than replace.")


class AddBeat(Write, OwnerArguments):
    thread: Name
    text: Text
    kind: BeatKind = Field("beat", description="turning_point for a decision that changed the course.")
    episodes: Ids = Field(default_factory=list, description="The records it describes.")
    caused_by: Ids = Field(default_factory=list, description="Earlier beats, of any thread.")
    author: Name | None = None


class ReadThread(OwnerArguments, ScopeArguments):
    thread: Name
    cursor: Cursor = None
    limit: Count = 100


class ListNames(OwnerArguments, ScopeArguments):
    pass


@operation("markdown_write", "write", as_json)
def write_notebook(session: Session, args: WriteNotebook) -> Names:
    """Write a Markdown notebook, or one section of it, and get its sections. memory_recall searches it."""
    session.config.limits.check("content_bytes", byte_size(args.text), "text")

    def write(tx: Transaction, now: datetime) -> None:
        sections = notebooks.edit(
            notebooks.read(tx, args.scope, args.name), args.section, args.text, append=args.append
        )
        session.check_size("the notebook", byte_size(notebooks.join(sections)))
        session.config.limits.check("batch", len(sections), f"a notebook of {len(sections):,} sections")
        notebooks.write(UnitOfWork(tx, now), args.scope, args.name, sections)

    session.write(args, write)
    return Names(names=_notebook(session, args).sections)


@operation("markdown_read", "read", as_json)
def read_notebook(session: Session, args: ReadNotebook) -> Notebook:
    """Read a Markdown notebook, or one section of it, with the titles of all its sections."""
    return _notebook(session, args)


def _notebook(session: Session, args: _InNotebook) -> Notebook:
    with session.read() as tx:
        scope = only_scope(notebooks.scopes_with(tx, args.name), quoted(args.name)) if tx.scopes.is_all else args.scope
        sections = notebooks.read(tx, scope, args.name)
    text = notebooks.join(sections) or None
    if args.section:
        text = next((section.body for section in sections if section.has_title(args.section)), None)
    return Notebook(name=args.name, text=text, sections=[section.title for section in sections if section.title])


@operation("markdown_list", "read", as_json)
def list_notebooks(session: Session, args: ListNames) -> Names:
    """List the names of the Markdown notebooks, for markdown_read."""
    with session.read() as tx:
        return Names(
            names=sorted({str(entry.metadata.get("notebook")) for entry in notebooks.entries(tx, tx.scopes, None)})
        )


@operation("markdown_delete", "write", as_json, destructive=True)
def delete_notebook(session: Session, args: DeleteNotebook) -> Deleted:
    """Remove a Markdown notebook, or one section of it, and say whether it was there."""

    def delete(tx: Transaction, now: datetime) -> bool:
        removed = 0
        for scope in notebooks.scopes_with(tx, args.name):
            before = notebooks.read(tx, scope, args.name)
            remaining = [section for section in before if args.section and not section.has_title(args.section)]
            notebooks.write(UnitOfWork(tx, now), scope, args.name, remaining)
            removed += len(before) - len(remaining)
        return removed > 0

    return Deleted(deleted=session.write(args, delete))


def _thread_prefix(scope: str | None) -> str:
    return f"{THREAD_PREFIX}{digest(scope)[:12]}"


def _stream_id(scope: str | None, thread: str) -> str:
    return _thread_prefix(scope) + digest(thread)[:12]


def _first_beats(tx: Transaction) -> list[LogEntry]:
    """The first beat of each thread in the call's scopes. It holds the thread's name and scope."""
    prefix = THREAD_PREFIX if tx.scopes.is_all else _thread_prefix(tx.scopes.name)
    ids = stream_rows.active_ids_starting(tx, prefix)
    return [beat for id in ids for beat in reader.page(tx, Selection(stream=id), None, 1).entries]


@operation("narrative_add", "write", as_json)
def add_beat(session: Session, args: AddBeat) -> Saved:
    """Add a beat or a turning point to a named thread of the story, linked to the episodes that it describes."""
    links = {"beat": args.kind, "episodes": args.episodes, "caused_by": args.caused_by}
    stream = _stream_id(args.scope, args.thread)
    beat = NewEpisode(
        type="decision" if args.kind == "turning_point" else "event",
        source="narrative",
        content=args.text,
        author=args.author,
        scope=args.scope,
        channel=args.thread,
        stream=stream,
        metadata=links,
    )
    beat.check_size(session.config.limits)

    def add(tx: Transaction, now: datetime) -> str:
        for id in [*args.episodes, *args.caused_by]:
            views.find_record(tx, id)
        if stream_rows.find(tx, stream) is None:
            streams.create(tx, args.thread, now, args.scope, id=stream)
        return writer.remember(tx, [beat], now)[0]

    return Saved(id=session.write(args, add, [text_of(beat)]))


@operation("narrative_get", "read", as_json)
def read_thread(session: Session, args: ReadThread) -> Thread:
    """Read a thread's beats and turning points in order, with their links."""
    with session.read() as tx:
        scopes = {beat.scope for beat in _first_beats(tx) if beat.channel == args.thread} if args.all_scopes else None
        scope = args.scope if scopes is None else only_scope(scopes, quoted(args.thread))
        page = reader.page(tx, Selection(stream=_stream_id(scope, args.thread)), args.cursor, args.limit)
    beats = [
        Beat(
            kind="turning_point" if entry.metadata.get("beat") == "turning_point" else "beat",
            text=entry.content,
            **entry.model_dump(include={"id", "timestamp", "author"}),
            **{name: conventions.texts(entry.metadata.get(name)) for name in ("episodes", "caused_by")},
        )
        for entry in page.entries
    ]
    return Thread(thread=args.thread, beats=beats, next_cursor=page.next_cursor)


@operation("narrative_list", "read", as_json)
def list_threads(session: Session, args: ListNames) -> Names:
    """List the names of the narrative's threads, oldest first."""
    with session.read() as tx:
        return Names(names=list(dict.fromkeys(beat.channel for beat in _first_beats(tx) if beat.channel)))
