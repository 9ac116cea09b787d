"""Noun phrases: those that name a feature or an event, and those that are the object of a verb."""

import re
from collections.abc import Iterator

from erstwhile.extraction.lexicon import FUNCTION_WORDS, GRAMMAR, NOUNS, VERB_FORMS
from erstwhile.extraction.morphology import is_gerund, is_past, is_third_person, is_verb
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

_MAX_OBJECT_WORDS = 10
_OBJECT_END = re.compile(rf"[{GAP}!?(;…\U0001f000-\U0001ffff\u2600-\u27bf]|(?<!\b(?:St|Dr|Mr|Ms))\.(?!\w)|\s[/&]\s|- ")
_ENDS_OBJECT = (GRAMMAR["conjunctions"] - {"and"}).union(
    GRAMMAR["adverbs"] - {"really", "very", "pretty"},
    GRAMMAR["auxiliaries"],
    ("that", "which", "who", "since", "after", "before", "until", "as", "like", "i", "we", "lol", "haha", "btw"),
    ("it's", "that's", "you", "they", "he", "she", "here", "there", "myself", "ourselves", "regularly", "daily"),
)
_CONNECTORS = GRAMMAR["prepositions"] | {"and"}
_ANAPHORS = GRAMMAR["pronouns"] | {"this", "that", "these", "those", "your", "their", "his", "her", "its"}
_UNINFORMATIVE = FUNCTION_WORDS | NOUNS["vague"] | GRAMMAR["adjectives"]
_GENERIC = _UNINFORMATIVE | NOUNS["generic"]
_QUANTITY = re.compile(r"^(?:a (?:lot|bunch|ton|couple|bit)|lots|loads|tons|plenty) of |^a few ")
# "This great book called Dune" and "this old van" introduce a thing. "This book" points to one.
_INTRODUCED = re.compile(r"^(?:an?|this|the) (?:[a-z-]+ ){1,3}(?:called|named|titled) (?=[\"'A-Z])")
_INDEFINITE_THIS = re.compile(rf"^this (?=(?:{'|'.join(sorted(GRAMMAR['adjectives']))}) \w)")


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
        if word.folded.endswith(("ed", "ly")) and word.folded not in NOUNS["occasions"]:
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


def object_phrase(rest: str) -> str | None:
    """The noun phrase that starts the text after a verb, or None if it is meaningless out of context."""
    rest = _INDEFINITE_THIS.sub("a ", _QUANTITY.sub("", _INTRODUCED.sub("", rest)))
    parts: list[list[str]] = [[]]
    for word in _OBJECT_END.split(rest, maxsplit=1)[0].replace("`", "").split():
        lower = word.lower()
        if lower in _ENDS_OBJECT or lower.endswith(("'m", "'ve", "'ll", "'re")):
            break
        if lower in _CONNECTORS:
            parts.append([])
        parts[-1].append(word)
    object_words: list[str] = []
    for part in parts:
        if not _is_meaningful(part) or len(object_words) + len(part) > _MAX_OBJECT_WORDS or _starts_a_clause(part):
            # "A copy of it" must not be shortened to "copy".
            if part[:1] == ["of"]:
                return None
            break
        # After a long phrase, "and" usually introduces a new verb.
        if part[0] == "and" and len(object_words) > 2 and part[1].islower():
            break
        object_words += part
    if all(word.lower() in _GENERIC for word in object_words):
        return None
    if object_words[0].lower() in ("a", "an", "the", "some"):
        del object_words[0]
    return " ".join(object_words).replace('"', "").strip(",:)'") or None


def _is_meaningful(part: list[str]) -> bool:
    words = [word.lower().strip("\"',") for word in part]
    return bool(words) and words[-1] not in _UNINFORMATIVE and _ANAPHORS.isdisjoint(words) and words[-1][-1:] != "-"


def _starts_a_clause(part: list[str]) -> bool:
    """Whether a verb follows "and" or "to"."""
    if len(part) < 2 or part[0] not in ("and", "to") or not part[1].islower() or part[1] in GRAMMAR["determiners"]:
        return False
    if part[0] == "to":
        return is_verb(part[1]) or part[1] in VERB_FORMS or is_gerund(part[1]) or len(part) > 2
    return len(part) > 2 or is_past(part[1]) or part[1] in VERB_FORMS
