"""The OpenAI Agents SDK: a runner that gives agents memory, and a session in a memory's key-value store.

In a session, the items of one write form a part, which is saved as chunks of JSON text. A compare-and-set then adds the
part to the session's index. So a write is atomic, whatever its size and however many writers there are.
"""

import inspect
import json
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from anyio import to_thread

try:
    from agents import (
        Agent,
        ModelResponse,
        RunConfig,
        RunContextWrapper,
        RunHooks,
        Runner,
        RunResult,
        RunResultStreaming,
        RunState,
        SessionSettings,
        TResponseInputItem,
        get_conversation_history_wrappers,
    )
    from agents.memory import SessionABC, await_session_mutation, coerce_session_settings
    from agents.run_config import CallModelData, ModelInputData
except ModuleNotFoundError as error:
    raise ImportError('this needs the openai-agents extra: in the clone, run pip install ".[openai-agents]"') from error

from erstwhile.async_memory import AsyncMemory
from erstwhile.errors import InvalidError, UnavailableError, quoted
from erstwhile.integrations.adapter import Adapter, Step, joined
from erstwhile.integrations.base import KeyValueNamespace, sync_memory
from erstwhile.memory import Memory
from erstwhile.text.hashing import digest, new_id
from erstwhile.text.private import escape_tags, without_private
from erstwhile.types.base import JsonObject

__all__ = ["ErstwhileRunner", "ErstwhileSession"]

Items = list[TResponseInputItem]
Input = str | Items | RunState[Any]
Result = TypeVar("Result")

# How the SDK tells the model that a tool raised an exception.
_TOOL_ERROR = "An error occurred while running the tool."


class ErstwhileRunner(Adapter[Any]):
    """Used in place of `Runner`. A function for `scope` or `conversation` takes the run's `context`.

    The default conversation is the id of the run's `session`, or its `conversation_id`.
    """

    async def run(self, starting_agent: Agent[Any], input: Input, **options: Any) -> RunResult:
        return await Runner.run(starting_agent, input, **self._with_memory(options))

    def run_sync(self, starting_agent: Agent[Any], input: Input, **options: Any) -> RunResult:
        return Runner.run_sync(starting_agent, input, **self._with_memory(options))

    def run_streamed(self, starting_agent: Agent[Any], input: Input, **options: Any) -> RunResultStreaming:
        return Runner.run_streamed(starting_agent, input, **self._with_memory(options))

    def _with_memory(self, options: dict[str, Any]) -> dict[str, Any]:
        """Adds a filter and hooks, which call the caller's own first."""
        config = options.get("run_config") or {}
        own_filter = (vars(config) if isinstance(config, RunConfig) else config).get("call_model_input_filter")
        own_hooks = options.get("hooks") or RunHooks()
        conversation = getattr(options.get("session"), "session_id", None) or options.get("conversation_id")
        step: Step | None = None
        transcript = _Transcript()

        async def add_brief(call: CallModelData[Any]) -> ModelInputData:
            nonlocal step
            filtered = own_filter(call) if own_filter else call.model_data
            data: ModelInputData = await filtered if inspect.isawaitable(filtered) else filtered
            step = await self._abefore(call.context, partial(transcript.before_call, data.input), conversation)
            return replace(data, instructions=joined(data.instructions, step.text)) if step and step.text else data

        async def on_llm_end(context: RunContextWrapper[Any], agent: Agent[Any], response: ModelResponse) -> None:
            await own_hooks.on_llm_end(context, agent, response)
            await self._aafter(step, partial(transcript.after_call, response))

        hooks: RunHooks[Any] = RunHooks()
        vars(hooks).update({name: getattr(own_hooks, name) for name in dir(hooks) if name.startswith("on_")})
        vars(hooks)["on_llm_end"] = on_llm_end
        change: dict[str, Any] = {"call_model_input_filter": add_brief}
        changed = replace(config, **change) if isinstance(config, RunConfig) else config | change
        return options | {"run_config": changed, "hooks": hooks}


class _Transcript:
    """What happened in a run. A handoff may remove earlier items from the model's input, or summarise them."""

    def __init__(self) -> None:
        self._items: list[Any] = []
        # The ids of the calls in the last reply, or None before the first.
        self._waiting: set[str] | None = None

    def before_call(self, input: Sequence[Any]) -> list[Any]:
        if self._waiting is None:
            self._items = [_with_status(item) for item in input if not _is_summary(item)]
        else:
            self._items += [
                _with_status(item) for item in input if "output" in item and item.get("call_id") in self._waiting
            ]
            self._waiting.clear()
        return self._items

    def after_call(self, response: ModelResponse) -> list[Any]:
        reply: list[Any] = response.to_input_items()
        self._items += reply
        self._waiting = {item["call_id"] for item in reply if "call_id" in item}
        return reply


def _with_status(item: Any) -> Any:
    output = item.get("output") if isinstance(item, dict) else None
    return item | {"status": "error"} if isinstance(output, str) and output.startswith(_TOOL_ERROR) else item


def _is_summary(item: Any) -> bool:
    content = item.get("content") if isinstance(item, dict) and item.get("role") == "assistant" else None
    return isinstance(content, str) and all(marker in content for marker in get_conversation_history_wrappers())


class ErstwhileSession(SessionABC):
    """A `Session` on a local or remote memory. Each `scope` has its own sessions."""

    def __init__(
        self,
        session_id: str,
        memory: Memory | AsyncMemory,
        *,
        scope: str | None = None,
        session_settings: SessionSettings | dict[str, Any] | None = None,
    ) -> None:
        self.session_id = session_id
        self.session_settings = None if session_settings is None else coerce_session_settings(session_settings)
        self._last_call: threading.Event | None = None
        self._values = KeyValueNamespace(sync_memory(memory), "openai-agents", scope)
        self._key = digest(session_id)
        # A chunk is stored as a JSON string, and escaping at most doubles the size of ASCII text.
        self._chunk_size = max(1, sync_memory(memory).config.limits.content_bytes // 3)

    async def get_items(self, limit: int | None = None) -> Items:
        """The items in order: all of them, or the last `limit`."""
        if limit is None and self.session_settings:
            limit = self.session_settings.limit
        return await self._in_order(partial(self._get, None if limit is None or limit < 0 else limit))

    async def add_items(self, items: Items) -> None:
        if items:
            await self._in_order(partial(self._add, items))

    async def pop_item(self) -> TResponseInputItem | None:
        return await self._in_order(self._pop)

    async def clear_session(self) -> None:
        await self._in_order(self._clear)

    async def _in_order(self, function: Callable[[], Result]) -> Result:
        """A thread can't be cancelled, so a cancelled call still completes, and it does so before the next begins."""
        previous, done = self._last_call, threading.Event()
        self._last_call = done

        def run() -> Result:
            if previous:
                previous.wait()
            return function()

        try:
            return await await_session_mutation(to_thread.run_sync(run))
        finally:
            done.set()

    def _get(self, limit: int | None) -> Items:
        while True:
            index = self._values.get(self._key)
            parts: list[JsonObject] = []
            count = 0
            for part in reversed(index or []):
                if limit is None or count < limit:
                    parts.append(part)
                    count += part["items"]
            if (items := self._load(index, parts[::-1])) is not None:
                return items if limit is None else items[max(0, count - limit) :]

    def _add(self, items: Items) -> None:
        part = self._save(items)
        while True:
            index = self._values.get(self._key)
            if self._values.compare_and_set(self._key, index, [*(index or []), part]):
                return

    def _pop(self) -> TResponseInputItem | None:
        while index := self._values.get(self._key):
            if (items := self._load(index, index[-1:])) is None:
                continue
            rest = [self._save(items[:-1])] if items[:-1] else []
            if self._values.compare_and_set(self._key, index, index[:-1] + rest):
                self._erase(index[-1:])
                return items[-1]
            self._erase(rest)
        return None

    def _clear(self) -> None:
        while index := self._values.get(self._key):
            if self._values.compare_and_set(self._key, index, []):
                self._erase(index)
                return

    def _chunk_keys(self, part: JsonObject) -> list[str]:
        return [f"{self._key}/{part['id']}/{number}" for number in range(part["pieces"])]

    def _save(self, items: Items) -> JsonObject:
        try:
            text = escape_tags(without_private(json.dumps(items, separators=(",", ":"))))
        except (TypeError, ValueError) as error:
            raise InvalidError(f"a session's items must be JSON: {error}") from None
        starts = range(0, len(text), self._chunk_size)
        part = {"id": new_id("part"), "pieces": len(starts), "items": len(items)}
        for key, start in zip(self._chunk_keys(part), starts, strict=True):
            self._values.set(key, text[start : start + self._chunk_size])
        return part

    def _load(self, index: Any, parts: Sequence[JsonObject]) -> Items | None:
        """Returns None if another writer has removed one of the parts since `index` was read."""
        keys = [key for part in parts for key in self._chunk_keys(part)]
        if len(parts) > 1 and len(parts) == len(index):
            chunks = dict(self._values.scan(f"{self._key}/", page_size=100))
        else:
            chunks = {key: self._values.get(key) for key in keys}
        if all(map(chunks.get, keys)):
            return [
                item for part in parts for item in json.loads("".join(chunks[key] for key in self._chunk_keys(part)))
            ]
        if self._values.get(self._key) == index:
            raise UnavailableError(
                f"part of the session {quoted(self.session_id)} was deleted; clear the session to continue"
            )
        return None

    def _erase(self, parts: Sequence[JsonObject]) -> None:
        for key in (key for part in parts for key in self._chunk_keys(part)):
            self._values.delete(key)
