"""Who wrote an episode: the user, the assistant, or a program."""

import re

from erstwhile.types.episodes import LogEntry
from erstwhile.types.traces import Call, trace_of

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
    """Whether the user of its scope typed the episode or, in a trace, a reason for declining a call."""
    if entry.record_kind == "trace":
        return bool(decline_reasons(entry))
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


def decline_reasons(entry: LogEntry) -> list[tuple[Call, str]]:
    """The calls that the user declined in a coding agent's transcript, with the reasons that they typed."""
    # A model can record any trace, and an MCP server can return any error, so neither speaks for the user.
    is_transcript = is_from_coding_agent(entry) and entry.origin in ("imported", "captured")
    calls = trace.tool_graph if is_transcript and (trace := trace_of(entry)) else []
    declined = [call for call in calls if call.failed and is_declined(call) and not call.tool.startswith("mcp_")]
    return [(call, reason[1].strip()) for call in declined if (reason := _REASON.search(call.result))]
