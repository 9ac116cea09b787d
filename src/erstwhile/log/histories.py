"""Finding which messages of a chat history are stored already.

An application may send the whole history each time, a window of it, or only the latest messages, and people repeat
short messages such as "yes". So a message's identity is its text and the number of its occurrence in the conversation,
and a history is aligned with the stored occurrences in order.
"""

from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from erstwhile.log.removal import tombstone_digests
from erstwhile.store import Transaction, episodes, pagination, tombstones
from erstwhile.text.hashing import digest
from erstwhile.types.filters import Scopes, Selection

# Without a conversation id, an opening message that is dated this much later begins another conversation.
_NEW_CONVERSATION_AFTER = timedelta(hours=6)


@dataclass(frozen=True)
class Message:
    role: str
    text: str
    timestamp: datetime | None


@dataclass(frozen=True)
class Occurrence:
    """A message's place in the log. One that was forgotten has no id, and one that was pruned has no position."""

    identity: str
    id: str | None = None
    position: int | None = None
    timestamp: datetime | None = None
    is_new: bool = False


def align(
    tx: Transaction, scope: str | None, conversation: str | None, messages: Sequence[Message]
) -> list[Occurrence]:
    """For each message, its stored occurrence, or a new one with the identity to store it under."""
    keys = [digest("message", scope, conversation, message.role, message.text) for message in messages]
    stored = _occurrences(tx, Counter(keys))
    totals = {key: len(found) for key, found in stored.items()}
    aligned: list[Occurrence] = []
    cursor = 0
    for index, key in enumerate(keys):
        # The message after a leading summary, which is stored last, lies before it.
        may_go_back = index == 1 and not any(_follows(found, cursor) for found in stored[key])
        match = _next(stored[key], 0 if may_go_back else cursor)
        follower = _next_other(stored[keys[index + 1]], match) if match and index + 1 < len(keys) else None
        if match is None:
            is_known = False
        elif index == 0 and conversation is None:
            match = next((found for found in stored[key] if not _is_said_again(messages, found)), None)
            is_known = match is not None
        elif index == 0:
            is_known = bool(follower) or _is_at_an_end(tx, scope, conversation, match)
        else:
            # After a new message, one match by itself is a repetition, and not a message that was sent before.
            is_known = (not aligned[-1].is_new and not may_go_back) or (bool(follower) and not _all_new(aligned, 2))
        if match and is_known:
            while stored[key].popleft() is not match:
                pass
            cursor = match.position or cursor
            aligned.append(match)
        else:
            totals[key] += 1
            aligned.append(Occurrence(digest(key, totals[key]), is_new=True))
    return aligned


def _all_new(aligned: Sequence[Occurrence], count: int) -> bool:
    return len(aligned) >= count and all(found.is_new for found in aligned[-count:])


def _follows(found: Occurrence, cursor: int) -> bool:
    return found.position is None or found.position > cursor


def _next(found: deque[Occurrence], cursor: int) -> Occurrence | None:
    return next((candidate for candidate in found if _follows(candidate, cursor)), None)


def _next_other(found: deque[Occurrence], match: Occurrence) -> Occurrence | None:
    return next((other for other in found if other is not match and _follows(other, match.position or 0)), None)


def _is_said_again(messages: Sequence[Message], match: Occurrence) -> bool:
    given = messages[0].timestamp
    if not (given and match.timestamp) or sum(message.role == "user" for message in messages) != 1:
        return False
    return abs(given - match.timestamp) > _NEW_CONVERSATION_AFTER


def _is_at_an_end(tx: Transaction, scope: str | None, conversation: str | None, match: Occurrence) -> bool:
    """A history that repeats the first or the last stored message is sent again. Others only say the same."""
    selection = Selection(types=["message"], metadata={"conversation_id": conversation}, scopes=Scopes(scope).owned)
    ends = [pagination.positions(tx, selection, limit=1, from_end=from_end) for from_end in (False, True)]
    return match.position is None or [match.position] in ends


def _occurrences(tx: Transaction, counts: Counter[str]) -> dict[str, deque[Occurrence]]:
    """The stored occurrences of each text, in order. They are numbered from 1 without gaps."""
    found: dict[str, deque[Occurrence]] = {key: deque() for key in counts}
    wanted = {key: count + 1 for key, count in counts.items()}
    while wanted:
        asked = [
            (key, digest(key, number + 1)) for key, last in wanted.items() for number in range(len(found[key]), last)
        ]
        present = episodes.with_identities(tx, [identity for _, identity in asked])
        marks = {identity: tombstone_digests(None, identity)[0] for _, identity in asked if identity not in present}
        gone = tombstones.find(tx, list(marks.values()))
        for key, identity in asked:
            if identity in present:
                position, id, timestamp = present[identity]
                found[key].append(Occurrence(identity, id, position, timestamp))
            elif tombstone := gone.get(marks[identity]):
                found[key].append(Occurrence(identity, tombstone.pruned))
        wanted = {key: 2 * last for key, last in wanted.items() if len(found[key]) == last}
    return found
