"""The frame of a clause: what it is about, its verb, its values, and any value that it says no longer holds."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from erstwhile.extraction.assertions.terms import Term, terms_of
from erstwhile.extraction.lexicon import GRAMMAR, NAMES
from erstwhile.extraction.morphology import base_form, is_gerund, is_participle, is_past, is_third_person, is_verb
from erstwhile.extraction.phrases import has_words, pattern, plain

_AUXILIARIES = frozenset(
    {"is", "are", "has", "have", "do", "does", "can", "must", "may", "was", "were", "should", "will"}
)
_VERB_GROUP = _AUXILIARIES | GRAMMAR["adverbs"] | {"not", "be", "been", "get", "gets", "got", "no", "longer"}
_PREPOSITIONS = GRAMMAR["prepositions"]
_BEFORE_NOUN = GRAMMAR["determiners"] | _PREPOSITIONS | {"and", "or"}
_TEAM = ("we", "i", "you", "there")
_PRESENT_CHANGES = ("replaces", "replacing", "supersedes", "takes over", "taking over")
_COLLECTIVES = ("staff", "people", "team", "data", "children")
_MAX_SUBJECT_TERMS = 10
_CLAUSE_BREAK = re.compile(
    r"[;:] |, (?!(?:and )?not |instead of |rather than |up from |down from |as |which )(?:and |but |so )?"
    r"| [-–] |[—–]| (?:but|so|because) |,? as (?=\w+ (?:has|have|is|are) )",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Frame:
    """For a clause such as "we keep the logs in Loki", the subject is the thing acted on: the logs."""

    text: str
    subject: tuple[Term, ...]
    # Its auxiliaries and adverbs, and then the main verb if it has one.
    verbs: tuple[Term, ...]
    rest: tuple[Term, ...]
    # Who acts, where that is not the subject: "we", or nobody in a terse report.
    agent: tuple[Term, ...] | None = None
    # The keys of what it replaces or ends.
    former: frozenset[str] = frozenset()
    is_negative: bool = False
    tells_change: bool = False
    adds: bool = False

    @cached_property
    def verb(self) -> Term | None:
        """None where "is" or "has" is the only verb."""
        return next((term for term in reversed(self.verbs) if term.text not in _VERB_GROUP), None)

    @property
    def is_passive(self) -> bool:
        return bool(self.verb and is_participle(self.verb.head) and self.has_verb("is", "are", "be", "been"))

    @property
    def reports_event(self) -> bool:
        """Whether it is in the past or perfect tense."""
        is_perfect = self.verb and self.has_verb("has", "have") and is_participle(self.verb.head)
        is_simple_past = self.verb and is_past(self.verb.head) and not self.has_verb(*_AUXILIARIES, "get", "gets")
        is_ambiguous = self.verb and base_form(self.verb.head) == self.verb.head and not self.tells_change
        return bool(is_perfect or (is_simple_past and not is_ambiguous)) or self.has_verb("was", "were")

    def has_verb(self, *words: str) -> bool:
        return any(term.text in words for term in self.verbs)

    @cached_property
    def terms(self) -> dict[str, Term]:
        """The terms that carry its meaning, by key."""
        verbs = [self.verb] if self.verb and not self._is_connecting(self.verb) else []
        others = [term for term in (*self.subject, *self.rest) if not _is_connecting_form(term)]
        kept = (term for term in (*others, *verbs) if term.is_content and term.key not in self.former)
        return {term.key: term for term in kept}

    def _is_connecting(self, verb: Term) -> bool:
        if "roles" in verb.classes:
            # "Is managed in Vault" gives a place, and no manager.
            return bool(self.is_passive or self.agent) and any(term.text == "in" for term in self.rest[:1])
        is_cue = self.tells_change and not verb.classes.isdisjoint(("changes", "endings"))
        return "contrasts" not in verb.classes and ("light" in verb.classes or is_cue)

    @cached_property
    def keys(self) -> frozenset[str]:
        """Of all its words, however little they mean."""
        terms = (*(self.agent or ()), *self.subject, *self.verbs, *self.rest)
        return frozenset(term.key for term in terms if term.kind != "function")

    def preposition_of(self, term: Term) -> str:
        before = self.rest[: self.rest.index(term)] if term in self.rest else ()
        return next((word.text for word in reversed(before) if word.text in _PREPOSITIONS), "")

    def wording(self, terms: Sequence[Term]) -> str:
        return self.text[terms[0].start : terms[-1].end] if terms else ""


def _is_connecting_form(term: Term) -> bool:
    """A light verb outside the verb group, as in "stopped using" and "the port used by"."""
    is_verb_form = is_gerund(term.head) or is_participle(term.head) or not is_verb(base_form(term.head))
    return "light" in term.classes and (is_verb_form or term.text in ("use", "uses", "run", "runs", "lives"))


def clauses(sentence: str) -> list[str]:
    """Divides at punctuation, and at an "and" that has a subject and verb on each side."""
    found = []
    for part in _CLAUSE_BREAK.split(sentence):
        first, _, second = part.partition(" and ")
        is_divided = second and all(_has_subject(half) for half in (first, second))
        if second and not is_divided and (frame := parse(first)) and frame.is_negative and frame.tells_change:
            # In "we dropped X and use Y", the subject is said once.
            is_divided, second = True, f"we {second}" if frame.agent and not _has_subject(second) else second
        found += [first, second] if is_divided else [part]
    return [clause for part in found if (clause := part.strip(" ,.!"))]


def _has_subject(clause: str) -> bool:
    frame = parse(clause)
    return frame is not None and bool(frame.agent or (frame.agent is None and frame.subject))


@lru_cache(maxsize=20_000)
def frame_of(sentence: str) -> Frame | None:
    """The frame of a sentence's main clause, with what its other clauses say has ended."""
    frames = [frame for clause in clauses(sentence) if (frame := parse(clause))]
    if not frames:
        return None
    main = max(frames, key=lambda frame: (not frame.is_negative, len(frame.terms)))
    ended = {key for frame in frames if frame.is_negative and frame is not main for key in frame.terms}
    tells_change = main.tells_change or bool(ended) or has_words("from_now_on", plain(sentence))
    return replace(main, former=main.former | (ended - main.terms.keys()), tells_change=tells_change)


@lru_cache(maxsize=20_000)
def parse(clause: str) -> Frame | None:
    """None if the clause has no verb."""
    terms, former = _without_former(clause, terms_of(clause))
    if (start := _verb_index(terms)) is None:
        return None
    stop = _end_of_verb_group(terms, start)
    if start > 1 and terms[0].type == "name" and terms[0].text not in NAMES and terms[1].kind != "value":
        # The capital of "Avatar uploads" only starts the sentence.
        terms[0] = replace(terms[0], kind="rare", type="") if clause[: terms[0].end].istitle() else terms[0]
    text = plain(clause)
    frame = Frame(
        clause,
        subject=tuple(terms[:start]),
        verbs=tuple(terms[start:stop]),
        rest=tuple(terms[stop:]),
        former=former,
        is_negative=any(term.text in ("not", "no", "never") for term in terms[: stop + 1]),
        tells_change=bool(former) or has_words("from_now_on", text),
        adds=has_words("in_addition", text),
    )
    return _without_cues(_with_change(frame))


def _without_former(clause: str, terms: list[Term]) -> tuple[list[Term], frozenset[str]]:
    """Takes out a phrase such as "instead of gzip"."""
    cue = pattern(r"(?:(?<!\w)|(?=,)){former_value}\b").search(clause)
    if cue is None or (cue[0].lower() == "no longer" and not clause[: cue.start()].endswith(", ")):
        return terms, frozenset()
    phrase = _noun_phrase([term for term in terms if term.start >= cue.end()])
    end = phrase[-1].end if phrase else cue.end()
    return [term for term in terms if not cue.start() <= term.start < end], _content_keys(phrase)


def _noun_phrase(terms: Sequence[Term]) -> Sequence[Term]:
    """The terms up to the next preposition or conjunction."""
    is_end = (term.text in _PREPOSITIONS | GRAMMAR["conjunctions"] and term.text != "of" for term in terms)
    return terms[: next((index for index, ends in enumerate(is_end) if ends and index), len(terms))]


def _content_keys(terms: Sequence[Term]) -> frozenset[str]:
    return frozenset(term.key for term in terms if term.is_content)


def _verb_index(terms: Sequence[Term]) -> int | None:
    if len(terms) < 2:
        return None
    if terms[0].text in _TEAM:
        return 1
    is_report = is_past(terms[0].head) and not terms[0].classes.isdisjoint(("changes", "endings"))
    has_later_verb = any(term.text in _AUXILIARIES or _is_present_link(term) for term in terms[2:])
    if is_report and (terms[1].kind == "function" or not has_later_verb):
        return 0
    scores = [_verb_score(terms, index) for index in range(min(len(terms), _MAX_SUBJECT_TERMS + 1))]
    best = scores.index(max(scores))
    while best > 1 and terms[best - 1].text in _VERB_GROUP:
        best -= 1
    # Between a definite subject and an object, even an unknown word is a verb.
    return best if max(scores) >= (0.5 if terms[0].text in ("the", "our") and best > 1 else 2) else None


def _is_present_link(term: Term) -> bool:
    return "light" in term.classes and term.head in ("stay", "remain", "go", "live", "get", "last")


def _verb_score(terms: Sequence[Term], index: int) -> float:
    """How much a term looks like the finite verb, from its form and its neighbours."""
    term, earlier = terms[index], [other for other in terms[:index] if other.text not in GRAMMAR["adverbs"]]
    if not earlier or earlier[-1].text in _BEFORE_NOUN or term.kind == "value":
        return 0
    # A verb in a subordinate clause is not the main one.
    penalty = 0.05 * index + 3 * any(other.text in GRAMMAR["conjunctions"] - {"and"} | {"that"} for other in earlier)
    if term.text in _AUXILIARIES:
        return 5 - penalty
    if term.kind == "function" or (index + 1 == len(terms) and not is_past(term.head)):
        return 0
    is_known = is_verb(base_form(term.head)) or not term.classes.isdisjoint(("light", "roles", "many_valued"))
    has_s = term.head.endswith("s") and not term.head.endswith("ss")
    is_plural = any(other.ends_in_s or other.text == "and" for other in earlier)
    following = terms[index + 1] if index + 1 < len(terms) else term
    has_object = following.kind in ("function", "value") and following.text not in _AUXILIARIES | {"of", "and"}
    is_inflected = has_s or (is_past(term.head) and base_form(term.head) != term.head)
    is_base_form = is_known and (is_plural or earlier[-1].text in _COLLECTIVES)
    is_base_form |= earlier[-1].text.endswith("s") and following.text in ("at", "the", "in", "on")
    if is_gerund(term.head) or not (is_inflected or is_base_form):
        return 0
    # In "the service uses port 80", the plural before "port" is the verb.
    is_after_verb = len(earlier) > 1 and earlier[-1].text.endswith("s") and earlier[-2].kind != "function"
    penalty += 2 * (is_after_verb and not is_inflected and "empty" in earlier[-1].classes)
    penalty += 2 * (is_after_verb and not is_inflected and following.type == "number" and "light" not in term.classes)
    # In "the firewall blocks requests", a plural can't be the subject of a verb in the singular.
    penalty += 2 * (is_after_verb and has_s and is_third_person(earlier[-1].text))
    # In "the coaches now leave", the verb follows the adverb.
    after_adverb = terms[index + 2 : index + 3] if following.text in GRAMMAR["adverbs"] else ()
    penalty += 1.5 * any(is_verb(later.head) for later in after_adverb)
    return 1 + 1.5 * is_known + 1.4 * has_object + 0.6 * ("light" in term.classes) - penalty


def _end_of_verb_group(terms: Sequence[Term], start: int) -> int:
    index = start
    while index < len(terms) and (terms[index].text in _VERB_GROUP or _is_adverb(terms[index])):
        index += 1
    if index == len(terms) or terms[index].kind == "value":
        return index
    term, said = terms[index], {term.text for term in terms[start:index]}
    if said.isdisjoint(("is", "are", "was", "were", "be", "been", "has", "have", "get", "gets")):
        return index + (term.kind != "function")
    is_listed_adjective = not (term.classes.isdisjoint(("light", "roles", "synonyms")) or is_verb(term.head))
    is_main = is_participle(term.head) or is_listed_adjective or term.text in _PRESENT_CHANGES
    return index + ((is_main and term.kind != "function") or term.text == "done")


def _is_adverb(term: Term) -> bool:
    return term.kind != "value" and term.text.endswith("ly") and not is_verb(term.text) and len(term.text) > 5


def _with_change(frame: Frame) -> Frame:
    """Reads a verb of change or ending, and finds the subject of a clause about the team."""
    verb, changed = frame.verb, replace(frame, tells_change=True)
    is_event = verb is not None and changed.reports_event
    # "Cut" may be in the present tense, and "passed" or "raised" is a change only with a new value.
    if verb and (
        base_form(verb.head) == verb.head or verb.key in ("pass", "fold", "promot", "rais", "lift", "grow", "expand")
    ):
        is_event = is_event and ("endings" in verb.classes or any(term.text in ("to", "into") for term in frame.rest))
    # "Is disabled on the proxy" is a denial, but "is deleted after a week" and "is closed on Mondays" are rules.
    is_rule = any(term.kind == "value" and term.type not in ("name", "identifier") for term in frame.rest)
    is_rule |= any(term.text in ("after", "when", "by", "before", "every", "automatically") for term in frame.rest)
    is_gone = verb is not None and verb.text == "gone" and not frame.rest
    if verb and (is_gone or ("endings" in verb.classes and (is_event or (frame.is_passive and not is_rule)))):
        frame = _with_ending(changed)
    elif verb and "changes" in verb.classes and (is_event or verb.text in _PRESENT_CHANGES):
        frame = _with_replacement(changed)
    is_team = [term.text for term in frame.subject[1:]] in (["team"], ["company"]) and frame.subject[
        0
    ].kind == "function"
    if frame.agent is None and (not frame.subject or frame.subject[0].text in _TEAM or is_team):
        phrase = () if not frame.rest or frame.rest[0].text in _PREPOSITIONS else _noun_phrase(frame.rest)
        # In "we use Redis for sessions", the object is the value.
        is_value = all(term.kind == "value" or term.text in NAMES for term in phrase if term.is_content)
        subject = () if is_value and not frame.reports_event else tuple(phrase)
        # A quantity or a day is never part of what is acted on.
        is_quantity = (term.kind == "value" and term.type not in ("name", "identifier") for term in subject)
        subject = subject[: next((index for index, found in enumerate(is_quantity) if found), len(subject))]
        return replace(frame, agent=frame.subject, subject=subject, rest=frame.rest[len(subject) :])
    return frame


def _with_ending(frame: Frame) -> Frame:
    """An ending is a denial, unless it names a replacement, as "we dropped Jenkins for Buildkite" does."""
    old = _noun_phrase(frame.rest)
    later = frame.rest[len(old) :]
    names_value = len(later) > 1 and later[0].text == "for" and later[1].type == "name" == old[-1].type
    if names_value and len(old) == 1:
        return replace(frame, former=frame.former | _content_keys(old), rest=later)
    return replace(frame, is_negative=not frame.is_negative)


def _with_replacement(frame: Frame) -> Frame:
    assert frame.verb
    verb, rest, former = base_form(frame.verb.head), list(frame.rest), set(frame.former)
    is_replacing = verb in ("replace", "supersede", "swap", "succeed")
    if is_replacing and frame.is_passive:
        former |= {term.key for term in frame.subject if term.kind == "value"}
    elif is_replacing and rest:
        old = _noun_phrase(rest)
        former |= {term.key for term in old if term.kind == "value"} or _content_keys(old)
    elif verb == "hand" and not frame.is_passive and frame.subject and frame.subject[0].text not in _TEAM:
        former |= _content_keys(frame.subject)
    if (start := next((index for index, term in enumerate(rest) if term.text == "from"), None)) is not None:
        former |= _content_keys(_noun_phrase(rest[start + 1 :]))
    frame = replace(frame, former=frozenset(former))
    has_object = rest and rest[0].text not in _PREPOSITIONS and any(term.text == "to" for term in rest)
    if has_object and frame.subject and not (is_replacing or frame.is_passive):
        # In "Finance cut the budget to 40", it doesn't matter who did it.
        phrase = _noun_phrase(rest)
        return replace(frame, agent=frame.subject, subject=tuple(phrase), rest=frame.rest[len(phrase) :])
    return frame


def _without_cues(frame: Frame) -> Frame:
    """Leaves out the words that only say when or that something changed."""
    cues = pattern(r"\b(?:{from_now_on}|{in_addition}|{passing_time}|this (?:quarter|year))(?!\w)")
    spans = [cue.span() for cue in cues.finditer(frame.text)]
    if frame.tells_change and (occasion := pattern(r" {occasion}").search(frame.text)):
        spans.append(occasion.span())

    def kept(terms: Sequence[Term]) -> tuple[Term, ...]:
        return tuple(term for term in terms if not any(start <= term.start < end for start, end in spans))

    return replace(frame, subject=kept(frame.subject), rest=kept(frame.rest))
