"""Claims in prose and commit messages: a subject, a listed verb and an object."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import chain, takewhile
from typing import NamedTuple

from erstwhile.extraction.lexicon import FUNCTION_WORDS, GRAMMAR, NOUNS, ORDINARY_WORDS, VERB_FORMS, VERBS
from erstwhile.extraction.morphology import is_gerund, is_verb
from erstwhile.extraction.personal_claims import coordinated_phrases, fronted_objects, personal_phrases, relative_in
from erstwhile.extraction.tokens import GAP, blank_out
from erstwhile.text.dates import find_dates
from erstwhile.text.terms import fold

_MAX_SENTENCE_LENGTH = 600
_MAX_OBJECT_WORDS = 10

_QUOTED_LINE = re.compile(r"^>.*", re.MULTILINE)
# A line break before a lower-case letter is a soft wrap, if the line is long enough.
_WRAP = re.compile(r"(?<=[^\n]{50})\n(?=[a-z])")
_SENTENCE_BREAK = re.compile(r"(?<=[.!?])(?<!\b[DM]r\.)(?<!\b(?:St|Ms)\.)(?<!\bMrs\.)(?<!\b[A-Z]\.)\s+|\n")
_CLAUSE_BREAK = re.compile(
    r"[,;:] | ?-- ?| [-–] ?|- |[—–]| (?:but|so|because) "
    r"|(?<!while)(?<!ages) since (?=(?:i|we|my)\b)| (?:and|after|where|and then) (?=(?:i|we|my)\b)"
    r"| and (?=(?:it|he|she|they)\b)| why (?=i (?:love|enjoy|started|chose|joined)\b)"
    r"| when (?=(?:i|we) (?:went|visited|met|moved|joined|won|bought|saw)\b)",
    re.IGNORECASE,
)
# What a dash joins are often sentences of their own.
_DASH = re.compile(r" -{1,2} |- (?=[A-Za-z])| ?[—–] ?")
_LEAD_IN = re.compile(
    rf"(?:[\s{GAP}*•-]|(?:and|but|so|well|oh|yeah|yes|ok|btw|fyi|also|actually|recently|lately|now|then|plus)\b"
    rf"|(?:on|in|just)(?= {GAP})|(?:by the way|anyway|besides that|speaking of which|guess what|yep|yup|wow)\b"
    r"|(?:even though|although|however|luckily|unfortunately|honestly|personally)\b"
    r"|since we (?:last )?(?:spoke|talked|chatted|met)\b)*",
    re.IGNORECASE,
)
_ASIDE = re.compile(r"guess what\W*|(?:like|as) (?:i|you) said", re.IGNORECASE)
_WORDS = re.compile(r"[\w']+")
_QUESTION_START = re.compile(
    r"(?:do|does|did|is|are|was|can|will|who|what|why|how|when|once|whenever)\b", re.IGNORECASE
)
_OBJECT_END = re.compile(rf"[{GAP}!?(;…\U0001f000-\U0001ffff\u2600-\u27bf]|(?<!\b(?:St|Dr|Mr|Ms))\.(?!\w)|\s[/&]\s")
_ENDS_OBJECT = (GRAMMAR["conjunctions"] - {"and"}).union(
    GRAMMAR["adverbs"] - {"really", "very", "pretty"},
    GRAMMAR["auxiliaries"],
    ("that", "which", "who", "since", "after", "before", "until", "as", "like", "i", "we", "lol", "haha", "btw"),
)
_CONTRACTED_IS = frozenset({"it's", "that's", "what's", "who's", "he's", "she's", "there's"})
_QUANTITY = re.compile(r"^(?:a (?:lot|bunch|ton|couple|bit)|lots|loads|tons|plenty) of |^a few |^quite (?=an? |the )")
_CONNECTORS = GRAMMAR["prepositions"] | {"and"}
_ANAPHORS = GRAMMAR["pronouns"] | {"that", "those", "your", "their", "his", "her", "its"}
_UNINFORMATIVE = FUNCTION_WORDS | NOUNS["vague"] | GRAMMAR["adjectives"]
_GENERIC = _UNINFORMATIVE | NOUNS["generic"]

_MAX_SUBJECT_WORDS = 4
_MAX_VERB_WORDS = 4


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
_VERB_STARTS = {wording.partition(" ")[0] for wording in (*_THIRD_PERSON, *_FIRST_PERSON)}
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
_VERB_WITH_PREPOSITION = re.compile(r"\w+ (?:more )?(?:to|on|at|for|with|out|up) (?!my |our )\w|\w+ more on ")
_NAME = re.compile(r"@?[^\W\d][\w.+#-]*")
_ARTICLE = re.compile(r"(?:an?|the|my|our|two|three|four|five|\d+) ", re.IGNORECASE)

# Commit messages.
_MAX_COMMIT_SUBJECT = 300
_COMMIT_PREFIX = re.compile(r"(?:\[([^\]]{1,40})\]:? |([^\s:()]{1,60})(?:\(([^()]{1,40})\))?!?: )")
_CHANGE_TYPES = frozenset({"feat", "fix", "chore", "refactor", "perf", "style", "wip", "minor"})
_COMMIT_SUBJECT_END = re.compile(rf"(?<!\be\.g)(?<!\bi\.e)\.(?:\s|$)| \(#\d+\)| ?\(?{GAP}")
_REPORTED_CHANGE = re.compile(r"(?:\. |\n[-*] |\n\n)(?=(?:Added|Fixed|Removed|Updated|Renamed|Replaced|Refactored) )")
_UNINFORMATIVE_IN_COMMITS = FUNCTION_WORDS | GRAMMAR["adjectives"] | NOUNS["vague"] | {"commit"}
_COMMIT_VERBS = VERBS["changes"] | {
    f"{wording}{'es' if wording.endswith(('x', 'ch', 'ss')) else 's'}": past
    for wording, past in VERBS["changes"].items()
}


def sentences(text: str) -> Iterator[str]:
    """The sentences that are not quoted from someone else, or too long to be read."""
    unquoted = _WRAP.sub(" ", _QUOTED_LINE.sub("", text))
    return (sentence for sentence in _SENTENCE_BREAK.split(unquoted) if len(sentence) <= _MAX_SENTENCE_LENGTH)


def asserted_clauses(text: str, at: datetime) -> Iterator[str]:
    """The clauses that are not questions, conditionals, hedges or negations, with their dates blanked out."""
    for sentence in map(_before_question_or_condition, sentences(text)):
        undated = blank_out(sentence, [(phrase.start, phrase.end) for phrase in find_dates(sentence, at)])
        for piece in _CLAUSE_BREAK.split(undated):
            words = _WORDS.findall(piece.lower())
            if _ASIDE.fullmatch(piece):
                continue
            # A negation or a hedge after the main clause's object is in a clause of its own.
            main = list(takewhile(lambda word: word not in ("which", "who", "when", "while"), words))
            # A hedge or a "when" applies to the rest of its sentence.
            if not GRAMMAR["doubts"].isdisjoint(main) or _QUESTION_START.match(piece):
                break
            if not any(word in GRAMMAR["negations"] or word.endswith("n't") for word in main):
                yield _LEAD_IN.sub("", piece, count=1)
            if not GRAMMAR["doubts"].isdisjoint(words):
                break


def _before_question_or_condition(sentence: str) -> str:
    """The part of a sentence that no question or condition applies to."""

    def is_open(text: str) -> bool:
        return "?" in text or not GRAMMAR["conditions"].isdisjoint(_WORDS.findall(text.lower()))

    if not is_open(sentence):
        return sentence
    for dash in reversed(list(_DASH.finditer(sentence))):
        start, rest = sentence[: dash.start()], sentence[dash.end() :]
        # "Right?" and "if it rains" apply to what came before them. A whole question or conditional doesn't.
        is_whole = (
            bool(_QUESTION_START.match(rest)) and "you" in rest if "?" in rest else rest[:3] == "if " and ", " in rest
        )
        if is_whole and not is_open(start):
            return start
    return ""


def _object_phrase(rest: str) -> str | None:
    """The noun phrase that starts the text after a verb, or None if it is meaningless out of context."""
    parts: list[list[str]] = [[]]
    rest = _QUANTITY.sub("", rest)
    # "That lake sunrise" names something, and "that book" doesn't.
    rest = re.sub(r"^(?:that|those) (?=\w+ \w+)(?!(?:\w+ )?(?:i|we|you|is|was|and|too|for|on|in)\b)", "the ", rest)
    for word in _OBJECT_END.split(rest, maxsplit=1)[0].replace("`", "").split():
        lower = word.lower()
        is_clause = lower.endswith(("'m", "'ve", "'ll", "'re")) or lower in _CONTRACTED_IS
        if is_clause or (lower in _ENDS_OBJECT and (lower != "being" or parts != [[]])):
            break
        # In "helped a tourist find their way", the object ends before the second verb.
        if lower in _ANAPHORS and len(parts[-1]) > 2 and is_verb(parts[-1][-1]):
            parts[-1].pop()
            break
        if lower in _CONNECTORS:
            parts.append([])
        parts[-1].append(word)
    object_words: list[str] = []
    # "Right now" has lost its last word.
    parts[-1] = parts[-1][:-1] if parts[-1][-1:] == ["right"] else parts[-1]
    for index, part in enumerate(parts):
        # "An issue" says nothing, but "an issue for the installer" does.
        is_completed = index == 0 and _is_completed(part, parts[1:2])
        if (
            not (is_completed or _is_meaningful(part))
            or len(object_words) + len(part) > _MAX_OBJECT_WORDS
            or _starts_a_clause(part)
        ):
            # "A copy of it" must not be shortened to "copy".
            if part[:1] == ["of"]:
                return None
            break
        # After a long phrase, "and" usually introduces a new verb.
        if part[0] == "and" and len(object_words) > 2 and part[1].islower():
            break
        object_words += part
    if all(word.lower() in _UNINFORMATIVE for word in object_words) or _is_bare_generic(object_words):
        return None
    # In chat, "this" and "these" before a noun often introduce it.
    if object_words[0].lower() in ("a", "an", "the", "some", "this", "these"):
        del object_words[0]
    return " ".join(object_words).replace('"', "").strip(",:)'") or None


def _is_bare_generic(words: list[str]) -> bool:
    """Whether the words say as little as "a trip" does, and not as much as "a new job"."""
    return all(word.lower() in _GENERIC for word in words) and not {"new", "own", "first", "my", "our"}.intersection(
        words
    )


def _is_meaningful(part: list[str]) -> bool:
    words = [word.lower().strip("\"',") for word in part]
    if not words or not _ANAPHORS.isdisjoint(words) or words[-1][-1:] == "-":
        return False
    # "Changes" says nothing, but "dietary changes" does.
    is_modified = words[-1] in NOUNS["relational"] and len(words) > 1 and words[-2] not in _UNINFORMATIVE
    return is_modified or words[-1] not in _UNINFORMATIVE


def _is_completed(part: list[str], following: list[list[str]]) -> bool:
    is_relational = bool(part) and part[-1] in NOUNS["relational"] and _ANAPHORS.isdisjoint(part)
    return is_relational and any(later[0] in ("for", "with", "about") and _is_meaningful(later) for later in following)


def _starts_a_clause(part: list[str]) -> bool:
    """Whether a verb follows "and" or "to"."""
    if len(part) < 2 or part[0] not in ("and", "to") or not part[1].islower():
        return False
    return part[1] not in GRAMMAR["determiners"] and (
        part[0] == "to" or len(part) > 2 or part[1].endswith("ed") or part[1] in VERB_FORMS
    )


class Statement(NamedTuple):
    """A claim whose fields have not been checked for length."""

    subject: str
    predicate: str
    object: str
    exclusive: bool | None = None


@dataclass(frozen=True)
class Speaker:
    """The author that "I" refers to, and the folded names found in the same text."""

    author: str | None
    names: frozenset[str]
    # Whether only those names may be subjects.
    listed_only: bool = False


def find_statements(clause: str, speaker: Speaker) -> Iterator[Statement]:
    if choice := _CHOICE.match(clause):
        yield from _choice(choice, speaker)
    elif statement := _attribute(clause, speaker) or _about_author(clause, speaker) or _about_name(clause, speaker):
        yield statement
    elif speaker.author:
        yield from _personal(personal_phrases(clause), speaker.author)
    if speaker.author:
        yield from _personal(chain(coordinated_phrases(clause), fronted_objects(clause)), speaker.author)
        if relative := relative_in(clause):
            yield Statement(speaker.author, "has", relative)


def _personal(phrases: Iterator[tuple[str, str]], author: str) -> Iterator[Statement]:
    for predicate, rest in phrases:
        if (value := _object_phrase(rest)) and _is_specific(value):
            yield Statement(author, predicate, value)


def _is_specific(value: str) -> bool:
    """False for the objects of idioms and of passing feelings, such as "a great time" and "so much joy"."""
    head = re.split(r"(?<!fan) (?:of|for|to|with|in|on|at|about|from|and) ", value.lower())[0].split()[-1]
    is_quality = head.endswith(("ly", "ful", "ness", "ated")) and head not in NOUNS["concrete"]
    is_feeling = is_quality or "time" in value.split()[:3]
    return head not in NOUNS["idioms"] and not is_feeling


def _choice(match: re.Match[str], speaker: Speaker) -> Iterator[Statement]:
    winner, loser = _object_phrase(match["winner"]), _object_phrase(match["loser"].partition(" for ")[0])
    who = match["who"] or "we"
    chooser = speaker.author if who.lower() in ("i", "we") else who if _is_name([who], speaker, True) else None
    if winner and chooser:
        yield Statement(chooser, "chose", winner)
    if winner and loser:
        yield Statement(winner, "chosen over", loser)


def _attribute(clause: str, speaker: Speaker) -> Statement | None:
    if not (match := _ATTRIBUTE.match(clause)):
        return None
    owner, attribute = match["owner"], match["what"].lower().replace("favourite", "favorite")
    if owner and not _is_name(owner.split(), speaker, True):
        return None
    subject, value = owner or speaker.author, _object_phrase(match["value"])
    if not subject or not value:
        return None
    # In "My car is dirty", "dirty" is not an attribute value. Only a name or a number is.
    is_value = (value != value.lower() and not value.isupper()) or fold(value) in speaker.names
    is_value = is_value or any(character.isdigit() for character in value)
    is_listed = attribute in NOUNS["attributes"]
    if attribute.startswith("favorite ") or (is_listed and is_value) or (owner and is_value and " " not in value):
        return Statement(subject.removeprefix("@"), attribute, value, True)
    return None


def _about_author(clause: str, speaker: Speaker) -> Statement | None:
    if not speaker.author:
        return None
    if not (pronoun := _SELF.match(clause)):
        # Chat messages often omit "I": "Just shipped the importer".
        verb = _match_verb(clause.split(), _FIRST_PERSON)
        is_report = verb and verb[1] == "acts" and not clause.lower().startswith(("read", "set", "quit"))
        if verb and is_report and (_ARTICLE.match(verb[2]) or fold(verb[2].split(" ")[0]) in speaker.names):
            return _statement(speaker.author, *verb)
        return None
    words = clause[pronoun.end() :].split()
    if pronoun[1] or pronoun[2]:
        words.insert(0, "am")
    elif (pronoun[3] or words[:1] == ["have"]) and (act := _match_verb(words[0 if pronoun[3] else 1 :], _FIRST_PERSON)):
        return _statement(speaker.author, *act) if act[1] == "acts" else None
    elif pronoun[3]:
        return None
    verb = _match_verb(words, _FIRST_PERSON)
    if not verb or (verb[0] == "is" and clause[0] in "wW"):
        return None
    return _statement(speaker.author, *verb)


def _about_name(clause: str, speaker: Speaker) -> Statement | None:
    words = clause.replace("`", "").split()
    words = words[1:] if words[:1] in (["The"], ["the"]) else words
    for length in range(1, min(len(words), _MAX_SUBJECT_WORDS + 1)):
        if verb := _match_verb(words[length:], _THIRD_PERSON):
            if not _is_name(words[:length], speaker, verb[1] in ("exclusive", "states")):
                continue
            # "@kim read the doc" is an imperative.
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


def _match_verb(words: list[str], verbs: dict[str, tuple[str, str]]) -> tuple[str, str, str] | None:
    """The predicate and list section of the longest verb that the words begin with, and the text after it."""
    wording, longest = "", None
    for index, word in enumerate(words[: _MAX_VERB_WORDS + 2]):
        if (lowered := word.lower()) not in _SKIPPED:
            if not wording and lowered not in _VERB_STARTS:
                return None
            wording = f"{wording} {lowered}".lstrip()
            if wording in verbs:
                longest = (*verbs[wording], index)
    return (longest[0], longest[1], " ".join(words[longest[2] + 1 :])) if longest else None


def _statement(subject: str, predicate: str, section: str, rest: str) -> Statement | None:
    if predicate == "is":
        rest = rest.removeprefix("now ").removeprefix("also ")
    # Without an article these verbs are mostly auxiliaries: "is running", "has left", "got tired".
    if predicate in ("is", "has", "got", "took", "made") and not _ARTICLE.match(rest):
        return None
    if rest.startswith(("a bit ", "a little ", "a tad ")) and predicate in ("is", "got"):
        return None
    # "Started going to the gym" is left to the rules that keep the second verb's preposition.
    if predicate == "started" and is_gerund(rest.partition(" ")[0]) and _VERB_WITH_PREPOSITION.match(rest):
        return None
    if predicate == "went" and not rest.partition(" ")[0].endswith("ing"):
        return None
    # "Likes to hike" keeps its verb. After any other predicate, "to" or "about" doesn't start an object.
    if rest.startswith("to ") and predicate in ("likes", "prefers", "dislikes"):
        predicate, rest = f"{predicate} to", rest.removeprefix("to ")
    if rest.partition(" ")[0] in GRAMMAR["prepositions"]:
        return None
    value = _object_phrase(rest)
    if value and section != "exclusive" and not _is_specific(value) and value.islower():
        return None
    if value and section == "exclusive":
        value = re.split(r" (?:with|and|for|in|on) ", value)[0]
    return Statement(subject, predicate, value, section == "exclusive" or None) if value else None


def commit_statements(message: str, author: str) -> Iterator[Statement]:
    """The change in the subject line, and the changes that later sentences report in the past tense."""
    starts = [0, *(report.end() for report in _REPORTED_CHANGE.finditer(message))]
    changes = (_change(message[start : start + _MAX_COMMIT_SUBJECT], author) for start in starts)
    yield from filter(None, changes)


def _change(message: str, author: str) -> Statement | None:
    """The line "parser: Fix the lookahead" gives (author, "fixed", "lookahead (parser)")."""
    # A subject may wrap, but a line that starts with a capital or a bullet is a new sentence.
    line = re.split(r"\n(?![a-z])", message.lstrip())[0].replace("\n", " ").removeprefix("* ")
    scopes = []
    while prefix := _COMMIT_PREFIX.match(line):
        scopes += [part for part in prefix.groups() if part and part.lower() not in _CHANGE_TYPES]
        line = line[prefix.end() :]
    words = _COMMIT_SUBJECT_END.split(line)[0].replace("`", "").split()
    for length in (2, 1):
        if predicate := _COMMIT_VERBS.get(" ".join(words[:length]).lower()):
            rest = words[length:]
            if all(word.lower().strip(",!") in _UNINFORMATIVE_IN_COMMITS for word in rest) and not (
                scopes and _ends_in_noun(rest)
            ):
                return None
            if rest[0] == "to" and len(rest) > 1:
                predicate, rest = f"{predicate} to", rest[1:]
            change = " ".join(rest[1:] if rest[0].lower() in ("a", "an", "the") else rest).rstrip(",:;")
            return Statement(author, predicate, f"{change} ({', '.join(scopes)})" if scopes else change)
    return None


def _ends_in_noun(words: list[str]) -> bool:
    return bool(words) and words[-1].lower() in NOUNS["vague"] - FUNCTION_WORDS
