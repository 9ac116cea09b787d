"""Claims that an author makes about themselves, with any verb that reports an act or a habit."""

import re
from collections.abc import Iterator

from erstwhile.extraction.lexicon import FUNCTION_WORDS, GRAMMAR, NOUNS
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
from erstwhile.extraction.tokens import GAP

ATTEMPT = "is trying to"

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
    r"(planning|considering|do|used to) (?!not |have |love |feel |think |need |want |know )(.+)",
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
_EFFORT = re.compile(
    r"(?:(?:i|we)(?:'m|'re| am| are|'ve been| have been) |been )(?:\w+ly |also |still )?trying to (.+)", re.I
)
_MEANS = re.compile(r"i (?:\w+ly )?(\w+)((?: \w+){1,2}) by (\w+ing .+)", re.IGNORECASE)
_RELATIVE_NEWS = re.compile(
    rf"(?:my|our) ({'|'.join(sorted(NOUNS['relations']))})(?-i: [A-Z][a-z]+)? (?:just |recently )?(.+)", re.IGNORECASE
)
_ENJOYED = re.compile(
    r"(?:(?:\w+ and )?i |we )?(?:\w+ly |all )?had (?:such )?"
    r"(?:a blast|(?:so much |a lot of )?fun|an? \w+ (?:time|experience))"
    rf"(?: {GAP}+)? (?:(?P<preposition>at|on) (?P<occasion>.+)|(?P<activity>\w+ing\b.*))",
    re.IGNORECASE,
)
# "The desk I built", in which the object comes before its verb.
_FRONTED = re.compile(
    r"\b(?:[Tt]h(?:is|ese|e)|[Aa]n?|[Ss]ome) ((?:[\w-]+ ){1,3}?)(?:that )?(?:I|we)(?:'ve)? "
    r"(?:just |recently )?(went (?:to|on)|\w+)"
    rf"(?=[.!]|$| (?:{GAP}|(?:for|in|at|on|with|from|is|are|was|were)\b))"
)
_LIKED_LIST = re.compile(
    r"(?P<what>.{2,60}?) (?:is|are) (?:\w+ ){1,5}(?:that )?i (?:\w+ly )?(?:enjoy|love|like)\W*$", re.I
)
_PREPOSITIONS = frozenset({"to", "in", "at", "on", "for", "with", "into", "from", "about"})
_MOTION = frozenset({"go", "come", "head"})


def personal_phrases(clause: str) -> Iterator[tuple[str, str]]:
    """The predicate of each act, habit, plan or liking of the speaker, and the text that names its object."""
    if plan := _PLAN.match(clause):
        if phrase := _infinitive(plan["what"].split()):
            yield f"plans to {phrase[0]}", phrase[1]
    elif activity := _ACTIVITY.match(clause):
        yield {"used": "used to", "do": "does"}.get(verb := activity[1].split()[0].lower(), f"is {verb}"), activity[2]
    elif favourite := _FAVOURITE.match(clause):
        yield "likes", favourite["what"] or favourite["named"]
    elif liked := _LIKED_LIST.match(clause):
        yield "likes", liked["what"]
    elif effort := _EFFORT.match(clause):
        if phrase := _infinitive(effort[1].split()):
            yield f"{ATTEMPT} {phrase[0]}", phrase[1]
    elif (
        (means := _MEANS.match(clause)) and means[1] in ("stay", "keep") and means[2].strip() not in GRAMMAR["pronouns"]
    ):
        yield f"{third_person(means[1])}{means[2]} by", means[3]
    elif (news := _RELATIVE_NEWS.match(clause)) and not _SUBJECT.match(clause):
        if news[2].startswith(("died", "passed away")) and not news[2].startswith("died laughing"):
            yield "lost", news[1]
        elif phrase := _relative_news(news[2].split()):
            yield f"has {'an' if news[1][0] in 'aeiou' else 'a'} {news[1].lower()} who {phrase[0]}", phrase[1]
    elif enjoyed := _ENJOYED.match(clause):
        yield (
            ("enjoyed", enjoyed["activity"])
            if enjoyed["activity"]
            else (f"was {enjoyed['preposition']}", enjoyed["occasion"])
        )
    elif phrase := _verb_phrase(_after_subject(clause).split(), has_subject=bool(_SUBJECT.match(clause))):
        yield phrase


def fronted_objects(clause: str) -> Iterator[tuple[str, str]]:
    """The predicate and object of each phrase such as "the desk I built"."""
    for match in _FRONTED.finditer(clause):
        is_noun_phrase = FUNCTION_WORDS.isdisjoint(match[1].lower().split())
        is_act = " " in match[2] or (is_past(match[2]) and base_form(match[2]) in VERB_CLASSES["acquisitions"])
        if is_noun_phrase and is_act:
            yield match[2], match[1]


def _relative_news(words: list[str]) -> tuple[str, str] | None:
    """What happened to a relative, or what they did."""
    if len(words) > 1 and words[0] in ("is", "was", "got") and words[1].strip(".!") in VERB_CLASSES["life_events"]:
        return words[0], " ".join(words[1:])
    return _verb_phrase(words, has_subject=False) if words and is_past(words[0]) else None


def relative_in(clause: str) -> str | None:
    """A relative or pet that the speaker mentions having."""
    match = _RELATIVE.search(clause)
    return match[1] if match else None


def _infinitive(words: list[str]) -> tuple[str, str] | None:
    verb = base_form(words[0].lower()) if words else ""
    return _with_particles(verb, verb, words[1:]) if len(words) > 1 and is_verb(verb) else None


def _after_subject(clause: str) -> str:
    subject = _SUBJECT.match(clause)
    rest = clause[subject.end() :] if subject else clause
    if clitic := _CLITICS.match(rest):
        rest = plain(f"i{clitic[0]}")[1:] + rest[clitic.end() :]
    return rest


def coordinated_phrases(clause: str) -> Iterator[tuple[str, str]]:
    """The later verbs that share the speaker as their subject, as in "I went home and baked a cake"."""
    first, *others = _COORDINATION.split(_after_subject(clause))
    opening = [word for word in first.split() if word not in _SKIPPED and word not in ("have", "been", "am", "are")][:1]
    # In "I enjoy cooking and reading books" and "I want to swim and play chess", the later verbs are objects.
    is_ongoing = any(map(is_gerund, opening)) and sum(map(is_gerund, first.split())) == 1 and " to " not in first
    for other in others if _SUBJECT.match(clause) and first else ():
        words = other.split()
        if any(map(is_past, words[:2])):
            phrase = _verb_phrase(words, has_subject=False)
        else:
            phrase = _verb_phrase(["am", *words], has_subject=True) if is_ongoing and is_gerund(words[0]) else None
        if phrase:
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
    if verb in ("able", "had") and rest[0] == "to" and len(rest) > 2 and is_verb(rest[1]):
        is_done = has_subject and auxiliaries in ([["was"], ["were"]] if verb == "able" else [[]])
        return _with_particles(past_tense(rest[1]), rest[1], rest[2:]) if is_done else None
    if (predicate := _predicate(verb, auxiliaries, has_subject)) is None:
        return None
    base = base_form(verb)
    if verb == "helped" and len(rest) > 1 and (is_verb(rest[0]) or _takes_an_object(rest)):
        return f"helped {rest[0]}", " ".join(rest[1:])
    if base in VERB_CLASSES["completions"] | VERB_CLASSES["phases"] and rest[0] == "to" and len(rest) > 2:
        is_done = base in VERB_CLASSES["completions"] and is_past(verb) and is_verb(rest[1])
        if is_done:
            return _with_particles(past_tense(rest[1]), rest[1], rest[2:])
        is_begun = base in ("decide", "learn", "start")
        return _with_particles(f"{predicate} to {rest[1]}", rest[1], rest[2:]) if is_begun else None
    if base in VERB_CLASSES["phases"] and is_gerund(rest[0]) and len(rest) > 2:
        return _with_particles(f"{predicate} {rest[0]}", base_form(rest[0]), rest[1:])
    return _with_particles(predicate, base, rest)


def _takes_an_object(words: list[str]) -> bool:
    """Whether the first word is a verb, by the determiner after it."""
    return words[0].islower() and words[0] not in FUNCTION_WORDS and words[1] in ("a", "an", "the", "our")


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
    if rest[0] == "more" and len(rest) > 2 and rest[1] in _PREPOSITIONS:
        rest = rest[1:]
    has_particle = rest[0] in VERB_CLASSES["particles"] or (base == "look" and rest[0] in ("for", "into"))
    reports_act = base in VERB_CLASSES["attitudes_with_object"] and (has_particle or is_past(predicate))
    if base in VERB_CLASSES["attitudes"] and not reports_act:
        return None
    while len(rest) > 1 and (rest[0] in VERB_CLASSES["particles"] | _PREPOSITIONS or rest[0] == "myself"):
        if rest[0] == "to" and is_verb(rest[1]) and not (base in _MOTION and is_past(predicate)):
            return None
        predicate, rest = predicate + f" {rest[0]}" * (rest[0] != "myself"), rest[1:]
    # "Made dietary changes" has an adjective before its plural.
    is_plural = base in ("make", "take") and any(word.rstrip(".!").endswith("s") for word in rest[1:2])
    is_noun = is_plural or rest[0] in GRAMMAR["determiners"] or rest[0].endswith(("s", "ing")) or not rest[0].islower()
    is_idiom = base in VERB_CLASSES["light"] and " " not in predicate and not is_noun
    return None if is_idiom else (predicate, " ".join(rest))
