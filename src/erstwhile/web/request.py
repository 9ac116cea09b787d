"""The context that a page's view and template get for one request."""

import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from erstwhile.errors import DeniedError, quoted
from erstwhile.operations.base import In, Operation, Out
from erstwhile.server.service import RequestState, Service
from erstwhile.web.rendering import TEMPLATES
from erstwhile.web.sessions import Authenticator, workspace_of_token

# A correction holds a whole document.
MAX_FORM_BYTES = 1_000_000

_FLASH_COOKIE = "erstwhile-note"
_LOCAL_PATH = re.compile(r"/(?:(?:\?|ui/)[!-~]*)?")


def workspace_in(url: str) -> str | None:
    return dict(parse_qsl(url.partition("?")[2])).get("workspace")


@dataclass
class PageContext:
    service: Service
    authenticator: Authenticator
    request: Request
    form: dict[str, str] = field(default_factory=dict)
    # The token of this page's forms, once the visitor is authenticated.
    csrf: str = ""

    @property
    def state(self) -> RequestState:
        return RequestState.of(self.request.scope)

    @property
    def session(self) -> str:
        return self.request.cookies.get(self.authenticator.cookie, "")

    @property
    def requested_workspace(self) -> str | None:
        """A form names its workspace in its token, and a page in its URL. A link stays in that of its page."""
        if self.request.method == "POST":
            return workspace_of_token(self.form.get("csrf", ""))
        return self.exact_param("workspace") or self._referring_workspace()

    def _referring_workspace(self) -> str | None:
        with suppress(ValueError):
            if (page := urlsplit(self.request.headers.get("referer", ""))).netloc == self.request.url.netloc:
                return workspace_in(page.geturl())
        return None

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

    def exact_param(self, name: str) -> str | None:
        """Like `param`, for a name in which spaces at either end count."""
        value = self.request.query_params.get(name, "")
        return value if value.strip() else None

    def url_with(self, **changes: object) -> str:
        """This page's URL with some values changed. Any change starts again from the first page."""
        parameters = dict(self.request.query_params) | ({"cursor": None, **changes} if changes else {})
        query = urlencode({name: value for name, value in parameters.items() if value})
        return quote(self.request.scope["path"]) + (f"?{query}" if query else "")

    def run(self, operation: Operation[In, Out], **arguments: object) -> Out:
        """The page covers every scope, unless the key has one or the user filters by one."""
        if "all_scopes" in operation.input.model_fields and arguments.get("scope") is None and not self.fixed_scope:
            arguments.setdefault("all_scopes", True)
        return self.service.run(self.state, operation, arguments)

    def read(self, operation: Operation[In, Out], confined_to: str | None = None, /, **arguments: object) -> Out:
        """Runs an operation as a read key would, so that it has no side effects, and optionally as a scoped key."""
        key = self.service.authorize(self.state, operation)
        if key.scope and confined_to not in (None, key.scope):
            raise DeniedError(f"this caller is limited to the scope {quoted(key.scope)}")
        narrowed = key.model_copy(update={"permission": "read", "scope": key.scope or confined_to})
        return self.service.run(replace(self.state, key=narrowed), operation, arguments)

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
