"""Finding the records that are relevant to a prompt or to a new conversation, within a time limit."""

import json
import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any

from erstwhile.config_files import is_server
from erstwhile.errors import UnavailableError, error_of
from erstwhile.integrations.hooks.excerpts import condense
from erstwhile.integrations.hooks.settings import HookSettings, log_error
from erstwhile.providers.timeouts import BackgroundCall
from erstwhile.store.glance import Excerpt, Glance, glance

Call = Callable[[str, dict[str, Any]], dict[str, Any]]
Source = Callable[[], Iterator[Excerpt]]

_DEFAULT_TIMEOUT = 0.3
_LIBRARY_STARTUP_TIMEOUT = 4
_MAX_QUERY_CHARACTERS = 2000
_MAX_LESSONS, _MAX_HITS, _LIST_LIMIT = 3, 12, 200
_MIN_SCORE = 0.35
_RECENT = timedelta(days=30)
_DECISION_CHARACTERS = 20_000
_OUTCOME = re.compile(
    r"^#+ +(?:decision|(?:decision )?outcome):? *\n(.{1,900})(?!\S)", re.IGNORECASE | re.MULTILINE | re.DOTALL
)


def find_excerpts(settings: HookSettings, prompt: str | None, conversation: object = None) -> list[Excerpt]:
    """Leaves out the conversation's own messages, because its model already has them."""
    seconds = float(os.environ.get("ERSTWHILE_HOOK_SECONDS") or _DEFAULT_TIMEOUT)
    query = prompt and prompt[:_MAX_QUERY_CHARACTERS].encode(errors="replace").decode().strip()
    if query == "":
        return []
    terms = None
    if query:
        from erstwhile.text.terms import STOP_WORDS, query_terms

        terms = [term for term in query_terms(query) if term not in STOP_WORDS]
    excerpts = _search(settings, query, terms, seconds)
    excerpts = [excerpt for excerpt in excerpts if not conversation or excerpt.conversation != conversation]
    if terms is None or not excerpts:
        return excerpts

    return list(condense(excerpts, terms))


def _search(settings: HookSettings, query: str | None, terms: list[str] | None, seconds: float) -> list[Excerpt]:
    if is_server(settings.store):
        return _collect(seconds, _by_tools(_server_caller(settings.store), query, settings.with_lessons))
    if (excerpts := _by_glance(settings, terms, seconds)) is not None:
        return excerpts
    return _collect(seconds + _LIBRARY_STARTUP_TIMEOUT, [partial(_by_library, settings, query)])


def _collect(seconds: float, sources: list[Source]) -> list[Excerpt]:
    """Runs the sources concurrently, and returns the excerpts that they have produced by the timeout."""
    results: list[list[Excerpt]] = [[] for _ in sources]

    def drain(source: Source, into: list[Excerpt]) -> None:
        try:
            into.extend(source())
        except Exception as error:  # noqa: BLE001 - the other sources' results are still useful
            log_error(error)

    calls = [BackgroundCall(partial(drain, source, into)) for source, into in zip(sources, results, strict=True)]
    deadline = time.monotonic() + seconds
    if not all(call.wait(deadline) for call in calls):
        log_error(UnavailableError(f"the store took over {seconds:g} s; raise ERSTWHILE_HOOK_SECONDS to wait longer"))
    return [excerpt for result in results for excerpt in result]


def _by_glance(settings: HookSettings, terms: list[str] | None, seconds: float) -> list[Excerpt] | None:
    """None if only the library can read this store."""
    if "://" not in settings.store and not Path(settings.store).expanduser().exists():
        return []
    opening, is_unsupported = glance(settings.store, settings.workspace or ""), threading.Event()

    def source() -> Iterator[Excerpt]:
        with opening as store:
            if store is None:
                is_unsupported.set()
                return
            if terms is None:
                excerpts = [*store.best_lessons(_MAX_LESSONS), *store.latest(_MAX_HITS)]
            else:
                excerpts = _with_outcomes(store, store.matching(terms))
        yield from [excerpt for excerpt in excerpts if excerpt.type == "lesson" and settings.with_lessons][
            :_MAX_LESSONS
        ]
        yield from (excerpt for excerpt in excerpts if excerpt.type != "lesson")

    excerpts = _collect(seconds, [source])
    return None if is_unsupported.is_set() else excerpts


def _with_outcomes(store: Glance, excerpts: list[Excerpt]) -> list[Excerpt]:
    outcomes = {}
    for id in list(dict.fromkeys(passage.id for passage in excerpts if passage.type == "decision"))[:_MAX_HITS]:
        if section := _OUTCOME.search(store.opening(id, _DECISION_CHARACTERS)):
            outcomes[id] = re.split(r"\n#{1,2} ", section[1])[0]
    return [passage._replace(outcome=outcomes.get(passage.id, "")) for passage in excerpts]


def _by_library(settings: HookSettings, query: str | None) -> Iterator[Excerpt]:
    from erstwhile.config import EmbedderConfig, config_from
    from erstwhile.memory import Memory

    config = config_from(settings.layers)
    plain = {"background": False, "embedder": EmbedderConfig(provider="none"), "reranker": None, "llm": None}
    with Memory(settings.store, settings.workspace, config.model_copy(update=plain)) as memory:
        for source in _by_tools(memory.call, query, settings.with_lessons):
            yield from source()


def _server_caller(address: str) -> Call:
    # The client in providers.http is too slow to import here.
    from urllib.error import HTTPError
    from urllib.request import Request, urlopen

    def call(tool: str, arguments: dict[str, Any]) -> dict[str, Any]:
        request = Request(f"{address.rstrip('/')}/v1/tools/{tool}", json.dumps(arguments).encode())
        request.add_header("Content-Type", "application/json")
        key = os.environ.get("ERSTWHILE_API_KEY", "").strip()
        if not (key and key.isascii() and key.isprintable()):
            raise UnavailableError("a server needs a valid key in ERSTWHILE_API_KEY")
        request.add_unredirected_header("Authorization", f"Bearer {key}")
        try:
            with urlopen(request) as response:
                return dict(json.load(response))
        except HTTPError as error:
            return dict(json.load(error))

    return call


def _by_tools(call: Call, query: str | None, with_lessons: bool) -> list[Source]:
    def fetch(field: str, tool: str, **arguments: object) -> list[dict[str, Any]]:
        if "error" in (reply := call(tool, arguments)):
            raise error_of(reply)
        return list(reply[field])

    def lessons() -> Iterator[Excerpt]:
        if query:
            records = fetch("retrieved_memory", "experience_retrieve", query=query, k=_MAX_LESSONS, local_only=True)
        else:
            records = fetch("lessons", "memory_knowledge", type="lesson", limit=_LIST_LIMIT)
            records = sorted(records, key=lambda record: (record["pinned"], record["helpful"] - record["harmful"]))[
                ::-1
            ][:_MAX_LESSONS]
        return (_excerpt(record | {"type": "lesson", "timestamp": record["updated_at"]}) for record in records)

    def memories() -> Iterator[Excerpt]:
        if query:
            records = fetch("hits", "memory_recall", query=query, k=_MAX_HITS, min_score=_MIN_SCORE)
            # Captured traces are left out, because their lessons are shown instead.
            records = [record for record in records if (record["type"], record["source"]) != ("event", "claude-code")]
        else:
            since = (datetime.now(UTC) - _RECENT).isoformat()
            records = fetch("episodes", "memory_list", type="decision", since=since, limit=_LIST_LIMIT)[::-1]
        return (_excerpt(record) for record in records if record["type"] != "lesson" and not record.get("replaced_by"))

    return [lessons, memories] if with_lessons else [memories]


def _excerpt(record: dict[str, Any]) -> Excerpt:
    conversation = record["metadata"].get("conversation_id")
    return Excerpt(
        record["id"], record["type"], record["timestamp"][:10], record.get("author"), conversation, record["content"]
    )
