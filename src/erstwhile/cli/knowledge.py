"""Commands for traces, consolidation, knowledge and lessons."""

from enum import StrEnum
from typing import Annotated

import typer

from erstwhile.cli.app import (
    AllScopes,
    AsJson,
    Cursor,
    Id,
    Limit,
    Scope,
    Tags,
    Target,
    command,
    read_argument,
    show_reply,
)
from erstwhile.cli.output import echo, enrich_and_consolidate, print_json, progress, wait_for_enrichment, warn
from erstwhile.errors import InvalidError

_ALL_STATUSES = ["active", "contested", "scheduled", "superseded", "retracted"]

AllStatuses = Annotated[bool, typer.Option("--all", help="Include what is scheduled, superseded or retracted.")]


class Action(StrEnum):
    supersede = "supersede"
    contest = "contest"
    retract = "retract"
    restore = "restore"
    reword = "reword"


@command("consolidate")
def consolidate(
    target: Target,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Report what would happen, and change nothing.")] = False,
    if_due: Annotated[bool, typer.Option("--if-due", help="Only if the schedule calls for a run.")] = False,
    as_json: AsJson = False,
) -> None:
    """Turn new episodes into facts, competences and plans, and prune what has faded."""
    with target.open() as memory:
        with progress("Consolidating"):
            report = memory.consolidate(dry_run=dry_run, if_due=if_due)
        if as_json:
            print_json(report)
        else:
            echo("\n".join(f"{name:22} {count:,}" for name, count in report if isinstance(count, int)))
            for id in report.would_prune:
                echo(f"{'would prune':22} {id}")
            for notice in report.notices:
                warn(f"note: {notice}")
        target.note_if_empty(memory)
        if not dry_run:
            wait_for_enrichment(memory)


@command("facts")
def facts(
    target: Target,
    subject: Annotated[str | None, typer.Argument(help="Only the facts about this subject.")] = None,
    predicate: Annotated[str | None, typer.Option(help="Only facts with this predicate.")] = None,
    as_of: Annotated[str | None, typer.Option(help="Only the facts that held at this time (ISO 8601).")] = None,
    all_statuses: AllStatuses = False,
    scope: Scope = None,
    all_scopes: AllScopes = False,
    limit: Limit = None,
    cursor: Cursor = None,
    as_json: AsJson = False,
) -> None:
    """List the facts that currently hold."""
    page = {"scope": scope, "all_scopes": all_scopes, "limit": limit, "cursor": cursor}
    if not all_statuses:
        show_reply(target, "memory_facts", as_json, subject=subject, predicate=predicate, as_of=as_of, **page)
    elif subject or predicate or as_of:
        raise InvalidError("--all lists every fact, so it takes no subject, --predicate or --as-of")
    else:
        show_reply(target, "memory_knowledge", as_json, type="fact", status=_ALL_STATUSES, **page)


def _add_list_command(kind: str, help: str) -> None:
    """Adds the command that lists one kind of knowledge."""

    def listing(
        target: Target,
        all_statuses: AllStatuses = False,
        scope: Scope = None,
        all_scopes: AllScopes = False,
        limit: Limit = None,
        cursor: Cursor = None,
        as_json: AsJson = False,
    ) -> None:
        page = {"scope": scope, "all_scopes": all_scopes, "limit": limit, "cursor": cursor}
        show_reply(
            target, "memory_knowledge", as_json, type=kind, status=_ALL_STATUSES if all_statuses else None, **page
        )

    listing.__doc__ = help
    command(f"{kind}s")(listing)


_add_list_command("competence", "List the patterns of tool use that have worked.")
_add_list_command("plan", "List the plans, with their steps and where each argument comes from.")


@command("mermaid")
def mermaid(target: Target, id: Annotated[str, typer.Argument(help="A plan's id.")], as_json: AsJson = False) -> None:
    """Print a plan as a Mermaid flowchart."""
    with target.open() as memory:
        record = memory.get(id)
    if (chart := getattr(record, "mermaid", None)) is None:
        raise InvalidError(f"only a plan can be drawn, and {record.id} is of the type {record.type}")
    print_json({"mermaid": chart}) if as_json else echo(chart)


@command("sources")
def sources(
    target: Target,
    id: Id,
    limit: Limit = None,
    cursor: Cursor = None,
    scope: Scope = None,
    all_scopes: AllScopes = False,
    as_json: AsJson = False,
) -> None:
    """Trace a piece of knowledge back to its episodes."""
    show_reply(target, "memory_sources", as_json, id=id, limit=limit, cursor=cursor, scope=scope, all_scopes=all_scopes)


@command("suggest")
def suggest(
    target: Target,
    goal: Annotated[str, typer.Argument(help="The run's goal.")],
    calls: Annotated[list[str] | None, typer.Option("--after", help="A tool called so far. Repeatable.")] = None,
    scope: Scope = None,
    all_scopes: AllScopes = False,
    as_json: AsJson = False,
) -> None:
    """Show what earlier runs with a similar goal did next, and the errors that they hit."""
    show_reply(target, "experience_suggest", as_json, goal=goal, calls=calls, scope=scope, all_scopes=all_scopes)


@command("revise")
def revise(
    target: Target,
    id: Id,
    action: Annotated[Action, typer.Argument(help="The revision to make.")],
    text: Annotated[str | None, typer.Argument(help="The new value for supersede, or the new text for reword.")] = None,
    rationale: Annotated[
        str | None, typer.Option("--rationale", "--reason", help="The reason, for the audit trail.")
    ] = None,
    actor: Annotated[str | None, typer.Option(help="The author, for the audit trail.")] = None,
    scope: Scope = None,
    all_scopes: AllScopes = False,
    as_json: AsJson = False,
) -> None:
    """Supersede, contest, retract, restore or reword a piece of knowledge."""
    if (text is None) == (action in (Action.supersede, Action.reword)):
        raise InvalidError(
            f"{action} takes {'one more argument: the new value or text' if text is None else 'no text'}"
        )
    with target.open() as memory:
        change = {"content" if action == Action.reword else "object": text}
        record = memory.revise(
            id, action.value, rationale=rationale, actor=actor, scope=scope, all_scopes=all_scopes, **change
        )
        status = getattr(record, "revision")["status"]  # noqa: B009
        print_json(record) if as_json else echo(f"{record.id} is {status}: {record.content}")
        wait_for_enrichment(memory)


@command("pin")
def pin(
    target: Target,
    id: Id,
    off: Annotated[bool, typer.Option("--off", help="Unpin the record.")] = False,
    scope: Scope = None,
    all_scopes: AllScopes = False,
    as_json: AsJson = False,
) -> None:
    """Exempt a record from fading."""
    with target.open() as memory:
        record = memory.pin(id, not off, scope=scope, all_scopes=all_scopes)
    print_json(record) if as_json else echo(f"{record.id} is {'no longer ' * off}pinned.")


@command("feedback")
def feedback(
    target: Target,
    id: Id,
    helpful: Annotated[bool, typer.Option("--helpful/--harmful", help="Whether the record helped or misled.")] = True,
    scope: Scope = None,
    all_scopes: AllScopes = False,
    as_json: AsJson = False,
) -> None:
    """Report that a record helped, which reinforces it, or that it misled."""
    with target.open() as memory:
        record = memory.feedback(id, helpful, scope=scope, all_scopes=all_scopes)
    print_json(record) if as_json else echo(f"{record.id} has salience {record.salience:.3g}.")


@command("learn")
def learn(
    target: Target,
    content: Annotated[str, typer.Argument(help="The lesson, or - to read it from standard input.")],
    section: Annotated[str | None, typer.Option(help="A category. Default: general.")] = None,
    when_to_use: Annotated[str | None, typer.Option(help="The situation in which the lesson applies.")] = None,
    title: Annotated[str | None, typer.Option(help="A few words.")] = None,
    query: Annotated[str | None, typer.Option(help="The task on which the lesson was learned.")] = None,
    tags: Tags = None,
    scope: Scope = None,
    as_json: AsJson = False,
) -> None:
    """Store a lesson and print its id."""
    with target.open() as memory:
        text = read_argument(content, memory.config.limits.request_bytes)
        result = memory.learn(
            text, section=section, when_to_use=when_to_use, title=title, query=query, tags=tags, scope=scope
        )
        print_json(result) if as_json else echo(result.memory_id)
        for notice in result.notices:
            warn(f"note: {notice}")
        enrich_and_consolidate(memory)


@command("retrieve")
def retrieve(
    target: Target,
    query: Annotated[list[str], typer.Argument(help="The current task.")],
    k: Annotated[int | None, typer.Option("-k", help="Maximum number of lessons.")] = None,
    algorithm: Annotated[str | None, typer.Option(help="ACE, ReasoningBank or ReMe.")] = None,
    scope: Scope = None,
    all_scopes: AllScopes = False,
    as_json: AsJson = False,
) -> None:
    """Show the lessons that are relevant to a task."""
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


_add_list_command("lesson", "List the lessons, with how often each helped and harmed.")


@command("clear-lessons")
def clear_lessons(
    target: Target,
    confirm: Annotated[
        bool, typer.Option("--confirm", help="Erase the lessons. Without this flag, only count them.")
    ] = False,
    scope: Scope = None,
    all_scopes: AllScopes = False,
    as_json: AsJson = False,
) -> None:
    """Erase the shared lessons, or one scope's, permanently."""
    show_reply(
        target,
        "experience_clear",
        as_json,
        confirm=confirm,
        all_scopes=all_scopes,
        **({} if scope is None else {"scope": scope}),
    )
