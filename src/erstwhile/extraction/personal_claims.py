"""Claims that an author makes about themselves, with any verb that reports an act or a habit."""

import re
from collections.abc import Iterator

from erstwhile.extraction.lexicon import GRAMMAR, NOUNS
from erstwhile.extraction.morphology import (
    VERB_CLASSES,
    base_form,
    is_gerund,
    is_participle,
    is_past,
    is_verb,
    past_tense,
    third_person,
)
from erstwhile.extraction.phrases import plain

_SUBJECT = re.compile(r"(?:(?:(?:my |the )?\w+ and )?i|we|me and (?:my )?\w+)(?=['’ ])", re.IGNORECASE)
_SKIPPED = GRAMMAR["adverbs"] - {"never", "almost", "maybe", "perhaps"} | {"all", "both", "kinda", "busy", "last"}
_CLITICS = re.compile(r"^['’]\w+")
_COORDINATION = re.compile(r" and (?=(?:even |also |then )?[a-z]+ )")
_FAMILY = NOUNS["pets"] | {"wife", "husband", "girlfriend", "boyfriend", "sister", "brother", "son", "daughter", "kid"}
_PLAN = re.compile(
    r"(?:(?:(?:i|we)(?:'m|'re| am| are) )?(?:\w+ly |also )?(?:gonna|going to|planning (?:to|on)|aiming to)"
    r"|(?:i|we) (?:\w+ly |also )?(?:plan|aim|intend) to|my (?:\w+ )?(?:goal|dream|plan|aim) is to)"
    r" (?P<what>.+)",
    re.IGNORECASE,
)
_ACTIVITY = re.compile(
    r"(?:i|we)(?:'m|'re| am| are|'ve been)? (?:\w+ly |also |now )?"
    r"(planning|considering|do|used to) (?!not |have |love )(.+)",
    re.IGNORECASE,
)
_FAVOURITE = re.compile(
    r"(?P<what>.{2,60}?)(?: is| are|'s| has (?:always )?been) (?:\w+ly |one of )?my (?:all-time )?"
    r"(?:favou?rite|fave?|passion|go-to|hobby)"
    r"|my (?:favou?rite|fave?|passion|hobby)(?: \w+)? (?:is|are) (?P<named>.+)",
    re.IGNORECASE,
)
_RELATIVE = re.compile(
    rf"\b[Mm]y ((?:little |older |younger |two |three )?(?:{'|'.join(sorted(_FAMILY))})s?(?: [A-Z][a-z]+)?)\b"
)
_PREPOSITIONS = frozenset({"to", "in", "at", "on", "for", "with", "into", "from"})
_MOTION = frozenset({"go", "come", "head"})


def personal_phrases(clause: str) -> Iterator[tuple[str, str]]:
    """The predicate of each act, habit, plan or liking of the speaker, and the text that names its object."""
    if plan := _PLAN.match(clause):
        if phrase := _planned(plan["what"].split()):
            yield phrase
    elif activity := _ACTIVITY.match(clause):
        yield {"used": "used to", "do": "does"}.get(verb := activity[1].split()[0].lower(), f"is {verb}"), activity[2]
    elif favourite := _FAVOURITE.match(clause):
        yield "likes", favourite["what"] or favourite["named"]
    else:
        yield from _verb_phrases(clause)


def relative_in(clause: str) -> str | None:
    """A relative or pet that the speaker mentions having."""
    match = _RELATIVE.search(clause)
    return match[1] if match else None


def _planned(words: list[str]) -> tuple[str, str] | None:
    verb = base_form(words[0].lower())
    phrase = _with_particles(verb, verb, words[1:]) if len(words) > 1 and is_verb(verb) else None
    return (f"plans to {phrase[0]}", phrase[1]) if phrase else None


def _verb_phrases(clause: str) -> Iterator[tuple[str, str]]:
    subject = _SUBJECT.match(clause)
    rest = clause[subject.end() :] if subject else clause
    if clitic := _CLITICS.match(rest):
        rest = plain(f"i{clitic[0]}")[1:] + rest[clitic.end() :]
    first, *others = _COORDINATION.split(rest)
    if phrase := _verb_phrase([word for word in rest.split() if word], has_subject=bool(subject)):
        yield phrase
    # In "I went home and baked a cake", the second verb has the same subject.
    for other in others if subject and first else ():
        words = other.split()
        if any(map(is_past, words[:2])) and (phrase := _verb_phrase(words, has_subject=False)):
            yield phrase


def _verb_phrase(words: list[str], *, has_subject: bool) -> tuple[str, str] | None:
    auxiliaries: list[str] = []
    while len(words) > 1 and ((word := words[0].lower()) in _SKIPPED or _is_auxiliary(word, words[1:])):
        auxiliaries += [] if word in _SKIPPED else [word]
        words = words[1:]
    if len(words) < 2:
        return None
    verb, rest = words[0].lower(), words[1:]
    for length in (2, 1):
        if " ".join([verb, *rest][:length]) in VERB_CLASSES["relations"] and auxiliaries:
            return f"is {' '.join([verb, *rest][:length])}", " ".join(rest[length - 1 :])
    if verb in ("on", "in") and auxiliaries == ["am"] and rest[0] in ("a", "an"):
        return f"is {verb}", " ".join(rest)
    if verb == "got" and rest[0] in VERB_CLASSES["life_events"]:
        return "got", f"a {' '.join(rest)}"
    if (predicate := _predicate(verb, auxiliaries, has_subject)) is None:
        return None
    base = base_form(verb)
    if verb == "helped" and is_verb(rest[0]) and len(rest) > 1:
        return f"helped {rest[0]}", " ".join(rest[1:])
    if base in VERB_CLASSES["completions"] | VERB_CLASSES["phases"] and rest[0] == "to" and len(rest) > 2:
        is_done = base in VERB_CLASSES["completions"] and is_past(verb) and is_verb(rest[1])
        if is_done:
            return _with_particles(past_tense(rest[1]), rest[1], rest[2:])
        return (f"{predicate} to {rest[1]}", " ".join(rest[2:])) if base in ("decide", "learn", "start") else None
    return _with_particles(predicate, base, rest)


def _is_auxiliary(word: str, following: list[str]) -> bool:
    verb = next((later.lower() for later in following if later.lower() not in _SKIPPED), "")
    return word in ("am", "are", "was", "were", "been") or (word == "have" and (is_participle(verb) or verb == "been"))


def _predicate(verb: str, auxiliaries: list[str], has_subject: bool) -> str | None:
    """The verb in the third person. Chat often omits "I" before a past tense or "been"."""
    is_be = not {"am", "are", "was", "were", "been"}.isdisjoint(auxiliaries)
    if verb in VERB_CLASSES["emotions"] - {"lost", "moved", "used", "done"} or not verb.isalpha():
        return None
    if is_gerund(verb):
        return f"is {verb}" if is_be else None
    if is_past(verb) or (auxiliaries and is_participle(verb)):
        is_known = has_subject or is_verb(base_form(verb))
        is_passive = is_be and verb in VERB_CLASSES["life_events"]
        return f"was {verb}" if is_passive else None if is_be or not is_known else past_tense(verb)
    return third_person(verb) if has_subject and not auxiliaries and is_verb(verb) else None


def _with_particles(predicate: str, base: str, rest: list[str]) -> tuple[str, str] | None:
    has_particle = rest[0] in VERB_CLASSES["particles"]
    reports_act = base in VERB_CLASSES["attitudes_with_object"] and (has_particle or is_past(predicate))
    if base in VERB_CLASSES["attitudes"] and not reports_act:
        return None
    while len(rest) > 1 and (rest[0] in VERB_CLASSES["particles"] | _PREPOSITIONS or rest[0] == "myself"):
        if rest[0] == "to" and is_verb(rest[1]) and not (base in _MOTION and is_past(predicate)):
            return None
        predicate, rest = predicate + f" {rest[0]}" * (rest[0] != "myself"), rest[1:]
    is_noun = rest[0] in GRAMMAR["determiners"] or rest[0].endswith(("s", "ing")) or not rest[0].islower()
    is_idiom = base in VERB_CLASSES["light"] and " " not in predicate and not is_noun
    return None if is_idiom else (predicate, " ".join(rest))
