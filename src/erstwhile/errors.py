"""The errors that Erstwhile raises, the same on every engine and way in, and the wording that messages share."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any, ClassVar


class ErstwhileError(Exception):
    """A refusal. `code` and `status` are what a tool's reply and an HTTP response carry."""

    code: ClassVar[str] = "unavailable"
    status: ClassVar[int] = 503

    @property
    def message(self) -> str:
        return str(self)

    def reply(self) -> dict[str, Any]:
        """This refusal as a tool's reply."""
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
    """The input is past a limit."""

    code = "too_large"
    status = 413


class RateLimitedError(ErstwhileError):
    """The key has made too many requests."""

    code = "rate_limited"
    status = 429


class UnavailableError(ErstwhileError):
    """The store, a server or a model can't be used now."""


# Listed now, before a program derives errors of its own that share our codes.
ERRORS = {kind.code: kind for kind in ErstwhileError.__subclasses__()}


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def quoted(value: object, most: int = 80) -> str:
    """A caller's value as it appears in a message: short, and safe to print whatever it holds."""
    text = str(value)
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:most])
    return f'"{shown}{"…" if len(text) > most else ""}"'


def suggestion(word: object, choices: Iterable[str]) -> str:
    """The end of a message about an unknown word: the nearest choice, then all of them."""
    allowed = list(choices)
    by_lower = {choice.lower(): choice for choice in allowed}
    near = get_close_matches(str(word)[:80].lower(), by_lower, n=1)
    guess = f'did you mean "{by_lower[near[0]]}"? ' if near else ""
    return f"{guess}Allowed: {', '.join(allowed) or 'none'}"


def error_of(reply: Mapping[str, Any]) -> ErstwhileError:
    """The error that a tool's refusal stands for."""
    return ERRORS[reply["error"]["code"]](reply["error"]["message"])


def describe(error: Exception) -> str:
    """A model's failure in one line."""
    text = " ".join(str(error).split())[:400].encode(errors="replace").decode()
    return text if isinstance(error, ErstwhileError) else f"{type(error).__name__}: {text}"
