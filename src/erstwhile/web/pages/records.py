"""A record's page, and the preview of forgetting it."""

from typing import Any

from starlette.responses import Response

from erstwhile.operations import listings, memory, views
from erstwhile.records import registry
from erstwhile.types.episodes import KNOWLEDGE_KINDS, Episode
from erstwhile.types.knowledge import Fact, Plan
from erstwhile.types.runs import RUN_ID
from erstwhile.types.traces import trace_of
from erstwhile.web import charts
from erstwhile.web.charts import Axis
from erstwhile.web.rendering import record_url
from erstwhile.web.request import PageContext
from erstwhile.web.routing import route


@route("/ui/records/{id:path}")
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
        values["axis"] = charts.validity_axis([item], ctx.service.local.now())
    if isinstance(item, Plan):
        values["diagram"] = charts.plan_diagram(item)
    sources = ctx.run(listings.list_sources, id=record.id, cursor=ctx.param("cursor"), limit=8)
    return ctx.render("knowledge_record", item=item, sources=sources, **values)


@route("/ui/forget/{id:path}")
def forget_page(ctx: PageContext) -> Response:
    return ctx.render("forget", preview=ctx.run(views.forget_preview, id=ctx.id))
