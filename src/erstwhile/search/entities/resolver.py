"""Resolving names to entities when they are read, from the episodes and choices that one scope can see."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from erstwhile.errors import InvalidError, NotFoundError, quoted
from erstwhile.extraction.person_names import PersonName, parse_name
from erstwhile.extraction.senses import Sense, by_sense, category_of, category_of_kind, homonyms, sense_of
from erstwhile.log import reader
from erstwhile.search.entities import choices
from erstwhile.search.entities.grouping import Group, Grouping
from erstwhile.store import Transaction, extractions, person_names
from erstwhile.types.entities import EntitySummary
from erstwhile.types.episodes import EntityKind, Mention
from erstwhile.types.filters import SHARED, Filters, Scopes, Selection

MAX_CANDIDATES = 10
# The spellings of a sense are read from this many of its latest mentions.
_SPELLING_SAMPLE = 20


def scope_of_name(tx: Transaction, name: str, selection: Selection) -> str | None:
    """The scope in which to resolve a name. Two users' "Alice" are two people, so `all_scopes` must find just one."""
    if not tx.scopes.is_all:
        return tx.scopes.name
    scopes = extractions.scopes_mentioning(tx, homonyms(sense_of(name)), selection)
    if not scopes and (short := parse_name(name)):
        spellings = person_names.with_scopes(tx, short.lookup_words, selection)
        scopes = {scope for scope, other in spellings if (full := parse_name(other)) and short.can_be_short_for(full)}
    if None not in scopes and len(scopes) > 1:
        raise InvalidError(
            f"{quoted(name)} is mentioned in {len(scopes):,} scopes, which are never merged; give a scope"
        )
    return None if None in scopes else next(iter(scopes), None)


def resolver_of_call(tx: Transaction) -> "Resolver":
    """For the call's scope. With `all_scopes`, only the shared episodes and choices count."""
    return Resolver(tx, tx.scopes.name, reader.selection(tx, Filters()))


class Resolver:
    """Reads only the names that can affect the entities asked for, so its cost doesn't grow with the store."""

    def __init__(self, tx: Transaction, scope: str | None, selection: Selection) -> None:
        self._tx = tx
        self._scope = scope
        self.selection = replace(selection, scopes=Scopes(scope))
        self._choices = choices.visible(tx, scope)
        self._mentioned: set[Sense] = set()
        self._people: dict[str, PersonName] = {}
        self._spellings: dict[Sense, set[str]] = {}
        self._samples: dict[Sense, list[Mention]] = {}
        self._checked: set[Sense] = set()
        self._words: set[str] = set()

    def find(self, name: str, kind: EntityKind | None) -> tuple[Group, list[Group]]:
        """The entity that a name means, and the others that it may mean."""
        senses, person = homonyms(sense_of(name)), parse_name(name)
        self._check(senses)
        mentioned = self._mentioned.intersection(senses)
        people: set[Group] = set()
        if person and sense_of(name, "person") not in mentioned:
            self._look_up(person.lookup_words)
            people = self.resolve(()).people_called(person)
        grouping = self.resolve(mentioned.union(*people))
        exact = {grouping.group_of(sense) for sense in mentioned}
        people = grouping.people_called(person) if person and people else set()
        others = exact.union(people, *map(grouping.confusable_with, exact | people))
        if kind:
            category = category_of_kind(kind)
            exact &= {grouping.group_of(sense) for sense in senses if category_of(sense) == category}
            people = people if category == "person" else set()
        matches = exact or (people if len(people) == 1 else set())
        if not matches:
            raise self._not_found(name, kind, others)
        best = self._most_mentioned(matches)[0][0] if len(matches) > 1 else matches.pop()
        return best, list(others - {best})

    def names_of(self, name: str) -> set[str]:
        """A name, with the spellings of the entity that it means, if it means one."""
        with suppress(NotFoundError):
            return {name, *self._spellings_of(self.find(name, None)[0])}
        return {name}

    def chosen(self) -> list[list[str]]:
        """The spellings of each entity that a user has merged or split, except for places and things."""
        senses = [
            sense for choice in self._choices for sense in choice[:2] if category_of(sense) in ("person", "other")
        ]
        groups = dict.fromkeys(map(self.resolve(senses).group_of, senses)) if senses else {}
        return [self._spellings_of(group) for group in groups]

    def _spellings_of(self, group: Group) -> list[str]:
        mentioned = {mention.name for sense in group for mention in self._sample(sense)}
        return sorted(mentioned.union(*(self._spellings.get(sense, ()) for sense in group)))

    def groups_of(self, mentions: Mapping[Sense, Mention]) -> dict[Sense, Group]:
        self._mentioned.update(mentions)
        self._add_people(mention.name for mention in mentions.values() if mention.kind == "person")
        unknown = (parse_name(mention.name) for mention in mentions.values() if mention.kind == "other")
        self._look_up({name.first for name in unknown if name and not name.last})
        grouping = self.resolve(mentions)
        return {sense: grouping.group_of(sense) for sense in mentions}

    def summaries(self, groups: Collection[Group]) -> list[EntitySummary]:
        """The most mentioned of these entities."""
        return [self._summary(group, count) for group, count in self._most_mentioned(groups)[:MAX_CANDIDATES] if count]

    def describe(self, group: Group, mentions: Sequence[Mention]) -> tuple[str, str, list[str]]:
        """An entity's name, kind and spellings, given some of its mentions. A person gets the fullest name."""
        names, kinds = Counter(mention.name for mention in mentions), Counter(mention.kind for mention in mentions)
        spellings = sorted(set(names).union(*(self._spellings.get(sense, ()) for sense in group)))
        kind = max(sorted(kinds), key=lambda kind: (kind != "other", kinds[kind]), default="other")
        if any(category_of(sense) == "person" for sense in group & self._mentioned) and kind in ("person", "other"):
            return max(spellings, key=_fullness), "person", spellings
        return max(spellings, key=names.__getitem__), kind, spellings

    def _summary(self, group: Group, count: int) -> EntitySummary:
        name, kind, spellings = self.describe(group, [found for sense in group for found in self._sample(sense)])
        return EntitySummary(name=name, kind=kind, spellings=spellings, mentions=count)

    def _most_mentioned(self, groups: Collection[Group]) -> list[tuple[Group, int]]:
        counts = [(group, extractions.count_mentioning(self._tx, group, self.selection)[0]) for group in groups]
        return sorted(counts, key=lambda item: (-item[1], sorted(map(category_of, item[0])), min(item[0])))

    def _not_found(self, name: str, kind: EntityKind | None, others: Collection[Group]) -> NotFoundError:
        is_shared = self._tx.scopes == SHARED
        missing = f"no {'shared ' * is_shared}episode that is indexed so far mentions {quoted(name)}"
        missing += f" with the kind {kind}" if kind else ""
        if listed := [f"{quoted(other.name)} ({other.kind})" for other in self.summaries(others)]:
            return NotFoundError(f"{missing}; did you mean {' or '.join(listed)}?")
        remedy = "give a scope, or all_scopes" if is_shared else "memory_recall searches all text"
        return NotFoundError(f"{missing}; {remedy}")

    def resolve(self, senses: Iterable[Sense]) -> Grouping:
        """A grouping that is right for these senses. Each round loads what could change the groups found so far."""
        wanted = set(senses)
        while True:
            self._check([homonym for sense in wanted for homonym in homonyms(sense)])
            people = {sense for sense in wanted & self._mentioned if category_of(sense) == "person"}
            for sense in people - self._spellings.keys():
                self._add_people(mention.name for mention in self._sample(sense))
            spellings = {spelling for sense in people for spelling in self._spellings.get(sense, ())}
            names = [self._people[spelling] for spelling in spellings & self._people.keys()]
            self._look_up({word for name in names for word in name.lookup_words})
            self._check([homonym for name in names if name.is_full for homonym in homonyms(sense_of(name.first))])
            grouping = Grouping(self._mentioned, self._people, self._choices)
            members = wanted.union(*map(grouping.group_of, wanted))
            if members == wanted:
                return grouping
            wanted = members

    def _check(self, senses: Collection[Sense]) -> None:
        if unchecked := set(senses) - self._checked - self._mentioned:
            self._mentioned |= extractions.mentioned(self._tx, unchecked, self.selection)
            self._checked |= unchecked

    def _look_up(self, words: set[str]) -> None:
        if new := words - self._words:
            self._add_people(person_names.spellings(self._tx, new, self._scope, self.selection.hides_archived))
            self._words |= new

    def _add_people(self, spellings: Iterable[str]) -> None:
        for spelling in spellings:
            self._mentioned.add(sense := sense_of(spelling, "person"))
            self._spellings.setdefault(sense, set()).add(spelling)
            if name := parse_name(spelling):
                self._people[spelling] = name

    def _sample(self, sense: Sense) -> list[Mention]:
        if sense not in self._samples:
            positions = extractions.last_stored(self._tx, sense, self.selection, _SPELLING_SAMPLE)
            extracted = extractions.at(self._tx, positions).values()
            self._samples[sense] = [found for each in extracted for found in members(by_sense(each.entities), [sense])]
        return self._samples[sense]


def members(mentions: Mapping[Sense, Mention], group: Collection[Sense]) -> list[Mention]:
    """An episode's mentions of an entity that the index lists it under."""
    # Until an upgraded store's episodes are extracted again, its index gives every name the unknown kind.
    same_name = (mentions[homonym] for sense in group for homonym in homonyms(sense) if homonym in mentions)
    return [mentions[sense] for sense in group if sense in mentions] or list(same_name)


def _fullness(spelling: str) -> tuple[int, ...]:
    """Prefers "Imogen Varga" to "Imogen", and to "Dr. Imogen Varga", "Varga, Imogen" and "imogen.varga"."""
    if (name := parse_name(spelling)) is None:
        return (0, 0, 0, 0, not spelling.islower())
    is_plain = not (name.is_full and name.title) and not set(spelling) & set(",(<@_")
    return (name.is_full, " " in spelling, is_plain, bool(name.last), not spelling.islower(), *name.specificity)
