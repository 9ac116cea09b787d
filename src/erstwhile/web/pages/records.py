"""A record's page, the form that corrects it, and the preview of forgetting it."""

from contextlib import suppress
from typing import Any
from urllib.parse import quote_plus

from starlette.responses import Response

from erstwhile.errors import ConflictError, DeniedError, ErstwhileError, InvalidError, NotFoundError, TooLargeError
from erstwhile.operations import listings, marks, memory, profile, review, views
from erstwhile.records import registry
from erstwhile.text.hashing import digest
from erstwhile.types.episodes import KNOWLEDGE_KINDS, Episode, EpisodeDetail
from erstwhile.types.knowledge import Fact, Plan
from erstwhile.types.review import Marked
from erstwhile.types.runs import RUN_ID
from erstwhile.types.traces import trace_of
from erstwhile.web import charts, versions
from erstwhile.web.charts import Axis
from erstwhile.web.rendering import record_url
from erstwhile.web.request import MAX_FORM_BYTES, PageContext
from erstwhile.web.routing import route
from erstwhile.web.submissions import once


@route("/ui/records/{id:path}")
def record_page(ctx: PageContext) -> Response:
    if RUN_ID.fullmatch(ctx.id):
        return ctx.redirect(record_url(ctx.id, "runs"))
    record, curve = ctx.run(memory.get, id=ctx.id), ctx.run(views.salience_curve, id=ctx.id)
    span = Axis.over(point.at for point in curve.points)
    values: dict[str, Any] = {"record": record, "curve": curve, "span": span, "marked": _latest_mark(ctx)}
    if record.type not in KNOWLEDGE_KINDS:
        episode: Episode = record
        around = ctx.run(review.surroundings, id=record.id)
        shown = [record.id, *record.sources, *(other.id for other in [*around.before, *around.after, *around.given])]
        outdated = versions.outdated(ctx, shown)
        return ctx.render("episode", trace=trace_of(episode), around=around, outdated=outdated, **values)
    item = registry.kind_of(record.type).model.model_validate(record.model_dump())
    if isinstance(item, Fact):
        values["axis"] = charts.validity_axis([item], ctx.service.local.now())
    if isinstance(item, Plan):
        values["diagram"] = charts.plan_diagram(item)
    sources = ctx.run(listings.list_sources, id=record.id, cursor=ctx.param("cursor"), limit=8)
    outdated = versions.outdated(ctx, [record.id, *(source.id for source in sources.sources)])
    values["predecessors"] = ctx.run(review.predecessors, id=record.id).records if ctx.can_write else []
    return ctx.render("knowledge_record", item=item, sources=sources, outdated=outdated, **values)


def _latest_mark(ctx: PageContext) -> Marked | None:
    """The pin or vote that led to this page."""
    with suppress(NotFoundError):
        if ctx.can_write and (request_id := ctx.param("mark")):
            marked = ctx.run(marks.get_mark, id=ctx.id, request_id=request_id)
            return None if marked.undone else marked
    return None


@route("/ui/correct/{id:path}")
def correct_page(ctx: PageContext) -> Response:
    record = ctx.run(memory.get, id=ctx.id)
    if not ctx.can_write:
        raise DeniedError("this key may only read")
    return _correction_form(ctx, record, record.content, ctx.param("back"))


@route("/ui/correct/{id:path}", "POST")
def correct(ctx: PageContext) -> Response:
    record, back = ctx.run(memory.get, id=ctx.id), ctx.form.get("back")
    # A browser sends every line break as CRLF.
    content = ctx.form.get("content", "").replace("\r\n", "\n")
    # Compared with what the form showed, because a repeated request finds the record already changed.
    if _text_digest(content) == ctx.form.get("original"):
        return ctx.redirect(back or record_url(record.id), "Nothing was changed.")
    try:
        corrected = once(ctx, profile.correct, id=record.id, content=content)
    except (ConflictError, InvalidError, TooLargeError) as error:
        return _correction_form(ctx, record, content, back, error)
    # The old version's own page would show the wrong text again.
    target = back if back and back.partition("?")[0] != record_url(record.id) else record_url(corrected.id)
    return ctx.redirect(target, "Corrected. The old text is no longer recalled, and stays in the history.")


def _correction_form(
    ctx: PageContext, record: EpisodeDetail, content: str, back: str | None, problem: ErstwhileError | None = None
) -> Response:
    fits = len(quote_plus(content.replace("\n", "\r\n"), errors="replace")) < MAX_FORM_BYTES * 0.9
    values: dict[str, Any] = {"record": record, "content": content, "back": back, "problem": problem, "fits": fits}
    values |= {"original": _text_digest(record.content), "outdated": versions.outdated(ctx, [record.id])}
    return ctx.render("correct", problem.status if problem else 200, **values)


def _text_digest(text: str) -> str:
    return digest(text.replace("\r\n", "\n").strip())


@route("/ui/forget/{id:path}")
def forget_page(ctx: PageContext) -> Response:
    preview = ctx.run(views.forget_preview, id=ctx.id)
    shown = [record.id for record in [*preview.episodes, *preview.knowledge, *preview.weakened]]
    return ctx.render("forget", preview=preview, outdated=versions.outdated(ctx, shown))
