"""Consolidation reports, pages of knowledge, and suggestions from past runs."""

from pydantic import ConfigDict, Field

from erstwhile.types.base import Record
from erstwhile.types.knowledge import Competence, FactPage, Plan
from erstwhile.types.lessons import Lesson


class Consolidated(Record):
    """What a consolidation created, merged, compressed and pruned."""

    model_config = ConfigDict(extra="allow")

    episodic_compressed: int = 0
    semantic_extracted: int = 0
    competence_extracted: int = 0
    plan_graphs_extracted: int = 0
    duplicates_resolved: int = Field(0, description="Earlier knowledge that was reinforced instead of repeated.")
    pruned: int = 0
    would_prune: list[str] = Field(default_factory=list, description="In a dry run, the first of the ids.")
    notices: list[str] = Field(default_factory=list)


class KnowledgePage(FactPage):
    """A list for each kind of knowledge, under the kind's plural name."""

    model_config = ConfigDict(extra="allow")

    competences: list[Competence]
    plans: list[Plan]
    lessons: list[Lesson]


class NextTool(Record):
    tool: str
    probability: float
    command: str | None = Field(None, description="For a shell, the program, such as `pytest` or `npm test`.")


class Fix(Record):
    """What an agent did to recover from an error."""

    description: str
    changed_args: list[str]
    called_first: list[str]
    instead: str | None = Field(description="The tool that worked in its place.")
    count: int


class Pitfall(Record):
    """An error that a tool gave in past runs, and how agents recovered from it."""

    tool: str
    error: str = Field(description="The kind of error: its message without the values of any one run.")
    count: int
    rate: float = Field(description="The share of the tool's calls that gave it.")
    fixes: list[Fix]
    sources: list[str] = Field(description="The latest few traces that show it.")


class Suggestion(Record):
    """What past runs suggest for a goal: next tools, competences, plans and pitfalls."""

    next: list[NextTool]
    competences: list[Competence]
    plans: list[Plan]
    pitfalls: list[Pitfall]
    notices: list[str] = Field(default_factory=list)
