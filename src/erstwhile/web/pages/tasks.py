"""Tickets by status."""

from starlette.responses import Response

from erstwhile.tools import browsing
from erstwhile.web.visitor import Visitor


def show(visitor: Visitor) -> Response:
    status = visitor.asked("status")
    board = visitor.run(browsing.board, status=status, cursor=visitor.asked("cursor"), limit=24 if status else 8)
    return visitor.show("tasks", board=board, status=status)
