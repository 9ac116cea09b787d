"""The web page. It has no logic of its own: whatever it shows or changes goes through an operation."""

from starlette.applications import Starlette
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from erstwhile.server.service import Service
from erstwhile.web import forms, pages
from erstwhile.web.app import Site, with_security_headers
from erstwhile.web.sessions import Authenticator, KeyAuthenticator

_PAGES = {
    "/": pages.overview_page,
    "/ui/search": pages.search_page,
    "/ui/streams": pages.streams_page,
    "/ui/streams/{id:path}": pages.stream_page,
    "/ui/knowledge": pages.knowledge_page,
    "/ui/entity": pages.entity_page,
    "/ui/records/{id:path}": pages.record_page,
    "/ui/forget/{id:path}": pages.forget_page,
    "/ui/tasks": pages.tasks_page,
    "/ui/runs": pages.runs_page,
    "/ui/runs/{id}": pages.run_page,
}


def create_page(service: Service, authenticator: Authenticator | None = None) -> ASGIApp:
    """The page, which accepts the store's API keys unless another authenticator is given."""
    site = Site(service, authenticator or KeyAuthenticator(service.local.store))
    routes = [
        *(Route(path, site.endpoint(view)) for path, view in _PAGES.items()),
        Route("/ui/do/{action}", site.endpoint(forms.apply_correction), methods=["POST"]),
        Route("/ui/sign-in", site.endpoint(forms.sign_in_with_key, public=True), methods=["POST"]),
        Route("/ui/enter/{secret}", site.endpoint(forms.sign_in_with_link, public=True)),
        Route("/ui/sign-out", site.endpoint(forms.sign_out), methods=["POST"]),
        *(Route(path, site.endpoint(lambda ctx: ctx.redirect("/"), public=True)) for path in ("/ui", "/ui/")),
        Mount("/ui/static", StaticFiles(packages=[(__name__, "static")])),
        Route("/ui/{rest:path}", site.endpoint(forms.not_found)),
    ]
    return with_security_headers(Starlette(routes=routes))
