"""The forms: signing in and out, and corrections. Each correction runs one operation.

Each form runs one operation, which checks the key's permission.
"""

from contextlib import suppress

from starlette.responses import Response

from erstwhile.errors import NotFoundError, UnauthenticatedError, counted, quoted
from erstwhile.operations import episodic, experience, knowledge, maintenance, memory
from erstwhile.web.request import Visitor


def sign_in_with_key(visitor: Visitor) -> Response:
    return _enter(visitor, visitor.form.get("key", "").strip())


def sign_in_with_link(visitor: Visitor) -> Response:
    if visitor.authenticator.accepts_keys:
        # A key in a URL would be left in histories and in the logs of proxies.
        raise UnauthenticatedError("this server takes keys, not links")
    with suppress(UnauthenticatedError):
        visitor.authenticator.authenticate(visitor.session)
        return visitor.go("/")
    return _enter(visitor, visitor.request.path_params["secret"])


def _enter(visitor: Visitor, secret: str) -> Response:
    response = visitor.go()
    visitor.keep(response, visitor.authenticator.cookie, visitor.authenticator.sign_in(secret))
    return response


def sign_out(visitor: Visitor) -> Response:
    response = visitor.go("/")
    response.delete_cookie(visitor.authenticator.cookie)
    return response


def not_found(visitor: Visitor) -> Response:
    raise NotFoundError("there is no page at this address")


# Well under the minute after which proxies commonly give up.
_CONSOLIDATION_SECONDS = 25


def apply_correction(visitor: Visitor) -> Response:
    action = visitor.request.path_params["action"]
    return visitor.go("/" if action == "forget" else None, _run(visitor, action))


def _run(visitor: Visitor, action: str) -> str:
    """Returns what to tell the person."""
    id, key = visitor.form.get("id", ""), visitor.visit.key
    match action:
        case "pin" | "unpin":
            visitor.run(knowledge.pin, id=id, pinned=action == "pin")
            return "Pinned. It won't fade." if action == "pin" else "Unpinned."
        case "helpful" | "harmful":
            visitor.run(experience.feedback, id=id, helpful=action == "helpful")
            return "Marked helpful. It fades later." if action == "helpful" else "Marked harmful. It fades sooner."
        case "retract" | "restore":
            actor = (key.name or f"key {key.id}") if key and visitor.authenticator.accepts_keys else "web page"
            why = {"rationale": visitor.form.get("rationale"), "actor": actor}
            visitor.run(knowledge.revise, id=id, action=action, **why)
            return "Retracted. Agents no longer recall it." if action == "retract" else "Restored."
        case "forget":
            gone = visitor.run(memory.forget, id=id)
            learned = f", and {gone.knowledge:,} more learned from that" if gone.knowledge else ""
            return " ".join([f"Forgot {counted(gone.forgotten, 'record')}{learned}.", *gone.notices])
        case "rename":
            visitor.run(episodic.update_title, memory_id=id, title=visitor.form.get("title", ""))
            return "Renamed."
        case "archive":
            visitor.run(episodic.archive_memory, memory_id=id)
            return "Archived. Nothing was deleted."
        case "unarchive":
            visitor.run(episodic.unarchive_memory, memory_id=id)
            return "Back in use."
        case "retry":
            left = visitor.run(maintenance.flush)
            return " ".join([f"Retried. Still waiting: {left.pending:,}.", *left.notices])
        case "consolidate":
            done = visitor.run(knowledge.consolidate, seconds=_CONSOLIDATION_SECONDS)
            made = [
                counted(done.semantic_extracted, "new fact"),
                counted(done.competence_extracted, "competence"),
                counted(done.plan_graphs_extracted, "plan"),
            ]
            return " ".join([f"Consolidated: {', '.join(made)}; {done.pruned:,} pruned.", *done.notices])
    raise NotFoundError(f"the action {quoted(action)} is unknown")
