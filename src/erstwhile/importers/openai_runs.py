"""Logs of runs in OpenAI's format: a run, a request with its response, or one message per record."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import accumulate, takewhile
from typing import Any

from erstwhile.errors import InvalidError
from erstwhile.extraction.speakers import ROLES
from erstwhile.importers import episodes, owners
from erstwhile.importers.base import Item, Items, Records, Source, ignored_entry, label, non_empty, read_each, storable
from erstwhile.importers.runs import (
    left_out,
    message_fields,
    other_type,
    role_of,
    text_content,
    trace_item,
    unknown_role,
    with_standard_blocks,
)
from erstwhile.importers.stored_runs import call_fingerprints, message_fingerprint
from erstwhile.text.hashing import digest
from erstwhile.traces.messages import is_item
from erstwhile.types.episodes import NewEpisode
from erstwhile.types.transfer import Skipped

FIELDS = (
    "messages input choices output request.messages request.input response.choices response.output response.created "
    "response.created_at id run_id conversation_id session_id thread_id timestamp created_at create_time created "
    "start_time model scope channel title outcome success goal environment user_id end_user_id customer_id "
    "request.user safety_identifier request.safety_identifier"
)

_CALL_FIELDS = ("tool_calls", "function_call")
_ID_FIELDS = ("run_id", "conversation_id", "session_id", "thread_id")
_TIME_FIELDS = ("timestamp", "created_at", "create_time", "created", "start_time")
_OUTCOMES = {"success": "success", "succeeded": "success", "failure": "failure", "failed": "failure"}
_OUTCOMES |= {"partial": "partial", "true": "success", "false": "failure"}
_EPISODE_ONLY_FIELDS = NewEpisode.model_fields.keys() - {"content", "timestamp", "type"}
_MAX_RUN_MESSAGES = 2000


def is_message(value: object) -> bool:
    """A record with a field that only an episode has is an episode, even if it has a role."""
    if not isinstance(value, dict) or _EPISODE_ONLY_FIELDS & {name.lower() for name in value}:
        return False
    if not episodes.matches(value) and episodes.has_text(value):
        return False
    return is_item({"type": label(value)}) or (label(value, "role") in ROLES and label(value) in ("", "message"))


def matches(value: object) -> bool:
    return is_message(value) or (not episodes.matches(value) and bool(_messages(value)))


def _messages(run: Any) -> list[Any]:
    if isinstance(run, dict):
        request = run["request"] if isinstance(run.get("request"), dict) else run
        reply = run["response"] if isinstance(run.get("response"), dict) else run
        inputs = request.get("messages") or request.get("input")
        answers = reply.get("choices") or reply.get("output")
        answers = [answer for answer in answers if isinstance(answer, dict)] if isinstance(answers, list) else []
        inputs = [{"role": "user", "content": inputs}] if isinstance(inputs, str) and answers else inputs
        answers = [answers[0].get("message")] if answers and "choices" in reply else answers
        run = [*inputs, *filter(None, answers)] if isinstance(inputs, list) else None
    is_chat = isinstance(run, list) and any(
        isinstance(message, dict) and label(message, "role") in ROLES for message in run[:5]
    )
    return run if is_chat else []


def read(source: Source, records: Callable[[], Records]) -> Items:
    reader = _RunReader(source)
    owners.check_contacts(source, (record for _, record in records()))
    yield from read_each(_group_runs(records()), reader.read)
    yield from left_out(source.place, reader.ignored)


def _group_runs(records: Records) -> Records:
    """Groups single messages into runs. A system prompt or a different id starts a new run."""
    start, lines = "", list[dict[str, Any]]()
    for place, value in records:
        if not is_message(value):
            yield place, value
            continue
        role = label(value, "role")
        starts_run = lines and (
            (role == "system" and label(lines[-1], "role") != "system")
            or _first(value, _ID_FIELDS) not in (None, _first(lines[0], _ID_FIELDS))
            or (role == "user" and len(lines) >= _MAX_RUN_MESSAGES)
        )
        if starts_run:
            yield start, _MessageLines(lines)
            lines = []
        start = start if lines else place
        lines.append(value)
    if lines:
        yield start, _MessageLines(lines)


class _MessageLines(list[dict[str, Any]]):
    """Messages that were each a record of the file."""


def _first(fields: dict[str, Any], names: tuple[str, ...]) -> Any:
    return next(filter(None, map(fields.get, names)), None)


class _RunReader:
    """Identifies a run by its id and opening messages, and a message by all the messages up to it."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._stored = source.stored_runs
        self._limits = source.limits
        self._openings: Counter[str] = Counter()
        self._name_by_last_hash: dict[str, str] = {}
        self._line_identities = episodes.Identities()
        self.ignored: Counter[str] = Counter()

    def read(self, place: str, value: Any) -> Iterator[Item | Skipped]:
        messages = value if isinstance(value, _MessageLines) else _messages(value)
        if not messages and episodes.matches(value):
            fields = episodes.fields_of(value)
            item = Item(place, fields, self._line_identities.assign(fields))
            yield owners.in_scope(item, owners.owner(self._source, value))
            return
        if not messages:
            raise InvalidError('it has no "messages" with roles')
        messages = [
            message | {"role": str(message["role"]).strip().lower()} if "role" in message else message
            for message in messages
        ]
        header = value if isinstance(value, dict) else non_empty(run_id=_first(messages[0], _ID_FIELDS))
        # A completion's id names one request, not the run.
        id = _first(header, _ID_FIELDS) or (None if "choices" in header or "request" in header else header.get("id"))
        prefix_hashes = list(accumulate(map(_stable_fields, messages), digest, initial=digest(id)))[1:]
        name = self._name(messages, prefix_hashes)
        started_at = timestamp = _first(header, _TIME_FIELDS) or _first(header.get("response") or {}, _TIME_FIELDS)
        metadata = non_empty(conversation_id=id or name, model=header.get("model"))
        source_fields = non_empty(
            source="openai", scope=header.get("scope"), channel=header.get("channel") or header.get("title")
        )
        items: list[Item | Skipped] = []
        leading = None
        messages = list(map(_standard, messages))
        users = self._users(value, messages)
        for number, (message, prefix_hash) in enumerate(zip(messages, prefix_hashes, strict=True), 1):
            line = episodes.fields_of(value[number - 1]) if isinstance(value, _MessageLines) else {}
            alias = self._line_identities.assign(line) if line else None
            timestamp = _first(message, _TIME_FIELDS) or timestamp
            started_at = started_at or timestamp
            leading = len(items) if leading is None and _calls_tool(message) else leading
            if message.get("role") in ("user", "assistant") and (text := text_content(message.get("content"))):
                author = message.get("name") or message.get("author")
                line_metadata = {
                    field: item for field, item in line.get("metadata", {}).items() if field not in _CALL_FIELDS
                }
                fields = message_fields(
                    message["role"], text, line_metadata | metadata, author=author, timestamp=timestamp, **source_fields
                )
                item = Item(f"{place}, message {number}", fields, identity=("openai", name, prefix_hash), alias=alias)
                items.append(owners.for_user(item, users[number - 1]))
            elif (role := message.get("role")) and role not in ROLES:
                yield from unknown_role(f"{place}, message {number}", role)
            elif reason := _reason_to_ignore(message):
                self.ignored[reason] += 1
        first_call = next(
            (prefix_hash for message, prefix_hash in zip(messages, prefix_hashes, strict=True) if _calls_tool(message)),
            None,
        )
        speakers = [user for message, user in zip(messages, users, strict=True) if message.get("role") != "system"]
        if first_call and len(set(speakers)) > 1:
            items.append(Skipped(place=place, reason="its trace was left out: it mixes the messages of several users"))
        elif first_call:
            outcome = _OUTCOMES.get(str(header.get("outcome", header.get("success"))).lower(), "unknown")
            chat = [message for message in messages if message.get("role") in ROLES or is_item(message)]
            run = non_empty(messages=chat, outcome=outcome, goal=header.get("goal"))
            run |= {"environment": header["environment"]} if isinstance(header.get("environment"), dict) else {}
            fields = source_fields | non_empty(timestamp=started_at, metadata=metadata)
            key = f"openai:{name}:{first_call}"
            trace = trace_item(place, key, [prefix_hashes[-1], outcome], run, fields, self._limits)
            items.append(owners.for_user(trace, users[-1]))
        if not items:
            yield ignored_entry(place, "a run with no text and no tool calls")
        yield from items if id else self._disambiguate(items, leading, name, digest(name, prefix_hashes[-1]))

    def _users(self, run: Any, messages: list[Any]) -> list[owners.User]:
        """The user of each message. A reply that names none belongs to the user whom it answers."""
        of_run = owners.user_of(self._source, run) if isinstance(run, dict) else None
        if isinstance(of_run, str) or (isinstance(run, dict) and run.get("scope")):
            return [of_run] * len(messages)
        named = [owners.user_of(self._source, message) for message in messages]
        known = {user for user in named if isinstance(user, str)}
        if not known:
            return [next(filter(None, [of_run, *named]), None)] * len(messages)
        # Lines without a conversation's id may be from any number of conversations.
        if len(known) == 1 and (not isinstance(run, _MessageLines) or _first(messages[0], _ID_FIELDS)):
            return [known.pop()] * len(messages)
        users: list[owners.User] = []
        nobody = owners.nobody(self._source, "it names no user, but other messages do")
        last: owners.User = nobody
        for message, user in zip(messages, named, strict=True):
            if isinstance(user, str) or message.get("role") == "user":
                last = user or nobody
            users.append(last)
        return users

    def _disambiguate(
        self, items: list[Item | Skipped], leading: int | None, opening: str, new_name: str
    ) -> list[Item | Skipped]:
        """Gives a run its own name if another file's run opens the same way and then diverges.

        `leading` counts the messages before the first tool call.
        """
        valid = [item for item in items if isinstance(item, Item)]
        if self._stored is None or not valid:
            return items
        fingerprints = set[int]().union(*map(_fingerprints, valid))
        name, shared = self._stored.match(valid[0].fields.get("scope"), opening, fingerprints, new_name)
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

    def _name(self, messages: list[Any], prefix_hashes: list[str]) -> str:
        """A request that extends an earlier request is the same run. Any other is new, even with the same opening."""
        name = next(
            (
                self._name_by_last_hash.pop(prefix_hash)
                for prefix_hash in reversed(prefix_hashes[:-1])
                if prefix_hash in self._name_by_last_hash
            ),
            None,
        )
        if name is None:
            opening = next(
                (
                    prefix_hash
                    for message, prefix_hash in zip(messages, prefix_hashes, strict=True)
                    if message.get("role") == "user"
                ),
                prefix_hashes[0],
            )
            self._openings[opening] += 1
            name = digest(opening, self._openings[opening])
        self._name_by_last_hash[prefix_hashes[-1]] = name
        return name


def _standard(message: dict[str, Any]) -> dict[str, Any]:
    """The message with the standard spelling of its role and types. Identities use the spelling of the file."""
    spellings = {
        "role": role_of(label(message, "role")),
        "type": label(message),
        "content": with_standard_blocks(message.get("content")),
    }
    return message | {name: value for name, value in spellings.items() if name in message}


def _reason_to_ignore(message: dict[str, Any]) -> str | None:
    """Why a message that gives no episode is not in the trace either."""
    role, kinds = message.get("role"), _kinds(message)
    if role == "system" or message.get("type") == "reasoning":
        return "system prompts and reasoning"
    if role == "tool" or _calls_tool(message) or "function_call_output" in kinds or "tool_result" in kinds:
        return None
    return "a message with no text" if role else other_type(label(message))


def _fingerprints(item: Item) -> set[int]:
    fields = storable(item.fields)
    if "payload" in fields:
        return call_fingerprints(fields["payload"])
    return {message_fingerprint(fields["metadata"]["role"], fields["content"])}


def _stable_fields(message: dict[str, Any]) -> list[object]:
    """The fields that stay the same when a response is sent back as part of the next request."""
    names = ("role", "content", "tool_calls", "function_call", "call_id", "arguments", "output", "timestamp")
    return [message.get(name) or None for name in names]


def _kinds(message: dict[str, Any]) -> list[object]:
    blocks = message["content"] if isinstance(message.get("content"), list) else []
    return [part.get("type") for part in [message, *blocks] if isinstance(part, dict)]


def _calls_tool(message: dict[str, Any]) -> bool:
    return any(map(message.get, _CALL_FIELDS)) or any(kind in ("function_call", "tool_use") for kind in _kinds(message))
