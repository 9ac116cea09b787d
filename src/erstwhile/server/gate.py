"""What a request must pass before any route sees it: Host, Origin, key, rate and size."""

import ipaddress
import time
from fnmatch import fnmatchcase
from urllib.parse import urlsplit

from anyio import to_thread
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from erstwhile import access
from erstwhile.errors import DeniedError, ErstwhileError, RateLimitedError, quoted
from erstwhile.server.service import Service, Visit, refusal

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
                visit.key = await to_thread.run_sync(access.authenticate, self._local.store, visit.token)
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
