"""Finding the people that a question names, by full name, first name, surname or handle."""

import re
from collections.abc import Iterable
from functools import lru_cache

from erstwhile.extraction.lexicon import entity_key
from erstwhile.search.entities.resolver import resolver_of_call
from erstwhile.search.questions.wording import Word, Wording
from erstwhile.store import Transaction
from erstwhile.text.terms import STOP_WORDS, fold

_MAX_NAME_WORDS = 6
_PART = re.compile(r"[^\W_]+")
_ADDRESS = re.compile(r"(?<=\w)@\S*|<[^<>]*>|\[bot\]")
_TITLES = frozenset({"dr", "mr", "mrs", "ms", "prof"})
_BEFORE_ACTOR = frozenset({"did", "has", "had", "have", "by", "from", "is", "was"})
_AFTER_ACTOR = ("commit", "change", "activity", "speech", "message", "tracked", "latest", "first")


def find_people(
    tx: Transaction, wording: Wording, names: Iterable[str], *, as_object: bool = False
) -> tuple[Wording, list[str]]:
    """Those of the names that the question uses for someone who acts, and its wording with them marked.

    With `as_object`, a name counts after a preposition too, as in "assigned to Ann".
    """
    by_form = _by_form(list(names), resolver_of_call(tx).chosen())
    people: set[str] = set()
    start = 0
    while start < len(wording.words):
        stops = range(min(start + _MAX_NAME_WORDS, len(wording.words)), start, -1)
        spans = ((stop, by_form.get(_joined(word.key for word in wording.words[start:stop]))) for stop in stops)
        stop, named = next(((stop, named) for stop, named in spans if named), (start + 1, None))
        title = wording.at(start - 1).key in _TITLES
        if named and _is_person(wording, start - title, stop, as_object):
            people |= named
            wording = wording.with_role(range(start - title, stop), "person")
        start = stop
    return wording, sorted(people)


def _by_form(names: list[str], chosen: list[list[str]]) -> dict[str, set[str]]:
    """The names that each form may mean. `chosen` has the spellings of each person that a user merged or split."""
    by_form: dict[str, set[str]] = {}
    for name in names:
        for form in _forms(name):
            by_form.setdefault(form, set()).add(name)
    by_key: dict[str, set[str]] = {}
    for name in names if chosen else ():
        by_key.setdefault(entity_key(name), set()).add(name)
    exact: dict[str, set[str]] = {}
    for spellings in chosen:
        same = {name for spelling in spellings for name in by_key.get(entity_key(spelling), ())}
        for spelling in spellings:
            exact.setdefault(_joined([fold(spelling)]), set()).update(same)
            for form in _forms(spelling):
                by_form.setdefault(form, set()).update(same)
    return by_form | exact


def _joined(parts: Iterable[str]) -> str:
    return "".join(_PART.findall(" ".join(parts)))


@lru_cache(maxsize=20_000)
def _forms(name: str) -> frozenset[str]:
    """The ways to write a name, without spaces or punctuation, so that "Ann Lee" and "@ann.lee" are the same."""
    folded = fold(name)
    bare = _ADDRESS.sub("", folded)
    words = [_joined([word]) for word in bare.split()][:_MAX_NAME_WORDS]
    parts = _PART.findall(bare)[:_MAX_NAME_WORDS]
    forms = {_joined([folded]), _joined([bare]), *(part for part in [*words, *parts] if len(part) > 1)}
    if len(words) > 1:
        # With no middle name, a surname of several words, and the usual handle.
        forms |= {words[0] + words[-1], *("".join(words[index:]) for index in range(1, len(words) - 1))}
        forms |= {words[0][:1] + words[-1]} if len(words[-1]) > 3 else set()
    return frozenset(forms - _TITLES - {""})


def _is_person(wording: Wording, start: int, stop: int, as_object: bool) -> bool:
    words, before, after = wording.words[start:stop], wording.at(start - 1), wording.at(stop)
    if words[-1].is_possessive and words[-1].key not in STOP_WORDS:
        return "determiner" not in before.roles or before.key == "all"
    if any(word.roles for word in words):
        # "Will" and "May" are names only where nothing else could stand.
        return _is_name_only(words, before, after)
    if "introduces_topic" in before.roles:
        return as_object or (before.key == "of" and not wording.at(start - 2).roles.isdisjoint(_AFTER_ACTOR))
    # An unexplained neighbour may be the rest of someone else's name.
    if not before.roles or (not after.roles and after.text.istitle()):
        return False
    if before.key in ("the", "a", "an", "our", "my"):
        return False
    is_marked = len(words) > 1 or words[0].text[0] == "@" or words[0].text.istitle()
    return is_marked or before.key in _BEFORE_ACTOR or before.is_possessive or not after.roles.isdisjoint(_AFTER_ACTOR)


def _is_name_only(words: Iterable[Word], before: Word, after: Word) -> bool:
    first, *rest = words
    if rest:
        return not all(word.roles for word in [first, *rest]) or all(word.text.istitle() for word in [first, *rest])
    is_subject = before.key in ("did", "has") and not after.roles.isdisjoint(_AFTER_ACTOR)
    is_agent = before.key == "by" and first.text.istitle() and "date" not in after.roles
    return (
        (is_subject or is_agent)
        and (first.key == "will" or first.key not in STOP_WORDS)
        and "filler" not in first.roles
    )
