"""What a suspended run's record must hold for it to be resumed, and ending a run whose record no longer does."""

from collections.abc import Iterable, Iterator
from datetime import datetime

from erstwhile.store import Transaction, runs
from erstwhile.types.runs import Run, Step

# The last step before a suspension. Its reply holds what the runtime needs to continue.
SUSPEND_STEP = "run.suspend"
LOST_REASONS = {
    "forgotten": "its reply held a record that has been forgotten",
    "too_large": "its reply was too large to keep",
}
PARENT_ENDED = "its parent ended"


def is_call(step: Step) -> bool:
    """Whether a handler that is run again must repeat the step."""
    return step.method not in ("log", SUSPEND_STEP)


def defect(steps: Iterable[Step]) -> str | None:
    """Why a whole record can't answer its calls. A call that it can't answer would otherwise be made again."""
    for number, step in enumerate(steps, 1):
        if step.number != number:
            return "some of its calls were not recorded"
        if step.lost and is_call(step):
            return f"step {number} can't be answered: {LOST_REASONS[step.lost]}"
    return None


def obstacle(tx: Transaction, id: str) -> str | None:
    """Why a run that has just been suspended could never be resumed."""
    children: object = None

    def steps() -> Iterator[Step]:
        nonlocal children
        for step in runs.steps_after(tx, id):
            if step.method == SUSPEND_STEP and isinstance(step.reply, dict):
                children = step.reply.get("children")
            yield step

    if problem := defect(steps()):
        return problem
    suspended = {row.run.id for row in runs.children(tx, id) if row.run.status == "suspended"}
    gone = next((child for child in children if child not in suspended), None) if isinstance(children, dict) else None
    return gone and f"its child {gone} can no longer be resumed"


def ancestors(tx: Transaction, run: Run) -> Iterator[runs.Row]:
    """The parent first. A client may have recorded a cycle."""
    seen = {run.id}
    while run.parent_run_id and run.parent_run_id not in seen and (row := runs.find(tx, run.parent_run_id)):
        yield row
        seen.add((run := row.run).id)


def waiting_for(tx: Transaction, ids: Iterable[str]) -> list[Run]:
    """For each of these runs that is suspended, the outermost run that is suspended with it."""
    outermost: dict[str, Run] = {}
    for id in ids:
        if (row := runs.find(tx, id)) and (run := row.run).status == "suspended":
            for ancestor in ancestors(tx, run):
                if ancestor.run.status != "suspended" or ancestor.run.scope not in (None, run.scope):
                    break
                run = ancestor.run
            outermost[run.id] = run
    return list(outermost.values())


def abandon(tx: Transaction, ids: Iterable[str], cause: str, now: datetime) -> None:
    """Ends those of these runs that are suspended, with their families."""
    for run in waiting_for(tx, ids):
        _cancel(tx, run, f"it can no longer be resumed, because {cause}", now)


def cancel_children(tx: Transaction, id: str, now: datetime) -> None:
    """No process has a suspended child, so it is ended with its parent's record."""
    for row in runs.children(tx, id):
        if row.run.status == "suspended":
            _cancel(tx, row.run, PARENT_ENDED, now)


def _cancel(tx: Transaction, run: Run, error: str, now: datetime) -> None:
    runs.change(tx, cancelled(run, error).model_copy(update={"ended_at": now}))
    runs.release(tx, run.id)
    cancel_children(tx, run.id, now)


def cancelled(run: Run, error: str) -> Run:
    approvals = [
        call.model_copy(update={"status": "cancelled"}) if call.status == "pending" else call for call in run.approvals
    ]
    return run.model_copy(update={"status": "cancelled", "error": error, "outcome": "unknown", "approvals": approvals})
