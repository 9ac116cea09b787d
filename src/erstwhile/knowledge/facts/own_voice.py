"""Putting a correction of a statement in the user's own voice, in which later sentences can be compared with it."""

import re

from erstwhile.errors import InvalidError, quoted
from erstwhile.extraction.lexicon import GRAMMAR
from erstwhile.extraction.morphology import base_form, is_common, is_past, is_third_person, is_verb
from erstwhile.extraction.phrases import has, has_words, pattern, plain, topics
from erstwhile.extraction.readings import first_phrase, read
from erstwhile.extraction.statements import stated_kind

_USER = r"(?:(?:the|this) )?(?:user|customer|client)"
_SUBJECT = re.compile(rf"(?i)(?:{_USER}|(?P<pronoun>she|he|they))(?P<short>'s|'re|'ve)? ")
_POSSESSIVE = re.compile(r"(?i)(?:her|his|their) ")
_OWN = {"she": "her", "he": "his", "they": "their"}
_IRREGULAR = {"is": "am", "are": "am", "isn't": "am not", "aren't": "am not", "has": "have", "hasn't": "haven't"}
_IRREGULAR |= {"doesn't": "don't", "were": "was", "likes": "like", "dislikes": "dislike"}
_BEFORE_VERB = {*GRAMMAR["adverbs"], "no", "longer"}
_VALUE = re.compile(r"[\w'&@.+:/$£€% -]+")
_NUMBER = re.compile(r"\d+(?:[.,:]\d+)*")
_LISTS = re.compile(r",|;|\b(?:and|or|but)\b")
_ALLERGEN = re.compile(r"(?i)\b[\w-]+(?= (?:allergy|intolerance|intolerant)\b)")
_MAX_VALUE_WORDS = 3


def restated(old: str, correction: str, scope: str | None) -> str:
    """A sentence about the user, or only a new value, as the user would say it. Any other text is left as it is."""
    text = " ".join(correction.replace("’", "'").split())
    is_personal = has("first_person", plain(old))
    if has("first_person", re.sub(r"\bUS\b", "", text).lower()) or "\n" in correction:
        return correction
    if is_personal and (sentence := _from_third_person(old, text, scope)):
        return sentence if sentence[-1] in ".!?" else f"{sentence}."
    value = text.rstrip(".!")
    if not _is_value(value):
        return correction
    if sentence := _with_value(old, value):
        return sentence
    if is_personal:
        raise InvalidError(f"it is unclear which part of the statement {quoted(value)} replaces; give a full sentence")
    return correction


def _from_third_person(old: str, text: str, scope: str | None) -> str | None:
    if scope and text.lower().startswith((f"{scope.lower()} ", f"{scope.lower()}'s ")):
        text = f"The user{text[len(scope) :]}"
    subject = _SUBJECT.match(text)
    # In a correction of "My sister lives in Leeds", "she" is the sister.
    relative = re.search(pattern("{owner}").pattern, old, re.IGNORECASE)
    if relative and (subject["pronoun"] if subject else _conjugated(text) or _POSSESSIVE.match(text)):
        rest = f"{subject['short'] or ''} {text[subject.end() :]}" if subject else f" {text[0].lower()}{text[1:]}"
        return None if _POSSESSIVE.match(text) else f"{relative[0]}{rest}"
    if possessive := _POSSESSIVE.match(text):
        return f"My {text[possessive.end() :]}"
    if subject is None:
        return _conjugated(text)
    rest, pronoun = text[subject.end() :], (subject["pronoun"] or "").lower()
    first = rest.partition(" ")[0]
    if subject["short"] and not pronoun and first not in {"a", "an", "not", *GRAMMAR["prepositions"]}:
        is_state = topics(first) or first in ("allergic", "intolerant") or is_past(first)
        if not is_state or re.search(r"\b(?:is|are|has|lives)\b", rest):
            return f"My {rest}"
    if subject["short"]:
        is_perfect = subject["short"] == "'ve" or first in ("got", "been", "moved", "stopped", "started")
        rest = f"{'has' if is_perfect else 'is'} {rest}"
    if pronoun:
        # After "and", the possessive may be that of someone else who was just named.
        rest = re.sub(rf"^((?:\S+ ){{1,2}})(?<!and ){_OWN[pronoun]} (?=\w)", r"\1my ", rest)
    return _conjugated(rest, has_subject=True)


def _conjugated(predicate: str, *, has_subject: bool = False) -> str | None:
    """The sentence that "I" makes with a predicate. None if the text doesn't begin with a verb."""
    words = predicate.split()
    at = next((index for index, word in enumerate(words) if word.lower() not in _BEFORE_VERB), 0)
    verb = words[at].lower()
    is_finite = _first_person(verb) != verb or is_past(verb) or verb in {*GRAMMAR["auxiliaries"], "can't", "won't"}
    if not has_subject:
        # "Reading glasses" and "Drinks are free" only look as if they began with one.
        following = words[at + 1].lower() if at + 1 < len(words) else None
        is_command = verb in ("do", "be", "let", "not")
        if not is_finite or following in (None, "is", "are", "should", "must") or is_command:
            return None
        if is_past(verb) and following not in {*GRAMMAR["prepositions"], *GRAMMAR["determiners"]}:
            return None
        if verb in ("based", "married", "retired", "employed", "interested"):
            return f"I am {verb} {' '.join(words[at + 1 :])}"
    elif not (is_finite or is_verb(verb)):
        if not verb.endswith("s"):
            return None
        verb = verb[:-1]
    rest = re.sub(r"(?<=\band )[\w']+(?= \w)", lambda word: _first_person(word[0]), " ".join(words[at + 1 :]))
    return " ".join(["I", *map(str.lower, words[:at]), _first_person(verb), rest]).strip()


def _first_person(verb: str) -> str:
    return _IRREGULAR.get(verb) or (base_form(verb) if is_third_person(verb) else verb)


def _is_value(text: str) -> bool:
    words = plain(text).split()
    is_latin = _VALUE.fullmatch(text) and all(ord(letter) < 0x250 or letter == "€" for letter in text)
    if not is_latin or len(words) > _MAX_VALUE_WORDS or has_words("negation", plain(text)):
        return False
    if not GRAMMAR["negations"].isdisjoint(words):
        return False
    is_command = len(words) > 1 and not text.istitle() and (is_verb(words[0]) or words[0] in _BEFORE_VERB)
    return not is_command and GRAMMAR["auxiliaries"].isdisjoint(words)


def _with_value(old: str, value: str) -> str | None:
    """None unless exactly one part of the old sentence is the same sort of value."""
    first, _, rest = value.partition(" ")
    slots = read(old).slots
    if stated_kind(f"I am {value}") == "constraint" and stated_kind(old) != "constraint":
        return None
    if len(slots) > 1 and not _NUMBER.fullmatch(value):
        return None
    if list(slots) == ["home"] and not _LISTS.search(old) and not _NUMBER.match(value):
        # The date of a move is not that of its correction.
        return f"I live in {rest if first.lower() in ('in', 'to') and rest else value}."
    # "Allergic to mango" repeats the words that lead to the value.
    if rest and not _LISTS.search(old) and (lead := re.search(rf"(?i)(?<= ){re.escape(first)}\b(?= )", old)):
        return f"{old[: lead.end()]} {rest}."
    if has("health_condition", plain(old)) and (allergen := _ALLERGEN.match(value)):
        value = first = allergen[0].lower()
    if (span := _value_span(old, value)) is None:
        return None
    start, end = span
    if old[start:end].islower() and value == value.capitalize() and (is_common(first.lower()) or topics(value)):
        value = value.lower()
    before = old[:start]
    if article := re.search(r"\ban? $", before):
        value = re.sub(r"(?i)^an? ", "", value)
        before = before[: article.start()] + ("an " if value[0].lower() in "aeiou" else "a ")
    return f"{before}{value}{old[end:]}"


def _value_span(old: str, value: str) -> tuple[int, int] | None:
    if _NUMBER.fullmatch(value):
        return _only([number.span() for number in _NUMBER.finditer(old)])
    wanted, words = topics(value).keys(), list(re.finditer(r"[\w'-]+", old))
    rivals = [word.span() for word in words if any(topics(word[0]).get(topic) for topic in wanted)]
    if _LISTS.search(old):
        return _only(rivals)
    if allergen := _ALLERGEN.search(old):
        return allergen.span()
    if not has("first_person", plain(old)):
        return _only(rivals)
    # The value follows the last preposition or verb.
    leads = [word for word in words[:-1] if _leads_to_value(word[0].lower())]
    if not leads:
        return None
    start = leads[-1].end() + 1
    phrase = first_phrase(old[start:]) if " " in old[start:] else old[start:].rstrip(".!")
    phrase = re.split(r" (?:every|each|daily|twice|once|on|by|from)\b", phrase)[0]
    end = start + len(phrase)
    if not _NUMBER.search(value) and _NUMBER.search(phrase):
        return None
    # A name is more likely to replace a name than the words that follow it.
    if value.istitle() and phrase.islower() and re.search(r" [A-Z][a-z]", old[:start]):
        return None
    if rivals and not any(start <= at < end for at, _ in rivals):
        return _only(rivals)
    return (start, end) if 0 < len(phrase.split()) <= _MAX_VALUE_WORDS else None


def _leads_to_value(word: str) -> bool:
    is_function_word = word in {*GRAMMAR["prepositions"], *GRAMMAR["auxiliaries"], "a", "an", "i'm", "me"}
    return is_function_word or (is_verb(word) and not topics(word))


def _only(spans: list[tuple[int, int]]) -> tuple[int, int] | None:
    return spans[0] if len(spans) == 1 else None
