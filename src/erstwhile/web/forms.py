"""The buttons that change something. Each runs operations, which check permissions."""

from contextlib import suppress
from typing import get_args

from starlette.responses import Response

from erstwhile.errors import NotFoundError, counted, quoted
from erstwhile.operations import approvals, episodic, knowledge, maintenance, marks, memory, review
from erstwhile.types.review import Mark
from erstwhile.web import versions
from erstwhile.web.rendering import record_url, shorten, url
from erstwhile.web.request import PageContext
from erstwhile.web.submissions import once, request_id

# Well under the minute after which proxies commonly give up.
_CONSOLIDATION_TIMEOUT = 25
# The message travels in a cookie.
_MAX_NAMED = 2


def not_found(ctx: PageContext) -> Response:
    raise NotFoundError("there is no page at this address")


def apply_correction(ctx: PageContext) -> Response:
    action = ctx.request.path_params["action"]
    if action in get_args(Mark):
        return _mark(ctx, action)
    return ctx.redirect("/" if action == "forget" else None, _run_action(ctx, action))


def _mark(ctx: PageContext, mark: str) -> Response:
    """Leads to the record's page, which shows the effect and offers to undo it."""
    id = ctx.form.get("id", "")
    request = request_id(ctx, marks.mark, id=id, mark=mark)
    ctx.run(marks.mark, id=id, mark=mark, request_id=request)
    return ctx.redirect(url(record_url(id), mark=request))


def _run_action(ctx: PageContext, action: str) -> str:
    """Returns the message to show to the user."""
    id, key = ctx.form.get("id", ""), ctx.state.key
    actor = (key.name or f"key {key.id}") if key and ctx.authenticator.accepts_keys else "web page"
    match action:
        case "approve" | "reject":
            reason = ctx.form.get("reason") or None
            run = once(ctx, approvals.decide, id=id, approved=action == "approve", actor=actor, reason=reason)
            return " ".join(["Approved." if action == "approve" else "Rejected.", *run.notices])
        case "undo":
            marked = ctx.run(marks.undo_mark, id=id, request_id=ctx.form.get("mark", ""), actor=actor)
            return "Undone here. The shared server keeps the vote." if marked.shared else "Undone."
        case "retract":
            return _retract(ctx, id, actor)
        case "withhold":
            once(ctx, review.withhold, id=id, actor=actor)
            return "Search now leaves it out of its sources."
        case "restore":
            once(ctx, knowledge.revise, id=id, action=action, actor=actor)
            return "Restored."
        case "forget":
            erased = once(ctx, memory.forget, id=id)
            learned = f", and {erased.knowledge:,} more learned from that" if erased.knowledge else ""
            return " ".join([f"Forgot {counted(erased.forgotten, 'record')}{learned}.", *erased.notices])
        case "rename":
            once(ctx, episodic.update_title, memory_id=id, title=ctx.form.get("title", ""))
            return "Renamed."
        case "archive":
            once(ctx, episodic.archive_memory, memory_id=id)
            return "Archived. Nothing was deleted."
        case "unarchive":
            once(ctx, episodic.unarchive_memory, memory_id=id)
            return "Unarchived."
        case "retry":
            backlog = ctx.run(maintenance.flush)
            return " ".join([f"Retried. Still waiting: {backlog.pending:,}.", *backlog.notices])
        case "consolidate":
            result = once(ctx, knowledge.consolidate, seconds=_CONSOLIDATION_TIMEOUT)
            counts = [
                counted(result.semantic_extracted, "new fact"),
                counted(result.competence_extracted, "competence"),
                counted(result.plan_graphs_extracted, "plan"),
            ]
            return " ".join([f"Consolidated: {', '.join(counts)}; {result.pruned:,} pruned.", *result.notices])
    raise NotFoundError(f"the action {quoted(action)} is unknown")


def _retract(ctx: PageContext, id: str, actor: str) -> str:
    # Only the form still knows them if it is sent a second time.
    earlier = [record.id for record in ctx.run(review.predecessors, id=id).records]
    earlier = earlier or ctx.form.get("predecessors", "").split()
    once(ctx, knowledge.revise, id=id, action="retract", rationale=ctx.form.get("rationale"), actor=actor)
    message = "Retracted. Agents no longer recall it"
    if ctx.form.get("withhold"):
        once(ctx, review.withhold, id=id, actor=actor)
        message += ", and search leaves it out of its sources"
    texts, ended = [], versions.outdated(ctx, earlier)
    for other in earlier[:_MAX_NAMED]:
        with suppress(NotFoundError):
            texts += [] if other in ended else [f"“{shorten(ctx.run(memory.get, id=other).content, 100)}”"]
    if texts and len(earlier) > _MAX_NAMED:
        texts.append(f"{len(earlier) - _MAX_NAMED:,} more")
    return f"{message}. What it replaced holds again: {' and '.join(texts)}" if texts else f"{message}."
