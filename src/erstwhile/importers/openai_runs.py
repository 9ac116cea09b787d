"""Logs of runs in OpenAI's format: a run, a request with its response, or one message a record."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import accumulate, takewhile
from typing import Any

from erstwhile.errors import InvalidError
from erstwhile.importers import episodes
from erstwhile.importers.base import Found, Item, Records, Source, each, passed_over, present, valid_unicode
from erstwhile.importers.runs import message_fields, said, trace_item
from erstwhile.importers.stored_runs import StoredRuns, call_fingerprints, message_fingerprint
from erstwhile.text.hashing import digest
from erstwhile.traces.parser import ITEMS, ROLES
from erstwhile.types.base import Limits
from erstwhile.types.episodes import NewEpisode
from erstwhile.types.transfer import Skipped

_CALLS = ("tool_calls", "function_call")
_IDS = ("run_id", "conversation_id", "session_id", "thread_id")
_TIMES = ("timestamp", "created_at", "create_time", "created", "start_time")
_OUTCOMES = {"success": "success", "succeeded": "success", "failure": "failure", "failed": "failure"}
_OUTCOMES |= {"partial": "partial", "true": "success", "false": "failure"}
_OF_AN_EPISODE = NewEpisode.model_fields.keys() - {"content", "timestamp", "type"}
_LONGEST_RUN = 2000


def is_message(value: object) -> bool:
    """A record with a field that only an episode has is an episode, even if it has a role."""
    if not isinstance(value, dict) or _OF_AN_EPISODE & {name.lower() for name in value}:
        return False
    return value.get("type") in ITEMS or (value.get("role") in ROLES and value.get("type", "message") == "message")


def matches(value: object) -> bool:
    return is_message(value) or (not episodes.matches(value) and bool(_messages(value)))


def _messages(run: Any) -> list[Any]:
    if isinstance(run, dict):
        request = run["request"] if isinstance(run.get("request"), dict) else run
        reply = run["response"] if isinstance(run.get("response"), dict) else run
        asked = request.get("messages") or request.get("input")
        answers = reply.get("choices") or reply.get("output")
        answers = [one for one in answers if isinstance(one, dict)] if isinstance(answers, list) else []
        asked = [{"role": "user", "content": asked}] if isinstance(asked, str) and answers else asked
        answers = [answers[0].get("message")] if answers and "choices" in reply else answers
        run = [*asked, *filter(None, answers)] if isinstance(asked, list) else None
    is_chat = isinstance(run, list) and any(isinstance(one, dict) and one.get("role") in ROLES for one in run[:5])
    return run if is_chat else []


def read(source: Source, records: Callable[[], Records]) -> Found:
    return each(_runs(records()), _Log(source.limits, source.stored_runs).run)


def _runs(records: Records) -> Records:
    """Gathers single messages into runs, which a system prompt or another id begins."""
    start, lines = "", list[dict[str, Any]]()
    for place, value in records:
        if not is_message(value):
            yield place, value
            continue
        role = value.get("role")
        is_next = lines and (
            (role == "system" and lines[-1].get("role") != "system")
            or _first(value, _IDS) not in (None, _first(lines[0], _IDS))
            or (role == "user" and len(lines) >= _LONGEST_RUN)
        )
        if is_next:
            yield start, _Lines(lines)
            lines = []
        start = start if lines else place
        lines.append(value)
    if lines:
        yield start, _Lines(lines)


class _Lines(list[dict[str, Any]]):
    """Messages that were each a record of the file."""


def _first(fields: dict[str, Any], names: tuple[str, ...]) -> Any:
    return next(filter(None, map(fields.get, names)), None)


class _Log:
    """A run is known by its id and its opening, and a message by all that led up to it."""

    def __init__(self, limits: Limits, stored: StoredRuns | None) -> None:
        self._stored = stored
        self._limits = limits
        self._openings: Counter[str] = Counter()
        self._ends: dict[str, str] = {}
        self._as_lines = episodes.Identities()

    def run(self, place: str, value: Any) -> Iterator[Item | Skipped]:
        messages = value if isinstance(value, _Lines) else _messages(value)
        if not messages and episodes.matches(value):
            fields = episodes.fields_of(value)
            yield Item(place, fields, self._as_lines.of(fields))
            return
        if not messages:
            raise InvalidError('it has no "messages" with roles')
        messages = [one | {"role": str(one["role"]).strip().lower()} if "role" in one else one for one in messages]
        about = value if isinstance(value, dict) else present(run_id=_first(messages[0], _IDS))
        # A completion's id names one request, not the run.
        id = _first(about, _IDS) or (None if "choices" in about or "request" in about else about.get("id"))
        steps = list(accumulate(map(_essence, messages), digest, initial=digest(id)))[1:]
        name = self._name(messages, steps)
        began = at = _first(about, _TIMES) or _first(about.get("response") or {}, _TIMES)
        metadata = present(conversation_id=id or name, model=about.get("model"))
        whence = present(source="openai", scope=about.get("scope"), channel=about.get("channel") or about.get("title"))
        items: list[Item | Skipped] = []
        leading = None
        for number, (message, step) in enumerate(zip(messages, steps, strict=True), 1):
            line = episodes.fields_of(message) if isinstance(value, _Lines) else {}
            alias = self._as_lines.of(line) if line else None
            at = _first(message, _TIMES) or at
            began = began or at
            leading = len(items) if leading is None and _calls_a_tool(message) else leading
            if message.get("role") in ("user", "assistant") and (text := said(message.get("content"))):
                author = message.get("name") or message.get("author")
                own = {field: item for field, item in line.get("metadata", {}).items() if field not in _CALLS}
                fields = message_fields(message["role"], text, own | metadata, author=author, timestamp=at, **whence)
                items.append(Item(f"{place}, message {number}", fields, identity=("openai", name, step), alias=alias))
        first_call = next((step for one, step in zip(messages, steps, strict=True) if _calls_a_tool(one)), None)
        if first_call:
            outcome = _OUTCOMES.get(str(about.get("outcome", about.get("success"))).lower(), "unknown")
            known = [one for one in messages if "role" in one or one.get("type") in ITEMS]
            run = present(messages=known, outcome=outcome, goal=about.get("goal"))
            run |= {"environment": about["environment"]} if isinstance(about.get("environment"), dict) else {}
            fields = whence | present(timestamp=began, metadata=metadata)
            key = f"openai:{name}:{first_call}"
            items.append(trace_item(place, key, [steps[-1], outcome], run, fields, self._limits))
        if not items:
            yield passed_over(place, "a run with no text and no tool calls")
        yield from items if id else self._kept_apart(items, leading, name, digest(name, steps[-1]))

    def _kept_apart(
        self, items: list[Item | Skipped], leading: int | None, opening: str, spare_name: str
    ) -> list[Item | Skipped]:
        """Gives a run its own name if another file's run opens the same way and then goes on differently.

        `leading` counts the messages before the first tool call.
        """
        valid = [item for item in items if isinstance(item, Item)]
        if self._stored is None or not valid:
            return items
        fingerprints = set[int]().union(*map(_fingerprints, valid))
        name, shared = self._stored.match(valid[0].fields.get("scope"), opening, fingerprints, spare_name)
        if name == opening:
            return items
        renamed: list[Item | Skipped] = [item for item in items if isinstance(item, Skipped)]
        repeated = len(list(takewhile(lambda item: _fingerprints(item) <= shared, valid[:leading])))
        for index, item in enumerate(valid):
            fields = item.fields | {"metadata": item.fields["metadata"] | {"conversation_id": name, "opening": opening}}
            if "key" in fields:
                fields["key"] = fields["key"].replace(opening, name)
            # An item that only this run has keeps its identity, so that it stays forgotten whatever the run is named.
            identity, alias = ((name, *item.identity), None) if index < repeated else (item.identity, item.alias)
            renamed.append(replace(item, fields=fields, identity=identity, alias=alias))
        return renamed

    def _name(self, messages: list[Any], steps: list[str]) -> str:
        """A request that repeats an earlier one and goes on is the same run. Any other is new, however it opens."""
        name = next((self._ends.pop(step) for step in reversed(steps[:-1]) if step in self._ends), None)
        if name is None:
            opening = next((s for one, s in zip(messages, steps, strict=True) if one.get("role") == "user"), steps[0])
            self._openings[opening] += 1
            name = digest(opening, self._openings[opening])
        self._ends[steps[-1]] = name
        return name


def _fingerprints(item: Item) -> set[int]:
    fields = valid_unicode(item.fields)
    if "payload" in fields:
        return call_fingerprints(fields["payload"])
    return {message_fingerprint(fields["metadata"]["role"], fields["content"])}


def _essence(message: dict[str, Any]) -> list[object]:
    """What stays the same when a response is sent back as part of the next request."""
    names = ("role", "content", "tool_calls", "function_call", "call_id", "arguments", "output", "timestamp")
    return [message.get(name) or None for name in names]


def _calls_a_tool(message: dict[str, Any]) -> bool:
    blocks = message["content"] if isinstance(message.get("content"), list) else []
    kinds = [one.get("type") for one in [message, *blocks] if isinstance(one, dict)]
    return any(map(message.get, _CALLS)) or "function_call" in kinds or "tool_use" in kinds
