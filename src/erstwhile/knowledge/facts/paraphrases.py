"""Finding the sentences that repeat an assertion in words too different to be aligned with it.

Similarity of meaning is high for a changed value or another subject too, so it only decides between sentences whose
words show no such difference.
"""

import logging
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from functools import lru_cache
from typing import NamedTuple

from erstwhile.errors import describe
from erstwhile.extraction.assertions.frames import frame_of
from erstwhile.extraction.assertions.terms import Term, terms_of
from erstwhile.extraction.morphology import is_past
from erstwhile.extraction.phrases import has_words, plain
from erstwhile.knowledge.facts import alignment
from erstwhile.knowledge.facts.episode_claims import Remark
from erstwhile.knowledge.facts.term_index import TermIndex, hashed
from erstwhile.providers.embedding import EmbeddingModel
from erstwhile.store import Transaction, knowledge
from erstwhile.types.episodes import LogEntry
from erstwhile.types.knowledge import FactEvidence

logger = logging.getLogger("erstwhile")

# From 0 for unrelated sentences to 1.
_MIN_SIMILARITY = 0.68
# Of their words in order. Sentences as alike as this that each have a word of their own were written to differ.
_PARALLEL = 0.55
_MIN_SHARED, _MIN_SHARED_WITHOUT_VALUE = 2, 3
_MAX_PAIRS = 3


class Pair(NamedTuple):
    """A sentence, and an earlier one that it may repeat."""

    scope: str | None
    sentence: str
    earlier: str


def lookup_terms(scope: str | None, sentence: str) -> set[int]:
    """The terms by which a sentence finds the facts that it may paraphrase."""
    return hashed(scope, (term.key for term in _terms(sentence) if term.is_content))


def possible_pairs(tx: Transaction, claimed: Sequence[tuple[LogEntry, FactEvidence]]) -> list[Pair]:
    index, pairs = TermIndex(tx), []
    # The batch's own assertions have no position yet, and take negative numbers.
    texts: dict[int, str] = {}
    for entry, claim in sorted(claimed, key=lambda pair: (pair[0].timestamp, pair[0].position)):
        if claim.sentence is None or claim.decision:
            continue
        terms = lookup_terms(entry.scope, claim.sentence)
        nearest = index.nearest(terms) if len(terms) >= _MIN_SHARED else []
        stored = knowledge.at(tx, [position for position in nearest if position not in texts])
        texts |= {position: "" if "decision" in fact.body else fact.content for position, fact in stored.items()}
        earlier = (texts[position] for position in nearest if texts.get(position))
        found = [text for text in earlier if _may_repeat(text, claim.sentence)]
        pairs += [Pair(entry.scope, claim.sentence, text) for text in found[:_MAX_PAIRS]]
        if not isinstance(claim, Remark):
            texts[number := -len(texts) - 1] = claim.sentence
            index.add(number, terms)
    return pairs


def similar_pairs(model: EmbeddingModel, pairs: Sequence[Pair]) -> Iterator[Pair]:
    """Most similar first. None if the embedder fails, since the words alone find the plainer repeats."""
    texts = list(dict.fromkeys(text for pair in pairs for text in (pair.sentence, pair.earlier)))
    try:
        vectors, baseline = dict(zip(texts, model.documents(texts), strict=True)), model.baseline()
    except Exception as error:  # noqa: BLE001 - the embedder may be the caller's own code
        logger.debug("Assertions are compared by their words alone: %s", describe(error))
        return
    cosines = {pair: float(vectors[pair.sentence] @ vectors[pair.earlier]) for pair in pairs}
    for pair in sorted(cosines, key=lambda pair: -cosines[pair]):
        if (cosines[pair] - baseline) / (1 - baseline) >= _MIN_SIMILARITY:
            yield pair


@lru_cache(maxsize=20_000)
def _terms(sentence: str) -> list[Term]:
    return terms_of(sentence)


def _may_repeat(earlier: str, sentence: str) -> bool:
    """False if the words show a difference, or already show how the two are related."""
    sides = _terms(earlier), _terms(sentence)
    keys = [[term.key for term in side] for side in sides]
    own = [
        [term for term in side if term.kind != "function" and term.key not in other]
        for side, other in zip(sides, keys[::-1], strict=True)
    ]
    content = [[term for term in terms if term.is_content] for terms in own]
    # Opinions and small talk resemble each other, and have no name or number.
    has_value = any(term.kind == "value" for term in sides[0])
    shared = sum(term.is_content for term in sides[0]) - len(content[0])
    if shared < (_MIN_SHARED if has_value else _MIN_SHARED_WITHOUT_VALUE) or (not has_value and len(content[0]) > 1):
        return False
    # The earlier one's values must all be repeated, and nothing may say that they changed.
    has_own_value = [any(term.kind == "value" for term in terms) for terms in own]
    is_marked = any(_marks_difference(term) for terms in own for term in terms)
    cues = [(has_words("negation", text), has_words("from_now_on", text)) for text in map(plain, (earlier, sentence))]
    if _drops_value(sides[0], content[0], has_own_value[1]) or is_marked or cues[0] != cues[1]:
        return False
    if any(own) and SequenceMatcher(None, keys[0], keys[1]).ratio() >= (
        _PARALLEL if all(own) and any(content) else 0.8
    ):
        return False
    frames = frame_of(earlier), frame_of(sentence)
    return not (
        frames[0] and frames[1] and (alignment.relate(frames[0], frames[1]) or alignment.differ(frames[0], frames[1]))
    )


def _marks_difference(term: Term) -> bool:
    is_change = is_past(term.head) and not term.classes.isdisjoint(("changes", "endings"))
    return is_change or ("contrasts" in term.classes and term.text != "only")


def _drops_value(terms: Sequence[Term], missing: Sequence[Term], has_other_value: bool) -> bool:
    """Whether a sentence lacks the value that the earlier one gives, which is most often its last."""
    values = [term for term in terms if term.kind == "value"]
    if has_other_value and (not values or any(term.kind == "value" for term in missing)):
        return True
    return bool(values) and values[-1] in missing
