"""Analysing tool calls: error detection, error signatures, read-only tools and a request's keywords."""

import re
from collections.abc import Iterable, Sequence
from importlib.resources import files
from itertools import islice
from typing import Any

import regex

from erstwhile.errors import InvalidError, quoted, suggestion
from erstwhile.text.json_text import compact_json, leaves
from erstwhile.text.terms import STOP_WORDS, index_terms
from erstwhile.types.base import from_json_text


def word_list(name: str) -> frozenset[str]:
    return frozenset(files(__package__).joinpath("lists", f"{name}.txt").read_text("utf-8").split())


_READ_VERBS, _WRITE_VERBS, _FILLER = word_list("read_verbs"), word_list("write_verbs"), word_list("filler")
_ERROR_WORDS = word_list("errors") | STOP_WORDS
_NAME_PART = re.compile(r"[A-Z]+(?![a-z])|[^\W_][^\W_A-Z]*")
_IDENTIFYING = re.compile(
    r"(?:id|ids|uuid|name|user|username|login|owner|author|customer|client|account|tenant|email|mail|phone|address"
    r"|city|street|zip|dob|session|token|key|ref|reference|code|number|to|from|recipient)\d*"
)
_TOKEN = re.compile(r"[\w@#$]+(?:[./\\:@-]\w+)*")
_UNSPACED = re.compile(r"[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]")
_MAX_CHARACTERS = 2000
_MAX_KEYWORDS = 40
_MAX_VALUES = 500

VALUE = "<value>"

_SUCCEEDED = ("success", "ok", "succeeded", "successful", "completed", "done", "passed", "pass")
_FAILED = ("error", "failed", "failure", "fail", "denied", "timeout", "exception", "rejected", "cancelled")
_UNDECIDED = ("unknown", "partial", "pending", "running", "skipped")
_ERROR_START = re.compile(
    r"\s*(?:<(?:tool_use_)?error>|(?:error|fatal|exception|failed)\b(?! count| rate| handl|s?: (?:0|none)\b)"
    r"|traceback \(most recent|[\w.]{1,80}(?:error|exception):)",
    re.IGNORECASE,
)
_ERROR_WRAPPER = re.compile(r"(?i)^(?:\s*(?:<\w{1,20}>|(?:error|fatal)\s*[:-]))+\s*|</\w{1,20}>\s*$")
_VARIABLE = re.compile(
    r"""(?<!\w)(?:'[^']{0,200}'|"[^"]{0,200}"|`[^`]{0,200}`)|[#$~.]*[\w@/\\]+(?:[.:/\\@+=-]+\w+)*""", re.UNICODE
)
_IS_VARIABLE = re.compile(r"""^['"`]|[\d@/\\]""")
_CAPITALISED = regex.compile(r"\b\p{Lu}\p{Ll}+(?: \p{Lu}\p{Ll}+)*\b(?!-)")
_STATUS_CODE = re.compile(r"(?i)(?:^|http |status |code |error )$")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_EXCEPTION = re.compile(r"(?:E +)?(?:[\w.]{0,80}(?:Error|Exception)|(?:\w+\.){1,8}[A-Z]\w+)(?: \[\w+\])?(?::(?: |$)|$)")
# In order of preference.
_CAUSES = (
    _EXCEPTION,
    re.compile(r"^(?:FAIL(?:ED)?\b|E +assert )"),
    re.compile(r"(?i)no module named|not found|missing script|no such|cannot find|no rule to make|permission denied"),
    re.compile(r"(?i)^(?!.*(?:complete log|ELIFECYCLE|exit code|make: \*\*\*)).*(?:error|fail|fatal)"),
)
_MAX_OUTPUT_CHARACTERS = 20_000
_MAX_MESSAGE_LENGTH = 300


def name_parts(name: str) -> list[str]:
    return [part.lower() for part in _NAME_PART.findall(name)]


def is_read_only(tool: str) -> bool:
    """Whether a tool's name implies that it changes nothing. The first known verb in the name decides."""
    return next(
        (part in _READ_VERBS for part in name_parts(tool) if part in _READ_VERBS or part in _WRITE_VERBS), False
    )


def is_identifying(field: str) -> bool:
    """Whether a field with this name is likely to identify a person or a record."""
    return any(_IDENTIFYING.fullmatch(part) for part in name_parts(field))


def argument_values(args: Any) -> list[tuple[str, str]]:
    """The strings and numbers among a call's arguments, each with the path to it."""
    scalars = islice(leaves(args), _MAX_VALUES)
    return [(path, str(value).strip()) for path, value in scalars if type(value) in (str, int, float)]


def keywords(text: str, private: frozenset[str] = frozenset()) -> list[str]:
    """The words that characterise a request. Names, ids, numbers and the `private` words are excluded."""
    words: list[str] = []
    text = text[:_MAX_CHARACTERS]
    for token in _TOKEN.finditer(text):
        word, before = token[0], text[: token.start()].rstrip(" \"'“‘(")
        if _UNSPACED.search(word):
            words += [pair for pair in index_terms(word) if len(pair) == 2 and _UNSPACED.match(pair)]
        elif word.replace("-", "").isalpha() and (not word.istitle() or not before or before[-1] in ".!?\n"):
            words.append(word.lower())
    ignored = STOP_WORDS | _FILLER | private
    return [word for word in dict.fromkeys(words) if 1 < len(word) <= 30 and word not in ignored][:_MAX_KEYWORDS]


def stem(word: str) -> str:
    return next(iter(index_terms(word)), word)


def pattern_name(tools: Sequence[str]) -> str:
    """A name for a sequence of tools: the tools that write, or else the last tool."""
    writers = list(dict.fromkeys(tool for tool in tools if not is_read_only(tool))) or tools[-1:]
    more = f" and {len(writers) - 4} more" if len(writers) > 4 else ""
    return (", ".join(map(tool_label, writers[:4])) + more).capitalize()


def tool_label(tool: str) -> str:
    return " ".join(name_parts(tool)) or tool


def detect_error(result: Any, status: str | None = None, error: str | None = None) -> str | None:
    """A call's error message, or None if it succeeded. An explicit status overrides the result."""
    stated = (status or "").strip().lower()
    if stated and stated not in (*_SUCCEEDED, *_FAILED, *_UNDECIDED):
        raise InvalidError(f"status {quoted(status)} is unknown; {suggestion(stated, ('success', 'error'))}")
    if stated in _SUCCEEDED:
        return None
    message = error or _error_in(from_json_text(result))
    if message is None and stated in _FAILED:
        message = "" if result is None else result if isinstance(result, str) else compact_json(result)
    return None if message is None else main_line(message) or stated or "error"


def _error_in(result: Any) -> str | None:
    if isinstance(result, str):
        return result if _ERROR_START.match(result) else None
    if not isinstance(result, dict):
        return None
    # "failed" is excluded, because it is just as likely the status of something that the call looked up.
    is_failure = (
        result.get("ok") is False or result.get("success") is False or result.get("status") in ("error", "denied")
    )
    is_failure |= any(
        type(result.get(name)) is int and result[name] != 0 for name in ("exit_code", "exitCode", "returncode")
    )
    if not (result.get("error") or is_failure or result.get("isError") is True):
        return None
    inner = result["error"] if isinstance(result.get("error"), dict) else result
    texts = (inner.get(name) for name in ("message", "reason", "error", "stderr"))
    return next((text for text in texts if text and isinstance(text, str)), compact_json(inner))


def main_line(message: str) -> str:
    """The line that names the cause. In a program's output, that is usually near the end."""
    lines = [line.strip() for line in _COLOUR.sub("", message[-_MAX_OUTPUT_CHARACTERS:]).splitlines() if line.strip()]
    first = next((line for line in message[: 4 * _MAX_MESSAGE_LENGTH].splitlines() if line.strip()), "")
    # A bare "Exit code 1" is uninformative.
    is_output = first.startswith("Traceback") or re.fullmatch(r"(?i)\W*(?:error\W*)?(?:exit code:? -?\d+)?\W*", first)
    if len(lines) > 1 and (is_output or any(map(_EXCEPTION.match, lines[1:]))):
        found = (line for pattern in _CAUSES for line in reversed(lines[1:]) if pattern.search(line))
        first = next(found, lines[-1])
    return _ERROR_WRAPPER.sub("", first[: 2 * _MAX_MESSAGE_LENGTH]).strip()[:_MAX_MESSAGE_LENGTH]


def error_signature(message: str, args: Any = None) -> str:
    """An error message without its run-specific parts: arguments, numbers, names, paths and quotations."""
    values = {value for _, value in argument_values(args) if 1 < len(value) <= _MAX_MESSAGE_LENGTH and value in message}
    for value in sorted(values, key=lambda value: (-len(value), value)):
        message = re.sub(rf"(?<![\w<-]){re.escape(value)}(?![\w>-])", VALUE, message)

    def mask_variable(token: re.Match[str]) -> str:
        is_code = re.fullmatch(r"[45]\d\d", token[0]) and _STATUS_CODE.search(token.string[: token.start()])
        return VALUE if _IS_VARIABLE.search(token[0]) and not is_code else token[0]

    def mask_names(run: regex.Match[str]) -> str:
        words = run[0].split()
        is_name = [word.lower() not in _ERROR_WORDS for word in words]
        # A sentence's first word is always capitalised, so it counts as a name only if a surname follows.
        is_name[0] &= run.string[: run.start()].rstrip()[-1:] not in ("", ".", ":", "!", "?") or is_name[1:2] == [True]
        return " ".join(VALUE if should_mask else word for word, should_mask in zip(words, is_name, strict=True))

    plain = _CAPITALISED.sub(mask_names, _VARIABLE.sub(mask_variable, message))
    return re.sub(rf"{VALUE}(?: {VALUE})+", VALUE, " ".join(plain.split()))


def without_values(signature: str, values: Iterable[str]) -> str:
    """A signature without these values, in any case. Words that errors are commonly made of stay."""
    lowered = signature.lower()
    found = {value for value in map(str.lower, values) if value and value in lowered and value not in _ERROR_WORDS}
    for value in sorted(found, key=lambda value: (-len(value), value)):
        signature = re.sub(rf"(?i)(?<![\w<]){re.escape(value)}(?![\w>])", VALUE, signature)
    return re.sub(rf"{VALUE}(?: {VALUE})+", VALUE, signature)


def signature_key(kind: str) -> str:
    """A key that is equal for two signatures that differ only in where their placeholders are."""
    return " ".join(index_terms(kind.replace(VALUE, " ")))
