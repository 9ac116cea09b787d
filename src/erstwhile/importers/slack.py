"""A Slack export: a folder for each conversation, a file for each day, and top-level lists of people and channels."""

import html
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from erstwhile.importers import json_values
from erstwhile.importers.base import Item, Items, Records, Source, ignored_entry, iso_time, label, non_empty, read_each
from erstwhile.types.transfer import Skipped

FIELDS = (
    "type subtype ts thread_ts text blocks attachments files user user_profile username bot_id bot_profile edited "
    "message original original_ts previous comment"
)

_PRIVATE_LISTINGS = ("groups.json", "mpims.json", "dms.json")
LISTINGS = ("users.json", "org_users.json", "channels.json", *_PRIVATE_LISTINGS)

_MARKUP = re.compile(r"<([^<>|\s]+)(?:\|([^<>]*))?>")
_BLOCK_MARKUP = {"user": "<@{user_id}>", "channel": "<#{channel_id}>", "emoji": ":{name}:", "link": "<{url}>"}


def matches(value: object) -> bool:
    return isinstance(value, dict) and label(value) == "message" and "ts" in value and "content" not in value


class _Workspace:
    def __init__(self, listings: tuple[Source, ...]) -> None:
        # People and channels by id; and each conversation's id by the name of its folder.
        self.names: dict[str, str] = {"USLACKBOT": "Slackbot"}
        self.ids: dict[str, str] = {}
        self.private_folders: set[str] = set()
        for listing in listings:
            for _, value in json_values.values(listing):
                for entry in value if isinstance(value, list) else [value]:
                    if isinstance(entry, dict) and isinstance(entry.get("id"), str):
                        self._add(entry, is_person="users" in listing.path.name)
                        if listing.path.name in _PRIVATE_LISTINGS or entry.get("is_private"):
                            self.private_folders.add(entry.get("name") or entry["id"])

    def _add(self, entry: dict[str, Any], is_person: bool) -> None:
        if is_person:
            self.names[entry["id"]] = (
                _person_name(entry) or _person_name(entry.get("profile")) or entry.get("name") or entry["id"]
            )
            if bot := (entry.get("profile") or {}).get("bot_id"):
                self.names[bot] = self.names[entry["id"]]
            return
        members = (self.names.get(str(member), str(member)) for member in entry.get("members") or ())
        self.names[entry["id"]] = entry.get("name") or f"DM: {', '.join(sorted(members))}"
        self.ids[entry.get("name") or entry["id"]] = entry["id"]


def _person_name(profile: object) -> str | None:
    return profile.get("real_name") or profile.get("display_name") if isinstance(profile, dict) else None


@lru_cache(maxsize=1)
def _workspace(listings: tuple[Source, ...], mtimes: tuple[int, ...]) -> _Workspace:
    """Cached across the daily files of an export. `mtimes` invalidates the cache when the lists change."""
    return _Workspace(listings)


def read(source: Source, records: Callable[[], Records]) -> Items:
    folder = source.path.resolve().parent
    paths = [path for name in LISTINGS if (path := Path(folder.parent, name)).is_file()]
    listings = tuple(replace(source, path=path, place=path.name, origin="", relative_path=None) for path in paths)
    workspace = _workspace(listings, tuple(path.stat().st_mtime_ns for path in paths))
    if folder.name in workspace.private_folders and not source.scope:
        source.notices.add(
            "Slack's direct messages and private channels were imported as shared, so every user can recall them; "
            "to change that, give --scope, or --exclude for their folders"
        )
    return read_each(records(), partial(_read_message, workspace.names, workspace.ids.get(folder.name, folder.name)))


def _read_message(names: dict[str, str], channel: str, place: str, message: dict[str, Any]) -> Iterator[Item | Skipped]:
    # Deleting the first message of a thread is logged as a change to a tombstone.
    if label(message.get("message") or message, "subtype") in ("message_deleted", "tombstone"):
        yield ignored_entry(place, "a deleted message")
        return
    changed = (message.get("edited") or {}).get("ts") or message["ts"]
    if label(message, "subtype") == "message_changed":
        before = message.get("original") or message.get("previous") or {}
        ts = message.get("original_ts") or before.get("ts") or message["ts"]
        message = message.get("message") or before | message | {"ts": ts, "subtype": None}
    text = "\n".join(dict.fromkeys(filter(None, map(str.strip, _texts(message)))))
    if not text:
        yield ignored_entry(place, "a message with no text")
        return
    user = message.get("user") or (message.get("comment") or {}).get("user")
    bot = message.get("username") or (message.get("bot_profile") or {}).get("name")
    bot = bot or names.get(message.get("bot_id") or "")
    key, thread = f"slack:{channel}:{message['ts']}", message.get("thread_ts")
    fields = non_empty(
        type="message",
        content=html.unescape(_MARKUP.sub(partial(_resolve_markup, names), text)),
        source="slack",
        author=names.get(user or "")
        or _person_name(message.get("user_profile"))
        or bot
        or user
        or message.get("bot_id"),
        channel=names.get(channel, channel)[:200],
        timestamp=message["ts"],
        key=key,
        metadata=non_empty(
            thread_ts=thread,
            subtype=message.get("subtype"),
            bot_id=message.get("bot_id"),
            updated_at=iso_time(changed) if changed != message["ts"] else None,
        ),
    )
    # Outside its export, a daily file's channel is only a folder name, which changes if the file is moved.
    channel_free_identity = ("slack", message["ts"], user or message.get("bot_id"), text, thread)
    identity, alias = (
        ((key, text, thread), channel_free_identity) if channel in names else (channel_free_identity, None)
    )
    yield Item(place, fields, identity, dated=True, alias=alias)


def _texts(message: dict[str, Any]) -> Iterator[str]:
    # An app's `text` is only the notification for its blocks, whereas a person's blocks repeat the text.
    blocks = [block for block in message.get("blocks") or () if label(block) != "rich_text" or not message.get("text")]
    yield message.get("text") or ""
    yield from map(_block_text, blocks)
    for attachment in message.get("attachments") or ():
        parts = [attachment.get(name) for name in ("pretext", "title", "text")]
        parts += [f"{field.get('title')}: {field.get('value')}" for field in attachment.get("fields") or ()]
        parts += map(_block_text, attachment.get("blocks") or ())
        yield "\n".join(filter(None, parts)) or attachment.get("fallback") or ""
    for file in message.get("files") or ():
        yield f"[file: {file.get('title') or file.get('name') or 'no longer available'}]"


def _block_text(block: Any) -> str:
    if not isinstance(block, dict):
        return block if isinstance(block, str) else ""
    if label(block) in _BLOCK_MARKUP:
        return _BLOCK_MARKUP[label(block)].format_map(block)
    parts = [block.get("text"), *block.get("fields", ()), *block.get("elements", ())]
    return ("" if label(block) == "rich_text_section" else "\n").join(filter(None, map(_block_text, parts)))


def _resolve_markup(names: dict[str, str], match: re.Match[str]) -> str:
    target, text = match[1], match[2]
    if target[0] in "@#":
        return target[0] + (names.get(target[1:]) or text or target[1:])
    if target[0] == "!":
        return text or f"@{target[1:].rpartition('^')[2]}"
    return f"{text} ({target})" if text and text not in target else text or target
