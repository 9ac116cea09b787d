"""The items of a brief about calls that needed approval, so that an agent doesn't ask for the same thing twice."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import islice

from erstwhile.context.brief import Item
from erstwhile.context.excerpts import shortened
from erstwhile.extraction.readings import key_terms
from erstwhile.state.runs import with_current_status
from erstwhile.store import Transaction, runs
from erstwhile.text.json_text import compact_json
from erstwhile.traces.results import argument_values, tool_label
from erstwhile.types.runs import Approval, Run

_MAX_AGE = timedelta(days=30)
_MAX_RUNS = 10
_MAX_ITEMS = 3
_MAX_CHARACTERS = 200


def approved_call_items(tx: Transaction, now: datetime, task: str, *, standing: bool) -> list[Item]:
    """Those that the task mentions. A user also gets those of their runs that never answered, whatever the task."""
    if tx.scopes.is_all:
        return []
    return list(islice(_items(tx, now, set(key_terms(task)), standing and tx.scopes.name is not None), _MAX_ITEMS))


def _items(tx: Transaction, now: datetime, terms: set[str], with_unanswered: bool) -> Iterator[Item]:
    for row in runs.suspended_since(tx, now - _MAX_AGE, _MAX_RUNS):
        run = with_current_status(row)
        is_standing = with_unanswered and run.status != "completed"
        for call in reversed(run.approvals):
            words = " ".join([tool_label(call.tool), *(value for _, value in argument_values(call.args))])
            state = _state(call, run, has_died=run.status != row.run.status)
            if state and (is_standing or terms.intersection(key_terms(words))):
                text = f"{call.tool} {shortened(compact_json(call.args), _MAX_CHARACTERS)} {state}."
                at = call.decided_at or call.requested_at
                yield Item(
                    call.id, "approval", "call that needed approval", at, "call", text, is_standing, is_strong=True
                )


def _state(call: Approval, run: Run, *, has_died: bool) -> str | None:
    """None if the call has had no effect and will have none, or if its own run is still at work."""
    if run.status == "running" or call.status == "rejected" or call.result == "error":
        return None
    if call.result == "ok":
        return "was approved and has been made" + (
            "" if run.status == "completed" else ", but its run has not answered"
        )
    if run.status == "suspended":
        return "waits for a person's approval" if call.status == "pending" else "was approved and will be made"
    if call.result == "unfinished" or has_died:
        return "was approved and may have been made before its run was cut off; check before repeating it"
    return None
