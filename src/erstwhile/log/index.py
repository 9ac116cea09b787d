"""What is indexed of an episode, and keeping the indexes and the queue in step with the log."""

import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from itertools import islice
from typing import Any

from erstwhile.store import Transaction, episodes, extractions, jobs, knowledge, passages
from erstwhile.store.base import Passage
from erstwhile.text import terms
from erstwhile.text.dates import find_dates
from erstwhile.text.hashing import digest_number
from erstwhile.text.json_text import leaves
from erstwhile.text.passages import split_passages
from erstwhile.text.terms import ASKS_WHY, STOP_WORDS, fold, index_terms
from erstwhile.types import conventions
from erstwhile.types.episodes import LogEntry
from erstwhile.types.knowledge import KnowledgeEntry
from erstwhile.types.search import TURN_BITS, Traits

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
        traits["reply"] = bool(recent) and terms.author_marker(entry.author) not in recent[-1].terms
        passage.conversation, passage.slot = conversation, slot
        self._recent[conversation] = [*recent[-1:], passage]
        return passage


_METADATA_VALUES = 2000
_METADATA_CHARACTERS = 50_000
_SUBJECT_FIELDS = ("title", "ticket_id", "decision_id", "commit", "files_changed")
_SUBJECT_TERMS = 100
# Finding dates in every passage of a long document would hold up its write.
_DATED_CHARACTERS = 4000
_NAME_WORDS = 4

_SENTENCE_BREAK = re.compile(r"(?<=[.!?])\s+|\n")
_DURATION = re.compile(
    r"(?i)\b(?:ago|recently|the other day|(?:19|20)\d\d"
    r"|(?:\d{1,4}|a|few|two|three|four|five|six|seven|eight|nine|ten) (?:day|week|month|year)s?)\b"
)
_DURATION_CUES = ("ago", "recently", "19", "20", "day", "week", "month", "year")
_NAME = re.compile(r" (?<=[a-z] )[\"']?[A-Z][a-z]")
# A name that a verb or a possessive follows is talked about; any other may only be addressed.
_TALKED_ABOUT = re.compile(r"\b([A-Z][a-z]{1,20})(?:['’]s [a-z]| (?:is|was|has|had|will|said|[a-z]{2,15}(?:s|ed))\b)")


def field_terms(entry: LogEntry) -> list[str]:
    """The terms of an episode's metadata, tags and author."""
    fields = islice(leaves(entry.metadata), _METADATA_VALUES) if entry.metadata else ()
    values = [str(value) for _, value in fields if type(value) in (str, int)]
    names = filter(None, [entry.author, entry.event_type, *entry.tags])
    return index_terms("\n".join([*names, *values])[:_METADATA_CHARACTERS])


def author_markers(entry: LogEntry) -> list[str]:
    words = (entry.author or "").split()
    parts = [terms.name_part_marker(word) for word in words] if 1 < len(words) <= _NAME_WORDS else []
    return [terms.author_marker(entry.author), *parts] if entry.author else []


def link_markers(entry: LogEntry) -> list[str]:
    if entry.type != "decision":
        return [terms.source_marker(source) for source in conventions.sources(entry)]
    own = map(terms.decision_marker, conventions.decision_names(entry))
    return [*own, *map(terms.supersedes_marker, conventions.decision_names(entry, "supersedes"))]


def successor_markers(entry: LogEntry) -> list[str]:
    """Either side may state a supersession."""
    stated_here = map(terms.decision_marker, conventions.decision_names(entry, "superseded_by"))
    return [*stated_here, *map(terms.supersedes_marker, conventions.decision_names(entry))]


def episode_traits(entry: LogEntry) -> Traits:
    traits = Traits(type=entry.type, day=entry.timestamp.toordinal(), body=0)
    named = [
        text
        for field in _SUBJECT_FIELDS
        if field in entry.metadata
        for text in conventions.texts(entry.metadata[field])
    ]
    if named and (subject := _content_terms("\n".join(named[:_SUBJECT_TERMS]))):
        traits["subject"] = subject[:_SUBJECT_TERMS]
    if entry.type == "decision":
        traits["retired"], traits["successors"] = conventions.is_retired(entry), successor_markers(entry)
    elif entry.type == "task":
        traits["ticket"] = conventions.ticket_group(entry)
    elif entry.type == "observation" and (confidence := conventions.confidence(entry)) is not None:
        traits["confidence"] = confidence
    return traits


def add_text_traits(traits: Traits, entry: LogEntry, text: str) -> None:
    if len(entry.content) <= _DATED_CHARACTERS:
        dates = find_dates(text, entry.timestamp)
        if dates:
            traits["days"] = [(phrase.first.toordinal(), phrase.last.toordinal()) for phrase in dates]
        if dates or _tells_duration(text):
            traits["tells_time"] = True
    if _NAME.search(text):
        traits["tells_name"] = True
    if entry.type != "message":
        return
    if "?" in text and (questions := [part for part in _SENTENCE_BREAK.split(text) if part.rstrip("! ").endswith("?")]):
        traits["question"] = round(sum(map(len, questions)) / len(text), 2)
        traits["asked"] = _content_terms(" ".join(questions))
        if text.rstrip().endswith(questions[-1]) and ASKS_WHY.search(questions[-1]):
            traits["ends_with_why"] = True
    if about := {fold(name) for name in _TALKED_ABOUT.findall(text)} - STOP_WORDS:
        traits["about"] = sorted(about)


def _tells_duration(text: str) -> bool:
    lowered = text.lower()
    return (not text.isascii() or any(map(lowered.__contains__, _DURATION_CUES))) and bool(_DURATION.search(text))


def _content_terms(text: str) -> list[str]:
    return [term for term in dict.fromkeys(index_terms(text)) if term not in STOP_WORDS]


_LONGEST_TITLE = 200


def index(tx: Transaction, entries: Sequence[LogEntry]) -> None:
    """Makes episodes findable by keyword now, and queues the rest of their enrichment."""
    # A learn is found as the lesson that it became, which may since have been reworded or retracted.
    entries = [entry for entry in entries if entry.record_kind != "lesson_submission"]
    conversations = Conversations(tx)
    passages.add(tx, [conversations.place(entry, passage) for entry in entries for passage in _passages(tx, entry)])
    jobs.add(tx, [entry.position for entry in entries])


def index_knowledge(tx: Transaction, entries: Sequence[KnowledgeEntry]) -> None:
    passages.add(tx, [passage for entry in entries for passage in _passages(tx, _as_episode(entry))])
    jobs.add(tx, [entry.position for entry in entries], ["embed"])


def indexed_at(tx: Transaction, positions: Iterable[int]) -> dict[int, LogEntry]:
    """The records behind passages: episodes, and knowledge in their shape."""
    wanted = set(positions)
    found = episodes.at(tx, wanted)
    return found | {at: _as_episode(entry) for at, entry in knowledge.at(tx, wanted - found.keys()).items()}


def _as_episode(entry: KnowledgeEntry) -> LogEntry:
    periods = entry.periods
    own: dict[str, Any] = {
        "type": entry.kind,
        "content": entry.indexed_text,
        "stream": "",
        "recorded_at": entry.created_at,
    }
    return LogEntry.model_construct(
        **entry.model_dump(include={"id", "position", "scope", "author", "tags", "metadata", "pinned"}) | own,
        timestamp=periods[-1].valid_from if periods else entry.created_at,
    )


def unindex(tx: Transaction, positions: Sequence[int]) -> None:
    passages.remove(tx, positions)
    extractions.remove(tx, positions)
    jobs.remove(tx, positions, jobs.INDEXING)


def embedded_text(entry: LogEntry, passage: Passage) -> str:
    """A passage with the little that it needs to make sense alone."""
    text = entry.content[passage.start : passage.stop]
    above = _above(entry, passage.heading, text)
    return "".join([f"{above}\n" if above else "", f"{entry.event_type}: " if entry.event_type else "", text])


def _above(entry: LogEntry, heading: str, text: str) -> str:
    """The title and headings that a passage stands under and doesn't itself show."""
    title = entry.metadata.get("title")
    if not (title or heading):
        return ""
    titles = [title[:_LONGEST_TITLE]] if isinstance(title, str) else []
    return " > ".join(part for part in dict.fromkeys([*titles, *heading.split(" > ")]) if part not in text)


def _passages(tx: Transaction, entry: LogEntry) -> Iterator[Passage]:
    shared, author = episode_traits(entry), author_markers(entry)
    for number, span in enumerate(split_passages(entry.content)):
        text = entry.content[span.start : span.end]
        terms = index_terms(f"{_above(entry, span.heading, text)}\n{text}")
        length = len(terms) - sum(map(STOP_WORDS.__contains__, terms))
        traits = shared.copy()
        traits["body"] = len(terms)
        add_text_traits(traits, entry, text)
        # An episode is found by its fields too, but they neither repeat a term nor make it count as longer.
        fields = [*field_terms(entry), *link_markers(entry)] if number == 0 else []
        known = set(terms)
        terms += [term for term in dict.fromkeys([*fields, *author]) if term not in known]
        tx.state.last_passage += 1
        yield Passage(tx.state.last_passage, entry.position, span.start, span.end, length, span.heading, terms, traits)
