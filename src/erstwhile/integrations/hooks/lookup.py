"""Finding what bears on a prompt, or with no prompt what a new conversation should know, before time runs out."""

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
from erstwhile.integrations.hooks.settings import Setting, report
from erstwhile.providers.timeouts import BackgroundCall
from erstwhile.store.glance import Excerpt, Glance, glance

Call = Callable[[str, dict[str, Any]], dict[str, Any]]
Source = Callable[[], Iterator[Excerpt]]

_WAIT_SECONDS = 0.3
_OPENING_SECONDS = 4
_QUERY_CHARACTERS = 2000
_LESSONS, _HITS, _LISTED = 3, 12, 200
_RELEVANT_FROM = 0.35
_RECENT = timedelta(days=30)
_DECISION_CHARACTERS = 20_000
_OUTCOME = re.compile(
    r"^#+ +(?:decision|(?:decision )?outcome):? *\n(.{1,900})(?!\S)", re.IGNORECASE | re.MULTILINE | re.DOTALL
)


def look(setting: Setting, prompt: str | None, conversation: object = None) -> list[Excerpt]:
    """What the conversation itself said is left out, because its model already has that."""
    seconds = float(os.environ.get("ERSTWHILE_HOOK_SECONDS") or _WAIT_SECONDS)
    query = prompt and prompt[:_QUERY_CHARACTERS].encode(errors="replace").decode().strip()
    if query == "":
        return []
    terms = None
    if query:
        from erstwhile.text.terms import STOP_WORDS, query_terms

        terms = [term for term in query_terms(query) if term not in STOP_WORDS]
    found = _search(setting, query, terms, seconds)
    found = [excerpt for excerpt in found if not conversation or excerpt.conversation != conversation]
    if terms is None or not found:
        return found

    from erstwhile.integrations.hooks.excerpts import condense

    return list(condense(found, terms))


def _search(setting: Setting, query: str | None, terms: list[str] | None, seconds: float) -> list[Excerpt]:
    if is_server(setting.store):
        return _collect(seconds, _by_tools(_server(setting.store), query, setting.with_lessons))
    if (found := _by_glance(setting, terms, seconds)) is not None:
        return found
    return _collect(seconds + _OPENING_SECONDS, [partial(_by_library, setting, query)])


def _collect(seconds: float, sources: list[Source]) -> list[Excerpt]:
    """What the sources, working side by side, have given when the time is up."""
    results: list[list[Excerpt]] = [[] for _ in sources]

    def drain(source: Source, into: list[Excerpt]) -> None:
        try:
            into.extend(source())
        except Exception as error:  # noqa: BLE001 - what the other sources found is still of use
            report(error)

    calls = [BackgroundCall(partial(drain, source, into)) for source, into in zip(sources, results, strict=True)]
    deadline = time.monotonic() + seconds
    if not all(call.wait(deadline) for call in calls):
        report(UnavailableError(f"the store took over {seconds:g} s; ERSTWHILE_HOOK_SECONDS gives it longer"))
    return [one for result in results for one in result]


def _by_glance(setting: Setting, terms: list[str] | None, seconds: float) -> list[Excerpt] | None:
    """None if only the library can read this store."""
    if "://" not in setting.store and not Path(setting.store).expanduser().exists():
        return []
    opening, is_foreign = glance(setting.store, setting.workspace or ""), threading.Event()

    def source() -> Iterator[Excerpt]:
        with opening as store:
            if store is None:
                is_foreign.set()
                return
            if terms is None:
                found = [*store.best_lessons(_LESSONS), *store.latest(_HITS)]
            else:
                found = _with_outcomes(store, store.matching(terms))
        yield from [one for one in found if one.type == "lesson" and setting.with_lessons][:_LESSONS]
        yield from (one for one in found if one.type != "lesson")

    found = _collect(seconds, [source])
    return None if is_foreign.is_set() else found


def _with_outcomes(store: Glance, found: list[Excerpt]) -> list[Excerpt]:
    outcomes = {}
    for id in list(dict.fromkeys(passage.id for passage in found if passage.type == "decision"))[:_HITS]:
        if section := _OUTCOME.search(store.opening(id, _DECISION_CHARACTERS)):
            outcomes[id] = re.split(r"\n#{1,2} ", section[1])[0]
    return [passage._replace(outcome=outcomes.get(passage.id, "")) for passage in found]


def _by_library(setting: Setting, query: str | None) -> Iterator[Excerpt]:
    from erstwhile.config import EmbedderConfig, config_from
    from erstwhile.memory import Memory

    config = config_from(setting.layers)
    plain = {"background": False, "embedder": EmbedderConfig(provider="none"), "reranker": None, "llm": None}
    with Memory(setting.store, setting.workspace, config.model_copy(update=plain)) as memory:
        for source in _by_tools(memory.call, query, setting.with_lessons):
            yield from source()


def _server(address: str) -> Call:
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
        except HTTPError as refusal:
            return dict(json.load(refusal))

    return call


def _by_tools(call: Call, query: str | None, with_lessons: bool) -> list[Source]:
    def listed(field: str, tool: str, **arguments: object) -> list[dict[str, Any]]:
        if "error" in (reply := call(tool, arguments)):
            raise error_of(reply)
        return list(reply[field])

    def lessons() -> Iterator[Excerpt]:
        if query:
            found = listed("retrieved_memory", "experience_retrieve", query=query, k=_LESSONS, local_only=True)
        else:
            found = listed("lessons", "memory_knowledge", type="lesson", limit=_LISTED)
            found = sorted(found, key=lambda one: (one["pinned"], one["helpful"] - one["harmful"]))[::-1][:_LESSONS]
        return (_excerpt(one | {"type": "lesson", "timestamp": one["updated_at"]}) for one in found)

    def memories() -> Iterator[Excerpt]:
        if query:
            found = listed("hits", "memory_recall", query=query, k=_HITS, min_score=_RELEVANT_FROM)
            # A trace is of use as the lessons drawn from it.
            found = [one for one in found if (one["type"], one["source"]) != ("event", "claude-code")]
        else:
            since = (datetime.now(UTC) - _RECENT).isoformat()
            found = listed("episodes", "memory_list", type="decision", since=since, limit=_LISTED)[::-1]
        return (_excerpt(one) for one in found if one["type"] != "lesson" and not one.get("replaced_by"))

    return [lessons, memories] if with_lessons else [memories]


def _excerpt(one: dict[str, Any]) -> Excerpt:
    conversation = one["metadata"].get("conversation_id")
    return Excerpt(one["id"], one["type"], one["timestamp"][:10], one.get("author"), conversation, one["content"])
