"""Finding the facts that share terms with a sentence, among those stored and those that a batch has added."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from erstwhile.store import Transaction, knowledge_terms
from erstwhile.text.hashing import digest_number

# A term leads to its newest facts, and a sentence is compared with the facts that share the rarest terms with it.
_FACTS_PER_TERM = 200
_MAX_COMPARED = 12


def hashed(scope: str | None, keys: Iterable[str]) -> set[int]:
    return {digest_number(scope, key) for key in keys}


class TermIndex:
    def __init__(self, tx: Transaction) -> None:
        self._tx = tx
        self._stored: dict[int, list[int]] = {}
        self._added: defaultdict[int, list[int]] = defaultdict(list)

    def add(self, position: int, terms: Iterable[int]) -> None:
        for term in terms:
            self._added[term].append(position)

    def with_term(self, term: int) -> set[int]:
        if term not in self._stored:
            self._stored[term] = knowledge_terms.latest(self._tx, term, _FACTS_PER_TERM)
        return {*self._stored[term], *self._added[term][-_FACTS_PER_TERM:]}

    def nearest(self, terms: set[int]) -> list[int]:
        counts: Counter[int] = Counter()
        weights: defaultdict[int, float] = defaultdict(float)
        for term in terms:
            positions = self.with_term(term)
            counts.update(positions)
            for position in positions:
                weights[position] += 1 + 1 / len(positions)
        # A short sentence may share only its subject.
        enough = [position for position, count in counts.items() if count >= min(2, len(terms) // 2)]
        return sorted(enough, key=lambda position: (-weights[position], -position))[:_MAX_COMPARED]
