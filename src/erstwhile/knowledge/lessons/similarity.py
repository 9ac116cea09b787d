"""Ranking lessons for a query. Each algorithm compares it with another part of them."""

import math
import re
import threading
from collections import Counter, OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from erstwhile.providers.embedding import EmbeddingModel
from erstwhile.store.columns import Vector
from erstwhile.text.terms import STOP_WORDS, index_terms
from erstwhile.traces.results import VALUE
from erstwhile.types.knowledge import KnowledgeEntry
from erstwhile.types.lessons import Algorithm, Lesson, LessonBody

_TOOL_NAME = re.compile(r"\w+(?:[.:/-]\w+)*")
_VECTORS_KEPT = 5000
_CHARACTERS_COMPARED = 1000
_RELEVANT_COSINE = 0.2
# The other parts of a lesson still count, for one that was written without the part that the algorithm reads.
_OTHER_PARTS = 0.6
_TOOL_POINTS = 1.0
_WEIGHT_OF_USE = {"ReMe": 1.0, "ACE": 0.5, "ReasoningBank": 0.25}
_COMMON_WORD_TOOL_POINTS = 0.3


@dataclass(frozen=True)
class Candidate:
    id: str
    text: str
    body: LessonBody
    support: int
    helpful: int
    harmful: int

    @classmethod
    def of(cls, lesson: KnowledgeEntry | Lesson) -> "Candidate":
        if isinstance(lesson, Lesson):
            return cls(lesson.id, lesson.content, lesson, lesson.support, lesson.helpful, lesson.harmful)
        return cls(
            lesson.id,
            lesson.text,
            LessonBody.model_validate(lesson.body),
            lesson.support,
            lesson.helpful,
            lesson.harmful,
        )

    def keys(self, algorithm: Algorithm) -> list[str]:
        """ACE reads what it says, ReasoningBank the tasks that it came from, and ReMe when it is to be used."""
        own = {
            "ACE": [self.text],
            "ReasoningBank": self.body.tasks or [self.body.title],
            "ReMe": [self.body.when_to_use],
        }
        return [text.replace(VALUE, "")[:_CHARACTERS_COMPARED] for text in own[algorithm]]

    def whole(self) -> str:
        body = self.body
        parts = [body.title, self.text, body.when_to_use, body.description, body.error, *body.tasks]
        used = [one if isinstance(one, str) else str(one.get("tool", "")) for one in body.tools_used[:20]]
        return "\n".join(
            dict.fromkeys(part.replace(VALUE, "")[:_CHARACTERS_COMPARED] for part in [*parts, *used] if part)
        )


class Similarity:
    """A model, with the vectors of the texts that it embedded last."""

    def __init__(self, model: EmbeddingModel) -> None:
        self._model = model
        self._lock = threading.Lock()
        self._kept: OrderedDict[str, Vector] = OrderedDict()

    def cosines(self, query: str, candidates: Sequence[Candidate], algorithm: Algorithm) -> dict[str, float]:
        texts = list(dict.fromkeys(text for one in candidates for text in [*one.keys(algorithm), one.whole()]))
        with self._lock:
            found = {text: self._kept[text] for text in texts if text in self._kept}
        if missing := [text for text in texts if text not in found]:
            found |= zip(missing, self._model.documents(missing), strict=True)
        with self._lock:
            for text, vector in found.items():
                self._kept[text] = vector
                self._kept.move_to_end(text)
            while len(self._kept) > _VECTORS_KEPT:
                self._kept.popitem(last=False)
        asked = self._model.queries([query])[0]
        return {text: float(vector @ asked) for text, vector in found.items()}


def tools_named(query: str) -> list[str]:
    return list(dict.fromkeys(name.lower() for name in _TOOL_NAME.findall(query)))


def rank(
    query: str, candidates: Sequence[Candidate], algorithm: Algorithm, cosines: Mapping[str, float]
) -> list[tuple[str, float]]:
    """The ids of the lessons that have to do with the query, best first, each with a score from 0 to 1."""
    terms = {one.id: _terms(one.whole()) for one in candidates}
    holders = Counter(term for own in terms.values() for term in own)
    asked = _terms(query)
    named = set(tools_named(query))

    def weight(some: frozenset[str]) -> float:
        return sum(math.log(1 + (len(candidates) + 1) / (holders[term] + 1)) ** 2 for term in sorted(some))

    def likeness(text: str) -> float:
        own = _terms(text)
        shared = weight(asked & own) / math.sqrt(weight(asked) * weight(own) or 1)
        return 0.4 * shared + 0.6 * max(cosines[text], 0) if cosines else shared

    points = {}
    for one in candidates:
        keys, whole, tool = one.keys(algorithm), one.whole(), (one.body.tool or "").lower()
        nearest = max(cosines.get(text, 0) for text in [*keys, whole])
        # One word in common is chance, unless the query has few or the meaning bears it out.
        needed = 1 if len(asked) <= 2 or not cosines or nearest >= _RELEVANT_COSINE / 2 else 2
        if len(asked & terms[one.id]) >= needed or tool in named or nearest >= _RELEVANT_COSINE:
            fit = max(*map(likeness, keys), _OTHER_PARTS * likeness(whole))
            if tool in named:
                # Among the errors of a tool that is about to be called, the frequent are the likely ones.
                fit += (_COMMON_WORD_TOOL_POINTS if tool.isalpha() else _TOOL_POINTS) * (
                    1 + 0.2 * math.log(one.support)
                )
            points[one.id] = fit * _standing(one, algorithm)
    return [(id, round(math.tanh(points[id]), 4)) for id in sorted(points, key=lambda id: (-points[id], id))]


def _standing(one: Candidate, algorithm: Algorithm) -> float:
    """ReMe goes by proven use, and ReasoningBank hardly does. For all, an error's lesson is worth more with a fix."""
    useful = 2 * (one.helpful + 1) / (one.helpful + one.harmful + 2)
    return math.pow(useful, _WEIGHT_OF_USE[algorithm]) * (0.9 if one.body.error and not one.body.fix else 1)


def _terms(text: str) -> frozenset[str]:
    return frozenset(index_terms(text[:8000])) - STOP_WORDS
