"""Reading a value out of text, telling a credential from a placeholder, and finding its copies."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import NamedTuple

MASK = "[masked]"

# Patterns are compiled on first use, because a hook imports the masker and most texts need few of them.
compiled = cache(re.compile)


def word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_OPENING = r"""(?:[bru]|br|rb|@|[ELN]|u8)?(?P<escapes>\\{0,7})(?P<quote>"{3}(?!")|'{3}(?!')|["'`“‘]|&quot;)"""
_CLOSING = {"“": "”", "‘": "’"}
_BARE = r"""(?:[^\s"'`\\]++|\\{1,16}+[^\s"'`\\])++"""
_MAX_VALUE_LENGTH = 20_000
_JSON_STRING_END = r"""(?<!\\)"\s?[,:}\]]"""
# What follows a quote that closes a string instead of opening one, as in `input("Password: ")`.
_AFTER_A_STRING = (
    r"[\s,:;)\]}+.%]*$|\s|[,:)\]}][\s\[\]{}(),]|[,:](?:true|false|null|-?\d[\d.eE+-]*)[,}\]]|[+.] ?\$?\w+ ?[+.]$"
)
# What follows a bare value in a query, a connection string or a list of settings.
_NEXT_FIELD = r"[&;,](?:amp;)?[A-Za-z_][\w.\[\]-]{0,40}=|;[A-Za-z]{2,20}$|</|<br|\)?\]\(http|/?>$|\\u0026"
_BRACKETS = {")": "(", "]": "[", "}": "{"}

_WORD = r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+"
_UNPRONOUNCEABLE = r"(?i)^[^aeiouy]{4}|[^aeiouy]{6}|q[^ul]|[jvxz][^aeiouy]{2}|[^aeiouyn][jx][^aeiouy]"
_SHORT_WORDS = frozenset({"a", "as", "at", "by", "db", "id", "in", "is", "my", "of", "on", "or", "to", "http", "https"})
_TEMPLATE = (
    r"\$?\{\{.*|[$#%]\{.*|\$\(.*|\{[\w.:!\[\]'\"() -]*\}.*|<[\w .:/|'-]*>?|%\(\w+\)[sr]|%[\w]+%|%[sdrvq]|\$\d{1,2}"
    r"|<%.*|@[A-Z_]+@|__[A-Z_]+__|\[[\w .-]*\]"
)
_VARIABLE = r"(?:\$(?:env:)?|[@:])[A-Za-z_][\w.>-]*(?:[(\[/].*)?"
_FILLER = (
    r"(?i)[\W_]{1,5}|![01](?:[,;)}].*)?|#[0-9a-f]{6}|[*•.#_ -]+|.{0,12}(?:x{4,}|\*{3,}|\.{3}|…)[\w-]{0,6}|[x-]+"
    r"|(?:your|insert|enter)[-_ ][a-z_ -]+"
)
_NON_VALUES = word_set(
    "str string integer number boolean object array none null nil true false undefined redacted masked hidden"
)
_LOCATION = r"(?:~|\.{1,2}|[A-Za-z]:)?[/\\][\w.@-][\w./\\@ -]*|[\w./-]+\.(?:pem|key|json|txt|ya?ml|crt|p12|env|py|html)"
_RECORD_ID = r"(?:ep|fact|comp|plan|lesson|run|ret|mem|evt)_[0-9a-f_]{12,}"
_OBJECT_ID = r"(?i)(?:call|toolu|srvtoolu|msg|req|resp|chatcmpl|file|thread|asst|user|org|sha\d{1,3}|[a-z]{0,9}id)[_-]"
_UUID_OR_HASH = r"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{40}"

_SEARCH_WORD = r"(?:\\[nrt])?([^\W_]+)"
_MIN_DISTINCTIVE_LENGTH = 8
_FRAGMENT_LENGTH = 12


class Secret(NamedTuple):
    start: int
    end: int
    kind: str
    # Put around the marker where it replaces a number in JSON.
    quote: str = ""


class Value(NamedTuple):
    start: int
    end: int
    text: str
    quote: str


def read_value(text: str, view: str, start: int, max_length: int = _MAX_VALUE_LENGTH) -> Value | None:
    """The quoted or unquoted value at an offset. Its span never splits an escape or leaves a JSON string."""
    if opening := compiled(_OPENING).match(text, start):
        match = _quoted(len(opening["escapes"]), opening["quote"]).match(text, opening.end())
        if match and opening["quote"] != '"' and compiled(_JSON_STRING_END).search(match[0]):
            match = None
        if compiled(_AFTER_A_STRING).match(match[0] if match else text[opening.end() : opening.end() + 40]):
            return None
        # The quote is never closed, as in a text that was cut off.
        match = match or compiled(_BARE + r"(?![^\n])").match(view, opening.end(), start + _MAX_VALUE_LENGTH)
        return Value(*match.span(), match[0], opening["quote"]) if match and match[0] else None
    if not (match := compiled(_BARE).match(view, start, start + max_length)):
        return None
    value = _trimmed(compiled(_NEXT_FIELD).split(match[0], 1)[0])
    return Value(start, start + len(value), value, "") if value else None


@cache
def _quoted(escapes: int, quote: str) -> re.Pattern[str]:
    closing = _CLOSING.get(quote, quote)
    if escapes:
        # Inside another string, a quote with fewer backslashes would end that string.
        end = rf"\\{{{escapes}}}{closing}"
        return re.compile(rf"""(?:(?!{end})(?:[^"\\\n]|\\{{{escapes + 1}}}|\\++[^"\\\n])){{0,8000}}+(?={end})""")
    breaks = "" if len(quote) == 3 else r"\n"
    return re.compile(rf"(?:(?!{closing})[^\\{breaks}]|\\.){{0,8000}}+(?={closing})")


def _trimmed(value: str) -> str:
    """The value without trailing punctuation from the surrounding sentence or code."""
    if value.endswith("..."):
        return value
    unopened = {closing: value.count(closing) - value.count(opening) for closing, opening in _BRACKETS.items()}
    end = len(value)
    while end and (value[end - 1] in ",;.:。，" or unopened.get(value[end - 1], 0) > 0):
        end -= 1
        unopened[value[end]] = unopened.get(value[end], 0) - 1
    return value[:end].rstrip("\\") if end < len(value) else value


def words_of(name: str) -> list[str]:
    return [word.lower() for word in compiled(_WORD).findall(name)]


# Several checks call this with the same value in a row.
@lru_cache(maxsize=4)
def looks_random(value: str) -> bool:
    """Whether the sequence of letters and digits is unlike any name or phrase."""
    parts = compiled(_WORD).findall(value[:200])
    size = sum(map(len, parts))
    if size < 6 or all(map(str.isdigit, parts)):
        return False
    words = [part for part in parts if len(part) > 2 and part.isalpha()]
    pronounceable = sum(len(word) for word in words if not compiled(_UNPRONOUNCEABLE).search(word))
    # Changes of case or between letters and digits. Separators don't count, so `to_be_or_not` has none.
    changes = len(parts) - len(compiled(r"[A-Za-z\d]+").findall(value[:200]))
    numbers = sum(map(str.isdigit, parts))
    if numbers >= 3 and changes >= 5 and pronounceable < 0.8 * size:
        return True
    if (
        value.isalpha()
        and changes >= size / 3
        and sum(len(part) < 3 for part in parts) >= 2
        and pronounceable < 0.8 * size
    ):
        return True
    has_long_random_part = pronounceable < 0.3 * size and max(map(len, parts)) >= 10
    return has_long_random_part or (changes >= size / 5 and pronounceable < 0.6 * size)


def is_clearly_random(value: str) -> bool:
    """Whether a value is random and mixes both cases with digits, unlike a hash, UUID or name."""
    is_mixed = value.lower() != value != value.upper() and any(map(str.isdigit, value[:200]))
    return is_mixed and looks_random(value) and not compiled(_OBJECT_ID).match(value)


def looks_like_password(value: str) -> bool:
    """Whether a value is random, or mixes letters with digits or symbols as people's passwords do."""
    if len(value) < 6 or " " in value or not compiled(r"[^\W\d_]").search(value):
        return False
    return bool(compiled(r"\d|\w[!@#$%^&*]+\w").search(value)) or looks_random(value) or _is_oddly_cased(value)


def _is_oddly_cased(value: str) -> bool:
    """Whether a value has capitals that don't start words."""
    # A trailing capital, as in `TokenT`, is a convention for type names.
    parts = words_of(value[:200].removesuffix("T")) if value.isalpha() else []
    odd = (part for part in parts if len(part) < 3 or compiled(_UNPRONOUNCEABLE).search(part))
    return len(parts) >= 3 and not _SHORT_WORDS.issuperset(odd)


def is_placeholder(value: str) -> bool:
    """Whether a value is a stand-in for a credential, or a reference to where it is stored."""
    if value.lower() in _NON_VALUES or (MASK in value and not looks_random(value.replace(MASK, ""))):
        return True
    if compiled(_FILLER).fullmatch(value) or compiled(r"(?i)[a-z][a-z+]{1,15}://|arn:|\$\{|\{\{|\$\(").match(value):
        return True
    is_reference = any(compiled(pattern).fullmatch(value) for pattern in (_TEMPLATE, _VARIABLE, _LOCATION))
    return is_reference and not looks_random(value)


def is_identifier(value: str) -> bool:
    """Whether a value is a record id, a UUID or a git hash."""
    return is_record_id(value) or bool(compiled(_UUID_OR_HASH).fullmatch(value))


def is_record_id(value: str) -> bool:
    return bool(compiled(_RECORD_ID).fullmatch(value))


def is_distinctive(value: str) -> bool:
    """Whether the same characters elsewhere must be the same credential, unlike the password `postgres`."""
    return len(value) >= _MIN_DISTINCTIVE_LENGTH and looks_like_password("".join(value.split()))


class KnownSecrets:
    """Finds copies of known credentials in any letter case, in time independent of how many there are."""

    def __init__(self) -> None:
        # Keyed by the longest word of each value: that word's offset, the value and its kind.
        self._values: defaultdict[str, set[tuple[int, str, str]]] = defaultdict(set)
        # Prefixes of long random words, because derived text may contain a truncated or split credential.
        self._fragments: dict[str, str] = {}

    def add(self, value: str, kind: str) -> None:
        words = list(compiled(_SEARCH_WORD).finditer(value))
        if not words or value.lower() in MASK:
            return
        longest = max(words, key=lambda word: len(word[1]))
        self._values[longest[1].lower()].add((longest.start(1), value.lower(), kind))
        for word in words:
            if len(word[1]) >= _FRAGMENT_LENGTH and looks_random(word[1]):
                self._fragments[word[1][:_FRAGMENT_LENGTH].lower()] = kind

    def find(self, text: str) -> Iterator[Secret]:
        for word in compiled(_SEARCH_WORD).finditer(text) if self._values else ():
            lowered = word[1].lower()
            for offset, value, kind in self._values.get(lowered, ()):
                start = word.start(1) - offset
                if start >= 0 and text[start : start + len(value)].lower() == value:
                    yield Secret(start, start + len(value), kind)
            if fragment_kind := self._fragments.get(lowered[:_FRAGMENT_LENGTH]):
                yield Secret(*word.span(1), fragment_kind)
