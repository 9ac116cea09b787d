"""Signing in and out."""

from contextlib import suppress

from starlette.responses import Response

from erstwhile.errors import NotFoundError, UnauthenticatedError
from erstwhile.web.visitor import Visitor


def with_key(visitor: Visitor) -> Response:
    return _enter(visitor, visitor.form.get("key", "").strip())


def with_link(visitor: Visitor) -> Response:
    if visitor.door.takes_keys:
        # A key in a URL would be left in histories and in the logs of proxies.
        raise UnauthenticatedError("this server takes keys, not links")
    with suppress(UnauthenticatedError):
        visitor.door.admit(visitor.session)
        return visitor.go("/")
    return _enter(visitor, visitor.request.path_params["secret"])


def _enter(visitor: Visitor, secret: str) -> Response:
    response = visitor.go()
    visitor.keep(response, visitor.door.cookie, visitor.door.enter(secret))
    return response


def out(visitor: Visitor) -> Response:
    response = visitor.go("/")
    response.delete_cookie(visitor.door.cookie)
    return response


def nowhere(visitor: Visitor) -> Response:
    raise NotFoundError("there is no page at this address")
