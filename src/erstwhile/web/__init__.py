"""The web page. It has no logic of its own: whatever it shows or changes goes through an operation."""

from starlette.applications import Starlette
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from erstwhile.server.service import Service
from erstwhile.web import corrections, signing
from erstwhile.web.doors import Door, KeyDoor
from erstwhile.web.pages import knowledge, overview, records, runs, search, streams, tasks
from erstwhile.web.site import Site, guarded

_PAGES = {
    "/": overview.show,
    "/ui/search": search.show,
    "/ui/streams": streams.listing,
    "/ui/streams/{id:path}": streams.show,
    "/ui/knowledge": knowledge.listing,
    "/ui/entity": knowledge.entity,
    "/ui/records/{id:path}": records.show,
    "/ui/forget/{id:path}": records.forget,
    "/ui/tasks": tasks.show,
    "/ui/runs": runs.listing,
    "/ui/runs/{id}": runs.show,
}


def create_page(service: Service, door: Door | None = None) -> ASGIApp:
    """The page, behind the store's keys unless it is given another door."""
    site = Site(service, door or KeyDoor(service.local.store))
    routes = [
        *(Route(path, site.endpoint(view)) for path, view in _PAGES.items()),
        Route("/ui/do/{action}", site.endpoint(corrections.make), methods=["POST"]),
        Route("/ui/sign-in", site.endpoint(signing.with_key, public=True), methods=["POST"]),
        Route("/ui/enter/{secret}", site.endpoint(signing.with_link, public=True)),
        Route("/ui/sign-out", site.endpoint(signing.out), methods=["POST"]),
        *(Route(path, site.endpoint(lambda visitor: visitor.go("/"), public=True)) for path in ("/ui", "/ui/")),
        Mount("/ui/static", StaticFiles(packages=[(__name__, "static")])),
        Route("/ui/{rest:path}", site.endpoint(signing.nowhere)),
    ]
    return guarded(Starlette(routes=routes))
