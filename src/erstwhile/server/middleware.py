"""The checks that every request passes: Host, Origin, API key, rate limit and body size."""

import ipaddress
import time
from fnmatch import fnmatchcase
from urllib.parse import urlsplit

from anyio import to_thread
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from erstwhile import auth
from erstwhile.errors import DeniedError, ErstwhileError, RateLimitedError, quoted
from erstwhile.server.service import RequestState, Service, error_response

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
                state.key = await to_thread.run_sync(auth.authenticate, self._local.store, state.token)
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
