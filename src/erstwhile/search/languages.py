"""Matching a query with passages in other languages than English, so that the ranker needs to know of none."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

from erstwhile.store.base import Passage
from erstwhile.store.columns import Vector
from erstwhile.text.stems import query_stems, query_weights

Frequencies = Callable[[list[str]], Mapping[str, int]]


@dataclass(frozen=True)
class Inflections:
    """What the languages of the searched texts add to a query's terms."""

    # Each stem term that occurs in the texts, with the query term whose word has that stem.
    stems: dict[str, str] = field(default_factory=dict)
    # The frequency of each query term that occurs, in any form.
    counts: dict[str, int] = field(default_factory=dict)
    # Factors for the weights of the terms that say little.
    factors: dict[str, float] = field(default_factory=dict)

    def with_query_terms(self, passage: Passage) -> Passage:
        """A passage that has a query term wherever it has another form of that word."""
        traits = passage.traits
        if not self.stems or self.stems.keys().isdisjoint(passage.terms[traits["body"] :]):
            return passage
        own, wanted = Counter(passage.terms), Counter[str]()
        for stem in filter(self.stems.__contains__, own):
            wanted[self.stems[stem]] = max(wanted[self.stems[stem]], own[stem])
        added = list((wanted - own).elements())
        return replace(passage, terms=added + passage.terms, traits=traits | {"body": traits["body"] + len(added)})


def inflections_of(
    query: str, terms: Collection[str], counts: Mapping[str, int], languages: Collection[str], frequencies: Frequencies
) -> Inflections:
    """`counts` are the frequencies of the query's `terms` as they are written."""
    stems = {stem: term for stem, term in query_stems(query, languages).items() if term in terms}
    found = frequencies(sorted(stems)) if stems else {}
    merged = {term: counts[term] for term in terms if term in counts}
    for stem, count in found.items():
        merged[stems[stem]] = max(merged.get(stems[stem], 0), count)
    return Inflections({stem: stems[stem] for stem in found}, merged, query_weights(query, languages, merged))


def comparable(
    rows: Iterable[tuple[Passage, Vector | None]], inflections: Inflections, *, reads_english_only: bool
) -> list[tuple[Passage, Vector | None]]:
    """The candidates as the ranker must see them. To an English model, all texts in another language look alike."""
    return [
        (inflections.with_query_terms(passage), None if reads_english_only and "foreign" in passage.traits else vector)
        for passage, vector in rows
    ]
