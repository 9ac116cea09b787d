"""What of an episode is searched, and keeping the keyword index and the queue in step with the log."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from erstwhile.log import describing
from erstwhile.log.conversations import Conversations
from erstwhile.model.episodes import LogEntry
from erstwhile.model.knowledge import FactBody, KnowledgeEntry
from erstwhile.model.lessons import is_learn
from erstwhile.store import Transaction, episodes, extractions, jobs, knowledge, passages
from erstwhile.store.base import Passage
from erstwhile.text.passages import split_passages
from erstwhile.text.terms import STOP_WORDS, index_terms

_LONGEST_TITLE = 200


def index(tx: Transaction, entries: Sequence[LogEntry]) -> None:
    """Makes episodes findable by keyword now, and queues the rest of their enrichment."""
    # A learn is found as the lesson that it became, which may since have been reworded or retracted.
    entries = [entry for entry in entries if not is_learn(entry)]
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
    periods = FactBody.model_validate(entry.body).periods if entry.kind == "fact" else []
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
    shared, author = describing.episode_traits(entry), describing.author_markers(entry)
    for number, span in enumerate(split_passages(entry.content)):
        text = entry.content[span.start : span.end]
        terms = index_terms(f"{_above(entry, span.heading, text)}\n{text}")
        length = len(terms) - sum(map(STOP_WORDS.__contains__, terms))
        traits = shared.copy()
        traits["body"] = len(terms)
        describing.add_text_traits(traits, entry, text)
        # An episode is found by its fields too, but they neither repeat a term nor make it count as longer.
        fields = [*describing.field_terms(entry), *describing.link_markers(entry)] if number == 0 else []
        known = set(terms)
        terms += [term for term in dict.fromkeys([*fields, *author]) if term not in known]
        tx.state.last_passage += 1
        yield Passage(tx.state.last_passage, entry.position, span.start, span.end, length, span.heading, terms, traits)
