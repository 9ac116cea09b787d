"""A Slack export: a folder for each conversation, a file for each day, and the lists of people and channels above."""

import html
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from erstwhile.importers import json_values
from erstwhile.importers.base import Found, Item, Records, Source, each, iso, passed_over, present
from erstwhile.types.transfer import Skipped

LISTINGS = ("users.json", "org_users.json", "channels.json", "groups.json", "mpims.json", "dms.json")

_MARKUP = re.compile(r"<([^<>|\s]+)(?:\|([^<>]*))?>")
_BLOCK_MARKUP = {"user": "<@{user_id}>", "channel": "<#{channel_id}>", "emoji": ":{name}:", "link": "<{url}>"}


def matches(value: object) -> bool:
    return isinstance(value, dict) and value.get("type") == "message" and "ts" in value and "content" not in value


class _Workspace:
    def __init__(self, listings: tuple[Source, ...]) -> None:
        # People and channels by id; and each conversation's id by the name of its folder.
        self.names: dict[str, str] = {"USLACKBOT": "Slackbot"}
        self.ids: dict[str, str] = {}
        for listing in listings:
            for _, value in json_values.values(listing):
                for one in value if isinstance(value, list) else [value]:
                    if isinstance(one, dict) and isinstance(one.get("id"), str):
                        self._add(one, is_person="users" in listing.path.name)

    def _add(self, one: dict[str, Any], is_person: bool) -> None:
        if is_person:
            self.names[one["id"]] = _person(one) or _person(one.get("profile")) or one.get("name") or one["id"]
            if bot := (one.get("profile") or {}).get("bot_id"):
                self.names[bot] = self.names[one["id"]]
            return
        members = (self.names.get(str(member), str(member)) for member in one.get("members") or ())
        self.names[one["id"]] = one.get("name") or f"DM: {', '.join(sorted(members))}"
        self.ids[one.get("name") or one["id"]] = one["id"]


def _person(profile: object) -> str | None:
    return profile.get("real_name") or profile.get("display_name") if isinstance(profile, dict) else None


@lru_cache(maxsize=1)
def _workspace(listings: tuple[Source, ...], stamps: tuple[int, ...]) -> _Workspace:
    """Read once for all the days of an export, and again if the lists change."""
    return _Workspace(listings)


def read(source: Source, records: Callable[[], Records]) -> Found:
    folder = source.path.resolve().parent
    paths = [path for name in LISTINGS if (path := Path(folder.parent, name)).is_file()]
    listings = tuple(replace(source, path=path, place=path.name, home="", shown=None) for path in paths)
    workspace = _workspace(listings, tuple(path.stat().st_mtime_ns for path in paths))
    return each(records(), partial(_message, workspace.names, workspace.ids.get(folder.name, folder.name)))


def _message(names: dict[str, str], channel: str, place: str, message: dict[str, Any]) -> Iterator[Item | Skipped]:
    if message.get("subtype") in ("message_deleted", "tombstone"):
        yield passed_over(place, "a deleted message")
        return
    changed = (message.get("edited") or {}).get("ts") or message["ts"]
    if message.get("subtype") == "message_changed":
        before = message.get("original") or message.get("previous") or {}
        ts = message.get("original_ts") or before.get("ts") or message["ts"]
        message = message.get("message") or before | message | {"ts": ts, "subtype": None}
    text = "\n".join(dict.fromkeys(filter(None, map(str.strip, _texts(message)))))
    if not text:
        yield passed_over(place, "a message with no text")
        return
    user = message.get("user") or (message.get("comment") or {}).get("user")
    bot = message.get("username") or (message.get("bot_profile") or {}).get("name")
    bot = bot or names.get(message.get("bot_id") or "")
    key, thread = f"slack:{channel}:{message['ts']}", message.get("thread_ts")
    fields = present(
        type="message",
        content=html.unescape(_MARKUP.sub(partial(_resolved, names), text)),
        source="slack",
        author=names.get(user or "") or _person(message.get("user_profile")) or bot or user or message.get("bot_id"),
        channel=names.get(channel, channel)[:200],
        timestamp=message["ts"],
        key=key,
        metadata=present(
            thread_ts=thread,
            subtype=message.get("subtype"),
            bot_id=message.get("bot_id"),
            updated_at=iso(changed) if changed != message["ts"] else None,
        ),
    )
    # Away from its export, a day's file has only its folder's name for a channel, and may be moved.
    anywhere = ("slack", message["ts"], user or message.get("bot_id"), text, thread)
    identity, alias = ((key, text, thread), anywhere) if channel in names else (anywhere, None)
    yield Item(place, fields, identity, dated=True, alias=alias)


def _texts(message: dict[str, Any]) -> Iterator[str]:
    # An app's `text` is only the notification for its blocks, whereas a person's blocks repeat the text.
    blocks = [one for one in message.get("blocks") or () if one.get("type") != "rich_text" or not message.get("text")]
    yield message.get("text") or ""
    yield from map(_block, blocks)
    for attachment in message.get("attachments") or ():
        parts = [attachment.get(name) for name in ("pretext", "title", "text")]
        parts += [f"{field.get('title')}: {field.get('value')}" for field in attachment.get("fields") or ()]
        parts += map(_block, attachment.get("blocks") or ())
        yield "\n".join(filter(None, parts)) or attachment.get("fallback") or ""
    for file in message.get("files") or ():
        yield f"[file: {file.get('title') or file.get('name') or 'no longer available'}]"


def _block(block: Any) -> str:
    if not isinstance(block, dict):
        return block if isinstance(block, str) else ""
    if block.get("type") in _BLOCK_MARKUP:
        return _BLOCK_MARKUP[block["type"]].format_map(block)
    parts = [block.get("text"), *block.get("fields", ()), *block.get("elements", ())]
    return ("" if block.get("type") == "rich_text_section" else "\n").join(filter(None, map(_block, parts)))


def _resolved(names: dict[str, str], match: re.Match[str]) -> str:
    target, label = match[1], match[2]
    if target[0] in "@#":
        return target[0] + (names.get(target[1:]) or label or target[1:])
    if target[0] == "!":
        return label or f"@{target[1:].rpartition('^')[2]}"
    return f"{label} ({target})" if label and label not in target else label or target
