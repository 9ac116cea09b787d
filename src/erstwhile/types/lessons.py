"""Lessons: what a caller submits, what each source contributes, and what is returned."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError

from erstwhile.errors import quoted, suggestion
from erstwhile.types.base import Arguments, JsonObject, Name, OneOrMany, Record, Text
from erstwhile.types.episodes import EVENT_TYPES, Episode
from erstwhile.types.knowledge import Knowledge

LEARN_EVENT = EVENT_TYPES["lesson_submission"]
LEARN_SOURCE = "task_memory"
MAX_LESSON_LENGTH = 20_000

_ALGORITHMS = {"ace": "ACE", "reasoningbank": "ReasoningBank", "rb": "ReasoningBank", "reme": "ReMe"}


def _algorithm(name: object) -> str:
    if algorithm := _ALGORITHMS.get(str(name).lower().replace("_", "").replace("-", "").replace(" ", "")):
        return algorithm
    raise ValueError(f"{quoted(name)} is unknown; {suggestion(name, dict.fromkeys(_ALGORITHMS.values()))}")


def _optional_text(value: object) -> object:
    # ReasoningBank's labels are booleans, and models fill optional fields with empty strings.
    if isinstance(value, int):
        return str(value).lower()
    return None if isinstance(value, str) and not value.strip() else value


def _require_tool_names(tools: list[str | JsonObject]) -> list[str | JsonObject]:
    for index, item in enumerate(tools):
        name = item if isinstance(item, str) else item.get("tool", item.get("name"))
        if not (isinstance(name, str) and 0 < len(name.strip()) <= 500):
            raise ValueError(f'needs a "tool" in item {index}, as in {{"tool": "web_search", "status": "failed"}}')
    return tools


Algorithm = Annotated[Literal["ACE", "ReasoningBank", "ReMe"], BeforeValidator(_algorithm)]
# Written by a caller or a model; or observed in a run, as an error, an approach, an attempt at a task,
# a command that works or the error of one.
Form = Literal["stated", "model", "error", "approach", "attempt", "command", "command_error"]
Status = Literal["success", "persisted_only"]
LessonText = Annotated[Text, Field(max_length=MAX_LESSON_LENGTH)]
_Label = Annotated[Name | None, BeforeValidator(_optional_text)]
_Note = Annotated[LessonText | None, BeforeValidator(_optional_text)]


class LessonFields(Arguments):
    section: _Label = Field(None, description="A category. Default: general.")
    when_to_use: _Note = Field(None, description="The situation in which it applies.")
    title: _Label = None
    description: _Note = None
    query: _Note = Field(None, description="The task on which you learned it.")
    label: _Label = None
    tools_used: Annotated[
        list[str | JsonObject], OneOrMany, Field(max_length=1000), AfterValidator(_require_tool_names)
    ] = Field(
        default_factory=list,
        description='In order, such as [{"tool": "web_search", "status": "failed", "error": "…"}].',
    )


class NewLesson(LessonFields):
    content: LessonText = Field(description="The finding or rule, understandable on its own.")


class LessonSubmission(NewLesson):
    """The payload of the episode that records a submitted lesson."""

    # The unknown fields of an entry in task-data.json, which are preserved.
    extra: JsonObject = Field(default_factory=dict)


def submission_of(episode: Episode) -> LessonSubmission | None:
    try:
        return LessonSubmission.model_validate(episode.payload) if episode.record_kind == "lesson_submission" else None
    except ValidationError:
        return None


class Draft(Record):
    """What one episode contributes to one lesson: the detail of their evidence row."""

    form: Form
    algorithm: Algorithm
    content: str = ""
    section: str | None = None
    title: str | None = None
    description: str | None = None
    when_to_use: str | None = None
    query: str | None = None
    label: str | None = None
    tools_used: list[Any] = Field(default_factory=list)
    outcome: str | None = None
    tools: list[str] = Field(default_factory=list)
    tool: str | None = None
    error: str | None = None
    fix: str | None = None
    example: str | None = None
    author: str | None = None
    tags: list[str] = Field(default_factory=list)
    metadata: JsonObject = Field(default_factory=dict)
    extra: JsonObject = Field(default_factory=dict)


class LessonBody(Record):
    """Every lesson has the fields of all three algorithms, so any of them can read what another wrote."""

    section: str
    title: str
    description: str | None = None
    when_to_use: str
    query: str | None = None
    tasks: list[str] = Field(default_factory=list, description="The latest tasks on which it was learned.")
    label: str | None = None
    tools_used: list[Any] = Field(default_factory=list)
    tool: str | None = Field(None, description="The tool whose error it is about.")
    error: str | None = None
    fix: str | None = Field(None, description="The most frequent fix for that error.")
    added_at: datetime = Field(description="When it was first learned.")
    algorithm: Algorithm = Field(description="The algorithm that last wrote it.")
    written_by: Literal["caller", "model", "rules"]
    form: Form | None = Field(None, description="What it was drawn from. Null if an earlier release wrote it.")
    neutral: int = Field(0, description="How often it was handed to a run that neither succeeded nor failed.")
    extra: JsonObject = Field(default_factory=dict)
    corrects: list[str] | None = Field(None, description="The lessons that it superseded.")
    corrected_by: str | None = Field(None, description="The lesson that superseded it.")


class Lesson(LessonBody, Knowledge):
    """Advice for future tasks, submitted by a caller or learned from runs."""

    score: float | None = Field(None, description="How well it fits the query, from 0 to 1.")
    newer_lesson: str | None = Field(None, description="A lesson in the same reply that may correct this one.")


class _ServiceResult(Record):
    status: Status = Field(description="persisted_only if no service took part. The results are good either way.")
    reason: str | None = Field(None, description="Why the status is persisted_only.")
    notices: list[str] = Field(default_factory=list)


class Retrieved(_ServiceResult):
    """The lessons found for a query, as records and as text for a prompt."""

    memory_string: str
    retrieved_memory: list[Lesson]
    retrieval_id: str = Field(description="Give it to experience_record or experience_feedback, to credit these.")


class Learned(_ServiceResult):
    """The lessons that a submission created or changed."""

    memory_id: str
    episode_id: str
    memory: list[Lesson] = Field(description="The lessons that it made or changed.")
    summary: str


class Cleared(Record):
    """The result of clearing lessons, or a request for confirmation."""

    status: Literal["success", "confirmation_required"]
    lessons: int = Field(description="How many were erased, or would be.")
    message: str
    notices: list[str] = Field(default_factory=list)
