"""A coding agent's earlier prompts with their replies, and what those replies say."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import takewhile

from erstwhile.context.excerpts import sentences_of, shortened
from erstwhile.extraction.phrases import has, plain
from erstwhile.extraction.speakers import CODING_AGENTS, is_decline_reason, role_of
from erstwhile.log.index import follows_removed_turn
from erstwhile.store import Transaction, conversations
from erstwhile.types.episodes import DEFAULT_STREAM, LogEntry
from erstwhile.types.filters import Selection

MAX_LISTED = 4

_MAX_PROMPTS = 60
_MAX_REPLIES = 200
# Enough to reach past a turn's reasons for declining calls.
_NEARBY_MESSAGES = 8
_MAX_LINES = 500
_MAX_HEADING_WORDS = 5
_MAX_NAME_CHARACTERS = 100
_DECORATION = re.compile(r"[\u2600-\u27bf\ufe0f\U0001f300-\U0001faff]+ ?")
_LIST_ITEM = re.compile(r"^\s*(?:[-*•]|\d{1,2}[.)])\s")


@dataclass(frozen=True)
class Exchange:
    prompt: LogEntry
    # Oldest first. The last is the agent's report, unless the turn was interrupted.
    replies: list[LogEntry]
    # What the user said when they declined the turn's calls.
    reasons: list[LogEntry]

    @property
    def messages(self) -> list[LogEntry]:
        return [self.prompt, *self.reasons, *self.replies]


def turns_of(tx: Transaction, conversation: str | None = None, since: datetime | None = None) -> Selection:
    """The episodes of one of the scope's conversations, or of all."""
    metadata = {"conversation_id": conversation} if conversation else None
    return Selection(stream=DEFAULT_STREAM, scopes=tx.scopes.owned, metadata=metadata, since=since)


def conversation_of(entry: LogEntry) -> str | None:
    return name if isinstance(name := entry.metadata.get("conversation_id"), str) else None


def latest_prompts(tx: Transaction, turns: Selection, limit: int = _MAX_PROMPTS) -> list[LogEntry]:
    """Newest first."""
    typed = conversations.latest(tx, replace(turns, types=["message"], author="user"), CODING_AGENTS, limit)
    return [entry for entry in typed if not is_decline_reason(entry)]


def next_prompts(tx: Transaction, prompt: LogEntry) -> list[LogEntry]:
    """The few that follow a prompt in its conversation, oldest first."""
    turns = replace(turns_of(tx, conversation_of(prompt), prompt.timestamp), types=["message"], author="user")
    typed = conversations.earliest(tx, turns, CODING_AGENTS, _NEARBY_MESSAGES)
    start = (prompt.timestamp, prompt.position)
    return [entry for entry in typed if (entry.timestamp, entry.position) > start and not is_decline_reason(entry)]


def exchange_of(tx: Transaction, message: LogEntry) -> Exchange | None:
    """The exchange that a prompt or a reply is part of. None for a reply whose prompt is gone."""
    if not (conversation := conversation_of(message)):
        return None
    turns, prompt = turns_of(tx, conversation), message
    if role_of(message) != "user" or is_decline_reason(message):
        # Some clients give a whole turn one time, so the next prompt may have this time too.
        earlier = latest_prompts(tx, replace(turns, until=message.timestamp), _NEARBY_MESSAGES)
        prompt = next((entry for entry in earlier if entry.position < message.position), message)
    selection = replace(turns, types=["message"], since=prompt.timestamp)
    end = next((entry.timestamp for entry in next_prompts(tx, prompt) if entry.timestamp > prompt.timestamp), None)
    turn = conversations.latest(tx, replace(selection, until=end), CODING_AGENTS, _MAX_REPLIES)
    following = (entry for entry in reversed(turn) if entry.position > prompt.position)

    def is_in_turn(entry: LogEntry) -> bool:
        # The replies after a gap answer a prompt that was forgotten.
        return (role_of(entry) == "assistant" or is_decline_reason(entry)) and not follows_removed_turn(tx, entry)

    rest = list(takewhile(is_in_turn, following))
    replies = [entry for entry in rest if not is_decline_reason(entry)]
    exchange = Exchange(prompt, replies, list(filter(is_decline_reason, rest)))
    is_whole = role_of(prompt) == "user" and message.id in {entry.id for entry in exchange.messages}
    return exchange if is_whole else None


def undecorated(reply: str) -> str:
    return _DECORATION.sub("", reply)


def remaining(reply: str) -> list[str]:
    """The sentences that say what is left, and the lists under headings such as "Next steps"."""
    return list(dict.fromkeys(_remaining(undecorated(reply))))[:MAX_LISTED]


def _remaining(text: str) -> Iterator[str]:
    lines = [line for line in text.splitlines() if line.strip()][:_MAX_LINES]
    for number, line in enumerate(lines):
        heading = line.strip("#*_: ")
        if len(heading.split()) <= _MAX_HEADING_WORDS and has("remaining_heading", plain(heading)):
            entries = list(takewhile(_LIST_ITEM.match, lines[number + 1 :])) or lines[number + 1 : number + 2]
            steps = [step.rstrip(".:") for entry in entries for step in sentences_of(_LIST_ITEM.sub("", entry))[:1]]
            steps = [step for step in steps if not has("nothing_remains", plain(step))]
            yield from [f"{heading}: {listed(steps, '; ')}."] * bool(steps)
    for sentence in sentences_of(text):
        words = plain(sentence)
        is_heading = sentence.endswith(":") or has("remaining_heading", words)
        if has("work_remains", words) and not (has("nothing_remains", words) or is_heading):
            yield sentence


def listed(names: Sequence[str], separator: str) -> str:
    more = f" and {len(names) - MAX_LISTED} more" * (len(names) > MAX_LISTED)
    return separator.join(shortened(name, _MAX_NAME_CHARACTERS) for name in names[:MAX_LISTED]) + more
