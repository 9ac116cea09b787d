"""The instructions that a lesson gives: what to do or avoid, and in which order."""

import re
from dataclasses import dataclass
from functools import lru_cache
from itertools import compress

from erstwhile.extraction.assertions.terms import Term, terms_of
from erstwhile.extraction.claims import sentences
from erstwhile.extraction.lexicon import GRAMMAR
from erstwhile.extraction.phrases import has_words, pattern, plain

_REASON = re.compile(
    r"(?i),? (?:because|since|so that|so|otherwise|or else"
    r"|or(?= \w+ (?:\w+ )?(?:will|leak|fail|break))|to avoid|to prevent)\b.*"
)
# A comma between two complete instructions, or before a reason, and not after an opening "before you ...".
_BREAK = re.compile(r"(?i); |: | [-–—] |, (?=(?:it|they|this|that|but|we) )|, and (?=(?:stop|never|do|don.t) )")
_FORMER = re.compile(
    r"(?:\b(?:instead of|in place of|rather than)|, (?:and )?not) ([^,]+?)(?= (?:for|in|when|to) |,|$)"
)
_ANY_BREAK = re.compile(r"(?i)[;:] |,? (?:so|because|since|as) ")
_CONDITION = re.compile(r"(?i)\b(?:when|if|or|otherwise|without|unless)\b")
_OPENING_CLAUSE = re.compile(r"(?i)^((?:before|prior to|ahead of|after|once|when|if|in|for|on) [^,]+), (.+)")


@dataclass(frozen=True)
class Instruction:
    terms: tuple[Term, ...]
    is_negative: bool
    # The keys of what comes first and of what follows, if it gives an order.
    order: tuple[frozenset[str], frozenset[str]] | None
    # The keys of what it says to use something else in place of.
    former: frozenset[str]
    tells_change: bool
    # For each key, the preposition before it.
    prepositions: dict[str, str]

    @property
    def keys(self) -> frozenset[str]:
        return _keys(self.terms)


def _is_meaningful(term: Term) -> bool:
    return (
        (term.is_content or term.text == "only") and "empty" not in term.classes and term.key not in ("befor", "after")
    )


def _keys(terms: tuple[Term, ...] | list[Term]) -> frozenset[str]:
    return frozenset(term.key for term in terms if _is_meaningful(term))


@lru_cache(maxsize=4096)
def instructions_of(text: str) -> tuple[Instruction, ...]:
    """One for each clause, without the reasons that are given for them."""
    clauses = (clause for sentence in sentences(text) for clause in _BREAK.split(_REASON.sub("", sentence)))
    return tuple(found for clause in clauses if (found := _instruction(clause)).keys or found.order)


def _instruction(clause: str) -> Instruction:
    clause = _OPENING_CLAUSE.sub(r"\2 \1", clause.strip(" .!"))
    text = pattern("{instruction_lead_in}").sub(" ", plain(clause))
    tells_change = has_words("from_now_on", text)
    former: frozenset[str] = frozenset()
    if cue := _FORMER.search(text):
        former, text = _keys(terms_of(cue[1])), text[: cue.start()] + text[cue.end() :]
    is_negative = has_words("prohibition", text)
    text = pattern(r"\b(?:{prohibition}|{from_now_on})\b").sub(" ", text)
    order = None
    for name in ("sequence_before", "sequence_after", *(["sequence_until"] if is_negative else [])):
        if cue := pattern(rf"\b{{{name}}}\b").search(text):
            left, right = text[: cue.start()], text[cue.end() :]
            sides = _keys(terms_of(left)), _keys(terms_of(right))
            order = sides if name == "sequence_before" else sides[::-1]
            # "Never deploy without testing" says to test before deploying.
            is_negative, text = is_negative and name != "sequence_until", f"{left} {right}"
            break
    terms = terms_of(text)
    return Instruction(tuple(terms), is_negative, order, former, tells_change or bool(former), _prepositions(terms))


def _prepositions(terms: list[Term]) -> dict[str, str]:
    found, preposition = {}, ""
    for term in terms:
        if term.text in GRAMMAR["prepositions"] or term.text == "than":
            preposition = term.text
        elif _is_meaningful(term):
            found[term.key] = preposition
    return found


@lru_cache(maxsize=1024)
def blamed_and_advised(text: str) -> tuple[frozenset[str], frozenset[str]]:
    """The keys of the clauses that tell of harm, and those of the other clauses."""
    clauses = [clause for sentence in sentences(text) for clause in _ANY_BREAK.split(sentence)]
    is_blame = [has_words("harm", plain(clause)) and not _CONDITION.search(clause) for clause in clauses]
    keys = [_keys(terms_of(clause)) for clause in clauses]
    blamed = frozenset().union(*compress(keys, is_blame))
    return blamed, frozenset().union(*compress(keys, (not blames for blames in is_blame)))
