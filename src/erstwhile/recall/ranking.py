"""Ordering candidates by keywords and meaning together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from erstwhile.store.base import Passage
from erstwhile.store.columns import Vector
from erstwhile.text.scoring import bm25


@dataclass(frozen=True, slots=True)
class Scored:
    passage: Passage
    score: float
    why: dict[str, float]


def rank(
    pool: Sequence[tuple[Passage, Vector | None]],
    weights: Mapping[str, float],
    query: Vector | None,
    usual_length: float,
) -> list[Scored]:
    """The best passage of each episode, best first; among equals, the newer."""
    best: dict[int, Scored] = {}
    for passage, vector in pool:
        keywords = min(
            1.0,
            bm25(passage.terms, passage.length / max(usual_length, 1), weights) / (1.3 * sum(weights.values()) or 1),
        )
        why = {"keywords": keywords}
        if query is not None and vector is not None:
            why = {"keywords": keywords / 2, "meaning": max(0.0, float(vector @ query)) / 2}
        scored = Scored(passage, sum(why.values()), why)
        if passage.position not in best or scored.score > best[passage.position].score:
            best[passage.position] = scored
    return sorted(best.values(), key=lambda one: (-one.score, -one.passage.position))
