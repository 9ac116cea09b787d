"""The format of task-data.json: an object whose `entries` are lessons."""

import json
from typing import Any

from erstwhile.errors import InvalidError
from erstwhile.model.episodes import NewEpisode
from erstwhile.model.fields import JsonObject
from erstwhile.model.knowledge import KnowledgeEntry
from erstwhile.model.lessons import LEARN_EVENT, LEARN_SOURCE, LessonBody, NewLesson, Taught
from erstwhile.model.validation import Limits, parse_arguments
from erstwhile.text.decoding import decode
from erstwhile.text.masking import count_masked, mask_json
from erstwhile.text.times import parse_time

# What we write beside a lesson's own fields.
_OURS = frozenset({"lesson_id", "workspace", "scope", "added_at"})


def parse(data: bytes) -> JsonObject:
    """The file's top-level object. Raises ValueError, with the reason, if it is damaged."""

    def refuse(constant: str) -> None:
        raise ValueError(f"it holds {constant}, which is not JSON")

    text = decode(data)
    try:
        value = json.loads(text, parse_constant=refuse) if text.strip() else {"entries": []}
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not valid JSON ({error.msg} at line {error.lineno})") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if not (isinstance(value, dict) and isinstance(value.get("entries", None if value else []), list)):
        raise ValueError('it is not an object with a list of "entries"')
    return {"entries": []} | value


def as_item(entry: Any, limits: Limits) -> tuple[JsonObject, tuple[object, ...]]:
    """An entry as the fields of a learn's episode, masked, and what tells it from any other entry."""
    if not isinstance(entry, dict):
        raise InvalidError("not a JSON object")
    entry = mask_json(entry)
    own = {name: value for name, value in entry.items() if name in NewLesson.model_fields}
    extra = {
        name: value for name, value in entry.items() if name not in own and name not in _OURS and value is not None
    }
    extra = {name: value for name, value in extra.items() if value != 0 or name not in ("helpful", "harmful")}
    if "lesson_id" in entry and extra.get("memory_id") == entry["lesson_id"]:
        del extra["memory_id"]
    taught = parse_arguments(Taught, own | {"extra": extra}, limits)
    try:
        timestamp = parse_time(entry.get("added_at")).isoformat()
    except ValueError:
        timestamp = None
    fields = (
        episode_fields(taught) | {"timestamp": timestamp} | ({"scope": entry["scope"]} if entry.get("scope") else {})
    )
    parse_arguments(NewEpisode, {name: fields.get(name) for name in ("content", "scope")}, limits)
    return fields, ("lesson", taught.content, taught.section or "general", timestamp)


def episode_fields(taught: Taught) -> JsonObject:
    payload = taught.model_dump(mode="json", exclude_defaults=True)
    return {
        "type": "observation",
        "source": LEARN_SOURCE,
        "content": taught.content,
        "event_type": LEARN_EVENT,
        "payload": payload,
    }


def as_entry(lesson: KnowledgeEntry, workspace: str, earlier: JsonObject) -> JsonObject:
    """Whatever else the `earlier` entry for it held is kept."""
    body = LessonBody.model_validate(lesson.body)
    given = body.model_dump(include={"when_to_use", "title", "description", "query", "label", "tools_used"})
    own = {
        "content": lesson.text,
        "section": body.section,
        "memory_id": lesson.id,
        "added_at": body.added_at.isoformat(),
    }
    ours = {"helpful": lesson.helpful, "harmful": lesson.harmful, "lesson_id": lesson.id, "workspace": workspace}
    unknown = {name: value for name, value in earlier.items() if name not in own | given and name not in _OURS}
    return (
        own
        | {name: value for name, value in given.items() if value}
        | body.extra
        | dict(mask_json(unknown))
        # A scan may have masked in the store what nothing in the file marks as a credential.
        | {name: value for name, value in body.extra.items() if count_masked(unknown.get(name), value)}
        | ours
        | ({"scope": lesson.scope} if lesson.scope else {})
    )
