"""The internal operations behind the web page's views of users: their profiles, histories and conversations."""

from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, date, datetime, time
from itertools import islice
from typing import NamedTuple

from pydantic import Field

from erstwhile.knowledge.facts import statements
from erstwhile.log import reader
from erstwhile.log.reader import parse_cursor
from erstwhile.operations.base import operation
from erstwhile.operations.rendering import as_json
from erstwhile.operations.session import Session
from erstwhile.records import views
from erstwhile.search.entities import episode_preview
from erstwhile.store import Transaction, episodes, jobs, knowledge, pagination, scopes
from erstwhile.types.base import Arguments, Count, Cursor, JsonObject, Name, Scope
from erstwhile.types.episodes import DEFAULT_STREAM, LogEntry
from erstwhile.types.filters import Filters, Selection
from erstwhile.types.knowledge import KnowledgeEntry, Period
from erstwhile.types.users import (
    Conversation,
    ConversationPage,
    Ending,
    Holdings,
    StatementPage,
    StatementPeriod,
    Successor,
    Transcript,
    User,
    UserPage,
    UserState,
)

_MAX_COUNT = 1000
_NAMES_PER_SCAN = 2000
_MAX_PREVIEWS = 5
_MAX_SOURCES = 3
_MESSAGES_PER_SCAN = 200
_MAX_SCANS = 10
_MAX_MESSAGE_CHARACTERS = 4000


class _Paged(Arguments):
    cursor: Cursor = None
    limit: Count = 25


class ListUsers(_Paged):
    containing: Name | None = Field(None, description="Only the scopes with this in their names, in any case.")
    prefer_exact: bool = Field(False, description="If a scope has exactly that name, list it alone.")


class OfUser(Arguments):
    scope: Scope = None


class ListStatements(OfUser, _Paged):
    history: bool = Field(False, description="Every period, last changed first, instead of the current profile.")


class ListConversations(OfUser, _Paged):
    pass


class GetTranscript(OfUser, _Paged):
    stream: Name = DEFAULT_STREAM
    name: Name | None = Field(None, description="The conversation's id.")
    day: date | None = Field(None, strict=False, description="For the messages that have no conversation id, in UTC.")


@operation("memory_users", "read", as_json, internal=True, keeps_fixed_scope=True)
def list_users(session: Session, args: ListUsers) -> UserPage:
    """List the scopes that own anything, by name."""
    with session.read() as tx:
        name = args.containing if args.prefer_exact and tx.scopes.is_all else None
        exact = [name] if name and scopes.exists(tx, name) else []
        names = exact or list(islice(_names(tx, args), args.limit + 1))
        totals = {name: scopes.count_and_last(tx, name, _MAX_COUNT) for name in names[: args.limit]}
        latest = episodes.at(tx, [position for _, position in totals.values() if position])
    users = [
        User(scope=name, episodes=count, latest=episode_preview(latest[position]) if position else None)
        for name, (count, position) in totals.items()
    ]
    next_cursor = users[-1].scope if len(names) > args.limit else None
    return UserPage(users=users, max_count=_MAX_COUNT, is_exact=bool(exact), next_cursor=next_cursor)


def _names(tx: Transaction, args: ListUsers) -> Iterator[str]:
    if tx.scopes.name is not None:
        yield tx.scopes.name
        return
    # Matched here, because SQLite folds the case of ASCII only.
    part, after = (args.containing or "").casefold(), args.cursor or ""
    while names := scopes.names(tx, after, size := _NAMES_PER_SCAN if part else args.limit + 1):
        yield from (name for name in names if part in name.casefold())
        if len(names) < size:
            return
        after = names[-1]


@operation("memory_user", "read", as_json, internal=True)
def user_state(session: Session, args: OfUser) -> UserState:
    """Say whether anything is stored for a scope, and whether some of that is still to be read or embedded."""
    with session.read() as tx:
        name = tx.scopes.name
        kinds: tuple[jobs.Kind, ...] = ("profile", "embed")
        return UserState(
            exists=name is None or scopes.exists(tx, name),
            is_behind=any(jobs.latest_in_scope(tx, kind, name, 1) for kind in kinds),
        )


@operation("memory_holdings", "read", as_json, internal=True)
def holdings(session: Session, args: OfUser) -> Holdings:
    """Count what a scope owns, which is what memory_forget erases with that scope."""
    with session.read() as tx:
        # No scope owns the shared records, and no scope has an empty name.
        scope = tx.scopes.name or ""
        counts = scopes.counts(tx, scope) | ({"keys": 0} if tx.scopes.is_fixed else {})
        latest = episodes.at(tx, scopes.latest_positions(tx, scope, _MAX_PREVIEWS))
    return Holdings(latest=[episode_preview(latest[at]) for at in sorted(latest, reverse=True)], **counts)


Held = tuple[KnowledgeEntry, Period]


@operation("memory_statements", "read", as_json, internal=True)
def list_statements(session: Session, args: ListStatements) -> StatementPage:
    """List a scope's statements with their periods and sources, in the order of memory_profile."""
    offset, now = parse_cursor(args.cursor)[0], session.now()
    with session.read() as tx:
        scope = tx.scopes.name
        entries = statements.of_scope(tx, scope)
        held = _history(entries) if args.history else current(entries, now)
        return StatementPage(
            statements=described(tx, held[offset : offset + args.limit], now),
            total=len(held),
            is_behind=bool(jobs.latest_in_scope(tx, "profile", scope, 1)),
            next_cursor=str(offset + args.limit) if offset + args.limit < len(held) else None,
        )


def current(entries: Sequence[KnowledgeEntry], now: datetime) -> list[Held]:
    held = [(entry, period) for entry in entries if (period := entry.period_at(now))]
    held.sort(key=lambda pair: (pair[1].valid_from, pair[0].position), reverse=True)
    return sorted(held, key=lambda pair: statements.KINDS.index(pair[0].body["kind"]))


def _history(entries: Sequence[KnowledgeEntry]) -> list[Held]:
    def last_change(pair: Held) -> tuple[datetime, int]:
        return pair[1].valid_to or pair[1].valid_from, pair[0].position

    return sorted(((entry, period) for entry in entries for period in entry.periods), key=last_change, reverse=True)


def described(tx: Transaction, held: Sequence[Held], now: datetime) -> list[StatementPeriod]:
    successors = knowledge.with_ids(tx, {period.superseded_by for _, period in held if period.superseded_by})

    def describe(entry: KnowledgeEntry, period: Period) -> StatementPeriod:
        successor = successors.get(period.superseded_by or "")
        has_ended = period.valid_to is not None and period.valid_to <= now
        return StatementPeriod(
            id=entry.id,
            content=entry.text,
            kind=entry.body["kind"],
            valid_from=period.valid_from,
            valid_to=period.valid_to,
            ending=_ending(entry, period, successor) if has_ended else None,
            successor=Successor(id=successor.id, content=successor.text) if successor else None,
            is_scheduled=period.valid_from > now,
            is_contested=entry.status == "contested",
            is_reported=entry.is_reported,
            pinned=entry.pinned,
            support=entry.support,
            sources=views.sources(tx, entry, 0, _MAX_SOURCES),
        )

    return [describe(*pair) for pair in held]


def _ending(entry: KnowledgeEntry, period: Period, successor: KnowledgeEntry | None) -> Ending:
    if successor is None:
        return "retracted" if entry.retracted and period == entry.periods[-1] else "ended"
    if successor.id == entry.body.get("corrected_by"):
        return "corrected"
    return "withdrawn" if successor.statement_kind == "denial" else "replaced"


class _Thread(NamedTuple):
    stream: str
    name: str | None
    day: date | None

    @classmethod
    def of(cls, stream: str, timestamp: datetime, metadata: JsonObject) -> "_Thread":
        name = metadata.get("conversation_id")
        return (
            cls(stream, name, None) if isinstance(name, str) and name.strip() else cls(stream, None, timestamp.date())
        )

    def selection(self, tx: Transaction) -> Selection:
        since, until = (datetime.combine(self.day, end, UTC) if self.day else None for end in (time.min, time.max))
        metadata = {"conversation_id": self.name} if self.name else None
        return Selection(
            types=["message"], stream=self.stream, scopes=tx.scopes.owned, metadata=metadata, since=since, until=until
        )


@operation("memory_conversations", "read", as_json, internal=True)
def list_conversations(session: Session, args: ListConversations) -> ConversationPage:
    """List a scope's conversations, last stored first. One that others interrupted may be on a later page too."""
    last: dict[_Thread, datetime] = {}
    first: dict[_Thread, int] = {}
    next_cursor = None
    with session.read() as tx:
        through = parse_cursor(args.cursor)[0] if args.cursor else None
        for number, header in enumerate(_headers(tx, tx.scopes.name or "", through)):
            thread = _Thread.of(header.stream, header.timestamp, header.metadata)
            if (thread not in last and len(last) == args.limit) or number == _MAX_SCANS * _MESSAGES_PER_SCAN:
                next_cursor = str(header.position)
                break
            last[thread], first[thread] = max(header.timestamp, last.get(thread, header.timestamp)), header.position
        openings = _current_versions(tx, episodes.at(tx, first.values()).values())
    conversations = [
        Conversation(opening=episode_preview(openings[first[thread]]), last_at=at, **thread._asdict())
        for thread, at in last.items()
    ]
    return ConversationPage(conversations=conversations, next_cursor=next_cursor)


def _headers(tx: Transaction, scope: str, through: int | None) -> Iterator[scopes.MessageHeader]:
    while headers := scopes.message_headers(tx, scope, through, _MESSAGES_PER_SCAN):
        yield from headers
        through = headers[-1].position - 1


@operation("memory_transcript", "read", as_json, internal=True)
def transcript(session: Session, args: GetTranscript) -> Transcript:
    """List the messages of one of a scope's conversations. A corrected message keeps its place."""
    thread = _Thread(args.stream, args.name, None if args.name else args.day or session.now().date())
    with session.read() as tx:
        # It rejects an archived stream.
        thread = thread._replace(stream=reader.selection(tx, Filters(stream=args.stream)).stream or args.stream)
        after = parse_cursor(args.cursor)[0]
        positions = pagination.positions(tx, thread.selection(tx), after=after, limit=args.limit + 1)
        entries = episodes.at(tx, positions[: args.limit]).values()
        own = [entry for entry in entries if _Thread.of(entry.stream, entry.timestamp, entry.metadata) == thread]
        versions = _current_versions(tx, [entry for entry in own if entry.source != "revision"])
    shown = {versions[position].id: versions[position] for position in sorted(versions)}
    return Transcript(
        messages=[episode_preview(entry).model_copy(update={"content": _cut(entry)}) for entry in shown.values()],
        next_cursor=str(positions[args.limit - 1]) if len(positions) > args.limit else None,
    )


def _cut(entry: LogEntry) -> str:
    return entry.content[:_MAX_MESSAGE_CHARACTERS] + "…" * (len(entry.content) > _MAX_MESSAGE_CHARACTERS)


def _current_versions(tx: Transaction, entries: Collection[LogEntry]) -> dict[int, LogEntry]:
    """By the position of the entry that each stands for."""
    latest = episodes.current_versions(tx, [(entry.scope, entry.key) for entry in entries if entry.key])
    return {entry.position: latest.get((entry.scope, entry.key or ""), entry) for entry in entries}
