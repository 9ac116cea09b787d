"""Comparing two assertions term by term.

Similarity of meaning can't tell a changed number from a repeat, or a new value from a second subject. The terms that
only one of the two has can: what kind they are, and whether they are in the subject.
"""

import re
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Literal

from erstwhile.extraction.assertions.frames import Frame
from erstwhile.extraction.assertions.terms import Term
from erstwhile.extraction.lexicon import NAMES, sections
from erstwhile.extraction.morphology import is_past, is_verb
from erstwhile.knowledge.reconciliation.features import Parsed

_MAX_ADDED = 3
_NAMED = ("name", "identifier")
# Prepositions that give a thing's one place, or the one way in which it is done.
_PLACES = frozenset({"in", "on", "at", "into", "under", "to"})
_MEANS = frozenset({"with", "by", "via", "through", "from"})
_EXCEPTION = re.compile(r"(?i)(?:\bno\w*|n't)\b.* (?:without|until|unless|outside|except|than|over|above|below)\b")
_OPPOSITES = [pair.split("/") for pair in sections("assertion_words")["opposites"]]


@dataclass
class _Side:
    """One assertion, and what it has that the other lacks."""

    frame: Frame
    other: Frame

    @cached_property
    def extra(self) -> list[Term]:
        mentioned = self.other.keys | self.other.former
        return [term for key, term in self.frame.terms.items() if key not in mentioned]

    @cached_property
    def verb(self) -> Term | None:
        """Its verb, if that has a meaning which the other lacks."""
        verb = self.frame.verb
        return verb if verb in self.extra and verb.classes.isdisjoint(("roles", "contrasts")) else None

    @cached_property
    def holders(self) -> list[Term]:
        """A subject that is a value, as in "Priya owns the pipeline" and "Redis is our cache"."""
        frame = self.frame
        subject = [term for term in frame.subject if term.is_content]
        rest = [term for term in frame.rest if term.kind != "function" or term.text in ("the", "our", "where", "a")]
        has_role = any("roles" in term.classes for term in (*frame.verbs, *frame.rest)) and not frame.is_passive
        is_identity = frame.verb is None and frame.has_verb("is") and frame.rest[:1] == tuple(rest[:1])
        is_identity = is_identity and bool(rest) and rest[0].text in ("the", "our", "where")
        is_name = all(term.kind in ("value", "rare") for term in subject)
        is_team = bool(frame.subject) and frame.subject[-1].text == "team"
        takes_place = frame.tells_change and (frame.former or (frame.verb and "over" in frame.verb.text.split()))
        return subject if (is_name or is_team) and (has_role or is_identity or takes_place) else []

    @cached_property
    def values(self) -> list[Term]:
        frame = self.frame
        found = [term for term in self.extra if term.kind == "value" and term not in frame.subject]
        found += [term for term in self.extra if term in self.holders]
        if found or self._has_shared_value or self.holders:
            return found
        # With no name or number, the value is the phrase that the clause ends in.
        ends = (index for index, term in enumerate(frame.rest) if term.text in _PLACES | _MEANS)
        last = [term for term in frame.rest[max(ends, default=0) :] if term.is_content]
        is_place = bool(last) and frame.preposition_of(last[0]) in ("in", "at")
        words = (*frame.rest, *self.other.rest)
        is_infinitive = any(
            one.text == "to" and is_verb(other.text) and other.kind == "word" for one, other in pairwise(words)
        )
        is_changed = (frame.tells_change or self.other.tells_change) and not is_infinitive
        is_whole = all(term in self.extra for term in last) and (is_changed or (is_place and not self.verb))
        return last if is_whole else [term for term in last[-1:] if term in self.extra and term.kind == "rare"]

    @property
    def _has_shared_value(self) -> bool:
        return any(term.kind == "value" and term.key in self.other.keys for term in self.frame.rest[-3:])

    @cached_property
    def words(self) -> list[Term]:
        """The extra terms that are neither values nor the verb."""
        return [term for term in self.extra if term not in self.values and term != self.verb]

    @property
    def subject_words(self) -> list[Term]:
        return [term for term in self.words if term in self.frame.subject]

    @property
    def has_contrast(self) -> bool:
        return any(not term.classes.isdisjoint(("roles", "contrasts")) and term.text != "only" for term in self.words)

    @property
    def inverts(self) -> bool:
        """Whether its subject has a term that the other has only after its verb."""
        later = {term.key for term in self.other.rest} - {term.key for term in self.other.subject}
        return any(term.is_content and term.key in later for term in self.frame.subject)

    @property
    def has_only_roles(self) -> bool:
        return all("contrasts" not in term.classes for term in self.words)

    @property
    def is_many_valued(self) -> bool:
        verbs = [self.frame.verb] if self.frame.verb else self.frame.verbs
        return any("many_valued" in term.classes for term in verbs) or self.frame.has_verb("can", "may")


def relate(old_frame: Frame, new_frame: Frame) -> Literal["repeats", "closes", "doubts"] | None:
    """`doubts` is for another value of the same attribute, where nothing says that it changed."""
    old, new = _Side(old_frame, new_frame), _Side(new_frame, old_frame)
    shared = [term for key, term in old_frame.terms.items() if key in new_frame.keys]
    if old_frame.is_negative != new_frame.is_negative:
        return "closes" if _is_denied(old, new, shared) else "doubts" if _is_partly_denied(old, new) else None
    if states := _opposite_states(old_frame, new_frame):
        is_same_matter = all(term.text in states for term in (*old.extra, *new.extra))
        return None if not is_same_matter else "closes" if new_frame.tells_change else "doubts"
    if not new_frame.former.isdisjoint(old_frame.terms):
        return "closes" if _names_former_value(old, new, shared) else None
    if old_frame.former.isdisjoint(new_frame.terms) and _says_the_same(old, new, shared):
        return "repeats"
    if old_frame.is_negative or new_frame.adds or not shared:
        return None
    if not old_frame.former.isdisjoint(new_frame.terms) and _names_former_value(new, old, shared):
        # It goes back to the value that the old one replaced.
        return "closes" if new_frame.tells_change else "doubts"
    if not _has_other_value(old, new, shared):
        return "doubts" if _omits_name(old, new, shared) else None
    if new_frame.tells_change:
        # "It now uses X" may replace what it used, or add to it.
        is_unclear = all(side.frame.verb and side.frame.verb.key == "use" and not side.words for side in (old, new))
        return "closes" if _is_changed(old, new) else "doubts" if is_unclear else None
    return "doubts" if _is_single_valued(old, new) else None


def differ(old_frame: Frame, new_frame: Frame) -> bool:
    """Whether two assertions say different things, however similar their meaning."""
    old, new = _Side(old_frame, new_frame), _Side(new_frame, old_frame)
    shared = [term for key, term in old_frame.terms.items() if key in new_frame.keys]
    is_narrowed = _has_same_verb(old, new) and bool(old.subject_words or new.subject_words)
    has_other_role = _has_same_shape(old, new) and (old.has_contrast or new.has_contrast)
    return is_narrowed or has_other_role or _is_reversed(old, new) or _has_other_preposition(old, new, shared)


def rule_out_repeat(old: Parsed, new: Parsed) -> bool:
    """Whether the words show a difference that no paraphrase has."""
    dropped, added = old.lacking_in(new), new.lacking_in(old)
    if any(_are_comparable(one, other) for one in dropped for other in added if one.kind == other.kind == "value"):
        return True
    values = [term for term in old.content if term.kind == "value"]
    # The value that a sentence gives is most often its last.
    keeps_value = any(term not in dropped for term in values if term != old.content[0])
    if values and values[-1] in dropped and (added or not keeps_value):
        return True
    # Opinions and small talk resemble each other, and have no name or number other than that of a speaker.
    has_value = any(term != old.content[0] for term in values)
    if not has_value and (
        len(dropped) > 1 or len(added) > min(_MAX_ADDED, len(old.content) - 1) or (dropped and len(old.content) <= 2)
    ):
        return True
    # "Nobody outside HR sees it" says what "only HR sees it" says.
    is_negated = "negation" in old.cues ^ new.cues and not _EXCEPTION.search(f"{old.text}\n{new.text}")
    has_other_cue = is_negated or "from_now_on" in old.cues ^ new.cues
    has_other_order = {"sequence_before", "sequence_after"} <= old.cues ^ new.cues
    if has_other_cue or has_other_order or any(map(_reports_change, (*dropped, *added))):
        return True
    if not (old.frame and new.frame):
        return False
    is_reversed = _is_reversed(_Side(old.frame, new.frame), _Side(new.frame, old.frame))
    return is_reversed or bool(_opposite_states(old.frame, new.frame))


def suggests_change(old_frame: Frame, new_frame: Frame) -> bool:
    """Whether the new one tells of a change to the same subject, and ends something or has another value."""
    old, new = _Side(old_frame, new_frame), _Side(new_frame, old_frame)
    if not new_frame.tells_change or new_frame.adds or (new.subject_words and not _names_attribute(old, new)):
        return False
    pairs = _value_pairs(old, new)
    if any(_is_label(old, one) for one, _ in pairs) or _is_other_measure(old, new):
        return False
    return bool(pairs or new_frame.is_negative or new_frame.former & old_frame.terms.keys())


def _is_other_measure(old: _Side, new: _Side) -> bool:
    """How long something takes is not how long it is kept."""
    verbs = {side.frame.verb.key for side in (old, new) if side.frame.verb}
    return "take" in verbs and not verbs.isdisjoint(("keep", "store", "retain", "hold"))


def _opposite_states(old: Frame, new: Frame) -> list[str]:
    first, second = ({term.text for term in (*frame.verbs, *frame.rest)} for frame in (old, new))
    pairs = (pair for pair in _OPPOSITES if len(first.intersection(pair)) == len(second.intersection(pair)) == 1)
    return next((pair for pair in pairs if first.intersection(pair) != second.intersection(pair)), [])


def _reports_change(term: Term) -> bool:
    return is_past(term.head) and not term.classes.isdisjoint(("changes", "endings"))


def _says_the_same(old: _Side, new: _Side, shared: list[Term]) -> bool:
    sides = (old, new)
    if not shared or _is_reversed(old, new) or _has_other_preposition(old, new, shared):
        return False
    values = [term for term in shared if term.kind == "value"]
    has_value = any(term in old.frame.rest or term.key in _rest_keys(new) for term in values)
    # A product's role is what it is for, but a person's is the point of the sentence.
    is_product = any(map(_is_product, values))
    if any(side.has_contrast and not (is_product and side.has_only_roles) for side in sides):
        return False
    own_values = [[term for term in side.extra if term.kind == "value"] for side in sides]
    # An abbreviation such as "CDN" may only say what kind of thing the shared value is.
    is_kind = has_value and not all(own_values) and not _has_same_shape(old, new)
    if any(
        not (is_kind and _is_abbreviation(side, term))
        for side, own in zip(sides, own_values, strict=True)
        for term in own
    ):
        return False
    if old.values and new.values:
        return False
    words = [len(side.extra) - bool(side.verb) for side in sides]
    verbs = bool(old.verb) + bool(new.verb)
    if not any(words):
        return not verbs or (len(shared) >= 3 - has_value and (verbs == 1 or not _has_same_shape(old, new)))
    if _is_substituted(old, new) or (verbs == 2 and _has_same_shape(old, new)):
        return False
    if has_value:
        return len(shared) >= max(2, sum(words) + (all(words) or verbs > 0), max(words) + (len(shared) > 2))
    # Between sentences of one shape, an added word narrows: "the logs are public", "the audit logs are public".
    is_narrowed = _has_same_verb(old, new) and bool(old.subject_words or new.subject_words)
    return (
        not is_narrowed
        and max(words) == 1
        and len(shared) >= 3 + (_has_same_shape(old, new) or (all(words) and verbs > 0))
    )


def _is_product(term: Term) -> bool:
    return term.text in NAMES and NAMES[term.text].kind in ("technology", "organization")


def _is_abbreviation(side: _Side, term: Term) -> bool:
    return term.type == "name" and side.frame.wording([term]).isupper() and term not in side.frame.subject


def _has_same_verb(old: _Side, new: _Side) -> bool:
    return [term.key for term in old.frame.verbs] == [term.key for term in new.frame.verbs]


def _rest_keys(side: _Side) -> set[str]:
    return {term.key for term in side.frame.rest}


def _has_same_shape(old: _Side, new: _Side) -> bool:
    """Two sentences that differ in one word, and in nothing else, were written to differ."""
    return [term.key for term in old.frame.subject] == [term.key for term in new.frame.subject]


def _is_substituted(old: _Side, new: _Side) -> bool:
    """Whether each has a word where the other has another."""
    # In a passive or inverted sentence, the subject is another part of what is said.
    is_parallel = old.frame.agent is None and new.frame.agent is None and not (old.inverts or new.inverts)
    if old.subject_words and new.subject_words and is_parallel:
        return True
    modifiers = [[term.key for term in side.frame.subject[:-1] if term.kind != "function"] for side in (old, new)]
    has_same_head = [term.key for term in old.frame.subject[-1:]] == [term.key for term in new.frame.subject[-1:]]
    if has_same_head and len(modifiers[0]) == len(modifiers[1]) and (old.subject_words or new.subject_words):
        return True
    if old.words and new.words and _has_same_shape(old, new):
        return True
    return not _neighbours(old).isdisjoint(_neighbours(new))


def _neighbours(side: _Side) -> set[tuple[int, str]]:
    terms = [term for term in (*side.frame.subject, *side.frame.rest) if term.kind != "function"]
    places = [index for index, term in enumerate(terms) if term in side.words]
    return {(step, terms[index + step].key) for index in places for step in (-1, 1) if 0 <= index + step < len(terms)}


def _is_reversed(old: _Side, new: _Side) -> bool:
    """Whether the subject and object have changed places."""
    first, second = old.frame, new.frame
    if not (first.verb and second.verb and first.verb.key == second.verb.key):
        return False
    subjects = [{term.key for term in frame.subject if term.is_content} for frame in (first, second)]
    is_swapped = (subjects[0] - subjects[1]) & _rest_keys(new) and (subjects[1] - subjects[0]) & _rest_keys(old)
    return bool(is_swapped) and first.is_passive == second.is_passive and first.agent == second.agent


def _has_other_preposition(old: _Side, new: _Side, shared: list[Term]) -> bool:
    """Whether a term follows opposite prepositions, as in "from Kafka" and "to Kafka"."""
    pairs = (
        {old.frame.preposition_of(term), new.frame.preposition_of(new.frame.terms.get(term.key, term))}
        for term in shared
    )
    opposites = ({"from", "to"}, {"over", "under"}, {"above", "below"}, {"inside", "outside"})
    return not (old.frame.tells_change or new.frame.tells_change) and any(pair in opposites for pair in pairs)


def _is_denied(old: _Side, new: _Side, shared: list[Term]) -> bool:
    """The negative one must add nothing that narrows it, and the positive one may say more."""
    negative, positive = (old, new) if old.frame.is_negative else (new, old)
    if any(term.kind == "value" for term in negative.extra) or negative.has_contrast or _is_reversed(old, new):
        return False
    if (old.verb and new.verb) or negative.words or negative.values or not shared:
        return False
    if negative.verb and not negative.frame.tells_change and positive.frame.verb:
        return False
    # "We no longer use Jenkins" ends whatever Jenkins was used for.
    ends_name = negative.frame.tells_change and all(term.type == "name" for term in shared)
    ends_name &= bool(negative.frame.agent) or (not negative.frame.rest and all(map(_is_product, shared)))
    if negative is new and ends_name and not positive.holders:
        return True
    if positive.words and len(shared) < 2:
        return False
    is_whole = not (positive.values or positive.has_contrast) and len(positive.words) < len(shared) - 1
    ends_subject = negative.frame.tells_change and not negative.frame.rest and negative.frame.verb is not None
    is_about_subject = not any(term.kind != "word" for term in positive.subject_words)
    return is_about_subject and (is_whole or not positive.extra or (ends_subject and not positive.subject_words))


def _is_partly_denied(old: _Side, new: _Side) -> bool:
    """Whether it ends one of several values, as "we no longer ship to Norway" does for "Norway and Iceland"."""
    ended = {term.type for term in new.frame.terms.values() if term.kind == "value"}
    is_list = any(term.text == "and" for term in old.frame.rest) and all(term.type in ended for term in old.extra)
    return new.frame.is_negative and new.frame.tells_change and not new.extra and bool(ended) and is_list


def _names_former_value(old: _Side, new: _Side, shared: list[Term]) -> bool:
    """Whether the value that one says was replaced is the other's, for the same thing."""
    subject = [term for term in old.frame.subject if term.key in new.frame.former and term not in old.holders]
    if subject and any(term.kind != "value" for term in subject):
        return False
    shared = [term for term in shared if term.key not in new.frame.former]
    if not shared:
        # "We moved from Jenkins to Buildkite" holds for everything, and "we moved billing from Jenkins" doesn't.
        return (not new.words and not new.frame.subject) or (not old.extra and not new.subject_words)
    is_other_subject = old.subject_words and new.subject_words and len(shared) < 2
    return not (
        is_other_subject or _is_substituted_name(old, new) or (old.words and new.words and _is_substituted(old, new))
    )


def _is_substituted_name(old: _Side, new: _Side) -> bool:
    return all(any(term.kind == "value" for term in side.subject_words) for side in (old, new))


def _has_other_value(old: _Side, new: _Side, shared: list[Term]) -> bool:
    """Whether both are about one thing and one of its attributes, and each has a value of its own."""
    if _takes_role(old, new):
        return True
    if old.has_contrast or new.has_contrast or (old.verb and new.verb and not new.frame.tells_change):
        return False
    if any(term.type in _NAMED for side in (old, new) for term in side.subject_words) or _is_substituted(old, new):
        return False
    # One more word in a subject makes it another subject, unless a report of a change is terse.
    may_omit = new.frame.tells_change and len(shared) > len(old.subject_words)
    may_omit |= new.frame.has_verb("can") and [term.key for term in old.subject_words] == ["limit"]
    if (old.subject_words and not may_omit) or (new.subject_words and not _names_attribute(old, new)):
        return False
    return bool(_value_pairs(old, new)) and len(old.words) + len(new.words) <= len(shared) - 1 + new.frame.tells_change


def _takes_role(old: _Side, new: _Side) -> bool:
    """Whether someone has taken over the thing that the old sentence gives to someone else, in whatever role."""
    is_takeover = new.frame.verb is not None and new.frame.verb.key == "take over"
    is_same_thing = not new.words and all("roles" in term.classes for term in old.words)
    return is_takeover and is_same_thing and bool(old.holders and _value_pairs(old, new))


def _omits_name(old: _Side, new: _Side, shared: list[Term]) -> bool:
    """Whether a terse report of a new quantity may be about the old subject: "raised the rate limit to 300"."""
    is_terse = new.frame.tells_change and len(shared) > len(old.subject_words) > 0 and not (new.words or new.verb)
    return is_terse and not old.has_contrast and any(one.type not in (*_NAMED, "") for one, _ in _value_pairs(old, new))


def _names_attribute(old: _Side, new: _Side) -> bool:
    """Whether the extra word is the head of the subject, as in "the attachment limit", and not a modifier."""
    subject = [term for term in new.frame.subject if term.is_content]
    is_head = new.subject_words == subject[-1:] and subject[-1].kind != "value"
    return is_head and all(term.type not in _NAMED for term in new.values)


def _value_pairs(old: _Side, new: _Side) -> list[tuple[Term, Term]]:
    return [(one, other) for one in old.values for other in new.values if _are_comparable(one, other)]


def _are_comparable(one: Term, other: Term) -> bool:
    if {one.type, other.type} <= {*_NAMED, ""}:
        kinds = {NAMES[term.text].kind for term in (one, other) if term.text in NAMES}
        return len(kinds) < 2 or kinds == {"technology", "organization"}
    return one.type == other.type


def _is_changed(old: _Side, new: _Side) -> bool:
    if quantities := [one for one, _ in _value_pairs(old, new) if one.type not in (*_NAMED, "")]:
        return not ((old.words and new.words) or _is_other_measure(old, new) or _is_label(old, quantities[0]))
    # "Is now on the dashboard" doesn't say that it is no longer on the Enterprise plan.
    is_copula = new.frame.verb is None and not new.frame.former
    if is_copula and any(term in old.frame.rest for term in old.words) and not any(term.type for term in new.values):
        return False
    has_same_verb = bool(old.frame.verb and old.frame.verb.key in new.frame.keys)
    # "It now supports X" adds to a list, and "it moved to X" says nothing about what it is written in.
    is_list = old.is_many_valued and not new.frame.reports_event and not _is_use(old, new)
    is_other_relation = old.verb and (new.verb or (new.frame.reports_event and _is_language(old)))
    is_other_relation = is_other_relation or (old.verb and old.is_many_valued)
    return not (is_list or (is_other_relation and not has_same_verb) or (old.words and new.words))


def _is_use(old: _Side, new: _Side) -> bool:
    """Whether "uses" has one value: the sentence says what for, or the other has a narrower verb."""
    verb = old.frame.verb
    return bool(verb and verb.key == "use" and (len(old.frame.terms) > 2 or not new.is_many_valued))


def _is_language(side: _Side) -> bool:
    return any(term.text in NAMES and NAMES[term.text].kind == "language" for term in side.values)


def _is_single_valued(old: _Side, new: _Side) -> bool:
    if old.words and new.words:
        return False
    pairs = _value_pairs(old, new)
    # With two differences, one is the setting of the other, as in "7 on weekdays" and "8 on Sundays".
    if len({one.type for one, _ in pairs} - {*_NAMED, ""}) > 1 and not any(one.type == "time" for one, _ in pairs):
        return False
    for one, other in pairs:
        if one.type not in (*_NAMED, ""):
            is_list = one.type in ("weekday", "month") and (old.is_many_valued or new.is_many_valued)
            if not is_list and not _is_label(old, one):
                return True
        elif not (old.words or new.words or old.is_many_valued or new.is_many_valued):
            prepositions = {old.frame.preposition_of(one), new.frame.preposition_of(other)}
            is_held = one in old.holders or other in new.holders
            is_copula = prepositions == {""} and old.frame.verb is None and new.frame.verb is None
            is_same_relation = prepositions <= _PLACES or prepositions <= _MEANS
            is_same_relation &= bool(one.type and other.type) or len(prepositions) == 1
            if is_held or (is_copula and one.type and other.type) or (is_same_relation and not (old.verb or new.verb)):
                return True
    return False


def _is_label(side: _Side, number: Term) -> bool:
    """In "supports Python 3.12", the number tells one of several things from the others."""
    rest = side.frame.rest
    follows_name = number in rest[1:] and rest[rest.index(number) - 1].type == "name"
    return follows_name and side.is_many_valued and not (side.frame.verb and side.frame.verb.key == "use")
