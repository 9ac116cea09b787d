"""The items of a brief about calls that needed approval, so that an agent doesn't ask for the same thing twice."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from erstwhile.context.brief import Item
from erstwhile.context.excerpts import shortened
from erstwhile.extraction.readings import key_terms
from erstwhile.state.runs import has_died, with_current_status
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
    found = _items(tx, now, task, standing and tx.scopes.name is not None)
    # Every refund shares a word with a question about one of them.
    return [item for _, item in sorted(found, key=lambda match: -match[0])[:_MAX_ITEMS]]


def _items(tx: Transaction, now: datetime, task: str, with_unanswered: bool) -> Iterator[tuple[int, Item]]:
    """Latest first, each with how well it matches the task."""
    terms, folded = set(key_terms(task)), task.casefold()
    for row in runs.suspended_since(tx, now - _MAX_AGE, _MAX_RUNS):
        if (run := with_current_status(tx, row)).status == "running":
            continue
        is_standing = with_unanswered and run.status != "completed"
        for call in reversed(run.approvals):
            values = [value for _, value in argument_values(call.args)]
            if (shared := terms.intersection(key_terms(" ".join([tool_label(call.tool), *values])))) or is_standing:
                # A short id, such as A-1, has no key term.
                score = len(shared) + sum(len(value) > 2 and value.casefold() in folded for value in values)
                text = f"{call.tool} {shortened(compact_json(call.args), _MAX_CHARACTERS)} {_state(call, run)}."
                at = call.decided_at or call.requested_at
                why = "call that needed approval"
                yield score, Item(call.id, "approval", why, at, "call", text, is_standing, is_strong=True)


def _state(call: Approval, run: Run) -> str:
    """Says only what has happened. Even an approved call may never be made."""
    if call.status == "rejected":
        reason = f" (reason: {compact_json(shortened(call.reason, _MAX_CHARACTERS))})" if call.reason else ""
        return f"was rejected by a person and was not made{reason}"
    if call.status == "pending":
        return "waits for a person's approval"
    if call.status == "cancelled":
        return "was not made: its run ended before anyone decided"
    if call.result == "ok":
        unanswered = "" if run.status == "completed" else ", but its run has not answered"
        return f"was approved and has been made{unanswered}"
    if call.result == "error":
        return "was approved, but the call failed"
    if call.result == "unfinished" or has_died(run):
        return "was approved and may have been made before its run was cut off; check before repeating it"
    if run.status != "suspended":
        return "was approved but was not made: its run ended first"
    cause = "is stuck until a person fixes it" if run.error else "is waiting to continue"
    return f"was approved but has not been made yet: its run {cause}"
