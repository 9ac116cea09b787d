"""The copies of messages that traces hold, as their goal and their dialogue.

Correcting or forgetting a message must reach these copies too.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from datetime import datetime

from erstwhile.log import index
from erstwhile.log.writer import Batch, version_fields
from erstwhile.store import Transaction, episodes, pagination
from erstwhile.store.base import batches
from erstwhile.store.episodes import ChatMessage
from erstwhile.traces import parser
from erstwhile.types import conventions
from erstwhile.types.episodes import LogEntry, NewEpisode
from erstwhile.types.filters import Scopes, Selection
from erstwhile.types.traces import TRACE_EVENT, trace_of


def in_conversations(tx: Transaction, entries: Iterable[ChatMessage | LogEntry]) -> set[int]:
    """The positions of the traces that have these messages in their dialogue."""
    conversations = defaultdict(list)
    for entry in entries:
        if isinstance(conversation := entry.metadata.get("conversation_id"), str):
            conversations[entry.scope, conversation].append((hash(entry.content.strip()), entry.timestamp))
    found = set()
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


def among(tx: Transaction, entries: Iterable[LogEntry], messages: Collection[int]) -> set[int]:
    """Like `in_conversations`, for the messages at these positions, but reads only the conversations of `entries`."""
    conversations = {
        (entry.scope, conversation)
        for entry in entries
        if entry.record_kind == "trace" and isinstance(conversation := entry.metadata.get("conversation_id"), str)
    }
    selections = (
        Selection(metadata={"conversation_id": id}, scopes=Scopes(scope).owned) for scope, id in conversations
    )
    turns = [at for selection in selections for at in pagination.positions(tx, selection) if at in messages]
    return in_conversations(tx, episodes.chat_messages(tx, turns))


def _dialogue(tx: Transaction, scope: str | None, conversation: str) -> Iterator[tuple[str, datetime, int]]:
    selection = Selection(record_kind="trace", metadata={"conversation_id": conversation}, scopes=Scopes(scope).owned)
    for batch in batches(pagination.positions(tx, selection), 50):
        for entry in episodes.at(tx, batch).values():
            if not entry.replaced_by and (trace := trace_of(entry)):
                yield from ((turn.text.strip(), entry.timestamp, entry.position) for turn in trace.dialogue)


def replace(tx: Transaction, batch: Batch, message: LogEntry, text: str, message_id: str) -> list[str]:
    """Adds a version of each trace that quotes a message, with another text for it. Returns their ids.

    `message_id` is that of the message's current version.
    """
    quoting = {entry.position: entry for entry in index.based_on(tx, [message.id]) if entry.scope == message.scope}
    quoting |= episodes.at(tx, in_conversations(tx, [message] * (message.type == "message")))
    ids = []
    for entry in quoting.values():
        if not (entry.key and (trace := trace_of(entry))):
            continue
        old = message.content.strip()
        dialogue = [
            turn.model_copy(update={"text": text}) if turn.text.strip() == old else turn for turn in trace.dialogue
        ]
        # The goal of a trace that names its request may already have lost a sentence to a correction.
        is_goal = trace.goal.strip() == old or conventions.sources(entry) == [message.id]
        trace = trace.model_copy(update={"goal": text if is_goal else trace.goal, "dialogue": dialogue})
        fields = version_fields(entry)
        sources = conventions.sources(entry) or [message.id] * is_goal
        fields["metadata"] |= {"based_on_episodes": [message_id if id == message.id else id for id in sources]}
        version = NewEpisode(content=parser.summary(trace), key=entry.key, **fields)
        payload = trace.model_dump(mode="json", exclude_none=True)
        ids.append(batch.remember(version, entry.origin, event=(TRACE_EVENT, payload), is_current=True)[0])
    return ids
