"""The one comparison of two sentences that facts, lessons and a user's instructions go through.

Rules for the sentence's form decide the plain cases. Two classifiers, fitted on all forms together, check the repeats
that the rules find, and decide the free paraphrases, the unclear changes of facts, and the corrections of lessons.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Literal

from erstwhile.extraction import classifier
from erstwhile.extraction.classifier import Features
from erstwhile.knowledge.reconciliation import assertions, instructions
from erstwhile.knowledge.reconciliation.features import Parsed, features, parse

Form = Literal["assertion", "instruction"]
# `doubts` is for a sentence that may have replaced the other.
Relation = Literal["repeats", "closes", "doubts"]

MAX_LENGTH = 1000
_MIN_SHARED_TERMS = 2
# Of the old sentence's terms. The new one may add a reason or an opening, so it needs half of that.
_MIN_SHARED = 0.4
# The classifiers' probabilities.
_CONFIRMED = 0.5
_REPEATS = 0.75
_DOUBTS = 0.8
# A merged lesson keeps its wordings. A superseded one is lost, unless the new one has a match for each of its terms.
_REWORDS = 0.55
_REDUNDANT, _REDUNDANT_IF_COVERED = 0.94, 0.8
_COVERED = 0.6
# A feature that is small unless both sentences have something of their own.
_MUTUAL = (
    "own",
    "own value",
    "no match",
    "missing match",
    "most missing match",
    "most missing nearest",
    "missing in subject",
    "missing verb",
    "most missing word",
)
_WORD_VALUE = 0.6


@lru_cache(maxsize=256)
def relate(old_text: str, new_text: str, form: Form, *, by_rules_only: bool = False) -> Relation | None:
    """None if both hold, and say different things."""
    if max(len(old_text), len(new_text)) > MAX_LENGTH:
        return None
    old, new = parse(old_text), parse(new_text)
    if not (old and new):
        return None
    ruled = by_rules(old, new, form)
    is_same_terms = not (old.lacking_in(new) or new.lacking_in(old))
    if (
        ruled in ("closes", "doubts")
        or (ruled and is_same_terms)
        or not (ruled or (_may_be_related(old, new) and not by_rules_only))
    ):
        return ruled
    found = pair_features(old, new, form, ruled)
    # The chance that the old sentence is not needed now, and if so, that a change is the reason.
    redundant, changed = (classifier.probability(name, found) for name in ("redundant", "changed"))
    if ruled and (redundant if form == "instruction" else redundant * (1 - changed)) >= _CONFIRMED:
        return "repeats"
    if form == "assertion":
        # Only the rules close a fact: the classifiers too often take another attribute for a new value.
        if redundant * changed >= _DOUBTS and old.frame and new.frame:
            return "doubts" if assertions.suggests_change(old.frame, new.frame) else None
        is_repeat = redundant * (1 - changed) >= _REPEATS and not assertions.rule_out_repeat(old, new)
        return "repeats" if is_repeat else None
    is_covered = found.get("#old worst match", 0) >= _COVERED
    if changed >= _CONFIRMED and instructions.shows_change(old, new):
        is_sure = redundant >= (_REDUNDANT_IF_COVERED if is_covered else _REDUNDANT)
        return "closes" if is_sure and not instructions.adds_or_narrows(old, new) else None
    is_reworded = redundant * (1 - changed) >= _REWORDS and not _was_written_to_differ(found)
    return "repeats" if is_reworded and not instructions.rule_out_repeat(old, new) else None


def _was_written_to_differ(found: Features) -> bool:
    """Whether the sentences are the same but for one word or phrase."""
    return bool(found.get("#one substitution"))


def distinct_wordings(texts: Sequence[str], limit: int) -> list[str]:
    """The first text, and those of the others that add most to it, in their order.

    The classifiers sometimes merge two lessons that differ, so a lesson keeps each wording that may say something else.
    """
    kept, others = [texts[0]], [text for text in texts[1:] if len(text) <= MAX_LENGTH]
    while len(kept) < limit and (others := [text for text in others if not _is_plain_repeat(text, kept[-1])]):
        kept.append(max(others, key=lambda text: _weight_of_own_terms(text, kept)))
    return [text for text in dict.fromkeys(texts) if text in kept]


def _is_plain_repeat(text: str, other_text: str) -> bool:
    parsed, other = parse(text), parse(other_text[:MAX_LENGTH])
    return not (parsed and other and parsed.lacking_in(other)) or instructions.relate(text, other.text) == "repeats"


def _weight_of_own_terms(text: str, others: Sequence[str]) -> float:
    parsed = parse(text)
    assert parsed
    known = {key for other in others if (found := parse(other[:MAX_LENGTH])) for key in found.keys}
    return float(parsed.weights @ [term.key not in known for term in parsed.content])


@lru_cache(maxsize=4096)
def may_outdate(old_text: str, new_text: str) -> bool:
    """Whether a lesson more likely than not rewords or corrects an earlier one, which is too unsure to drop either."""
    if max(len(old_text), len(new_text)) > MAX_LENGTH:
        return False
    old, new = parse(old_text), parse(new_text)
    if not (old and new) or not any(term.key in new.keys for term in old.content):
        return False
    found = pair_features(old, new, "instruction", by_rules(old, new, "instruction"))
    if _was_written_to_differ(found) and not instructions.shows_change(old, new):
        return False
    return classifier.probability("redundant", found) >= _CONFIRMED


def by_rules(old: Parsed, new: Parsed, form: Form) -> Relation | None:
    if form == "instruction":
        return instructions.relate(old.text, new.text)
    return assertions.relate(old.frame, new.frame) if old.frame and new.frame else None


def _may_be_related(old: Parsed, new: Parsed) -> bool:
    """The classifiers were fitted on sentences about one matter, and mean nothing for others."""
    keys = [{term.key for term in side.content} for side in (old, new)]
    shared = len(keys[0] & keys[1])
    return (
        shared >= _MIN_SHARED_TERMS
        and shared >= _MIN_SHARED * len(keys[0])
        and shared >= _MIN_SHARED * len(keys[1]) / 2
    )


def pair_features(old: Parsed, new: Parsed, form: Form, ruled: Relation | None) -> Features:
    """Each measure counts once for all forms, and once more for its own."""
    found = features(old, new) | {f"rule: {ruled}": 2.0}
    for name in _MUTUAL:
        found[f"both {name}"] = min(found[f"old {name}"], found[f"new {name}"])
        found[f"both {name}, in parallel"] = found[f"both {name}"] * found["parallel"] / 2
    if form == "assertion":
        found["differ"] = bool(old.frame and new.frame and assertions.differ(old.frame, new.frame))
    found = {name: value for name, value in found.items() if value}
    words = {
        f"{name}: {term.text}": _WORD_VALUE
        for name, side, other in (("old", old, new), ("new", new, old))
        for term in side.terms
        if term.key not in other.keys
    }
    return {f"#{prefix}{name}": value for prefix in ("", f"{form} ") for name, value in found.items()} | words
