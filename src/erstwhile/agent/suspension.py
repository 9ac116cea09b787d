"""Suspending a run until a person decides on its tool calls, and bringing its handler back to that point.

A coroutine can't be stored. A resumed handler starts again, and each call that it made before is answered from the
run's record, so none is executed twice. A suspended child suspends its parent, and the top-level run's record has the
approvals of the whole family.
"""

import asyncio
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

from erstwhile.agent.journal import fingerprint, recorded_reply
from erstwhile.agent.members import OnDelta
from erstwhile.agent.run_state import LiveRun
from erstwhile.agent.values import redacted
from erstwhile.errors import quoted
from erstwhile.filesystem.permissions import Denial
from erstwhile.state.suspensions import SUSPEND_STEP, defect, is_call
from erstwhile.text.hashing import digest
from erstwhile.text.json_text import compact_json
from erstwhile.text.masking import MASK
from erstwhile.text.private import PLACEHOLDER
from erstwhile.types.base import JsonObject
from erstwhile.types.runs import Approval, RunDetail, Step

_SETTLE_SECONDS = 0.02
_MIN_PATIENCE_SECONDS = 2.0


class ChildSuspendedError(Exception):
    """A call can't end before the run is resumed, because the child that it waits for is suspended."""

    def __init__(self, id: str) -> None:
        self.id = id


class ApprovalGate:
    """Holds a run's new calls once one needs approval, and suspends the run when those in progress have ended."""

    def __init__(self, run: LiveRun, saved_state: Callable[[], JsonObject]) -> None:
        self._run = run
        self._saved_state = saved_state
        self._child_run_id = run.id if run.parent else None
        approvals = run.root.earlier.approvals if run.root.earlier else []
        self._decisions = [
            call for call in approvals if call.result is None and call.child_run_id == self._child_run_id
        ]
        self._in_progress = 0
        self._problem = ""
        self._is_closed = False
        self._held: list[asyncio.Future[None]] = []
        self._settling: asyncio.Task[None] | None = None

    async def admit(self, gated_call: JsonObject | None) -> Approval | None:
        """Returns when the call may go ahead or has been rejected, with the decision if it needed one."""
        run = self._run
        decision = self._find_decision(gated_call) if gated_call else None
        if gated_call and decision is None:
            if run.root.agent.handler is None:
                raise Denial(
                    f"{quoted(gated_call['tool'])} requires approval, which a client's run can't ask for", "approval"
                )
            self.request([gated_call | {"child_run_id": self._child_run_id}])
        if self._settling or (gated_call and decision is None):
            await self.hold()
        if decision:
            self._decisions.remove(decision)
            run.root.results[decision.id] = "unfinished"
        return decision

    def request(self, calls: Sequence[JsonObject] = (), problem: str | None = None) -> None:
        """Starts to suspend the run, for calls that need approval or because it can't be resumed."""
        self._run.requested += calls
        self._problem = self._problem or problem or ""
        if not (self._settling or self._is_closed):
            self._settling = asyncio.create_task(self._suspend_when_idle())

    def _find_decision(self, call: JsonObject) -> Approval | None:
        """A decision covers one call, with exactly the arguments that the person saw."""
        wanted = digest(call["tool"], redacted(call["args"]))
        return next((decision for decision in self._decisions if digest(decision.tool, decision.args) == wanted), None)

    async def hold(self) -> NoReturn:
        """Waits until the run's end cancels the call."""
        self._held.append(asyncio.get_running_loop().create_future())
        if self._is_closed:
            self._held[-1].cancel()
        await self._held[-1]
        raise AssertionError("a held call is only ever cancelled")

    def wait_for(self, child: asyncio.Task[Any]) -> None:
        """Counts a child as in progress until it has ended or is suspended."""

        def done(_: object) -> None:
            self._in_progress -= 1

        self._in_progress += 1
        child.add_done_callback(done)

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
        while self._in_progress:
            await asyncio.sleep(_SETTLE_SECONDS)
        self.suspend()

    def suspend(self, problem: str = "") -> None:
        run, problem = self._run, self._problem or problem
        if run.stop_reason is None:
            run.journal.add(SUSPEND_STEP, {}, run.journal.elapsed_ms(), self._saved_state())
            run.stop("suspended", problem and f"it could not be resumed: {problem}")

    def close(self) -> None:
        self._is_closed = True
        for waiting in filter(None, [self._settling, *self._held]):
            waiting.cancel()


class CatchUp:
    """Answers a resumed handler's calls from the record, in the order in which they ended.

    No new call is made until the whole record has been matched. If the handler diverges, nothing has happened yet, so
    the run is suspended again.
    """

    def __init__(self, earlier: RunDetail, waiting: Sequence[Step], gate: ApprovalGate) -> None:
        """`waiting` are the calls that waited for a suspended child. They must be repeated too, but have no reply."""
        self._gate = gate
        self._waiting = list(waiting)
        self._remaining = deque([*(step for step in earlier.steps if is_call(step)), *waiting])
        self._unclaimed: defaultdict[str, deque[Step]] = defaultdict(deque)
        for step in sorted(self._remaining, key=lambda step: step.started_ms):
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
        if step in self._waiting:
            return f"the handler did not wait for its child {step.reply} again with the same request ({step.method})"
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
        await self._wait_for_turn(step)
        if step:
            self._remaining.popleft()
            self._advanced.set()
            self._advanced = asyncio.Event()
        if step in self._waiting:
            await self._wait_for_turn(None)
        return step

    async def _wait_for_turn(self, step: Step | None) -> None:
        try:
            while not self._defect and self._remaining and self._remaining[0] is not step:
                await asyncio.wait_for(self._advanced.wait(), self._patience)
        except TimeoutError:
            await self._give_up(self.problem or "the handler stalled")
        if self._defect:
            await self._give_up(self._defect)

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
        self._defect = problem
        self._gate.request(problem=problem)
        await self._gate.hold()


_TAKE_MASKED_TEXT = ("memory_add_messages", "memory_brief", "memory_recall")


def _is_masked(value: object) -> bool:
    text = compact_json(value)
    return MASK in text or PLACEHOLDER in text


def _defect(steps: list[Step]) -> str | None:
    last = next((step.method for step in reversed(steps) if step.method != "log"), None)
    return defect(steps) if last == SUSPEND_STEP else "some of its calls were not recorded"


def _longest_pause(steps: deque[Step]) -> float:
    """The most seconds that the handler spent between calls, which it will spend again."""
    longest = latest = 0.0
    for step in sorted(steps, key=lambda step: step.started_ms):
        longest = max(longest, step.started_ms - latest)
        latest = step.started_ms + (0 if step.status == "unfinished" else step.duration_ms)
    return longest / 1000
