"""The pages. Each view runs operations and passes their results to a template."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any, get_args

from starlette.responses import Response

from erstwhile.errors import ArchivedError, InvalidError, NotFoundError
from erstwhile.operations import episodic, knowledge, listings, maintenance, memory, relations, runs, views
from erstwhile.records import registry
from erstwhile.text.hashing import digest
from erstwhile.types.episodes import KNOWLEDGE_KINDS, Episode, EpisodeType
from erstwhile.types.knowledge import Fact, KnowledgeStatus, Plan
from erstwhile.types.runs import RUN_ID, Run, RunDetail, RunStatus
from erstwhile.types.search import EpisodeSummary
from erstwhile.types.traces import trace_of
from erstwhile.web import charts
from erstwhile.web.charts import Axis, timeline, waterfall
from erstwhile.web.rendering import record_url, url
from erstwhile.web.request import PageContext

_RANGES = {"month": 30, "quarter": 90, "year": 365, "all": None}
_OVERVIEW_ROWS = 6
_KNOWLEDGE_PER_PAGE = 25
_EVENTS_PER_PAGE = 60
_MAX_NEIGHBOURS = 16
_MAX_EXPANDED_RUNS = 40
_FILTERS = ("author", "source", "channel", "tags", "scope", "stream", "since", "until")
_SIGNALS = {
    "keywords": "Contains the query's terms",
    "meaning": "Similar in meaning",
    "context": "The turns around it match",
    "author": "The query names its author",
    "time": "Near a date in the query",
    "answer": "Contains the kind of answer asked for",
    "substance": "A substantive statement",
    "exact": "Contains an id or a path from the query",
    "type": "Its type suits the question",
    "conditions": "Meets the conditions in the question",
    "reranker": "The reranker's score",
}


def overview_page(ctx: PageContext) -> Response:
    status = ctx.run(maintenance.status)
    if not (status.episodes or status.knowledge):
        return ctx.render("welcome", status=status)
    requested = ctx.param("range")
    range_name = requested if requested in _RANGES else "month"
    days = ctx.run(views.activity, days=_RANGES[range_name]).days
    if not days and requested is None:
        # Imported history may all be older.
        range_name, days = "all", ctx.run(views.activity).days
    today = ctx.service.local.now().toordinal()
    if length := _RANGES[range_name]:
        first, last = today - length + 1, today
    else:
        ordinals = [today - 29, today, *(day.day.toordinal() for day in days)]
        first, last = min(ordinals), max(ordinals)
    page = ctx.run(listings.list_knowledge, newest=True, limit=_OVERVIEW_ROWS)
    learned = registry.records_in(page)
    return ctx.render(
        "overview",
        status=status,
        kinds=KNOWLEDGE_KINDS,
        range_name=range_name,
        chart=charts.activity_chart(days, first, last),
        learned=sorted(learned, key=lambda record: record.created_at, reverse=True),
    )


def search_page(ctx: PageContext) -> Response:
    """Without a query, lists the latest episodes that match the filters."""
    query, type = ctx.param("q"), ctx.param("type")
    if not query and type in KNOWLEDGE_KINDS:
        return ctx.redirect(url("/ui/knowledge", kind=type, scope=ctx.param("scope")))
    active_filters = {name: value for name in _FILTERS if (value := ctx.param(name))}
    filters: dict[str, object] = {**active_filters, "type": type}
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
    return ctx.render("search", code, results=results, latest=latest, problem=problem, signals=_SIGNALS, **form)


def knowledge_page(ctx: PageContext) -> Response:
    kind, status = ctx.param("kind") or "fact", ctx.param("status")
    page = ctx.run(
        listings.list_knowledge,
        type=kind,
        status=status or [name for name in get_args(KnowledgeStatus) if name != "retracted"],
        scope=ctx.param("scope"),
        cursor=ctx.param("cursor"),
        newest=True,
        limit=_KNOWLEDGE_PER_PAGE,
    )
    return ctx.render(
        "knowledge",
        page=page,
        records=registry.records_in(page),
        kind=kind,
        kinds=KNOWLEDGE_KINDS,
        statuses=get_args(KnowledgeStatus),
        axis=_time_axis(page.facts, ctx.service.local.now()),
    )


def entity_page(ctx: PageContext) -> Response:
    name, scope = ctx.param("name"), ctx.param("scope")
    if name is None:
        return ctx.redirect("/ui/knowledge")
    entity = ctx.run(relations.entity, name=name, scope=scope, limit=15, sample=50)
    facts = ctx.run(knowledge.facts, subject=entity.name, scope=entity.scope, limit=_KNOWLEDGE_PER_PAGE)
    neighbours = entity.neighbours[:_MAX_NEIGHBOURS]
    half_height = 20 + 9 * len(neighbours)
    return ctx.render(
        "entity",
        entity=entity,
        facts=facts,
        axis=_time_axis(facts.facts, ctx.service.local.now()),
        spokes=charts.entity_graph(neighbours, 200, half_height),
        half_height=half_height,
    )


def _time_axis(facts: Sequence[Fact], now: datetime) -> Axis:
    """From the first period's start until now, and at least a week."""
    ends = (end for fact in facts for period in fact.periods for end in (period.valid_from, period.valid_to) if end)
    return Axis.over([now - timedelta(days=7), now, *ends])


def record_page(ctx: PageContext) -> Response:
    if RUN_ID.fullmatch(ctx.id):
        return ctx.redirect(record_url(ctx.id, "runs"))
    record, curve = ctx.run(memory.get, id=ctx.id), ctx.run(views.salience_curve, id=ctx.id)
    values: dict[str, Any] = {"record": record, "curve": curve, "span": Axis.over(point.at for point in curve.points)}
    if record.type not in KNOWLEDGE_KINDS:
        episode: Episode = record
        return ctx.render("episode", trace=trace_of(episode), **values)
    item = registry.kind_of(record.type).model.model_validate(record.model_dump())
    if isinstance(item, Fact):
        values["axis"] = _time_axis([item], ctx.service.local.now())
    if isinstance(item, Plan):
        values["diagram"] = charts.plan_diagram(item)
    sources = ctx.run(listings.list_sources, id=record.id, cursor=ctx.param("cursor"), limit=8)
    return ctx.render("knowledge_record", item=item, sources=sources, **values)


def forget_page(ctx: PageContext) -> Response:
    return ctx.render("forget", preview=ctx.run(views.forget_preview, id=ctx.id))


def streams_page(ctx: PageContext) -> Response:
    archived = ctx.param("archived") is not None
    page = ctx.run(views.list_streams, archived=archived, cursor=ctx.param("cursor"), limit=20)
    return ctx.render("streams", page=page, archived=archived)


def stream_page(ctx: PageContext) -> Response:
    stream = ctx.run(episodic.get_memory, memory_id=ctx.id)
    if stream.archived:
        return ctx.render("stream", stream=stream)
    page = ctx.run(
        views.latest,
        stream=stream.id,
        event_type=ctx.param("type"),
        author=ctx.param("agent"),
        team_id=ctx.param("team"),
        tags=[tag] if (tag := ctx.param("tag")) else None,
        cursor=ctx.param("cursor"),
        limit=_EVENTS_PER_PAGE,
    )
    events = page.episodes
    version = digest(stream.event_count, [event.id for event in events])
    if ctx.request.headers.get("x-live") == version:
        return Response(status_code=204)
    lanes: dict[str, list[EpisodeSummary]] = {}
    for event in events:
        lanes.setdefault(event.author or "", []).append(event)
    choices = {
        "type": sorted({event.event_type or event.type for event in events}),
        "agent": sorted(filter(None, lanes)),
        "team": sorted({event.team_id for event in events if event.team_id}),
        "tag": sorted({tag for event in events for tag in event.tags}),
    }
    by_time = ctx.param("spacing") == "time"
    positions, ticks = timeline(events[::-1], by_time) if events else ({}, [])
    layout = {"lanes": lanes, "positions": positions, "ticks": ticks, "by_time": by_time}
    return ctx.render("stream", stream=stream, page=page, choices=choices, version=version, **layout)


def runs_page(ctx: PageContext) -> Response:
    filters = {name: ctx.param(name) for name in ("agent", "status", "cursor")}
    return ctx.render("runs", page=ctx.run(runs.list_runs, limit=20, **filters), statuses=get_args(RunStatus))


def run_page(ctx: PageContext) -> Response:
    run = ctx.run(runs.get_run, id=ctx.id, cursor=ctx.param("cursor"), limit=100)
    tree, (rows, start, end) = _run_tree(ctx, run), waterfall(run.steps)
    now = ctx.service.local.now()
    ends = {
        member.id: member.ended_at or (now if member.status == "running" else member.started_at) for _, member in tree
    }
    axis = Axis.over([*(member.started_at for _, member in tree), *ends.values()])
    return ctx.render("run", run=run, tree=tree, ends=ends, axis=axis, rows=rows, start=start, end=end)


def _run_tree(ctx: PageContext, run: RunDetail) -> list[tuple[int, Run]]:
    """The run's parent, the run, and its descendants, each with its depth in the tree."""
    members: dict[str, tuple[int, Run]] = {}
    # A parent may have been pruned before its child.
    with suppress(NotFoundError):
        if run.parent_run_id not in (None, run.id):
            parent = ctx.run(runs.get_run, id=run.parent_run_id, limit=1)
            members[parent.id] = (0, parent)
    stack: list[tuple[int, Run]] = [(len(members), run)]
    while stack:
        depth, member = stack.pop()
        if member.id not in members:
            members[member.id] = (depth, member)
            if len(members) <= _MAX_EXPANDED_RUNS:
                detail = run if member is run else ctx.run(runs.get_run, id=member.id, limit=1)
                stack += [(depth + 1, child) for child in reversed(detail.children)]
    return list(members.values())


def tasks_page(ctx: PageContext) -> Response:
    status = ctx.param("status")
    board = ctx.run(views.board, status=status, cursor=ctx.param("cursor"), limit=24 if status else 8)
    return ctx.render("tasks", board=board, status=status)
