"""The errors that Erstwhile raises, which are the same on every engine and interface, and message helpers."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any, ClassVar


class ErstwhileError(Exception):
    """The base error. `code` appears in a tool's reply, and `status` is the HTTP status."""

    code: ClassVar[str] = "unavailable"
    status: ClassVar[int] = 503

    @property
    def message(self) -> str:
        return str(self)

    def reply(self) -> dict[str, Any]:
        """This error as a tool's reply."""
        return {"error": {"code": self.code, "message": self.message}, "llmContent": f"Error ({self.code}): {self}"}


class InvalidError(ErstwhileError, ValueError):
    """An argument, a setting or a file is malformed."""

    code = "invalid"
    status = 400


class UnauthenticatedError(ErstwhileError):
    """The key is missing, unknown or revoked."""

    code = "unauthenticated"
    status = 401


class DeniedError(ErstwhileError):
    """The caller lacks the permission."""

    code = "denied"
    status = 403


class NotFoundError(ErstwhileError, LookupError):
    """The workspace holds nothing with that id."""

    code = "not_found"
    status = 404


class ConflictError(ErstwhileError):
    """The request contradicts what is stored."""

    code = "conflict"
    status = 409


class ArchivedError(ErstwhileError):
    """The stream is archived."""

    code = "archived"
    status = 409


class TooLargeError(ErstwhileError):
    """The input exceeds a limit."""

    code = "too_large"
    status = 413


class RateLimitedError(ErstwhileError):
    """The key has made too many requests."""

    code = "rate_limited"
    status = 429


class UnavailableError(ErstwhileError):
    """The store, a server or a model can't be used now."""


# Built at import, before a program can define subclasses that reuse these codes.
ERRORS = {error_class.code: error_class for error_class in ErstwhileError.__subclasses__()}


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def quoted(value: object, max_length: int = 80) -> str:
    """Quotes a caller's value for a message, truncated and with unprintable characters escaped."""
    text = str(value)
    escaped = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:max_length])
    return f'"{escaped}{"…" if len(text) > max_length else ""}"'


def suggestion(word: object, choices: Iterable[str]) -> str:
    """The end of a message about an unknown word: the nearest choice, then all of them."""
    allowed = list(choices)
    by_lower = {choice.lower(): choice for choice in allowed}
    matches = get_close_matches(str(word)[:80].lower(), by_lower, n=1)
    guess = f'did you mean "{by_lower[matches[0]]}"? ' if matches else ""
    return f"{guess}Allowed: {', '.join(allowed) or 'none'}"


def error_of(reply: Mapping[str, Any]) -> ErstwhileError:
    """Converts a tool's error reply to an exception."""
    return ERRORS[reply["error"]["code"]](reply["error"]["message"])


def describe(error: Exception) -> str:
    """A model's failure in one line."""
    text = " ".join(str(error).split())[:400].encode(errors="replace").decode()
    return text if isinstance(error, ErstwhileError) else f"{type(error).__name__}: {text}"
