"""What the routes share: the store, rate limits, and running an operation for a key."""

import math
import threading
from dataclasses import dataclass, field

from starlette.responses import JSONResponse
from starlette.types import Scope

from erstwhile.backends.local import Local
from erstwhile.errors import DeniedError, ErstwhileError
from erstwhile.operations.base import In, Operation, Out
from erstwhile.types.administration import ApiKey

_BURST_SECONDS = 10


class RateLimit:
    """A token bucket for each key."""

    def __init__(self, per_second: float) -> None:
        self._rate = per_second
        self._capacity = max(per_second * _BURST_SECONDS, 1)
        self._buckets: dict[str, tuple[float, float]] = {}

    def wait(self, key_id: str, now: float) -> int:
        """0 if the key may make a request now, which is then counted; else the seconds until it may."""
        if not self._rate:
            return 0
        tokens, counted_at = self._buckets.get(key_id, (self._capacity, now))
        tokens = min(self._capacity, tokens + (now - counted_at) * self._rate)
        self._buckets[key_id] = (tokens - 1 if tokens >= 1 else tokens, now)
        return 0 if tokens >= 1 else math.ceil((1 - tokens) / self._rate)


@dataclass
class Visit:
    """What has been learned of one request, for the routes and for its line in the log."""

    token: str | None = field(default=None, repr=False)
    key: ApiKey | None = None
    tool: str | None = None

    @staticmethod
    def of(scope: Scope) -> "Visit":
        visit: Visit = scope.setdefault("erstwhile.visit", Visit())
        return visit


class Service:
    def __init__(self, local: Local) -> None:
        self.local = local
        self.closing = threading.Event()
        self.rate_limit = RateLimit(local.config.serving.rate_limit)

    def admit(self, visit: Visit, operation: Operation[In, Out]) -> ApiKey:
        key = visit.key
        assert key is not None, "the gate lets no request this far without a key"
        visit.tool = operation.name
        if not key.permits(operation.permission):
            raise DeniedError(
                f"{operation.name} needs {operation.permission} permission; this key has {key.permission}"
            )
        return key

    def run(self, visit: Visit, operation: Operation[In, Out], arguments: object) -> Out:
        """The workspace comes from the key and from nowhere else."""
        key = self.admit(visit, operation)
        return self.local.run(key.workspace, operation, arguments, read_only=not key.permits("write"))


def refusal(error: ErstwhileError, retry_after: int = 1) -> JSONResponse:
    retry = {"Retry-After": str(retry_after)}
    headers = {401: {"WWW-Authenticate": "Bearer"}, 429: retry, 503: retry}.get(error.status)
    return JSONResponse(error.reply(), error.status, headers)
