"""A line in the log and a count in the metrics for every request."""

import logging
import time
from contextlib import suppress

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from erstwhile.errors import UnavailableError
from erstwhile.server import logs
from erstwhile.server.gate import PUBLIC_PATHS, is_page
from erstwhile.server.service import Visit
from erstwhile.store import Store, jobs

_ROUTES = PUBLIC_PATHS | {"/mcp", "/v1/events", "/v1/tools"}
_BUCKETS = (0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)


class Metrics:
    """No label names a workspace, so the page tells nothing of any tenant."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter("erstwhile_requests", "Requests.", ["route", "tool", "status"], registry=registry)
        self.seconds = Histogram(
            "erstwhile_request_seconds", "Time to answer.", ["route", "tool"], registry=registry, buckets=_BUCKETS
        )
        self._jobs = Gauge("erstwhile_jobs", "Enrichment jobs in the store.", ["state"], registry=registry)

    def page(self) -> bytes:
        self._jobs.clear()
        # The request counts matter most when the store is down.
        with suppress(UnavailableError):
            for state, count in zip(("pending", "failed"), jobs.count_everywhere(self._store), strict=True):
                self._jobs.labels(state).set(count)
        return generate_latest(self._registry)


class Observer:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app = app
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        visit, started, status = Visit.of(scope), time.perf_counter(), 0

        async def watched(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, watched)
        except Exception as error:  # noqa: BLE001 - any fault is logged without its message, which may quote content
            logs.event(logging.ERROR, "fault", error)
            if not status:
                fault = UnavailableError("the server met a fault; its log has the details")
                await JSONResponse(fault.reply(), 500)(scope, receive, watched)
        finally:
            self._record(scope["path"], visit, status, time.perf_counter() - started)

    def _record(self, path: str, visit: Visit, status: int, seconds: float) -> None:
        # A path is the client's text, so only the routes that we know are named.
        route = "/v1/tools" if path.startswith("/v1/tools/") else path if path in _ROUTES else "other"
        route = "/ui" if is_page(path) else route
        self._metrics.requests.labels(route, visit.tool or "", status).inc()
        if route != "/v1/events":
            self._metrics.seconds.labels(route, visit.tool or "").observe(seconds)
        who = {"workspace": visit.key.workspace, "key_id": visit.key.id} if visit.key else {}
        level = logging.DEBUG if route in PUBLIC_PATHS and status < 400 else logging.INFO
        logs.event(level, "request", route=route, tool=visit.tool, status=status, ms=round(seconds * 1000, 1), **who)
