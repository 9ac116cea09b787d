"""The route table. A view joins it with `@route`, in any module of `pages`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from starlette.responses import Response

from erstwhile.web.request import PageContext

View = Callable[[PageContext], Response]
Method = Literal["GET", "POST"]


@dataclass(frozen=True)
class Page:
    path: str
    view: View
    method: Method
    public: bool
    """Whether a visitor reaches it without signing in."""
    writes: bool
    """Whether a POST may write to the store."""


PAGES: list[Page] = []


def route(path: str, method: Method = "GET", *, public: bool = False, writes: bool = True) -> Callable[[View], View]:
    def register(view: View) -> View:
        PAGES.append(Page(path, view, method, public, writes))
        return view

    return register
