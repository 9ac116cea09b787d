"""What the web page shows for review: a record's versions and conversation, pins and votes, and a run's prompts."""

from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from erstwhile.types.base import JsonObject, Record
from erstwhile.types.runs import RunDetail, RunPage
from erstwhile.types.search import RecordPreview

Mark = Literal["pin", "unpin", "helpful", "harmful"]


class MarkState(Record):
    """Everything about a record that a pin or a vote can change."""

    pinned: bool
    since: datetime
    level: float
    helpful: int = 0
    harmful: int = 0
    retracted: bool = False


class Marked(Record):
    """A pin or a vote, and its effect. It is kept as the write's receipt, so it holds no text."""

    id: str
    mark: Mark
    before: MarkState
    after: MarkState
    salience: tuple[float, float] = Field(description="Before and after.")
    shared: bool = Field(description="Whether the vote was also sent to a shared server, where it can't be undone.")
    undone: bool = False


class Outdated(Record):
    """Why a record no longer holds."""

    reason: Literal["replaced", "superseded", "retired", "corrected", "retracted"] = Field(
        description="corrected, retracted: it is a source of a fact that was, and recall leaves that claim out."
    )
    current: str | None = Field(description="The record to read instead.")


class OutdatedRecords(Record):
    records: dict[str, Outdated]


class Surroundings(Record):
    before: list[RecordPreview] = Field(description="The preceding messages of its conversation, oldest first.")
    after: list[RecordPreview]
    given: list[RecordPreview] = Field(description="For a trace, the records that its briefs held.")


class Prompt(Record):
    """What one model call was sent, with credentials masked."""

    messages: list[Any] = Field(description="Null stands for a part that was too large to keep.")
    options: JsonObject = Field(description="The call's other arguments, such as tools.")


class Journal(RunDetail):
    """A run, and the page of its steps that a person should see first."""

    after: int = Field(description="The number of the last step before this page.")
    opened: int | None = Field(description="The step that was asked for, or the one at which the run failed.")
    prompts: dict[int, Prompt] = Field(description="By step: the opened one's, and as many others as fit in a page.")
    recorded_prompts: list[int] = Field(description="The steps whose prompt was recorded.")
    dropped: dict[str, str] = Field(description="By id, the start of each record that a context had no room for.")


class RunTable(RunPage):
    """A page of runs, as the web page lists them."""

    failed_in_children: dict[str, int] = Field(description="By run, the number of its descendants' failed calls.")


class Predecessors(Record):
    records: list[RecordPreview] = Field(description="What would hold again if the record were retracted.")
