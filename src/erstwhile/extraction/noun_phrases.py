"""Noun phrases: those that name a feature or an event, and those that are the object of a verb."""

import re
from collections.abc import Iterator

from erstwhile.extraction.lexicon import FUNCTION_WORDS, GRAMMAR, NOUNS, VERB_FORMS
from erstwhile.extraction.morphology import is_third_person
from erstwhile.extraction.tokens import GAP, EntitySpan, Word
from erstwhile.types.episodes import EntityKind

_MAX_MODIFIERS = 2
_HEADS: dict[str, EntityKind] = {
    **dict.fromkeys(NOUNS["feature"] | NOUNS["everyday_feature"], "feature"),
    **dict.fromkeys(NOUNS["event"] | NOUNS["lone_event"], "event"),
    "team": "organization",
}
_NOT_MODIFIERS = FUNCTION_WORDS | GRAMMAR["adjectives"] | (NOUNS["vague"] - NOUNS["occasions"] - {"support", "build"})
_DEFINITE = frozenset({"the", "our", "this", "that", "their", "your", "my", "his", "her"})
# After a head noun, these words end the phrase. Any other word continues it, as in "demo video".
_ENDS_PHRASE = FUNCTION_WORDS | VERB_FORMS | GRAMMAR["adjectives"]
# What is done to a thing, or what it does, shows its kind whatever its head noun is.
_PHRASE = r"(?:the|our) ([a-z-]{2,30} [a-z-]{2,30})"
_PHRASE_END = rf"(?=[.,;!?]|$| (?:to|for|on|in|at|until|and|because|again|{GAP}))"
_VERB_PATTERNS: dict[EntityKind, tuple[str, ...]] = {
    "event": (
        rf"\b(?:(?:re)?schedul|postpon|attend)(?:e|ed|ing)? {_PHRASE}{_PHRASE_END}",
        rf"\b{_PHRASE} (?:(?:is|was|got|has been) (?:rescheduled|postponed)|takes place|took place)\b",
    ),
    "feature": (
        rf"\b(?:(?:re)?deploy|refactor|restart)(?:ed|ing)? {_PHRASE}{_PHRASE_END}",
        rf"\b{_PHRASE} (?:crashes|times out|timed out|is down|went down|returns a? ?[45]\d\d)",
    ),
}
_BY_VERB = [
    (re.compile(pattern, re.IGNORECASE), kind) for kind, patterns in _VERB_PATTERNS.items() for pattern in patterns
]
_VERB_HINT = re.compile(r"schedul|postpon|attend| place|deploy|efactor|estart|crashes|d? out| down|returns")


def find_phrases(text: str, words: list[Word], in_code: bool, technical: bool) -> Iterator[EntitySpan]:
    """The features, events and teams. `technical` means that the text names some software."""
    technical = technical or any(word.folded in NOUNS["software"] for word in words)
    for index, head in enumerate(words):
        kind = _HEADS.get(head.folded)
        if not kind or (in_code and kind != "feature") or _continues(words[index + 1 : index + 2]):
            continue
        first = _first_modifier(words, index)
        modifiers, introducer = [word.folded for word in words[first:index]], _introducer(words, first)
        if head.folded in NOUNS["everyday_feature"] and (in_code or not technical or introducer not in ("the", "our")):
            continue
        if _is_specific(head.folded, kind, modifiers, introducer):
            yield EntitySpan(words[first].start, head.end, kind)
    for pattern, kind in _BY_VERB if _VERB_HINT.search(text) else ():
        for match in pattern.finditer(text):
            if _NOT_MODIFIERS.isdisjoint(match[1].lower().split()):
                yield EntitySpan(*match.span(1), kind)


def _continues(following: list[Word]) -> bool:
    return any(
        word.joined
        and word.folded not in _ENDS_PHRASE
        and not word.folded.endswith(("ed", "ly", "'t"))
        and not is_third_person(word.folded)
        for word in following
    )


def _first_modifier(words: list[Word], head: int) -> int:
    first = head
    while words[first].joined and head - first < _MAX_MODIFIERS:
        word = words[first - 1]
        if word.folded in _NOT_MODIFIERS or not word.text[0].isalpha() or "'" in word.text:
            break
        # Directly after a determiner, "import" is a noun.
        is_noun = word.joined and words[first - 2].folded in GRAMMAR["determiners"] - {"this", "that"}
        if word.folded.endswith(("ed", "ly", "ful")) and word.folded not in NOUNS["occasions"]:
            break
        if word.folded in VERB_FORMS and not is_noun and word.folded not in NOUNS["occasions"]:
            break
        first -= 1
    return first


def _introducer(words: list[Word], first: int) -> str:
    """The word before a phrase and its adjectives, or "" at the start of a clause."""
    for index in range(first, max(0, first - 3), -1):
        if not words[index].joined:
            break
        if words[index - 1].folded not in GRAMMAR["adjectives"]:
            return words[index - 1].folded
    return ""


def _is_specific(head: str, kind: EntityKind, modifiers: list[str], introducer: str) -> bool:
    if not modifiers:
        return head in NOUNS["lone_event"] and (introducer in _DEFINITE or introducer in ("a", "an", "at", "after"))
    if modifiers[0] in GRAMMAR["keywords"] and modifiers[0] in NOUNS["code_elements"]:
        return False
    if kind == "organization":
        return introducer == "the"
    if introducer in ("to", "i", "we", "you", "they") and modifiers[0] not in NOUNS["occasions"]:
        return False
    if introducer in GRAMMAR["auxiliaries"] or introducer in ("any", "every", "each", "no"):
        return False
    if kind == "feature":
        return modifiers[-1] not in NOUNS["not_software"] and introducer not in ("a", "an")
    if head in NOUNS["narrow_event"]:
        return modifiers[-1] in NOUNS["occasions"]
    return modifiers[-1] not in NOUNS["not_occasions"]
