"""Commands that show tasks, entities and related episodes."""

from typing import Annotated

import typer

from erstwhile.cli.app import AsJson, Target, command, show_reply
from erstwhile.cli.options import AllScopes, Scope, Types

_PANEL = "Remember and recall"


@command("tasks", _PANEL)
def tasks(
    target: Target,
    status: Annotated[list[str] | None, typer.Option(help="Such as in_progress or blocked. Repeatable.")] = None,
    assignee: Annotated[str | None, typer.Option(help="Who has it now.")] = None,
    scope: Scope = None,
    all_scopes: AllScopes = False,
    as_json: AsJson = False,
) -> None:
    """List tickets with their current status and history."""
    show_reply(target, "memory_tasks", as_json, status=status, assignee=assignee, scope=scope, all_scopes=all_scopes)


@command("entity", _PANEL)
def entity(
    target: Target,
    name: Annotated[str, typer.Argument(help="A person, technology, file, ticket or other name.")],
    limit: Annotated[int | None, typer.Option(help="How many of the latest episodes to show.")] = None,
    scope: Scope = None,
    all_scopes: AllScopes = False,
    as_json: AsJson = False,
) -> None:
    """Show an entity's timeline, neighbours and relationships."""
    show_reply(target, "memory_entity", as_json, name=name, limit=limit, scope=scope, all_scopes=all_scopes)


@command("related", _PANEL)
def related(
    target: Target,
    id: Annotated[str, typer.Argument(help="An episode's id.")],
    hours: Annotated[float | None, typer.Option(help="How far before and after it to look. Default: a week.")] = None,
    k: Annotated[int | None, typer.Option("-k", help="The most episodes to show.")] = None,
    type: Types = None,
    scope: Scope = None,
    all_scopes: AllScopes = False,
    as_json: AsJson = False,
) -> None:
    """Show what happened near an episode and shares its entities."""
    show_reply(
        target, "memory_related", as_json, id=id, hours=hours, k=k, type=type, scope=scope, all_scopes=all_scopes
    )
