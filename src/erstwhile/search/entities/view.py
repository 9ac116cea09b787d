"""An entity's timeline, neighbours and relationships."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from erstwhile.extraction.lexicon import claim_key
from erstwhile.extraction.person_names import parse_name
from erstwhile.extraction.senses import Sense, by_sense, homonyms, sense_of
from erstwhile.search.entities.episodes import episode_preview
from erstwhile.search.entities.grouping import Group
from erstwhile.search.entities.resolver import Resolver, members, scope_of_name
from erstwhile.store import Transaction, episodes, extractions
from erstwhile.types.entities import EntityView
from erstwhile.types.episodes import Claim, EntityKind, Mention
from erstwhile.types.filters import Selection
from erstwhile.types.search import Neighbour, Relationship

_DEFAULT_SAMPLE = 1000
_MAX_NEIGHBOURS = 25
# More than are shown, because several senses may turn out to be one neighbour.
_RESOLVED_NEIGHBOURS = 3 * _MAX_NEIGHBOURS

Mentions = Mapping[Sense, Mention]


def entity(
    tx: Transaction,
    name: str,
    selection: Selection,
    limit: int,
    sample: int = _DEFAULT_SAMPLE,
    kind: EntityKind | None = None,
) -> EntityView:
    scope = scope_of_name(tx, name, selection)
    resolver = Resolver(tx, scope, selection)
    group, others = resolver.find(name, kind)
    count, scoped_count = extractions.count_mentioning(tx, group, resolver.selection)
    positions = list(extractions.latest_mentioning(tx, "entity", group, resolver.selection, max(limit, sample)))
    extracted, entries = extractions.at(tx, positions), episodes.at(tx, positions[:limit])
    mentions = {position: by_sense(extracted[position].entities) for position in positions}
    own = {position: members(found, group) for position, found in mentions.items()}
    main_name, main_kind, spellings = resolver.describe(group, [each for found in own.values() for each in found])
    nearby = [
        {sense: mention for sense, mention in found.items() if mention not in own[position]}
        for position, found in mentions.items()
    ]
    groups = _resolve_frequent(resolver, nearby)
    relationships: dict[tuple[object, ...], Relationship] = {}
    for position in reversed(positions[:limit]):
        entry = entries[position]
        entities = {mention: groups.get(sense, frozenset([sense])) for sense, mention in mentions[position].items()}
        entities |= dict.fromkeys(own[position], group)
        claims = {_resolved(claim, entities): claim for claim in [*extracted[position].claims, *entry.claims]}
        for triple, claim in claims.items():
            if group in triple:
                new = Relationship(subject=claim.subject, predicate=claim.predicate, object=claim.object, sources=[])
                relationships.setdefault(triple, new).sources.append(entry.id)
    return EntityView(
        name=main_name,
        kind=main_kind,
        scope=scope if scoped_count else None,
        spellings=spellings,
        mentions=count,
        timeline=[episode_preview(entries[position]) for position in reversed(positions[:limit])],
        neighbours=_neighbours(resolver, nearby, groups),
        relationships=list(relationships.values()),
        candidates=resolver.summaries(others),
    )


def _resolve_frequent(resolver: Resolver, nearby: Sequence[Mentions]) -> dict[Sense, Group]:
    """The entities of the most frequent senses, under each of their senses."""
    examples = {sense: mention for mentions in nearby for sense, mention in mentions.items()}
    frequent = Counter(sense for mentions in nearby for sense in mentions).most_common(_RESOLVED_NEIGHBOURS)
    groups = resolver.groups_of({sense: examples[sense] for sense, _ in frequent})
    return {sense: group for group in groups.values() for sense in group}


def _neighbours(resolver: Resolver, nearby: Sequence[Mentions], groups: Mapping[Sense, Group]) -> list[Neighbour]:
    shared: defaultdict[Group, dict[int, Mention]] = defaultdict(dict)
    for episode, mentions in enumerate(nearby):
        for sense in mentions.keys() & groups.keys():
            shared[groups[sense]][episode] = mentions[sense]
    neighbours = []
    for group, mentions in shared.items():
        name, kind, _ = resolver.describe(group, list(mentions.values()))
        neighbours.append(
            ((-len(mentions), min(mentions), name), Neighbour(name=name, kind=kind, episodes=len(mentions)))
        )
    return [neighbour for _, neighbour in sorted(neighbours, key=lambda item: item[0])[:_MAX_NEIGHBOURS]]


def _resolved(claim: Claim, entities: Mapping[Mention, Group]) -> tuple[object, ...]:
    """A claim's key, with the entities of its episode in place of their names."""
    subject, predicate, object = claim_key(claim)
    return _meant(claim.subject, entities) or subject, predicate, _meant(claim.object, entities) or object


def _meant(name: str, entities: Mapping[Mention, Group]) -> Group | None:
    senses, short = homonyms(sense_of(name)), parse_name(name)
    if same := [group for group in entities.values() if not group.isdisjoint(senses)]:
        return same[0]
    people = {
        group
        for mention, group in entities.items()
        if short and mention.kind == "person" and (full := parse_name(mention.name)) and short.can_be_short_for(full)
    }
    return people.pop() if len(people) == 1 else None
