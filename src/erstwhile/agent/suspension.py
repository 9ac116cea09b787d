"""Suspending a run until a person decides on its tool calls, and bringing its handler back to that point.

A coroutine can't be stored. A resumed handler starts again, and each call that it made before is answered from the
run's record, so none is executed twice.
"""

import asyncio
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from erstwhile.agent.journal import LOST_REASONS, SUSPEND_STEP, fingerprint, is_call, recorded_reply
from erstwhile.agent.members import OnDelta
from erstwhile.agent.run_state import LiveRun
from erstwhile.agent.values import redacted
from erstwhile.errors import quoted
from erstwhile.filesystem.permissions import Denial
from erstwhile.text.hashing import digest
from erstwhile.text.json_text import compact_json
from erstwhile.text.masking import MASK
from erstwhile.text.private import PLACEHOLDER
from erstwhile.types.base import JsonObject
from erstwhile.types.runs import Approval, RunDetail, Step

_SETTLE_SECONDS = 0.02
_MIN_PATIENCE_SECONDS = 2.0


class ApprovalGate:
    """Holds a run's new calls once one needs approval, and suspends the run when those in progress have ended."""

    def __init__(self, run: LiveRun, saved_state: Callable[[], JsonObject]) -> None:
        self._run = run
        self._saved_state = saved_state
        self._decisions = (
            [approval for approval in run.earlier.approvals if not approval.applied] if run.earlier else []
        )
        self._in_progress = 0
        self._held: list[asyncio.Future[None]] = []
        self._settling: asyncio.Task[None] | None = None

    async def admit(self, gated_call: JsonObject | None) -> None:
        """Returns if the call may go ahead, and raises a Denial if it may not. While the run suspends, it waits."""
        run = self._run
        decision = self._find_decision(gated_call) if gated_call else None
        if gated_call and decision is None:
            if run.parent or run.agent.handler is None:
                kind = "a child run" if run.parent else "a client's run"
                raise Denial(f"{quoted(gated_call['tool'])} requires approval, which {kind} can't ask for", "approval")
            run.requested.append(gated_call)
            self._settling = self._settling or asyncio.create_task(self._suspend_when_idle())
        if self._settling:
            await self.hold()
        if decision:
            self._decisions.remove(decision)
            run.applied.append(decision.id)
            if decision.status != "approved":
                reason = f": {decision.reason}" if decision.reason else ""
                raise Denial(f"a person rejected this call{reason}", "rejected")

    def _find_decision(self, call: JsonObject) -> Approval | None:
        """A decision covers one call, with exactly the arguments that the person saw."""
        wanted = digest(call["tool"], redacted(call["args"]))
        return next((decision for decision in self._decisions if digest(decision.tool, decision.args) == wanted), None)

    async def hold(self) -> NoReturn:
        """Waits until the run's end cancels the call."""
        self._held.append(asyncio.get_running_loop().create_future())
        await self._held[-1]
        raise AssertionError("a held call is only ever cancelled")

    @contextmanager
    def in_progress(self) -> Iterator[None]:
        self._in_progress += 1
        try:
            yield
        finally:
            self._in_progress -= 1

    async def _suspend_when_idle(self) -> None:
        # The first pause lets the other calls of a parallel batch ask for approval too.
        await asyncio.sleep(_SETTLE_SECONDS)
        while self._in_progress or any(child.record is None for child in self._run.children.values()):
            await asyncio.sleep(_SETTLE_SECONDS)
        self.suspend()

    def suspend(self, problem: str = "") -> None:
        run = self._run
        if run.stop_reason is None:
            run.journal.add(SUSPEND_STEP, {}, run.journal.elapsed_ms(), self._saved_state())
            run.stop("suspended", problem and f"it could not be resumed: {problem}")

    def close(self) -> None:
        for waiting in filter(None, [self._settling, *self._held]):
            waiting.cancel()


class CatchUp:
    """Answers a resumed handler's calls from the record, in the order in which they ended.

    No new call is made until the whole record has been matched. If the handler diverges, nothing has happened yet, so
    the run is suspended again.
    """

    def __init__(self, earlier: RunDetail, gate: ApprovalGate) -> None:
        self._gate = gate
        self._remaining = deque(step for step in earlier.steps if is_call(step))
        self._unclaimed: defaultdict[str, deque[Step]] = defaultdict(deque)
        for step in self._remaining:
            self._unclaimed[step.digest].append(step)
        self._logs = Counter(step.digest for step in earlier.steps if step.method == "log")
        self._advanced = asyncio.Event()
        self._patience = _MIN_PATIENCE_SECONDS + _longest_pause(self._remaining)
        given = [earlier.input, *(child.output for child in earlier.children)]
        self._has_masked_values = _is_masked(given) or any(step.masked for step in self._remaining)
        self._defect = _defect(earlier.steps)

    @property
    def problem(self) -> str | None:
        """Why the handler can't be said to have caught up."""
        if self._defect or not self._remaining:
            return self._defect
        step = self._remaining[0]
        return f"the handler did not repeat step {step.number} ({step.method}) with the same request"

    def was_logged(self, params: JsonObject) -> bool:
        self._logs[key := fingerprint("log", params)] -= 1
        return self._logs[key] >= 0

    async def find(self, method: str, params: JsonObject) -> Step | None:
        """The call's recorded step, when its turn has come; or None for a new call, once no step remains."""
        if self.problem is None:
            return None
        matching = self._unclaimed[fingerprint(method, params)]
        step = matching.popleft() if matching else None
        try:
            while not self._defect and self._remaining and self._remaining[0] is not step:
                await asyncio.wait_for(self._advanced.wait(), self._patience)
        except TimeoutError:
            await self._give_up(self.problem or "the handler stalled")
        if self._defect:
            await self._give_up(self._defect)
        if step:
            self._remaining.popleft()
            self._advanced.set()
            self._advanced = asyncio.Event()
        return step

    async def answer(self, step: Step, on_delta: OnDelta | None) -> Any:
        reply = recorded_reply(step, on_delta)
        if step.status == "unfinished":
            # The call may have had its effect, so the handler must abandon it again.
            await asyncio.sleep(step.duration_ms / 1000 + _MIN_PATIENCE_SECONDS)
            await self._give_up(f"the handler kept waiting for step {step.number}, which it had abandoned")
        return reply

    def check_unmasked(self, method: str, params: JsonObject) -> None:
        """Denies a call that would act on a masked value in place of the real one."""
        is_reading = method.startswith(("llm.", "context.")) or params.get("tool") in _TAKE_MASKED_TEXT
        if self._has_masked_values and not is_reading and _is_masked(params):
            raise Denial(
                "this call holds a value that was masked when the run was suspended; get the value again",
                "masked_value",
            )

    async def _give_up(self, problem: str) -> NoReturn:
        self._gate.suspend(problem)
        await self._gate.hold()


_TAKE_MASKED_TEXT = ("memory_add_messages", "memory_brief", "memory_recall")


def _is_masked(value: object) -> bool:
    text = compact_json(value)
    return MASK in text or PLACEHOLDER in text


def _defect(steps: list[Step]) -> str | None:
    """A call that the record can't answer would otherwise be made again."""
    last = next((step.method for step in reversed(steps) if step.method != "log"), None)
    if last != SUSPEND_STEP or steps[-1].number != len(steps):
        return "some of its calls were not recorded"
    lost = next((step for step in steps if step.lost and is_call(step)), None)
    return f"step {lost.number} can't be answered: {LOST_REASONS[lost.lost or '']}" if lost else None


def _longest_pause(steps: deque[Step]) -> float:
    """The most seconds that the handler spent between calls, which it will spend again."""
    longest = latest = 0.0
    for step in sorted(steps, key=lambda step: step.started_ms):
        longest = max(longest, step.started_ms - latest)
        latest = step.started_ms + (0 if step.status == "unfinished" else step.duration_ms)
    return longest / 1000
