"""The tool that assembles a model's context from memory."""

from collections.abc import Iterator
from typing import Annotated, Any, get_args

from pydantic import BeforeValidator, Field

from erstwhile.context.assembly import Offer, assemble
from erstwhile.knowledge.lessons import credit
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

_LESSONS, _PLANS, _HITS = 5, 2, 12
_RELEVANT_FROM = 0.35
_CODEMAP_LINES = 2000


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
    tools: list[JsonObject] = Field(default_factory=list, description="Tool schemas, the most needed first.")
    rules: Annotated[list[Text], OneOrMany] = Field(default_factory=list, description="Instructions for any task.")
    task_rules: Annotated[list[Text], OneOrMany] = Field(
        default_factory=list, description="Instructions for this task."
    )
    files: dict[str, str] = Field(default_factory=dict, description="Texts to show, by their paths.")
    codemap: list[str] = Field(default_factory=list, description="A line for each file of the project.")
    boost: Annotated[list[Text], OneOrMany] = Field(
        default_factory=list, description="More names to search memory for."
    )


def _name(schema: JsonObject) -> str:
    inner: Any = schema.get("function")
    return str((inner if isinstance(inner, dict) else schema).get("name"))


def _quoted(line: str) -> str:
    """Stored text must hold no credential, nor be able to close the block that holds it."""
    return mask(line).replace("</erstwhile", "<\\/erstwhile")


def _remembered(session: Session, args: Assemble, notices: list[str]) -> Iterator[Offer]:
    config, now = session.config, session.now()
    query = " ".join([args.task[:3500], *args.boost])
    search = session.search(with_traces=False)
    if config.task_memory.enabled:
        # No language model: a context is assembled before every call to one.
        retrieval = Retrieval(
            session.task_memory,
            search,
            session.worker,
            now,
            query,
            _LESSONS,
            config.task_memory.retrieval_algo,
        )
        found = retrieval.run(read_only=session.read_only, with_model=False)
        notices += found.notices
        yield from (Offer("lesson", one.id, _quoted(views.render(one))) for one in found.retrieved_memory)
    advised = session.advisers.of(session.workspace, session.scopes).plans_for(query)
    with session.read() as tx:
        entries = knowledge.with_ids(tx, advised)
        plans = [
            session.viewer(tx).view(entries[id], Plan) for id in advised if id in entries and entries[id].is_in_effect
        ][:_PLANS]
    yield from (Offer("plan", one.id, _quoted(views.render(one))) for one in plans)
    types = ["fact", *get_args(EpisodeType)]
    recalled = search.recall(query, Filters(), _HITS, now, types)
    hits = [hit for hit in recalled.hits if hit.score >= _RELEVANT_FROM]
    notices += recalled.notices
    # A fact says once what its sources say many times.
    told = {source for hit in hits for source in hit.sources}
    for hit in hits:
        if hit.id not in told or len(hit.content) > 100:
            yield Offer("fact" if hit.type == "fact" else "episode", hit.id, _quoted(rendering.hit(hit)))


@operation("context_assemble", "read", rendering.as_json)
def context_assemble(session: Session, args: Assemble) -> Assembled:
    """Build the messages and tools for a model call, within a token budget: rules, then the lessons, plans, facts and
    episodes that bear on the task, then as much of the history as fits. It reports what it dropped, and why."""
    session.config.limits.check("content_bytes", byte_size(args.task), "task")
    notices: list[str] = []
    remembered = list(_remembered(session, args, notices))
    notices += [] if remembered else session.scope_notices()
    offers = [
        *(Offer("rule", str(place), text, True) for place, text in enumerate(args.rules)),
        *(Offer("rule", str(place), text) for place, text in enumerate(args.task_rules, len(args.rules))),
        *(Offer("tool", _name(schema), schema) for schema in args.tools),
        *(
            Offer("file", path, _quoted(f"File {compact_json(path)}: {compact_json(text)}"))
            for path, text in args.files.items()
        ),
        *(
            Offer("codemap", line.partition(": ")[0], mask(f"In the project: {line}"), True)
            for line in args.codemap[:_CODEMAP_LINES]
        ),
        *remembered,
    ]
    result = assemble(args.task, args.history, offers, args.budget)
    lessons = [part.id for part in result.included if part.kind == "lesson"]
    return result.model_copy(
        update={"retrieval_id": credit.retrieval_id(lessons) if lessons else None, "notices": notices}
    )
