"""The pages of users: the list, and each one's profile, history and conversations, with export and erasure.

A scope is a query parameter, because browsers would take a name such as ".." in a path for a part of the path.
"""

import json
import re
from collections.abc import Iterator
from urllib.parse import quote

from starlette.responses import Response, StreamingResponse

from erstwhile.errors import DeniedError, InvalidError, NotFoundError, counted, quoted
from erstwhile.operations import maintenance, memory, users
from erstwhile.web import versions
from erstwhile.web.rendering import url
from erstwhile.web.request import PageContext
from erstwhile.web.routing import route
from erstwhile.web.submissions import once

_PER_PAGE = 25
_MESSAGES_PER_PAGE = 40
_CONVERSATIONS_PER_PAGE = 15
_MAX_FILE_NAME = 80


def _scope(ctx: PageContext) -> str:
    if (scope := ctx.exact_param("scope") or ctx.fixed_scope) is None:
        raise InvalidError("this address names no user; choose one on the Users page")
    return scope


def _known_scope(ctx: PageContext) -> str:
    """A scoped key's user has pages even before anything is stored."""
    if not (ctx.run(users.user_state, scope=(scope := _scope(ctx))).exists or ctx.fixed_scope):
        raise NotFoundError(f"nothing is stored for the user {quoted(scope)}")
    return scope


@route("/ui/users")
def users_page(ctx: PageContext) -> Response:
    if ctx.fixed_scope:
        return ctx.redirect(url("/ui/user", scope=ctx.fixed_scope))
    name = {"containing": ctx.param("q"), "prefer_exact": not ctx.param("similar")}
    page = ctx.run(users.list_users, **name, cursor=ctx.exact_param("cursor"), limit=_PER_PAGE)
    return ctx.render("users", page=page)


@route("/ui/user")
def profile_page(ctx: PageContext) -> Response:
    page = ctx.run(users.list_statements, scope=_known_scope(ctx), cursor=ctx.param("cursor"), limit=_PER_PAGE)
    return ctx.render("user_profile", scope=_scope(ctx), page=page)


@route("/ui/user/history")
def history_page(ctx: PageContext) -> Response:
    page = ctx.run(
        users.list_statements, scope=_known_scope(ctx), history=True, cursor=ctx.param("cursor"), limit=_PER_PAGE
    )
    return ctx.render("user_history", scope=_scope(ctx), page=page)


@route("/ui/user/conversations")
def conversations_page(ctx: PageContext) -> Response:
    scope, cursor = _known_scope(ctx), ctx.param("cursor")
    page = ctx.run(users.list_conversations, scope=scope, cursor=cursor, limit=_CONVERSATIONS_PER_PAGE)
    return ctx.render("user_conversations", scope=scope, page=page)


@route("/ui/user/conversation")
def conversation_page(ctx: PageContext) -> Response:
    which = {name: ctx.exact_param(name) for name in ("stream", "name", "day", "cursor")}
    page = ctx.run(users.transcript, scope=_known_scope(ctx), limit=_MESSAGES_PER_PAGE, **which)
    outdated = versions.outdated(ctx, [message.id for message in page.messages])
    return ctx.render("user_conversation", scope=_scope(ctx), page=page, outdated=outdated)


@route("/ui/user/export")
def export_user(ctx: PageContext) -> Response:
    """The file that `erstwhile export` writes with a key for this scope."""
    scope = _known_scope(ctx)
    # Read before the response starts, so that an error can still be a page.
    first = ctx.read(maintenance.export, scope)

    def lines() -> Iterator[bytes]:
        page = first
        while True:
            yield "".join(f"{json.dumps(record, ensure_ascii=False)}\n" for record in page.records).encode()
            if page.next_cursor is None:
                return
            page = ctx.read(maintenance.export, scope, cursor=page.next_cursor)

    name = re.sub(r"[^\w@-]+", "-", scope)[:_MAX_FILE_NAME].strip("-") or "user"
    headers = {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(name)}.jsonl"}
    return StreamingResponse(lines(), media_type="application/jsonl", headers=headers)


@route("/ui/user/erase")
def erase_page(ctx: PageContext) -> Response:
    if not ctx.can_write:
        raise DeniedError("erasing needs write permission; this key has read")
    return ctx.render("user_erase", scope=_scope(ctx), holdings=ctx.run(users.holdings, scope=_known_scope(ctx)))


@route("/ui/user/erase", "POST")
def erase_user(ctx: PageContext) -> Response:
    # The scope is in the URL, because a browser changes the line breaks in a form's fields.
    erased = once(ctx, memory.forget, scope=_scope(ctx), confirm=True)
    done = f"Erased the user, with {counted(erased.forgotten, 'episode')} and all that was learned from them."
    return ctx.redirect("/ui/users", " ".join([done, *erased.notices]))
