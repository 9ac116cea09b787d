"""Turning records into passages, and keeping the indexes and the job queue in step with the log."""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from datetime import timedelta
from itertools import islice
from typing import Any, NamedTuple, Protocol, cast

from erstwhile.extraction.speakers import role_of
from erstwhile.store import Transaction, episodes, extractions, jobs, knowledge, passages
from erstwhile.store.base import Passage, batches
from erstwhile.text import terms
from erstwhile.text.dates import find_dates
from erstwhile.text.hashing import digest_number
from erstwhile.text.json_text import leaves
from erstwhile.text.languages import is_foreign
from erstwhile.text.passages import Span, split_passages
from erstwhile.text.stems import languages_to_index, stem_terms
from erstwhile.text.terms import ASKS_WHY, STOP_WORDS, fold, index_terms
from erstwhile.types import conventions
from erstwhile.types.episodes import LogEntry
from erstwhile.types.filters import Selection
from erstwhile.types.knowledge import KnowledgeEntry
from erstwhile.types.search import TURN_BITS, Traits

# A longer gap ends a session. People answer chat within hours, not always within minutes.
_SESSION_GAP = timedelta(hours=6)
_MAX_TURN = 2**TURN_BITS - 100
_THREAD_FIELDS = ("thread_ts", "thread_id", "conversation_id")

_MAX_METADATA_VALUES = 2000
_MAX_METADATA_CHARACTERS = 50_000
_SUBJECT_FIELDS = ("title", "ticket_id", "decision_id", "commit", "files_changed")
_MAX_SUBJECT_TERMS = 100
# Finding dates in every passage of a long document would hold up its write.
_MAX_DATED_CHARACTERS = 4000
_MAX_NAME_WORDS = 4
_MAX_TITLE_LENGTH = 200

_SENTENCE_BREAK = re.compile(r"(?<=[.!?])\s+|\n")
_DURATION = re.compile(
    r"(?i)\b(?:ago|recently|the other day|(?:19|20)\d\d"
    r"|(?:\d{1,4}|a|few|two|three|four|five|six|seven|eight|nine|ten) (?:day|week|month|year)s?)\b"
)
_DURATION_CUES = ("ago", "recently", "19", "20", "day", "week", "month", "year")
_NAME = re.compile(r" (?<=[a-z] )[\"']?[A-Z][a-z]")
# A name that a verb or a possessive follows is talked about; any other may only be addressed.
_TALKED_ABOUT = re.compile(r"\b([A-Z][a-z]{1,20})(?:['’]s [a-z]| (?:is|was|has|had|will|said|[a-z]{2,15}(?:s|ed))\b)")


def conversation_of(message: LogEntry) -> int:
    thread = [message.metadata.get(field) for field in _THREAD_FIELDS]
    return digest_number(message.stream, message.scope, message.source, message.channel, thread)


class Conversations:
    """A conversation is the messages with authors in one stream, scope, source, channel and thread."""

    def __init__(self, tx: Transaction) -> None:
        self._tx = tx
        self._recent: dict[int, list[Passage]] = {}

    def place(self, entry: LogEntry, passage: Passage) -> Passage:
        if entry.type != "message" or not entry.author:
            return passage
        conversation = conversation_of(entry)
        if conversation not in self._recent:
            self._recent[conversation] = passages.turns_before(self._tx, conversation, entry.position, 2)
        recent, at = self._recent[conversation], int(entry.timestamp.timestamp())
        last_slot = recent[-1].slot if recent else None
        if (
            last_slot
            and abs(at - recent[-1].traits["at"]) <= _SESSION_GAP.total_seconds()
            and last_slot % 2**TURN_BITS < _MAX_TURN
        ):
            slot = last_slot + 1
        else:
            slot, recent = entry.position << TURN_BITS, []
        words = set(passage.terms[: passage.traits["body"]]) - STOP_WORDS
        traits = passage.traits
        traits["at"] = at
        traits["fresh"] = round(len(words.difference(*(turn.terms for turn in recent))) / (len(words) + 1), 2)
        traits["reply"] = bool(recent) and terms.author_marker(entry.author) not in recent[-1].terms
        passage.conversation, passage.slot = conversation, slot
        self._recent[conversation] = [*recent[-1:], passage]
        return passage


def earlier_turns(tx: Transaction, entry: LogEntry, max_passages: int) -> list[LogEntry]:
    """The messages before this one in its session, oldest first."""
    first = next((passage for passage, _ in passages.of_episodes(tx, [entry.position])), None)
    if first is None or first.conversation is None or first.slot is None:
        return []
    before = passages.turns_before(tx, first.conversation, entry.position, max_passages)
    positions = {turn.position for turn in before if (turn.slot or 0) >> TURN_BITS == first.slot >> TURN_BITS}
    return [turn for _, turn in sorted(episodes.at(tx, positions).items())]


def follows_removed_turn(tx: Transaction, entry: LogEntry) -> bool:
    """Whether the message just before this one in its session has been erased or replaced."""
    slot = min((passage.slot or 0 for passage, _ in passages.of_episodes(tx, [entry.position])), default=0)
    return slot % 2**TURN_BITS > 0 and not passages.in_slots(tx, [slot - 1], Selection())


def _field_terms(entry: LogEntry) -> list[str]:
    """The terms of an episode's metadata, tags and author."""
    fields = islice(leaves(entry.metadata), _MAX_METADATA_VALUES) if entry.metadata else ()
    values = [str(value) for _, value in fields if type(value) in (str, int)]
    names = filter(None, [entry.author, entry.event_type, *entry.tags])
    return index_terms("\n".join([*names, *values])[:_MAX_METADATA_CHARACTERS])


def _author_markers(entry: LogEntry) -> list[str]:
    words = (entry.author or "").split()
    parts = [terms.name_part_marker(word) for word in words] if 1 < len(words) <= _MAX_NAME_WORDS else []
    # A chat's role counts as a second name of the author.
    names = filter(None, [entry.author, role_of(entry) if entry.type == "message" else None])
    return [*map(terms.author_marker, names), *parts]


def _link_markers(entry: LogEntry) -> list[str]:
    if entry.type != "decision":
        return [terms.source_marker(source) for source in conventions.sources(entry)]
    names = map(terms.decision_marker, conventions.decision_names(entry))
    superseded = map(terms.supersedes_marker, conventions.decision_names(entry, "supersedes"))
    amended = map(terms.supersedes_marker, conventions.decision_names(entry, "supersedes_in_part"))
    return [*names, *superseded, *map(terms.amends_marker, amended)]


def successor_markers(entry: LogEntry) -> list[str]:
    """Either side may state a supersession."""
    stated_here = map(terms.decision_marker, conventions.decision_names(entry, "superseded_by"))
    return [*stated_here, *map(terms.supersedes_marker, conventions.decision_names(entry))]


def _episode_traits(entry: LogEntry) -> Traits:
    traits = Traits(type=entry.type, day=entry.local_time.toordinal(), body=0)
    named = [
        text
        for field in _SUBJECT_FIELDS
        if field in entry.metadata
        for text in conventions.texts(entry.metadata[field])
    ]
    if named and (subject := _content_terms("\n".join(named[:_MAX_SUBJECT_TERMS]))):
        traits["subject"] = subject[:_MAX_SUBJECT_TERMS]
    if entry.type == "decision":
        traits["retired"], traits["successors"] = conventions.is_retired(entry), successor_markers(entry)
        if amending := conventions.decision_names(entry, "superseded_in_part_by"):
            traits["amended_by"] = [terms.decision_marker(name) for name in amending]
    elif entry.type == "task":
        traits["ticket"] = conventions.ticket_group(entry)
    elif entry.type == "observation" and (confidence := conventions.confidence(entry)) is not None:
        traits["confidence"] = confidence
    return traits


def _add_time_traits(traits: Traits, entry: LogEntry, text: str) -> None:
    dates = find_dates(text, entry.local_time)
    if dates:
        traits["days"] = [(phrase.first.toordinal(), phrase.last.toordinal()) for phrase in dates]
    if dates or _mentions_duration(text):
        traits["tells_time"] = True


def _add_text_traits(traits: dict[str, Any], text: str, *, is_message: bool) -> None:
    if _NAME.search(text):
        traits["tells_name"] = True
    if not is_message:
        return
    if "?" in text and (questions := [part for part in _SENTENCE_BREAK.split(text) if part.rstrip("! ").endswith("?")]):
        traits["question"] = round(sum(map(len, questions)) / len(text), 2)
        traits["asked"] = _content_terms(" ".join(questions))
        if text.rstrip().endswith(questions[-1]) and ASKS_WHY.search(questions[-1]):
            traits["ends_with_why"] = True
    if about := {fold(name) for name in _TALKED_ABOUT.findall(text)} - STOP_WORDS:
        traits["about"] = sorted(about)


def _mentions_duration(text: str) -> bool:
    lowered = text.lower()
    return (not text.isascii() or any(map(lowered.__contains__, _DURATION_CUES))) and bool(_DURATION.search(text))


def _content_terms(text: str) -> list[str]:
    return [term for term in dict.fromkeys(index_terms(text)) if term not in STOP_WORDS]


def index(tx: Transaction, entries: Sequence[LogEntry]) -> None:
    """Makes episodes findable by keyword now, and queues the rest of their enrichment."""
    # A lesson submission is found through its lesson, which may since have been reworded or retracted.
    entries = [entry for entry in entries if entry.record_kind != "lesson_submission"]
    conversations = Conversations(tx)
    passages.add(tx, [conversations.place(entry, passage) for entry in entries for passage in _passages(tx, entry)])
    jobs.add(tx, [entry.position for entry in entries])


def index_knowledge(tx: Transaction, entries: Sequence[KnowledgeEntry]) -> None:
    passages.add(tx, [passage for entry in entries for passage in _passages(tx, _as_episode(entry))])
    jobs.add(tx, [entry.position for entry in entries], ["embed"])


def indexed_at(tx: Transaction, positions: Iterable[int]) -> dict[int, LogEntry]:
    """Returns the records behind passages: episodes, and knowledge converted to `LogEntry`."""
    unique = set(positions)
    entries = episodes.at(tx, unique)
    return entries | {at: _as_episode(entry) for at, entry in knowledge.at(tx, unique - entries.keys()).items()}


def _as_episode(entry: KnowledgeEntry) -> LogEntry:
    periods = entry.periods
    overrides: dict[str, Any] = {
        "type": entry.kind,
        "content": entry.indexed_text,
        "stream": "",
        "recorded_at": entry.created_at,
    }
    return LogEntry.model_construct(
        **entry.model_dump(include={"id", "position", "scope", "author", "tags", "metadata", "pinned"}) | overrides,
        timestamp=periods[-1].valid_from if periods else entry.created_at,
    )


def unindex(tx: Transaction, positions: Sequence[int]) -> None:
    passages.remove(tx, positions)
    extractions.remove(tx, positions)
    jobs.remove(tx, positions, jobs.INDEXING)


def embedded_text(entry: LogEntry, passage: Passage) -> str:
    """Returns a passage's text, preceded by the headings and event type that give it context."""
    text = entry.content[passage.start : passage.stop]
    headings = _heading_path(_title(entry), passage.heading, text)
    return "".join([f"{headings}\n" if headings else "", f"{entry.event_type}: " if entry.event_type else "", text])


class _Record(Protocol):
    @property
    def content(self) -> str: ...

    @property
    def type(self) -> str: ...

    @property
    def metadata(self) -> dict[str, Any]: ...


def _title(record: _Record) -> str | None:
    title = record.metadata.get("title")
    return title[:_MAX_TITLE_LENGTH] if isinstance(title, str) else None


def _heading_path(title: str | None, heading: str, text: str) -> str:
    """Returns the title and headings above a passage, except those that its text contains."""
    if not (title or heading):
        return ""
    return " > ".join(part for part in dict.fromkeys([title or "", *heading.split(" > ")]) if part not in text)


class Text(NamedTuple):
    """All that a record's analysis depends on, so that it can be done before the write takes its lock."""

    content: str
    title: str | None = None
    is_message: bool = False

    @property
    def is_long(self) -> bool:
        return len(self.content) > _MAX_DATED_CHARACTERS


def text_of(record: _Record) -> Text:
    return Text(record.content, _title(record), record.type == "message")


class _Stems(NamedTuple):
    """What a passage in another language than English needs, given the languages that its workspace expects."""

    expected: list[str]
    languages: list[str]
    terms: list[str]
    is_foreign: bool


class _Part(NamedTuple):
    span: Span
    searched: str
    terms: list[str]
    length: int
    traits: dict[str, Any]
    stems: _Stems


def analyse(texts: Iterable[Text], pause: Callable[[], None]) -> dict[Hashable, list[_Part]]:
    """For a transaction's `memo`, where `index` looks before it analyses a text itself."""
    expected: list[str] = []
    return {text: _parts(text, expected, pause) for text in dict.fromkeys(texts)}


def _parts(whole: Text, expected: list[str], pause: Callable[[], None] = lambda: None) -> list[_Part]:
    """Adds the languages that it finds to `expected`."""
    parts = []
    for span in split_passages(whole.content):
        pause()
        text = whole.content[span.start : span.end]
        searched = f"{_heading_path(whole.title, span.heading, text)}\n{text}"
        terms = index_terms(searched)
        traits: dict[str, Any] = {"body": len(terms)}
        _add_text_traits(traits, text, is_message=whole.is_message)
        stems = _stems(searched, expected.copy())
        expected += [language for language in stems.languages if language not in expected]
        parts.append(_Part(span, searched, terms, len(terms) - sum(map(STOP_WORDS.__contains__, terms)), traits, stems))
    return parts


def _passages(tx: Transaction, entry: LogEntry) -> Iterator[Passage]:
    shared, author, whole = _episode_traits(entry), _author_markers(entry), text_of(entry)
    for number, part in enumerate(tx.memo.get(whole) or _parts(whole, tx.state.languages.split())):
        span, traits = part.span, cast(Traits, shared | part.traits)
        # Dates depend on the episode's time, which may be known only under the lock.
        if not whole.is_long:
            _add_time_traits(traits, entry, entry.content[span.start : span.end])
        # An episode is found by its fields too, but they neither repeat a term nor make it count as longer.
        fields = [*_field_terms(entry), *_link_markers(entry)] if number == 0 else []
        known = set(part.terms)
        terms = part.terms + [term for term in dict.fromkeys([*fields, *author]) if term not in known]
        tx.state.last_passage += 1
        passage = Passage(
            tx.state.last_passage, entry.position, span.start, span.end, part.length, span.heading, terms, traits
        )
        _add_stems(tx, passage, part.searched, part.stems)
        yield passage


def _stems(text: str, expected: list[str], earlier: _Stems | None = None) -> _Stems:
    if earlier and earlier.expected == expected:
        return earlier
    languages = languages_to_index(text, expected)
    if earlier and earlier.languages == languages:
        return earlier
    return _Stems(expected, languages, stem_terms(text, languages), bool(languages) and is_foreign(text))


def _add_stems(tx: Transaction, passage: Passage, text: str, earlier: _Stems | None = None) -> bool:
    """Adds what a passage in another language than English needs, and returns whether it is in one."""
    expected = tx.state.languages.split()
    stems = _stems(text, expected, earlier)
    if not stems.languages:
        return False
    passage.terms += stems.terms
    if stems.is_foreign:
        passage.traits["foreign"] = True
    tx.state.languages = " ".join(dict.fromkeys([*expected, *stems.languages]))
    return True


def searched_text(entry: LogEntry, passage: Passage) -> str:
    text = entry.content[passage.start : passage.stop]
    return f"{_heading_path(_title(entry), passage.heading, text)}\n{text}"


def add_missing_stems(tx: Transaction, positions: Sequence[int]) -> None:
    """Adds the stem terms that an earlier release didn't index. Vectors and places in conversations are kept."""
    entries = indexed_at(tx, positions)
    rows = sorted(passages.of_episodes(tx, list(entries)), key=lambda row: row[0].id)
    changed = set()
    for passage, _ in rows:
        if _add_stems(tx, passage, searched_text(entries[passage.position], passage)):
            changed.add(passage.position)
    rows = [row for row in rows if row[0].position in changed]
    passages.remove(tx, sorted(changed))
    # Other processes learn of a change to a passage only by its new id.
    for passage, _ in rows:
        passage.id = tx.state.last_passage = tx.state.last_passage + 1
    passages.add(tx, [passage for passage, _ in rows])
    if vectors := {passage.id: vector for passage, vector in rows if vector is not None}:
        passages.add_vectors(tx, vectors)


def based_on(tx: Transaction, ids: Sequence[str]) -> Iterator[LogEntry]:
    """The current observations and traces that name one of these episodes as a source."""
    for batch in batches(ids, 200):
        if counts := tx.store.frequencies(tx, [terms.source_marker(id) for id in batch]):
            found = tx.store.matching(tx, dict.fromkeys(counts, 1.0), Selection(), sum(counts.values()))
            yield from episodes.at(tx, [passage.position for passage, _ in passages.with_vectors(tx, found)]).values()


def later_turns(tx: Transaction, entry: LogEntry, max_passages: int) -> list[LogEntry]:
    """The messages after this one in its session, oldest first."""
    slots = [passage.slot for passage, _ in passages.of_episodes(tx, [entry.position]) if passage.slot is not None]
    later = passages.in_slots(tx, range(max(slots) + 1, max(slots) + 1 + max_passages), Selection()) if slots else []
    return [turn for _, turn in sorted(episodes.at(tx, {passage.position for passage, _ in later}).items())]
