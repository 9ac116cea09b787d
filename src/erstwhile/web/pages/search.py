"""Recall, with its reasons. Without a query, the latest episodes that pass the filters."""

from typing import get_args

from starlette.responses import Response

from erstwhile.errors import ArchivedError, InvalidError, NotFoundError
from erstwhile.model.episodes import KNOWLEDGE_KINDS, EpisodeType
from erstwhile.tools import browsing, memory
from erstwhile.web.formats import url
from erstwhile.web.visitor import Visitor

_FILTERS = ("author", "source", "channel", "tags", "scope", "stream", "since", "until")
_SIGNALS = {
    "keywords": "It holds the query's terms",
    "meaning": "It is close in meaning",
    "context": "The turns around it match",
    "author": "The query names its author",
    "time": "It is near a date in the query",
    "answer": "It holds the kind of answer asked for",
    "substance": "It is a statement of some substance",
    "exact": "It holds an id or a path from the query",
    "type": "Its type suits the question",
    "reranker": "The reranker's verdict",
}


def show(visitor: Visitor) -> Response:
    query, type = visitor.asked("q"), visitor.asked("type")
    if not query and type in KNOWLEDGE_KINDS:
        return visitor.go(url("/ui/knowledge", kind=type, scope=visitor.asked("scope")))
    given = {name: value for name in _FILTERS if (value := visitor.asked(name))}
    filters: dict[str, object] = {**given, "type": type}
    if "tags" in given:
        filters["tags"] = [tag.strip() for tag in given["tags"].split(",") if tag.strip()]
    found = latest = problem = None
    try:
        if query:
            found = visitor.run(memory.recall, query=query, k=visitor.asked("k"), **filters)
        else:
            latest = visitor.run(browsing.latest, cursor=visitor.asked("cursor"), limit=25, **filters)
    except (InvalidError, NotFoundError, ArchivedError) as error:
        problem = error
    form = {"query": query, "given": given, "types": [*get_args(EpisodeType), *KNOWLEDGE_KINDS]}
    code = problem.status if problem else 200
    return visitor.show("search", code, found=found, latest=latest, problem=problem, signals=_SIGNALS, **form)
