"""Signing in and out, and choosing a workspace."""

from urllib.parse import urlencode

from starlette.responses import Response

from erstwhile.errors import UnauthenticatedError
from erstwhile.log.reader import parse_cursor
from erstwhile.web.rendering import url
from erstwhile.web.request import PageContext, workspace_in
from erstwhile.web.routing import route
from erstwhile.web.sessions import LinkAuthenticator

_WORKSPACES_PER_PAGE = 50


def sign_in_page(ctx: PageContext, problem: UnauthenticatedError | None) -> Response:
    wanted = ctx.requested_workspace
    here = ctx.url_with(workspace=wanted, cursor=ctx.exact_param("cursor"))
    back = ctx.form.get("back", "/" if problem or ctx.request.method == "POST" else here)
    keys = ctx.authenticator.keys(ctx.service.local.store, ctx.session) if ctx.authenticator.accepts_keys else []
    return ctx.render("sign_in", 401, back=back, problem=problem and str(problem), wanted=wanted, keys=keys)


@route("/ui/sign-in", "POST", public=True)
def sign_in(ctx: PageContext) -> Response:
    store, back = ctx.service.local.store, ctx.form.get("back", "/")
    cookie, workspace = ctx.authenticator.sign_in(store, ctx.form.get("key", "").strip(), ctx.session)
    if workspace and workspace_in(back) not in (None, workspace):
        back = url("/", workspace=workspace)
    elif workspace and not workspace_in(back) and len(ctx.authenticator.keys(store, cookie)) > 1:
        # A URL that names no workspace would open the visitor's first.
        back += f"{'&' if '?' in back else '?'}{urlencode({'workspace': workspace})}"
    response = ctx.redirect(back)
    ctx.set_cookie(response, ctx.authenticator.cookie, cookie)
    return response


@route("/ui/enter/{secret}", public=True)
def sign_in_with_link(ctx: PageContext) -> Response:
    owner, store = ctx.authenticator, ctx.service.local.store
    if not isinstance(owner, LinkAuthenticator):
        # A key in a URL would be left in histories and in the logs of proxies.
        raise UnauthenticatedError("this server takes keys, not links")
    response = ctx.redirect(url("/", workspace=owner.workspace))
    try:
        owner.authenticate(store, ctx.session, None)
    except UnauthenticatedError:
        ctx.set_cookie(response, owner.cookie, owner.sign_in(store, ctx.request.path_params["secret"], "")[0])
    return response


@route("/ui/sign-out", "POST", writes=False)
def sign_out(ctx: PageContext) -> Response:
    response = ctx.redirect("/")
    response.delete_cookie(ctx.authenticator.cookie)
    return response


@route("/ui/workspaces")
def workspaces_page(ctx: PageContext) -> Response:
    keys = ctx.authenticator.keys(ctx.service.local.store, ctx.session)
    part, start = (ctx.param("q") or "").casefold(), parse_cursor(ctx.param("cursor"))[0]
    found, stop = [key for key in keys if part in key.workspace.casefold()], start + _WORKSPACES_PER_PAGE
    next_cursor = str(stop) if stop < len(found) else None
    return ctx.render("workspaces", keys=found[start:stop], total=len(keys), next_cursor=next_cursor)
