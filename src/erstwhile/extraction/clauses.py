"""Cuts prose into the clauses that assert something, and trims the object of a clause."""

import re
from collections.abc import Iterator
from datetime import datetime

from erstwhile.extraction.lexicon import FUNCTION_WORDS, GRAMMAR, NOUNS, VERB_FORMS
from erstwhile.extraction.markup import GAP, blanked
from erstwhile.text.dates import find_dates

_LONGEST_SENTENCE = 600
_MOST_OBJECT_WORDS = 10

_QUOTED_LINE = re.compile(r"^>.*", re.MULTILINE)
# A line break before a small letter is only the wrapping of a paragraph, if the line was long enough to wrap.
_WRAP = re.compile(r"(?<=[^\n]{50})\n(?=[a-z])")
_SENTENCE_BREAK = re.compile(r"(?<=[.!?])(?<!\b[DM]r\.)(?<!\b(?:St|Ms)\.)(?<!\bMrs\.)(?<!\b[A-Z]\.)\s+|\n")
_CLAUSE_BREAK = re.compile(r"[,;:] | [-–] |[—–]| (?:but|so|because) | and (?=(?:i|we|my)\b)", re.IGNORECASE)
_LEAD_IN = re.compile(
    rf"(?:[\s{GAP}*•-]|(?:and|but|so|well|oh|yeah|yes|ok|btw|fyi|also|actually|recently|lately|now|then|plus)\b"
    rf"|(?:on|in)(?= {GAP}))*",
    re.IGNORECASE,
)
_WORDS = re.compile(r"[\w']+")
_INVERTED = re.compile(r"(?:do|does|did|is|are|was|can|will|who|what|why|how|when|once|whenever)\b", re.IGNORECASE)
_OBJECT_END = re.compile(rf"[{GAP}!?(;…\U0001f000-\U0001ffff\u2600-\u27bf]|(?<!\b(?:St|Dr|Mr|Ms))\.(?!\w)|\s[/&]\s")
_ENDS_OBJECT = (GRAMMAR["conjunctions"] - {"and"}).union(
    GRAMMAR["adverbs"] - {"really", "very", "pretty"},
    GRAMMAR["auxiliaries"],
    ("that", "which", "who", "since", "after", "before", "until", "as", "like", "i", "we", "lol", "haha", "btw"),
)
_LINKS = GRAMMAR["prepositions"] | {"and"}
_POINTERS = GRAMMAR["pronouns"] | {"this", "that", "these", "those", "your", "their", "his", "her", "its"}
_EMPTY = FUNCTION_WORDS | NOUNS["vague"] | GRAMMAR["adjectives"]
_GENERIC = _EMPTY | NOUNS["generic"]


def asserted_clauses(text: str, at: datetime) -> Iterator[str]:
    """The clauses outside questions, conditionals, doubts and negations, with gaps for their dates."""
    text = _WRAP.sub(" ", _QUOTED_LINE.sub("", text))
    for sentence in _SENTENCE_BREAK.split(text):
        if len(sentence) > _LONGEST_SENTENCE or "?" in sentence:
            continue
        if not GRAMMAR["conditions"].isdisjoint(_WORDS.findall(sentence.lower())):
            continue
        undated = blanked(sentence, [(each.start, each.end) for each in find_dates(sentence, at)])
        for piece in _CLAUSE_BREAK.split(undated):
            words = _WORDS.findall(piece.lower())
            # A doubt or a "when" covers the rest of its sentence.
            if not GRAMMAR["doubts"].isdisjoint(words) or _INVERTED.match(piece):
                break
            if not any(word in GRAMMAR["negations"] or word.endswith("n't") for word in words):
                yield _LEAD_IN.sub("", piece, count=1)


def trimmed_object(rest: str) -> str | None:
    """The noun phrase at the start of what follows a verb, or None if it would mean nothing out of context."""
    parts: list[list[str]] = [[]]
    for word in _OBJECT_END.split(rest, maxsplit=1)[0].replace("`", "").split():
        lower = word.lower()
        if lower in _ENDS_OBJECT or lower.endswith(("'m", "'ve", "'ll", "'re")) or lower in ("it's", "that's"):
            break
        if lower in _LINKS:
            parts.append([])
        parts[-1].append(word)
    kept: list[str] = []
    for part in parts:
        if not _is_meaningful(part) or len(kept) + len(part) > _MOST_OBJECT_WORDS or _starts_a_clause(part):
            # "Of" needs what follows it: "a copy" is not what was bought.
            if part[:1] == ["of"]:
                return None
            break
        # After a long phrase, "and" mostly brings a new verb.
        if part[0] == "and" and len(kept) > 2 and part[1].islower():
            break
        kept += part
    if all(word.lower() in _GENERIC for word in kept):
        return None
    phrase = " ".join(kept[1:] if kept and kept[0].lower() in ("a", "an", "the", "some") else kept)
    return phrase.replace('"', "").strip(",:)'") or None


def _is_meaningful(part: list[str]) -> bool:
    words = [word.lower().strip("\"',") for word in part]
    return bool(words) and words[-1] not in _EMPTY and _POINTERS.isdisjoint(words) and words[-1][-1:] != "-"


def _starts_a_clause(part: list[str]) -> bool:
    """Whether a verb follows "and" or "to"."""
    if len(part) < 2 or part[0] not in ("and", "to") or not part[1].islower():
        return False
    return part[1] not in GRAMMAR["determiners"] and (
        part[0] == "to" or len(part) > 2 or part[1].endswith("ed") or part[1] in VERB_FORMS
    )
