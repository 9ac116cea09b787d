"""An episode's entities, and the episodes that share them."""

import math
from collections import defaultdict
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from erstwhile.extraction import rules
from erstwhile.extraction.entities import field_names, linked_mentions
from erstwhile.extraction.lexicon import claim_key
from erstwhile.extraction.senses import Sense, by_sense, category_of, homonyms, sense_of, topic_number
from erstwhile.extraction.tokens import without_code_blocks
from erstwhile.extraction.tone import tone_of
from erstwhile.log import reader
from erstwhile.log.index import successor_markers
from erstwhile.search.entities.resolver import Resolver
from erstwhile.store import Transaction, episodes, extractions, passages
from erstwhile.store.extractions import By
from erstwhile.text.terms import idf
from erstwhile.types import conventions
from erstwhile.types.episodes import Entity, EpisodeDetail, Extraction, LogEntry
from erstwhile.types.filters import Selection
from erstwhile.types.search import RecordPreview, Related, preview

_MAX_SUCCESSORS = 25
_EPISODES_PER_LINK = 100
_MAX_LINKED_NOTES = 10_000
# A shared person is weak evidence, because one person works on many unrelated things.
_PERSON_WEIGHT = 0.3

# What other episodes may share with one: topics and senses, by the column of the index that holds them.
Link = dict[By, set[int]]


def extraction_of(tx: Transaction, entry: LogEntry) -> Extraction:
    """The stored extraction. For an episode that is still queued or was replaced, the rules are run now."""
    return extractions.at(tx, [entry.position]).get(entry.position) or rules.extract(entry)


def detail(tx: Transaction, entry: LogEntry, salience: float, pruned_at: datetime | None) -> EpisodeDetail:
    extraction, tone = extraction_of(tx, entry), tone_of(entry)
    markers = dict.fromkeys(successor_markers(entry), 1.0) if entry.type == "decision" else {}
    later = (
        passages.with_vectors(tx, tx.store.matching(tx, markers, Selection(scopes=tx.scopes), _MAX_SUCCESSORS))
        if markers
        else []
    )
    successors = episodes.at(tx, {passage.position for passage, _ in later} - {entry.position})
    return EpisodeDetail(
        **vars(reader.public(entry)),
        salience=salience,
        pruned_at=pruned_at,
        entities=[Entity(**vars(mention)) for mention in extraction.entities],
        relationships=list({claim_key(claim): claim for claim in [*extraction.claims, *entry.claims]}.values()),
        sentiment=tone.sentiment,
        intent=tone.intent,
        sources=conventions.sources(entry),
        synthetic=entry.type == "observation",
        confidence=conventions.confidence(entry),
        superseded_by=[successor.id for _, successor in sorted(successors.items())],
    )


def related(tx: Transaction, entry: LogEntry, selection: Selection, hours: float, k: int) -> list[Related]:
    """Linked notes, and the episodes within `hours`, by the rarity of shared entities and by closeness in time."""
    # A name is resolved from all episodes, whatever types were asked for.
    resolver = Resolver(tx, entry.scope, replace(selection, types=None))
    links = _links(resolver, extraction_of(tx, entry))
    selection = replace(selection, scopes=resolver.selection.scopes)
    before = replace(selection, since=_add_hours(entry.timestamp, -hours), until=entry.timestamp)
    after = replace(selection, since=entry.timestamp, until=_add_hours(entry.timestamp, hours))
    scores: defaultdict[int, float] = defaultdict(float)
    for link in links:
        count = 0
        near: dict[int, datetime] = {}
        for by, numbers in link.items():
            count += extractions.frequency(tx, by, numbers)
            near |= extractions.latest_mentioning(tx, by, numbers, before, _EPISODES_PER_LINK)
            near |= extractions.latest_mentioning(tx, by, numbers, after, _EPISODES_PER_LINK, earliest=True)
        near.pop(entry.position, None)
        is_person = any(category_of(sense) == "person" for sense in link.get("entity", ()))
        weight = idf(count, max(tx.state.passages, count)) * (_PERSON_WEIGHT if is_person else 1)
        for position, timestamp in near.items():
            days = abs(timestamp - entry.timestamp) / timedelta(days=1)
            scores[position] += weight / math.sqrt(1 + days)
    # A link is worth as much as the rarest entity, however long ago the other note was written.
    for position in _linked_notes(tx, entry, selection):
        scores[position] += idf(1, max(tx.state.passages, 1))
    best = dict(sorted(scores.items(), key=lambda item: (-item[1], item[0]))[:k])
    entries, extracted = episodes.at(tx, best), extractions.at(tx, list(best))
    shared = {number for link in links for numbers in link.values() for number in numbers}
    return [
        Related(
            **vars(episode_preview(entries[position])),
            shared=[
                mention.name
                for sense, mention in by_sense(extracted[position].entities).items()
                if sense in shared or topic_number(sense, mention) in shared
            ],
            seconds=(entries[position].timestamp - entry.timestamp).total_seconds(),
            score=round(score, 4),
        )
        for position, score in best.items()
    ]


def _linked_notes(tx: Transaction, entry: LogEntry, selection: Selection) -> set[int]:
    """The positions of the notes that an episode's wiki links point to, and of those that link to it."""
    targets = _page_senses(entry.metadata.get("links"))
    targets |= {sense_of(mention.name) for mention in linked_mentions(without_code_blocks(entry.content))}
    names = _page_senses(entry.metadata.get("aliases"))
    senses = [homonym for sense in sorted(targets)[: rules.MAX_ENTITIES] + sorted(names) for homonym in homonyms(sense)]
    notes = extractions.metadata_of_mentioning(tx, senses, selection, _MAX_LINKED_NOTES) if senses else {}
    return {
        position
        for position, metadata in notes.items()
        if targets & _page_senses(metadata.get("aliases")) or (names and names & _page_senses(metadata.get("links")))
    } - {entry.position}


def _page_senses(field: object) -> set[Sense]:
    return set(map(sense_of, field_names(field)))


def _links(resolver: Resolver, extraction: Extraction) -> list[Link]:
    """A person or a place is shared under any of its names, and anything else also through its topic."""
    mentions = by_sense(extraction.entities)
    links: defaultdict[int, Link] = defaultdict(dict)
    for sense, group in resolver.groups_of(mentions).items():
        senses: set[Sense] = set(group)
        if all(category_of(member) in ("thing", "other") for member in group):
            topic = topic_number(sense, mentions[sense])
            link, senses = links[topic], senses.difference(homonyms(sense))
            link["topic"] = {topic}
        else:
            link = links[min(group)]
        if senses:
            link.setdefault("entity", set()).update(senses)
    return list(links.values())


def _add_hours(moment: datetime, hours: float) -> datetime:
    try:
        return moment + timedelta(hours=hours)
    except OverflowError:
        return (datetime.max if hours > 0 else datetime.min).replace(tzinfo=UTC)  # noqa: DTZ901


def episode_preview(entry: LogEntry) -> RecordPreview:
    return RecordPreview(
        id=entry.id, type=entry.type, content=preview(entry.content), timestamp=entry.timestamp, author=entry.author
    )
