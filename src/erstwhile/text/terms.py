"""Text analysis: search terms, marker terms, BM25 parameters and token estimates.

Text is analysed here and not in the database, so that every engine indexes the same terms.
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

_MAX_TERM_LENGTH = 120
_SHORT_HASH_LENGTH = 7

UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_WORD = rf"[[\p{{L}}\p{{N}}\p{{M}}]--[{UNSPACED_SCRIPTS}]]+"
_TOKEN = regex.compile(
    rf"(?V1)([{UNSPACED_SCRIPTS}]+)"
    rf"|({_WORD}(?:(?:_+|::|[-./:@\\]){_WORD})*(?:(?:\+\+|#)(?!\w))?)(?:['’](?i:s|t|d|m|re|ve|ll)\b)?"
    r"|(\p{Emoji_Presentation})"
)
# The same pattern for ASCII text, where `re` is faster than `regex`.
_ASCII_TOKEN = re.compile(
    r"([a-zA-Z0-9]+(?:(?:_+|::|[-./:@\\])[a-zA-Z0-9]+)*(?:(?:\+\+|#)(?!\w))?)(?:'(?i:s|t|d|m|re|ve|ll)\b)?"
)
_SEPARATOR = regex.compile(r"[-_./:@+#]+")
_CASE_CHANGE = regex.compile(r"(?<=\p{Ll})(?=\p{Lu})|(?<=\p{Lu})(?=\p{Lu}\p{Ll}{2})")
# Latin, Greek and Cyrillic accents, Hebrew and Arabic vowel points, and variation selectors.
_ACCENTS = regex.compile(r"[\u0300-\u036f\u0591-\u05c7\u064b-\u0652\ufe00-\ufe0f]")
_HEX = regex.compile(r"(?=.*\d)(?=.*[a-f])[0-9a-f]{8,64}")
_SHORT_HASH = regex.compile(r"(?i)(?=.*\d)[0-9a-f]+")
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
    # The thread that held the lock may not exist in the child process.
    os.register_at_fork(after_in_child=lambda: globals().update(_stemmer_lock=threading.Lock()))

# BM25's term frequency saturation and length normalisation.
BM25_K1 = 1.2
BM25_B = 0.5

ASKS_WHY = re.compile(
    r"(?i)\b(?:why|how come|rationale|reason(?:s|ing)?|(?:thinking|idea|motivation) behind|the (?:point|purpose) of"
    r"|what (?:made|led|drove|motivated)|what was wrong with|the (?:argument|case) (?:for|against)|did we have against"
    r"|how did \w+ (?:decide|choose|land|settle|arrive|end up))\b"
)

_MODEL_TOKEN = regex.compile(r"[A-Za-z]{1,7}|\d{1,3}|\n|\S")


def fold(text: str) -> str:
    """Text without case or accents."""
    if text.isascii():
        return text.lower()
    bare = _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold())
    return unicodedata.normalize("NFC", bare).translate(_PLAIN_LETTERS)


def index_terms(text: str) -> list[str]:
    """The terms under which a text is indexed, with repeats."""
    if text.isascii():
        return list(chain.from_iterable(map(_token_terms, _ASCII_TOKEN.findall(text))))
    terms: list[str] = []
    for run, token, symbol in _tokens(text):
        if token:
            terms += _token_terms(token)
        else:
            terms += [*run, *_bigrams(run)] if run else [symbol]
    return terms


def query_terms(text: str) -> list[str]:
    """The distinct terms to search for. Stop words are kept only when there is nothing else."""
    terms: list[str] = []
    for run, token, symbol in _tokens(text):
        if token:
            terms += [*_token_terms(token), *_short_hash(token)]
        elif len(run) == 2:
            terms.append(run)
        else:
            terms += [*_bigrams(run), *run] if run else [symbol]
    distinct = list(dict.fromkeys(terms))
    return [term for term in distinct if term not in STOP_WORDS] or distinct


def exact_terms(text: str) -> dict[str, bool]:
    """The term of each id, path, identifier and hash in a text, and whether it is certainly a code name.

    A name such as `TaxCalculator` is uncertain, because brands are written that way too.
    """
    names = [token for _, token, _ in _tokens(text) if _CODE_NAME.search(token) or _CASE_CHANGE.search(token)]
    return {
        term: bool(_CODE_NAME.search(name))
        for name in names
        if (terms := _token_terms(name))
        for term in (terms[-1 if _HEX.fullmatch(name) else 0], *_short_hash(name))
    }


def _short_hash(token: str) -> list[str]:
    """A full hash is indexed under its unstemmed start, which may end in an "e" that the stemmer would remove."""
    return [token.lower()] if len(token) == _SHORT_HASH_LENGTH and _SHORT_HASH.fullmatch(token) else []


def _tokens(text: str) -> list[tuple[str, str, str]]:
    if text.isascii():
        return [("", token, "") for token in _ASCII_TOKEN.findall(text)]
    return _TOKEN.findall(unicodedata.normalize("NFKC", text))


def _bigrams(run: str) -> Iterator[str]:
    """Character bigrams, which replace words in scripts that are written without spaces."""
    return map("".join, pairwise(run))


@lru_cache(maxsize=100_000)
def _token_terms(token: str) -> tuple[str, ...]:
    """The stem of a word, or the whole of an id, path or identifier followed by its parts."""
    token = token[: 4 * _MAX_TERM_LENGTH].replace("\\", "/")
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
        terms.append(whole[:_SHORT_HASH_LENGTH])
    return tuple(dict.fromkeys(term[:_MAX_TERM_LENGTH] for term in terms if term))


def _stem(word: str) -> str:
    if word in STOP_WORDS:
        return word
    with _stemmer_lock:
        stem: str = _stemmer.stemWord(_BASE_FORMS.get(word, word))
    # "cans" and "owned" must not turn into stop words, which queries drop.
    return word if stem in STOP_WORDS else stem


def _marker(kind: str, value: str) -> str:
    """A term that indexes an episode's attribute. It starts with `@`, so it can't collide with a word's term."""
    return f"@{kind}:{digest(value)[:12]}"


@lru_cache(maxsize=1000)
def author_marker(author: str) -> str:
    return _marker("by", fold(author).strip().removeprefix("@"))


@lru_cache(maxsize=1000)
def name_part_marker(word: str) -> str:
    """The marker for one word of an author's name."""
    return _marker("part", fold(word))


def decision_marker(name: str) -> str:
    return _marker("is", name)


def supersedes_marker(name: str) -> str:
    return _marker("over", name)


def amends_marker(supersedes: str) -> str:
    """From the marker of the decisions that supersede one, the marker of those that supersede a part of it."""
    return supersedes.replace("@over:", "@amends:")


def source_marker(episode_id: str) -> str:
    return _marker("on", episode_id)


def idf(frequency: int, total: int) -> float:
    """The inverse document frequency of a term that occurs in `frequency` of `total` passages."""
    return math.log(1 + (total - frequency + 0.5) / (frequency + 0.5))


def estimate_tokens(text: str) -> int:
    """An overestimate: one token for each short word, each group of three digits and each other character."""
    return max(len(_MODEL_TOKEN.findall(text)), -(-len(text.encode()) // 4))
