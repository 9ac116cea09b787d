"""What each model call of a run was sent, stored so that the record grows no faster than the conversation.

A step's `prompt` is a list of parts: each message, as `{"messages": message}`, and each other argument of the call. A
part that an earlier call was sent too is stored as that step's number and the part's index there. A part that was too
large to keep is None.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from erstwhile.store import Transaction, runs
from erstwhile.text.hashing import digest
from erstwhile.text.json_text import compact_json
from erstwhile.types.base import MEGABYTE, JsonObject, byte_size
from erstwhile.types.review import Prompt
from erstwhile.types.runs import Step

MODEL_METHODS = ("llm.chat", "llm.stream")
_MAX_NEW_BYTES = 2 * MEGABYTE
# Stands for the record in a sighting, once the record itself is gone.
_FORGOTTEN = "forgotten in {}"


class PromptWriter:
    """Packs the requests of one run, in the order of their steps."""

    def __init__(self, fits: Callable[[Any, int], bool]) -> None:
        """`fits` says whether a value can be stored in so many bytes."""
        self._fits = fits
        self._stored: dict[str, list[int]] = {}

    def pack(self, number: int, request: JsonObject) -> list[Any] | None:
        """`request` must be masked. None if it has no list of messages, so that no model was called."""
        if not isinstance(messages := request.get("messages"), list):
            return None
        parts = [{"messages": message} for message in messages]
        parts += [{name: value} for name, value in request.items() if name != "messages" and value not in (None, [])]
        packed, room = list[Any](), _MAX_NEW_BYTES
        for part in parts:
            if earlier := self._stored.get(key := digest(part)):
                packed.append(earlier)
            elif self._fits(part, room):
                self._stored[key] = [number, len(packed)]
                packed.append(part)
                room -= byte_size(compact_json(part))
            else:
                packed.append(None)
        return packed


class PromptReader:
    def __init__(self, tx: Transaction, run: str, loaded: Sequence[Step]) -> None:
        self._tx = tx
        self._run = run
        self._prompts = {step.number: step.prompt or [] for step in loaded}

    def read(self, step: Step) -> Prompt | None:
        if step.prompt is None:
            return None
        messages, options = list[Any](), dict[str, Any]()
        for stored in step.prompt:
            if (part := self._resolved(stored)) is None or "messages" in part:
                messages.append(part and part["messages"])
            else:
                options |= part
        return Prompt(messages=messages, options=options)

    def _resolved(self, part: Any) -> JsonObject | None:
        """A client may have stored anything."""
        match part:
            case [int(number), int(index)] if 0 < number < 2**31:
                if number not in self._prompts:
                    steps = runs.steps_of(self._tx, self._run, number - 1, 1)
                    self._prompts[number] = (steps[0].prompt or []) if steps and steps[0].number == number else []
                part = self._prompts[number][index] if 0 <= index < len(self._prompts[number]) else None
        return part if isinstance(part, dict) else None


def may_quote(step: Step) -> bool:
    """Whether a step may hold the text of whatever the run read before it, with no id to find it by."""
    return step.method in (*MODEL_METHODS, "context.assemble") and step.request is not None


def quoting_after(tx: Transaction, run: str, number: int) -> Iterator[Step]:
    return filter(may_quote, runs.steps_after(tx, run, number))


def note_forgotten(tx: Transaction, run: str, number: int) -> None:
    """Records that a step held something that is now forgotten, for the steps that the run has yet to store."""
    if not has_read_forgotten(tx, run):
        runs.add_sighting(tx, run, number, _FORGOTTEN.format(run))


def has_read_forgotten(tx: Transaction, run: str) -> bool:
    return bool(runs.steps_containing(tx, [_FORGOTTEN.format(run)]))
