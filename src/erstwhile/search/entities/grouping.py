"""Deciding which senses are one entity. The result depends only on the names and choices, not on their order."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from erstwhile.extraction.morphology import is_common
from erstwhile.extraction.person_names import PersonName
from erstwhile.extraction.senses import Sense, category_of, homonyms, in_category, sense_of

# The senses that make up one entity.
Group = frozenset[Sense]


class Choice(NamedTuple):
    """A user's decision that two senses are, or are not, one entity."""

    sense: Sense
    other: Sense
    is_merge: bool


class Grouping:
    """Applies the choices, then joins a name of unknown kind to its only meaning, then short names to full ones."""

    def __init__(
        self, mentioned: Collection[Sense], people: Mapping[str, PersonName], choices: Sequence[Choice]
    ) -> None:
        """`people` maps spellings to names. An earlier choice overrides a later one."""
        self._groups: dict[Sense, Group] = {}
        self._apart: defaultdict[Sense, set[Sense]] = defaultdict(set)
        self._people = {(name, name.is_handle, sense_of(spelling, "person")) for spelling, name in people.items()}
        self._full = {sense for name, _, sense in self._people if name.is_full}
        self._genders: defaultdict[str, set[str | None]] = defaultdict(set)
        # The names that are each known to mean one person, by their index words.
        self._resolved: defaultdict[str, list[tuple[PersonName, Sense]]] = defaultdict(list)
        self._ambiguous: dict[Sense, PersonName] = {}
        for sense, other, is_merge in choices:
            if is_merge:
                self._join(sense, other)
            elif other not in self.group_of(sense):
                self._apart[sense].add(other)
                self._apart[other].add(sense)
        self._join_unknown_kinds(mentioned, [sense for choice in choices for sense in (choice.sense, choice.other)])
        self._join_people({choice.sense for choice in choices if not choice.is_merge})
        self._join_unknown_first_names(mentioned)

    def group_of(self, sense: Sense) -> Group:
        return self._groups.get(sense) or frozenset([sense])

    def people_called(self, name: PersonName) -> set[Group]:
        """The people whom a name can be short for."""
        # The surname is the more selective word, and a name that has one is only short for names that share it.
        words = [name.last] if len(name.last) > 1 else name.lookup_words
        needs_gender = name.gender and len(self._genders[name.last or name.first]) > 1
        return {
            self.group_of(sense)
            for word in words
            for other, sense in self._resolved[word]
            if name.can_be_short_for(other) and (not needs_gender or name.gender == other.gender)
        }

    def confusable_with(self, group: Group) -> set[Group]:
        """The people whom an ambiguous name may mean, or the ambiguous names that may mean this person."""
        confusable: set[Group] = set()
        for sense, name in self._ambiguous.items():
            people, own = self.people_called(name), self.group_of(sense)
            if own not in people:
                confusable |= people if own == group else {own} if group in people else set()
        return confusable

    def _join(self, sense: Sense, other: Sense) -> None:
        first, second = self.group_of(sense), self.group_of(other)
        if first != second and all(second.isdisjoint(self._apart.get(member, ())) for member in first):
            self._groups |= dict.fromkeys(first | second, first | second)

    def _join_unknown_kinds(self, mentioned: Collection[Sense], chosen: Collection[Sense]) -> None:
        # A choice still applies if its name has since been extracted without a kind.
        for unknown, meanings in sorted((_meanings(chosen) | _meanings(mentioned)).items()):
            known = {category_of(member) for member in self.group_of(unknown)} - {"other"}
            if len(meanings) == 1 and (not known or category_of(min(meanings)) in known):
                self._join(unknown, min(meanings))

    def _join_people(self, split_off: Collection[Sense]) -> None:
        for name, _, _ in self._people:
            self._genders[name.last or name.first] |= {name.gender} - {None}
        # Of two names that were split, the one that the user split off comes last, and so is the one left out.
        order = sorted(self._people)
        order.sort(key=lambda person: (person[2] not in split_off, person[0].specificity), reverse=True)
        same: dict[PersonName, Sense] = {}
        for name, _, sense in order:
            self._join(sense, same.setdefault(name, sense))
        for name, _, sense in order:
            people = self.people_called(name)
            if len(people) > 1:
                self._ambiguous[sense] = name
                continue
            # A short name that the user gave to one person doesn't also go to another.
            if people and (name.is_full or self._full.isdisjoint(self.group_of(sense))):
                self._join(sense, min(people.pop()))
            for word in name.index_words:
                self._resolved[word].append((name, sense))

    def _join_unknown_first_names(self, mentioned: Collection[Sense]) -> None:
        """A first name that no text shows to be a person's is still one, if it has no other meaning."""
        for first in sorted({name.first for name, _, _ in self._people if name.is_full and not is_common(name.first)}):
            unknown, name = sense_of(first), PersonName(first=first)
            if [sense for sense in homonyms(unknown) if sense in mentioned] != [unknown] or unknown in self._groups:
                continue
            people = self.people_called(name)
            if len(people) > 1:
                self._ambiguous[unknown] = name
            elif people:
                self._join(unknown, min(people.pop()))


def _meanings(senses: Collection[Sense]) -> dict[Sense, set[Sense]]:
    """For each name, as a sense of unknown kind, its senses of a known kind."""
    meanings: dict[Sense, set[Sense]] = {}
    for sense in senses:
        if category_of(sense) != "other":
            meanings.setdefault(in_category(sense, "other"), set()).add(sense)
    return meanings
