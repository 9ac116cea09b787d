"""Reports on a workspace and its queue."""

from datetime import datetime

from pydantic import Field

from erstwhile.model.chat import Usage
from erstwhile.model.fields import Record


class FailedJob(Record):
    episode: str
    attempts: int
    error: str


class Backlog(Record):
    """What is still to be enriched."""

    pending: int = Field(description="Episodes that wait, the failed ones included.")
    failed: int = Field(description="Episodes whose last attempt failed. They are retried.")
    notices: list[str] = Field(default_factory=list)


class Flushed(Backlog):
    settled: bool = Field(description="True when no more can be done now; false when the time ran out.")
    through: int = Field(description="Pass this back to go on waiting for the same episodes.")


class Status(Backlog):
    store: str
    workspace: str
    format: int
    episodes: int
    types: dict[str, int]
    streams: int
    knowledge: dict[str, int] = Field(default_factory=dict, description="The knowledge that stands, by kind.")
    unconsolidated: int = Field(0, description="Episodes that consolidation has yet to read.")
    last_consolidation: datetime | None = None
    next_consolidation: datetime | None = None
    model: str | None = Field(description="The model that made this workspace's vectors.")
    dimensions: int | None
    configured_model: str | None
    llm_usage: Usage | None = Field(description="What this process has used of its language model, if it has one.")
    failures: list[FailedJob] = Field(description="The first of the failed jobs.")


class Problem(Record):
    """One kind of fault that a check found."""

    kind: str
    message: str
    count: int
    examples: list[str] = Field(description="The first few: ids of records, where the fault is in records.")
    remedy: str


class Checked(Record):
    ok: bool
    records: int = Field(description="How many episodes and pieces of knowledge were held against their indexes.")
    problems: list[Problem]
    notices: list[str] = Field(default_factory=list)
