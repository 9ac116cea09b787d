"""A run's record: each call as a step, and its tool calls as a trace."""

import threading
import time
from typing import Any

from erstwhile.agent.values import status_of
from erstwhile.knowledge.lessons import merge
from erstwhile.text.hashing import digest
from erstwhile.text.masking import mask_json
from erstwhile.text.passages import compact_json
from erstwhile.traces.results import failure_of
from erstwhile.types.base import MEGABYTE, JsonObject, byte_size
from erstwhile.types.runs import Step

_LARGEST_REPLY = 4 * MEGABYTE
_LARGEST_REQUEST = 64_000
_TRACED_CHARACTERS = 6000
_MOST_TRACED = 2000
_DEEPEST = 50
_GOAL_FIELDS = ("task", "goal", "prompt", "query", "question", "message")


def fingerprint(method: str, request: JsonObject) -> str:
    """Of the masked request, so that a secret which a handler only passes along doesn't upset a replay."""
    return digest(method, mask_json(request))


def kept_of(method: str, request: JsonObject) -> JsonObject:
    """A chat sends its whole history each time, and the steps before it hold that already."""
    kept = dict(request)
    for name in ("messages", "history"):
        if method in ("llm.chat", "context.assemble") and isinstance(all := kept.get(name), list) and len(all) > 1:
            kept[name] = [f"… {len(all) - 1} earlier", all[-1]]
    if isinstance(kept.get("tools"), list):
        kept["tools"] = f"… {len(kept['tools'])} schemas"
    masked: JsonObject = mask_json(kept)
    return masked if _fits(masked, _LARGEST_REQUEST) else {"cut": compact_json(masked)[:_LARGEST_REQUEST]}


def _fits(value: Any, most: int) -> bool:
    level = [value]
    for _ in range(_DEEPEST):
        level = [
            item
            for one in level
            if isinstance(one, dict | list)
            for item in (one.values() if isinstance(one, dict) else one)
        ]
        if not level:
            return byte_size(compact_json(value)) <= most
    return False


class Journal:
    """Safe to use from the handler's thread and the watcher's."""

    def __init__(self, input: JsonObject) -> None:
        self._began = time.monotonic()
        self._lock = threading.Lock()
        self._count = 0
        self._waiting: list[Step] = []
        self._messages: list[JsonObject] = []
        self._lessons: dict[str, None] = {}
        self._input = input
        self._task: str | None = None

    def elapsed_ms(self) -> float:
        return round((time.monotonic() - self._began) * 1000, 2)

    def add(
        self, method: str, request: JsonObject, started_ms: float, reply: Any, *, status: str | None = None
    ) -> None:
        masked = mask_json(reply)
        fits = _fits(masked, _LARGEST_REPLY)
        fields = {
            "request": kept_of(method, request),
            "reply": masked if fits else None,
            "lost": None if fits else "too_large",
        }
        fields |= {
            "digest": fingerprint(method, request),
            "masked": masked != reply,
            "status": status or status_of(reply),
        }
        with self._lock:
            self._count += 1
            times = {"started_ms": started_ms, "duration_ms": max(round(self.elapsed_ms() - started_ms, 2), 0)}
            self._waiting.append(Step.model_validate(fields | times | {"number": self._count, "method": method}))

    def unsaved(self) -> list[Step]:
        with self._lock:
            steps, self._waiting = self._waiting[:1000], self._waiting[1000:]
        return steps

    def put_back(self, steps: list[Step]) -> None:
        with self._lock:
            self._waiting[:0] = steps

    def call_began(self, tool: str, args: Any) -> str | None:
        """Kept as a conversation, whose order says which calls were parallel."""
        if len(self._messages) >= 2 * _MOST_TRACED:
            return None
        id = f"call_{len(self._messages) + 1}"
        args = (
            {name: _short(value) for name, value in list(args.items())[:20]} if isinstance(args, dict) else _short(args)
        )
        self._messages.append(
            {"role": "assistant", "tool_calls": [{"id": id, "function": {"name": tool[:500], "arguments": args}}]}
        )
        return id

    def call_ended(self, id: str | None, started_ms: float, reply: Any, *, from_memory: bool = False) -> None:
        """What memory gave isn't copied into the trace, where it would outlast being forgotten."""
        error = reply["reason"] if status_of(reply) != "ok" else None if from_memory else failure_of(reply)
        content = _short(error) if error else "" if from_memory else _short(reply)
        took = max(self.elapsed_ms() - started_ms, 0)
        if id:
            self._messages.append(
                {"role": "tool", "tool_call_id": id, "content": content, "is_error": bool(error), "duration_ms": took}
            )

    def assembled(self, task: str | None, lessons: list[str]) -> None:
        self._task = self._task or task
        self._lessons |= dict.fromkeys(lessons)

    def trace(self) -> JsonObject:
        """The arguments of `experience_record`. However often a lesson was assembled, the run credits it once."""
        named = next(
            (value for name in _GOAL_FIELDS if isinstance(value := self._input.get(name), str) and value.strip()), None
        )
        goal = (self._task or named or (compact_json(self._input) if self._input else ""))[:4000]
        lessons = list(self._lessons)
        retrievals = [merge.retrieval_id(lessons[at : at + 40]) for at in range(0, len(lessons), 40)]
        calls = {"messages": list(self._messages)} if self._messages else {"tool_graph": []}
        return calls | {"goal": goal, "duration_ms": self.elapsed_ms(), "retrieval_ids": retrievals}


def _short(value: Any) -> Any:
    if _fits(value, _TRACED_CHARACTERS):
        return value
    # Masked before it is cut, or half a secret would no longer be recognised.
    return mask_json(value if isinstance(value, str) else compact_json(value))[:_TRACED_CHARACTERS]
