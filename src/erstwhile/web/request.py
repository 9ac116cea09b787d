"""One request as a page sees it, and how its sender is authenticated."""

import hmac
import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, unquote, urlencode

from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from erstwhile.operations.base import In, Operation, Out
from erstwhile.server.service import Service, Visit
from erstwhile.web.rendering import TEMPLATES
from erstwhile.web.sessions import Authenticator

_NOTE = "erstwhile-note"
_OUR_PAGE = re.compile(r"/(?:(?:\?|ui/)[!-~]*)?")


@dataclass
class Visitor:
    service: Service
    authenticator: Authenticator
    request: Request
    form: dict[str, str] = field(default_factory=dict)

    @property
    def visit(self) -> Visit:
        return Visit.of(self.request.scope)

    @property
    def session(self) -> str:
        return self.request.cookies.get(self.authenticator.cookie, "")

    @property
    def csrf(self) -> str:
        return hmac.digest(self.session.encode(), b"csrf", "sha256").hex()

    @property
    def can_write(self) -> bool:
        return self.visit.key is not None and self.visit.key.permits("write")

    @property
    def id(self) -> str:
        """The record, stream or run that the path names."""
        return str(self.request.path_params["id"])

    @property
    def here(self) -> str:
        return self.link()

    def asked(self, name: str) -> str | None:
        """A value from the URL. A form sends its empty fields too, and those mean nothing."""
        return self.request.query_params.get(name, "").strip() or None

    def link(self, **changes: object) -> str:
        """This page's URL with some values changed. Any change starts again from the first page."""
        kept = dict(self.request.query_params) | ({"cursor": None, **changes} if changes else {})
        query = urlencode({name: value for name, value in kept.items() if value})
        return quote(self.request.scope["path"]) + (f"?{query}" if query else "")

    def run(self, operation: Operation[In, Out], **arguments: object) -> Out:
        """The page is for operators, so it covers every scope unless the visitor filters by one."""
        if "all_scopes" in operation.input.model_fields and arguments.get("scope") is None:
            arguments["all_scopes"] = True
        return self.service.run(self.visit, operation, arguments)

    def show(self, template: str, code: int = 200, /, **values: Any) -> Response:
        # A page that refreshes part of itself must leave the note for the page that a person opens.
        note = "" if "x-live" in self.request.headers else unquote(self.request.cookies.get(_NOTE, ""))
        common = {"visitor": self, "key": self.visit.key, "note": note, "now": self.service.local.now()}
        html = TEMPLATES.get_template(f"{template}.html").render(common | values)
        response = HTMLResponse(html.encode(errors="replace"), code)
        if note:
            response.delete_cookie(_NOTE)
        return response

    def go(self, to: str | None = None, note: str = "") -> Response:
        """Sends the browser to one of our pages, by default the one that the form names, and shows a note there."""
        to = to or self.form.get("back", "/")
        response = RedirectResponse(to if _OUR_PAGE.fullmatch(to) else "/", 303)
        if note:
            self.keep(response, _NOTE, quote(note[:600]), 60)
        return response

    def keep(self, response: Response, name: str, value: str, seconds: int | None = None) -> None:
        # A proxy that ends TLS hides the scheme, but the browser's Origin still has it.
        secure = self.request.url.scheme == "https" or self.request.headers.get("origin", "").startswith("https:")
        # Lax, not Strict, so that a link shared in a chat opens signed in. No GET changes anything.
        response.set_cookie(name, value, seconds, httponly=True, secure=secure, samesite="lax")
