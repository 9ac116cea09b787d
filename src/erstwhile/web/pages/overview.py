"""The first page: what happened, what was learned, and what waits."""

from starlette.responses import Response

from erstwhile.tools import browsing, inspecting, maintenance
from erstwhile.web.drawing import activity
from erstwhile.web.visitor import Visitor

_RANGES = {"month": 30, "quarter": 90, "year": 365, "all": None}
_SHOWN = 6


def show(visitor: Visitor) -> Response:
    status = visitor.run(maintenance.status)
    if not (status.episodes or status.knowledge):
        return visitor.show("welcome", status=status)
    asked = visitor.asked("range")
    chosen = asked if asked in _RANGES else "month"
    days = visitor.run(browsing.activity, days=_RANGES[chosen]).days
    if not days and asked is None:
        # Imported history may all be older.
        chosen, days = "all", visitor.run(browsing.activity).days
    today = visitor.service.local.now().toordinal()
    if length := _RANGES[chosen]:
        first, last = today - length + 1, today
    else:
        known = [today - 29, today, *(one.day.toordinal() for one in days)]
        first, last = min(known), max(known)
    page = visitor.run(inspecting.list_knowledge, newest=True, limit=_SHOWN)
    learned = [*page.facts, *page.competences, *page.plans, *page.lessons]
    return visitor.show(
        "overview",
        status=status,
        chosen=chosen,
        chart=activity.chart(days, first, last),
        learned=sorted(learned, key=lambda one: one.created_at, reverse=True),
    )
