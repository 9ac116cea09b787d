"""The internal operations for reviewing a record on the web page: its versions, its conversation and its sources."""

from datetime import datetime

from pydantic import Field

from erstwhile.knowledge import corrections
from erstwhile.log.index import conversation_of
from erstwhile.operations.base import operation
from erstwhile.operations.knowledge import change_status
from erstwhile.operations.memory import Get
from erstwhile.operations.rendering import as_json
from erstwhile.operations.session import Session, Write
from erstwhile.operations.views import record_preview
from erstwhile.records import views
from erstwhile.records.retrievals import retrieved
from erstwhile.records.unit_of_work import UnitOfWork
from erstwhile.store import Transaction, episodes, evidence, knowledge, pagination, passages
from erstwhile.types.base import Name
from erstwhile.types.episodes import DEFAULT_STREAM, RETIRED, EpisodeDetail, LogEntry
from erstwhile.types.filters import ScopeArguments, Scopes, Selection
from erstwhile.types.knowledge import KnowledgeEntry
from erstwhile.types.review import Outdated, OutdatedRecords, Predecessors, Surroundings
from erstwhile.types.search import RecordPreview
from erstwhile.types.traces import trace_of

_NEIGHBOURS = 3
# How far to look for the neighbours of a message that no conversation's index holds, in positions.
_NEARBY = 200
_MAX_VERSIONS = 100
_MAX_RETRIEVALS = 10


class FindOutdated(ScopeArguments):
    ids: list[Name] = Field(max_length=1000)


class Withhold(Write, ScopeArguments):
    id: Name
    actor: Name = Field("caller", description="Who, for the audit trail.")


@operation("memory_outdated", "read", as_json, internal=True)
def outdated(session: Session, args: FindOutdated) -> OutdatedRecords:
    """Say which of these records no longer hold, and which record to read instead of each."""
    found, now = dict[str, Outdated](), session.now()
    with session.read() as tx:
        entries = {id: entry for id, entry in episodes.with_ids(tx, args.ids).items() if entry.scope in tx.scopes}
        rows = [row for row in evidence.from_sources(tx, entries) if row.kind == "fact"]
        facts = knowledge.with_ids(tx, {row.record for row in rows})
        for row in rows:
            if (fact := facts.get(row.record)) and fact.is_corrected:
                found[row.source] = Outdated(reason="corrected", current=_current_knowledge(tx, fact, now))
            elif fact and fact.is_withheld:
                found[row.source] = Outdated(reason="retracted", current=fact.id)
        for entry in entries.values():
            if entry.replaced_by:
                current = _current_episode(tx, entry)
                found[entry.id] = Outdated(reason="retired" if current is None else "replaced", current=current)
        for record in knowledge.with_ids(tx, [id for id in args.ids if id not in entries]).values():
            if record.scope in tx.scopes and record.status_at(now) == "superseded":
                found[record.id] = Outdated(reason="superseded", current=_current_knowledge(tx, record, now))
    return OutdatedRecords(records=found)


def _current_episode(tx: Transaction, entry: LogEntry) -> str | None:
    """None if the last version was retired, or is gone."""
    if entry.key and (latest := episodes.current_versions(tx, [(entry.scope, entry.key)])):
        return latest[entry.scope, entry.key].id
    # A renamed file's versions have different keys.
    for _ in range(_MAX_VERSIONS):
        if entry.replaced_by is None:
            break
        if entry.replaced_by == RETIRED or not (later := episodes.with_ids(tx, [entry.replaced_by])):
            return None
        entry = later[entry.replaced_by]
    return entry.id


def _current_knowledge(tx: Transaction, record: KnowledgeEntry, now: datetime) -> str | None:
    """The last of the records that replaced this one in turn. None if it ended with no successor."""
    seen = [record.id]
    while record.status_at(now) == "superseded" and len(seen) < _MAX_VERSIONS:
        id = record.periods[-1].superseded_by if record.periods else record.body.get("corrected_by")
        if id is None or id in seen or (later := views.find(tx, id)) is None:
            break
        record = later
        seen.append(id)
    return record.id if len(seen) > 1 else None


@operation("memory_surroundings", "read", as_json, internal=True)
def surroundings(session: Session, args: Get) -> Surroundings:
    """Get the messages before and after a message in its conversation, or the records that a trace's run was given."""
    with session.read() as tx:
        record = views.find_record(tx, args.id)
        before, after, given = list[LogEntry](), list[LogEntry](), dict[str, RecordPreview]()
        if isinstance(record, LogEntry) and record.type == "message":
            before, after = _neighbours(tx, record)
        elif isinstance(record, LogEntry) and (trace := trace_of(record)):
            for retrieval in trace.retrieval_ids[-_MAX_RETRIEVALS:]:
                records = retrieved(tx, retrieval, Scopes(record.scope))
                given |= {item.id: record_preview(item) for item in records if item.scope in tx.scopes}
    return Surroundings(
        before=list(map(record_preview, before)), after=list(map(record_preview, after)), given=[*given.values()]
    )


def _neighbours(tx: Transaction, message: LogEntry) -> tuple[list[LogEntry], list[LogEntry]]:
    # A corrected message belongs where its first version was.
    position, conversation = min(episodes.with_older_versions(tx, [message.position])), conversation_of(message)
    if message.author:
        positions = passages.turns_around(tx, conversation, position, _NEIGHBOURS + 1)
    elif message.channel or message.stream != DEFAULT_STREAM or "conversation_id" in message.metadata:
        same = Selection(stream=message.stream, channel=message.channel, scopes=Scopes(message.scope).owned)
        positions = [
            *pagination.positions(
                tx, same, after=max(position - _NEARBY, 0), through=position, limit=20, from_end=True
            ),
            *pagination.positions(tx, same, after=position, through=position + _NEARBY, limit=20),
        ]
    else:
        return [], []
    turns = [
        turn
        for _, turn in sorted(episodes.at(tx, positions).items())
        if turn.type == "message" and conversation_of(turn) == conversation and not turn.replaced_by
        if turn.id != message.id and (turn.key is None or turn.key != message.key)
    ]
    before = [turn for turn in turns if turn.position < position]
    return before[-_NEIGHBOURS:], turns[len(before) :][:_NEIGHBOURS]


@operation("memory_predecessors", "read", as_json, internal=True)
def predecessors(session: Session, args: Get) -> Predecessors:
    """Get the records that would hold again if this one were retracted."""
    now = session.now()
    with session.read() as tx:
        record = views.find_record(tx, args.id)
        # An erasure hides evidence from readers, and a fact without any would be deleted.
        if not isinstance(record, KnowledgeEntry) or tx.state.open_erasures or not _has_replaced(record):
            return Predecessors(records=[])
        # The real retraction, left unsaved, so that the answer can't differ from it.
        uow = UnitOfWork(tx, now)
        change_status(uow, uow.track([record])[0], "retract", "preview", "")
        return Predecessors(
            records=[
                record_preview(after)
                for before, after in uow.changes()
                if before and not _holds(before, now) and _holds(after, now) and after.scope in tx.scopes
            ]
        )


def _has_replaced(record: KnowledgeEntry) -> bool:
    names_another = any(record.body.get(name) for name in ("replaces", "closes", "corrects"))
    return names_another or any(period.supersedes for period in record.periods)


def _holds(record: KnowledgeEntry, now: datetime) -> bool:
    return record.status_at(now) in ("active", "contested")


@operation("memory_withhold", "write", as_json, internal=True)
def withhold(session: Session, args: Withhold) -> EpisodeDetail:
    """Make recall leave a retracted fact's claim out of its sources, until the fact is restored."""

    def write(tx: Transaction, now: datetime) -> None:
        fact = views.get(tx, views.find_owned(tx, args.id).id)
        corrections.withhold(UnitOfWork(tx, now), fact, args.actor, session.task_memory.absorb)

    session.write(args, write)
    with session.read() as tx:
        return session.detail(tx, args.id)
