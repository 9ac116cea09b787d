"""Reading runs as the web page shows them: with their failed calls, and with what their model was sent."""

from collections import Counter
from collections.abc import Sequence

from pydantic import Field

from erstwhile.log.reader import parse_cursor
from erstwhile.operations.base import operation
from erstwhile.operations.rendering import as_json
from erstwhile.operations.runs import GetRun, ListRuns, get_run, run_page
from erstwhile.operations.session import Session
from erstwhile.records import views
from erstwhile.state import runs as run_records
from erstwhile.state.prompts import PromptReader
from erstwhile.store import Transaction, runs
from erstwhile.text.json_text import compact_json
from erstwhile.traces.run_steps import context_of, failure_of
from erstwhile.types.review import Journal, Prompt, RunTable
from erstwhile.types.runs import Run, Step

# Every call repeats the conversation, so all the prompts of a long run would make a page of many megabytes.
_MAX_PROMPT_CHARACTERS = 300_000
_MAX_DESCENDANTS = 1000
_MAX_DROPPED = 500


class GetRunTable(ListRuns):
    waiting: bool = Field(False, description="Only the runs with a call that waits for a decision.")


class GetJournal(GetRun):
    step: int | None = Field(None, ge=1, lt=2**31, description="Open on this step.")


@operation("runs_table", "read", as_json, internal=True)
def table(session: Session, args: GetRunTable) -> RunTable:
    """List runs, newest first, and count the calls that failed in each one's descendants."""
    with session.read() as tx:
        page = run_page(tx, args, waiting=args.waiting)
        return RunTable(**vars(page), failed_in_children=_failed_in_children(tx, page.runs))


def _failed_in_children(tx: Transaction, listed: Sequence[Run]) -> Counter[str]:
    known = {run.id: run for run in listed}
    parents, room = list(known), _MAX_DESCENDANTS
    while parents and room > 0:
        children = [row.run for row in runs.children_of_any(tx, parents, room) if row.run.scope in tx.scopes.owned]
        parents, room = [child.id for child in children if child.id not in known], room - len(children)
        known |= {child.id: child for child in children}
    counts = Counter[str]()
    for run in (run for run in known.values() if run.failed_steps):
        seen, parent = {run.id}, run.parent_run_id
        while parent in known and parent not in seen:
            counts[parent] += len(run.failed_steps)
            seen.add(parent)
            parent = known[parent].parent_run_id
    return Counter({run.id: counts[run.id] for run in listed if run.id in counts})


@operation("runs_journal", "read", as_json, by_id=True, internal=True)
def journal(session: Session, args: GetJournal) -> Journal:
    """Get a run with a page of its calls, and what each model call was sent. Without a cursor or a step, a run that
    failed opens on its last failed call, or else on its last call."""
    with session.read() as tx:
        run = run_records.with_current_status(tx, run_records.get(tx, args.id))
        opened = args.step or (None if args.cursor else _failing_step(tx, run, args.limit))
    after = (opened - 1) // args.limit * args.limit if opened else parse_cursor(args.cursor)[0]
    detail = get_run.handler(session, args.model_copy(update={"cursor": str(after)}))
    prompts, room = dict[int, Prompt](), _MAX_PROMPT_CHARACTERS
    with session.read() as tx:
        steps = runs.steps_of(tx, run.id, after, args.limit)
        reader = PromptReader(tx, run.id, steps)
        # An erasure hides the steps that name its records at once, and reaches those that quote them only later.
        for step in [] if tx.state.open_erasures else sorted(steps, key=lambda step: step.number != opened):
            if room > 0 and (prompt := reader.read(step)):
                prompts[step.number] = prompt
                room -= len(compact_json([prompt.messages, prompt.options]))
        dropped = _dropped_records(tx, steps)
    recorded = [step.number for step in steps if step.prompt is not None]
    return Journal(
        **vars(detail), after=after, opened=opened, prompts=prompts, recorded_prompts=recorded, dropped=dropped
    )


def _dropped_records(tx: Transaction, steps: Sequence[Step]) -> dict[str, str]:
    contexts = filter(None, map(context_of, steps))
    ids = list({part.id: None for context in contexts for part in context.dropped})[:_MAX_DROPPED]
    return views.previews(tx, ids)


def _failing_step(tx: Transaction, run: Run, limit: int) -> int | None:
    if run.status not in ("failed", "killed"):
        return None
    if run.failed_steps:
        return run.failed_steps[-1]
    # An earlier release didn't list a run's failed steps.
    last = runs.steps_of(tx, run.id, max(runs.last_step(tx, run.id) - limit, 0), limit)
    failed = [step for step in last if failure_of(step)]
    return (failed or last)[-1].number if last else None
