"""Claims in prose: a subject that is the author or a name, a listed verb, and an object."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from erstwhile.extraction.clauses import trimmed_object
from erstwhile.extraction.lexicon import GRAMMAR, NOUNS, ORDINARY_WORDS, VERBS
from erstwhile.text.terms import fold

_LONGEST_SUBJECT = 4
_LONGEST_VERB = 4


class Statement(NamedTuple):
    """A claim whose fields have not been checked for length."""

    subject: str
    predicate: str
    object: str
    exclusive: bool | None = None


@dataclass(frozen=True)
class Speaker:
    """Who "I" is, and the names found in the same text, folded."""

    author: str | None
    names: frozenset[str]
    # Whether only those names may be subjects.
    listed_only: bool = False


def _first_person(wording: str) -> str:
    verb, space, rest = wording.partition(" ")
    irregular = {"is": "am", "has": "have", "was": "was", "teaches": "teach", "studies": "study", "relies": "rely"}
    return irregular.get(verb, verb.removesuffix("s")) + space + rest


_THIRD_PERSON = {
    wording: (predicate, section)
    for section in ("acts", "weak_states", "states", "exclusive")
    for wording, predicate in VERBS[section].items()
}
_FIRST_PERSON = {
    wording if meaning[1] == "acts" else _first_person(wording): meaning for wording, meaning in _THIRD_PERSON.items()
}
_SKIPPED = GRAMMAR["adverbs"] - {"never", "almost", "maybe", "perhaps"}
_SELF = re.compile(r"(?:i|we)(?:('m|'re| are)|('ve been| have been)|('ve))? ", re.IGNORECASE)
_ATTRIBUTE = re.compile(
    r"(?:my|our|(?P<owner>\S+(?: \S+)?)'s) (?P<what>\w+(?: \w+){0,2}?) is (?:now )?(?P<value>.+)", re.I
)
_CHOICE = re.compile(
    r"(?:(?P<who>\S+) )?(?:chose|picked|selected|went with|decided on) (?P<winner>.{1,80}?) "
    r"(?:over|instead of) (?P<loser>.+)",
    re.IGNORECASE,
)
_NAME = re.compile(r"@?[^\W\d][\w.+#-]*")
_ARTICLE = re.compile(r"(?:an?|the|my|our|two|three|four|five|\d+) ", re.IGNORECASE)


def find_statements(clause: str, speaker: Speaker) -> Iterator[Statement]:
    if choice := _CHOICE.match(clause):
        yield from _choice(choice, speaker)
    elif statement := _attribute(clause, speaker) or _about_author(clause, speaker) or _about_name(clause, speaker):
        yield statement


def _choice(match: re.Match[str], speaker: Speaker) -> Iterator[Statement]:
    winner, loser = trimmed_object(match["winner"]), trimmed_object(match["loser"].partition(" for ")[0])
    who = match["who"] or "we"
    chooser = speaker.author if who.lower() in ("i", "we") else who if _is_name([who], speaker, True) else None
    if winner and chooser:
        yield Statement(chooser, "chose", winner)
    if winner and loser:
        yield Statement(winner, "chosen over", loser)


def _attribute(clause: str, speaker: Speaker) -> Statement | None:
    if not (match := _ATTRIBUTE.match(clause)):
        return None
    owner, what = match["owner"], match["what"].lower().replace("favourite", "favorite")
    if owner and not _is_name(owner.split(), speaker, True):
        return None
    subject, value = owner or speaker.author, trimmed_object(match["value"])
    if not subject or not value:
        return None
    # "My car is dirty" gives no value for "car"; a name or a number does.
    is_value = (value != value.lower() and not value.isupper()) or fold(value) in speaker.names
    is_value = is_value or any(character.isdigit() for character in value)
    is_listed = what in NOUNS["attributes"]
    if what.startswith("favorite ") or (is_listed and is_value) or (owner and is_value and " " not in value):
        return Statement(subject.removeprefix("@"), what, value, True)
    return None


def _about_author(clause: str, speaker: Speaker) -> Statement | None:
    if not speaker.author:
        return None
    if not (pronoun := _SELF.match(clause)):
        # Chat drops its "I": "Just shipped the importer".
        verb = _verb(clause.split(), _FIRST_PERSON)
        is_report = verb and verb[1] == "acts" and not clause.lower().startswith(("read", "set", "quit"))
        if verb and is_report and (_ARTICLE.match(verb[2]) or fold(verb[2].split(" ")[0]) in speaker.names):
            return _statement(speaker.author, *verb)
        return None
    words = clause[pronoun.end() :].split()
    if pronoun[1] or pronoun[2]:
        words.insert(0, "am")
    elif (pronoun[3] or words[:1] == ["have"]) and (act := _verb(words[0 if pronoun[3] else 1 :], _FIRST_PERSON)):
        return _statement(speaker.author, *act) if act[1] == "acts" else None
    elif pronoun[3]:
        return None
    verb = _verb(words, _FIRST_PERSON)
    if not verb or (verb[0] == "is" and clause[0] in "wW"):
        return None
    return _statement(speaker.author, *verb)


def _about_name(clause: str, speaker: Speaker) -> Statement | None:
    words = clause.replace("`", "").split()
    words = words[1:] if words[:1] in (["The"], ["the"]) else words
    for length in range(1, min(len(words), _LONGEST_SUBJECT + 1)):
        if verb := _verb(words[length:], _THIRD_PERSON):
            if not _is_name(words[:length], speaker, verb[1] in ("exclusive", "states")):
                continue
            # "@kim read the doc" is an order.
            if words[length] in ("read", "set", "quit"):
                return None
            return _statement(" ".join(words[:length]).removeprefix("@"), *verb)
    return None


def _is_name(words: list[str], speaker: Speaker, unknown_allowed: bool) -> bool:
    if fold(" ".join(words)).removeprefix("@") in speaker.names:
        return True
    if speaker.listed_only or not unknown_allowed:
        return False
    plausible = all(_NAME.fullmatch(word) and word.lower() not in ORDINARY_WORDS for word in words)
    return plausible and (len(words) == 1 or all(word[0].isupper() for word in words))


def _verb(words: list[str], verbs: dict[str, tuple[str, str]]) -> tuple[str, str, str] | None:
    """The predicate and section of the longest verb that the words begin with, and the text after it."""
    wording, found = "", None
    for index, word in enumerate(words[: _LONGEST_VERB + 2]):
        if word.lower() not in _SKIPPED:
            wording = f"{wording} {word.lower()}".lstrip()
            if wording in verbs:
                found = (*verbs[wording], index)
    return (found[0], found[1], " ".join(words[found[2] + 1 :])) if found else None


def _statement(subject: str, predicate: str, section: str, rest: str) -> Statement | None:
    if predicate == "is":
        rest = rest.removeprefix("now ").removeprefix("also ")
    # Without an article these verbs are mostly auxiliaries: "is running", "has left", "got tired".
    if predicate in ("is", "has", "got", "took", "made") and not _ARTICLE.match(rest):
        return None
    if rest.startswith(("a bit ", "a little ", "a tad ")) and predicate in ("is", "got"):
        return None
    if predicate == "went" and not rest.partition(" ")[0].endswith("ing"):
        return None
    # "Likes to hike" keeps its verb; after any other predicate, "to" or "about" begins no object.
    if rest.startswith("to ") and predicate in ("likes", "prefers", "dislikes"):
        predicate, rest = f"{predicate} to", rest.removeprefix("to ")
    if rest.partition(" ")[0] in GRAMMAR["prepositions"]:
        return None
    value = trimmed_object(rest)
    if value and section == "exclusive":
        value = re.split(r" (?:with|and|for|in|on) ", value)[0]
    return Statement(subject, predicate, value, section == "exclusive" or None) if value else None
