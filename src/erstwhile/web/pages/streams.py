"""Streams, and one stream's timeline with a lane for each agent."""

from starlette.responses import Response

from erstwhile.model.browsing import Brief
from erstwhile.text.hashing import digest
from erstwhile.tools import browsing, episodic
from erstwhile.web.drawing.timeline import timeline
from erstwhile.web.visitor import Visitor

_EVENTS = 60


def listing(visitor: Visitor) -> Response:
    archived = visitor.asked("archived") is not None
    page = visitor.run(browsing.list_streams, archived=archived, cursor=visitor.asked("cursor"), limit=20)
    return visitor.show("streams", page=page, archived=archived)


def show(visitor: Visitor) -> Response:
    stream = visitor.run(episodic.get_memory, memory_id=visitor.id)
    if stream.archived:
        return visitor.show("stream", stream=stream)
    page = visitor.run(
        browsing.latest,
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
