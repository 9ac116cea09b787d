"""Commands for task memory."""

from typing import Annotated

import typer

from erstwhile.cli.app import AsJson, Target, command, show_reply
from erstwhile.cli.learning import PANEL, add_listing
from erstwhile.cli.options import AllScopes, Scope, Tags, text_argument
from erstwhile.cli.output import catch_up, print_json, say, warn


@command("learn", PANEL)
def learn(
    target: Target,
    content: Annotated[str, typer.Argument(help="The lesson, or - to read it from standard input.")],
    section: Annotated[str | None, typer.Option(help="A category. Default: general.")] = None,
    when_to_use: Annotated[str | None, typer.Option(help="The situation in which it applies.")] = None,
    title: Annotated[str | None, typer.Option(help="A few words.")] = None,
    query: Annotated[str | None, typer.Option(help="The task on which it was learned.")] = None,
    tags: Tags = None,
    scope: Scope = None,
    as_json: AsJson = False,
) -> None:
    """Store a lesson and print its id."""
    with target.open() as memory:
        text = text_argument(content, memory.config.limits.request_bytes)
        learned = memory.learn(
            text, section=section, when_to_use=when_to_use, title=title, query=query, tags=tags, scope=scope
        )
        print_json(learned.model_dump(mode="json")) if as_json else say(learned.memory_id)
        for notice in learned.notices:
            warn(f"note: {notice}")
        catch_up(memory)


@command("retrieve", PANEL)
def retrieve(
    target: Target,
    query: Annotated[list[str], typer.Argument(help="The task at hand.")],
    k: Annotated[int | None, typer.Option("-k", help="The most lessons to show.")] = None,
    algorithm: Annotated[str | None, typer.Option(help="ACE, ReasoningBank or ReMe.")] = None,
    scope: Scope = None,
    all_scopes: AllScopes = False,
    as_json: AsJson = False,
) -> None:
    """Show the lessons that bear on a task."""
    show_reply(
        target,
        "experience_retrieve",
        as_json,
        query=" ".join(query),
        k=k,
        algorithm=algorithm,
        scope=scope,
        all_scopes=all_scopes,
    )


add_listing("lesson", "List the lessons, with how often each helped and harmed.")


@command("clear-lessons", PANEL)
def clear_lessons(
    target: Target,
    confirm: Annotated[bool, typer.Option("--confirm", help="Erase them. Without it, only count them.")] = False,
    scope: Scope = None,
    all_scopes: AllScopes = False,
    as_json: AsJson = False,
) -> None:
    """Erase the shared lessons, or one scope's, for good."""
    show_reply(
        target,
        "experience_clear",
        as_json,
        confirm=confirm,
        all_scopes=all_scopes,
        **({} if scope is None else {"scope": scope}),
    )
