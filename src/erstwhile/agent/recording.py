"""Replaying a handler against the recorded steps of a run. Nothing is called, written or started."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Sequence
from copy import deepcopy
from typing import Any

from erstwhile.agent.context import Context
from erstwhile.agent.definition import Agent
from erstwhile.agent.journal import fingerprint, stored_request
from erstwhile.agent.schemas import validate_output
from erstwhile.agent.values import as_json, describe_error
from erstwhile.errors import InvalidError, error_of
from erstwhile.text.json_text import compact_json
from erstwhile.text.masking import MASK, mask_json
from erstwhile.types.base import JsonObject
from erstwhile.types.runs import Divergence, Replay, Run, Step

_LOST_REASONS = {
    "forgotten": "its reply held a record that has been forgotten",
    "too_large": "its reply was too large to keep",
}


class _EndOfRecord(BaseException):
    """Not an Exception, so that a handler's `except Exception` doesn't catch it."""


class Recording:
    """Matches a call by its request, not its position, because concurrent calls finish in any order."""

    def __init__(self, run: Run, steps: Sequence[Step]) -> None:
        self.remaining = {step.number: step for step in steps if step.method != "log"}
        self.replayed_count = 0
        self._was_stopped = run.status in ("killed", "cancelled")
        self.divergence: Divergence | None = None
        self.was_masked = MASK in compact_json(run.input)
        self._by_digest: defaultdict[str, deque[Step]] = defaultdict(deque)
        for step in self.remaining.values():
            self._by_digest[step.digest].append(step)

    def log(self, params: JsonObject) -> None:
        """Log lines may differ, as they often hold times."""

    def note_divergence(self, step: Step | None, reason: str, recorded: Any, replayed: Any) -> None:
        if self.was_masked:
            reason += "; the likely cause is that the handler was given a masked value in place of a credential"
        divergence = Divergence(
            step=step.number if step else None,
            reason=reason,
            recorded=recorded,
            replayed=replayed,
            masking=self.was_masked,
        )
        self.divergence = self.divergence or divergence

    async def call(self, method: str, params: JsonObject) -> Any:
        await asyncio.sleep(0)
        matching = self._by_digest[fingerprint(method, params)]
        call = {"method": method, "request": stored_request(method, params)}
        if self._was_stopped and not self.remaining:
            raise _EndOfRecord
        if not matching or self.divergence:
            self._note_unexpected(method, call)
            raise _EndOfRecord
        step = self.remaining.pop(matching.popleft().number)
        if step.status == "unfinished":
            # The handler abandoned this call, or was stopped during it.
            if not self._was_stopped or self.remaining:
                await asyncio.sleep(step.duration_ms / 1000 + 1)
            if not self._was_stopped:
                reason = f"it kept waiting for {method}, which the run abandoned"
                self.note_divergence(step, reason, _recorded_call(step), call)
            raise _EndOfRecord
        if step.lost:
            self.was_masked = False
            self.note_divergence(step, f"{method} can't be answered: {_LOST_REASONS[step.lost]}", None, call)
            raise _EndOfRecord
        self.replayed_count += 1
        self.was_masked |= step.masked
        if step.status == "raised":
            raise error_of({"error": step.reply})
        return deepcopy(step.reply)

    def _note_unexpected(self, method: str, call: JsonObject) -> None:
        steps = list(self.remaining.values())
        step = next((step for step in steps if step.method == method), steps[0] if steps else None)
        if step is None:
            reason = f"it called {method} after the record had ended"
        elif step.method == method:
            reason = f"it called {method} with another request"
        else:
            reason = f"it called {method} where the run called {step.method}"
        self.note_divergence(step, reason, step and _recorded_call(step), call)


def _recorded_call(step: Step) -> JsonObject:
    return {"method": step.method, "request": step.request}


async def replay_run(run: Run, steps: Sequence[Step], agent: Agent) -> Replay:
    if agent.handler is None:
        raise InvalidError("a replay needs an agent with a handler")
    recording = Recording(run, steps)
    setting: JsonObject = {"workspace": {}, "model": None} | run.setting
    ctx = Context(recording, setting | {"run_id": run.id, "parent_run_id": run.parent_run_id, "input": run.input})
    output, error = None, None
    try:
        async with asyncio.timeout(agent.manifest.limits.max_wall_time_seconds):
            output = mask_json(as_json(await agent.handler(ctx, ctx.input), "the output"))
        validate_output(output, agent.manifest.outputs)
    except (Exception, SystemExit, _EndOfRecord, BaseExceptionGroup) as problem:  # noqa: BLE001 - the user's own code
        output, error = None, describe_error(problem)
    if step := next(iter(recording.remaining.values()), None):
        outcome = f"it failed with {error}" if error else "it returned"
        recording.note_divergence(
            step, f"{outcome} where the run called {step.method}", _recorded_call(step), error or output
        )
    elif run.status in ("completed", "failed") and (error is None) != (run.status == "completed"):
        recording.note_divergence(
            None,
            f"it {'failed' if error else 'completed'}, and the run didn't",
            run.error or run.output,
            error or output,
        )
    elif run.status == "completed" and output != run.output:
        recording.note_divergence(None, "it returned another output", run.output, output)
    return Replay(
        run_id=run.id,
        matches=recording.divergence is None,
        steps=recording.replayed_count,
        output=output,
        divergence=recording.divergence,
    )
