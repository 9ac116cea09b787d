"""Reading the entity graph: one episode's entities, one entity's episodes, and episodes that belong together."""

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
from erstwhile.text.terms import rarity
from erstwhile.types import conventions
from erstwhile.types.episodes import Claim, Entity, EpisodeDetail, Extraction, LogEntry, Mention
from erstwhile.types.filters import SHARED, Scopes, Selection
from erstwhile.types.search import EntityView, Glimpse, Neighbour, Related, Relationship, preview

_EPISODES_READ = 1000
_NEIGHBOURS = 25
_NEAREST_A_TOPIC = 100
# The same person touches many unrelated things.
_PERSON_WEIGHT = 0.3


def extraction_of(tx: Transaction, entry: LogEntry) -> Extraction:
    """The stored extraction; for an episode that is still queued, or was replaced, what the rules find now."""
    return extractions.at(tx, [entry.position]).get(entry.position) or rules.extract(entry)


def detail(tx: Transaction, entry: LogEntry, salience: float, pruned_at: datetime | None) -> EpisodeDetail:
    found = extraction_of(tx, entry)
    markers = dict.fromkeys(successor_markers(entry), 1.0) if entry.type == "decision" else {}
    later = (
        passages.with_vectors(tx, tx.store.matching(tx, markers, Selection(scopes=tx.scopes), _NEIGHBOURS))
        if markers
        else []
    )
    successors = episodes.at(tx, {passage.position for passage, _ in later} - {entry.position})
    return EpisodeDetail(
        **vars(reader.public(entry)),
        salience=salience,
        pruned_at=pruned_at,
        entities=[Entity(**vars(mention)) for mention in found.entities],
        relationships=list({claim_key(claim): claim for claim in [*found.claims, *entry.claims]}.values()),
        sentiment=found.sentiment,
        intent=found.intent,
        sources=conventions.sources(entry),
        synthetic=entry.type == "observation",
        confidence=conventions.confidence(entry),
        superseded_by=[one.id for _, one in sorted(successors.items())],
    )


def entity(tx: Transaction, name: str, selection: Selection, limit: int, sample: int = _EPISODES_READ) -> EntityView:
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
    found = extractions.at(tx, positions)
    seen: defaultdict[str, list[Mention]] = defaultdict(list)
    for position in positions:
        for mention in found[position].entities:
            if mention.kind != "temporal":
                seen[entity_key(mention.name)].append(mention)
    own = seen.pop(key)
    entries = episodes.at(tx, positions[:limit])
    closest = sorted(seen.values(), key=len, reverse=True)[:_NEIGHBOURS]
    return EntityView(
        **_usual(own),
        scope=next(filter(None, counts), None),
        spellings=list(dict.fromkeys(mention.name for mention in own)),
        mentions=sum(counts.values()),
        timeline=[glimpse(entries[position]) for position in reversed(positions[:limit])],
        neighbours=[Neighbour(**_usual(mentions), episodes=len(mentions)) for mentions in closest],
        relationships=_relationships(
            key, [(entry.id, [*entry.claims, *found[at].claims]) for at, entry in sorted(entries.items())]
        ),
    )


def _usual(mentions: list[Mention]) -> dict[str, Any]:
    """An entity's most common spelling and kind. Any kind says more than "other"."""
    names, kinds = Counter(mention.name for mention in mentions), Counter(mention.kind for mention in mentions)
    return {"name": names.most_common(1)[0][0], "kind": max(kinds, key=lambda kind: (kind != "other", kinds[kind]))}


def _relationships(key: str, claims: list[tuple[str, list[Claim]]]) -> list[Relationship]:
    found: dict[tuple[str, str, str], Relationship] = {}
    for episode_id, own in claims:
        for same, claim in {claim_key(claim): claim for claim in own}.items():
            if key in (same[0], same[2]):
                new = Relationship(subject=claim.subject, predicate=claim.predicate, object=claim.object, sources=[])
                found.setdefault(same, new).sources.append(episode_id)
    return list(found.values())


def related(tx: Transaction, entry: LogEntry, selection: Selection, hours: float, k: int) -> list[Related]:
    """The episodes within `hours` that share the rarest entities with this one, nearer ones first."""
    own = {topic(mention): mention for mention in extraction_of(tx, entry).entities if mention.kind != "temporal"}
    selection = replace(selection, scopes=Scopes(entry.scope))
    before = replace(selection, since=_moved(entry.timestamp, -hours), until=entry.timestamp)
    after = replace(selection, since=entry.timestamp, until=_moved(entry.timestamp, hours))
    scores: defaultdict[int, float] = defaultdict(float)
    for shared, count in extractions.frequencies(tx, own).items():
        weight = rarity(count, max(tx.state.passages, count)) * (_PERSON_WEIGHT if own[shared].kind == "person" else 1)
        near = extractions.latest_mentioning(tx, "topic", shared, before, _NEAREST_A_TOPIC)
        near |= extractions.latest_mentioning(tx, "topic", shared, after, _NEAREST_A_TOPIC, earliest=True)
        near.pop(entry.position, None)
        for position, timestamp in near.items():
            days = abs(timestamp - entry.timestamp) / timedelta(days=1)
            scores[position] += weight / math.sqrt(1 + days)
    best = dict(sorted(scores.items(), key=lambda item: (-item[1], item[0]))[:k])
    entries, found = episodes.at(tx, best), extractions.at(tx, list(best))
    return [
        Related(
            **vars(glimpse(entries[position])),
            shared=[one.name for one in found[position].entities if one.kind != "temporal" and topic(one) in own],
            seconds=(entries[position].timestamp - entry.timestamp).total_seconds(),
            score=round(score, 4),
        )
        for position, score in best.items()
    ]


def _moved(moment: datetime, hours: float) -> datetime:
    try:
        return moment + timedelta(hours=hours)
    except OverflowError:
        return (datetime.max if hours > 0 else datetime.min).replace(tzinfo=UTC)  # noqa: DTZ901


def glimpse(entry: LogEntry) -> Glimpse:
    return Glimpse(
        id=entry.id, type=entry.type, content=preview(entry.content), timestamp=entry.timestamp, author=entry.author
    )
