"""Commands that write and read episodes, tasks and entities."""

import json
from typing import TYPE_CHECKING, Annotated, Any

import typer

from erstwhile.cli.app import (
    TYPES,
    AllScopes,
    AsJson,
    Author,
    Channel,
    Cursor,
    Id,
    Metadata,
    Scope,
    Source,
    Stream,
    Tags,
    Target,
    Types,
    command,
    exit_code,
    filters,
    parsed_json,
    show_reply,
    text_argument,
)
from erstwhile.cli.output import catch_up, print_json, say, show_record, warn
from erstwhile.errors import counted

if TYPE_CHECKING:
    from erstwhile.types.base import Record

_PANEL = "Remember and recall"


def _dump(record: "Record") -> None:
    print_json(record.model_dump(mode="json"))


@command("remember", _PANEL)
def remember(
    target: Target,
    content: Annotated[str, typer.Argument(help="The text to keep, or - to read it from standard input.")],
    type: Annotated[str, typer.Option("--type", "-t", help=f"{TYPES}.")] = "message",
    tags: Tags = None,
    metadata: Metadata = None,
    key: Annotated[
        str | None, typer.Option(help="Names something that changes: its latest version is the one recalled.")
    ] = None,
    timestamp: Annotated[str | None, typer.Option(help="When it happened (ISO 8601). Default: now.")] = None,
    pinned: Annotated[bool, typer.Option("--pin", help="Exempt it from fading.")] = False,
    stream: Stream = None,
    source: Source = None,
    author: Author = None,
    channel: Channel = None,
    scope: Scope = None,
    as_json: AsJson = False,
) -> None:
    """Store an episode and print its id."""
    fields = filters(None, tags, metadata, stream, source, author, channel, scope)
    fields |= {"type": type, "key": key, "timestamp": timestamp, "pinned": pinned}
    with target.open() as memory:
        episode_id = memory.remember(text_argument(content, memory.config.limits.request_bytes), **fields)
        print_json({"ids": [episode_id]}) if as_json else say(episode_id)
        catch_up(memory)


@command("recall", _PANEL, shared=filters)
def recall(
    target: Target,
    where: dict[str, Any],
    query: Annotated[list[str], typer.Argument(help="A question or keywords.")],
    k: Annotated[int, typer.Option("-k", "--k", "--limit", help="The most hits to show.")] = 10,
    max_tokens: Annotated[int | None, typer.Option(help="Keep the hits that fit in this many tokens.")] = None,
    min_score: Annotated[float | None, typer.Option(help="Drop hits that score lower (0 to 1).")] = None,
    as_json: AsJson = False,
) -> None:
    """Search by meaning and keyword, best first."""
    with target.open() as memory:
        text = text_argument(" ".join(query), memory.config.limits.request_bytes)
        if not memory.is_remote:
            # For someone who only runs short commands, this is where what earlier ones left behind gets done.
            # Giving `through` leaves failed jobs to their backoff, so a model that is down doesn't slow each recall.
            memory.call("memory_flush", {"seconds": 0, "through": 2**53})
        hits = memory.recall(text, k, max_tokens=max_tokens, min_score=min_score, **where)
        if not hits and not target.note_if_empty(memory):
            target.note_default_workspace()
    if as_json:
        listed = [hit.model_dump(mode="json") for hit in hits]
        print_json({"hits": listed, "omitted": hits.omitted, "notices": hits.notices})
        return
    for number, hit in enumerate(hits, 1):
        show_record(hit, f"{number}. {hit.score:.2f}  ", hit.heading if hit.excerpt else None)
    if hits.omitted:
        say(f"{counted(hits.omitted, 'hit')} left out to fit --max-tokens.")
    elif not hits:
        say("No matches.")
    for notice in hits.notices:
        warn(f"note: {notice}")


@command("get", _PANEL)
def get(target: Target, id: Id, as_json: AsJson = False) -> None:
    """Show one record whole."""
    with target.open() as memory:
        record = memory.get(id)
    if as_json:
        _dump(record)
        return
    for name, value in record.model_dump(mode="json", exclude={"content", "payload", "mermaid"}).items():
        if value:
            say(f"{name:14} {value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}")
    say(f"\n{record.content}")


@command("list", _PANEL, shared=filters)
def list_episodes(
    target: Target,
    where: dict[str, Any],
    limit: Annotated[int, typer.Option(help="Episodes a page.")] = 100,
    cursor: Cursor = None,
    as_json: AsJson = False,
) -> None:
    """List episodes in the order they were stored."""
    with target.open() as memory:
        page = memory.list(cursor=cursor, limit=limit, **where)
    target.note_if_no_results({"episodes": page.episodes})
    if as_json:
        _dump(page)
        return
    for episode in page.episodes:
        show_record(episode, "(replaced) " if episode.replaced_by else "")
    if page.next_cursor:
        say(f"More follow: add --cursor {page.next_cursor}")
    elif not page.episodes:
        say("No episodes.")
    for notice in page.notices:
        warn(f"note: {notice}")


@command("forget", _PANEL, shared=filters)
def forget(
    target: Target,
    where: dict[str, Any],
    id: Annotated[str | None, typer.Argument(help="A record's id. Or give filters and --confirm.")] = None,
    confirm: Annotated[bool, typer.Option("--confirm", help="Erase all that pass the filters.")] = False,
    as_json: AsJson = False,
) -> None:
    """Erase episodes for good, with their older versions."""
    with target.open() as memory:
        result = memory.forget(id, confirm=confirm, **where)
    if not result.forgotten:
        target.note_default_workspace()
    learned = f", and {result.knowledge:,} learned from that" if result.knowledge else ""
    forgot = id if id and not id.startswith("ep_") and result.forgotten == 1 else counted(result.forgotten, "episode")
    _dump(result) if as_json else say(" ".join([f"Forgot {forgot}{learned}.", *result.notices]))


@command("streams", _PANEL)
def streams(
    target: Target,
    include_archived: Annotated[bool, typer.Option("--all", help="Include archived streams.")] = False,
    scope: Scope = None,
    all_scopes: AllScopes = False,
    as_json: AsJson = False,
) -> None:
    """List the streams."""
    which = {"include_archived": include_archived, "scope": scope, "all_scopes": all_scopes}
    show_reply(target, "episodic_list_memories", as_json, **which)


@command("tail", _PANEL)
def tail(
    target: Target,
    stream: Annotated[str | None, typer.Argument(help="The id of a stream or a swarm. Default: every stream.")] = None,
    swarm: Annotated[str | None, typer.Option(help="A swarm's id; it need not have any events yet.")] = None,
    last: Annotated[int, typer.Option("--last", "-n", min=0, help="Start with this many earlier events.")] = 10,
    cursor: Annotated[str | None, typer.Option(help="Start after the event with this cursor instead.")] = None,
    event_type: Annotated[str | None, typer.Option(help="Only events of this type.")] = None,
    agent: Annotated[str | None, typer.Option(help="Only events of this agent.")] = None,
    team: Annotated[str | None, typer.Option(help="Only events of this team.")] = None,
    tags: Tags = None,
    scope: Scope = None,
    all_scopes: AllScopes = False,
    idle_timeout: Annotated[float | None, typer.Option(help="Stop after this many seconds without an event.")] = None,
    as_json: AsJson = False,
) -> None:
    """Print events as they are written, until Ctrl-C."""
    from erstwhile.operations import rendering

    query: dict[str, Any] = {"event_type": event_type, "emitting_agent_id": agent, "team_id": team, "tags": tags}
    query |= {"cursor": cursor} if cursor else {"last_count": last or None}
    with target.open() as memory:
        for event in memory.follow(
            stream, swarm_id=swarm, scope=scope, all_scopes=all_scopes, idle_timeout=idle_timeout, **query
        ):
            _dump(event) if as_json else say(rendering.event(event))


@command("call", _PANEL)
def call(
    target: Target,
    tool: Annotated[str, typer.Argument(help="A tool's name; `erstwhile tools` lists them.")],
    arguments: Annotated[str, typer.Argument(help="A JSON object, or - to read it from standard input.")] = "{}",
    as_json: Annotated[bool, typer.Option("--json/--text", help="Print the reply, or only its llmContent.")] = True,
) -> None:
    """Run any tool: JSON in, JSON out."""
    with target.open() as memory:
        reply = memory.call(
            tool, parsed_json(text_argument(arguments, memory.config.limits.request_bytes), "the argument")
        )
    print_json(reply) if as_json else say(reply["llmContent"])
    target.note_if_no_results(reply)
    if "error" in reply:
        raise typer.Exit(exit_code(reply["error"]["code"]))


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
