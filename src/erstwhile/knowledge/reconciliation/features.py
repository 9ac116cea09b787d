"""What a classifier needs to know about two sentences: which of their terms match, and what is left over."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import pairwise
from typing import SupportsFloat

import numpy as np
from numpy.typing import NDArray

from erstwhile.extraction.assertions.frames import Frame, frame_of
from erstwhile.extraction.assertions.instructions import Instruction, instructions_of
from erstwhile.extraction.assertions.terms import Term, terms_of
from erstwhile.extraction.classifier import Features
from erstwhile.extraction.phrases import has_words, plain
from erstwhile.extraction.word_vectors import rarity, unit, vector_of

_CUES = (
    "negation",
    "from_now_on",
    "prohibition",
    "in_addition",
    "harm",
    "former_value",
    "sequence_before",
    "sequence_after",
    "sequence_until",
)
_CLASSES = ("contrasts", "light", "roles", "changes", "endings", "many_valued")
_MAX_COUNT = 12
_UNMATCHED = 0.3
_MIN_PREFIX = 4
_PREFIX_SIMILARITY = 0.75


@dataclass(frozen=True)
class Parsed:
    text: str
    terms: list[Term]
    keys: frozenset[str]
    # The terms that carry its meaning, each with its vector and its weight.
    content: list[Term]
    vectors: NDArray[np.float32]
    weights: NDArray[np.float64]
    cues: frozenset[str]
    instructions: tuple[Instruction, ...]
    frame: Frame | None

    def lacking_in(self, other: "Parsed") -> list[Term]:
        return [term for term in self.content if term.key not in other.keys]


@lru_cache(maxsize=4096)
def parse(text: str) -> Parsed | None:
    """None for a text with nothing to compare."""
    terms = terms_of(text)
    if not (content := [term for term in terms if term.is_content]):
        return None
    return Parsed(
        text,
        terms,
        frozenset(term.key for term in terms),
        content,
        np.stack([vector_of(term.text) for term in content]),
        np.array([rarity(term.text) ** 2 + 0.05 for term in content]),
        frozenset(cue for cue in _CUES if has_words(cue, plain(text))),
        instructions_of(text),
        frame_of(text),
    )


def features(old: Parsed, new: Parsed) -> Features:
    similarities = old.vectors @ new.vectors.T
    for row, first in enumerate(old.content):
        for column, second in enumerate(new.content):
            if _share_root(first, second):
                similarities[row, column] = max(similarities[row, column], _PREFIX_SIMILARITY)
    own_old, own_new = _own(old, new), _own(new, old)
    matcher = SequenceMatcher(None, [term.key for term in old.terms], [term.key for term in new.terms])
    edits = [kind for kind, *_ in matcher.get_opcodes() if kind != "equal"]
    is_negative = [any(instruction.is_negative for instruction in side.instructions) for side in (old, new)]
    found: dict[str, SupportsFloat] = {
        "similarity": _mean_vector(old) @ _mean_vector(new),
        "similarity of the rest": _mean_vector(old, own_old) @ _mean_vector(new, own_new),
        "parallel": matcher.ratio(),
        "edits": len(edits),
        "one substitution": edits == ["replace"],
        "one insertion": edits == ["insert"],
        "same opening": old.content[0].key == new.content[0].key,
        "same ending": old.content[-1].key == new.content[-1].key,
        "other polarity": is_negative[0] != is_negative[1],
        "order": _order_agreement(old, new),
    }
    found |= {f"old {name}": value for name, value in _side(old, new, similarities)}
    found |= {f"new {name}": value for name, value in _side(new, old, similarities.T)}
    return {name: _scaled(float(value)) for name, value in found.items()}


def _scaled(value: float) -> float:
    """Counts are compressed, so that a long text stays within the range that the classifiers were fitted on."""
    return 2 * (value if value <= 1 else 1 + math.log(min(value, _MAX_COUNT)))


def _share_root(first: Term, second: Term) -> bool:
    shorter, longer = sorted((first.key, second.key), key=len)
    return len(shorter) >= _MIN_PREFIX and shorter.isalpha() and longer.isalpha() and shorter in longer


def _own(side: Parsed, other: Parsed) -> NDArray[np.bool_]:
    return np.array([term.key not in other.keys for term in side.content])


def _mean_vector(side: Parsed, chosen: NDArray[np.bool_] | bool = True) -> NDArray[np.float32]:
    return unit(((side.weights * chosen) @ side.vectors).astype(np.float32))


def _order_agreement(old: Parsed, new: Parsed) -> int:
    """Above 0 if both put the same actions first, and below 0 if they have changed places."""
    orders = [next((found.order for found in side.instructions if found.order), None) for side in (old, new)]
    if not (orders[0] and orders[1]):
        return 0
    (first, then), (new_first, new_then) = orders[0], orders[1]
    return len(first & new_first) + len(then & new_then) - len(first & new_then) - len(then & new_first)


def _side(side: Parsed, other: Parsed, similarities: NDArray[np.float32]) -> Iterator[tuple[str, float]]:
    """How well the other sentence covers this one."""
    own = _own(side, other)
    nearest = np.where(own, similarities.max(axis=1), 1)
    # A term that has its equal in both sentences can't stand for another one too.
    matches = np.where(own, (similarities * _own(other, side)).max(axis=1), 1)
    yield from {"terms": len(own), "shared": (~own).sum(), "own": own.sum(), "share": 1 - own.mean()}.items()
    yield "weighted share", np.average(~own, weights=side.weights)
    for name, values in (("nearest", nearest), ("match", matches)):
        yield f"worst {name}", values.min()
        yield f"second worst {name}", np.sort(np.append(values, 1))[1]
        yield f"mean {name}", np.average(values, weights=side.weights)
        yield f"mean own {name}", values[own].mean() if own.any() else 1
        yield f"missing {name}", (1 - values) @ side.weights
        yield f"most missing {name}", ((1 - values) * side.weights).max()
        yield f"no {name}", (values < _UNMATCHED).sum()
    yield from {"first": matches[0], "second": matches[:2][-1], "last": matches[-1]}.items()
    for kind in ("value", "rare", "word"):
        is_kind = np.array([term.kind == kind for term in side.content])
        yield f"own {kind}", (is_kind & own).sum()
        yield f"shared {kind}", (is_kind & ~own).sum()
        yield f"worst {kind}", nearest[is_kind].min(initial=1)
    yield from _wording(side, other)
    advised = frozenset().union(*(found.keys for found in side.instructions[:1]))
    is_advised = np.array([term.key in advised for term in side.content])
    yield "missing in first clause", ((1 - matches) * is_advised) @ side.weights
    yield "terms outside first clause", (~is_advised).sum()
    verb = side.frame.verb if side.frame else None
    is_specific = [term == verb for term in side.content] if verb and "light" not in verb.classes else False
    yield "missing verb", ((1 - matches) * is_specific).max()
    is_word = [term.kind != "value" and term.classes.isdisjoint(("light", "roles")) for term in side.content]
    yield "most missing word", ((1 - matches) * is_word).max()
    subject = side.frame.subject if side.frame else ()
    yield "missing in subject", ((1 - nearest) * [term in subject for term in side.content]) @ side.weights


def _wording(side: Parsed, other: Parsed) -> Iterator[tuple[str, float]]:
    own = side.lacking_in(other)
    yield "own quantity", sum(term.kind == "value" and term.type not in ("name", "identifier") for term in own)
    yield from ((f"own {name}", sum(name in term.classes for term in own)) for name in _CLASSES)
    yield from ((cue, cue in side.cues) for cue in _CUES)
    pairs = [
        (left in own, right in own) for left, right in pairwise(side.terms) if left.is_content and right.is_content
    ]
    yield "own modifier", pairs.count((True, False))
    yield "own head", pairs.count((False, True))
    yield "clauses", len(side.instructions)
    yield "replaces shared term", any(found.former & other.keys for found in side.instructions)
    negative = (found.keys for found in side.instructions if found.is_negative and found.keys)
    yield "negated share", max((len(keys & other.keys) / len(keys) for keys in negative), default=0)
    yield "has subject", side.frame is not None
    yield "tells change", bool(side.frame and side.frame.tells_change)
