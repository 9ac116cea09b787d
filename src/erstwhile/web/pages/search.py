"""The search page."""

from typing import get_args

from starlette.responses import Response

from erstwhile.errors import ArchivedError, InvalidError, NotFoundError
from erstwhile.operations import memory, views
from erstwhile.types.episodes import KNOWLEDGE_KINDS, EpisodeType
from erstwhile.web import versions
from erstwhile.web.rendering import url
from erstwhile.web.request import PageContext
from erstwhile.web.routing import route

_FILTERS = ("author", "source", "channel", "tags", "stream", "since", "until")
_SIGNALS = {
    "keywords": "Contains the query's terms",
    "meaning": "Similar in meaning",
    "context": "The turns around it match",
    "author": "The query names its author",
    "time": "Near a date in the query",
    "answer": "Contains the kind of answer asked for",
    "substance": "A substantive statement",
    "role": "Written by the side that the query asks for",
    "profile": "An instruction, preference or constraint of the user",
    "exact": "Contains an id or a path from the query",
    "type": "Its type suits the question",
    "conditions": "Meets the conditions in the question",
    "reranker": "The reranker's score",
}


@route("/ui/search")
def search_page(ctx: PageContext) -> Response:
    """Without a query, lists the latest episodes that match the filters."""
    query, type, scope = ctx.param("q"), ctx.param("type"), ctx.exact_param("scope")
    if not query and type in KNOWLEDGE_KINDS:
        return ctx.redirect(url("/ui/knowledge", kind=type, scope=scope))
    active_filters = {name: value for name in _FILTERS if (value := ctx.param(name))}
    filters: dict[str, object] = {**active_filters, "type": type, "scope": scope}
    if "tags" in active_filters:
        filters["tags"] = [tag.strip() for tag in active_filters["tags"].split(",") if tag.strip()]
    results = latest = problem = None
    try:
        if query:
            results = ctx.run(memory.recall, query=query, k=ctx.param("k"), **filters)
        else:
            latest = ctx.run(views.latest, cursor=ctx.param("cursor"), limit=25, **filters)
    except (InvalidError, NotFoundError, ArchivedError) as error:
        problem = error
    form = {"query": query, "active_filters": active_filters, "types": [*get_args(EpisodeType), *KNOWLEDGE_KINDS]}
    code = problem.status if problem else 200
    ids = [hit.id for hit in results.hits] if results else [item.id for item in latest.episodes] if latest else []
    found = {"results": results, "latest": latest, "outdated": versions.outdated(ctx, ids), "signals": _SIGNALS}
    return ctx.render("search", code, scope=scope, problem=problem, **found, **form)
