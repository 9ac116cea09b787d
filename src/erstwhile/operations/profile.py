"""The tools for remembering a user: adding messages, reading the profile, the brief, and corrections."""

from datetime import datetime
from typing import Annotated, Any

from pydantic import Field, WithJsonSchema

from erstwhile.context.brief import compose
from erstwhile.context.sources import UNREAD_MESSAGES
from erstwhile.errors import counted
from erstwhile.importers.histories import Ending, History
from erstwhile.knowledge import corrections
from erstwhile.knowledge.facts import statements
from erstwhile.log import index
from erstwhile.operations.base import operation
from erstwhile.operations.context import brief_sources
from erstwhile.operations.session import AuthoredWrite, Session
from erstwhile.records import views
from erstwhile.records.unit_of_work import UnitOfWork
from erstwhile.store import Transaction, episodes, jobs
from erstwhile.text.json_text import compact_json, labels
from erstwhile.text.terms import estimate_tokens
from erstwhile.traces import parser
from erstwhile.types.base import JsonObject, LocalTime, Name, Record, Scope, Text, Time, UtcOffset, byte_size
from erstwhile.types.filters import ScopeArguments
from erstwhile.types.profile import Brief, Profile, Statement
from erstwhile.types.traces import NewCalls, Outcome

DEFAULT_BRIEF_TOKENS = 600


class AddMessages(AuthoredWrite):
    # Each message is checked later, with an error that names it.
    messages: list[Annotated[Any, WithJsonSchema({"type": ["object", "array"]})]] = Field(
        description="The chat history, in OpenAI's, Anthropic's or LangChain's format."
    )
    scope: Scope = None
    conversation: Name | None = Field(None, description="The conversation's id.")
    timestamp: LocalTime | None = Field(None, description="When the new messages were sent (ISO 8601). Default: now.")
    outcome: Outcome | None = Field(None, description="How the tool calls for the last request ended.")
    retrieval_ids: list[Name] = Field(default_factory=list, description="To be credited with that outcome.")


class MessagesAdded(Record):
    ids: list[str] = Field(description="One for each stored message, in order, whichever call stored it.")
    notices: list[str] = Field(default_factory=list)


class GetProfile(ScopeArguments):
    as_of: Time | None = Field(None, description="The statements that held at this time (ISO 8601). Default: now.")
    max_tokens: int | None = Field(None, ge=1, description="Maximum size of the statements in llmContent.")


class GetBrief(ScopeArguments):
    task: str | None = Field(None, description="The user's request. Without it, only the standing items.")
    max_tokens: int = Field(DEFAULT_BRIEF_TOKENS, ge=0, le=1_000_000, description="Maximum size of the text.")
    calls: NewCalls = Field(default_factory=list, description="Your calls so far, for advice about the last one only.")
    conversation: Name | None = Field(None, description="Leave out what was said in this conversation.")
    standing: bool = Field(True, description="Include the items that apply to any task.")
    utc_offset: UtcOffset = None


class Correct(AuthoredWrite, ScopeArguments):
    id: Name = Field(description="An episode, a statement, a fact or a lesson.")
    content: Text = Field(description="The correct text, in full.")


class Corrected(Record):
    id: str = Field(description="The new version.")


@operation(
    "memory_add_messages",
    "write",
    lambda result: " ".join([f"Stored {counted(len(result.ids), 'message')}.", *result.notices]),
)
def add_messages(session: Session, args: AddMessages) -> MessagesAdded:
    """Store a conversation, from which the user's profile is learned. Send the whole history: only new messages are
    stored. System prompts are not stored, and credentials are masked."""
    ending = Ending(args.outcome, args.retrieval_ids)
    history = History(args.messages, args.scope, args.conversation, args.timestamp, ending, session.config.limits)

    def write(tx: Transaction, now: datetime) -> JsonObject:
        stored = history.store(tx, session.in_local_time(now), by_model=args.by_model)
        for trace, replaced in stored.traces:
            session.task_memory.absorb(UnitOfWork(tx, now), [trace], replaced)
        notice = (
            f"Left out {counted(stored.forgotten, 'message')} that had been forgotten. "
            "If this is a new conversation, give it a new conversation id."
        )
        return {"ids": stored.ids, "notices": [notice] * bool(stored.forgotten)}

    return MessagesAdded(**session.write(args, write, history.prepare(session.read)))


def _statement_line(statement: Statement) -> str:
    kind = f"reported {statement.kind}" if statement.reported else statement.kind
    return f"{statement.id} {kind} {statement.valid_from.date()}: {compact_json(statement.text)}"


def _render_profile(result: Profile) -> str:
    has_many_scopes = len({statement.scope for statement in result.statements}) > 1
    lines = [
        f"{_statement_line(statement)}{labels(scope=statement.scope) * has_many_scopes}"
        for statement in result.statements
    ]
    return "\n".join([*(lines or ["No statements."]), *result.notices])


@operation("memory_profile", "read", _render_profile, match_fields=("statements", "omitted"))
def profile(session: Session, args: GetProfile) -> Profile:
    """List what the user has said about themselves and still holds: constraints, instructions, attributes, preferences
    and goals, each in their own words."""
    with session.read() as tx:
        listed = statements.profile(tx, args.as_of or session.now())
        is_behind = jobs.latest_in_scope(tx, "profile", args.scope, 1)
    available, shown = args.max_tokens or float("inf"), []
    for statement in listed:
        if (cost := estimate_tokens(f"{_statement_line(statement)}\n")) <= available:
            available -= cost
            shown.append(statement)
    notices = [UNREAD_MESSAGES] if is_behind else []
    return Profile(statements=shown, omitted=len(listed) - len(shown), notices=notices)


@operation(
    "memory_brief",
    "read",
    lambda result: result.text or "\n".join(["Nothing relevant.", *result.notices]),
    match_fields=("items",),
)
def brief(session: Session, args: GetBrief) -> Brief:
    """Get what you should know before answering or starting a task, as a few dated lines: the user's constraints and
    instructions, then their relevant preferences, and decisions, lessons and excerpts."""
    limits = session.config.limits
    limits.check("content_bytes", byte_size(args.task or ""), "task")
    limits.check("batch", len(args.calls), f"calls, with {len(args.calls):,} items,")
    calls = [parser.as_call(call, f"calls[{index}]") for index, call in enumerate(args.calls)]
    sources = brief_sources(session, args.task, args.utc_offset)
    items = sources.advice(calls) if calls else sources.items(args.task, args.conversation, standing=args.standing)
    return compose(items, args.max_tokens).model_copy(update={"notices": sources.notices})


@operation("memory_correct", "write", lambda result: f"Corrected: {result.id}")
def correct(session: Session, args: Correct) -> Corrected:
    """Replace a wrong memory, statement or fact with the correct text. The old text is no longer recalled, and stays
    in its history."""

    def write(tx: Transaction, now: datetime) -> str:
        record = views.find_owned(tx, args.id)
        return corrections.correct(
            UnitOfWork(tx, now),
            record,
            args.content,
            session.config.limits,
            session.task_memory.absorb,
            by_model=args.by_model,
        )

    with session.read() as tx:
        episode = episodes.with_ids(tx, [args.id]).get(args.id)
    text = index.text_of(episode)._replace(content=args.content) if episode else index.Text(args.content)
    return Corrected(id=session.write(args, write, [text]))
