"""Who wrote an episode: the user, the assistant, or a program."""

import re

from erstwhile.types.episodes import LogEntry
from erstwhile.types.traces import Call

# The roles of chat formats, by the names that they go by.
ROLES = {
    "user": "user",
    "human": "user",
    "assistant": "assistant",
    "ai": "assistant",
    "model": "assistant",
    "bot": "assistant",
    "system": "system",
    "developer": "system",
    "tool": "tool",
    "function": "tool",
}
# These importers read an application's logs, in which "user" is many people.
_MANY_USER_SOURCES = ("openai", "otel")
# The sources of coding agents' transcripts.
CODING_AGENTS = ("claude-code", "codex", "gemini", "cursor")

# Claude Code passes on what the user typed as the declined call's result, and may append a note of its own.
_DECLINED = ("The user doesn't want to proceed with this tool use.", "Permission for this tool use was denied.")
_REASON = re.compile(r"(?s)(?:the user said|following reason for the rejection):\s*(\S.*?)(?:\n\nNote: The user.*)?\Z")


def role_of(entry: LogEntry) -> str | None:
    """The role in an episode's metadata, or else the role that a message has as its author."""
    author = entry.author if entry.type == "message" else None
    return ROLES.get(str(entry.metadata.get("role", "")).lower()) or ROLES.get((author or "").lower())


def is_user_turn(entry: LogEntry) -> bool:
    """Whether the user of its scope typed the episode."""
    if entry.type != "message" or entry.event_type or entry.origin == "run":
        return False
    if role := role_of(entry):
        is_anonymous = entry.scope is None and entry.origin == "imported" and entry.source in _MANY_USER_SOURCES
        return role == "user" and not is_anonymous
    return entry.scope is not None and entry.author in (None, entry.scope) and not entry.by_model


def is_from_coding_agent(entry: LogEntry) -> bool:
    return entry.source in CODING_AGENTS


def is_declined(call: Call) -> bool:
    return isinstance(call.result, str) and call.result.startswith(_DECLINED)


def decline_reason(call: Call) -> str | None:
    """What the user typed when they declined a call."""
    # An MCP server can return any error, so it doesn't speak for the user.
    reason = call.failed and is_declined(call) and not call.tool.startswith("mcp_") and _REASON.search(call.result)
    return reason[1].strip() if reason else None


def is_decline_reason(entry: LogEntry) -> bool:
    """Whether a message is a reason for declining a call, which is part of a turn and doesn't begin one."""
    return "declined_tool" in entry.metadata and is_from_coding_agent(entry)
