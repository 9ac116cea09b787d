"""Deciding whether a new sentence repeats, replaces, denies or merely relates to earlier ones.

The sentences may be about anyone. Similarity of meaning only says which earlier sentence is meant: "I have a dog" and
"I have a cat" are very similar, and both true. Closing one takes an attribute that has one value at a time, a plain
denial, or wording that a classifier finds to tell of a change.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Literal

from erstwhile.extraction import classifier
from erstwhile.extraction.classifier import Features
from erstwhile.extraction.phrases import has, has_words, pattern, plain, topic_group
from erstwhile.extraction.readings import Reading, first_phrase, key_terms, read

# Similarities, from 0 for unrelated sentences to 1.
_REWORDED = 0.88
_SAME_MATTER = 0.3
_SAME_MATTER_IN_TOPIC = 0.15
_SAME_MATTER_WITHOUT_WORDS = 0.26
_NEAR = 0.2
_RELATED = 0.5
# A sentence that tells of a change is shown with its two nearest earlier sentences from this similarity on.
_POSSIBLY_CHANGED = 0.06
# The classifier's probabilities that a sentence closes another.
_CONCEIVABLE, _POSSIBLE, _LIKELY, _VERY_LIKELY, _SURE = 0.15, 0.25, 0.45, 0.62, 0.72
_MAX_RELATED = 3
_MAX_FRAGMENT_WORDS = 9
_MAX_FOCUSED_TERMS = 12
_MAX_LOOSE_TERMS = 8
_MAX_SHORT_SENTENCE_TERMS, _MAX_SHORT_SENTENCE_WORDS = 7, 18

Relation = Literal["repeats", "closes", "doubts", "related", "compatible"]


@dataclass
class Outcome:
    """Indexes of earlier sentences."""

    repeats: int | None = None
    closes: list[int] = field(default_factory=list)
    related: list[int] = field(default_factory=list)
    # Those of the related sentences that it may well have changed.
    doubts: list[int] = field(default_factory=list)


def reconcile(new: Reading, earlier: Sequence[tuple[Reading, float]]) -> Outcome:
    """Compares a sentence with the current ones, each of which comes with its similarity."""
    affinities = [_affinity(old, new, similarity) for old, similarity in earlier]
    order = sorted(range(len(earlier)), key=lambda index: -affinities[index])
    outcome = Outcome()
    for rank, index in enumerate(order):
        relation = relate(*earlier[index], new, rank=rank)
        if relation == "repeats" and outcome.repeats is None:
            outcome.repeats = index
        elif relation == "closes":
            outcome.closes.append(index)
        elif relation in ("doubts", "related") and len(outcome.related) < _MAX_RELATED:
            outcome.related.append(index)
            outcome.doubts += [index] * (relation == "doubts")
    return outcome


def _affinity(old: Reading, new: Reading, similarity: float) -> float:
    return similarity + 0.2 * _coverage(old.terms, new.terms) + 0.2 * _share_topic(old, new)


def _coverage(terms: Sequence[str], other: Sequence[str]) -> float:
    """The share of `terms` that `other` has too."""
    return len(set(terms) & set(other)) / len(terms) if terms else 0


def relate(old: Reading, similarity: float, new: Reading, *, rank: int) -> Relation | None:
    """`rank` counts the current sentences that are closer to the new one. A loose reference is to the closest."""
    shares_slot = not old.slots.keys().isdisjoint(new.slots)
    if not (shares_slot or is_linked(old, new) or similarity >= _POSSIBLY_CHANGED):
        return None
    if _are_about_different_people(old, new):
        return "compatible"
    if _repeats(old, new, similarity):
        return "repeats"
    # In a long sentence, a word of change is often about something else.
    is_focused = len(new.terms) <= _MAX_FOCUSED_TERMS or shares_slot
    chance = classifier.probability("closing", features(old, new, similarity)) if is_focused and rank < 2 else 0
    is_certain = is_focused and (_denies(old, new, False) or _replaces(old, new, False, similarity))
    if is_certain or (not rank and chance >= _closing_threshold(old, new, similarity)):
        if not is_certain and _narrows_or_differs(old, new):
            return "doubts"
        # Closing a sentence with several attributes would lose those that didn't change.
        return "doubts" if _says_more(old, new) else "closes"
    return _relatedness(old, new, similarity, rank, chance)


def _narrows_or_differs(old: Reading, new: Reading) -> bool:
    """Whether the new sentence is about one occasion of the old one, or about another thing."""
    if has("occasion_limit", new.text) and not has("occasion_limit", old.text):
        return new.is_negative
    # Two amounts share a topic, whatever they are the price of.
    names_other = set(old.terms).isdisjoint(new.terms) and len(new.terms) > 2 and not has("first_person", new.text)
    if names_other and _has_new_number(old, new):
        return True
    things = [pattern(r"^my (?:new )?([\w-]+) (?:is|runs|has|uses|eats)\b").search(side.text) for side in (old, new)]
    return bool(things[0] and things[1] and things[0][1] != things[1][1] and not new.replaces)


def _relatedness(old: Reading, new: Reading, similarity: float, rank: int, chance: float) -> Relation | None:
    """Whether two sentences that both stay should be shown together. `chance` is that the new one closes the old."""
    # Two dislikes can't be at odds.
    may_conflict = new.tells_change or not (old.is_negative and new.is_negative)
    if not may_conflict or _is_other_matter(old, new, similarity):
        return None
    if _is_long(old) or _is_long(new):
        # Long sentences resemble many others, and showing all of those would fill a brief.
        is_near = similarity >= (_SAME_MATTER if chance >= _LIKELY else _RELATED) and chance >= _POSSIBLE
        is_near &= new.tells_change or similarity >= _RELATED
        return "doubts" if is_near else "related" if _share_attribute(old, new) and similarity >= _NEAR else None
    if chance >= _POSSIBLE and (new.tells_change or similarity >= _SAME_MATTER_IN_TOPIC):
        return "doubts"
    if _share_attribute(old, new) or similarity >= _RELATED:
        return "related"
    if new.tells_change or (has("past_event", new.text) and not new.is_attitude and has("first_person", new.text)):
        return "related" if _share_topic(old, new) or (rank < 2 and similarity >= _POSSIBLY_CHANGED) else None
    return "related" if not rank and similarity >= (_SAME_MATTER_IN_TOPIC if is_linked(old, new) else _NEAR) else None


def _is_other_matter(old: Reading, new: Reading, similarity: float) -> bool:
    """Whether a sentence that shares no word with the old one plainly has a subject of its own."""
    if not set(old.terms).isdisjoint(new.terms) or new.retracts or new.ended is not None:
        return False
    # A taste for one food says nothing about an allergy to another.
    if has("health_condition", old.text) and not has("health_condition", new.text):
        return new.is_attitude and not new.tells_change
    # A home or a job says nothing about a taste in something else, whichever of them changed.
    is_apart = (old.is_attitude and not old.slots and new.slots) or (new.is_attitude and not new.slots and old.slots)
    return bool(is_apart) and not _share_topic(old, new) and similarity < _SAME_MATTER


def _is_long(reading: Reading) -> bool:
    return len(reading.terms) > _MAX_SHORT_SENTENCE_TERMS or len(reading.text.split()) > _MAX_SHORT_SENTENCE_WORDS


def _share_topic(old: Reading, new: Reading) -> bool:
    return not old.topics.keys().isdisjoint(new.topics)


def _has_new_number(old: Reading, new: Reading) -> bool:
    return bool(old.numbers and new.numbers - old.numbers)


def _share_attribute(old: Reading, new: Reading) -> bool:
    return not old.slots.keys().isdisjoint(new.slots) or _is_rival(old, new)


def is_linked(old: Reading, new: Reading) -> bool:
    return _share_topic(old, new) or not set(old.terms).isdisjoint(new.terms)


def _closing_threshold(old: Reading, new: Reading, similarity: float) -> float:
    """How sure the classifier must be. It mistakes a contrast for a change, so the wording must tell of one too."""
    is_recount = _has_new_number(old, new) and new.is_recent
    is_addition = new.adds and not (new.replaces or new.ended is not None or is_recount)
    # Long sentences tell of several things, and share some of them by chance.
    is_long = max(len(old.terms), len(new.terms)) > _MAX_LOOSE_TERMS
    if is_addition or (is_long and not _denies(old, new, True)) or similarity < _POSSIBLY_CHANGED:
        return math.inf
    if not (is_linked(old, new) or new.tells_change or has("first_person", new.text)):
        return math.inf
    if not is_linked(old, new) and similarity < _SAME_MATTER_WITHOUT_WORDS:
        return _SURE if similarity >= _SAME_MATTER_IN_TOPIC and not new.is_attitude else math.inf
    if not new.tells_change:
        is_negated = new.is_negative and not old.is_negative and _coverage(old.terms, new.terms) == 1
        is_event = has("past_event", new.text) and not (new.is_attitude or new.is_negative)
        return _SURE if is_event or (is_negated and not (old.is_attitude or new.context)) else math.inf
    replaces = _replaces(old, new, True, similarity)
    if replaces and _is_rival(old, new) and not old.context - set(new.terms):
        return _CONCEIVABLE
    return _LIKELY if replaces or _denies(old, new, True) else _VERY_LIKELY


def features(old: Reading, new: Reading, similarity: float) -> Features:
    """The new sentence's words, with those that it shares with the old one masked, and how the two compare."""
    old_terms = set(old.terms)
    words = ["SAME" if old_terms.intersection(key_terms(word)) else word for word in classifier.tokens(new.text)]
    ended = read(new.ended) if new.ended and new.ended != new.text else None
    comparisons = {
        "denies": _denies(old, new, True),
        "replaces value": _replaces(old, new, True, similarity),
        "shares topic": _share_topic(old, new),
        "other topic": bool(old.topics and new.topics) and old.topics.keys().isdisjoint(new.topics),
        "rival": rival_values(old, new),
        "single rival": _is_rival(old, new),
        "ends rival": ended is not None and rival_values(old, ended),
        "ends same": ended is not None and not old_terms.isdisjoint(ended.terms),
        "ends other": ended is not None and not old_terms.issuperset(ended.terms),
        "contexts differ": _contexts_differ(old, new),
        "both in context": bool(old.context and new.context),
        "new number": _has_new_number(old, new),
        "turned": old.is_negative != new.is_negative,
        "attitudes": old.is_attitude and new.is_attitude,
        "same owner": old.owner == new.owner,
        "same opening": old.text.split()[:2] == new.text.split()[:2],
        "ended": new.ended is not None,
        "present": has_words("present", new.text),
        **{cue: getattr(new, cue) for cue in ("retracts", "replaces", "is_recent", "adds")},
        **{f"similar {step}": similarity >= step / 10 for step in range(1, 8)},
    }
    holding = [name for name, holds in comparisons.items() if holds]
    found = classifier.word_features(words) | {f"#{name}": 1.0 for name in holding}
    found |= {f"#{first} & {second}": 0.4 for first, second in combinations(holding, 2)}
    found |= {f"old {word}": 0.25 for word in classifier.tokens(old.text)}
    found |= {f"@{topic}": 0.5 if topic in new.topics else 0.2 for topic in old.topics}
    return found | {"#covers old": _coverage(old.terms, new.terms), "#covers new": _coverage(new.terms, old.terms)}


def word_similarity(first: str, second: str) -> float:
    """Stands in for the similarity of meaning where there are no vectors."""
    one, other = read(first), read(second)
    shared = len(set(one.terms) & set(other.terms)) / (len({*one.terms, *other.terms}) or 1)
    return 0.6 * shared + 0.2 * _share_topic(one, other)


def _are_about_different_people(old: Reading, new: Reading) -> bool:
    if new.owner is None or ((old.owner or "") in new.text and not new.owner):
        return False
    if not old.owner and new.owner in old.text:
        return False
    # "Sara and I broke up" and "the flat is off" may both end "my girlfriend Sara and I are saving for a flat".
    is_unowned_ending = not new.owner and new.ended is not None and not set(old.terms).isdisjoint(key_terms(new.ended))
    if is_unowned_ending and (pattern(r"\band i\b").search(old.text) or not has("first_person", new.text)):
        return False
    has_other_name = bool(old.owner_name and new.owner_name) and old.owner_name != new.owner_name
    return old.owner != new.owner or has_other_name


def _repeats(old: Reading, new: Reading, similarity: float) -> bool:
    def stance(reading: Reading) -> object:
        return reading.is_negative, reading.is_attitude, reading.ended is None, reading.numbers, reading.slots

    if old.text.rstrip(".!") == new.text.rstrip(".!"):
        return True
    if stance(old) != stance(new) or not new.terms:
        return False
    if has("comparison", old.text) or old.is_negative or old.replaces:
        return old.terms == new.terms
    return set(old.terms) == set(new.terms) or (similarity >= _REWORDED and set(new.terms) <= set(old.terms))


def rival_values(old: Reading, new: Reading, among: frozenset[str] | None = None) -> bool:
    """Whether both name values of one topic, and the new sentence names one that the old one doesn't."""
    return any(
        old.topics.get(topic) and values - old.topics[topic]
        for topic, values in new.topics.items()
        if among is None or topic in among
    )


def _denies(old: Reading, new: Reading, is_meant: bool) -> bool:
    if new.terms and set(old.terms) == set(new.terms) and not _contexts_differ(old, new):
        is_reversed = has("comparison", old.text) and has("comparison", new.text) and old.terms != new.terms
        if (
            old.is_negative != new.is_negative and (old.is_attitude == new.is_attitude or new.tells_change)
        ) or is_reversed:
            return True
    if new.retracts:
        named = key_terms(pattern(r"\b{retraction}").sub(r" ", new.text)) or new.terms
        return is_meant or (bool(named) and _coverage(named, old.terms) == 1)
    if new.ended is None:
        is_turned = old.is_negative != new.is_negative and new.is_recent and not rival_values(old, new)
        return is_turned and is_meant and _coverage(old.terms, new.terms) > 0.5 and not _contexts_differ(old, new)
    ended = read(new.ended) if new.ended != new.text else new
    if old.is_attitude and not new.is_attitude and pattern(r"\b(?:live|work)").search(new.ended):
        return False
    if ended.terms and _coverage(ended.terms, old.terms) == 1:
        return True
    if rival_values(old, ended) or (ended.topics and old.topics.keys().isdisjoint(ended.topics)):
        return False
    if not set(ended.terms).isdisjoint(old.terms):
        # "My pottery class" is not "my salsa class".
        return is_meant and (_coverage(old.terms, ended.terms) == 1 or _coverage(ended.terms, old.terms) > 0.5)
    is_loose_reference = not ended.terms or ended.topics or re.match(r" ?(?:all )?(?:the|my|our|that)\b", new.ended)
    return is_meant and bool(is_loose_reference)


def _contexts_differ(old: Reading, new: Reading) -> bool:
    is_scoped = bool(new.context) and new.context.isdisjoint(old.terms)
    return is_scoped and (bool(old.context) or not (new.replaces or new.ended is not None))


def _replaces(old: Reading, new: Reading, is_meant: bool, similarity: float) -> bool:
    if new.adds and not new.replaces:
        return False
    for slot in old.slots.keys() & new.slots.keys():
        is_nested = old.slots[slot] <= new.slots[slot] or new.slots[slot] <= old.slots[slot]
        is_region = slot == "home" and _names_region(old) != _names_region(new) and not new.tells_change
        is_region |= slot == "home" and "a" in new.slots[slot]
        is_second_job = slot in ("employer", "occupation") and _contexts_differ(old, new) and not new.replaces
        if not (is_nested or is_region or is_second_job):
            return True
    if _contexts_differ(old, new):
        return False
    is_present = has_words("present", new.text)
    if _has_new_number(old, new) and (set(old.terms) == set(new.terms) or (is_meant and (is_present or new.replaces))):
        return True
    if _prefers_another(old, new) and new.tells_change:
        return True
    is_style = has("instruction", new.text) and rival_values(old, new, topic_group("answer style"))
    # In "I used to be a chef", the other value is the one that ended.
    names_past_value = new.ended is not None and rival_values(old, read(new.ended))
    if is_style or (new.tells_change and _is_rival(old, new) and not names_past_value):
        return is_meant and old.is_negative <= new.is_negative
    if new.replaces:
        # "I switched to X" doesn't replace a sentence that already names X.
        target = pattern(r"\b(?:to|for|with) ([^,.;]+)").search(new.text)
        names_old_value = target and (terms := key_terms(first_phrase(target[1]))) and _coverage(terms, old.terms) == 1
        return is_meant and not names_old_value and ("home" in old.slots or "home" not in new.slots)
    is_same_frame = bool(old.terms) and new.terms[:1] == old.terms[:1] and not old.is_attitude
    # Hobbies, languages and pets add up, so another one doesn't replace the first.
    is_about_same = is_same_frame or (similarity >= _RELATED and not rival_values(old, new))
    return is_meant and is_present and is_about_same


def _prefers_another(old: Reading, new: Reading) -> bool:
    """Whether both say which of one sort of thing is preferred, as "window seats" and "aisle seats" do."""
    if not all(pattern(r"\bprefer\b").search(reading.text) and reading.terms for reading in (old, new)):
        return False
    is_same_sort = old.terms[-1] == new.terms[-1] or (len(old.terms) == len(new.terms) == 1 and rival_values(old, new))
    return is_same_sort and old.terms != new.terms and old.is_negative == new.is_negative


def _names_region(reading: Reading) -> bool:
    place = pattern("{slot_home}").search(reading.text)
    return bool(place and pattern("{region}").fullmatch(first_phrase(place[1])))


def _says_more(old: Reading, new: Reading) -> bool:
    """Whether the old sentence joins several clauses or items, and the new one leaves one of them alone."""
    main_clause = pattern(r",? (?:because|since|as|so|due to|which)\b").split(old.text)[0]
    parts = [read(part) for part in re.split(r",? and |,? or |, (?=i |we |my )|; ", main_clause) if key_terms(part)]
    if listed := pattern("{listed_conditions}").search(main_clause):
        parts += [read(item) for item in listed[1].split(", ")[1:]]
    return len(parts) > 1 and any(
        (set(part.terms).isdisjoint(new.terms) and part.slots.keys().isdisjoint(new.slots) and not _is_rival(part, new))
        or _names_other_value(part, new)
        for part in parts
    )


def _is_rival(old: Reading, new: Reading) -> bool:
    return rival_values(old, new, topic_group("single-valued"))


def _names_other_value(part: Reading, new: Reading) -> bool:
    """Whether a part shares only its verb with the new sentence, as "I take warfarin" does with "stopped taking X"."""
    is_denial = new.ended is not None or new.retracts or (new.is_negative and not part.is_negative)
    return bool(part.terms) and part.terms[-1] not in new.terms and is_denial and len(part.terms) <= 2


def may_update(old: Reading, new: Reading, *, casts_doubt: bool) -> bool:
    """Whether a related sentence is worth keeping beside the old one, though it is no statement by itself."""
    is_personal = has("first_person", new.text)
    if len(new.terms) > _MAX_LOOSE_TERMS + 2 * new.replaces or has("not_an_update", new.text):
        return False
    if is_personal:
        is_passing = has("acknowledgement", new.text) or has("about_task", new.text)
        return new.tells_change or rival_values(old, new) or not is_passing
    # An impersonal remark is more often about the task, however much it resembles a change.
    is_fragment = len(new.text.split()) <= _MAX_FRAGMENT_WORDS and not has_words("task_noun", new.text)
    is_fragment &= not (has("acknowledgement", new.text) or has("filler_task", new.text) or "you" in new.text.split())
    return rival_values(old, new) or (is_fragment and (new.tells_change or casts_doubt))


def is_hedged_update(new: Reading) -> bool:
    """Whether a sentence is a short remark about the speaker, and asks for nothing."""
    is_about_work = any(has(name, new.text) for name in ("request", "about_code", "about_task", "states_intent"))
    return has("first_person", new.text) and len(new.terms) <= _MAX_LOOSE_TERMS and not is_about_work


def retracts_last_remark(sentence: str) -> bool:
    """Whether a sentence takes something back without saying what, as "that's no longer true" does."""
    text = plain(sentence)
    return has_words("bare_retraction", text) and not key_terms(pattern(r"\b{retraction_words}\b").sub(" ", text))
