"""The tool that assembles a model's context from memory."""

from collections.abc import Iterator
from typing import Annotated, Any, get_args

from pydantic import BeforeValidator, Field

from erstwhile.context.assembly import Candidate, assemble
from erstwhile.knowledge.lessons import merge
from erstwhile.knowledge.lessons.retrieval import Retrieval
from erstwhile.operations import rendering
from erstwhile.operations.base import operation
from erstwhile.operations.session import Session
from erstwhile.records import views
from erstwhile.store import knowledge
from erstwhile.text.json_text import compact_json
from erstwhile.text.masking import mask
from erstwhile.types.base import JsonObject, OneOrMany, Text, byte_size
from erstwhile.types.episodes import EpisodeType
from erstwhile.types.filters import Filters, ScopeArguments
from erstwhile.types.knowledge import Plan
from erstwhile.types.runs import Assembled

_MAX_LESSONS = 5
_MAX_PLANS = 2
_MAX_HITS = 12
_MIN_SCORE = 0.35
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


def _sanitized(line: str) -> str:
    """Masks credentials in stored text, and keeps the text from closing its enclosing block."""
    return mask(line).replace("</erstwhile", "<\\/erstwhile")


def _memory_candidates(session: Session, args: Assemble, notices: list[str]) -> Iterator[Candidate]:
    config, now = session.config, session.now()
    query = " ".join([args.task[:3500], *args.boost])
    search = session.search(with_traces=False)
    if config.task_memory.enabled:
        # No language model: a context is assembled before every call to one.
        algorithm = config.task_memory.retrieval_algo
        retrieval = Retrieval(session.task_memory, search, session.worker, now, query, _MAX_LESSONS, algorithm)
        retrieved = retrieval.run(read_only=session.read_only, with_model=False)
        notices += retrieved.notices
        yield from (
            Candidate("lesson", lesson.id, _sanitized(views.render(lesson))) for lesson in retrieved.retrieved_memory
        )
    advised = session.advisers.of(session.workspace, session.scopes).plans_for(query)
    with session.read() as tx:
        entries = knowledge.with_ids(tx, advised)
        current = [entries[id] for id in advised if id in entries and entries[id].is_in_effect]
        plans = [session.viewer(tx).view(entry, Plan) for entry in current[:_MAX_PLANS]]
    yield from (Candidate("plan", plan.id, _sanitized(views.render(plan))) for plan in plans)
    types = ["fact", *get_args(EpisodeType)]
    recalled = search.recall(query, Filters(), _MAX_HITS, now, types)
    hits = [hit for hit in recalled.hits if hit.score >= _MIN_SCORE]
    notices += recalled.notices
    # A short episode is omitted if a recalled fact already states it.
    fact_sources = {source for hit in hits for source in hit.sources}
    for hit in hits:
        if hit.id not in fact_sources or len(hit.content) > 100:
            yield Candidate("fact" if hit.type == "fact" else "episode", hit.id, _sanitized(rendering.hit(hit)))


@operation("context_assemble", "read", rendering.as_json)
def context_assemble(session: Session, args: Assemble) -> Assembled:
    """Build the messages and tools for a model call, within a token budget: rules, then the lessons, plans, facts and
    episodes relevant to the task, then as much of the history as fits. It reports what it dropped, and why."""
    session.config.limits.check("content_bytes", byte_size(args.task), "task")
    notices: list[str] = []
    remembered = list(_memory_candidates(session, args, notices))
    notices += [] if remembered else session.scope_notices()
    candidates = [
        *(Candidate("rule", str(index), text, True) for index, text in enumerate(args.rules)),
        *(Candidate("rule", str(index), text) for index, text in enumerate(args.task_rules, len(args.rules))),
        *(Candidate("tool", _tool_name(schema), schema) for schema in args.tools),
        *(
            Candidate("file", path, _sanitized(f"File {compact_json(path)}: {compact_json(text)}"))
            for path, text in args.files.items()
        ),
        *(
            Candidate("codemap", line.partition(": ")[0], mask(f"In the project: {line}"), True)
            for line in args.codemap[:_MAX_CODEMAP_LINES]
        ),
        *remembered,
    ]
    result = assemble(args.task, args.history, candidates, args.budget)
    lessons = [part.id for part in result.included if part.kind == "lesson"]
    return result.model_copy(
        update={"retrieval_id": merge.retrieval_id(lessons) if lessons else None, "notices": notices}
    )
