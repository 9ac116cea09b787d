"""Named patterns for the wording of sentences, and the topics that a sentence names.

A list of patterns has a regular expression on each line under a `[name]`. The lines are alternatives, and `{name}`
stands for another pattern. They match text in the form that `plain` gives it.
"""

import re
from collections import defaultdict
from functools import cache, lru_cache

from erstwhile.extraction.lexicon import list_lines, sections
from erstwhile.text.terms import index_terms

_LISTS = ("own_words", "statements", "changes", "assertions", "prompts")
_HEADING = re.compile(r"\[([a-z_]+)\]")
_REFERENCE = re.compile(r"\{([a-z_]+)\}")
_MAX_TOPIC_WORDS = 3

_CONTRACTIONS = [
    (re.compile(contraction), expansion)
    for contraction, expansion in (
        (r"\b(?:can'?t|cannot)\b", "can not"),
        (r"\bwon'?t\b", "will not"),
        (r"\b(do|does|did|is|are|was|were|have|has|had|would|could|should|must)n'?t\b", r"\1 not"),
        (r"\bi'?m\b", "i am"),
        (r"\bive\b", "i have"),
        (r"\blet'?s\b", "let us"),
        (r"\b(it|that|there|here|he|she|what|who)'s\b", r"\1 is"),
        (r"\b(that|what)s\b", r"\1 is"),
        (r"'re\b", " are"),
        (r"'ve\b", " have"),
        (r"'ll\b", " will"),
        (r"'d\b", " would"),
    )
]


@lru_cache(maxsize=4096)
def plain(text: str) -> str:
    """The text in lower case, on one line, with its contractions written out."""
    text = " ".join(text.lower().replace("’", "'").split())
    for contraction, expansion in _CONTRACTIONS:
        text = contraction.sub(expansion, text)
    return text


@cache
def _alternatives() -> dict[str, list[str]]:
    patterns: dict[str, list[str]] = {}
    for line in (line for name in _LISTS for line in list_lines(name)):
        if heading := _HEADING.fullmatch(line):
            lines = patterns[heading[1]] = []
        else:
            lines.append(line)
    return patterns


def _expanded(template: str) -> str:
    return _REFERENCE.sub(lambda name: f"(?:{_expanded('|'.join(_alternatives()[name[1]]))})", template)


@cache
def pattern(template: str) -> re.Pattern[str]:
    """Compiles a regular expression in which `{name}` stands for a listed pattern."""
    return re.compile(_expanded(template), re.IGNORECASE)


def has(name: str, text: str) -> bool:
    """Whether plain text matches the named pattern anywhere."""
    return bool(pattern(f"{{{name}}}").search(text))


def has_words(name: str, text: str) -> bool:
    """Like `has`, for a list of words and phrases, which must match whole."""
    return bool(pattern(rf"\b{{{name}}}(?!\w(?<=\w\w))").search(text))


@cache
def topic_group(name: str) -> frozenset[str]:
    return frozenset(sections("topics")[name])


@cache
def _topic_words() -> dict[tuple[str, ...], list[tuple[str, str | None]]]:
    """For the terms of each listed word: its topics, each with the value that it names, if any."""
    words: defaultdict[tuple[str, ...], list[tuple[str, str | None]]] = defaultdict(list)
    for heading, entries in sections("topics").items():
        topic = heading.removesuffix(" values")
        for entry in entries if heading not in ("single-valued", "answer style") else ():
            spellings = entry.split("=")
            for spelling in spellings:
                words[_words(spelling)].append((topic, spellings[0] if topic != heading else None))
    return dict(words)


def _words(text: str) -> tuple[str, ...]:
    return tuple(index_terms(re.sub(r"[-/]", " ", text)))


def topics(text: str) -> dict[str, set[str]]:
    """The topics that a text names, each with the values that it names."""
    found: dict[str, set[str]] = {}
    words, known = _words(plain(text)), _topic_words()
    for start in range(len(words)):
        for stop in range(start + 1, min(start + _MAX_TOPIC_WORDS, len(words)) + 1):
            for topic, value in known.get(words[start:stop], ()):
                found.setdefault(topic, set()).update([value] if value else [])
    return found
