"""What the framework adapters share: tool calls that raise their errors, and a key-value namespace."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from erstwhile.async_memory import AsyncMemory
from erstwhile.errors import error_of
from erstwhile.memory import Memory
from erstwhile.types.base import JsonObject

_PAGE_SIZE = 500


def sync_memory(memory: Memory | AsyncMemory) -> Memory:
    return memory.sync if isinstance(memory, AsyncMemory) else memory


def call(memory: Memory, tool: str, /, **arguments: Any) -> JsonObject:
    reply = memory.call(tool, arguments)
    if "error" in reply:
        raise error_of(reply)
    return reply


@dataclass(frozen=True)
class KeyValueNamespace:
    """One namespace of the kv tools."""

    memory: Memory
    namespace: str
    scope: str | None

    def _call(self, tool: str, /, **arguments: Any) -> JsonObject:
        return call(self.memory, tool, namespace=self.namespace, scope=self.scope, **arguments)

    def get(self, key: str) -> Any:
        return self._call("kv_get", key=key)["value"]

    def set(self, key: str, value: object, seconds: float | None = None) -> None:
        self._call("kv_set", key=key, value=value, ttl_seconds=seconds)

    def compare_and_set(self, key: str, expected: object, value: object, seconds: float | None = None) -> bool:
        return bool(self._call("kv_set", key=key, value=value, expected=expected, ttl_seconds=seconds)["stored"])

    def delete(self, key: str) -> None:
        self._call("kv_delete", key=key)

    def scan(self, prefix: str, page_size: int = _PAGE_SIZE) -> Iterator[tuple[str, Any]]:
        cursor = None
        while True:
            reply = self._call("kv_list", prefix=prefix, cursor=cursor, limit=page_size)
            yield from ((item["key"], item["value"]) for item in reply["items"])
            if (cursor := reply["nextCursor"]) is None:
                return
