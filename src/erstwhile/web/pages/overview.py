"""The overview: what the store holds, and its activity."""

from starlette.responses import Response

from erstwhile.operations import journals, listings, maintenance, views
from erstwhile.records import registry
from erstwhile.types.episodes import KNOWLEDGE_KINDS
from erstwhile.web import charts
from erstwhile.web.request import PageContext
from erstwhile.web.routing import route

_RANGES = {"month": 30, "quarter": 90, "year": 365, "all": None}
_OVERVIEW_ROWS = 6
_WAITING_ROWS = 5


@route("/")
def overview_page(ctx: PageContext) -> Response:
    status = ctx.run(maintenance.status)
    waiting = ctx.run(journals.table, waiting=True, limit=_WAITING_ROWS)
    if not (status.episodes or status.knowledge or waiting.runs):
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
        waiting=waiting,
        kinds=KNOWLEDGE_KINDS,
        range_name=range_name,
        chart=charts.activity_chart(days, first, last),
        learned=sorted(learned, key=lambda record: record.created_at, reverse=True),
    )
