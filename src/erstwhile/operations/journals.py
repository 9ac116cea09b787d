"""Reading a run as the web page shows it: opened on the step that failed, and with what its model was sent."""

from pydantic import Field

from erstwhile.log.reader import parse_cursor
from erstwhile.operations.base import operation
from erstwhile.operations.rendering import as_json
from erstwhile.operations.runs import GetRun, get_run
from erstwhile.operations.session import Session
from erstwhile.state import runs as run_records
from erstwhile.state.prompts import PromptReader
from erstwhile.store import Transaction, runs
from erstwhile.text.json_text import compact_json
from erstwhile.traces.run_steps import failure_of
from erstwhile.types.review import Journal, Prompt
from erstwhile.types.runs import Run

# Every call repeats the conversation, so all the prompts of a long run would make a page of many megabytes.
_MAX_PROMPT_CHARACTERS = 300_000


class GetJournal(GetRun):
    step: int | None = Field(None, ge=1, lt=2**31, description="Open on this step.")


@operation("runs_journal", "read", as_json, by_id=True, internal=True)
def journal(session: Session, args: GetJournal) -> Journal:
    """Get a run with a page of its calls, and what each model call was sent. Without a cursor or a step, a run that
    failed opens on its last failed call, or else on its last call."""
    with session.read() as tx:
        run = run_records.with_current_status(run_records.get(tx, args.id))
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
    recorded = [step.number for step in steps if step.prompt is not None]
    return Journal(**vars(detail), after=after, opened=opened, prompts=prompts, recorded_prompts=recorded)


def _failing_step(tx: Transaction, run: Run, limit: int) -> int | None:
    if run.status not in ("failed", "killed"):
        return None
    if run.failed_steps:
        return run.failed_steps[-1]
    # An earlier release didn't list a run's failed steps.
    last = runs.steps_of(tx, run.id, max(runs.last_step(tx, run.id) - limit, 0), limit)
    failed = [step for step in last if failure_of(step)]
    return (failed or last)[-1].number if last else None
