"""What every request passes through: checks of Host, Origin, key, rate and size, then logs and metrics.

Logs and metrics contain no stored text, arguments or keys.
"""

import ipaddress
import json
import logging
import os
import time
import traceback
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import urlsplit

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from erstwhile.errors import DeniedError, ErstwhileError, RateLimitedError, UnavailableError, quoted
from erstwhile.server.service import RequestState, Service, error_response
from erstwhile.store import Store, jobs

# Everything else needs a key, so a new route is closed until it is listed here.
PUBLIC_PATHS = frozenset({"/healthz", "/readyz", "/metrics", "/openapi.json"})


def is_page(path: str) -> bool:
    return path in ("/", "/ui") or path.startswith("/ui/")


class AccessMiddleware:
    def __init__(self, app: ASGIApp, service: Service, page: ASGIApp | None = None) -> None:
        self._app = app
        self._page = page
        self._local = service.local
        self._serving = service.local.config.serving
        self._rate_limit = service.rate_limit
        self._authenticate = service.authenticate

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            # The key arrives in the first frame, because a browser's WebSocket can't set headers.
            try:
                self._check_host_and_origin(Headers(scope=scope).get("host", ""), Headers(scope=scope).get("origin"))
            except DeniedError:
                await send({"type": "websocket.close", "code": 1008})
                return
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        headers, state, retry_after = Headers(scope=scope), RequestState.of(scope), 1
        # The web page has its own sessions, which are not valid on any other route.
        page = self._page if is_page(scope["path"]) else None
        try:
            self._check_host_and_origin(headers.get("host", ""), headers.get("origin"))
            if page is None and scope["path"] not in PUBLIC_PATHS:
                scheme, _, token = headers.get("authorization", "").partition(" ")
                state.token = token.strip() if scheme.lower() == "bearer" else None
                state.key = await self._authenticate(state.token)
                if retry_after := self._rate_limit.acquire(state.key.id, time.monotonic()):
                    raise RateLimitedError(f"this key may make {self._serving.rate_limit:g} requests a second")
                receive = await self._buffer_body(headers, receive)
        except ErstwhileError as error:
            await error_response(error, max(retry_after, 1))(scope, receive, send)
            return
        await (page or self._app)(scope, receive, send)

    def _check_host_and_origin(self, host: str, origin: str | None) -> None:
        """Blocks DNS rebinding and cross-site requests from browsers."""
        try:
            name = urlsplit(f"//{host}").hostname or ""
        except ValueError:
            name = ""
        allowed = ("localhost", self._serving.host, *self._serving.allowed_hosts)
        if not _is_ip_address(name) and not any(fnmatchcase(name, pattern.lower()) for pattern in allowed):
            raise DeniedError(f"the host {quoted(name)} is not in this server's serving.allowed_hosts")
        if origin is not None and origin not in (f"http://{host}", f"https://{host}", *self._serving.allowed_origins):
            raise DeniedError(f"the origin {quoted(origin)} is not in this server's serving.allowed_origins")

    async def _buffer_body(self, headers: Headers, receive: Receive) -> Receive:
        """Reads the body, stopping at the limit, and returns a `receive` that replays it."""
        limits = self._local.config.limits
        limits.check("request_bytes", int(headers.get("content-length", 0)), "the request")
        body = bytearray()
        while True:
            message = await receive()
            body += message.get("body", b"")
            limits.check("request_bytes", len(body), "the request")
            if not message.get("more_body"):
                break
        buffered = [{**message, "body": bytes(body)}]

        async def replay() -> Message:
            return buffered.pop() if buffered else await receive()

        return replay


def _is_ip_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


_logger = logging.getLogger("erstwhile.server")
_ROUTES = PUBLIC_PATHS | {"/mcp", "/v1/events", "/v1/tools"}
# The variable that tells the metrics library where a server's processes add up their counts.
METRICS_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
_BUCKETS = (0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)


def log_event(level: int, name: str, error: BaseException | None = None, /, **fields: object) -> None:
    _logger.log(level, name, exc_info=error, extra={"fields": fields})


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        is_safe = record.name.startswith("erstwhile") or (record.name.startswith("uvicorn") and not record.args)
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            # A library may have put a request's contents in its message, so only the place that logged it is kept.
            "event": record.getMessage() if is_safe else f"{record.name} at {record.funcName}:{record.lineno}",
            **getattr(record, "fields", {}),
        }
        if record.exc_info and (error := record.exc_info[1]):
            frames = traceback.extract_tb(error.__traceback__)
            line["error"] = type(error).__name__
            line["stack"] = [f"{Path(frame.filename).name}:{frame.lineno} {frame.name}" for frame in frames]
        return json.dumps(line)


def configure_logging(level: int = logging.INFO) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("erstwhile").setLevel(level)
    logging.captureWarnings(True)


class Metrics:
    """No label names a workspace, so the metrics reveal nothing about any tenant."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter("erstwhile_requests", "Requests.", ["route", "tool", "status"], registry=registry)
        self.seconds = Histogram(
            "erstwhile_request_seconds", "Time to answer.", ["route", "tool"], registry=registry, buckets=_BUCKETS
        )
        if METRICS_FOLDER in os.environ:
            self._registry = CollectorRegistry()
            MultiProcessCollector(self._registry)  # type: ignore[no-untyped-call]
        self._registry.register(self)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        counts = GaugeMetricFamily("erstwhile_jobs", "Enrichment jobs in the store.", labels=["state"])
        # The request counts matter most when the store is down.
        with suppress(UnavailableError):
            for state, count in zip(("pending", "failed"), jobs.count_everywhere(self._store), strict=True):
                counts.add_metric([state], count)
        yield counts

    def render(self) -> bytes:
        return generate_latest(self._registry)


class ObservabilityMiddleware:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app = app
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        state, started, status = RequestState.of(scope), time.perf_counter(), 0

        async def send_and_record_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, send_and_record_status)
        except Exception as error:  # noqa: BLE001 - the error is logged without its message, which may quote content
            log_event(logging.ERROR, "fault", error)
            if not status:
                internal_error = UnavailableError("the server had an internal error; its log has the details")
                await JSONResponse(internal_error.reply(), 500)(scope, receive, send_and_record_status)
        finally:
            self._record(scope["path"], state, status, time.perf_counter() - started)

    def _record(self, path: str, state: RequestState, status: int, seconds: float) -> None:
        # The client controls the path, so only known routes become labels.
        route = "/v1/tools" if path.startswith("/v1/tools/") else path if path in _ROUTES else "other"
        route = "/ui" if is_page(path) else route
        self._metrics.requests.labels(route, state.tool or "", status).inc()
        if route != "/v1/events":
            self._metrics.seconds.labels(route, state.tool or "").observe(seconds)
        caller = {"workspace": state.key.workspace, "key_id": state.key.id} if state.key else {}
        level = logging.DEBUG if route in PUBLIC_PATHS and status < 400 else logging.INFO
        log_event(level, "request", route=route, tool=state.tool, status=status, ms=round(seconds * 1000, 1), **caller)
