"""The copies of messages that traces hold, as their goal and their dialogue.

Correcting or forgetting a message must reach these copies too.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from datetime import datetime

from erstwhile.log import index
from erstwhile.store import Transaction, episodes, pagination
from erstwhile.store.base import batches
from erstwhile.store.episodes import ChatMessage
from erstwhile.types import conventions
from erstwhile.types.base import JsonObject
from erstwhile.types.episodes import LogEntry
from erstwhile.types.filters import Scopes, Selection
from erstwhile.types.runs import RUN_ID
from erstwhile.types.traces import Trace, trace_of

_RUN_FIELDS = ("conversation_id", "run_id")
# A run's goal is cut short, so only the start of a long message is found in it.
_COMPARED_CHARACTERS = 3000
_FIRST_OF_RUN = 10


def in_conversations(tx: Transaction, entries: Iterable[ChatMessage | LogEntry]) -> set[int]:
    """The positions of the traces that have these messages in their dialogue, or as the goal of their run."""
    conversations, in_runs = defaultdict(list), defaultdict(set)
    for entry in entries:
        if isinstance(conversation := entry.metadata.get("conversation_id"), str):
            conversations[entry.scope, conversation].append((hash(entry.content.strip()), entry.timestamp))
        for run in _runs_of(entry):
            in_runs[entry.scope, run].add(hash(_as_goal(entry.content)))
    found = set()
    for (scope, run), goals in in_runs.items():
        traces = _current_traces(tx, scope, {"run_id": run})
        found |= {entry.position for entry, trace in traces if hash(_as_goal(trace.goal)) in goals}
    for (scope, conversation), messages in conversations.items():
        starts = defaultdict(list)
        for text, start, position in _dialogue(tx, scope, conversation):
            starts[hash(text)].append((start, position))
        # People repeat short messages, and each belongs to the last trace that began before it.
        for text_hash, sent_at in messages:
            begun = [trace for trace in starts[text_hash] if trace[0] <= sent_at]
            latest = max((start for start, _ in begun), default=None)
            found |= {position for start, position in begun if start == latest}
    return found


def _runs_of(message: ChatMessage | LogEntry) -> set[str]:
    """The run that stored a message. The tool loop also names its conversation after the run."""
    ids = map(message.metadata.get, _RUN_FIELDS)
    return {id for id in ids if isinstance(id, str) and RUN_ID.fullmatch(id)}


def _as_goal(text: str) -> str:
    return text.strip()[:_COMPARED_CHARACTERS]


def request_of_run(tx: Transaction, scope: str | None, run: str, goal: str) -> LogEntry | None:
    """The message that a run stored and that is its goal, as it was first written."""
    for name in _RUN_FIELDS:
        selection = Selection(metadata={name: run}, scopes=Scopes(scope).owned)
        positions = episodes.with_older_versions(tx, pagination.positions(tx, selection, limit=_FIRST_OF_RUN))
        for _, entry in sorted(episodes.at(tx, positions).items()):
            if entry.type == "message" and _as_goal(entry.content) == _as_goal(goal):
                return entry
    return None


def among(tx: Transaction, entries: Iterable[LogEntry], messages: Collection[int]) -> set[int]:
    """Like `in_conversations`, for the messages at these positions, but reads only the conversations of `entries`."""
    links = {
        (entry.scope, name, id)
        for entry in entries
        for own, name in (("conversation_id", "conversation_id"), *(("run_id", name) for name in _RUN_FIELDS))
        if entry.record_kind == "trace" and isinstance(id := entry.metadata.get(own), str)
    }
    selections = (Selection(metadata={name: id}, scopes=Scopes(scope).owned) for scope, name, id in links)
    turns = [at for selection in selections for at in pagination.positions(tx, selection) if at in messages]
    return in_conversations(tx, episodes.chat_messages(tx, turns))


def _dialogue(tx: Transaction, scope: str | None, conversation: str) -> Iterator[tuple[str, datetime, int]]:
    for entry, trace in _current_traces(tx, scope, {"conversation_id": conversation}):
        yield from ((turn.text.strip(), entry.timestamp, entry.position) for turn in trace.dialogue)


def _current_traces(tx: Transaction, scope: str | None, metadata: JsonObject) -> Iterator[tuple[LogEntry, Trace]]:
    selection = Selection(record_kind="trace", metadata=metadata, scopes=Scopes(scope).owned)
    for batch in batches(pagination.positions(tx, selection), 50):
        for entry in episodes.at(tx, batch).values():
            if not entry.replaced_by and (trace := trace_of(entry)):
                yield entry, trace


def replaced(
    tx: Transaction, message: LogEntry, text: str, message_id: str
) -> Iterator[tuple[LogEntry, Trace, JsonObject]]:
    """Each trace that quotes a message, as it is with another text for it, and the metadata that links the two.

    `message_id` is that of the message's current version.
    """
    quoting = {entry.position: entry for entry in index.based_on(tx, [message.id]) if entry.scope == message.scope}
    quoting |= episodes.at(tx, in_conversations(tx, [message] * (message.type == "message")))
    for entry in quoting.values():
        if not (trace := trace_of(entry)):
            continue
        old = message.content.strip()
        dialogue = [
            turn.model_copy(update={"text": text}) if turn.text.strip() == old else turn for turn in trace.dialogue
        ]
        # The goal of a trace that names its request may already have lost a sentence to a correction.
        is_goal = _as_goal(trace.goal) == _as_goal(old) or conventions.sources(entry) == [message.id]
        trace = trace.model_copy(update={"goal": text if is_goal else trace.goal, "dialogue": dialogue})
        sources = conventions.sources(entry) or [message.id] * is_goal
        yield entry, trace, {"based_on_episodes": [message_id if id == message.id else id for id in sources]}
