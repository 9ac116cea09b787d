"""Queries on the entity graph: an episode's entities, an entity's episodes, and related episodes."""

import math
from collections import Counter, defaultdict
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any

from erstwhile.errors import InvalidError, NotFoundError, quoted
from erstwhile.extraction import rules
from erstwhile.extraction.lexicon import claim_key, entity_key, topic
from erstwhile.log import reader
from erstwhile.log.index import successor_markers
from erstwhile.store import Transaction, episodes, extractions, passages
from erstwhile.text.terms import idf
from erstwhile.types import conventions
from erstwhile.types.episodes import Claim, Entity, EpisodeDetail, Extraction, LogEntry, Mention
from erstwhile.types.filters import SHARED, Scopes, Selection
from erstwhile.types.search import EntityView, Neighbour, RecordPreview, Related, Relationship, preview

_DEFAULT_SAMPLE = 1000
_MAX_NEIGHBOURS = 25
_EPISODES_PER_TOPIC = 100
# A shared person is weak evidence, because one person works on many unrelated things.
_PERSON_WEIGHT = 0.3


def extraction_of(tx: Transaction, entry: LogEntry) -> Extraction:
    """The stored extraction. For an episode that is still queued or was replaced, the rules are run now."""
    return extractions.at(tx, [entry.position]).get(entry.position) or rules.extract(entry)


def detail(tx: Transaction, entry: LogEntry, salience: float, pruned_at: datetime | None) -> EpisodeDetail:
    extraction = extraction_of(tx, entry)
    markers = dict.fromkeys(successor_markers(entry), 1.0) if entry.type == "decision" else {}
    later = (
        passages.with_vectors(tx, tx.store.matching(tx, markers, Selection(scopes=tx.scopes), _MAX_NEIGHBOURS))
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
        sentiment=extraction.sentiment,
        intent=extraction.intent,
        sources=conventions.sources(entry),
        synthetic=entry.type == "observation",
        confidence=conventions.confidence(entry),
        superseded_by=[successor.id for _, successor in sorted(successors.items())],
    )


def entity(tx: Transaction, name: str, selection: Selection, limit: int, sample: int = _DEFAULT_SAMPLE) -> EntityView:
    key = entity_key(name)
    counts = extractions.scopes_mentioning(tx, key, selection)
    if not counts:
        remedy = "give a scope, or all_scopes" if selection.scopes == SHARED else "memory_recall searches all text"
        shared = "shared " * (selection.scopes == SHARED)
        raise NotFoundError(f"no {shared}episode that is indexed so far mentions {quoted(name)}; {remedy}")
    # Two users' "Alice" are two people.
    if tx.scopes.is_all and None in counts:
        selection, counts = replace(selection, scopes=SHARED), {None: counts[None]}
    elif tx.scopes.is_all and len(counts) > 1:
        raise InvalidError(
            f"{quoted(name)} is mentioned in {len(counts):,} scopes, which are never merged; give a scope"
        )
    positions = list(extractions.latest_mentioning(tx, "entity", key, selection, max(limit, sample)))
    extracted = extractions.at(tx, positions)
    mentions_by_key: defaultdict[str, list[Mention]] = defaultdict(list)
    for position in positions:
        for mention in extracted[position].entities:
            if mention.kind != "temporal":
                mentions_by_key[entity_key(mention.name)].append(mention)
    entity_mentions = mentions_by_key.pop(key)
    entries = episodes.at(tx, positions[:limit])
    closest = sorted(mentions_by_key.values(), key=len, reverse=True)[:_MAX_NEIGHBOURS]
    return EntityView(
        **_name_and_kind(entity_mentions),
        scope=next(filter(None, counts), None),
        spellings=list(dict.fromkeys(mention.name for mention in entity_mentions)),
        mentions=sum(counts.values()),
        timeline=[episode_preview(entries[position]) for position in reversed(positions[:limit])],
        neighbours=[Neighbour(**_name_and_kind(mentions), episodes=len(mentions)) for mentions in closest],
        relationships=_relationships(
            key, [(entry.id, [*entry.claims, *extracted[at].claims]) for at, entry in sorted(entries.items())]
        ),
    )


def _name_and_kind(mentions: list[Mention]) -> dict[str, Any]:
    """An entity's most common spelling and kind. Any specific kind is preferred to "other"."""
    names, kinds = Counter(mention.name for mention in mentions), Counter(mention.kind for mention in mentions)
    return {"name": names.most_common(1)[0][0], "kind": max(kinds, key=lambda kind: (kind != "other", kinds[kind]))}


def _relationships(key: str, claims: list[tuple[str, list[Claim]]]) -> list[Relationship]:
    relationships: dict[tuple[str, str, str], Relationship] = {}
    for episode_id, episode_claims in claims:
        for triple, claim in {claim_key(claim): claim for claim in episode_claims}.items():
            if key in (triple[0], triple[2]):
                new = Relationship(subject=claim.subject, predicate=claim.predicate, object=claim.object, sources=[])
                relationships.setdefault(triple, new).sources.append(episode_id)
    return list(relationships.values())


def related(tx: Transaction, entry: LogEntry, selection: Selection, hours: float, k: int) -> list[Related]:
    """The episodes within `hours` of this one, ranked by the rarity of shared entities and by closeness in time."""
    topics = {topic(mention): mention for mention in extraction_of(tx, entry).entities if mention.kind != "temporal"}
    selection = replace(selection, scopes=Scopes(entry.scope))
    before = replace(selection, since=_add_hours(entry.timestamp, -hours), until=entry.timestamp)
    after = replace(selection, since=entry.timestamp, until=_add_hours(entry.timestamp, hours))
    scores: defaultdict[int, float] = defaultdict(float)
    for shared, count in extractions.frequencies(tx, topics).items():
        weight = idf(count, max(tx.state.passages, count)) * (_PERSON_WEIGHT if topics[shared].kind == "person" else 1)
        near = extractions.latest_mentioning(tx, "topic", shared, before, _EPISODES_PER_TOPIC)
        near |= extractions.latest_mentioning(tx, "topic", shared, after, _EPISODES_PER_TOPIC, earliest=True)
        near.pop(entry.position, None)
        for position, timestamp in near.items():
            days = abs(timestamp - entry.timestamp) / timedelta(days=1)
            scores[position] += weight / math.sqrt(1 + days)
    best = dict(sorted(scores.items(), key=lambda item: (-item[1], item[0]))[:k])
    entries, extracted = episodes.at(tx, best), extractions.at(tx, list(best))
    return [
        Related(
            **vars(episode_preview(entries[position])),
            shared=[
                mention.name
                for mention in extracted[position].entities
                if mention.kind != "temporal" and topic(mention) in topics
            ],
            seconds=(entries[position].timestamp - entry.timestamp).total_seconds(),
            score=round(score, 4),
        )
        for position, score in best.items()
    ]


def _add_hours(moment: datetime, hours: float) -> datetime:
    try:
        return moment + timedelta(hours=hours)
    except OverflowError:
        return (datetime.max if hours > 0 else datetime.min).replace(tzinfo=UTC)  # noqa: DTZ901


def episode_preview(entry: LogEntry) -> RecordPreview:
    return RecordPreview(
        id=entry.id, type=entry.type, content=preview(entry.content), timestamp=entry.timestamp, author=entry.author
    )
