"""Telling the words that recur across runs from the values that belong to one."""

import re
from collections.abc import Sequence
from importlib.resources import files
from itertools import islice
from typing import Any

from erstwhile.text.flatten import leaves
from erstwhile.text.terms import STOP_WORDS, index_terms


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
