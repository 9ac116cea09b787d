"""Running a handler again on the record of a run. Nothing is called, written or started."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Sequence
from copy import deepcopy
from typing import Any

from erstwhile.agent import manifest
from erstwhile.agent.context import Context
from erstwhile.agent.definition import Agent
from erstwhile.agent.journal import fingerprint, kept_of
from erstwhile.agent.values import as_json, described
from erstwhile.errors import InvalidError, error_of
from erstwhile.text.masking import MASK, mask_json
from erstwhile.text.passages import compact_json
from erstwhile.types.base import JsonObject
from erstwhile.types.runs import Divergence, Replay, Run, Step

_LOST = {"forgotten": "its reply held a record that has been forgotten", "too_large": "its reply was too large to keep"}


class _EndOfRecord(BaseException):
    """Not an Exception, so that a handler's own `except` lets it pass."""


class Recording:
    """A call is known by its request, not its place, since concurrent calls end in any order."""

    def __init__(self, run: Run, steps: Sequence[Step]) -> None:
        self.left = {step.number: step for step in steps if step.method != "log"}
        self.served = 0
        self._was_stopped = run.status in ("killed", "cancelled")
        self.divergence: Divergence | None = None
        self.was_masked = MASK in compact_json(run.input)
        self._by_digest: defaultdict[str, deque[Step]] = defaultdict(deque)
        for step in self.left.values():
            self._by_digest[step.digest].append(step)

    def log(self, params: JsonObject) -> None:
        """Log lines may differ, as they often hold times."""

    def diverge(self, step: Step | None, reason: str, recorded: Any, replayed: Any) -> None:
        if self.was_masked:
            reason += "; the likely cause is that the handler was given a masked value in place of a credential"
        found = Divergence(
            step=step.number if step else None,
            reason=reason,
            recorded=recorded,
            replayed=replayed,
            masking=self.was_masked,
        )
        self.divergence = self.divergence or found

    async def call(self, method: str, params: JsonObject) -> Any:
        await asyncio.sleep(0)
        same, asked = (
            self._by_digest[fingerprint(method, params)],
            {"method": method, "request": kept_of(method, params)},
        )
        if self._was_stopped and not self.left:
            raise _EndOfRecord
        if not same or self.divergence:
            step = next(
                (one for one in self.left.values() if one.method == method), next(iter(self.left.values()), None)
            )
            reason = (
                f"it called {method} after the record had ended"
                if step is None
                else f"it called {method} with another request"
                if step.method == method
                else f"it called {method} where the run called {step.method}"
            )
            self.diverge(step, reason, step and _as_asked(step), asked)
            raise _EndOfRecord
        step = self.left.pop(same.popleft().number)
        if step.status == "unfinished":
            # The handler gave this call up, or was stopped during it.
            if not self._was_stopped or self.left:
                await asyncio.sleep(step.duration_ms / 1000 + 1)
            if not self._was_stopped:
                self.diverge(step, f"it went on waiting for {method}, which the run gave up", _as_asked(step), asked)
            raise _EndOfRecord
        if step.lost:
            self.was_masked = False
            self.diverge(step, f"{method} can't be answered: {_LOST[step.lost]}", None, asked)
            raise _EndOfRecord
        self.served, self.was_masked = self.served + 1, self.was_masked or step.masked
        if step.status == "raised":
            raise error_of({"error": step.reply})
        return deepcopy(step.reply)


def _as_asked(step: Step) -> JsonObject:
    return {"method": step.method, "request": step.request}


async def replay(run: Run, steps: Sequence[Step], agent: Agent) -> Replay:
    if agent.handler is None:
        raise InvalidError("a replay needs an agent with a handler")
    recording = Recording(run, steps)
    setting: JsonObject = {"workspace": {}, "model": None} | run.setting
    ctx = Context(recording, setting | {"run_id": run.id, "parent_run_id": run.parent_run_id, "input": run.input})
    output, error = None, None
    try:
        async with asyncio.timeout(agent.manifest.limits.max_wall_time_seconds):
            output = mask_json(as_json(await agent.handler(ctx, ctx.input), "the output"))
        manifest.check_output(output, agent.manifest.outputs)
    except (Exception, SystemExit, _EndOfRecord, BaseExceptionGroup) as problem:  # noqa: BLE001 - the user's own code
        output, error = None, described(problem)
    if step := next(iter(recording.left.values()), None):
        ending = f"it failed with {error}" if error else "it returned"
        recording.diverge(step, f"{ending} where the run called {step.method}", _as_asked(step), error or output)
    elif run.status in ("completed", "failed") and (error is None) != (run.status == "completed"):
        recording.diverge(
            None,
            f"it {'failed' if error else 'completed'}, and the run didn't",
            run.error or run.output,
            error or output,
        )
    elif run.status == "completed" and output != run.output:
        recording.diverge(None, "it returned another output", run.output, output)
    return Replay(
        run_id=run.id,
        matches=recording.divergence is None,
        steps=recording.served,
        output=output,
        divergence=recording.divergence,
    )
