"""What each algorithm adds to the search ranker: which part of a lesson is compared, and how feedback counts."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from erstwhile.knowledge.lessons.composition import wordings
from erstwhile.knowledge.reconciliation.comparison import may_outdate
from erstwhile.search import texts
from erstwhile.search.texts import Embeddings
from erstwhile.traces.results import VALUE
from erstwhile.types.knowledge import KnowledgeEntry
from erstwhile.types.lessons import Algorithm, Lesson, LessonBody

_TOOL_NAME = re.compile(r"\w+(?:[.:/-]\w+)*")
_MAX_PART_CHARACTERS = 1000
_MAX_COMPARED = 8
_MIN_COSINE = 0.2
# The full text still counts, for a lesson that was written without the part that the algorithm compares.
_FULL_TEXT_WEIGHT = 0.6
_TOOL_POINTS = 1.0
# A tool whose name is a plain word, such as "search", may be in a query by chance.
_COMMON_WORD_TOOL_POINTS = 0.3
_FEEDBACK_EXPONENTS = {"ReMe": 1.0, "ACE": 0.5, "ReasoningBank": 0.25}
_NO_FIX_WEIGHT = 0.9


@dataclass(frozen=True)
class Candidate:
    """A local lesson, or a lesson from the shared server."""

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
        body = LessonBody.model_validate(lesson.body)
        return cls(lesson.id, lesson.text, body, lesson.support, lesson.helpful, lesson.harmful)

    def compared_parts(self, algorithm: Algorithm) -> list[str]:
        parts = {
            "ACE": [self.text],
            "ReasoningBank": self.body.tasks or [self.body.title],
            "ReMe": [self.body.when_to_use],
        }
        return [_searchable(part) for part in parts[algorithm]]

    def full_text(self) -> str:
        body = self.body
        tools = [call if isinstance(call, str) else str(call.get("tool", "")) for call in body.tools_used[:20]]
        parts = [body.title, self.text, body.when_to_use, body.description, body.error, *body.tasks, *tools]
        return "\n".join(dict.fromkeys(_searchable(part) for part in parts if part))


def _searchable(part: str) -> str:
    return part.replace(VALUE, "")[:_MAX_PART_CHARACTERS]


def compared_texts(candidates: Sequence[Candidate], algorithm: Algorithm) -> list[str]:
    """The distinct texts that `rank` needs embeddings for."""
    return list(
        dict.fromkeys(text for lesson in candidates for text in [*lesson.compared_parts(algorithm), lesson.full_text()])
    )


def possible_tool_names(query: str) -> list[str]:
    return list(dict.fromkeys(name.lower() for name in _TOOL_NAME.findall(query)))


def rank(
    query: str, candidates: Sequence[Candidate], algorithm: Algorithm, embeddings: Embeddings | None = None
) -> list[tuple[str, float]]:
    """The ids of the lessons that are relevant to the query, best first, each with a score from 0 to 1."""
    matches = texts.match(query, compared_texts(candidates, algorithm), embeddings)
    tool_names, is_short_query = set(possible_tool_names(query)), len(texts.content_terms(query)) <= 2
    points = {}
    for lesson in candidates:
        parts, full_text = [matches[part] for part in lesson.compared_parts(algorithm)], matches[lesson.full_text()]
        cosine = max(match.cosine for match in [*parts, full_text])
        tool_points = _tool_points(lesson, tool_names)
        # A single shared term is chance, unless the query is short or the embeddings agree.
        min_terms = 1 if is_short_query or not embeddings or cosine >= _MIN_COSINE / 2 else 2
        if tool_points or cosine >= _MIN_COSINE or full_text.matched_terms >= min_terms:
            relevance = max(*(part.relevance for part in parts), _FULL_TEXT_WEIGHT * full_text.relevance)
            points[lesson.id] = (relevance + tool_points) * _usefulness(lesson, algorithm)
    return [(id, round(math.tanh(points[id]), 4)) for id in sorted(points, key=lambda id: (-points[id], id))]


def newer_lessons(ranked: Sequence[tuple[str, float]], written: Sequence[Candidate]) -> dict[str, str]:
    """For each of the best lessons, a newer one that may reword or correct it.

    `written` are the lessons that callers and models wrote, oldest first.
    """
    best = {id for id, _ in ranked[:_MAX_COMPARED]}
    newer, heads = {}, dict[str, str]()
    for lesson in reversed([lesson for lesson in written if lesson.id in best]):
        text = wordings(lesson.text)[0]
        if head := next((id for id, newer_text in heads.items() if may_outdate(text, newer_text)), None):
            newer[lesson.id] = head
        elif lesson.harmful <= lesson.helpful:
            heads[lesson.id] = text
    return newer


def newest_first(ranked: Sequence[tuple[str, float]], newer: Mapping[str, str]) -> list[tuple[str, float]]:
    """Puts a lesson above those that it may reword or correct. The best of those follows it, and the others go last."""
    ids = [id for id, _ in ranked]
    first: dict[str, None] = {}
    for id in ids:
        if not any(newer.get(placed) == newer[id] for placed in first if id in newer):
            first |= dict.fromkeys([newer.get(id, id), id])
    return list(zip(dict.fromkeys([*first, *ids]), (score for _, score in ranked), strict=True))


def _tool_points(lesson: Candidate, tool_names: set[str]) -> float:
    """Among the errors of a tool that is about to be called, the frequent ones are the likely ones."""
    if (tool := (lesson.body.tool or "").lower()) not in tool_names:
        return 0
    return (_COMMON_WORD_TOOL_POINTS if tool.isalpha() else _TOOL_POINTS) * (1 + 0.2 * math.log(lesson.support))


def _usefulness(lesson: Candidate, algorithm: Algorithm) -> float:
    """Feedback counts most for ReMe and least for ReasoningBank. An error without a fix is worth less for all."""
    feedback = 2 * (lesson.helpful + 1) / (lesson.helpful + lesson.harmful + 2)
    lacks_fix = lesson.body.error and not lesson.body.fix
    return math.pow(feedback, _FEEDBACK_EXPONENTS[algorithm]) * (_NO_FIX_WEIGHT if lacks_fix else 1)
