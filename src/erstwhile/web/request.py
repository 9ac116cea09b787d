"""The context that a page's view and template get for one request."""

import hmac
import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, unquote, urlencode

from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from erstwhile.operations.base import In, Operation, Out
from erstwhile.server.service import RequestState, Service
from erstwhile.web.rendering import TEMPLATES
from erstwhile.web.sessions import Authenticator

_FLASH_COOKIE = "erstwhile-note"
_LOCAL_PATH = re.compile(r"/(?:(?:\?|ui/)[!-~]*)?")


@dataclass
class PageContext:
    service: Service
    authenticator: Authenticator
    request: Request
    form: dict[str, str] = field(default_factory=dict)

    @property
    def state(self) -> RequestState:
        return RequestState.of(self.request.scope)

    @property
    def session(self) -> str:
        return self.request.cookies.get(self.authenticator.cookie, "")

    @property
    def csrf(self) -> str:
        return hmac.digest(self.session.encode(), b"csrf", "sha256").hex()

    @property
    def can_write(self) -> bool:
        return self.state.key is not None and self.state.key.permits("write")

    @property
    def fixed_scope(self) -> str | None:
        return self.state.key.scope if self.state.key else None

    @property
    def id(self) -> str:
        """The record, stream or run that the path names."""
        return str(self.request.path_params["id"])

    @property
    def url(self) -> str:
        return self.url_with()

    def param(self, name: str) -> str | None:
        """A query parameter. An empty value counts as absent, because a form also sends its empty fields."""
        return self.request.query_params.get(name, "").strip() or None

    def url_with(self, **changes: object) -> str:
        """This page's URL with some values changed. Any change starts again from the first page."""
        parameters = dict(self.request.query_params) | ({"cursor": None, **changes} if changes else {})
        query = urlencode({name: value for name, value in parameters.items() if value})
        return quote(self.request.scope["path"]) + (f"?{query}" if query else "")

    def run(self, operation: Operation[In, Out], **arguments: object) -> Out:
        """The page covers every scope, unless the key has one or the user filters by one."""
        if "all_scopes" in operation.input.model_fields and arguments.get("scope") is None and not self.fixed_scope:
            arguments["all_scopes"] = True
        return self.service.run(self.state, operation, arguments)

    def render(self, template: str, code: int = 200, /, **values: Any) -> Response:
        # A background refresh must not consume the flash message that is meant for the next page.
        flash = "" if "x-live" in self.request.headers else unquote(self.request.cookies.get(_FLASH_COOKIE, ""))
        common = {"ctx": self, "key": self.state.key, "flash": flash, "now": self.service.local.now()}
        html = TEMPLATES.get_template(f"{template}.html").render(common | values)
        response = HTMLResponse(html.encode(errors="replace"), code)
        if flash:
            response.delete_cookie(_FLASH_COOKIE)
        return response

    def redirect(self, target: str | None = None, flash: str = "") -> Response:
        """Redirects to a local page, by default the form's `back`, and shows a flash message there."""
        target = target or self.form.get("back", "/")
        response = RedirectResponse(target if _LOCAL_PATH.fullmatch(target) else "/", 303)
        if flash:
            self.set_cookie(response, _FLASH_COOKIE, quote(flash[:600]), 60)
        return response

    def set_cookie(self, response: Response, name: str, value: str, max_age: int | None = None) -> None:
        # A proxy that terminates TLS hides the scheme, but the browser's Origin still has it.
        secure = self.request.url.scheme == "https" or self.request.headers.get("origin", "").startswith("https:")
        # Lax, not Strict, so that a link shared in a chat opens signed in. No GET changes anything.
        response.set_cookie(name, value, max_age, httponly=True, secure=secure, samesite="lax")
