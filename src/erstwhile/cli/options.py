"""The arguments and options that several commands take, and reading their values."""

import json
import sys
from typing import Annotated, Any

import typer

from erstwhile.errors import InvalidError, TooLargeError, quoted

TYPES = "message, document, code, event, decision, task or observation"

Types = Annotated[list[str] | None, typer.Option("--type", "-t", help=f"{TYPES}. Repeatable.")]
Tags = Annotated[list[str] | None, typer.Option("--tag", help="Repeatable.")]
Metadata = Annotated[list[str] | None, typer.Option("--metadata", "-m", help="KEY=VALUE or a JSON object. Repeatable.")]
Stream = Annotated[str | None, typer.Option(help="The id of a stream or a swarm.")]
Source = Annotated[str | None, typer.Option(help="Where it came from, such as slack or git.")]
Author = Annotated[str | None, typer.Option(help="Who said or wrote it.")]
Channel = Annotated[str | None, typer.Option(help="A channel within the source.")]
Scope = Annotated[str | None, typer.Option(help="Whom it is about, such as an end user's id.")]
AllScopes = Annotated[bool, typer.Option("--all-scopes", help="Cover every scope, not only the shared records.")]
Since = Annotated[str | None, typer.Option(help="At or after this time (ISO 8601).")]
Until = Annotated[str | None, typer.Option(help="At or before this time or day (ISO 8601).")]
Id = Annotated[str, typer.Argument(help="A record's id.")]
Limit = Annotated[int | None, typer.Option(help="Records a page.")]
Cursor = Annotated[str | None, typer.Option(help="Go on from an earlier page.")]


def filters(
    type: Types = None,
    tags: Tags = None,
    metadata: Metadata = None,
    stream: Stream = None,
    source: Source = None,
    author: Author = None,
    channel: Channel = None,
    scope: Scope = None,
    key: Annotated[str | None, typer.Option(help="The key that it was stored under.")] = None,
    since: Since = None,
    until: Until = None,
    all_scopes: AllScopes = False,
) -> dict[str, Any]:
    """The options that recall, list and forget share."""
    given = locals() | {"metadata": _metadata(metadata), "all_scopes": all_scopes or None}
    return {name: value for name, value in given.items() if value is not None}


def _metadata(options: list[str] | None) -> dict[str, Any] | None:
    if options is None:
        return None
    fields: dict[str, Any] = {}
    for option in options:
        if option.lstrip().startswith("{"):
            fields |= parsed_json(option, "--metadata")
            continue
        name, has_value, value = option.partition("=")
        if not has_value:
            raise InvalidError(f"--metadata {quoted(option)} must be KEY=VALUE or a JSON object")
        # Only a number that reads back the same is taken for one: 1.10 is a version, and 007 a name.
        try:
            fields[name] = parsed if json.dumps(parsed := json.loads(value), allow_nan=False) == value else value
        except (ValueError, RecursionError):
            fields[name] = value
    return fields


def parsed_json(text: str, what: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidError(f"{what} is not valid JSON: {error}") from None


def text_argument(text: str, most_bytes: int) -> str:
    """The argument, or standard input for `-`."""
    from erstwhile.text.decoding import decode

    if text != "-":
        return text
    data = sys.stdin.buffer.read(most_bytes + 1)
    if len(data) > most_bytes:
        raise TooLargeError(f"standard input is past the limit of {most_bytes:,} (limits.request_bytes)")
    try:
        return decode(data).rstrip("\n")
    except ValueError as error:
        raise InvalidError(f"standard input: {error}") from None
