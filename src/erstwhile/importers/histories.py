"""Storing a chat history as an application holds it: its new messages, and a trace of each request's tool calls."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import compress
from typing import Any, NamedTuple

from erstwhile.errors import InvalidError, TooLargeError
from erstwhile.knowledge import corrections
from erstwhile.log import histories
from erstwhile.log.histories import Message, Occurrence
from erstwhile.log.index import Text
from erstwhile.log.removal import tombstone_digests
from erstwhile.log.writer import Batch
from erstwhile.store import Transaction, episodes, tombstones
from erstwhile.text.hashing import digest
from erstwhile.text.masking import mask
from erstwhile.traces import parser
from erstwhile.traces.messages import check_content, normalized
from erstwhile.traces.parser import Chat
from erstwhile.types import conventions
from erstwhile.types.base import MAX_NAME_LENGTH, JsonObject, Limits
from erstwhile.types.episodes import LogEntry, NewEpisode
from erstwhile.types.traces import TRACE_EVENT, Call, NewTrace, Outcome, Trace, trace_of

_ONE_EXCHANGE = 2


class _Request(NamedTuple):
    """A user's request, by its number in the dialogue, with the span of the history that it covers and its calls."""

    number: int | None
    start: int
    stop: int
    calls: list[Call]


@dataclass(frozen=True)
class Stored:
    ids: list[str]
    # How many messages were left out because they had been forgotten.
    forgotten: int
    # Each new trace, with the version that it replaces.
    traces: list[tuple[LogEntry, LogEntry | None]]


@dataclass(frozen=True)
class Ending:
    """How a history's last request ended, if that is known, and the retrievals to credit with it."""

    outcome: Outcome | None = None
    retrieval_ids: Sequence[str] = ()


class History:
    """A validated history. Nothing is written until `store`."""

    def __init__(
        self,
        given: Sequence[Any],
        scope: str | None,
        conversation: str | None,
        at: datetime | None,
        ending: Ending,
        limits: Limits,
    ) -> None:
        limits.check("batch", len(given), f"messages, with {len(given):,} items,")
        self._scope, self._conversation, self._at, self._limits = scope, conversation, at, limits
        self._raw = [_checked(index, message) for index, message in enumerate(given)]
        chat = Chat(self._raw)
        self._indexes = chat.dialogue_indexes
        self._messages = [
            Message(turn.role, mask(turn.text), time or at)
            for turn, time in zip(chat.dialogue, chat.dialogue_times, strict=True)
        ]
        self._ending = ending
        self._requests = list(self._with_calls()) if chat.calls else []
        self._traces: dict[int, Trace] = {}
        names = [_name(self._raw[index]) for index in self._indexes]
        speakers = {
            name for name, message in zip(names, self._messages, strict=True) if message.role == "user" and name
        }
        # In a group chat no one speaker is the scope's user, so messages are stored under their names.
        self._authors = names if len(speakers) > 1 else [None] * len(names)
        for number, index in enumerate(self._indexes):
            self._episode(number).check_size(limits, f"messages[{index}].")

    def _fields(self, **metadata: object) -> JsonObject:
        conversation = {"conversation_id": self._conversation} if self._conversation else {}
        return {"scope": self._scope, "metadata": metadata | conversation}

    def _episode(self, number: int) -> NewEpisode:
        message = self._messages[number]
        name = self._authors[number] if message.role == "user" else None
        fields = self._fields() if name else self._fields(role=message.role)
        return NewEpisode.model_construct(
            content=message.text, author=name or message.role, timestamp=message.timestamp, **fields
        )

    def prepare(self, read: Callable[[], AbstractContextManager[Transaction]]) -> list[Text]:
        """Parses the calls of the requests that look new, before the lock. Returns the texts that will be indexed."""
        is_new = [True] * len(self._messages)
        if len(is_new) > _ONE_EXCHANGE:
            with read() as tx:
                is_new = [
                    found.is_new for found in histories.align(tx, self._scope, self._conversation, self._messages)
                ]
        texts = [Text(message.text, is_message=True) for message in compress(self._messages, is_new)]
        for request, start, stop, _ in self._requests:
            if stop == len(self._raw) or (is_new[request] if request is not None else all(is_new)):
                # `store` raises the error, if it has to store this trace.
                with suppress(InvalidError, TooLargeError):
                    texts.append(Text(parser.summary(self._trace(start, stop))))
        return texts

    def _with_calls(self) -> Iterator[_Request]:
        requests = [number for number, message in enumerate(self._messages) if message.role == "user"]
        starts = [0, *(self._indexes[number] for number in requests)]
        for request, start, stop in zip([None, *requests], starts, [*starts[1:], len(self._raw)], strict=True):
            if calls := Chat(self._raw[start:stop]).calls:
                yield _Request(request, start, stop, calls)

    def _trace(self, start: int, stop: int) -> Trace:
        if start not in self._traces:
            outcome = (self._ending.outcome if stop == len(self._raw) else None) or "unknown"
            trace = parser.build(NewTrace(messages=self._raw[start:stop], outcome=outcome), self._limits)
            # The messages are stored on their own. The trace repeats the request as its goal, and is erased with it.
            self._traces[start] = trace.model_copy(update={"dialogue": []})
        return self._traces[start]

    def store(self, tx: Transaction, now: datetime, *, by_model: bool) -> Stored:
        occurrences = histories.align(tx, self._scope, self._conversation, self._messages)
        batch = Batch(tx, now)
        ids = [
            batch.remember(self._episode(number), identity=found.identity, by_model=by_model)[0]
            if found.is_new
            else found.id
            for number, found in enumerate(occurrences)
        ]
        replaced = dict(self._add_traces(tx, batch, occurrences, ids))
        batch.save()
        traces = [(entry, replaced[id]) for id, entry in episodes.with_ids(tx, list(replaced)).items()]
        return Stored(list(filter(None, ids)), ids.count(None), traces)

    def _add_traces(
        self, tx: Transaction, batch: Batch, occurrences: Sequence[Occurrence], ids: Sequence[str | None]
    ) -> Iterator[tuple[str, LogEntry | None]]:
        """One trace for each request. It is replaced when a later history has more of that request's calls."""
        first = next((number for number, message in enumerate(self._messages) if message.role == "user"), None)
        # Calls before the first request belong to one that a window has cut off, unless the window begins with them.
        is_cut_off = first is not None and not occurrences[first].is_new
        for request, start, stop, calls in self._requests:
            if is_cut_off if request is None else ids[request] is None:
                continue
            anchor = None if request is None else occurrences[request].identity
            key = (
                f"messages:{digest(self._scope, self._conversation, anchor, calls[0].id, calls[0].tool, calls[0].args)}"
            )
            progress = len(calls) + sum(call.result is not None for call in calls)
            identity = digest(key, progress)
            latest = batch.latest(self._scope, key)
            stored = trace_of(latest) if latest else None
            stored_progress = latest.metadata.get("progress", 0) if latest else 0
            given = self._ending if stop == len(self._raw) else Ending()
            has_new_outcome = stored is not None and given.outcome not in (None, stored.outcome)
            is_behind = progress < stored_progress or (progress == stored_progress and not has_new_outcome)
            if is_behind or tombstones.find(tx, tombstone_digests(None, identity)):
                continue
            if latest and progress == stored_progress:
                identity = digest(identity, latest.id)
            retrievals = list(dict.fromkeys([*(stored.retrieval_ids if stored else ()), *given.retrieval_ids]))
            goal, sources = _request(tx, None if request is None else ids[request], latest)
            trace = self._trace(start, stop).model_copy(update={"retrieval_ids": retrievals} | goal)
            payload = trace.model_dump(mode="json", exclude_none=True)
            fields = self._fields(progress=progress, **sources)
            episode = NewEpisode(type="event", content=parser.summary(trace), key=key, timestamp=self._at, **fields)
            yield batch.remember(episode, "captured", identity, (TRACE_EVENT, payload), is_current=True)[0], latest


def _request(tx: Transaction, id: str | None, trace: LogEntry | None) -> tuple[JsonObject, JsonObject]:
    """A trace's goal and sources. The history that is sent again knows nothing of a correction to the request."""
    if id is None:
        return {}, {}
    if trace and (stored := trace_of(trace)):
        return {"goal": stored.goal}, {"based_on_episodes": conventions.sources(trace)}
    if request := episodes.with_ids(tx, [id]).get(id):
        id, text = corrections.current_request(tx, request)
        if text != request.content:
            return {"goal": text}, {"based_on_episodes": [id]}
    return {}, {"based_on_episodes": [id]}


def _checked(index: int, message: Any) -> JsonObject:
    try:
        check_content(standard := normalized(message))
    except InvalidError as error:
        raise InvalidError(f"messages[{index}]: {error}") from None
    return standard


def _name(message: JsonObject) -> str | None:
    name = message.get("name")
    return name.strip()[:MAX_NAME_LENGTH] or None if isinstance(name, str) else None
