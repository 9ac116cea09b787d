"""Reading a tool's result: whether it is an error, of what kind, and which of its words recur across runs."""

import re
from collections.abc import Sequence
from importlib.resources import files
from itertools import islice
from typing import Any

import regex

from erstwhile.errors import InvalidError, quoted, suggestion
from erstwhile.text.passages import compact_json, leaves
from erstwhile.text.terms import STOP_WORDS, index_terms
from erstwhile.types.base import from_json_text


def _listed(name: str) -> frozenset[str]:
    return frozenset(files(__package__).joinpath("lists", f"{name}.txt").read_text("utf-8").split())


_LOOKING, _ACTING, _FILLER = _listed("looking"), _listed("acting"), _listed("filler")
ERROR_WORDS = _listed("errors") | STOP_WORDS
_NAME_PART = re.compile(r"[A-Z]+(?![a-z])|[^\W_][^\W_A-Z]*")
_PERSONAL = re.compile(
    r"(?:id|ids|uuid|name|user|username|login|owner|author|customer|client|account|tenant|email|mail|phone|address"
    r"|city|street|zip|dob|session|token|key|ref|reference|code|number|to|from|recipient)\d*"
)
_TOKEN = re.compile(r"[\w@#$]+(?:[./\\:@-]\w+)*")
_UNSPACED = re.compile(r"[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]")
_CHARACTERS_READ = 2000
_MOST_CUES = 40
_MOST_VALUES = 500


def name_parts(name: str) -> list[str]:
    return [part.lower() for part in _NAME_PART.findall(name)]


def only_looks(tool: str) -> bool:
    """Whether a tool's name says that it changes nothing. Its first known verb decides."""
    return next((part in _LOOKING for part in name_parts(tool) if part in _LOOKING or part in _ACTING), False)


def is_personal(field: str) -> bool:
    """Whether a field of this name is likely to say who or which, rather than how."""
    return any(_PERSONAL.fullmatch(part) for part in name_parts(field))


def values_in(args: Any) -> list[tuple[str, str]]:
    """The strings and numbers among a call's arguments, each with the path to it."""
    found = islice(leaves(args), _MOST_VALUES)
    return [(path, str(value).strip()) for path, value in found if type(value) in (str, int, float)]


def cues(text: str, private: frozenset[str] = frozenset()) -> list[str]:
    """The words that tell what kind of request a text is. Names, ids, numbers and the `private` words are left out."""
    found: list[str] = []
    text = text[:_CHARACTERS_READ]
    for token in _TOKEN.finditer(text):
        word, before = token[0], text[: token.start()].rstrip(" \"'“‘(")
        if _UNSPACED.search(word):
            found += [pair for pair in index_terms(word) if len(pair) == 2 and _UNSPACED.match(pair)]
        elif word.replace("-", "").isalpha() and (not word.istitle() or not before or before[-1] in ".!?\n"):
            found.append(word.lower())
    dull = STOP_WORDS | _FILLER | private
    return [word for word in dict.fromkeys(found) if 1 < len(word) <= 30 and word not in dull][:_MOST_CUES]


def stem(word: str) -> str:
    return next(iter(index_terms(word)), word)


def purpose(tools: Sequence[str]) -> str:
    """A name for a pattern: what it changes, or else what it looks up last."""
    acting = list(dict.fromkeys(tool for tool in tools if not only_looks(tool))) or tools[-1:]
    more = f" and {len(acting) - 4} more" if len(acting) > 4 else ""
    return (", ".join(map(in_words, acting[:4])) + more).capitalize()


def in_words(tool: str) -> str:
    return " ".join(name_parts(tool)) or tool


VALUE = "<value>"

_WORKED = ("success", "ok", "succeeded", "successful", "completed", "done", "passed", "pass")
_FAILED = ("error", "failed", "failure", "fail", "denied", "timeout", "exception", "rejected", "cancelled")
_UNDECIDED = ("unknown", "partial", "pending", "running", "skipped")
_READS_AS_ERROR = re.compile(
    r"\s*(?:<(?:tool_use_)?error>|(?:error|fatal|exception|failed)\b(?! count| rate| handl|s?: (?:0|none)\b)"
    r"|traceback \(most recent|[\w.]{1,80}(?:error|exception):)",
    re.IGNORECASE,
)
_LEAD = re.compile(r"(?i)^(?:\s*(?:<\w{1,20}>|(?:error|fatal)\s*[:-]))+\s*|</\w{1,20}>\s*$")
_VARIABLE = re.compile(
    r"""(?<!\w)(?:'[^']{0,200}'|"[^"]{0,200}"|`[^`]{0,200}`)|[#$~.]*[\w@/\\]+(?:[.:/\\@+=-]+\w+)*""", re.UNICODE
)
_IS_VARIABLE = re.compile(r"""^['"`]|[\d@/\\]""")
_CAPITALISED = regex.compile(r"\b\p{Lu}\p{Ll}+(?: \p{Lu}\p{Ll}+)*\b(?!-)")
_STATUS_CODE = re.compile(r"(?i)(?:^|http |status |code |error )$")
_LONGEST_MESSAGE = 300


def failure_of(result: Any, status: str | None = None, error: str | None = None) -> str | None:
    """The error that a call gave, or None if it worked. A stated status is believed over the result."""
    said = (status or "").strip().lower()
    if said and said not in (*_WORKED, *_FAILED, *_UNDECIDED):
        raise InvalidError(f"status {quoted(status)} is unknown; {suggestion(said, ('success', 'error'))}")
    if said in _WORKED:
        return None
    message = error or _error_in(from_json_text(result))
    if message is None and said in _FAILED:
        message = "" if result is None else result if isinstance(result, str) else compact_json(result)
    return None if message is None else _gist(message) or said or "error"


def _error_in(result: Any) -> str | None:
    if isinstance(result, str):
        return result if _READS_AS_ERROR.match(result) else None
    if not isinstance(result, dict):
        return None
    # "failed" is left out: it is as likely the state of something that the call looked up.
    is_refusal = (
        result.get("ok") is False or result.get("success") is False or result.get("status") in ("error", "denied")
    )
    is_refusal |= any(
        type(result.get(name)) is int and result[name] != 0 for name in ("exit_code", "exitCode", "returncode")
    )
    if not (result.get("error") or is_refusal or result.get("isError") is True):
        return None
    inner = result["error"] if isinstance(result.get("error"), dict) else result
    texts = (inner.get(name) for name in ("message", "reason", "error", "stderr"))
    return next((text for text in texts if text and isinstance(text, str)), compact_json(inner))


def _gist(message: str) -> str:
    lines = [line for line in message.strip().splitlines() if line.strip()] or [""]
    if lines[0].startswith("Traceback"):
        return lines[-1].strip()[:_LONGEST_MESSAGE]
    # "Exit code 1" alone says nothing; what went wrong is on a later line.
    is_bare = len(lines) > 1 and re.fullmatch(r"(?i)\W*(?:error\W*)?(?:exit code \d+)?\W*", lines[0])
    telling = next((line for line in reversed(lines[1:]) if re.search(r"(?i)error|fail|fatal", line)), lines[-1])
    return _LEAD.sub("", (telling if is_bare else lines[0])[: 2 * _LONGEST_MESSAGE]).strip()[:_LONGEST_MESSAGE]


def error_kind(message: str, args: Any = None) -> str:
    """An error's message without what belongs to one run: its arguments, numbers, names, paths and quotes."""
    given = {value for _, value in values_in(args) if 1 < len(value) <= _LONGEST_MESSAGE and value in message}
    for value in sorted(given, key=lambda value: (-len(value), value)):
        message = re.sub(rf"(?<![\w<-]){re.escape(value)}(?![\w>-])", VALUE, message)

    def general(token: re.Match[str]) -> str:
        is_code = re.fullmatch(r"[45]\d\d", token[0]) and _STATUS_CODE.search(token.string[: token.start()])
        return VALUE if _IS_VARIABLE.search(token[0]) and not is_code else token[0]

    def nameless(run: regex.Match[str]) -> str:
        words = run[0].split()
        odd = [word.lower() not in ERROR_WORDS for word in words]
        # A sentence's first word has its capital anyway, unless a surname follows.
        odd[0] &= run.string[: run.start()].rstrip()[-1:] not in ("", ".", ":", "!", "?") or odd[1:2] == [True]
        return " ".join(VALUE if is_odd else word for word, is_odd in zip(words, odd, strict=True))

    plain = _CAPITALISED.sub(nameless, _VARIABLE.sub(general, message))
    return re.sub(rf"{VALUE}(?: {VALUE})+", VALUE, " ".join(plain.split()))


def kind_key(kind: str) -> str:
    """The same for two kinds that differ only in where they hold values."""
    return " ".join(index_terms(kind.replace(VALUE, " ")))
