"""Hits that read alike: copies of one text, floods of near-identical alerts, and statements that correct each other."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from importlib.resources import files

from erstwhile.log.index import indexed_at
from erstwhile.search.candidates import Pool
from erstwhile.search.ranking import MIDDLE, SPREAD, Ranked, in_order
from erstwhile.store import Transaction
from erstwhile.store.base import Passage
from erstwhile.text.terms import STOP_WORDS, fold, index_terms
from erstwhile.types.episodes import KNOWLEDGE_KINDS

_NEGATIONS = frozenset(index_terms(files(__package__).joinpath("negations.txt").read_text("utf-8")))
# What a negation takes the place of.
_AFFIRMATIONS = frozenset(index_terms("always still now"))
# The index drops the ending of "can't", and the signs and symbols around a number, so these are read from the text.
_CONTRACTED_NEGATION = re.compile(r"n['’]t\b")
_TOKEN = re.compile(r"\w+|[^\w\s.,;:!'’\"]")

# The share of their words, numbers aside, that two texts have in common if they come from one template.
_ALIKE = 0.8
# More records than this from one template, and more than were asked for, are a flood.
_FLOOD = 10
_MOST_PENALTIES = 4
# The total that scores just over 0.4, below which text is mostly unrelated.
_RELEVANT = MIDDLE - 0.4 * SPREAD
_FEWEST_SUBJECT_TERMS = 2
_TIE_BREAK = 1e-4


class Copies:
    def __init__(self, tx: Transaction, pool: Pool) -> None:
        self._tx = tx
        self._pool = pool
        self._texts: dict[int, str] = {}

    def put_newest_first(self, ranked: Sequence[Ranked]) -> None:
        """Among hits that differ only in a number or a negation and match the query equally, the newest ranks first."""
        groups: defaultdict[tuple[object, ...], list[Ranked]] = defaultdict(list)
        for hit in ranked:
            subject = _wording(hit.passage) - STOP_WORDS - _NEGATIONS - _AFFIRMATIONS
            if len(subject) >= _FEWEST_SUBJECT_TERMS:
                # A query that names the date or the author of one of them is asking for that one.
                named = (round(hit.points.get(signal, 0), 1) for signal in ("time", "author"))
                groups[subject, *hit.holds, *named].append(hit)
        for group in (group for group in groups.values() if len(group) > 1):
            totals = sorted((hit.total for hit in group), reverse=True)
            group.sort(key=lambda hit: (hit.passage.traits["day"], hit.passage.position), reverse=True)
            for place, (hit, total) in enumerate(zip(group, totals, strict=True)):
                hit.add("time", total - hit.total - place * _TIE_BREAK)

    def without_crowding(self, ranked: Sequence[Ranked], k: int) -> list[Ranked]:
        """The best `k`, once each further copy of a text, and each further record of a flood, has lost points."""
        templates: list[tuple[frozenset[str], list[Ranked]]] = []
        for hit in ranked:
            wording = _wording(hit.passage)
            if (group := next((group for known, group in templates if _are_alike(wording, known)), None)) is not None:
                group.append(hit)
            elif len(templates) < k:
                templates.append((wording, [hit]))
            else:
                break
        repeated = [(wording, group) for wording, group in templates if len(group) > 1]
        self._read_texts([hit.passage for _, group in repeated for hit in group])
        for wording, group in repeated:
            records = {passage.position for passage in self._pool if _are_alike(wording, _wording(passage))}
            self._penalise(group, is_flood=len(records) > max(k, _FLOOD))
        return in_order(ranked)[:k]

    def _read_texts(self, passages: Sequence[Passage]) -> None:
        unread = [passage for passage in passages if passage.id not in self._texts]
        entries = indexed_at(self._tx, {passage.position for passage in unread})
        for passage in unread:
            self._texts[passage.id] = fold(entries[passage.position].content[passage.start : passage.stop])

    def _penalise(self, group: Sequence[Ranked], *, is_flood: bool) -> None:
        copies: defaultdict[tuple[str, ...], int] = defaultdict(int)
        variants: defaultdict[tuple[object, ...], int] = defaultdict(int)
        for hit in group:
            text = self._texts[hit.passage.id]
            words = tuple(_TOKEN.findall(text))
            # A record that negates what a flood says is no part of it.
            polarity = (hit.passage.wording & _NEGATIONS, len(_CONTRACTED_NEGATION.findall(text)))
            if copies[words]:
                hit.add("copies", -_penalty(max(copies[words], variants[polarity] * is_flood)))
            elif is_flood:
                # Alerts give way to anything. Other records from a template give way only to what is relevant.
                room = math.inf if hit.passage.traits["type"] == "event" else max(hit.total - _RELEVANT, 0)
                hit.add("copies", -min(_penalty(variants[polarity]), room))
            copies[words] += 1
            variants[polarity] += 1


def _penalty(earlier: int) -> float:
    return SPREAD * min(earlier, _MOST_PENALTIES)


def _wording(passage: Passage) -> frozenset[str]:
    """Empty for tickets and knowledge, which are distinct things however alike they read."""
    is_distinct = "ticket" in passage.traits or passage.traits["type"] in KNOWLEDGE_KINDS
    return frozenset() if is_distinct else passage.wording


def _are_alike(first: frozenset[str], second: frozenset[str]) -> bool:
    return bool(first) and (shared := len(first & second)) >= _ALIKE * (len(first) + len(second) - shared)
