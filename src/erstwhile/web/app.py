"""What every request passes: the session, the rate limit, the check on forms, and the headers that bind a browser."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from urllib.parse import parse_qsl

from anyio import to_thread
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from erstwhile.errors import DeniedError, ErstwhileError, RateLimitedError, TooLargeError, UnauthenticatedError
from erstwhile.server.service import Service
from erstwhile.web.request import Visitor
from erstwhile.web.sessions import Authenticator, secrets_match

View = Callable[[Visitor], Response]

_FORM_BYTES = 64_000
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    # With no-referrer, browsers would send a null Origin with our own forms.
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}


def guarded(app: ASGIApp) -> ASGIApp:
    async def with_headers(scope: Scope, receive: Receive, send: Send) -> None:
        async def sending(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                # What was forgotten must not stay in a browser's cache.
                headers["Cache-Control"] = "no-cache" if "etag" in headers else "no-store"
            await send(message)

        await app(scope, receive, sending)

    return with_headers


@dataclass(frozen=True)
class Site:
    service: Service
    authenticator: Authenticator

    def endpoint(self, view: View, *, public: bool = False) -> Callable[[Request], Awaitable[Response]]:
        async def answer(request: Request) -> Response:
            visitor = Visitor(self.service, self.authenticator, request)
            try:
                if request.method == "POST":
                    visitor.form = await _form(request)
                return await to_thread.run_sync(view if public else lambda _: view(self._admitted(visitor)), visitor)
            except UnauthenticatedError as error:
                back = visitor.form.get("back", "/" if public or request.method == "POST" else visitor.here)
                return visitor.show("sign_in", 401, back=back, problem=str(error) if public else None)
            except ErstwhileError as error:
                return visitor.show("problem", error.status, error=error)

        return answer

    def _admitted(self, visitor: Visitor) -> Visitor:
        visitor.visit.key = key = self.authenticator.authenticate(visitor.session)
        if self.service.rate_limit.wait(key.id, time.monotonic()):
            raise RateLimitedError("this key is making too many requests; try again in a moment")
        if visitor.request.method == "POST" and not secrets_match(visitor.form.get("csrf", ""), visitor.csrf):
            raise DeniedError("this form is not from this session; go back, reload the page and try again")
        return visitor


async def _form(request: Request) -> dict[str, str]:
    # This covers the form for signing in, which comes before there is a session to bind a token to.
    if request.headers.get("sec-fetch-site", "same-origin") not in ("same-origin", "none"):
        raise DeniedError("this form was sent from another site")
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > _FORM_BYTES:
            raise TooLargeError(f"a form may hold {_FORM_BYTES:,} bytes")
    return dict(parse_qsl(body.decode(errors="replace"), keep_blank_values=True))
