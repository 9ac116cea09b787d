"""Retrieved lessons as readable text, in each algorithm's own layout."""

import re
from collections.abc import Sequence

from erstwhile.model.lessons import Algorithm, Lesson
from erstwhile.text.masking import mask
from erstwhile.text.terms import STOP_WORDS, index_terms

GUIDANCE = "For this task: "

_SENTENCE_BREAK = re.compile(r"(?<=[.!?])\s+|\n+")
_SHORT_ENOUGH = 600


def memory_string(lessons: Sequence[Lesson], algorithm: Algorithm, query: str) -> str:
    return mask("\n\n".join(_block(number, lesson, algorithm, query) for number, lesson in enumerate(lessons, 1)))


def _block(number: int, lesson: Lesson, algorithm: Algorithm, query: str) -> str:
    lines: dict[str, str | None]
    if algorithm == "ACE":
        head = [f"[{lesson.id}] helpful={lesson.helpful} harmful={lesson.harmful} neutral={lesson.neutral}"]
        lines = {"Section": lesson.section, "Content": lesson.content}
    elif algorithm == "ReasoningBank":
        head, lines = [], {"Title": lesson.title, "Description": lesson.description, "Content": lesson.content}
    else:
        head, lines = (
            [f"Memory {number}:"],
            {"When to use": lesson.when_to_use, "Content": _for_query(mask(lesson.content), query)},
        )
    lines |= reported_error(lesson)
    # Further lines of a text are indented, so that they can't pass for another lesson.
    return "\n".join([*head, *(f"{name}: " + "\n  ".join(text.splitlines()) for name, text in lines.items() if text)])


def reported_error(lesson: Lesson) -> dict[str, str | None]:
    """What `tools_used` adds to a caller's own words."""
    if lesson.written_by != "caller" or not lesson.tool:
        return {}
    return {"Failed": f"{lesson.tool}: {lesson.error}", "Fix": lesson.fix}


def _for_query(text: str, query: str) -> str:
    """A long lesson, cut to its first sentence and those that touch the query."""
    if len(text) <= _SHORT_ENOUGH:
        return text
    asked = set(index_terms(query)) - STOP_WORDS
    first, *rest = _SENTENCE_BREAK.split(text)
    kept = [sentence for sentence in rest if asked.intersection(index_terms(sentence))]
    return " ".join([first, *kept, "…"]) if 0 < len(kept) < len(rest) else text
