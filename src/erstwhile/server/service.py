"""What the routes share: the store, and running an operation on a key's behalf."""

import threading
from dataclasses import dataclass, field

from starlette.responses import JSONResponse
from starlette.types import Scope

from erstwhile.errors import DeniedError, ErstwhileError
from erstwhile.local import Local
from erstwhile.model.access import ApiKey
from erstwhile.server.rates import RateLimit
from erstwhile.tools.operation import In, Operation, Out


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
        return self.local.run(self.admit(visit, operation).workspace, operation, arguments)


def refusal(error: ErstwhileError, retry_after: int = 1) -> JSONResponse:
    retry = {"Retry-After": str(retry_after)}
    headers = {401: {"WWW-Authenticate": "Bearer"}, 429: retry, 503: retry}.get(error.status)
    return JSONResponse(error.reply(), error.status, headers)
