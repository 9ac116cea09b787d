"""The pages. Each runs operations and hands their results to a template.

Without a query, the latest episodes that pass the filters.
"""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any, get_args

from starlette.responses import Response

from erstwhile.errors import ArchivedError, InvalidError, NotFoundError
from erstwhile.operations import episodic, knowledge, maintenance, memory, relations, runs, views
from erstwhile.text.hashing import digest
from erstwhile.types.episodes import KNOWLEDGE_KINDS, Episode, EpisodeType
from erstwhile.types.knowledge import Competence, Fact, Knowledge, KnowledgeStatus, Plan
from erstwhile.types.lessons import Lesson
from erstwhile.types.runs import RUN_ID, Run, RunDetail, RunStatus
from erstwhile.types.search import Brief
from erstwhile.types.traces import trace_of
from erstwhile.web import charts
from erstwhile.web.charts import Axis, timeline, waterfall
from erstwhile.web.rendering import address, url
from erstwhile.web.request import Visitor

_RANGES = {"month": 30, "quarter": 90, "year": 365, "all": None}
_OVERVIEW_ROWS = 6


def overview_page(visitor: Visitor) -> Response:
    status = visitor.run(maintenance.status)
    if not (status.episodes or status.knowledge):
        return visitor.show("welcome", status=status)
    asked = visitor.asked("range")
    chosen = asked if asked in _RANGES else "month"
    days = visitor.run(views.activity, days=_RANGES[chosen]).days
    if not days and asked is None:
        # Imported history may all be older.
        chosen, days = "all", visitor.run(views.activity).days
    today = visitor.service.local.now().toordinal()
    if length := _RANGES[chosen]:
        first, last = today - length + 1, today
    else:
        known = [today - 29, today, *(one.day.toordinal() for one in days)]
        first, last = min(known), max(known)
    page = visitor.run(views.list_knowledge, newest=True, limit=_OVERVIEW_ROWS)
    learned = [*page.facts, *page.competences, *page.plans, *page.lessons]
    return visitor.show(
        "overview",
        status=status,
        chosen=chosen,
        chart=charts.chart(days, first, last),
        learned=sorted(learned, key=lambda one: one.created_at, reverse=True),
    )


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


def search_page(visitor: Visitor) -> Response:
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
            latest = visitor.run(views.latest, cursor=visitor.asked("cursor"), limit=25, **filters)
    except (InvalidError, NotFoundError, ArchivedError) as error:
        problem = error
    form = {"query": query, "given": given, "types": [*get_args(EpisodeType), *KNOWLEDGE_KINDS]}
    code = problem.status if problem else 200
    return visitor.show("search", code, found=found, latest=latest, problem=problem, signals=_SIGNALS, **form)


_SHOWN = 25
_NEIGHBOURS = 16


def knowledge_page(visitor: Visitor) -> Response:
    kind, status = visitor.asked("kind") or "fact", visitor.asked("status")
    page = visitor.run(
        views.list_knowledge,
        type=kind,
        status=status or ["active", "contested", "scheduled", "superseded"],
        scope=visitor.asked("scope"),
        cursor=visitor.asked("cursor"),
        newest=True,
        limit=_SHOWN,
    )
    return visitor.show(
        "knowledge",
        page=page,
        kind=kind,
        kinds=KNOWLEDGE_KINDS,
        statuses=get_args(KnowledgeStatus),
        axis=time_axis(page.facts, visitor.service.local.now()),
    )


def entity_page(visitor: Visitor) -> Response:
    name, scope = visitor.asked("name"), visitor.asked("scope")
    if name is None:
        return visitor.go("/ui/knowledge")
    found = visitor.run(relations.entity, name=name, scope=scope, limit=15, sample=50)
    facts = visitor.run(knowledge.facts, subject=found.name, scope=found.scope, limit=_SHOWN)
    near = found.neighbours[:_NEIGHBOURS]
    down = 20 + 9 * len(near)
    return visitor.show(
        "entity",
        entity=found,
        facts=facts,
        axis=time_axis(facts.facts, visitor.service.local.now()),
        spokes=charts.orbit(near, 200, down),
        down=down,
    )


def time_axis(facts: Sequence[Fact], now: datetime) -> Axis:
    """From the first period's start until now, and at least a week."""
    ends = (end for fact in facts for period in fact.periods for end in (period.valid_from, period.valid_to) if end)
    return Axis.over([now - timedelta(days=7), now, *ends])


_SHAPES: dict[str, type[Knowledge]] = {"fact": Fact, "competence": Competence, "plan": Plan, "lesson": Lesson}


def record_page(visitor: Visitor) -> Response:
    if RUN_ID.fullmatch(visitor.id):
        return visitor.go(address(visitor.id, "runs"))
    record, curve = visitor.run(memory.get, id=visitor.id), visitor.run(views.salience_curve, id=visitor.id)
    values: dict[str, Any] = {"record": record, "curve": curve, "span": Axis.over(one.at for one in curve.points)}
    if record.type not in KNOWLEDGE_KINDS:
        episode: Episode = record
        return visitor.show("episode", trace=trace_of(episode), **values)
    known = _SHAPES[record.type].model_validate(record.model_dump())
    if isinstance(known, Fact):
        values["axis"] = time_axis([known], visitor.service.local.now())
    if isinstance(known, Plan):
        values["drawn"] = charts.plan(known)
    sources = visitor.run(views.list_sources, id=record.id, cursor=visitor.asked("cursor"), limit=8)
    return visitor.show("learned", known=known, sources=sources, **values)


def forget_page(visitor: Visitor) -> Response:
    return visitor.show("forget", loss=visitor.run(views.forget_preview, id=visitor.id))


_EVENTS = 60


def streams_page(visitor: Visitor) -> Response:
    archived = visitor.asked("archived") is not None
    page = visitor.run(views.list_streams, archived=archived, cursor=visitor.asked("cursor"), limit=20)
    return visitor.show("streams", page=page, archived=archived)


def stream_page(visitor: Visitor) -> Response:
    stream = visitor.run(episodic.get_memory, memory_id=visitor.id)
    if stream.archived:
        return visitor.show("stream", stream=stream)
    page = visitor.run(
        views.latest,
        stream=stream.id,
        event_type=visitor.asked("type"),
        author=visitor.asked("agent"),
        team_id=visitor.asked("team"),
        tags=[tag] if (tag := visitor.asked("tag")) else None,
        cursor=visitor.asked("cursor"),
        limit=_EVENTS,
    )
    events = page.episodes
    version = digest(stream.event_count, [event.id for event in events])
    if visitor.request.headers.get("x-live") == version:
        return Response(status_code=204)
    lanes: dict[str, list[Brief]] = {}
    for event in events:
        lanes.setdefault(event.author or "", []).append(event)
    choices = {
        "type": sorted({event.event_type or event.type for event in events}),
        "agent": sorted(filter(None, lanes)),
        "team": sorted({event.team_id for event in events if event.team_id}),
        "tag": sorted({tag for event in events for tag in event.tags}),
    }
    by_time = visitor.asked("spacing") == "time"
    places, ticks = timeline(events[::-1], by_time) if events else ({}, [])
    drawn = {"lanes": lanes, "places": places, "ticks": ticks, "by_time": by_time}
    return visitor.show("stream", stream=stream, page=page, choices=choices, version=version, **drawn)


_OPENED = 40


def runs_page(visitor: Visitor) -> Response:
    filters = {name: visitor.asked(name) for name in ("agent", "status", "cursor")}
    return visitor.show("runs", page=visitor.run(runs.list_runs, limit=20, **filters), statuses=get_args(RunStatus))


def run_page(visitor: Visitor) -> Response:
    run = visitor.run(runs.get_run, id=visitor.id, cursor=visitor.asked("cursor"), limit=100)
    family, (falls, start, end) = _family(visitor, run), waterfall(run.steps)
    now = visitor.service.local.now()
    ends = {one.id: one.ended_at or (now if one.status == "running" else one.started_at) for _, one in family}
    axis = Axis.over([*(one.started_at for _, one in family), *ends.values()])
    return visitor.show("run", run=run, family=family, ends=ends, axis=axis, falls=falls, start=start, end=end)


def _family(visitor: Visitor, run: RunDetail) -> list[tuple[int, Run]]:
    """The run's parent, the run, and its descendants, each with its depth in the tree."""
    found: dict[str, tuple[int, Run]] = {}
    # A parent may have been pruned before its child.
    with suppress(NotFoundError):
        if run.parent_run_id not in (None, run.id):
            parent = visitor.run(runs.get_run, id=run.parent_run_id, limit=1)
            found[parent.id] = (0, parent)
    waiting: list[tuple[int, Run]] = [(len(found), run)]
    while waiting:
        depth, one = waiting.pop()
        if one.id not in found:
            found[one.id] = (depth, one)
            if len(found) <= _OPENED:
                opened = run if one is run else visitor.run(runs.get_run, id=one.id, limit=1)
                waiting += [(depth + 1, child) for child in reversed(opened.children)]
    return list(found.values())


def tasks_page(visitor: Visitor) -> Response:
    status = visitor.asked("status")
    board = visitor.run(views.board, status=status, cursor=visitor.asked("cursor"), limit=24 if status else 8)
    return visitor.show("tasks", board=board, status=status)
