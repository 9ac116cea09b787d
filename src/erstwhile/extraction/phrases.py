"""Features, events and teams: noun phrases known by their last word."""

from collections.abc import Iterator

from erstwhile.extraction.lexicon import FUNCTION_WORDS, GRAMMAR, NOUNS, VERB_FORMS
from erstwhile.extraction.words import Named, Word
from erstwhile.model.extraction import EntityKind

_MOST_MODIFIERS = 2
_HEADS: dict[str, EntityKind] = {
    **dict.fromkeys(NOUNS["feature"], "feature"),
    **dict.fromkeys(NOUNS["event"] | NOUNS["lone_event"], "event"),
    "team": "organization",
}
_NOT_MODIFIERS = FUNCTION_WORDS | GRAMMAR["adjectives"] | (NOUNS["vague"] - NOUNS["occasions"] - {"support", "build"})
_DEFINITE = frozenset({"the", "our", "this", "that", "their", "your", "my", "his", "her"})
# After a head, these show that the phrase has ended: "demo video" is no demo.
_ENDS_PHRASE = FUNCTION_WORDS | VERB_FORMS | GRAMMAR["adjectives"]


def find_phrases(words: list[Word], in_code: bool) -> Iterator[Named]:
    for index, head in enumerate(words):
        kind = _HEADS.get(head.folded)
        if not kind or (in_code and kind != "feature") or _continues(words[index + 1 : index + 2]):
            continue
        first = _first_modifier(words, index)
        modifiers = [word.folded for word in words[first:index]]
        if _names_something(head.folded, kind, modifiers, _introducer(words, first)):
            yield Named(words[first].start, head.end, kind)


def _continues(following: list[Word]) -> bool:
    return any(
        word.joined and word.folded not in _ENDS_PHRASE and not word.folded.endswith(("ed", "ly", "'t"))
        for word in following
    )


def _first_modifier(words: list[Word], head: int) -> int:
    first = head
    while words[first].joined and head - first < _MOST_MODIFIERS:
        word = words[first - 1]
        if word.folded in _NOT_MODIFIERS or not word.text[0].isalpha() or "'" in word.text:
            break
        # Straight after a determiner, "import" is a noun.
        is_noun = word.joined and words[first - 2].folded in GRAMMAR["determiners"] - {"this", "that"}
        if word.folded.endswith(("ed", "ly")) and word.folded not in NOUNS["occasions"]:
            break
        if word.folded in VERB_FORMS and not is_noun and word.folded not in NOUNS["occasions"]:
            break
        first -= 1
    return first


def _introducer(words: list[Word], first: int) -> str:
    """The word before a phrase and its adjectives, or nothing at the start of a clause."""
    for index in range(first, max(0, first - 3), -1):
        if not words[index].joined:
            break
        if words[index - 1].folded not in GRAMMAR["adjectives"]:
            return words[index - 1].folded
    return ""


def _names_something(head: str, kind: EntityKind, modifiers: list[str], introducer: str) -> bool:
    if not modifiers:
        return head in NOUNS["lone_event"] and (introducer in _DEFINITE or introducer in ("a", "an", "at", "after"))
    if kind == "organization":
        return introducer == "the"
    if introducer in ("to", "i", "we", "you", "they") and modifiers[0] not in NOUNS["occasions"]:
        return False
    if introducer in GRAMMAR["auxiliaries"] or introducer in ("any", "every", "each", "no"):
        return False
    if kind == "feature":
        return modifiers[-1] not in NOUNS["not_software"] and introducer not in ("a", "an")
    return head not in NOUNS["narrow_event"] or modifiers[-1] in NOUNS["occasions"]
