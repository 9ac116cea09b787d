"""Commands for remembering a user: their messages, their profile, the brief, and corrections."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from erstwhile.cli.app import AllScopes, AsJson, Id, Scope, Target, command, parse_json, read_argument, show_reply
from erstwhile.cli.output import echo, enrich_and_consolidate, enrich_pending, print_json, warn
from erstwhile.errors import InvalidError, TooLargeError

if TYPE_CHECKING:
    from erstwhile.memory import Memory

Conversation = Annotated[str | None, typer.Option(help="The conversation's id.")]


@command("add-messages")
def add_messages(
    target: Target,
    file: Annotated[str, typer.Argument(help="A JSON list of chat messages, or - for standard input.")] = "-",
    scope: Scope = None,
    conversation: Conversation = None,
    timestamp: Annotated[str | None, typer.Option(help="When the new messages were sent (ISO 8601).")] = None,
    as_json: AsJson = False,
) -> None:
    """Store the new messages of a chat history, and print every message's id."""
    with target.open() as memory:
        messages = _read_messages(file, memory.config.limits.request_bytes)
        ids = memory.add_messages(messages, scope=scope, conversation=conversation, timestamp=timestamp)
        print_json({"ids": ids}) if as_json else echo("\n".join(ids) or "No messages to store.")
        enrich_and_consolidate(memory)


def _read_messages(file: str, max_bytes: int) -> Any:
    from erstwhile.text.decoding import decode

    if file == "-" and sys.stdin.isatty():
        raise InvalidError("give a file of messages, or pipe them to standard input")
    if file != "-" and Path(file).stat().st_size > max_bytes:
        raise TooLargeError(f"{file} is past the limit of {max_bytes:,} (limits.request_bytes)")
    try:
        text = read_argument(file, max_bytes) if file == "-" else decode(Path(file).read_bytes())
    except ValueError as error:
        raise InvalidError(f"{file}: {error}") from None
    value = parse_json(text, "standard input" if file == "-" else file)
    # The body of a chat request holds the list.
    return value.get("messages") if isinstance(value, dict) else value


@command("profile")
def profile(
    target: Target,
    scope: Scope = None,
    all_scopes: AllScopes = False,
    as_of: Annotated[str | None, typer.Option(help="Show the profile as it was at this time (ISO 8601).")] = None,
    max_tokens: Annotated[int | None, typer.Option(help="Keep the statements that fit in this many tokens.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show what a user has said about themselves."""
    with target.open() as memory:
        enrich_pending(memory)
    show_reply(
        target, "memory_profile", as_json, scope=scope, all_scopes=all_scopes, as_of=as_of, max_tokens=max_tokens
    )


@command("brief")
def brief(
    target: Target,
    task: Annotated[list[str] | None, typer.Argument(help="The request. Without it, only the standing items.")] = None,
    scope: Scope = None,
    all_scopes: AllScopes = False,
    max_tokens: Annotated[int | None, typer.Option(help="The maximum size of the text.")] = None,
    conversation: Conversation = None,
    standing: Annotated[bool, typer.Option(help="Include the items that apply to any task.")] = True,
    why: Annotated[bool, typer.Option(help="Also list each item's id, and why it is included.")] = True,
    error: Annotated[str | None, typer.Option(help="Take the task as a shell command that printed this error.")] = None,
    as_json: AsJson = False,
) -> None:
    """Print the text that memory or a hook would add to a model's prompt, and why."""
    if error and not task:
        raise InvalidError('--error needs the command that failed, as in: erstwhile brief "make test" --error TEXT')
    with target.open() as memory:
        enrich_pending(memory)
        text = read_argument(" ".join(task), memory.config.limits.request_bytes) if task else None
        options: dict[str, Any] = {"max_tokens": max_tokens, "conversation": conversation, "standing": standing}
        options |= {"calls": [{"tool": "Bash", "args": {"command": text}, "error": error}]} if error else {}
        result = memory.brief(text, scope=scope, all_scopes=all_scopes, **options)
        hooks_workspace = None if as_json else _other_workspace_of_hooks(target, memory)
    if as_json:
        print_json(result)
        return
    echo(result.text) if result.text else warn("Nothing relevant.")
    for item in result.items if why else ():
        echo(f"{item.id}  {item.why}")
    for notice in result.notices:
        warn(f"note: {notice}")
    if hooks_workspace:
        warn(f"note: the hooks use another workspace in this folder; to see their text, add `-w {hooks_workspace}`.")


def _other_workspace_of_hooks(target: Target, memory: "Memory") -> str | None:
    """Outside a connected repository, commands use `default` while hooks use the project's workspace."""
    if target.location.workspace != "default" or target.workspace:
        return None
    project = target.location.project
    name = project.chosen_workspace() or project.workspace()
    return name if name in target.other_workspaces(memory, memory.workspace) else None


@command("correct")
def correct(
    target: Target,
    id: Id,
    content: Annotated[str, typer.Argument(help="The correct text, or - to read it from standard input.")],
    scope: Scope = None,
    all_scopes: AllScopes = False,
    as_json: AsJson = False,
) -> None:
    """Replace a wrong memory, statement or fact, and print the new version's id."""
    with target.open() as memory:
        text = read_argument(content, memory.config.limits.request_bytes)
        new_id = memory.correct(id, text, scope=scope, all_scopes=all_scopes)
        print_json({"id": new_id}) if as_json else echo(new_id)
        enrich_and_consolidate(memory)
