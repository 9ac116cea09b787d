"""What every adapter does around a model call: get the brief before it, and store the conversation after it.

An adapter only converts its framework's messages, and puts the brief into the system prompt of one request. The brief
is never a message, so no history holds it.
"""

import logging
import math
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property, partial
from typing import Any, Final, Generic, TypeAlias, TypeVar, get_args
from uuid import UUID

from anyio import to_thread
from pydantic_core import to_jsonable_python

from erstwhile.async_memory import AsyncMemory
from erstwhile.context.brief import without_repeats
from erstwhile.errors import InvalidError, describe, quoted, suggestion
from erstwhile.integrations.base import sync_memory
from erstwhile.memory import Memory
from erstwhile.providers.timeouts import BackgroundCall
from erstwhile.text.masking import mask
from erstwhile.traces.messages import check_content, normalized
from erstwhile.traces.parser import Chat
from erstwhile.types.base import JsonObject
from erstwhile.types.filters import scope_name
from erstwhile.types.profile import Brief
from erstwhile.types.traces import Call, Outcome

__all__ = ["SHARED", "Adapter"]

logger = logging.getLogger("erstwhile")


class Shared(Enum):
    SHARED = "shared"


SHARED: Final = Shared.SHARED
"""In place of a user's id: the unscoped memory, which every user of the workspace reads."""

Context = TypeVar("Context")
Result = TypeVar("Result")
Id: TypeAlias = str | int | UUID
Messages: TypeAlias = Callable[[], Iterable[Any]]

_MAX_CONVERSATIONS = 256
_MAX_OVERDUE_CALLS = 32
# Each write stores a request's whole trace again, so later steps are written only when their number has doubled.
_STEPS_ALWAYS_WRITTEN = 8
_MAX_TASK_CHARACTERS = 20_000
_STORED_BLOCKS = ("text", "input_text", "output_text", "tool_use", "tool_result")


@dataclass(frozen=True)
class Step:
    """One model call, with what the earlier calls for the same user request were given."""

    scope: str | None
    conversation: str | None
    messages: list[JsonObject]
    number: int = 1
    brief: str = ""
    advice: str = ""
    # By the text that each gave, so that advice that is repeated is credited once.
    retrievals: dict[str, str] = field(default_factory=dict)

    @cached_property
    def request(self) -> Chat:
        """The user's last message, and all that follows it."""
        chat = Chat(self.messages)
        starts = [i for i, turn in zip(chat.dialogue_indexes, chat.dialogue, strict=True) if turn.role == "user"]
        return Chat(self.messages[starts[-1] :]) if starts else chat

    @property
    def task(self) -> str | None:
        return next((turn.text for turn in self.request.dialogue if turn.role == "user"), None)

    @property
    def text(self) -> str:
        """What to add to the system prompt. It may be empty."""
        return joined(self.brief, self.advice)


def joined(*texts: str | None) -> str:
    return "\n\n".join(filter(None, texts))


class Adapter(Generic[Context]):
    """The arguments and methods that all adapters have.

    Args:
        scope: The user's id, or a function that takes the framework's context and returns it. If the function fails or
            returns no id, that call runs without memory. `SHARED` chooses the memory that all users read.
        conversation: The conversation's id, or a function that returns it.
        max_tokens: The maximum size of a brief. Default: 600.
        timeout: How many seconds to wait for each read or write. A late write still completes in the background.
    """

    def __init__(
        self,
        memory: Memory | AsyncMemory,
        *,
        scope: Id | Shared | Callable[[Context], Id | Shared | None],
        conversation: Id | Callable[[Context], Id | None] | None = None,
        max_tokens: int | None = None,
        timeout: float = 3.0,
    ) -> None:
        if not callable(scope):
            _scope_of(scope)
        if not 0 < timeout < math.inf:
            raise InvalidError("timeout must be a number of seconds above 0")
        if max_tokens is not None and max_tokens < 0:
            raise InvalidError("max_tokens must not be negative")
        self._memory = sync_memory(memory)
        self._scope, self._conversation = scope, conversation
        self._max_tokens, self._timeout = max_tokens, timeout
        self._lock = threading.Lock()
        self._latest: OrderedDict[tuple[str | None, str | None], Step] = OrderedDict()
        self._overdue: list[BackgroundCall[Any]] = []

    def set_outcome(self, outcome: Outcome, scope: Id | Shared | None = None, conversation: Id | None = None) -> bool:
        """Says how a user's latest request ended, and credits its briefs with that. Returns whether it was stored.

        `scope` is needed if the adapter's is a function. Without `conversation`, the user's latest one is meant.
        """
        if outcome not in get_args(Outcome):
            raise InvalidError(f"outcome {quoted(outcome)} is unknown; {suggestion(str(outcome), get_args(Outcome))}")
        owner = _scope_of(self._scope if scope is None else scope)
        with self._lock:
            steps = [step for step in self._latest.values() if step.scope == owner]
            overdue = list(self._overdue)
        steps = [step for step in steps if conversation is None or step.conversation == str(conversation)]
        if not steps:
            logger.warning("The outcome was not stored: this adapter has seen no recent request of that user.")
            return False

        def store(step: Step) -> bool:
            # A late write would replace this outcome with the one that it inferred.
            for call in overdue:
                call.wait(math.inf)
            self._store(step, outcome)
            # Without tool calls there is no trace to carry the credit.
            if not step.request.calls and outcome in ("success", "failure"):
                for retrieval in step.retrievals.values():
                    self._memory.feedback(retrieval, outcome == "success", scope=step.scope)
            return True

        return bool(self._bounded("Storing the outcome", partial(store, steps[-1])))

    def _before(self, context: Context, messages: Messages, conversation: Id | None = None) -> Step | None:
        """Returns None if this call has no memory. `conversation` is the framework's own id, if it has one."""
        step = self._step(context, messages, conversation)
        return step and self._briefed(step)

    async def _abefore(self, context: Context, messages: Messages, conversation: Id | None = None) -> Step | None:
        step = self._step(context, messages, conversation)
        return step and await to_thread.run_sync(self._briefed, step, abandon_on_cancel=True)

    def _after(self, step: Step | None, reply: Messages) -> None:
        """Stores the history with the model's reply. A reply without tool calls ends the request."""
        if step is None:
            return
        try:
            added = _storable(reply())
            is_final = bool(added) and not Chat(added).calls
            step = replace(step, messages=[*step.messages, *added])
            calls = step.request.calls
        except Exception as error:  # noqa: BLE001 - memory must never stop the agent
            _warn("Reading the model's reply", error)
            return
        with self._lock:
            self._latest[step.scope, step.conversation] = step
            self._latest.move_to_end((step.scope, step.conversation))
            if len(self._latest) > _MAX_CONVERSATIONS:
                self._latest.popitem(last=False)
        if is_final or step.number <= _STEPS_ALWAYS_WRITTEN or step.number.bit_count() == 1:
            has_succeeded = is_final and bool(calls) and calls[-1].result is not None and not calls[-1].failed
            store = partial(self._store, step, "success" if has_succeeded else None)
            self._bounded("Storing the conversation", store, is_urgent=False)

    async def _aafter(self, step: Step | None, reply: Messages) -> None:
        await to_thread.run_sync(self._after, step, reply, abandon_on_cancel=True)

    def _step(self, context: Context, messages: Messages, default_conversation: Id | None) -> Step | None:
        try:
            scope = _scope_of(self._scope(context) if callable(self._scope) else self._scope)
            given = self._conversation(context) if callable(self._conversation) else self._conversation
            conversation = default_conversation if given is None else given
            step = Step(scope, None if conversation in (None, "") else str(conversation), _storable(messages()))
            with self._lock:
                previous = self._latest.get((step.scope, step.conversation))
            return _continued(previous, step) if previous else step
        except Exception as error:  # noqa: BLE001 - memory must never stop the agent
            _warn("Finding the user and the messages", error)
            return None

    def _briefed(self, step: Step) -> Step:
        """A request's brief is read once, so that a tool loop waits once and its prompt stays cached."""
        if step.number == 1:
            brief = self._bounded("Reading the brief", partial(self._brief, step))
            step = replace(step, brief=brief.text, retrievals=_retrieval(brief)) if brief else step
        advice = self._bounded("Reading advice", partial(self._advice, step)) if _last_failure(step) else None
        if advice and advice.text:
            return replace(step, advice=advice.text, retrievals=_retrieval(advice) | step.retrievals)
        return step

    def _brief(self, step: Step) -> Brief:
        texts = [turn.text for turn in Chat(step.messages).dialogue]
        brief = self._memory.brief(
            (step.task or "")[:_MAX_TASK_CHARACTERS],
            scope=step.scope,
            max_tokens=self._max_tokens,
            conversation=step.conversation if self._is_whole(step, texts) else None,
        )
        return without_repeats(brief, texts)

    def _is_whole(self, step: Step, texts: Sequence[str]) -> bool:
        """Whether the model sees the conversation from its start. If not, the brief must bring what was trimmed."""
        if step.conversation is None:
            return False
        filters: JsonObject = {"type": "message", "metadata": {"conversation_id": step.conversation}}
        first = self._memory.list(scope=step.scope, limit=1, **filters).episodes
        return len(texts) > 1 and [episode.content for episode in first] == [texts[0]]

    def _advice(self, step: Step) -> Brief:
        fields = {"tool", "args", "result", "error"}
        calls = [call.model_dump(include=fields) | {"status": "error"} for call in _last_failure(step)]
        return self._memory.brief(scope=step.scope, max_tokens=self._max_tokens, calls=calls)

    def _store(self, step: Step, outcome: Outcome | None) -> None:
        # Passed with the outcome only, so that an unfinished trace credits nothing.
        retrievals = list(step.retrievals.values()) if outcome else []
        self._memory.add_messages(
            step.messages, step.scope, conversation=step.conversation, outcome=outcome, retrieval_ids=retrievals
        )

    def _bounded(self, action: str, function: Callable[[], Result], *, is_urgent: bool = True) -> Result | None:
        """Warns and returns None if the function fails or is late. Only urgent calls wait for a slow memory."""

        def attempt() -> Result | None:
            try:
                return function()
            except Exception as error:  # noqa: BLE001 - memory must never stop the agent
                _warn(action, error)
                return None

        with self._lock:
            self._overdue[:] = [call for call in self._overdue if call.is_running]
            overdue = len(self._overdue)
        if overdue >= _MAX_OVERDUE_CALLS:
            logger.warning("%s was skipped, because memory has not answered %d earlier calls.", action, overdue)
            return None
        call = BackgroundCall(attempt, join_at_exit=True)
        if call.wait(time.monotonic() + (self._timeout if is_urgent or not overdue else 0)):
            return call.result()
        with self._lock:
            self._overdue.append(call)
        logger.warning("%s is slow, so the agent carries on without waiting (timeout=%g).", action, self._timeout)
        return None


def _warn(action: str, error: Exception) -> None:
    logger.warning("%s failed, so the agent carries on without it: %s", action, mask(describe(error)))


def _scope_of(given: object) -> str | None:
    if given is SHARED:
        return None
    if isinstance(given, bool) or not isinstance(given, str | int | UUID) or not str(given).strip():
        raise InvalidError("scope needs a user's id; for the memory that all users read, give SHARED")
    return scope_name(str(given))


def _storable(messages: Iterable[Any]) -> list[JsonObject]:
    """A copy without system prompts, media, and the provider's own items, such as references and compactions."""
    kept = []
    for message in to_jsonable_python(list(messages), exclude_none=True, bytes_mode="base64", fallback=str):
        with suppress(InvalidError):
            check_content(standard := normalized(message))
            if standard.get("role") in ("user", "assistant") and isinstance(standard.get("content"), list):
                standard["content"] = [block for block in standard["content"] if _is_stored(block)]
            if standard.get("role") != "system":
                kept.append(standard)
    return kept


def _is_stored(block: str | JsonObject) -> bool:
    return isinstance(block, str) or block.get("type", "text") in _STORED_BLOCKS


def _continued(previous: Step, step: Step) -> Step:
    """The step with the previous one's brief, if it answers that one's tool calls."""
    waiting = {call.id for call in previous.request.calls if call.result is None}
    # With a history that the provider holds, a request has only the new results.
    if step.task is None and waiting & {message.get("call_id") for message in step.messages}:
        step = replace(step, messages=[*previous.messages, *step.messages])
    if step.task != previous.task or not waiting & {call.id for call in step.request.calls}:
        return step
    return replace(step, number=previous.number + 1, brief=previous.brief, retrievals=previous.retrievals)


def _last_failure(step: Step) -> list[Call]:
    """The last failed call among those that the model has just made, if there is one."""
    calls = step.request.calls
    return [call for call in calls if call.failed and call.depends_on == calls[-1].depends_on][-1:]


def _retrieval(brief: Brief) -> dict[str, str]:
    return {brief.text: brief.retrieval_id} if brief.retrieval_id else {}
