"""What a model is told: the preview of a brief, and the view of a coding project."""

import re
from typing import Any, NamedTuple

from markupsafe import Markup
from starlette.responses import Response

from erstwhile.context.brief import CLOSING, OPENING
from erstwhile.integrations.hooks.events import brief_arguments
from erstwhile.operations import memory, profile, projects, users
from erstwhile.operations.session import SHARED_ONLY
from erstwhile.text.hashing import new_id
from erstwhile.text.terms import estimate_tokens
from erstwhile.types.profile import Brief, BriefItem
from erstwhile.web.rendering import TEMPLATES
from erstwhile.web.request import PageContext
from erstwhile.web.routing import route

_STATEMENT_ID = re.compile(r"\bfact_[0-9a-f]+")
_CODE_SPAN = re.compile(r"`([^`\n]+)`")


def _code_spans(text: str) -> Markup:
    """Only these are rendered, because the rest of Markdown would change a command, and a link can't hold a link."""
    parts = _CODE_SPAN.split(text)
    return Markup().join(Markup("<code>{}</code>").format(part) if at % 2 else part for at, part in enumerate(parts))


TEMPLATES.filters["code_spans"] = _code_spans
TEMPLATES.filters["without_ids"] = lambda why: _STATEMENT_ID.sub("an earlier statement", why)
# Likely files and other users' fixes are made for one brief, and have no page.
TEMPLATES.tests["record_id"] = lambda id: not id.startswith(("files_", "pitfall_"))


class Line(NamedTuple):
    text: str
    item: BriefItem


@route("/ui/brief")
def brief_page(ctx: PageContext) -> Response:
    scope, for_hook = ctx.exact_param("scope") or ctx.fixed_scope, ctx.param("for") == "hook"
    # A browser sends each line break as CR LF.
    task = (ctx.exact_param("task") or "").replace("\r\n", "\n")
    if prompt := ctx.param("prompt"):
        task = ctx.read(memory.get, id=prompt).content
    max_tokens = None if for_hook else ctx.param("max_tokens")

    def brief(**arguments: Any) -> Brief:
        return ctx.read(profile.brief, scope=scope, max_tokens=max_tokens, **arguments)

    sent: list[Line] = []
    if for_hook:
        session = {"session_id": new_id("preview"), "prompt": task}
        result = brief(**brief_arguments(session | {"hook_event_name": "SessionStart"}, standing=True) or {})
        if arguments := brief_arguments(session | {"hook_event_name": "UserPromptSubmit"}, standing=False):
            sent, result = _lines(result), brief(**arguments)
    else:
        result = brief(task=task or None)
    # A hook sends no line twice in one session.
    lines = [line for line in _lines(result) if not any(line.text == other.text for other in sent)]
    text = (
        "\n".join([OPENING, *(line.text for line in lines), CLOSING]) if sent and lines else result.text * bool(lines)
    )
    return ctx.render(
        "brief",
        task=task,
        scope=scope,
        for_hook=for_hook,
        text=text,
        tokens=estimate_tokens(text),
        default_tokens=profile.DEFAULT_BRIEF_TOKENS,
        lines=lines,
        sent=sent,
        # The notice about scopes is for a program; the page has a field for that.
        notices=[notice for notice in result.notices if notice != SHARED_ONLY],
        user=ctx.read(users.user_state, scope=scope),
    )


def _lines(brief: Brief) -> list[Line]:
    texts = brief.text.rsplit("\n", len(brief.items) + 1)[1:-1]
    return [Line(text, item) for text, item in zip(texts, brief.items, strict=True)]


@route("/ui/project")
def project_page(ctx: PageContext) -> Response:
    return ctx.render("project", project=ctx.read(projects.project))
