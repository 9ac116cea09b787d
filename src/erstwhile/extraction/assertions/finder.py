"""Finding the assertions in a text."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from erstwhile.extraction.assertions.frames import Frame, clauses, frame_of, parse
from erstwhile.extraction.assertions.rewrites import as_clause
from erstwhile.extraction.claims import sentences
from erstwhile.extraction.lexicon import GRAMMAR, NOUNS
from erstwhile.extraction.morphology import VERB_CLASSES, base_form, is_gerund, is_verb
from erstwhile.extraction.phrases import has, has_words, pattern, plain
from erstwhile.extraction.tokens import GAP

MAX_ASSERTION_LENGTH = 240
TEAM = "team"

_MAX_TERMS = 10
_MIN_TERMS_WITHOUT_VALUE = 3
_WORDS = re.compile(r"[\w']+")
_OBLIGATION = re.compile(r"should (?:always |never |not )?be (?:sent|kept|(?!fixed|merged)\w+ed) ")
_SUBORDINATE = re.compile(r"(?:(?:back |remember )?when|back in|whenever|once(?! an? )|while|until)\b", re.IGNORECASE)
_SETTING = re.compile(
    r"(?:in|on|for|at|every|each|once|twice|with|under|during|before|after|without)\b(?![-'])", re.IGNORECASE
)
_ADDRESSEE = re.compile(r", [A-Z][a-z]+[.!]*$")
_NOT_PROSE = re.compile(rf"[{GAP}|{{}}\[\]\"“”…]|\.\.\.|<!--| = |\s{{3}}")
_PRONOUNS = GRAMMAR["pronouns"] - {"all", "we", "i", "there", "you", "us", "everything"} | {"that"}
_HEDGES = GRAMMAR["doubts"] - {"claims"} | GRAMMAR["conditions"]
_VAGUE = NOUNS["idioms"] | GRAMMAR["adjectives"] | {"life", "thing", "things", "stuff", "lot", "way", "idea", "fun"}
_ATTITUDES = VERB_CLASSES["attitudes"] - {"keep", "need", "stay", "remain", "come", "check", "offer", "happen"}


@dataclass(frozen=True)
class Assertion:
    sentence: str
    frame: Frame

    @property
    def has_value(self) -> bool:
        """Whether it gives a name or a number to something, or a role to someone."""
        frame = self.frame
        has_role = any("roles" in term.classes for term in frame.terms.values())
        is_held = has_role and any(term.type == "name" for term in frame.subject)
        return is_held or any(term.kind == "value" for term in frame.rest)

    @property
    def triple(self) -> tuple[str, str, str]:
        """Its subject, predicate and object, in its own words."""
        frame = self.frame
        verbs, rest = list(frame.verbs), list(frame.rest)
        subject = [term for index, term in enumerate(frame.subject) if index or term.text not in GRAMMAR["determiners"]]
        if frame.agent is not None and not (frame.reports_event and subject and rest):
            subject, rest = [], [*frame.subject, *rest]
        if len(rest) > 1 and rest[0].text in GRAMMAR["prepositions"]:
            verbs.append(rest.pop(0))
        rest = rest[1:] if len(rest) > 1 and rest[0].text in ("a", "an", "the", "our") else rest
        predicate = " ".join(term.text for term in verbs if term.text not in GRAMMAR["adverbs"] - {"never"})
        if not rest:
            predicate, rest = " ".join(term.text for term in verbs[:-1]) or "is", verbs[-1:]
        return frame.wording(subject) or TEAM, predicate or "is", frame.wording(rest)


def find_assertions(prose: str) -> Iterator[Assertion]:
    """The clauses that state, in the present tense or as a change, something that can be checked."""
    for sentence in sentences(prose):
        if "?" in sentence:
            continue
        text = as_clause(_without_lead_in(sentence.replace("`", "")))
        if not GRAMMAR["conditions"].isdisjoint(_WORDS.findall(sentence.lower())):
            continue
        parts = [_without_lead_in(clause) for clause in clauses(text)]
        if not (asserted := _asserted(parts)):
            continue
        # A clause that ends one value belongs with the clause that gives the next.
        endings = [part for part in parts if _is_ending(part)]
        has_cue = any(not parse(part) and has_words("from_now_on", plain(part)) for part in parts)
        positive = [part for part in asserted if part not in endings]
        if len(positive) == 1 and (endings or has_cue) and len(text) <= MAX_ASSERTION_LENGTH:
            asserted = [text] if not _NOT_PROSE.search(text) else positive
        for clause in asserted:
            worded = _as_sentence(clause)
            if frame := frame_of(worded):
                yield Assertion(worded, frame)


def find_remarks(prose: str) -> Iterator[str]:
    """The plain declarative sentences. One that is no assertion can still repeat an assertion in looser words."""
    for sentence in sentences(prose):
        # The name of the person addressed would pass for the subject of a fact about them.
        text = _ADDRESSEE.sub("", _without_lead_in(sentence.replace("`", "")))
        is_prose = 0 < len(text) <= MAX_ASSERTION_LENGTH and not _NOT_PROSE.search(text) and "?" not in text
        if is_prose and _HEDGES.isdisjoint(_WORDS.findall(plain(text))) and not has("not_declared", plain(text)):
            yield _as_sentence(text)


def _asserted(parts: list[str]) -> list[str]:
    found, setting = [], ""
    for part in parts:
        # A hedge or a "when" applies to the rest of its sentence.
        # "Should be sent" gives a rule, and "should work" a guess.
        words = _WORDS.findall(_OBLIGATION.sub("", part.lower()))
        if not _HEDGES.isdisjoint(words) or _SUBORDINATE.match(part):
            break
        if _SETTING.match(part) and not (part.lower().startswith(("every", "each")) and _is_assertion(part)):
            # "In staging, the limit is 5" becomes "the limit is 5 in staging".
            is_occasion = has_words("from_now_on", plain(part)) or pattern("{occasion}").match(part)
            setting = "" if is_occasion else f" {part[0].lower()}{part[1:]}"
        elif _is_assertion(part) and _is_assertion(part + setting):
            found.append(part + setting)
    return found


def _without_lead_in(text: str) -> str:
    # An opening phrase may have no comma after it.
    text = pattern(r"^({opening_phrase}) (?=we |you |the |our )").sub(r"\1, ", text)
    text = pattern(r"^(.{2,60}?) is what we (\w+)").sub(r"We \2 \1", text)
    lead_in = pattern(rf"(?:[\s{GAP}*•,:!-]|\d\d?[.)] |@\w+[,:] |{{assertion_lead_in}}(?![\w'-]))*").match(text)
    return text[lead_in.end() if lead_in else 0 :].strip(f" {GAP}")


def _as_sentence(clause: str) -> str:
    first = clause.partition(" ")[0]
    is_plain_word = first.lower() in GRAMMAR["determiners"] | GRAMMAR["pronouns"]
    return f"{clause[0].upper() if is_plain_word else clause[0]}{clause[1:].rstrip('.! ')}"


def _is_ending(clause: str) -> bool:
    frame = parse(clause)
    return frame is not None and frame.is_negative and frame.tells_change and bool(frame.terms)


def _is_assertion(clause: str) -> bool:
    if len(clause) > MAX_ASSERTION_LENGTH or _NOT_PROSE.search(clause) or clause.count("(") != clause.count(")"):
        return False
    text = plain(clause)
    is_passing = has("passing_state", text.partition(" when ")[0]) and "by default" not in text
    if is_passing or has("not_asserted", text) or not (frame := parse(clause)):
        return False
    is_authorship = frame.verb and "authorship" in frame.verb.classes and frame.agent is None
    if ((frame.reports_event and not is_authorship) or has("passing_time", text)) and not frame.tells_change:
        return False
    if _is_attitude(frame) or _is_command_or_fragment(frame):
        return False
    return _has_definite_subject(frame) and _is_informative(frame)


def _is_attitude(frame: Frame) -> bool:
    verb = frame.verb
    # "The box waits 300 ms" and "staff must request leave" describe no thought.
    is_rule = frame.agent is None and (
        frame.has_verb("must", "may") or any(t.type == "duration" for t in frame.rest[:1])
    )
    is_listed = verb and base_form(verb.head) in _ATTITUDES and "roles" not in verb.classes
    return bool(is_listed) and not (frame.is_passive or is_rule)


def _is_command_or_fragment(frame: Frame) -> bool:
    """True for "Build the app images" and "Adds retry counts", but not for "Build artifacts go to S3"."""
    if frame.agent is not None or not frame.subject:
        return False
    first = frame.subject[0]
    has_clear_verb = frame.verb is None or len(frame.verbs) > 1 or bool(frame.verb.classes - {"generic"})
    is_followed_by_value = any(term.kind == "value" for term in frame.rest)
    if first.kind in ("value", "function") or not (is_verb(base_form(first.head)) or is_gerund(first.head)):
        has_definite_object = any(term.text in ("the", "our", "all") for term in frame.rest[:1])
        return not (
            has_clear_verb
            or is_followed_by_value
            or has_definite_object
            or (frame.verb and is_verb(base_form(frame.verb.head)))
        )
    has_object = len(frame.subject) > 1 and frame.subject[1].text in GRAMMAR["determiners"] | {"sure", "and"}
    has_object |= len(frame.subject) > 1 and first.head in ("use", "try", "add", "set", "see")
    opens_with_object = bool(frame.rest) and frame.rest[0].kind != "word"
    return has_object or not (has_clear_verb or (is_followed_by_value and opens_with_object))


def _has_definite_subject(frame: Frame) -> bool:
    """False for a command, a question, and a clause that needs its context."""
    terms = [*(frame.agent or ()), *frame.subject]
    pronouns = [term for term in terms if term.text in _PRONOUNS]
    pronouns += [term for term in frame.rest[:3] if term.text in ("it", "them")]
    if any(term.kind != "value" for term in pronouns):
        return False
    if frame.agent is not None:
        agent = frame.agent[0].text if frame.agent else ""
        if agent in ("i", ""):
            # One person's report counts only if it gives something of the team's a new value.
            return frame.reports_event and bool(frame.subject and frame.rest) and not frame.is_negative
        # "You" is anyone in a rule, and the listener otherwise.
        is_rule = frame.has_verb("need", "must", "can", "get", "have") and _has_quantity(frame)
        return agent != "you" or is_rule or (frame.is_negative and frame.tells_change)
    opening = frame.subject[0].text if frame.subject else ""
    is_clause = opening in GRAMMAR["conjunctions"] | GRAMMAR["auxiliaries"] | GRAMMAR["prepositions"]
    # Two general nouns make a particular one, as in "the platform team".
    is_particular = sum(term.kind == "generic" and term.text not in _VAGUE for term in frame.subject) > 1
    is_particular |= (
        opening in ("our", "the")
        and any(term.kind == "value" for term in frame.rest)
        and frame.subject[-1].text not in _VAGUE
    )
    # "Nobody may" and "everyone must" give rules.
    is_particular |= opening in ("nobody", "anyone", "everyone") and frame.has_verb("may", "must")
    return not is_clause and (
        is_particular or any(term.is_content and term.text not in _VAGUE for term in frame.subject)
    )


def _is_informative(frame: Frame) -> bool:
    terms = [term for term in frame.terms.values() if term.text not in _VAGUE]
    has_value = any(term.kind in ("value", "rare") for term in terms)
    needed = 2 if has_value or frame.is_negative or (frame.agent is None and frame.verb) else _MIN_TERMS_WITHOUT_VALUE
    # "We use Redis" has one term.
    needed -= has_value and bool(frame.agent and frame.verb)
    is_property = has_words("checkable_property", plain(frame.wording(frame.rest[:3])))
    is_property = is_property or _gives_default(frame)
    needed = min(needed, 2) if is_property else needed
    # In "our code is on GitLab" and "the plan has three projects", one noun is a general one.
    needed -= (
        needed > 1
        and any(term.kind == "value" for term in frame.rest)
        and any(term.kind == "generic" for term in (*frame.subject, *(frame.rest if _has_quantity(frame) else ())))
    )
    needed -= is_property and needed > len(terms) > 0 and frame.agent is None
    # "The agent is adaptive" is an opinion.
    if (
        frame.verb is None
        and frame.has_verb("is", "are")
        and not _is_about_name(frame)
        and not (frame.tells_change or frame.is_negative)
    ):
        is_placed = any(term.text in ("in", "on", "at", "for", "to", "the", "our", "where") for term in frame.rest[:3])
        if not (is_placed or is_property or any(term.kind == "value" for term in frame.rest) or _has_role(frame)):
            return False
    is_complete = bool(frame.rest) or frame.is_negative or frame.is_passive or frame.agent is not None
    return is_complete and needed <= len(terms) + bool(frame.former) and len(terms) <= _MAX_TERMS


def _gives_default(frame: Frame) -> bool:
    """A default is a setting, even if its value is an ordinary word."""
    is_default = any(term.text == "default" for term in frame.subject[:-1])
    return is_default and len(frame.rest) == 1 and frame.rest[0].text not in _VAGUE - {"main"}


def _has_role(frame: Frame) -> bool:
    return any(not term.classes.isdisjoint(("roles", "synonyms")) or term.kind == "rare" for term in frame.rest[:1])


def _is_about_name(frame: Frame) -> bool:
    """Whether it says what someone or something named is, as "Kim is a first aider" does."""
    is_named = all(term.type == "name" for term in frame.subject)
    return is_named and any(term.text in ("a", "an") for term in frame.rest[:1])


def _has_quantity(frame: Frame) -> bool:
    return any(term.kind == "value" and term.type != "name" for term in frame.rest)
