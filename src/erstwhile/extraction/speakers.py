"""Who wrote an episode: the user, the assistant, or a program."""

from erstwhile.types.episodes import LogEntry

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


def role_of(entry: LogEntry) -> str | None:
    """The role in an episode's metadata, or else the role that a message has as its author."""
    author = entry.author if entry.type == "message" else None
    return ROLES.get(str(entry.metadata.get("role", "")).lower()) or ROLES.get((author or "").lower())


def is_user_turn(entry: LogEntry) -> bool:
    """Whether the episode is something that the user of its scope typed."""
    if entry.type != "message" or entry.event_type or entry.origin == "run":
        return False
    if role := role_of(entry):
        is_anonymous = entry.scope is None and entry.origin == "imported" and entry.source in _MANY_USER_SOURCES
        return role == "user" and not is_anonymous
    return entry.scope is not None and entry.author in (None, entry.scope) and not entry.by_model
