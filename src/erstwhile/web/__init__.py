"""The web UI. It has no memory logic: whatever it shows or changes goes through an operation."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from urllib.parse import parse_qsl

from anyio import to_thread
from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from erstwhile.errors import DeniedError, ErstwhileError, RateLimitedError, TooLargeError, UnauthenticatedError
from erstwhile.server.service import Service
from erstwhile.types.administration import ApiKey
from erstwhile.web import forms
from erstwhile.web.pages import all_pages
from erstwhile.web.pages.access import sign_in_page
from erstwhile.web.request import MAX_FORM_BYTES, PageContext
from erstwhile.web.routing import View
from erstwhile.web.sessions import Authenticator, KeyAuthenticator, secrets_match

_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    # With no-referrer, browsers would send a null Origin with this site's own forms.
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}


def with_security_headers(app: ASGIApp) -> ASGIApp:
    async def wrapped(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_SECURITY_HEADERS)
                # Forgotten records must not stay in a browser's cache.
                headers["Cache-Control"] = "no-cache" if "etag" in headers else "no-store"
            await send(message)

        await app(scope, receive, send_with_headers)

    return wrapped


@dataclass(frozen=True)
class Site:
    service: Service
    authenticator: Authenticator

    def endpoint(
        self, view: View, *, public: bool = False, writes: bool = True
    ) -> Callable[[Request], Awaitable[Response]]:
        """A POST waits in its workspace's write queue, unless the view is public or never `writes` to the store."""

        async def handle(request: Request) -> Response:
            ctx = PageContext(self.service, self.authenticator, request)
            try:
                if request.method == "POST":
                    ctx.form = await _read_form(request)
                if public:
                    return await to_thread.run_sync(view, ctx)
                key = await to_thread.run_sync(self._authenticate, ctx)
                if request.method != "POST" and ctx.requested_workspace != ctx.exact_param("workspace"):
                    # With the workspace in its URL, each tab keeps its own, and so does a bookmark.
                    return RedirectResponse(
                        ctx.url_with(workspace=key.workspace, cursor=ctx.exact_param("cursor")), 303
                    )
                if request.method == "POST" and writes and ctx.can_write:
                    size = sum(map(len, ctx.form.values()))
                    return await self.service.as_writer(key.workspace, size, partial(view, ctx), is_long=True)
                with self.service.reads:
                    return await to_thread.run_sync(view, ctx)
            except UnauthenticatedError as error:
                return await to_thread.run_sync(sign_in_page, ctx, error if public else None)
            except ErstwhileError as error:
                return ctx.render("error", error.status, error=error)

        return handle

    def _authenticate(self, ctx: PageContext) -> ApiKey:
        visit = self.authenticator.authenticate(self.service.local.store, ctx.session, ctx.requested_workspace)
        ctx.state.key, ctx.csrf = (key := visit.key), visit.csrf
        if self.service.rate_limit.acquire(key.id, time.monotonic()):
            raise RateLimitedError("this key is making too many requests; try again in a moment")
        if ctx.request.method == "POST" and not secrets_match(ctx.form.get("csrf", ""), ctx.csrf):
            raise DeniedError("this form is not from this session; go back, reload the page and try again")
        return key


async def _read_form(request: Request) -> dict[str, str]:
    # This check protects the sign-in form, which has no session and so no CSRF token.
    if request.headers.get("sec-fetch-site", "same-origin") not in ("same-origin", "none"):
        raise DeniedError("this form was sent from another site")
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_FORM_BYTES:
            raise TooLargeError(f"a form may hold {MAX_FORM_BYTES:,} bytes")
    return dict(parse_qsl(body.decode(errors="replace"), keep_blank_values=True))


def create_page(service: Service, authenticator: Authenticator | None = None) -> ASGIApp:
    """The page, which accepts the store's API keys unless another authenticator is given."""
    site = Site(service, authenticator or KeyAuthenticator())
    routes = [
        *(
            Route(page.path, site.endpoint(page.view, public=page.public, writes=page.writes), methods=[page.method])
            for page in all_pages()
        ),
        Route("/ui/do/{action}", site.endpoint(forms.apply_correction), methods=["POST"]),
        *(Route(path, site.endpoint(lambda ctx: ctx.redirect("/"), public=True)) for path in ("/ui", "/ui/")),
        Mount("/ui/static", StaticFiles(packages=[(__name__, "static")])),
        Route("/ui/{rest:path}", site.endpoint(forms.not_found)),
    ]
    return with_security_headers(Starlette(routes=routes))
