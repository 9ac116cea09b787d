"""Comparing two lessons or instructions term by term.

Synonyms, word order, the voice of the verb and reasons don't count.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import combinations
from typing import Literal

from erstwhile.extraction.assertions.finder import find_assertions
from erstwhile.extraction.assertions.frames import Frame
from erstwhile.extraction.assertions.instructions import Instruction, blamed_and_advised, instructions_of
from erstwhile.extraction.assertions.terms import terms_of
from erstwhile.extraction.phrases import has_words, plain
from erstwhile.knowledge.reconciliation import assertions
from erstwhile.knowledge.reconciliation.features import Parsed

# Of the terms of both texts.
_MIN_SHARED = 0.66
# Of the earlier lesson's terms, those that a correction must name.
_MIN_CORRECTED = 0.55
_MAX_CLAUSES = 2
_MAX_DROPPED = 2
_CUES_OF_CHANGE = ("prohibition", "from_now_on", "former_value", "harm", "sequence_before", "sequence_after")
# Code and numbers, in which one character matters.
_LITERAL = re.compile(r"\S*(?:[\d<>=_/`$]|\w\.\w)\S*|(?<!\S)-+\w\S*")


def relate(old_text: str, new_text: str) -> Literal["repeats", "closes"] | None:
    old, new = instructions_of(old_text), instructions_of(new_text)
    if not (old and new):
        return None
    if _literals(old_text) == _literals(new_text) and len(old) == len(new) and all(map(_is_same, old, new)):
        return "repeats"
    if has_words("in_addition", plain(new_text)):
        return None
    # Superseding a lesson of several instructions would lose those that still hold.
    earlier, mentioned = _keys(old), _mentioned(new_text)
    is_covered = len(earlier & mentioned) >= _MIN_CORRECTED * len(earlier) and len(earlier & mentioned) > len(old) - 1
    if is_covered and any(_corrects(one, other, mentioned) for one in old for other in new):
        return "closes"
    if is_covered and len(old) == 1 and _is_blamed(old[0], new_text):
        return "closes"
    # A lesson may state a fact, such as a port, and not give an instruction.
    before, after = _frames(old_text), _frames(new_text)
    if len(before) == len(old) == 1 and any(assertions.relate(before[0], frame) == "closes" for frame in after):
        return "closes"
    return None


# A text is compared with many others.
@lru_cache(maxsize=1024)
def _mentioned(text: str) -> frozenset[str]:
    return frozenset(term.key for term in terms_of(text))


@lru_cache(maxsize=1024)
def _frames(text: str) -> tuple[Frame, ...]:
    return tuple(assertion.frame for assertion in find_assertions(text))


def adds_or_narrows(old: Parsed, new: Parsed) -> bool:
    """Whether dropping the old lesson would lose advice, however alike the two are."""
    if "in_addition" in new.cues - old.cues or _has_many_clauses(old, new) or _narrows(old, new):
        return True
    if len(old.instructions) > 1 and any(
        2 * len(found.keys & new.keys) < len(found.keys) for found in old.instructions
    ):
        return True
    advised = _keys(old.instructions)
    if len(advised - new.keys) > min(_MAX_DROPPED, len(advised & new.keys)):
        return True
    # With two differences, one is the occasion of the other, as in "retry on a 429" and "never retry on a 400".
    own = [sum(term.kind == "value" for term in one.lacking_in(other)) for one, other in ((old, new), (new, old))]
    return (
        _is_one_clause(old, new) and min(own) + (old.instructions[0].is_negative != new.instructions[0].is_negative) > 1
    )


def _has_many_clauses(old: Parsed, new: Parsed) -> bool:
    """The classifiers know single pieces of advice, and a longer text may hold several."""
    return len(old.instructions) > _MAX_CLAUSES or len(new.instructions) > _MAX_CLAUSES + 1


def _is_one_clause(old: Parsed, new: Parsed) -> bool:
    return len(old.instructions) == len(new.instructions) == 1 and not new.instructions[0].tells_change


def _narrows(old: Parsed, new: Parsed) -> bool:
    """Whether one has all the words of the other, and a name, a flag or a time more."""
    shorter, longer = sorted((_keys(old.instructions), _keys(new.instructions)), key=len)
    added = [term for term in (*old.content, *new.content) if term.key in longer - shorter]
    is_specific = any(term.kind == "value" or "contrasts" in term.classes for term in added)
    return _is_one_clause(old, new) and shorter < longer and is_specific


def shows_change(old: Parsed, new: Parsed) -> bool:
    """Whether the wording has a sign of a correction, of any kind."""
    has_own_values = all(
        any(term.kind in ("value", "rare") for term in one.lacking_in(other)) for one, other in ((old, new), (new, old))
    )
    return has_own_values or not (old.cues ^ new.cues).isdisjoint(_CUES_OF_CHANGE)


def rule_out_repeat(old: Parsed, new: Parsed) -> bool:
    """Whether the new lesson adds to the old, narrows it, shares little with it, or lacks one of its values."""
    if "in_addition" in new.cues - old.cues or _narrows(old, new) or _has_many_clauses(old, new):
        return True
    advised, now_advised = _keys(old.instructions), _keys(new.instructions[:1])
    if 2 * len(advised & new.keys) < len(advised) or 5 * len(now_advised & old.keys) < 2 * len(now_advised):
        return True
    lacks_value = any(term.kind == "value" and term.key in advised for term in old.lacking_in(new))
    return lacks_value or not _literals(old.text) <= _literals(new.text)


def _literals(text: str) -> set[str]:
    return {literal.strip("`.,;:!()") for literal in _LITERAL.findall(text)}


def _keys(instructions: Sequence[Instruction]) -> frozenset[str]:
    return frozenset().union(*(instruction.keys for instruction in instructions))


def _is_same(old: Instruction, new: Instruction) -> bool:
    if old.is_negative != new.is_negative or not _has_same_order(old, new) or _is_reversed(old, new):
        return False
    shorter, longer = sorted((old, new), key=lambda instruction: len(instruction.keys))
    added = [term for term in longer.terms if term.key in longer.keys - shorter.keys]
    # An added word describes, but an added name or phrase narrows: "in staging", "on Fridays".
    known = set(shorter.prepositions.values())
    narrows = any(term.kind == "value" or "contrasts" in term.classes for term in added)
    narrows |= any(longer.prepositions.get(term.key, "") not in known for term in added)
    is_close = shorter.keys <= longer.keys and len(shorter.keys) >= _MIN_SHARED * len(longer.keys)
    return is_close and not narrows and (old.former == new.former or not (old.former and new.former))


def _has_same_order(old: Instruction, new: Instruction) -> bool:
    if old.order is None or new.order is None:
        return old.order == new.order
    return old.order[0].isdisjoint(new.order[1] - old.order[1]) and old.order[1].isdisjoint(new.order[0] - old.order[0])


def _is_reversed(old: Instruction, new: Instruction) -> bool:
    """Whether two terms have changed places, as in "tabs over spaces" and "spaces over tabs"."""
    first, second = old.prepositions, new.prepositions
    pairs = combinations(sorted(first.keys() & second.keys()), 2)
    return any(second[other] == first[one] != first[other] == second[one] for one, other in pairs)


def _corrects(old: Instruction, new: Instruction, mentioned: frozenset[str]) -> bool:
    if old.is_negative != new.is_negative:
        # "Never close an issue" also forbids closing it after two weeks.
        is_outright = new.is_negative and not new.order and new.keys <= old.keys
        is_same_order = _has_same_order(old, new) or (old.keys == new.keys and not (old.order and new.order))
        if _is_reversed(old, new) or not (is_same_order or is_outright):
            return False
        # "Never force-push to main" is only an exception to "force-push your branch", and "skip the tests for a
        # hotfix" is one to "never skip the tests".
        # Its verb may differ, as in "stop importing X" after "use X".
        named = new.keys - {term.key for term in new.terms[:1] if term.kind == "word" and len(new.keys) > 1}
        names_means = new.keys <= old.keys
        names_means |= any(term.kind in ("value", "rare") for term in new.terms if term.key in named)
        return bool(named) and named <= old.keys and names_means and (new.is_negative or old.keys <= mentioned)
    if old.is_negative:
        return False
    if old.keys == new.keys and old.order and new.order and not _has_same_order(old, new):
        return True
    if old.keys == new.keys and _is_reversed(old, new) and {"over", "than"} & set(old.prepositions.values()):
        return True
    if new.former:
        return bool(new.former & old.keys - new.keys) and _has_same_order(old, new)
    dropped, added = old.keys - new.keys, new.keys - old.keys
    values = {term.key for term in (*old.terms, *new.terms) if term.kind in ("value", "rare")}
    is_new_value = len(dropped) == len(added) == 1 and dropped | added <= values
    # A setting has one number at a time, but a version or a name may be one of several.
    units = {term.type for term in (*old.terms, *new.terms) if term.key in dropped | added}
    is_new_setting = len(units) == 1 and units <= {"duration", "size", "share", "money"}
    # "Retry 5 times; 3 was not enough" names the value that it replaces.
    return (new.tells_change or is_new_setting or dropped <= mentioned) and is_new_value and _has_same_order(old, new)


def _is_blamed(old: Instruction, text: str) -> bool:
    """Whether a text says that the instruction's verb or tool did harm, and advises something else."""
    blamed, advised = blamed_and_advised(text)
    meaningful = [term for term in old.terms if term.key in old.keys]
    means = {term.key for index, term in enumerate(meaningful) if not index or term.kind in ("value", "rare")}
    return not old.is_negative and bool(means & blamed - advised) and bool(advised - old.keys)
