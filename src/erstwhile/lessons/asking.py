"""The steps of each algorithm that a language model takes. Nothing that it says is used unchecked."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any, Literal, TypeVar

from pydantic import BaseModel

from erstwhile.model.fields import JsonObject
from erstwhile.model.lessons import Algorithm, Draft, Lesson
from erstwhile.providers.llm import Llm
from erstwhile.text.flatten import compact_json, leaves
from erstwhile.text.masking import mask, mask_json, mask_start
from erstwhile.text.terms import STOP_WORDS, index_terms

Shape = TypeVar("Shape", bound=BaseModel)

_MOST_DRAFTS = 3
_SHORTEST, _LONGEST = 15, 1000
_VALID_FROM = 0.5


class _Tag(BaseModel):
    id: str
    helpful: bool


class _Reflection(BaseModel):
    insight: str
    tags: list[_Tag] = []


class _Delta(BaseModel):
    op: Literal["add", "update", "remove", "ADD", "UPDATE", "REMOVE"]
    id: str | None = None
    section: str | None = None
    content: str | None = None


class _Curation(BaseModel):
    operations: list[_Delta]


class _Verdict(BaseModel):
    success: bool


class _Strategy(BaseModel):
    title: str
    description: str = ""
    content: str


class _Strategies(BaseModel):
    items: list[_Strategy]


class _Experience(BaseModel):
    when_to_use: str
    content: str


class _Experiences(BaseModel):
    lessons: list[_Experience]


class _Scores(BaseModel):
    scores: list[float]


class _Adapted(BaseModel):
    order: list[int]
    guidance: str = ""


@dataclass
class Proposal:
    """What a model would change. `keeping` and `crediting` make the changes."""

    added: list[Draft] = field(default_factory=list)
    updated: dict[str, Draft] = field(default_factory=dict)
    removed: set[str] = field(default_factory=set)
    tagged: dict[str, bool] = field(default_factory=dict)


def _ask(llm: Llm, prompt: str, data: JsonObject, shape: type[Shape]) -> Shape:
    instructions = files(__package__).joinpath("prompts", f"{prompt}.txt").read_text("utf-8")
    messages = [{"role": "system", "content": instructions}, {"role": "user", "content": compact_json(mask_json(data))}]
    return llm.structured(messages, shape)


def _words(value: Any) -> set[str]:
    return set(index_terms(" ".join(str(item) for _, item in leaves(value)))) - STOP_WORDS


def _drafts(run: JsonObject, algorithm: Algorithm, proposed: Sequence[dict[str, str | None]]) -> list[Draft]:
    """Those that are of a sensible length, are about the run, and aren't the prompt's own placeholders."""
    known, sound = _words(run), []
    for fields in proposed:
        texts = {
            name: mask(" ".join(text.encode(errors="replace").decode().split()))
            for name, text in fields.items()
            if text
        }
        content = texts.get("content", "")
        is_looping = 3 * len(set(content.split())) < len(content.split())
        if (
            _SHORTEST <= len(content) <= _LONGEST
            and not content.startswith("<")
            and not is_looping
            and len(_words(content) & known) >= 2
        ):
            short = {name: text[:200] for name, text in texts.items() if not text.startswith("<")}
            sound.append(Draft.model_validate(short | {"form": "model", "algorithm": algorithm, "content": content}))
    return sound[:_MOST_DRAFTS]


def ace(llm: Llm, run: JsonObject, bullets: dict[str, str]) -> Proposal:
    """A reflector diagnoses the run and tags bullets; a curator turns that into small deltas."""
    listed = [{"id": id, "content": content} for id, content in bullets.items()]
    reflection = _ask(llm, "ace_reflect", {"run": run, "bullets": listed}, _Reflection)
    insight = reflection.insight[:_LONGEST].encode(errors="replace").decode()
    curation = _ask(llm, "ace_curate", {"insight": insight, "bullets": listed}, _Curation)
    proposal = Proposal(tagged={tag.id: tag.helpful for tag in reflection.tags if tag.id in bullets})
    for delta in curation.operations[:_MOST_DRAFTS]:
        drafts = _drafts(run, "ACE", [{"content": delta.content, "section": delta.section}])
        if delta.op.lower() == "add":
            proposal.added += drafts
        elif delta.id in bullets and delta.op.lower() == "remove":
            proposal.removed.add(delta.id)
        elif delta.id in bullets and drafts:
            proposal.updated[delta.id] = drafts[0]
    return proposal


def reasoning_bank(llm: Llm, run: JsonObject, attempts: list[JsonObject]) -> Proposal:
    """A run whose outcome isn't known is judged first."""
    if run["outcome"] not in ("success", "failure") and run.get("calls"):
        run = run | {"outcome": "success" if _ask(llm, "judge", {"run": run}, _Verdict).success else "failure"}
    items = _ask(llm, "bank_distil", {"run": run, "other_attempts": attempts}, _Strategies).items
    return Proposal(_drafts(run, "ReasoningBank", [item.model_dump() | {"section": "strategies"} for item in items]))


def reme(llm: Llm, run: JsonObject, attempts: list[JsonObject]) -> Proposal:
    lessons = _ask(llm, "reme_extract", {"run": run, "other_attempts": attempts}, _Experiences).lessons
    if not (drafts := _drafts(run, "ReMe", [lesson.model_dump() for lesson in lessons])):
        return Proposal()
    listed = [draft.model_dump(include={"when_to_use", "content"}) for draft in drafts]
    scores = _ask(llm, "reme_validate", {"run": run, "lessons": listed}, _Scores).scores
    return Proposal([draft for draft, score in zip(drafts, scores, strict=False) if score >= _VALID_FROM])


def adapted(llm: Llm, query: str, lessons: Sequence[Lesson]) -> tuple[list[Lesson], str | None]:
    """ReMe's reranking and rewriting. A model can reorder lessons but not drop them, nor say much that they don't."""
    listed = [
        {
            "number": number,
            "when_to_use": mask_start(one.when_to_use, _LONGEST),
            "content": mask_start(one.content, _LONGEST),
        }
        for number, one in enumerate(lessons, 1)
    ]
    reply = _ask(llm, "reme_adapt", {"task": query[:4000], "lessons": listed}, _Adapted)
    order = dict.fromkeys(
        [*(number for number in reply.order if 1 <= number <= len(lessons)), *range(1, len(lessons) + 1)]
    )
    guidance = " ".join(reply.guidance.encode(errors="replace").decode().split())
    own = _words(guidance)
    is_faithful = _SHORTEST <= len(guidance) <= 2 * _LONGEST and 2 * len(own & _words([query, listed])) > len(own)
    return [lessons[number - 1] for number in order], guidance if is_faithful else None
