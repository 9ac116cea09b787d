"""The list of runs, and one run's page."""

from contextlib import suppress
from typing import get_args

from starlette.responses import Response

from erstwhile.context.assembly import MEMORY_KINDS
from erstwhile.errors import NotFoundError
from erstwhile.operations import journals, runs
from erstwhile.state.runs import has_died
from erstwhile.text.hashing import digest
from erstwhile.types.runs import Run, RunDetail, RunStatus
from erstwhile.web import versions
from erstwhile.web.charts import Axis, WaterfallRow, waterfall
from erstwhile.web.request import PageContext
from erstwhile.web.routing import route

_MAX_EXPANDED_RUNS = 40
_MAX_CHILD_FAILURES = 10


@route("/ui/runs")
def runs_page(ctx: PageContext) -> Response:
    filters = {name: ctx.param(name) for name in ("agent", "status", "cursor")}
    scope, waiting = ctx.exact_param("scope"), bool(ctx.param("waiting"))
    page = ctx.run(journals.table, scope=scope, waiting=waiting, limit=20, **filters)
    return ctx.render("runs", page=page, scope=scope, statuses=get_args(RunStatus))


@route("/ui/runs/{id}")
def run_page(ctx: PageContext) -> Response:
    run = ctx.run(journals.journal, id=ctx.id, cursor=ctx.param("cursor"), step=ctx.param("step"), limit=100)
    children = [(child.status, len(child.failed_steps)) for child in run.children]
    version = digest(run.status, len(run.steps), run.next_cursor, len(run.pending), children)
    if ctx.request.headers.get("x-live") == version:
        return Response(status_code=204)
    tree, (rows, start, end) = _run_tree(ctx, run), waterfall(run.steps)
    now = ctx.service.local.now()
    ends = {
        member.id: member.ended_at or (now if member.status == "running" else member.started_at) for _, member in tree
    }
    axis = Axis.over([*(member.started_at for _, member in tree), *ends.values()])
    given = [part.id for row in rows if row.context for part in row.context.included if part.kind in MEMORY_KINDS]
    layout = {"tree": tree, "ends": ends, "axis": axis, "rows": rows, "start": start, "end": end}
    contexts = [row.step.number for row in rows if row.context]
    # The context that the opened call was given.
    opened = max((number for number in contexts if number <= (run.opened or 0)), default=min(contexts, default=None))
    layout |= {"opened_context": opened, "child_failures": _child_failures(ctx, run, tree), "has_died": has_died(run)}
    key, is_decided = ctx.state.key, run.status == "suspended" and not run.pending
    continuation = ctx.service.resumer.notice(key.workspace, run.id) if key and is_decided else None
    outdated = versions.outdated(ctx, given)
    return ctx.render("run", run=run, version=version, continuation=continuation, outdated=outdated, **layout)


def _child_failures(ctx: PageContext, run: Run, tree: list[tuple[int, Run]]) -> list[tuple[Run, WaterfallRow]]:
    """The last failed call of each of the first descendants that have any."""
    failing = [member for _, member in tree if member.failed_steps and member.id not in (run.id, run.parent_run_id)]
    failures = []
    for child in failing[:_MAX_CHILD_FAILURES]:
        steps = ctx.run(runs.get_run, id=child.id, cursor=str(child.failed_steps[-1] - 1), limit=1).steps
        failures += [(child, row) for row in waterfall(steps)[0]]
    return failures


def _run_tree(ctx: PageContext, run: RunDetail) -> list[tuple[int, Run]]:
    """The run's parent, the run, and its descendants, each with its depth in the tree."""
    members: dict[str, tuple[int, Run]] = {}
    # A parent may have been pruned before its child.
    with suppress(NotFoundError):
        if run.parent_run_id not in (None, run.id):
            parent = ctx.run(runs.get_run, id=run.parent_run_id, limit=1)
            members[parent.id] = (0, parent)
    stack: list[tuple[int, Run]] = [(len(members), run)]
    while stack:
        depth, member = stack.pop()
        if member.id not in members:
            members[member.id] = (depth, member)
            if len(members) <= _MAX_EXPANDED_RUNS:
                detail = run if member is run else ctx.run(runs.get_run, id=member.id, limit=1)
                stack += [(depth + 1, child) for child in reversed(detail.children)]
    return list(members.values())
