"""The tool that assembles a model's context from memory."""

from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from erstwhile.context.assembly import MEMORY_KINDS, MEMORY_SHARE, Candidate, assemble
from erstwhile.context.brief import by_priority, sanitized
from erstwhile.context.sources import Sources
from erstwhile.operations import rendering
from erstwhile.operations.base import operation
from erstwhile.operations.session import Session
from erstwhile.records.retrievals import retrieval_id
from erstwhile.text.json_text import compact_json
from erstwhile.text.masking import mask
from erstwhile.types.base import JsonObject, OneOrMany, Text, byte_size
from erstwhile.types.filters import ScopeArguments
from erstwhile.types.runs import Assembled, PartKind

_MAX_QUERY_CHARACTERS = 3000
_MAX_CODEMAP_LINES = 2000


def _tokens(budget: object) -> object:
    return budget.get("tokens") if isinstance(budget, dict) and budget.keys() == {"tokens"} else budget


class Assemble(ScopeArguments):
    task: Text
    history: list[JsonObject] = Field(
        default_factory=list, description="Chat messages, in OpenAI's or Anthropic's format."
    )
    budget: Annotated[int, BeforeValidator(_tokens)] = Field(
        8000, ge=1, le=10_000_000, description="In tokens, tools included."
    )
    tools: list[JsonObject] = Field(default_factory=list, description="Tool schemas, most important first.")
    rules: Annotated[list[Text], OneOrMany] = Field(default_factory=list, description="Instructions for any task.")
    task_rules: Annotated[list[Text], OneOrMany] = Field(
        default_factory=list, description="Instructions for this task."
    )
    files: dict[str, str] = Field(default_factory=dict, description="Texts to show, by their paths.")
    codemap: list[str] = Field(default_factory=list, description="A line for each file of the project.")
    boost: Annotated[list[Text], OneOrMany] = Field(
        default_factory=list, description="More names to search memory for."
    )


def _tool_name(schema: JsonObject) -> str:
    inner: Any = schema.get("function")
    return str((inner if isinstance(inner, dict) else schema).get("name"))


def _memory_candidates(sources: Sources, args: Assemble) -> Iterator[Candidate]:
    items = sources.items(" ".join([args.task[:_MAX_QUERY_CHARACTERS], *args.boost]))
    for item in by_priority(items, int(MEMORY_SHARE * args.budget)):
        kind: PartKind = next((kind for kind in MEMORY_KINDS if kind == item.type), "episode")
        yield Candidate(kind, item.id, item.line, requires=() if item.is_safety else item.requires)


def brief_sources(session: Session, task: str | None, utc_offset: int | None = None) -> Sources:
    search, now = session.search(with_traces=False), session.askers_now(task or "", utc_offset)
    return Sources(search, session.worker, session.task_memory, session.advisers, now, session.read_only)


@operation("context_assemble", "read", rendering.as_json)
def context_assemble(session: Session, args: Assemble) -> Assembled:
    """Build the messages and tools for a model call, within a token budget: rules, then the brief for the
    task, then as much of the history as fits. It reports what it dropped, and why."""
    session.config.limits.check("content_bytes", byte_size(args.task), "task")
    sources = brief_sources(session, args.task)
    remembered = list(_memory_candidates(sources, args))
    notices = [*sources.notices, *([] if remembered else session.scope_notices())]
    candidates = [
        *(Candidate("rule", str(index), text, True) for index, text in enumerate(args.rules)),
        *(Candidate("rule", str(index), text) for index, text in enumerate(args.task_rules, len(args.rules))),
        *(Candidate("tool", _tool_name(schema), schema) for schema in args.tools),
        *(
            Candidate("file", path, sanitized(f"File {compact_json(path)}: {compact_json(text)}"))
            for path, text in args.files.items()
        ),
        *(
            Candidate("codemap", line.partition(": ")[0], mask(f"In the project: {line}"), True)
            for line in args.codemap[:_MAX_CODEMAP_LINES]
        ),
        *remembered,
    ]
    result = assemble(args.task, args.history, candidates, args.budget)
    # Lessons come first, because feedback on a retrieval returns its first record.
    records = sorted(
        (part for part in result.included if part.kind in MEMORY_KINDS), key=lambda part: part.kind != "lesson"
    )
    retrieval = retrieval_id([part.id for part in records]) if records else None
    return result.model_copy(update={"retrieval_id": retrieval, "notices": notices})
