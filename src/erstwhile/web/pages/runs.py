"""The runs of agents: their families, their calls, and the contexts that they were given."""

from contextlib import suppress
from typing import get_args

from starlette.responses import Response

from erstwhile.errors import NotFoundError
from erstwhile.model.runs import Run, RunDetail, RunStatus
from erstwhile.tools import runs
from erstwhile.web.drawing.axes import Axis
from erstwhile.web.drawing.waterfall import waterfall
from erstwhile.web.visitor import Visitor

_OPENED = 40


def listing(visitor: Visitor) -> Response:
    filters = {name: visitor.asked(name) for name in ("agent", "status", "cursor")}
    return visitor.show("runs", page=visitor.run(runs.list_runs, limit=20, **filters), statuses=get_args(RunStatus))


def show(visitor: Visitor) -> Response:
    run = visitor.run(runs.get_run, id=visitor.id, cursor=visitor.asked("cursor"), limit=100)
    family, (falls, start, end) = _family(visitor, run), waterfall(run.steps)
    now = visitor.service.local.now()
    ends = {one.id: one.ended_at or (now if one.status == "running" else one.started_at) for _, one in family}
    axis = Axis.over([*(one.started_at for _, one in family), *ends.values()])
    return visitor.show("run", run=run, family=family, ends=ends, axis=axis, falls=falls, start=start, end=end)


def _family(visitor: Visitor, run: RunDetail) -> list[tuple[int, Run]]:
    """The run's parent, the run, and its descendants, each with its depth in the tree."""
    found: dict[str, tuple[int, Run]] = {}
    # A parent may have been pruned before its child.
    with suppress(NotFoundError):
        if run.parent_run_id not in (None, run.id):
            parent = visitor.run(runs.get_run, id=run.parent_run_id, limit=1)
            found[parent.id] = (0, parent)
    waiting: list[tuple[int, Run]] = [(len(found), run)]
    while waiting:
        depth, one = waiting.pop()
        if one.id not in found:
            found[one.id] = (depth, one)
            if len(found) <= _OPENED:
                opened = run if one is run else visitor.run(runs.get_run, id=one.id, limit=1)
                waiting += [(depth + 1, child) for child in reversed(opened.children)]
    return list(found.values())
