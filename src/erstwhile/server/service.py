"""What the routes share: the store, rate limits, and running an operation for a key."""

import math
import threading
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from anyio import to_thread
from starlette.responses import JSONResponse
from starlette.types import Scope

from erstwhile import auth
from erstwhile.backends.local import Local
from erstwhile.enrichment.pauses import Activity, yielding_to
from erstwhile.erasure.eraser import ErasureInProgressError
from erstwhile.errors import DeniedError, ErstwhileError
from erstwhile.operations import fixed_scope
from erstwhile.operations.base import In, Operation, Out
from erstwhile.operations.episodic import append_event
from erstwhile.operations.session import Write
from erstwhile.server import appends
from erstwhile.server.groups import Groups
from erstwhile.server.resumer import Resumer
from erstwhile.server.write_queue import WriteQueues
from erstwhile.types.administration import ApiKey, read_key
from erstwhile.types.episodes import Event
from erstwhile.types.runs import DecidedRun

Result = TypeVar("Result")

_BURST_SECONDS = 10
# A workspace's queue holds as many bytes as this many of the largest requests.
_QUEUED_LARGEST = 4
# While reads are in progress, the analysis of a write's text gets a quarter of the time.
_PAUSE_PER_SECOND = 3
# False for work that other writers queue behind.
_may_wait = ContextVar("may_wait", default=True)


class RateLimit:
    """A token bucket for each key."""

    def __init__(self, per_second: float) -> None:
        self._rate = per_second
        self._capacity = max(per_second * _BURST_SECONDS, 1)
        self._buckets: OrderedDict[str, tuple[float, float]] = OrderedDict()

    def acquire(self, key_id: str, now: float) -> int:
        """Takes a token and returns 0, or else returns the seconds until the key has a token."""
        if not self._rate:
            return 0
        tokens, updated_at = self._buckets.pop(key_id, (self._capacity, now))
        # The least recently used bucket comes first. Once it has refilled, it is no different from a new one.
        while self._buckets and (now - next(iter(self._buckets.values()))[1]) * self._rate >= self._capacity:
            self._buckets.popitem(last=False)
        tokens = min(self._capacity, tokens + (now - updated_at) * self._rate)
        self._buckets[key_id] = (tokens - 1 if tokens >= 1 else tokens, now)
        return 0 if tokens >= 1 else math.ceil((1 - tokens) / self._rate)


@dataclass
class RequestState:
    """What is known about one request, for the routes and the access log."""

    token: str | None = field(default=None, repr=False)
    key: ApiKey | None = None
    tool: str | None = None

    @staticmethod
    def of(scope: Scope) -> "RequestState":
        state: RequestState = scope.setdefault("erstwhile.request_state", RequestState())
        return state


class Service:
    def __init__(self, local: Local, home: str | None = None) -> None:
        self.local = local
        self.resumer = Resumer(local, home)
        self.closing = threading.Event()
        self.rate_limit = RateLimit(local.config.serving.rate_limit)
        self._queues = WriteQueues(
            local.config.serving.write_queue, _QUEUED_LARGEST * local.config.limits.request_bytes
        )
        self.reads = Activity()
        self._key_reads = Groups(partial(auth.find_keys, local.store))

    async def authenticate(self, token: str | None) -> ApiKey:
        """The key is read after the request has arrived, so a revocation holds from the next request on."""
        claim = read_key(token or "")
        return auth.verified(token, await self._key_reads.run(*claim) if claim else None)

    async def in_thread(
        self, state: RequestState, operation: Operation[In, Out], size: int, work: Callable[[], Result]
    ) -> Result:
        """Runs a request's work in a thread, if its key permits the operation."""
        return await self.schedule(self.authorize(state, operation).workspace, operation, size, work)

    async def schedule(
        self, workspace: str, operation: Operation[In, Out], size: int, work: Callable[[], Result]
    ) -> Result:
        """Runs a call's work in a thread. A call that may write first waits in its workspace's queue."""
        if operation.permission == "read":
            with self.reads:
                return await to_thread.run_sync(work)
        if not operation.slow and issubclass(operation.input, Write):
            with suppress(ErasureInProgressError):
                return await self.as_writer(workspace, size, work, is_long=False)
        return await self.as_writer(workspace, size, work, is_long=True)

    async def as_writer(self, workspace: str, size: int, work: Callable[[], Result], *, is_long: bool) -> Result:
        """Runs work that may write in a thread, once it has waited in the workspace's queue."""

        def beside_reads() -> Result:
            # The thread has a copy of the context.
            _may_wait.set(is_long)
            with yielding_to(self.reads, per_second=_PAUSE_PER_SECOND):
                return work()

        return await self._queues.run(workspace, size, beside_reads, is_long=is_long)

    async def append_in_group(self, state: RequestState, size: int, call: appends.Call) -> Event | None:
        """Returns None if the append has to be made alone."""
        workspace = self.authorize(state, append_event).workspace
        outcome = await self._queues.append(workspace, size, call) if size <= appends.MAX_BYTES else None
        if isinstance(outcome, ErstwhileError):
            raise outcome
        return outcome

    def authorize(self, state: RequestState, operation: Operation[In, Out]) -> ApiKey:
        key = state.key
        assert key is not None, "the middleware rejects requests without a key"
        state.tool = operation.name
        if not key.permits(operation.permission):
            raise DeniedError(
                f"{operation.name} needs {operation.permission} permission; this key has {key.permission}"
            )
        return key

    def run(self, state: RequestState, operation: Operation[In, Out], arguments: object) -> Out:
        key = self.authorize(state, operation)
        result = self.run_as(key, operation, arguments)
        if isinstance(result, DecidedRun):
            notice = self.resumer.notice(key.workspace, result.id) or "The run has been resumed."
            return result.model_copy(update={"notices": [notice]})
        return result

    def run_as(self, key: ApiKey, operation: Operation[In, Out], arguments: object) -> Out:
        """The caller checks the key's permission. The workspace comes from the key and from nowhere else."""
        read_only, may_wait = not key.permits("write"), _may_wait.get()
        return self.local.run(
            key.workspace, operation, arguments, read_only=read_only, scope=key.scope, key_id=key.id, may_wait=may_wait
        )


def may_call(key: ApiKey | None, operation: Operation[In, Out]) -> bool:
    return key is not None and key.permits(operation.permission) and (not key.scope or fixed_scope.allows(operation))


def error_response(error: ErstwhileError, retry_after: int = 1) -> JSONResponse:
    retry = {"Retry-After": str(retry_after)}
    headers = {401: {"WWW-Authenticate": "Bearer"}, 429: retry, 503: retry}.get(error.status)
    return JSONResponse(error.reply(), error.status, headers)
