"""`Memory`, the library's main class. Each typed method runs an operation, in this process or on a server."""

import builtins
import os
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any, Self, Unpack, overload

from erstwhile import operations
from erstwhile.backends.followers import Follower
from erstwhile.config import Config, ConfigSource, load_config, store_address, workspace_name
from erstwhile.config_files import DEFAULT_WORKSPACE, is_server
from erstwhile.errors import DeniedError, ErstwhileError, InvalidError, NotFoundError
from erstwhile.fork_safety import PerProcess
from erstwhile.late_imports import LateModule, importing
from erstwhile.providers.embedding import Embedder
from erstwhile.providers.timeouts import BackgroundCall
from erstwhile.types.administration import Backlog, Checked, Scanned, Status
from erstwhile.types.base import Clock, JsonObject
from erstwhile.types.consolidation import Consolidated, KnowledgePage, Suggestion
from erstwhile.types.entities import EntitySummary, EntityView
from erstwhile.types.episodes import (
    EntityKind,
    Episode,
    EpisodeDetail,
    EpisodePage,
    EpisodeType,
    Event,
    EventPage,
    Forgotten,
    KnowledgeKind,
    NewEpisode,
    Stream,
)
from erstwhile.types.filters import scope_name
from erstwhile.types.keywords import (
    EpisodeKeywords,
    EventKeywords,
    FilterKeywords,
    LessonKeywords,
    RecallKeywords,
    ScopeKeywords,
    StreamKeywords,
    TraceKeywords,
)
from erstwhile.types.knowledge import Action, Competence, Fact, KnowledgeStatus, Plan, Source
from erstwhile.types.lessons import Cleared, Learned, Lesson, Retrieved
from erstwhile.types.profile import Brief, Profile
from erstwhile.types.runs import Assembled, ChatModel, DecidedRun, OutcomeSet, RunDetail, RunPage, RunStatus
from erstwhile.types.search import Hits, Related, Task
from erstwhile.types.traces import Outcome
from erstwhile.types.transfer import Imported, ImportReport

if TYPE_CHECKING:
    from erstwhile.backends.local import Local
    from erstwhile.backends.remote import Remote
    from erstwhile.operations import (
        approvals,
        context,
        entities,
        episodic,
        experience,
        knowledge,
        listings,
        maintenance,
        memory,
        outcomes,
        profile,
        relations,
        runs,
        task_memory,
    )
    from erstwhile.operations.base import In, Operation, Out
else:
    # Most programs use few of these, and each takes time to import.
    context = LateModule("erstwhile.operations.context")
    entities = LateModule("erstwhile.operations.entities")
    episodic = LateModule("erstwhile.operations.episodic")
    experience = LateModule("erstwhile.operations.experience")
    knowledge = LateModule("erstwhile.operations.knowledge")
    listings = LateModule("erstwhile.operations.listings")
    maintenance = LateModule("erstwhile.operations.maintenance")
    memory = LateModule("erstwhile.operations.memory")
    profile = LateModule("erstwhile.operations.profile")
    relations = LateModule("erstwhile.operations.relations")
    approvals = LateModule("erstwhile.operations.approvals")
    outcomes = LateModule("erstwhile.operations.outcomes")
    runs = LateModule("erstwhile.operations.runs")
    task_memory = LateModule("erstwhile.operations.task_memory")

Statuses = KnowledgeStatus | Sequence[KnowledgeStatus] | None

_FLUSH_SLICE_SECONDS = 1.0
# How long past its timeout a flush waits for the batch that it has begun.
_FLUSH_GRACE_SECONDS = 2.0
_FLUSH_TIMED_OUT = "The time ran out during a model call. Its batch is saved if the call completes."


def _open_local(
    config: Config, workspace: str, clock: Clock | None, embedder: Embedder | None, llm: ChatModel | None, address: str
) -> "Local":
    with importing():
        from erstwhile.backends.local import Local

    local = Local(address, config, clock, embedder, llm, workspace)
    if config.background:
        local.work_in_background(workspace)
    return local


class Memory:
    """One workspace of a store. Threads may share it, and a forked child may keep using it.

    Most methods take `scope`, which names a user within the workspace. A call with a scope reads that scope's records
    and the shared ones, and writes to that scope. A call without one uses only the shared records, except that `get`,
    `get_run` and `stream` find any record by its id. `all_scopes=True` covers every scope.

    A write that is retried with the same `request_id` returns the first result instead of writing again.

    Args:
        store: A file path, a `postgresql://` URL or a server's `http(s)://` URL.
            Default: `ERSTWHILE_STORE`, else a file in the user's data directory.
        workspace: The tenant. Default: `ERSTWHILE_WORKSPACE`, else "default".
        config: A mapping, or the path of a YAML file. Default: `ERSTWHILE_CONFIG`, else the user's file and the
            current folder's. A folder's file is an error until `erstwhile trust` has accepted or ignored it.
        clock: Returns the current time as an aware `datetime`.
        embedder: An object with `name`, `dimensions` and `embed(texts)`, used in place of the configured model.
        api_key: A server's key, which also chooses the workspace. Default: `ERSTWHILE_API_KEY`.
        llm: An object with `chat(messages, **options)`, used in place of the configured language model.
    """

    def __init__(
        self,
        store: str | os.PathLike[str] | None = None,
        workspace: str | None = None,
        config: ConfigSource = None,
        clock: Clock | None = None,
        embedder: Embedder | None = None,
        api_key: str | None = None,
        llm: ChatModel | None = None,
    ) -> None:
        self.config = load_config(config)
        """The settings in effect."""
        self.workspace = workspace_name(workspace, self.config)
        """The name of the workspace."""
        self._followers: weakref.WeakSet[Follower] = weakref.WeakSet()
        self._backends: PerProcess[Local | Remote]
        address = store_address(store, self.config)
        self._is_remote = is_server(address)
        if self._is_remote:
            with importing():
                from erstwhile.backends import remote

            if clock or embedder or llm:
                raise InvalidError("a server uses its own clock and models, so none can be given with its URL")
            connect = partial(remote.Remote, address, api_key or os.environ.get("ERSTWHILE_API_KEY"), self.config)
            self._backends = PerProcess(server := connect(), connect)
            if self.workspace == DEFAULT_WORKSPACE:
                self.workspace = server.workspace or DEFAULT_WORKSPACE
        else:
            open_at = partial(_open_local, self.config, self.workspace, clock, embedder, llm)
            local = open_at(address)
            # A forked child may have a different working directory.
            self._backends = PerProcess(local, partial(open_at, str(local.files[0]) if local.files else address))

    @property
    def _backend(self) -> "Local | Remote":
        return self._backends.get()

    @property
    def is_remote(self) -> bool:
        """Whether the store is a server's."""
        return self._is_remote

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Removes the bytes of forgotten records, and closes the store. Any later process resumes enrichment."""
        for follower in list(self._followers):
            follower.close()
        self._backends.close()

    def _run(self, operation: "Operation[In, Out]", /, **arguments: Any) -> "Out":
        result = self._backend.run(self.workspace, operation, arguments)
        if operation.permission != "read":
            from erstwhile.operations import private_text

            private_text.log_replacement(operation, arguments)
        return result

    def _pages(self, operation: "Operation[In, Out]", /, **arguments: Any) -> "Iterator[Out]":
        page = self._run(operation, **arguments)
        yield page
        while cursor := vars(page)["next_cursor"]:
            page = self._run(operation, cursor=cursor, **arguments)
            yield page

    def call(
        self, tool: str, arguments: Mapping[str, Any] | None = None, *, fixed_scope: str | None = None
    ) -> JsonObject:
        """Runs any tool, with JSON in and JSON out. An error is returned as `{"error": ...}`, not raised.

        With `fixed_scope`, a call that names no scope gets that one, and a call that names another is denied.
        """
        try:
            operation, given = operations.find(tool), {} if arguments is None else arguments
            scope = None if fixed_scope is None else scope_name(fixed_scope)
            return operation.reply(self._backend.run(self.workspace, operation, given, scope=scope))
        except ErstwhileError as error:
            return error.reply()

    # Messages, the profile and the brief

    def add_messages(
        self,
        messages: Sequence[Any],
        scope: str | None = None,
        *,
        conversation: str | None = None,
        timestamp: datetime | str | None = None,
        outcome: Outcome | None = None,
        retrieval_ids: Sequence[str] = (),
        request_id: str | None = None,
    ) -> builtins.list[str]:
        """Stores the new messages of a chat history, and returns the id of each stored message, old or new.

        Args:
            messages: The history, as OpenAI, Anthropic or LangChain write it. It may be sent again on every turn.
                System prompts and briefs are not stored, credentials are masked, and tool calls become traces.
            scope: The user.
            conversation: The conversation's id, which tells two conversations with the same messages apart.
            timestamp: When the new messages were sent. Default: now.
            outcome: How the tool calls for the last request ended. Sending the history with another outcome changes it.
            retrieval_ids: The briefs that the last request was given, to be credited with that outcome.
        """
        fields = {"scope": scope, "conversation": conversation, "timestamp": timestamp, "request_id": request_id}
        ending = {"outcome": outcome, "retrieval_ids": retrieval_ids} if outcome or retrieval_ids else {}
        return self._run(profile.add_messages, messages=messages, **fields, **ending).ids

    def profile(
        self,
        scope: str | None = None,
        *,
        as_of: datetime | str | None = None,
        max_tokens: int | None = None,
        all_scopes: bool = False,
    ) -> Profile:
        """Returns what a user has said about themselves, as it holds now or held at `as_of`."""
        return self._run(profile.profile, scope=scope, all_scopes=all_scopes, as_of=as_of, max_tokens=max_tokens)

    def brief(
        self,
        task: str | None = None,
        *,
        max_tokens: int | None = None,
        calls: Sequence[str | Mapping[str, Any]] = (),
        conversation: str | None = None,
        standing: bool = True,
        utc_offset: str | int | None = None,
        **scopes: Unpack[ScopeKeywords],
    ) -> Brief:
        """Returns the text to put in front of a model now, which is empty if nothing qualifies.

        Args:
            task: The user's request. Without it, the brief has only the standing items.
            max_tokens: The maximum size of the text. Default: 600.
            calls: Tool calls, as for `suggest`. The brief then has only advice about the last one.
            conversation: Leaves out what was said in this conversation.
            standing: Whether to include safety constraints, instructions and pinned records.
            utc_offset: The user's offset from UTC, as for `recall`.
        """
        options = {"max_tokens": max_tokens, "calls": calls, "conversation": conversation, "standing": standing}
        return self._run(profile.brief, task=task, utc_offset=utc_offset, **options, **scopes)

    def correct(self, id: str, content: str, *, request_id: str | None = None, **scopes: Unpack[ScopeKeywords]) -> str:
        """Replaces a wrong episode, statement or fact, keeps it as history, and returns the new version's id."""
        return self._run(profile.correct, id=id, content=content, request_id=request_id, **scopes).id

    # Episodes and search

    @overload
    def remember(self, content: str, **fields: Unpack[EpisodeKeywords]) -> str: ...  # type: ignore[overload-overlap]

    @overload
    def remember(
        self, content: Sequence[str | Mapping[str, Any] | NewEpisode], **fields: Unpack[EpisodeKeywords]
    ) -> builtins.list[str]: ...

    def remember(self, content: object, **fields: Unpack[EpisodeKeywords]) -> str | builtins.list[str]:
        """Stores an episode durably and returns its id.

        Args:
            content: The text, or a list of texts or episodes. A list is stored in one transaction, and its ids are
                returned.
            **fields: The episode's other fields; for a list, defaults for each item. `key` names something that
                changes: only its latest version is recalled. `timestamp` is when it happened (default: now). `claims`
                are statements that become facts. `pinned` exempts it from fading.
        """
        if isinstance(content, list | tuple):
            batch = [{"content": item} if isinstance(item, str) else item for item in content]
            return self._run(memory.remember, episodes=batch, **fields).ids
        return self._run(memory.remember, content=content, **fields).ids[0]

    def recall(
        self,
        query: str,
        k: int = 10,
        *,
        max_tokens: int | None = None,
        min_score: float | None = None,
        utc_offset: str | int | None = None,
        **filters: Unpack[RecallKeywords],
    ) -> Hits:
        """Searches episodes and knowledge by keyword and meaning, and returns the best matches first.

        Args:
            query: A question or keywords, as plain text. There is no search syntax.
            k: The maximum number of hits.
            max_tokens: Omits hits until the reply's text for a model fits in this many tokens.
            min_score: Omits hits that score lower, on a scale of 0 to 1.
            utc_offset: The asker's offset, for days such as "yesterday": `"+10:00"`, or a number of minutes.
            **filters: Conditions that must all hold. `type` also accepts kinds of knowledge, such as `"fact"`.
        """
        options = {"max_tokens": max_tokens, "min_score": min_score, "utc_offset": utc_offset}
        result = self._run(memory.recall, query=query, k=k, **options, **filters)
        return Hits(result.hits, result.omitted, result.notices, result.interpretation)

    def get(self, id: str, **scopes: Unpack[ScopeKeywords]) -> EpisodeDetail:
        """Returns one episode or knowledge record in full, with its entities and sources."""
        return self._run(memory.get, id=id, **scopes)

    def list(self, *, cursor: str | None = None, limit: int = 100, **filters: Unpack[FilterKeywords]) -> EpisodePage:
        """Returns a page of episodes, in the order in which they were stored."""
        return self._run(memory.list_episodes, cursor=cursor, limit=limit, **filters)

    def forget(
        self,
        id: str | None = None,
        *,
        confirm: bool = False,
        request_id: str | None = None,
        **filters: Unpack[FilterKeywords],
    ) -> Forgotten:
        """Permanently erases records, with their older versions and what was learned from them alone.

        Args:
            id: An episode, a knowledge record or a run.
            confirm: Required to erase by filters or by scope. Without it, the call raises an `InvalidError` that counts
                the episodes.
            **filters: Instead of `id`, the episodes to erase. `scope` alone erases all of that scope's data.
        """
        return self._run(memory.forget, id=id, confirm=confirm, request_id=request_id, **filters)

    def tasks(
        self,
        status: str | Sequence[str] | None = None,
        assignee: str | None = None,
        *,
        ticket_id: str | None = None,
        **scopes: Unpack[ScopeKeywords],
    ) -> builtins.list[Task]:
        """Returns tickets with their current state and history, most recently changed first."""
        return self._run(relations.tasks, status=status, assignee=assignee, ticket_id=ticket_id, **scopes).tasks

    def entity(
        self, name: str, *, kind: EntityKind | None = None, limit: int | None = None, **scopes: Unpack[ScopeKeywords]
    ) -> EntityView:
        """Returns an entity's timeline, neighbours and relationships. `kind` picks one of a name's meanings."""
        return self._run(relations.entity, name=name, kind=kind, limit=limit, **scopes)

    def merge_entities(
        self,
        name: str,
        other: str,
        *,
        kind: EntityKind | None = None,
        other_kind: EntityKind | None = None,
        scope: str | None = None,
    ) -> builtins.list[EntitySummary]:
        """Makes two names one entity, and returns it in a list."""
        kinds = {"kind": kind, "other_kind": other_kind}
        return self._run(entities.merge_entities, name=name, other=other, scope=scope, **kinds).entities

    def split_entities(
        self,
        name: str,
        other: str,
        *,
        kind: EntityKind | None = None,
        other_kind: EntityKind | None = None,
        scope: str | None = None,
    ) -> builtins.list[EntitySummary]:
        """Makes two names separate entities, and returns both."""
        kinds = {"kind": kind, "other_kind": other_kind}
        return self._run(entities.split_entities, name=name, other=other, scope=scope, **kinds).entities

    def related(
        self,
        id: str,
        k: int | None = None,
        *,
        hours: float | None = None,
        type: EpisodeType | Sequence[EpisodeType] | None = None,
        **scopes: Unpack[ScopeKeywords],
    ) -> builtins.list[Related]:
        """Returns the episodes that are close in time to this one and share its entities, closest first."""
        return self._run(relations.related, id=id, k=k, hours=hours, type=type, **scopes).related

    # Streams and their events

    def create_stream(self, title: str, *, scope: str | None = None, request_id: str | None = None) -> Stream:
        """Creates an empty stream."""
        return self._run(episodic.create_memory, title=title, scope=scope, request_id=request_id)

    def streams(self, *, include_archived: bool = False, **scopes: Unpack[ScopeKeywords]) -> builtins.list[Stream]:
        """Lists the streams."""
        pages = self._pages(episodic.list_memories, include_archived=include_archived, **scopes)
        return [stream for page in pages for stream in page.memories]

    def stream(self, memory_id: str | None = None, **where: Unpack[StreamKeywords]) -> Stream:
        """Returns one stream, by its id or by its swarm's."""
        return self._run(episodic.get_memory, memory_id=memory_id, **where)

    def rename(self, memory_id: str | None = None, *, title: str, **where: Unpack[StreamKeywords]) -> Stream:
        """Changes a stream's title."""
        return self._run(episodic.update_title, memory_id=memory_id, title=title, **where)

    def archive(self, memory_id: str | None = None, **where: Unpack[StreamKeywords]) -> Stream:
        """Archives a stream: it takes no new events, and its events stop fading."""
        return self._run(episodic.archive_memory, memory_id=memory_id, **where)

    def unarchive(self, memory_id: str | None = None, **where: Unpack[StreamKeywords]) -> Stream:
        """Makes an archived stream active again."""
        return self._run(episodic.unarchive_memory, memory_id=memory_id, **where)

    def append(
        self,
        memory_id: str | None = None,
        *,
        event_type: str,
        emitting_agent_id: str,
        payload: Any,
        swarm_id: str | None = None,
        team_id: str | None = None,
        tags: Sequence[str] | None = None,
        scope: str | None = None,
        request_id: str | None = None,
    ) -> Event:
        """Adds an event to a stream. A swarm's first event creates its stream.

        Args:
            memory_id: The stream's id. Give this or `swarm_id`.
            event_type: A category of your choice, such as `"task_assigned"`.
            emitting_agent_id: The agent that wrote the event.
            payload: A string or any JSON value, which is stored exactly.
            swarm_id: Identifies the stream that a swarm's agents share.
        """
        where = {"memory_id": memory_id, "swarm_id": swarm_id, "scope": scope, "request_id": request_id}
        event = {"event_type": event_type, "emitting_agent_id": emitting_agent_id, "team_id": team_id, "tags": tags}
        return self._run(episodic.append_event, payload=payload, **where, **event)

    def events(
        self, memory_id: str | None = None, *, limit: int | None = None, **query: Unpack[EventKeywords]
    ) -> EventPage:
        """Returns a page of a stream's events, oldest first."""
        return self._run(episodic.query_events, memory_id=memory_id, limit=limit, **query)

    def follow(
        self, memory_id: str | None = None, *, idle_timeout: float | None = None, **query: Unpack[EventKeywords]
    ) -> Follower:
        """Iterates over new events as any process writes them, until the follower or this memory is closed.

        Args:
            memory_id: The stream's id. Without it or `swarm_id`, follows every active stream.
            idle_timeout: Ends the iteration after this many seconds without an event.
            **query: Filters on the events. Iteration starts now, unless `cursor`, `since`, `last_minutes` or
                `last_count` selects earlier events.
        """
        follower = Follower(
            lambda page: self._run(maintenance.events, **page),
            {"memory_id": memory_id, **query},
            idle_timeout,
            lambda arguments, wake: self._backend.subscribe(self.workspace, arguments, wake),
        )
        self._followers.add(follower)
        return follower

    def event_types(self, memory_id: str | None = None, **where: Unpack[StreamKeywords]) -> builtins.list[str]:
        """Lists the distinct event types in a stream."""
        return self._run(episodic.get_event_types, memory_id=memory_id, **where).event_types

    def tags(self, memory_id: str | None = None, **where: Unpack[StreamKeywords]) -> builtins.list[str]:
        """Lists the distinct tags in a stream."""
        return self._run(episodic.get_tags, memory_id=memory_id, **where).tags

    def agents(self, memory_id: str | None = None, **where: Unpack[StreamKeywords]) -> builtins.list[str]:
        """Lists the agents that wrote to a stream."""
        return self._run(episodic.get_agents, memory_id=memory_id, **where).agents

    # Traces and knowledge

    def record(
        self, messages: Sequence[Mapping[str, Any]] | None = None, *, outcome: Outcome, **fields: Unpack[TraceKeywords]
    ) -> str:
        """Stores a finished run with its credentials masked, and returns the id of its trace.

        Args:
            messages: The conversation, in OpenAI's or Anthropic's format.
            outcome: How the run ended. Failed runs are learned from too.
            **fields: `tool_graph` lists the tool calls, instead of those in `messages`. `goal` defaults to the user's
                first message. `retrieval_ids` credits those retrievals' lessons with the outcome. Recording the same
                `key` again replaces the trace.
        """
        return self._run(experience.record, messages=messages, outcome=outcome, **fields).id

    def suggest(
        self,
        goal: str,
        calls: Sequence[str | Mapping[str, Any]] = (),
        *,
        k: int | None = None,
        **scopes: Unpack[ScopeKeywords],
    ) -> Suggestion:
        """Returns the likely next tools, competences, plans and pitfalls for a run with this goal and these calls."""
        return self._run(experience.suggest, goal=goal, calls=calls, k=k, **scopes)

    def feedback(
        self, id: str, helpful: bool, *, request_id: str | None = None, **scopes: Unpack[ScopeKeywords]
    ) -> EpisodeDetail:
        """Reports that a record helped, which reinforces it, or that it misled."""
        return self._run(experience.feedback, id=id, helpful=helpful, request_id=request_id, **scopes)

    def consolidate(self, *, dry_run: bool = False, if_due: bool = False, seconds: float | None = None) -> Consolidated:
        """Turns new episodes into facts, competences and plans, and prunes the records that have faded."""
        return self._run(knowledge.consolidate, dry_run=dry_run, if_due=if_due, seconds=seconds)

    def facts(
        self,
        subject: str | None = None,
        predicate: str | None = None,
        *,
        as_of: datetime | str | None = None,
        **scopes: Unpack[ScopeKeywords],
    ) -> builtins.list[Fact]:
        """Returns the facts that hold now, or that held at `as_of`."""
        pages = self._pages(knowledge.facts, subject=subject, predicate=predicate, as_of=as_of, **scopes)
        return [fact for page in pages for fact in page.facts]

    def knowledge(
        self,
        type: KnowledgeKind | Sequence[KnowledgeKind] | None = None,
        *,
        status: Statuses = None,
        cursor: str | None = None,
        limit: int | None = None,
        **scopes: Unpack[ScopeKeywords],
    ) -> KnowledgePage:
        """Returns a page of knowledge records: by default, those that are active or contested."""
        return self._run(listings.list_knowledge, type=type, status=status, cursor=cursor, limit=limit, **scopes)

    def competences(self, *, status: Statuses = None, **scopes: Unpack[ScopeKeywords]) -> builtins.list[Competence]:
        """Lists the competences: by default, those that are active or contested."""
        pages = self._pages(listings.list_knowledge, type="competence", status=status, **scopes)
        return [competence for page in pages for competence in page.competences]

    def plans(self, *, status: Statuses = None, **scopes: Unpack[ScopeKeywords]) -> builtins.list[Plan]:
        """Lists the plans: by default, those that are active or contested."""
        pages = self._pages(listings.list_knowledge, type="plan", status=status, **scopes)
        return [plan for page in pages for plan in page.plans]

    def sources(self, id: str, **scopes: Unpack[ScopeKeywords]) -> builtins.list[Source]:
        """Returns every episode that supports a knowledge record, newest first."""
        pages = self._pages(listings.list_sources, id=id, **scopes)
        return [source for page in pages for source in page.sources]

    def revise(
        self,
        id: str,
        action: Action,
        *,
        object: str | None = None,
        content: str | None = None,
        rationale: str | None = None,
        actor: str | None = None,
        request_id: str | None = None,
        **scopes: Unpack[ScopeKeywords],
    ) -> EpisodeDetail:
        """Corrects a knowledge record, adds the change to its audit trail, and returns the current record.

        Args:
            id: The knowledge record.
            action: `supersede` gives a fact a new value from now on. `contest` marks the record as doubtful, `retract`
                marks it as wrong, and `restore` undoes either. `reword` changes only its text.
            object: The new value, for `supersede`.
            content: The new text, for `reword`.
            rationale: The reason, for the audit trail.
            actor: Who made the change, for the audit trail.
        """
        change = {"object": object, "content": content, "rationale": rationale, "actor": actor}
        return self._run(knowledge.revise, id=id, action=action, request_id=request_id, **scopes, **change)

    def pin(self, id: str, pinned: bool = True, **scopes: Unpack[ScopeKeywords]) -> EpisodeDetail:
        """Exempts a record from fading. With `pinned=False`, it fades again."""
        return self._run(knowledge.pin, id=id, pinned=pinned, **scopes)

    # Lessons

    def retrieve(
        self, query: str, k: int | None = None, *, algorithm: str | None = None, **scopes: Unpack[ScopeKeywords]
    ) -> Retrieved:
        """Returns the lessons relevant to a task, best first, and a `retrieval_id` for `feedback` or `record`.

        Args:
            query: The task. Name a tool to get the lessons about its errors.
            k: The maximum number of lessons. Default: 5.
            algorithm: `"ACE"`, `"ReasoningBank"` or `"ReMe"`. Default: the configured algorithm.
        """
        return self._run(task_memory.retrieve, query=query, k=k, algorithm=algorithm, **scopes)

    def learn(self, content: str, **fields: Unpack[LessonKeywords]) -> Learned:
        """Stores a lesson with its credentials masked. It can be retrieved as soon as this returns.

        Args:
            content: The finding or rule, understandable on its own.
            **fields: `when_to_use` is the situation in which it applies, `section` is its category, and `query` is the
                task on which it was learned. `tools_used` lists the tool calls in order, with any errors. A later
                lesson with the same `key` replaces it.
        """
        return self._run(task_memory.learn, content=content, **fields)

    def lessons(self, *, status: Statuses = None, **scopes: Unpack[ScopeKeywords]) -> builtins.list[Lesson]:
        """Lists the lessons: by default, those that are active or contested."""
        pages = self._pages(listings.list_knowledge, type="lesson", status=status, **scopes)
        return [lesson for page in pages for lesson in page.lessons]

    def clear_lessons(self, *, confirm: bool = False, **scopes: Unpack[ScopeKeywords]) -> Cleared:
        """Erases the shared lessons, one scope's, or all scopes'. Without `confirm`, only counts them."""
        return self._run(task_memory.clear, confirm=confirm, **scopes)

    # Contexts and runs

    def assemble(
        self,
        task: str,
        history: Sequence[Mapping[str, Any]] = (),
        budget: int | None = None,
        *,
        tools: Sequence[Mapping[str, Any]] = (),
        rules: Sequence[str] = (),
        **scopes: Unpack[ScopeKeywords],
    ) -> Assembled:
        """Builds the messages and tools of a model call, with the relevant memories, within a token budget.

        Args:
            task: The user's request, which is also the query for memories.
            history: Chat messages, in OpenAI's or Anthropic's format. The oldest are dropped first.
            budget: The maximum number of tokens, including the tools. Default: 8,000.
            tools: Tool schemas, most important first.
            rules: Instructions for the system message. If they don't all fit, the call raises an `InvalidError`.
        """
        return self._run(
            context.context_assemble, task=task, history=history, budget=budget, tools=tools, rules=rules, **scopes
        )

    def runs(
        self,
        *,
        agent: str | None = None,
        status: RunStatus | None = None,
        cursor: str | None = None,
        limit: int | None = None,
        **scopes: Unpack[ScopeKeywords],
    ) -> RunPage:
        """Returns a page of runs, newest first."""
        return self._run(runs.list_runs, agent=agent, status=status, cursor=cursor, limit=limit, **scopes)

    def get_run(self, id: str) -> RunDetail:
        """Returns a run with its children and all its steps."""
        pages = list(self._pages(runs.get_run, id=id))
        return pages[-1].model_copy(update={"steps": [step for page in pages for step in page.steps]})

    def approve(self, id: str, *, actor: str | None = None) -> DecidedRun:
        """Approves one of a suspended run's `pending` calls, by its id. `notices` says what continues the run."""
        return self._run(approvals.decide, id=id, approved=True, actor=actor)

    def reject(self, id: str, reason: str | None = None, *, actor: str | None = None) -> DecidedRun:
        """Rejects one of a suspended run's `pending` calls. When the run is resumed, the model reads the reason."""
        return self._run(approvals.decide, id=id, approved=False, reason=reason, actor=actor)

    def set_outcome(
        self, id: str, outcome: Outcome, *, request_id: str | None = None, **scopes: Unpack[ScopeKeywords]
    ) -> OutcomeSet:
        """Says whether a run or a trace reached its goal. What was learned from it follows the new outcome."""
        return self._run(outcomes.set_outcome, id=id, outcome=outcome, request_id=request_id, **scopes)

    # Import and export

    def export(self) -> Iterator[JsonObject]:
        """Yields every record in the workspace. Saved as JSON Lines, they are a file that `import_path` restores."""
        for page in self._pages(maintenance.export):
            yield from page.records

    def salvage(self, lost: Callable[[str], None]) -> Iterator[JsonObject]:
        """Like `export`, for a damaged store. `lost` is called with a message for each part that can't be read."""
        for page in self._pages(maintenance.export, salvage=True):
            for notice in page.notices:
                lost(notice)
            yield from page.records

    def import_path(
        self,
        *paths: str | os.PathLike[str],
        format: str | None = None,
        scope: str | None = None,
        stream: str | None = None,
        include_forgotten: bool = False,
        progress: Callable[[int], None] | None = None,
        dry_run: bool = False,
        date_order: str | None = None,
        exclude: Iterable[str] = (),
        encoding: str | None = None,
        columns: Mapping[str, str] | None = None,
        statuses: Mapping[str, str] | None = None,
        unshare: bool = False,
    ) -> ImportReport:
        """Imports files, folders, zips and git histories. Importing again adds only what is new or changed.

        Args:
            format: The name of an import format. Default: detected from each file.
            stream: The id of the stream to import into.
            include_forgotten: Also imports the items that were forgotten, which are otherwise skipped.
            progress: Called with the number of items read so far.
            dry_run: Counts what would be added, lists sample records and ignored fields, and stores nothing.
            date_order: `"dmy"`, `"mdy"` or `"ymd"`, for a file whose dates are ambiguous.
            exclude: Patterns, written as in `.gitignore`, for the files to skip in a folder or zip.
            encoding: The encoding of text, such as `"cp1250"`. Default: detected from each file.
            columns: The column or JSON field that holds each field of an episode, such as `{"content": "Body"}`.
            statuses: What the statuses of tickets and decisions mean, such as `{"Parked": "blocked"}`.
            unshare: Erases the shared copies that an earlier import made of the records that now have a scope.
        """
        with importing():
            from erstwhile.importers import Importer

        options = {"include_forgotten": include_forgotten} | ({"dry_run": True} if dry_run else {})

        def send(records: builtins.list[JsonObject]) -> Imported:
            return self._run(maintenance.import_records, records=records, **options)

        def list_stored(scope: str | None, **filters: Any) -> Iterator[Episode]:
            # A write-only key can still import; it just can't follow renames.
            with suppress(DeniedError):
                for page in self._pages(memory.list_episodes, scope=scope, **filters):
                    yield from (
                        episode
                        for episode in page.episodes
                        if (episode.scope == scope or filters.get("all_scopes")) and not episode.replaced_by
                    )

        def forget_shared(id: str) -> None:
            # An older version is erased with the newer one.
            with suppress(NotFoundError):
                self.forget(id)

        importer = Importer(send, self.config.limits, list_stored, dry_run, forget_shared if unshare else None)
        return importer.run(
            paths, format, scope, stream, progress, date_order, exclude or (), encoding, columns, statuses
        )

    # Maintenance

    def flush(self, timeout: float | None = None, progress: Callable[[Backlog], None] | None = None) -> Backlog:
        """Waits until each stored episode is enriched or has failed another attempt, and returns the backlog."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        through = None
        notices: builtins.list[str] = []
        while True:
            seconds = max(0.0, min(_FLUSH_SLICE_SECONDS, deadline - time.monotonic()))
            flush_slice = partial(self._run, maintenance.flush, seconds=seconds, through=through)
            call = BackgroundCall(flush_slice, join_at_exit=True) if timeout and not self.is_remote else None
            if call and not call.wait(deadline + _FLUSH_GRACE_SECONDS):
                status = self.status()
                return Backlog(pending=status.pending, failed=status.failed, notices=[_FLUSH_TIMED_OUT])
            backlog = call.result() if call else flush_slice()
            if progress:
                progress(backlog)
            # A later slice doesn't retry the jobs that failed, so it can't say why they did.
            notices = backlog.notices or (notices if backlog.failed else [])
            if backlog.settled or time.monotonic() >= deadline:
                return Backlog(pending=backlog.pending, failed=backlog.failed, notices=notices)
            through = backlog.through

    def status(self) -> Status:
        """Returns the workspace's counts, model, queue and consolidation schedule."""
        return self._run(maintenance.status)

    def reindex(self) -> Backlog:
        """Switches the workspace to this process's model and rebuilds its indexes. `flush` waits for the vectors."""
        return self._run(maintenance.reindex)

    def check(self) -> Checked:
        """Checks the store's integrity, and the workspace's indexes against its log. It changes nothing."""
        return self._run(maintenance.check)

    def scan(self, *, confirm: bool = False) -> Scanned:
        """Lists where the workspace holds credentials, in all scopes. With `confirm`, masks them permanently."""
        return self._run(maintenance.scan, confirm=confirm)
