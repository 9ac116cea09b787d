"""What a person can change. Each form runs one operation, which checks the key's permission."""

from starlette.responses import Response

from erstwhile.errors import NotFoundError, counted, quoted
from erstwhile.tools import episodic, experience, learning, maintenance, memory
from erstwhile.web.visitor import Visitor

# Well under the minute after which proxies commonly give up.
_CONSOLIDATION_SECONDS = 25


def make(visitor: Visitor) -> Response:
    action = visitor.request.path_params["action"]
    return visitor.go("/" if action == "forget" else None, _run(visitor, action))


def _run(visitor: Visitor, action: str) -> str:
    """Returns what to tell the person."""
    id, key = visitor.form.get("id", ""), visitor.visit.key
    match action:
        case "pin" | "unpin":
            visitor.run(learning.pin, id=id, pinned=action == "pin")
            return "Pinned. It won't fade." if action == "pin" else "Unpinned."
        case "helpful" | "harmful":
            visitor.run(experience.feedback, id=id, helpful=action == "helpful")
            return "Marked helpful. It fades later." if action == "helpful" else "Marked harmful. It fades sooner."
        case "retract" | "restore":
            actor = (key.name or f"key {key.id}") if key and visitor.door.takes_keys else "web page"
            why = {"rationale": visitor.form.get("rationale"), "actor": actor}
            visitor.run(learning.revise, id=id, action=action, **why)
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
            done = visitor.run(learning.consolidate, seconds=_CONSOLIDATION_SECONDS)
            made = [
                counted(done.semantic_extracted, "new fact"),
                counted(done.competence_extracted, "competence"),
                counted(done.plan_graphs_extracted, "plan"),
            ]
            return " ".join([f"Consolidated: {', '.join(made)}; {done.pruned:,} pruned.", *done.notices])
    raise NotFoundError(f"the action {quoted(action)} is unknown")
