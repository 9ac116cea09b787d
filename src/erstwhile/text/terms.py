"""Text to search terms, and token estimates. Analysing text here gives every engine the same terms.

Analysing it here, once, gives every engine the same terms.

They start with `@`, which no word's term does.
"""

import math
import os
import re
import threading
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from importlib.resources import files
from itertools import chain, pairwise

import regex
import Stemmer

from erstwhile.text.hashing import digest

STOP_WORDS = frozenset(files(__package__).joinpath("stopwords.txt").read_text("utf-8").split())

_BASE_FORMS = {
    form: line.split()[0]
    for line in files(__package__).joinpath("irregular.txt").read_text("utf-8").splitlines()
    for form in line.split()
}

_LONGEST_TERM = 120
_SHORT_HASH = 7

UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_WORD = rf"[[\p{{L}}\p{{N}}\p{{M}}]--[{UNSPACED_SCRIPTS}]]+"
_TOKEN = regex.compile(
    rf"(?V1)([{UNSPACED_SCRIPTS}]+)"
    rf"|({_WORD}(?:(?:_+|::|[-./:@\\]){_WORD})*(?:(?:\+\+|#)(?!\w))?)(?:['’](?i:s|t|d|m|re|ve|ll)\b)?"
    r"|(\p{Emoji_Presentation})"
)
# The same for ASCII, where the standard library is quicker.
_ASCII_TOKEN = re.compile(
    r"([a-zA-Z0-9]+(?:(?:_+|::|[-./:@\\])[a-zA-Z0-9]+)*(?:(?:\+\+|#)(?!\w))?)(?:'(?i:s|t|d|m|re|ve|ll)\b)?"
)
_SEPARATOR = regex.compile(r"[-_./:@+#]+")
_CASE_CHANGE = regex.compile(r"(?<=\p{Ll})(?=\p{Lu})|(?<=\p{Lu})(?=\p{Lu}\p{Ll}{2})")
# Latin, Greek and Cyrillic accents, Hebrew and Arabic vowel points, and variation selectors.
_ACCENTS = regex.compile(r"[\u0300-\u036f\u0591-\u05c7\u064b-\u0652\ufe00-\ufe0f]")
_HEX = regex.compile(r"(?=.*\d)(?=.*[a-f])[0-9a-f]{8,64}")
_CODE_NAME = regex.compile(
    r"""_ | :: | \w[/\\]\w+[./\\] | \w\w\.[a-z]       # snake_case, a path or a file
    | \p{L}-\d | \d\.\d+\.\d | ^v\d+\.\d              # a ticket or a version
    | ^\p{Ll}{2,}\p{Lu} | ^(?=.*\d)(?=.*[a-f])[0-9a-f]{7,64}$  # camelCase or a hash""",
    regex.VERBOSE,
)
_PADDING = regex.compile(r"(?<=^[a-z]+-)0+(?=\d+$)")
_SEGMENT_BREAK = regex.compile(r"[/.:]+")
# Letters whose stroke or ligature Unicode doesn't decompose.
_PLAIN_LETTERS = str.maketrans({"ł": "l", "đ": "d", "ø": "o", "ı": "i", "ħ": "h", "ð": "d", "æ": "ae", "œ": "oe"})

_stemmer = Stemmer.Stemmer("english", 0)
_stemmer_lock = threading.Lock()
if hasattr(os, "register_at_fork"):
    # The thread that held it may not be in the child.
    os.register_at_fork(after_in_child=lambda: globals().update(_stemmer_lock=threading.Lock()))


def fold(text: str) -> str:
    """Text without case or accents."""
    if text.isascii():
        return text.lower()
    bare = _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold())
    return unicodedata.normalize("NFC", bare).translate(_PLAIN_LETTERS)


def index_terms(text: str) -> list[str]:
    """The terms under which a text is found, with repeats."""
    if text.isascii():
        return list(chain.from_iterable(map(_token_terms, _ASCII_TOKEN.findall(text))))
    terms: list[str] = []
    for run, token, symbol in _tokens(text):
        if token:
            terms += _token_terms(token)
        else:
            terms += [*run, *_pairs(run)] if run else [symbol]
    return terms


def query_terms(text: str) -> list[str]:
    """The distinct terms to look for. Stop words count only when there is nothing else."""
    terms: list[str] = []
    for run, token, symbol in _tokens(text):
        if token:
            terms += _token_terms(token)
        elif len(run) == 2:
            terms.append(run)
        else:
            terms += [*_pairs(run), *run] if run else [symbol]
    distinct = list(dict.fromkeys(terms))
    return [term for term in distinct if term not in STOP_WORDS] or distinct


def exact_terms(text: str) -> dict[str, bool]:
    """The term of each id, path, identifier and hash in a text, and whether it is surely one.

    A name such as `TaxCalculator` is not: brands are written that way too.
    """
    names = [token for _, token, _ in _tokens(text) if _CODE_NAME.search(token) or _CASE_CHANGE.search(token)]
    return {
        terms[-1 if _HEX.fullmatch(name) else 0]: bool(_CODE_NAME.search(name))
        for name in names
        if (terms := _token_terms(name))
    }


def _tokens(text: str) -> list[tuple[str, str, str]]:
    if text.isascii():
        return [("", token, "") for token in _ASCII_TOKEN.findall(text)]
    return _TOKEN.findall(unicodedata.normalize("NFKC", text))


def _pairs(run: str) -> Iterator[str]:
    """Overlapping pairs of characters, which stand in for words where a script marks none."""
    return map("".join, pairwise(run))


@lru_cache(maxsize=100_000)
def _token_terms(token: str) -> tuple[str, ...]:
    """A word gives its stem. An id, path or identifier gives itself whole, and its parts."""
    token = token[: 4 * _LONGEST_TERM].replace("\\", "/")
    whole = _PADDING.sub("", fold(token))
    terms: list[str] = []
    if _SEPARATOR.search(whole):
        folders = whole.split("/")
        terms += ["/".join(folders[start:]) for start in range(len(folders))]
        terms += [*folders[:-1], *_SEGMENT_BREAK.split(whole)]
        terms = [term for term in terms if _SEPARATOR.search(term)]
    for part in _SEPARATOR.split(token):
        words = _CASE_CHANGE.split(part)
        terms += [_stem(fold(word)) for word in ([part, *words] if len(words) > 1 else words)]
    if _HEX.fullmatch(whole):
        terms.append(whole[:_SHORT_HASH])
    return tuple(dict.fromkeys(term[:_LONGEST_TERM] for term in terms if term))


def _stem(word: str) -> str:
    if word in STOP_WORDS:
        return word
    with _stemmer_lock:
        stem: str = _stemmer.stemWord(_BASE_FORMS.get(word, word))
    # "cans" and "owned" must not turn into stop words, which queries drop.
    return word if stem in STOP_WORDS else stem


def _marker(kind: str, value: str) -> str:
    return f"@{kind}:{digest(value)[:12]}"


@lru_cache(maxsize=1000)
def by(author: str) -> str:
    return _marker("by", fold(author).strip().removeprefix("@"))


@lru_cache(maxsize=1000)
def by_part(word: str) -> str:
    """For one word of a longer name."""
    return _marker("part", fold(word))


def decision(name: str) -> str:
    return _marker("is", name)


def supersedes(name: str) -> str:
    return _marker("over", name)


def based_on(episode_id: str) -> str:
    return _marker("on", episode_id)


SATURATION = 1.2
LENGTH_EFFECT = 0.5


def rarity(holders: int, total: int) -> float:
    """The weight of a term that `holders` of `total` passages hold."""
    return math.log(1 + (total - holders + 0.5) / (holders + 0.5))


ASKS_TIME = re.compile(r"(?i)^\W*when\b|\bhow long\b|\b(?:what|which) (?:year|month|day|date|time)\b")
ASKS_NAME = re.compile(r"(?i)\b(?:where|who|which|name)\b")
ASKS_WHY = re.compile(
    r"(?i)\b(?:why|how come|rationale|reason(?:s|ing)?|(?:thinking|idea|motivation) behind|the (?:point|purpose) of"
    r"|what (?:made|led|drove|motivated)|what was wrong with|have against"
    r"|how did \w+ (?:decide|choose|land|settle|arrive|end up))\b"
)


_PIECE = regex.compile(r"[A-Za-z]{1,7}|\d{1,3}|\n|\S")


def estimate_tokens(text: str) -> int:
    """A count that errs high: a token for each short word, each few digits, and each other character."""
    return max(len(_PIECE.findall(text)), -(-len(text.encode()) // 4))
