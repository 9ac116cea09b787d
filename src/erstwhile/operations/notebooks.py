"""The tools for what an agent writes up: Markdown notebooks, and the threads of a narrative."""

from datetime import datetime
from typing import Annotated

from pydantic import Field

from erstwhile.errors import quoted
from erstwhile.log import reader, streams, writer
from erstwhile.operations.base import operation
from erstwhile.operations.rendering import as_json
from erstwhile.operations.session import Session, Write
from erstwhile.operations.values import Owned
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


class _InNotebook(Owned):
    name: Name = Field("notes", description="The notebook.")
    section: Name | None = Field(None, description="The text of a heading. Default: the whole notebook.")


class ReadNotebook(_InNotebook, ScopeArguments):
    pass


class DeleteNotebook(Write, ReadNotebook):
    pass


class WriteNotebook(Write, _InNotebook):
    text: Text
    append: bool = Field(False, description="Add to the end, rather than replace.")


class AddBeat(Write, Owned):
    thread: Name
    text: Text
    kind: BeatKind = Field("beat", description="turning_point for a decision that changed the course.")
    episodes: Ids = Field(default_factory=list, description="The records that it tells of.")
    caused_by: Ids = Field(default_factory=list, description="Earlier beats, of any thread.")
    author: Name | None = None


class ReadThread(Owned, ScopeArguments):
    thread: Name
    cursor: Cursor = None
    limit: Count = 100


class ListNames(Owned, ScopeArguments):
    pass


@operation("markdown_write", "write", as_json)
def write_notebook(session: Session, args: WriteNotebook) -> Names:
    """Write a Markdown notebook, or one section of it, and get its sections. memory_recall finds what it says."""
    session.config.limits.check("content_bytes", byte_size(args.text), "text")

    def write(tx: Transaction, now: datetime) -> None:
        sections = notebooks.edited(
            notebooks.read(tx, args.scope, args.name), args.section, args.text, append=args.append
        )
        size = sum(byte_size(one.text) for one in sections)
        session.config.limits.check("content_bytes", size, f"the notebook, at {size:,} bytes,")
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
        scope = only_scope(notebooks.holders(tx, args.name), quoted(args.name)) if tx.scopes.is_all else args.scope
        sections = notebooks.read(tx, scope, args.name)
    text = "".join(one.text for one in sections) or None
    if args.section:
        text = next((one.body for one in sections if one.is_called(args.section)), None)
    return Notebook(name=args.name, text=text, sections=[one.title for one in sections if one.title])


@operation("markdown_list", "read", as_json)
def list_notebooks(session: Session, args: ListNames) -> Names:
    """List the names of the Markdown notebooks, for markdown_read."""
    with session.read() as tx:
        return Names(
            names=sorted({str(one.metadata.get("notebook")) for one in notebooks.entries(tx, tx.scopes, None)})
        )


@operation("markdown_delete", "write", as_json, destructive=True)
def delete_notebook(session: Session, args: DeleteNotebook) -> Deleted:
    """Remove a Markdown notebook, or one section of it, and say whether it was there."""

    def delete(tx: Transaction, now: datetime) -> bool:
        removed = 0
        for scope in notebooks.holders(tx, args.name):
            before = notebooks.read(tx, scope, args.name)
            kept = [section for section in before if args.section and not section.is_called(args.section)]
            notebooks.write(UnitOfWork(tx, now), scope, args.name, kept)
            removed += len(before) - len(kept)
        return removed > 0

    return Deleted(deleted=session.write(args, delete))


def _threads_of(scope: str | None) -> str:
    return f"thread_{digest(scope)[:12]}"


def _stream(scope: str | None, thread: str) -> str:
    return _threads_of(scope) + digest(thread)[:12]


def _first_beats(tx: Transaction) -> list[LogEntry]:
    """The first beat of each thread in the call's scopes. It holds the thread's name and scope."""
    prefix = "thread_" if tx.scopes.is_all else _threads_of(tx.scopes.name)
    ids = [stream.id for stream in stream_rows.listing(tx, with_archived=False) if stream.id.startswith(prefix)]
    return [beat for id in ids for beat in reader.page(tx, Selection(stream=id), None, 1).entries]


@operation("narrative_add", "write", as_json)
def add_beat(session: Session, args: AddBeat) -> Saved:
    """Add a beat or a turning point to a named thread of the story, linked to the episodes that it tells of."""
    links = {"beat": args.kind, "episodes": args.episodes, "caused_by": args.caused_by}
    stream = _stream(args.scope, args.thread)
    own = {"content": args.text, "author": args.author, "scope": args.scope, "channel": args.thread, "stream": stream}
    beat = NewEpisode.model_validate(
        own
        | {"type": "decision" if args.kind == "turning_point" else "event", "source": "narrative", "metadata": links}
    )
    beat.check_size(session.config.limits)

    def add(tx: Transaction, now: datetime) -> str:
        for id in [*args.episodes, *args.caused_by]:
            views.find_record(tx, id)
        if stream_rows.find(tx, stream) is None:
            streams.create(tx, args.thread, now, args.scope, id=stream)
        return writer.remember(tx, [beat], now)[0]

    return Saved(id=session.write(args, add))


@operation("narrative_get", "read", as_json)
def read_thread(session: Session, args: ReadThread) -> Thread:
    """Read a thread's beats and turning points in order, with their links."""
    with session.read() as tx:
        holders = {beat.scope for beat in _first_beats(tx) if beat.channel == args.thread} if args.all_scopes else None
        scope = args.scope if holders is None else only_scope(holders, quoted(args.thread))
        page = reader.page(tx, Selection(stream=_stream(scope, args.thread)), args.cursor, args.limit)
    beats = [
        Beat(
            kind="turning_point" if one.metadata.get("beat") == "turning_point" else "beat",
            text=one.content,
            **one.model_dump(include={"id", "timestamp", "author"}),
            **{name: conventions.texts(one.metadata.get(name)) for name in ("episodes", "caused_by")},
        )
        for one in page.entries
    ]
    return Thread(thread=args.thread, beats=beats, next_cursor=page.next_cursor)


@operation("narrative_list", "read", as_json)
def list_threads(session: Session, args: ListNames) -> Names:
    """List the names of the narrative's threads, oldest first."""
    with session.read() as tx:
        return Names(names=list(dict.fromkeys(beat.channel for beat in _first_beats(tx) if beat.channel)))
