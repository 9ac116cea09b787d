"""The hashes that lessons are identified and looked up by."""

from erstwhile.text.hashing import digest

ID_PREFIX = "lesson"


def lesson_id(scope: str | None, key: object) -> str:
    """The same in every store, so that a lesson and its shared copy have the same id."""
    return f"{ID_PREFIX}_{digest(scope, key)[:23]}"


def topic(scope: str | None, is_written: bool) -> str:
    return digest("lesson", scope, is_written)


def tool_key(tool: str) -> str:
    return digest("tool", tool.lower())
