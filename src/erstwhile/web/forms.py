"""The forms: signing in and out, and corrections. A correction runs one operation, which checks permissions."""

from contextlib import suppress

from starlette.responses import Response

from erstwhile.errors import NotFoundError, UnauthenticatedError, counted, quoted
from erstwhile.operations import approvals, episodic, experience, knowledge, maintenance, memory
from erstwhile.web.request import PageContext

# Well under the minute after which proxies commonly give up.
_CONSOLIDATION_TIMEOUT = 25


def sign_in_with_key(ctx: PageContext) -> Response:
    return _sign_in(ctx, ctx.form.get("key", "").strip())


def sign_in_with_link(ctx: PageContext) -> Response:
    if ctx.authenticator.accepts_keys:
        # A key in a URL would be left in histories and in the logs of proxies.
        raise UnauthenticatedError("this server takes keys, not links")
    with suppress(UnauthenticatedError):
        ctx.authenticator.authenticate(ctx.session)
        return ctx.redirect("/")
    return _sign_in(ctx, ctx.request.path_params["secret"])


def _sign_in(ctx: PageContext, secret: str) -> Response:
    response = ctx.redirect()
    ctx.set_cookie(response, ctx.authenticator.cookie, ctx.authenticator.sign_in(secret))
    return response


def sign_out(ctx: PageContext) -> Response:
    response = ctx.redirect("/")
    response.delete_cookie(ctx.authenticator.cookie)
    return response


def not_found(ctx: PageContext) -> Response:
    raise NotFoundError("there is no page at this address")


def apply_correction(ctx: PageContext) -> Response:
    action = ctx.request.path_params["action"]
    return ctx.redirect("/" if action == "forget" else None, _run_action(ctx, action))


def _run_action(ctx: PageContext, action: str) -> str:
    """Returns the message to show to the user."""
    id, key = ctx.form.get("id", ""), ctx.state.key
    actor = (key.name or f"key {key.id}") if key and ctx.authenticator.accepts_keys else "web page"
    match action:
        case "approve" | "reject":
            reason = ctx.form.get("reason") or None
            ctx.run(approvals.decide, id=id, approved=action == "approve", actor=actor, reason=reason)
            return "Approved." if action == "approve" else "Rejected."
        case "pin" | "unpin":
            ctx.run(knowledge.pin, id=id, pinned=action == "pin")
            return "Pinned. It won't fade." if action == "pin" else "Unpinned."
        case "helpful" | "harmful":
            ctx.run(experience.feedback, id=id, helpful=action == "helpful")
            return "Marked helpful. It fades later." if action == "helpful" else "Marked harmful. It fades sooner."
        case "retract" | "restore":
            audit = {"rationale": ctx.form.get("rationale"), "actor": actor}
            ctx.run(knowledge.revise, id=id, action=action, **audit)
            return "Retracted. Agents no longer recall it." if action == "retract" else "Restored."
        case "forget":
            erased = ctx.run(memory.forget, id=id)
            learned = f", and {erased.knowledge:,} more learned from that" if erased.knowledge else ""
            return " ".join([f"Forgot {counted(erased.forgotten, 'record')}{learned}.", *erased.notices])
        case "rename":
            ctx.run(episodic.update_title, memory_id=id, title=ctx.form.get("title", ""))
            return "Renamed."
        case "archive":
            ctx.run(episodic.archive_memory, memory_id=id)
            return "Archived. Nothing was deleted."
        case "unarchive":
            ctx.run(episodic.unarchive_memory, memory_id=id)
            return "Unarchived."
        case "retry":
            backlog = ctx.run(maintenance.flush)
            return " ".join([f"Retried. Still waiting: {backlog.pending:,}.", *backlog.notices])
        case "consolidate":
            result = ctx.run(knowledge.consolidate, seconds=_CONSOLIDATION_TIMEOUT)
            counts = [
                counted(result.semantic_extracted, "new fact"),
                counted(result.competence_extracted, "competence"),
                counted(result.plan_graphs_extracted, "plan"),
            ]
            return " ".join([f"Consolidated: {', '.join(counts)}; {result.pruned:,} pruned.", *result.notices])
    raise NotFoundError(f"the action {quoted(action)} is unknown")
