"""The tools for an agent's own runs: recording, suggestions and feedback."""

from collections.abc import Sequence
from datetime import datetime

from pydantic import AliasChoices, Field

from erstwhile.errors import NotFoundError, quoted
from erstwhile.knowledge import votes
from erstwhile.log.index import text_of
from erstwhile.log.writer import Batch
from erstwhile.operations import rendering
from erstwhile.operations.base import operation
from erstwhile.operations.session import LocalOnly, Session, Write
from erstwhile.records import unit_of_work, views
from erstwhile.records.retrievals import is_retrieval
from erstwhile.records.unit_of_work import UnitOfWork
from erstwhile.store import Transaction, episodes, knowledge, strengths
from erstwhile.text.masking import mask_json
from erstwhile.traces import parser
from erstwhile.traces.memory_calls import is_memory_tool
from erstwhile.types.base import JsonObject, LocalTime, Name, Record, Scope, Tags, byte_size
from erstwhile.types.consolidation import Suggestion
from erstwhile.types.episodes import EpisodeDetail, Key, KnowledgeKind, NewEpisode
from erstwhile.types.filters import Filters, ScopeArguments
from erstwhile.types.knowledge import Competence, KnowledgeEntry, Plan
from erstwhile.types.traces import TRACE_EVENT, NewCalls, NewTrace

_MIN_SEMANTIC_SCORE = 0.3


class RecordTrace(Write, NewTrace):
    key: Key | None = Field(None, description="Names the run: recording it again replaces the earlier version.")
    author: Name | None = Field(None, description="The agent that made the run.")
    timestamp: LocalTime | None = Field(None, description="When it happened (ISO 8601). Default: now.")
    tags: Tags = Field(default_factory=list)
    metadata: JsonObject = Field(default_factory=dict)
    pinned: bool = Field(False, description="Exempt from fading.")
    stream: Name | None = None
    scope: Scope = None


class Recorded(Record):
    id: str
    notices: list[str] = Field(default_factory=list)


class Suggest(ScopeArguments):
    goal: str = Field(description="What you are trying to do, in the words of the request.")
    calls: NewCalls = Field(default_factory=list, description="Your calls so far, in order. Results help.")
    k: int = Field(3, ge=1, le=50, description="Maximum number of competences, and of plans.")


class Feedback(Write, ScopeArguments):
    id: Name = Field(
        validation_alias=AliasChoices("id", "retrieval_id"), description="A record's id, or a retrieval_id."
    )
    helpful: bool
    local_only: LocalOnly = False


@operation("experience_record", "write", lambda result: " ".join([f"Recorded: {result.id}", *result.notices]))
def record(session: Session, args: RecordTrace) -> Recorded:
    """Record a finished run: its conversation or its tool calls, and how it ended. Failures are as useful as
    successes. Runs that repeat become lessons, competences and plans. Credentials are masked."""
    trace = parser.build(args, session.config.limits)
    fields = args.model_dump(include={"key", "author", "timestamp", "pinned", "stream", "scope"})
    episode = NewEpisode(
        type="event",
        content=parser.summary(trace),
        tags=mask_json(args.tags),
        metadata=mask_json(args.metadata),
        **fields,
    )
    episode.check_size(session.config.limits)
    payload = trace.model_dump(mode="json", exclude_none=True)

    def write(tx: Transaction, now: datetime) -> str:
        batch = Batch(tx, now, [(episode.scope, episode.key)])
        earlier = batch.latest(episode.scope, episode.key)
        id, is_new = batch.remember(episode, "captured", event=(TRACE_EVENT, payload))
        batch.save()
        session.task_memory.absorb(UnitOfWork(tx, now), list(episodes.with_ids(tx, [id] * is_new).values()), earlier)
        return id

    notices = [
        f"{quoted(id)} is not a retrieval_id, so nothing was credited for it."
        for id in args.retrieval_ids
        if not is_retrieval(id)
    ]
    return Recorded(id=session.write(args, write, [text_of(episode)]), notices=notices[:3])


@operation("experience_suggest", "read", rendering.suggestion, match_fields=("next",))
def suggest(session: Session, args: Suggest) -> Suggestion:
    """Ask what earlier runs with a goal like yours did next: the likely next tools, the competences and plans that
    match, and the errors that those tools have given, with what fixed them. Use it when you start, and when stuck."""
    session.config.limits.check("content_bytes", byte_size(args.goal), "goal")
    session.config.limits.check("batch", len(args.calls), f"calls, with {len(args.calls):,} items,")
    calls = [parser.as_call(call, f"calls[{index}]") for index, call in enumerate(args.calls)]
    calls = [call for call in calls if not is_memory_tool(call.tool)]
    with session.read() as tx:
        adviser, shared = session.advisers.adviser(tx), session.advisers.shared_runs(tx)
    advice = adviser.advise(args.goal, calls, shared)
    competences = advice.competences or ([] if adviser.is_empty else _semantic_matches(session, args, "competence"))
    plans = advice.plans or ([] if adviser.is_empty or advice.competences else _semantic_matches(session, args, "plan"))
    unknown = (
        sorted({call.tool for call in calls} - {prediction.tool for prediction in advice.next}) if advice.next else []
    )
    with session.read() as tx:
        viewer = session.viewer(tx)
        unconsolidated = strengths.count_unconsolidated(tx) if not advice.next else 0
        return Suggestion(
            next=advice.next,
            competences=[viewer.view(entry, Competence) for entry in _in_effect(tx, competences, args.k)],
            plans=[viewer.view(entry, Plan) for entry in _in_effect(tx, plans, args.k)],
            pitfalls=advice.pitfalls,
            notices=["No run has been consolidated yet; memory_consolidate does that now."] * bool(unconsolidated)
            + [f"No earlier run called {quoted(tool)}." for tool in unknown[:3]],
        )


def _semantic_matches(session: Session, args: Suggest, kind: KnowledgeKind) -> list[str]:
    """The fallback for a goal that shares no word with any earlier goal."""
    search = session.search(with_reranker=False)
    hits = search.recall(args.goal, Filters(), args.k, session.now(), [kind]).hits if args.goal.strip() else []
    return [hit.id for hit in hits if hit.score >= _MIN_SEMANTIC_SCORE]


def _in_effect(tx: Transaction, ids: Sequence[str], k: int) -> list[KnowledgeEntry]:
    """The records in effect, in the given order, except that those with mostly harmful feedback come last."""
    entries = knowledge.with_ids(tx, ids)
    current = [entries[id] for id in ids if id in entries and entries[id].is_in_effect]
    return sorted(current, key=lambda entry: entry.harmful > entry.helpful)[:k]


@operation("experience_feedback", "write", rendering.credited)
def feedback(session: Session, args: Feedback) -> EpisodeDetail:
    """Report whether a record, or the records of a retrieval_id, helped. Helpful records last longer and rank
    higher; misleading ones fade sooner."""
    task_memory = session.task_memory

    def credit(tx: Transaction, now: datetime) -> list[str]:
        uow = UnitOfWork(tx, now)
        if (ids := task_memory.credit(uow, args.id, args.helpful, share=not args.local_only)) is None:
            if votes.admit(tx, record := views.find_record(tx, args.id), args.helpful):
                unit_of_work.credit(uow, record, args.helpful, session.config.retention)
            ids = [args.id]
        uow.save()
        return ids

    ids = session.write(args, credit)
    if not args.local_only:
        if ids:
            task_memory.flush(session.workspace, session.worker)
        elif detail := task_memory.forward_feedback(
            session.workspace, args.model_dump(exclude={"by_run"}, exclude_defaults=True)
        ):
            return detail
    if not ids:
        raise NotFoundError(f"the retrieval {quoted(args.id)} has no record that still exists")
    with session.read() as tx:
        detail = session.detail(tx, ids[0])
    return detail.model_copy(update={"credited": ids}) if is_retrieval(args.id) else detail
