"""The task board."""

from starlette.responses import Response

from erstwhile.operations import views
from erstwhile.web.request import PageContext
from erstwhile.web.routing import route


@route("/ui/tasks")
def tasks_page(ctx: PageContext) -> Response:
    status, assignee = ctx.param("status"), ctx.param("assignee")
    board = ctx.run(
        views.board, status=status, assignee=assignee, cursor=ctx.param("cursor"), limit=24 if status else 8
    )
    return ctx.render("tasks", board=board, status=status, assignee=assignee)
