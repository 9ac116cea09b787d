"""What every request passes through: checks of Host, Origin, key, rate and size, then logs and metrics.

They never hold stored text, arguments or keys.
"""

import ipaddress
import json
import logging
import time
import traceback
from contextlib import suppress
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import urlsplit

from anyio import to_thread
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from erstwhile import auth
from erstwhile.errors import DeniedError, ErstwhileError, RateLimitedError, UnavailableError, quoted
from erstwhile.server.service import Service, Visit, refusal
from erstwhile.store import Store, jobs

_logger = logging.getLogger("erstwhile.server")


def event(level: int, name: str, error: BaseException | None = None, /, **fields: object) -> None:
    _logger.log(level, name, exc_info=error, extra={"fields": fields})


class _JsonLines(logging.Formatter):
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


def configure(level: int = logging.INFO) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("erstwhile").setLevel(level)
    logging.captureWarnings(True)


# Everything else needs a key, so a new route is closed until it is listed here.
PUBLIC_PATHS = frozenset({"/healthz", "/readyz", "/metrics", "/openapi.json"})


def is_page(path: str) -> bool:
    return path in ("/", "/ui") or path.startswith("/ui/")


class Gate:
    def __init__(self, app: ASGIApp, service: Service, page: ASGIApp | None = None) -> None:
        self._app = app
        self._page = page
        self._local = service.local
        self._serving = service.local.config.serving
        self._rate_limit = service.rate_limit

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            # Its key comes in its first frame, since a plain WebSocket can set no header.
            try:
                self._check_place(Headers(scope=scope).get("host", ""), Headers(scope=scope).get("origin"))
            except DeniedError:
                await send({"type": "websocket.close", "code": 1008})
                return
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        headers, visit, wait = Headers(scope=scope), Visit.of(scope), 1
        # The web page asks for a session of its own, which opens no other route.
        page = self._page if is_page(scope["path"]) else None
        try:
            self._check_place(headers.get("host", ""), headers.get("origin"))
            if page is None and scope["path"] not in PUBLIC_PATHS:
                scheme, _, token = headers.get("authorization", "").partition(" ")
                visit.token = token.strip() if scheme.lower() == "bearer" else None
                visit.key = await to_thread.run_sync(auth.authenticate, self._local.store, visit.token)
                if wait := self._rate_limit.wait(visit.key.id, time.monotonic()):
                    raise RateLimitedError(f"this key may make {self._serving.rate_limit:g} requests a second")
                receive = await self._bounded(headers, receive)
        except ErstwhileError as error:
            await refusal(error, max(wait, 1))(scope, receive, send)
            return
        await (page or self._app)(scope, receive, send)

    def _check_place(self, host: str, origin: str | None) -> None:
        """Keeps out web pages: one that rebinds its own name to our address, and one that calls from another site."""
        try:
            name = urlsplit(f"//{host}").hostname or ""
        except ValueError:
            name = ""
        allowed = ("localhost", self._serving.host, *self._serving.allowed_hosts)
        if not _is_address(name) and not any(fnmatchcase(name, pattern.lower()) for pattern in allowed):
            raise DeniedError(f"the host {quoted(name)} is not in this server's serving.allowed_hosts")
        if origin is not None and origin not in (f"http://{host}", f"https://{host}", *self._serving.allowed_origins):
            raise DeniedError(f"the origin {quoted(origin)} is not in this server's serving.allowed_origins")

    async def _bounded(self, headers: Headers, receive: Receive) -> Receive:
        """Reads the body, stopping at the limit, and returns a `receive` that gives it again."""
        limits = self._local.config.limits
        limits.check("request_bytes", int(headers.get("content-length", 0)), "the request")
        body = bytearray()
        while True:
            message = await receive()
            body += message.get("body", b"")
            limits.check("request_bytes", len(body), "the request")
            if not message.get("more_body"):
                break
        waiting = [{**message, "body": bytes(body)}]

        async def again() -> Message:
            return waiting.pop() if waiting else await receive()

        return again


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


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
            event(logging.ERROR, "fault", error)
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
        event(level, "request", route=route, tool=visit.tool, status=status, ms=round(seconds * 1000, 1), **who)
