"""The list of streams, and one stream's live page."""

from starlette.responses import Response

from erstwhile.operations import episodic, views
from erstwhile.text.hashing import digest
from erstwhile.types.search import EpisodeSummary
from erstwhile.web import versions
from erstwhile.web.charts import timeline
from erstwhile.web.request import PageContext
from erstwhile.web.routing import route

_EVENTS_PER_PAGE = 60


@route("/ui/streams")
def streams_page(ctx: PageContext) -> Response:
    archived = ctx.param("archived") is not None
    page = ctx.run(views.list_streams, archived=archived, cursor=ctx.param("cursor"), limit=20)
    return ctx.render("streams", page=page, archived=archived)


@route("/ui/streams/{id:path}")
def stream_page(ctx: PageContext) -> Response:
    stream = ctx.run(episodic.get_memory, memory_id=ctx.id)
    if stream.archived:
        return ctx.render("stream", stream=stream)
    page = ctx.run(
        views.latest,
        stream=stream.id,
        event_type=ctx.param("type"),
        author=ctx.param("agent"),
        scope=ctx.exact_param("scope"),
        team_id=ctx.param("team"),
        tags=[tag] if (tag := ctx.param("tag")) else None,
        cursor=ctx.param("cursor"),
        limit=_EVENTS_PER_PAGE,
    )
    events = page.episodes
    version = digest(stream.event_count, [event.id for event in events])
    if ctx.request.headers.get("x-live") == version:
        return Response(status_code=204)
    # Everyone writes as "user", so where several users meet, each has one lane.
    by_user = len({event.scope for event in events}) > 1 and not (ctx.fixed_scope or ctx.exact_param("scope"))
    lanes: dict[tuple[str, str], list[EpisodeSummary]] = {}
    for event in events:
        lanes.setdefault((event.scope, "") if by_user and event.scope else ("", event.author or ""), []).append(event)
    choices = {
        "type": sorted({event.event_type or event.type for event in events}),
        "agent": sorted({event.author for event in events if event.author}),
        "team": sorted({event.team_id for event in events if event.team_id}),
        "tag": sorted({tag for event in events for tag in event.tags}),
    }
    by_time = ctx.param("spacing") == "time"
    positions, ticks = timeline(events[::-1], by_time) if events else ({}, [])
    layout = {"lanes": lanes, "positions": positions, "ticks": ticks, "by_time": by_time}
    outdated = versions.outdated(ctx, [event.id for event in events])
    return ctx.render("stream", stream=stream, page=page, choices=choices, version=version, outdated=outdated, **layout)
