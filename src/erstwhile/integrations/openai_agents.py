"""A conversation of the OpenAI Agents SDK, kept in a memory's values.

The items of one write are saved as pieces of JSON text, and become part of the conversation when a compare-and-set
adds them to its table of contents. So a write is whole or absent, whatever its size and whoever else is writing.
"""

import json
from collections.abc import Sequence
from typing import Any

from anyio import to_thread

try:
    from agents import SessionSettings, TResponseInputItem
    from agents.memory import SessionABC
except ModuleNotFoundError as error:
    raise ImportError('this needs the openai-agents extra: in the clone, run pip install ".[openai-agents]"') from error

from erstwhile.async_memory import AsyncMemory
from erstwhile.errors import InvalidError, UnavailableError, quoted
from erstwhile.integrations.base import Values, blocking
from erstwhile.memory import Memory
from erstwhile.text.hashing import digest, new_id
from erstwhile.types.base import JsonObject

__all__ = ["ErstwhileSession"]

Items = list[TResponseInputItem]


class ErstwhileSession(SessionABC):
    """A `Session` on a memory, local or served. Each `scope` has its own sessions."""

    def __init__(
        self,
        session_id: str,
        memory: Memory | AsyncMemory,
        *,
        scope: str | None = None,
        session_settings: SessionSettings | None = None,
    ) -> None:
        self.session_id = session_id
        self.session_settings = session_settings
        self._values = Values(blocking(memory), "openai-agents", scope)
        self._key = digest(session_id)
        # Held as a JSON string, ASCII text at most doubles.
        self._piece_size = max(1, blocking(memory).config.limits.content_bytes // 3)

    async def get_items(self, limit: int | None = None) -> Items:
        """The items in order: all of them, or the last `limit`."""
        if limit is None and self.session_settings:
            limit = self.session_settings.limit
        return await to_thread.run_sync(self._get, None if limit is None or limit < 0 else limit)

    async def add_items(self, items: Items) -> None:
        if items:
            await to_thread.run_sync(self._add, items)

    async def pop_item(self) -> TResponseInputItem | None:
        return await to_thread.run_sync(self._pop)

    async def clear_session(self) -> None:
        await to_thread.run_sync(self._clear)

    def _get(self, limit: int | None) -> Items:
        while True:
            contents = self._values.get(self._key)
            wanted: list[JsonObject] = []
            count = 0
            for part in reversed(contents or []):
                if limit is None or count < limit:
                    wanted.append(part)
                    count += part["items"]
            if (items := self._load(contents, wanted[::-1])) is not None:
                return items if limit is None else items[max(0, count - limit) :]

    def _add(self, items: Items) -> None:
        part = self._save(items)
        while True:
            contents = self._values.get(self._key)
            if self._values.swap(self._key, contents, [*(contents or []), part]):
                return

    def _pop(self) -> TResponseInputItem | None:
        while contents := self._values.get(self._key):
            if (items := self._load(contents, contents[-1:])) is None:
                continue
            rest = [self._save(items[:-1])] if items[:-1] else []
            if self._values.swap(self._key, contents, contents[:-1] + rest):
                self._erase(contents[-1:])
                return items[-1]
            self._erase(rest)
        return None

    def _clear(self) -> None:
        while contents := self._values.get(self._key):
            if self._values.swap(self._key, contents, []):
                self._erase(contents)
                return

    def _pieces(self, part: JsonObject) -> list[str]:
        return [f"{self._key}/{part['id']}/{number}" for number in range(part["pieces"])]

    def _save(self, items: Items) -> JsonObject:
        try:
            text = json.dumps(items, separators=(",", ":"))
        except (TypeError, ValueError) as error:
            raise InvalidError(f"a session's items must be JSON: {error}") from None
        starts = range(0, len(text), self._piece_size)
        part = {"id": new_id("part"), "pieces": len(starts), "items": len(items)}
        for key, start in zip(self._pieces(part), starts, strict=True):
            self._values.set(key, text[start : start + self._piece_size])
        return part

    def _load(self, contents: Any, parts: Sequence[JsonObject]) -> Items | None:
        """None if another writer has taken one of the parts away since `contents` was read."""
        keys = [key for part in parts for key in self._pieces(part)]
        if len(parts) > 1 and len(parts) == len(contents):
            held = dict(self._values.under(f"{self._key}/", page=100))
        else:
            held = {key: self._values.get(key) for key in keys}
        if all(map(held.get, keys)):
            return [item for part in parts for item in json.loads("".join(held[key] for key in self._pieces(part)))]
        if self._values.get(self._key) == contents:
            raise UnavailableError(f"part of the session {quoted(self.session_id)} was deleted; clear it to go on")
        return None

    def _erase(self, parts: Sequence[JsonObject]) -> None:
        for key in (key for part in parts for key in self._pieces(part)):
            self._values.delete(key)
