"""Placing each message in its conversation, so that recall can read it with the turns around it."""

from datetime import timedelta

from erstwhile.model.episodes import LogEntry
from erstwhile.model.traits import TURN_BITS
from erstwhile.store import Transaction, passages
from erstwhile.store.base import Passage
from erstwhile.text import markers
from erstwhile.text.hashing import digest_number
from erstwhile.text.terms import STOP_WORDS

# A longer silence ends a sitting. People answer chat within hours, not always within minutes.
_SILENCE = timedelta(hours=6)
_LAST_TURN = 2**TURN_BITS - 100
_THREAD_FIELDS = ("thread_ts", "thread_id", "conversation_id")


class Conversations:
    """A conversation is the messages with authors in one stream, scope, source, channel and thread."""

    def __init__(self, tx: Transaction) -> None:
        self._tx = tx
        self._recent: dict[int, list[Passage]] = {}

    def place(self, entry: LogEntry, passage: Passage) -> Passage:
        if entry.type != "message" or not entry.author:
            return passage
        thread = [entry.metadata.get(field) for field in _THREAD_FIELDS]
        conversation = digest_number(entry.stream, entry.scope, entry.source, entry.channel, thread)
        if conversation not in self._recent:
            self._recent[conversation] = passages.turns_before(self._tx, conversation, entry.position, 2)
        recent, at = self._recent[conversation], int(entry.timestamp.timestamp())
        last_slot = recent[-1].slot if recent else None
        if (
            last_slot
            and abs(at - recent[-1].traits["at"]) <= _SILENCE.total_seconds()
            and last_slot % 2**TURN_BITS < _LAST_TURN
        ):
            slot = last_slot + 1
        else:
            slot, recent = entry.position << TURN_BITS, []
        own = set(passage.terms[: passage.traits["body"]]) - STOP_WORDS
        traits = passage.traits
        traits["at"] = at
        traits["fresh"] = round(len(own.difference(*(turn.terms for turn in recent))) / (len(own) + 1), 2)
        traits["reply"] = bool(recent) and markers.by(entry.author) not in recent[-1].terms
        passage.conversation, passage.slot = conversation, slot
        self._recent[conversation] = [*recent[-1:], passage]
        return passage
