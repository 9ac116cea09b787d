"""The features of a sentence that show what it is about, and whether it tells of a change."""

import re
from dataclasses import dataclass
from functools import lru_cache

from erstwhile.extraction.phrases import has, has_words, pattern, plain, topics
from erstwhile.text.stems import function_words
from erstwhile.text.terms import STOP_WORDS, index_terms

# Stems such as "allerg" and "allergi" are one word.
_STEM_LENGTH = 6

_SLOTS = ("home", "employer", "occupation", "age", "name")
_PHRASE_END = re.compile(r"[,.;!?]| (?:and|but|so|because|when|after|since|for|at|in|to|with|now|last|this|as)\b")
_NAMED_OWNER = re.compile(r"\b(?:[Mm]y|[Oo]ur) (?:\w+ ){1,2}?([A-Z][a-z]+)\b")


@dataclass(frozen=True)
class Reading:
    """The features of a sentence that reconciliation compares."""

    text: str
    # The stems that say what it is about, in order.
    terms: tuple[str, ...]
    numbers: frozenset[str]
    topics: dict[str, set[str]]
    # The value that it gives to each attribute that has one value at a time.
    slots: dict[str, frozenset[str]]
    # The relative that it is about and their name. "" is the speaker, and None is a pronoun.
    owner: str | None
    owner_name: str
    context: frozenset[str]
    is_negative: bool
    is_attitude: bool
    # The words that name what has ended, which may be none. None if nothing has ended.
    ended: str | None
    retracts: bool
    replaces: bool
    is_recent: bool
    adds: bool

    @property
    def tells_change(self) -> bool:
        return self.ended is not None or self.retracts or self.replaces or self.is_recent


def asks_for_record(plain_text: str) -> bool:
    """Whether a task asks what happened or what is the case, and not for suggestions."""
    return has("asks_for_record", plain_text) and not has("asks_for_suggestions", plain_text)


def asked_terms(task: str) -> set[str]:
    """The key terms of a task, without the stop words of its language if that is not English."""
    return set(key_terms(task)) - {term[:_STEM_LENGTH] for term in function_words(task)}


def key_terms(text: str) -> tuple[str, ...]:
    """The stems that say what a text is about."""
    specific = pattern(r"\b(?:{generic}|{negation}|{number})\b").sub(" ", plain(text))
    terms = (term for term in index_terms(specific.replace("-", " ")) if term not in STOP_WORDS)
    return tuple(dict.fromkeys(term[:_STEM_LENGTH] for term in terms))


@lru_cache(maxsize=20_000)
def read(sentence: str) -> Reading:
    text = plain(sentence)
    owner, name = pattern("{owner}").search(text), _NAMED_OWNER.search(sentence)
    slots = {slot: match[1] for slot in _SLOTS if (match := pattern(f"{{slot_{slot}}}").search(text))}
    if named := pattern("{slot_named}").search(text):
        slots[named[1].replace("favourite", "favorite")] = named[2]
    contexts = pattern("{context}").findall(text)
    return Reading(
        text=text,
        terms=key_terms(text),
        numbers=frozenset(number.rstrip(".,") for number in pattern(r"\b{number}").findall(text)),
        topics=topics(text),
        slots={slot: frozenset(index_terms(first_phrase(value))) for slot, value in slots.items()},
        owner=owner[1].rstrip("s") if owner else None if re.match(r"(?:he|she|they)\b", text) else "",
        owner_name=name[1] if owner and name else "",
        context=frozenset(term for context in contexts for term in key_terms(first_phrase(context))),
        is_negative=has_words("negation", text) and not has_words("double_negation", text),
        is_attitude=has("attitude", text),
        ended=_ended(text),
        retracts=has_words("retraction", text),
        replaces=has_words("replacing", text),
        is_recent=has_words("recent", text),
        adds=has_words("adding", text),
    )


def first_phrase(text: str) -> str:
    return _PHRASE_END.split(f" {text}", maxsplit=1)[0].strip()


def _ended(text: str) -> str | None:
    if cue := pattern(r"\b{ending}").search(text):
        # "No longer live in Porto" names what ended after a preposition.
        rest = text[cue.end() :]
        is_negation = cue[0].startswith(("no", "used", "have not"))
        return re.split(r"[,.;!?]| but | and | any ?(?:more|longer)", rest)[0] if is_negation else first_phrase(rest)
    if cue := pattern(r"\b{ended}").search(text):
        return re.split(r"[,.;!?]", text[: cue.start()])[-1]
    return None
