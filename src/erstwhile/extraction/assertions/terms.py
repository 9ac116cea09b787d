"""A clause as a list of terms, each with a key that its synonyms and inflections share."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Literal

from erstwhile.extraction.lexicon import FUNCTION_WORDS, GRAMMAR, NAMES, NOUNS, entity_key, sections
from erstwhile.extraction.morphology import base_form, is_common, is_participle, is_past, is_third_person, is_verb
from erstwhile.extraction.phrases import plain
from erstwhile.text.terms import fold, index_terms

# A rare word may be an ordinary noun or a name that has no capital.
TermKind = Literal["function", "generic", "word", "rare", "value"]

_TOKEN = re.compile(r"[$€£%]|[~.]?/[\w./~-]*\w|(?<!\w)[.#@-]{0,2}\w+(?:(?:[-./:@_'&+=<>]+|(?<=\d),(?=\d{3}))\w+)*[+#]*")
_QUANTITY = re.compile(r"v?(\d[\d,]{0,20}(?:\.\d+)*)-?([a-z]*)")
_TIME = re.compile(r"(\d\d?)(?::(\d\d))?([ap]m)?")
_AFTER_IS = re.compile(r" (?:at|on|in|now|the|our|an?|not|no|been)\b")
_UNITS = ("duration", "size", "share", "money")
_SECONDS = {"minut": 60, "hour": 3600, "day": 86_400, "week": 604_800, "fortnight": 1_209_600}
_MONTHS = {"quarter": 3, "year": 12}
# Their stems are those of other words.
_UNSTEMMED = frozenset({"production", "staging", "evening", "news", "us"})
_NOT_CLASSES = ("change_words", "opposites")
_MAX_PHRASE_WORDS = 4


@dataclass(frozen=True)
class Term:
    # In lower case, and with contractions written out.
    text: str
    key: str
    kind: TermKind
    start: int
    end: int
    # The sections of `assertion_words.txt` that list it.
    classes: frozenset[str] = frozenset()
    # Of a value: `name`, `identifier`, `number`, `time`, `weekday`, `month`, or the section of its unit.
    type: str = ""
    # As it is written, since `text` has "pr" for "PRs".
    ends_in_s: bool = False

    @property
    def head(self) -> str:
        """The first word of a phrase."""
        return self.text.partition(" ")[0]

    @property
    def is_content(self) -> bool:
        return self.kind not in ("function", "generic")


@lru_cache(maxsize=20_000)
def stem(word: str) -> str:
    if not word.isalpha() or word in _UNSTEMMED:
        return word
    is_inflected = is_past(word) or is_participle(word) or is_third_person(word)
    base = base_form(word) if is_inflected and is_verb(base_form(word)) else word
    return next(iter(index_terms(base)), word)


@cache
def _listed() -> dict[tuple[str, ...], dict[str, str]]:
    """For the stems of each listed phrase: its key in each section that lists it."""
    listed: dict[tuple[str, ...], dict[str, str]] = {}
    for section, entries in sections("assertion_words").items():
        for spellings in (entry.split("=") for entry in entries if section not in _NOT_CLASSES):
            for spelling in spellings:
                stems = tuple(map(stem, spelling.split()))
                listed.setdefault(stems, {})[section] = " ".join(map(stem, spellings[0].split()))
    return listed


def _words(clause: str) -> Iterator[tuple[str, int, int]]:
    for match in _TOKEN.finditer(clause):
        word = match[0]
        if re.fullmatch(r"[A-Z]{2,}s", word):
            parts = [word[:-1]]
        elif "'" in word or word.lower() in GRAMMAR["negations"]:
            parts = plain(word).removesuffix("'s").split()
            parts = parts if len(parts) > 1 else [word.removesuffix("'s")]
            parts += ["is"] if len(parts) == 1 and word.endswith("'s") and _AFTER_IS.match(clause, match.end()) else []
        elif re.fullmatch(r"\w+/(?:s|sec|second|min|minute|h|hr|hour|day|week|month|year)", word):
            parts = word.replace("/", " per ").split()
        else:
            # "Sign-off" is two words, and "eu-west-2" is one name.
            parts = word.split("-")
            is_compound = all(part.isalpha() and is_common(part.lower()) for part in parts) and len(parts) > 1
            parts = parts if is_compound else [word]
        yield from ((part, *match.span()) for part in parts)


def terms_of(clause: str) -> list[Term]:
    words = list(_words(clause))
    stems = [stem(fold(word)) for word, _, _ in words]
    terms, start = [], 0
    while start < len(words):
        stops = range(min(start + _MAX_PHRASE_WORDS, len(words)), start, -1)
        stop = next((stop for stop in stops if tuple(stems[start:stop]) in _listed()), start + 1)
        text = " ".join(word for word, _, _ in words[start:stop])
        listed = _listed().get(tuple(stems[start:stop]), {})
        key = listed.get("roles") or listed.get("synonyms") or " ".join(stems[start:stop])
        classes = frozenset(listed).union(_listed().get(tuple(key.split()), ()))
        begin, end = words[start][1], words[stop - 1][2]
        term = Term(fold(text), key, "word", begin, end, classes, ends_in_s=text[-1] == "s" or clause[end - 1] == "s")
        terms.append(_classified(term, text, listed, is_first=not start))
        start = stop
    return _with_hours(_with_units(terms))


def _classified(term: Term, written: str, listed: dict[str, str], *, is_first: bool) -> Term:
    text = term.text
    for section in ("weekday", "month", "numbers", "ordinals", "time"):
        if section in listed and (section != "month" or written.istitle()):
            return replace(term, key=listed[section], kind="value", type="number" if section.endswith("s") else section)
    if (time := _TIME.fullmatch(text)) and (time[2] or time[3]):
        return replace(term, key=_time_key(time[1], time[2], time[3]), kind="value", type="time")
    if quantity := _QUANTITY.fullmatch(text):
        number = replace(term, key=quantity[1].replace(",", ""), kind="value", type="number")
        return _with_unit(number, quantity[2]) or number
    is_ordinary = bool(listed) or is_common(text)
    is_capitalised = written != written.lower() and not (is_first and written.istitle() and is_ordinary)
    if listed and (text in NOUNS["titles"] or not (written.istitle() and is_capitalised and " " not in written)):
        is_function = text in FUNCTION_WORDS and "contrasts" not in listed and "synonyms" not in listed
        return replace(term, kind="function" if is_function else "generic" if "generic" in term.classes else "word")
    if text in FUNCTION_WORDS and (is_first or not is_capitalised or text == "i"):
        return replace(term, kind="function")
    if not text.isalpha():
        return replace(term, key=entity_key(text), kind="value", type="identifier")
    if is_capitalised or (text in NAMES and not NAMES[text].ambiguous):
        # A capital may only start the sentence, so the key is the one that the plain word has.
        return replace(term, key=stem(entity_key(text)), kind="value", type="name", classes=frozenset())
    return term if is_ordinary else replace(term, key=stem(entity_key(text)), kind="rare")


def _time_key(hour: str, minute: str | None, half: str | None) -> str:
    return f"{int(hour) % 12 + 12 * (half == 'pm') if half else int(hour)}:{minute or '00'}"


def _with_unit(number: Term, unit: str) -> Term | None:
    if unit in ("am", "pm") and (time := _TIME.fullmatch(number.key)):
        return replace(number, key=_time_key(time[1], time[2], unit), type="time")
    listed = _listed().get(tuple(map(stem, unit.split())), {})
    section = next((section for section in _UNITS if section in listed), None)
    if unit == "k" and number.key.isdigit():
        return replace(number, key=f"{number.key}000")
    if section is None:
        return (
            replace(number, key=number.key + unit)
            if 0 < len(unit) < 3 and unit != "x" and number.text.endswith(unit)
            else None
        )
    if (seconds := _SECONDS.get(listed[section])) and number.key.isdigit():
        return replace(number, key=f"{int(number.key) * seconds} second", type=section)
    if (months := _MONTHS.get(listed[section])) and number.key.isdigit():
        return replace(number, key=f"{int(number.key) * months} month", type=section)
    return replace(number, key=f"{number.key} {listed[section]}", type=section)


def _with_units(terms: Sequence[Term]) -> list[Term]:
    """Joins each number with its unit, and reads "every week" and "weekly" as "1 week"."""
    joined: list[Term] = []
    for term in terms:
        last = joined[-1] if joined else None
        one = replace(term, key="1", kind="value", text="")
        if last and last.type in ("number", "time") and term.text not in FUNCTION_WORDS - {"am"}:
            if not term.text.endswith("ly") and (quantity := _with_unit(replace(last, text=""), term.text)):
                joined[-1] = replace(quantity, text=f"{last.text} {term.text}", end=term.end)
                continue
        elif last and "money" in last.classes and len(last.text) == 1 and term.type == "number":
            joined[-1] = replace(_with_unit(term, last.text) or term, start=last.start)
            continue
        is_period = term.text.endswith("ly") or (last and last.text in ("every", "each", "per", "a", "an", "one"))
        if "duration" in term.classes and is_period and (period := _with_unit(one, term.text)):
            term = replace(period, text=term.text)
        elif term.text == "one":
            is_count = last is not None and last.key in ("need", "requir", "have", "to", "only", "just")
            term = replace(term, key="1", kind="value", type="number") if is_count else replace(term, kind="generic")
        if last and last.text in ("after", "before") and term.type == "number":
            # "After 8 seconds" gives a value, and no order of events.
            joined[-1] = replace(last, kind="function")
        if (
            last
            and last.text == "last"
            and ("duration" in term.classes or term.type == "weekday")
            and term.text.isalpha()
        ):
            # In "last night", it is no verb.
            joined[-1] = replace(last, kind="function", classes=frozenset())
        joined.append(term)
    return joined


def _with_hours(terms: Sequence[Term]) -> list[Term]:
    """Reads "at 7" and "7 in the evening" as times of day."""
    read, skipped = [], 0
    for index, term in enumerate(terms):
        following = " ".join(later.text for later in terms[index + 1 : index + 4])
        if skipped:
            skipped -= 1
            continue
        if term.type == "number" and term.key.isdigit() and int(term.key) < 24:
            if part := re.fullmatch(r"in the (morning|afternoon|evening)", following):
                half, skipped = "am" if part[1] == "morning" else "pm", 3
                term = replace(term, key=_time_key(term.key, None, half), type="time", end=terms[index + 3].end)
            elif _follows_at(terms, index) and following.partition(" ")[0] in ("", "on", "every", "each"):
                term = replace(term, key=_time_key(term.key, None, None), type="time")
        read.append(term)
    return read


def _follows_at(terms: Sequence[Term], index: int) -> bool:
    return index > 0 and terms[index - 1].text == "at" and all(term.key != "limit" for term in terms)
