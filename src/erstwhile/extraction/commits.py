"""The claims that a commit message makes: that its author made the changes it names."""

import re
from collections.abc import Iterator

from erstwhile.extraction.claims import Statement
from erstwhile.extraction.lexicon import FUNCTION_WORDS, GRAMMAR, NOUNS, VERBS
from erstwhile.extraction.markup import GAP

_LONGEST_SUBJECT = 300
_PREFIX = re.compile(r"(?:\[([^\]]{1,40})\]:? |([^\s:()]{1,60})(?:\(([^()]{1,40})\))?!?: )")
_CHANGE_TYPES = frozenset({"feat", "fix", "chore", "refactor", "perf", "style", "wip", "minor"})
_END = re.compile(rf"(?<!\be\.g)(?<!\bi\.e)\.(?:\s|$)| \(#\d+\)| ?\(?{GAP}")
_REPORT = re.compile(r"(?:\. |\n[-*] |\n\n)(?=(?:Added|Fixed|Removed|Updated|Renamed|Replaced|Refactored) )")
_EMPTY = FUNCTION_WORDS | GRAMMAR["adjectives"] | NOUNS["vague"] | {"commit"}
_VERBS = VERBS["changes"] | {
    f"{wording}{'es' if wording.endswith(('x', 'ch', 'ss')) else 's'}": past
    for wording, past in VERBS["changes"].items()
}


def commit_statements(message: str, author: str) -> Iterator[Statement]:
    """The subject's change, and those of the later sentences that report one in the past tense."""
    starts = [0, *(report.end() for report in _REPORT.finditer(message))]
    changes = (_change(message[start : start + _LONGEST_SUBJECT], author) for start in starts)
    yield from filter(None, changes)


def _change(message: str, author: str) -> Statement | None:
    """The line "parser: Fix the lookahead" gives (author, "fixed", "lookahead (parser)")."""
    # A subject may wrap, but a new line with a capital or a bullet is a new thought.
    line = re.split(r"\n(?![a-z])", message.lstrip())[0].replace("\n", " ").removeprefix("* ")
    scopes = []
    while prefix := _PREFIX.match(line):
        scopes += [part for part in prefix.groups() if part and part.lower() not in _CHANGE_TYPES]
        line = line[prefix.end() :]
    words = _END.split(line)[0].replace("`", "").split()
    for length in (2, 1):
        if predicate := _VERBS.get(" ".join(words[:length]).lower()):
            rest = words[length:]
            if all(word.lower().strip(",!") in _EMPTY for word in rest) and not (scopes and _ends_in_noun(rest)):
                return None
            if rest[0] == "to" and len(rest) > 1:
                predicate, rest = f"{predicate} to", rest[1:]
            change = " ".join(rest[1:] if rest[0].lower() in ("a", "an", "the") else rest).rstrip(",:;")
            return Statement(author, predicate, f"{change} ({', '.join(scopes)})" if scopes else change)
    return None


def _ends_in_noun(words: list[str]) -> bool:
    return bool(words) and words[-1].lower() in NOUNS["vague"] - FUNCTION_WORDS
