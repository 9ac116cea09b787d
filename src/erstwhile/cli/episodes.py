"""Commands that write and read episodes and tasks."""

import json
from typing import Annotated, Any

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
    filters,
    read_argument,
    show_reply,
)
from erstwhile.cli.output import echo, enrich_and_consolidate, enrich_pending, print_json, show_record, warn
from erstwhile.errors import counted


@command("remember")
def remember(
    target: Target,
    content: Annotated[str, typer.Argument(help="The text to store, or - to read it from standard input.")],
    type: Annotated[str, typer.Option("--type", "-t", help=f"{TYPES}.")] = "message",
    tags: Tags = None,
    metadata: Metadata = None,
    key: Annotated[
        str | None, typer.Option(help="A name for a value that changes. Recall returns only its latest version.")
    ] = None,
    timestamp: Annotated[str | None, typer.Option(help="When the episode happened (ISO 8601). Default: now.")] = None,
    pinned: Annotated[bool, typer.Option("--pin", help="Exempt the episode from fading.")] = False,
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
        episode_id = memory.remember(read_argument(content, memory.config.limits.request_bytes), **fields)
        print_json({"ids": [episode_id]}) if as_json else echo(episode_id)
        enrich_and_consolidate(memory)


@command("recall", shared=filters)
def recall(
    target: Target,
    criteria: dict[str, Any],
    query: Annotated[list[str], typer.Argument(help="A question or keywords.")],
    k: Annotated[int, typer.Option("-k", "--k", "--limit", help="Maximum number of hits.")] = 10,
    max_tokens: Annotated[int | None, typer.Option(help="Keep the hits that fit in this many tokens.")] = None,
    min_score: Annotated[float | None, typer.Option(help="Drop hits that score lower (0 to 1).")] = None,
    as_json: AsJson = False,
) -> None:
    """Search by meaning and keyword, best first."""
    with target.open() as memory:
        text = read_argument(" ".join(query), memory.config.limits.request_bytes)
        enrich_pending(memory)
        hits = memory.recall(text, k, max_tokens=max_tokens, min_score=min_score, **criteria)
        if not (hits or hits.interpretation) and not target.note_if_empty(memory):
            target.note_default_workspace()
    if as_json:
        interpretation = {"interpretation": hits.interpretation} if hits.interpretation else {}
        print_json({"hits": hits, "omitted": hits.omitted, "notices": hits.notices, **interpretation})
        return
    if hits.interpretation:
        # Imported late, so that the command line starts quickly.
        from erstwhile.operations import rendering

        echo(rendering.interpretation(hits.interpretation))
    for number, hit in enumerate(hits, 1):
        heading = hit.heading if hit.excerpt or hit.passage else None
        show_record(hit, f"{number}. {hit.score:.2f}  ", heading, hit.passage)
    if hits.omitted:
        echo(f"{counted(hits.omitted, 'hit')} left out to fit --max-tokens.")
    elif not hits:
        echo("No matches.")
    for notice in hits.notices:
        warn(f"note: {notice}")


@command("get")
def get(target: Target, id: Id, as_json: AsJson = False) -> None:
    """Show a record in full."""
    with target.open() as memory:
        record = memory.get(id)
    if as_json:
        print_json(record)
        return
    for name, value in record.model_dump(mode="json", exclude={"content", "payload", "mermaid"}).items():
        if value:
            echo(f"{name:14} {value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}")
    echo(f"\n{record.content}")


@command("list", shared=filters)
def list_episodes(
    target: Target,
    criteria: dict[str, Any],
    limit: Annotated[int, typer.Option(help="Episodes per page.")] = 100,
    cursor: Cursor = None,
    as_json: AsJson = False,
) -> None:
    """List episodes in the order they were stored."""
    with target.open() as memory:
        page = memory.list(cursor=cursor, limit=limit, **criteria)
    target.note_if_no_results({"episodes": page.episodes})
    if as_json:
        print_json(page)
        return
    for episode in page.episodes:
        show_record(episode, "(replaced) " if episode.replaced_by else "")
    if page.next_cursor:
        echo(f"More follow: add --cursor {page.next_cursor}")
    elif not page.episodes:
        echo("No episodes.")
    for notice in page.notices:
        warn(f"note: {notice}")


@command("forget", shared=filters)
def forget(
    target: Target,
    criteria: dict[str, Any],
    id: Annotated[str | None, typer.Argument(help="A record's id. Or give filters and --confirm.")] = None,
    confirm: Annotated[bool, typer.Option("--confirm", help="Erase every episode that matches the filters.")] = False,
    as_json: AsJson = False,
) -> None:
    """Erase episodes permanently, with their older versions."""
    with target.open() as memory:
        result = memory.forget(id, confirm=confirm, **criteria)
    if not result.forgotten:
        target.note_default_workspace()
    learned = f", and {result.knowledge:,} learned from that" if result.knowledge else ""
    forgot = id if id and not id.startswith("ep_") and result.forgotten == 1 else counted(result.forgotten, "episode")
    print_json(result) if as_json else echo(" ".join([f"Forgot {forgot}{learned}.", *result.notices]))


@command("streams")
def streams(
    target: Target,
    include_archived: Annotated[bool, typer.Option("--all", help="Include archived streams.")] = False,
    scope: Scope = None,
    all_scopes: AllScopes = False,
    limit: Annotated[int | None, typer.Option(help="Page size. Default: 1,000.")] = None,
    cursor: Annotated[str | None, typer.Option(help="From the previous page.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the streams."""
    options = {
        "limit": limit,
        "cursor": cursor,
        "include_archived": include_archived,
        "scope": scope,
        "all_scopes": all_scopes,
    }
    show_reply(target, "episodic_list_memories", as_json, **options)


@command("tail")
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
            print_json(event) if as_json else echo(rendering.event(event))


@command("tasks")
def tasks(
    target: Target,
    status: Annotated[list[str] | None, typer.Option(help="Such as in_progress or blocked. Repeatable.")] = None,
    assignee: Annotated[str | None, typer.Option(help="The current assignee.")] = None,
    scope: Scope = None,
    all_scopes: AllScopes = False,
    as_json: AsJson = False,
) -> None:
    """List tickets with their current status and history."""
    show_reply(target, "memory_tasks", as_json, status=status, assignee=assignee, scope=scope, all_scopes=all_scopes)


@command("related")
def related(
    target: Target,
    id: Annotated[str, typer.Argument(help="An episode's id.")],
    hours: Annotated[
        float | None, typer.Option(help="How far before and after the episode to look. Default: a week.")
    ] = None,
    k: Annotated[int | None, typer.Option("-k", help="Maximum number of episodes.")] = None,
    type: Types = None,
    scope: Scope = None,
    all_scopes: AllScopes = False,
    as_json: AsJson = False,
) -> None:
    """Show what happened near an episode and shares its entities."""
    show_reply(
        target, "memory_related", as_json, id=id, hours=hours, k=k, type=type, scope=scope, all_scopes=all_scopes
    )
