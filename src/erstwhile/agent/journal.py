"""A run's journal of calls, and replaying a run from that journal.

A replay calls, writes and starts nothing.
"""

import asyncio
import threading
import time
from collections import defaultdict, deque
from collections.abc import Sequence
from copy import deepcopy
from itertools import accumulate, pairwise
from typing import Any

from erstwhile.agent.context import Context
from erstwhile.agent.definition import Agent
from erstwhile.agent.members import OnDelta
from erstwhile.agent.values import as_json, describe_error, redacted, status_of, validate_output
from erstwhile.errors import InvalidError, error_of
from erstwhile.state.prompts import MODEL_METHODS, PromptWriter
from erstwhile.state.suspensions import LOST_REASONS, is_call
from erstwhile.text.hashing import digest
from erstwhile.text.json_text import compact_json
from erstwhile.text.masking import MASK
from erstwhile.types.base import MEGABYTE, JsonObject, byte_size
from erstwhile.types.runs import Divergence, Replay, Run, Step

_MAX_REPLY_BYTES = 4 * MEGABYTE
_MAX_REQUEST_BYTES = 64_000
_MAX_DEPTH = 50
_HOLD_SECONDS = 0.2


def fingerprint(method: str, request: JsonObject) -> str:
    """Hashes the masked request, so that a secret which a handler only passes along doesn't break a replay."""
    return digest(method, redacted(request))


def stored_request(method: str, request: JsonObject) -> JsonObject:
    """The request in short. A chat repeats its whole history, which the step's `prompt` holds."""
    stored = dict(request)
    for name in ("messages", "history"):
        if (
            method in ("llm.chat", "llm.stream", "context.assemble")
            and isinstance(messages := stored.get(name), list)
            and len(messages) > 1
        ):
            stored[name] = [f"… {len(messages) - 1} earlier", messages[-1]]
    if isinstance(stored.get("tools"), list):
        stored["tools"] = f"… {len(stored['tools'])} schemas"
    masked: JsonObject = redacted(stored)
    return masked if _fits(masked, _MAX_REQUEST_BYTES) else {"cut": compact_json(masked)[:_MAX_REQUEST_BYTES]}


def _fits(value: Any, max_bytes: int) -> bool:
    level = [value]
    for _ in range(_MAX_DEPTH):
        level = [
            item
            for container in level
            if isinstance(container, dict | list)
            for item in (container.values() if isinstance(container, dict) else container)
        ]
        if not level:
            return byte_size(compact_json(value)) <= max_bytes
    return False


class Journal:
    """Safe to use from the handler's thread and the watcher's."""

    def __init__(self, earlier: Sequence[Step] = ()) -> None:
        """`earlier` are the steps of a resumed run. The time that it spent suspended doesn't count."""
        elapsed_ms = max((step.started_ms + step.duration_ms for step in earlier), default=0)
        self._started = time.monotonic() - elapsed_ms / 1000
        self._lock = threading.Lock()
        self._count = earlier[-1].number if earlier else 0
        self._unsaved: list[Step] = []
        self._prompts = PromptWriter(_fits)

    def elapsed_ms(self) -> float:
        return round((time.monotonic() - self._started) * 1000, 2)

    def add(
        self, method: str, request: JsonObject, started_ms: float, reply: Any, *, status: str | None = None
    ) -> None:
        masked = redacted(reply)
        fits = _fits(masked, _MAX_REPLY_BYTES)
        fields = {
            "request": stored_request(method, request),
            "reply": masked if fits else None,
            "lost": None if fits else "too_large",
        }
        fields |= {
            "digest": fingerprint(method, request),
            "masked": masked != reply,
            "status": status or status_of(reply),
        }
        sent = redacted(request) if method in MODEL_METHODS else {}
        with self._lock:
            self._count += 1
            fields["prompt"] = self._prompts.pack(self._count, sent)
            times = {"started_ms": started_ms, "duration_ms": max(round(self.elapsed_ms() - started_ms, 2), 0)}
            self._unsaved.append(Step.model_validate(fields | times | {"number": self._count, "method": method}))

    def take_unsaved(self) -> list[Step]:
        with self._lock:
            steps, self._unsaved = self._unsaved[:1000], self._unsaved[1000:]
        return steps

    def requeue(self, steps: list[Step]) -> None:
        with self._lock:
            self._unsaved[:0] = steps


def recorded_reply(step: Step, on_delta: OnDelta | None) -> Any:
    """What the call returned or raised. A streamed text is delivered in its original pieces."""
    if step.status == "raised":
        raise error_of({"error": step.reply})
    if on_delta and isinstance(step.reply, dict):
        # Masking may have changed the text's length, so the last piece takes the rest.
        text, starts = step.reply.get("content") or "", [0, *accumulate(step.reply.get("chunks", [])[:-1])]
        for start, end in pairwise([*starts, None]):
            if piece := text[start:end]:
                on_delta(piece)
    return deepcopy(step.reply)


class _EndOfRecord(BaseException):
    """Not an Exception, so that a handler's `except Exception` doesn't catch it."""


class Recording:
    """Matches a call by its request, not its position, because concurrent calls finish in any order."""

    def __init__(self, run: Run, steps: Sequence[Step]) -> None:
        self.remaining = {step.number: step for step in steps if is_call(step)}
        self.replayed_count = 0
        self._was_stopped = run.status in ("killed", "cancelled", "suspended")
        self._may_hold = run.status == "suspended"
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

    async def call(self, method: str, params: JsonObject, on_delta: OnDelta | None = None) -> Any:
        await asyncio.sleep(0)
        matching = self._by_digest[fingerprint(method, params)]
        call = {"method": method, "request": stored_request(method, params)}
        if not matching and self._may_hold:
            # The run may have held this call while it waited for others to end.
            await asyncio.sleep(_HOLD_SECONDS)
        if self._was_stopped and not self.remaining:
            raise _EndOfRecord
        if not matching or self.divergence:
            self._note_unexpected(method, call)
            raise _EndOfRecord
        step = self.remaining.pop(matching.popleft().number)
        if step.status == "unfinished":
            # The handler abandoned this call, or was stopped during it.
            recorded_reply(step, on_delta)
            if not self._was_stopped or self.remaining:
                await asyncio.sleep(step.duration_ms / 1000 + 1)
            if not self._was_stopped:
                reason = f"it kept waiting for {method}, which the run abandoned"
                self.note_divergence(step, reason, _recorded_call(step), call)
            raise _EndOfRecord
        if step.lost:
            self.was_masked = False
            self.note_divergence(step, f"{method} can't be answered: {LOST_REASONS[step.lost]}", None, call)
            raise _EndOfRecord
        self.replayed_count += 1
        self.was_masked |= step.masked
        return recorded_reply(step, on_delta)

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
            output = redacted(as_json(await agent.handler(ctx, ctx.input), "the output"))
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
