"""The search terms of text in other languages than English.

A passage keeps the terms of `index_terms`, so that a word always finds its exact form, and gains a stem term such as
`@de:haus` for each word. A query is too short to identify, so it is stemmed in every language of its workspace.
"""

import threading
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from itertools import pairwise

import Stemmer

from erstwhile.text.languages import (
    LATIN,
    compiled,
    is_plainly_english,
    languages_of,
    script_of,
    stop_words,
    words_by_script,
)
from erstwhile.text.terms import STOP_WORDS, UNSPACED_SCRIPTS, fold, index_terms

_STEMMED = frozenset(
    "ar ca cs da de el eo es et eu fa fi fr ga hi hr hu hy id it lt ne nl no pl pt ro ru sr st sv ta tr yi".split()  # noqa: SIM905
)
# The stemmer of a close relative removes many of the same endings.
_STEMMERS = {language: language for language in _STEMMED} | {"bg": "ru", "uk": "ru", "sk": "cs", "hr": "sr"}

_MAX_WORD_LENGTH = 60
_MAX_TERSE_WORDS = 8
_MAX_ASSUMED_LANGUAGES = 3
_MAX_QUERY_STEMS = 1000
# A longer word in a list of stop words may be a noun, such as "машина", which counts when the query has no other.
_MAX_FUNCTION_WORD_LENGTH = 4
_FUNCTION_WORD_WEIGHT, _COMMON_WORD_WEIGHT = 0.03, 0.15
_CHARACTER_WEIGHT = 0.5
_MAX_STOP_WORD_CHARACTERS = 8

_UNSPACED_RUN = rf"[{UNSPACED_SCRIPTS}]+"
# A Chinese character or a Korean syllable has a meaning by itself. A letter of another script has none.
_MEANINGFUL = r"[\p{Han}\p{Hangul}]"
_HIRAGANA = r"\p{Hiragana}"

# A stemmer is not safe to share between threads.
_local = threading.local()


def languages_to_index(text: str, expected: Sequence[str]) -> list[str]:
    """A text's languages. A few words that give no evidence are assumed to be in the workspace's `expected` ones."""
    languages = languages_of(text, expected)
    if languages or not expected:
        return languages
    words = text.lower().split(maxsplit=_MAX_TERSE_WORDS)
    is_terse = len(words) <= _MAX_TERSE_WORDS and all(word.rstrip(".,:!?").isalpha() for word in words)
    if not (is_terse and STOP_WORDS.isdisjoint(words)):
        return []
    return [language for language in expected if script_of(language) == LATIN][:_MAX_ASSUMED_LANGUAGES]


def stem_terms(text: str, languages: Collection[str]) -> list[str]:
    """The stem terms of a text's words in each of these languages, with repeats."""
    return [term for _, term in _stemmed_words(text, languages)] if languages else []


def query_stems(query: str, languages: Collection[str]) -> dict[str, str]:
    """The stem terms that a query's words have in these languages, each with its word's term from `index_terms`."""
    if not languages or (query.isascii() and is_plainly_english(query)):
        return {}
    stems: dict[str, str] = {}
    for word, stem in _stemmed_words(query, languages):
        if len(stems) < _MAX_QUERY_STEMS and (terms := index_terms(word)):
            stems.setdefault(stem, terms[0])
            # A stemmer may shorten a word that is itself the stem of its other forms.
            stems.setdefault(f"{stem.partition(':')[0]}:{fold(word)}", terms[0])
    return stems


def _stemmed_words(text: str, languages: Collection[str]) -> Iterator[tuple[str, str]]:
    words = words_by_script(text)
    stemmers = {(script_of(language), _STEMMERS[language]): language for language in languages if language in _STEMMERS}
    for (script, _), language in stemmers.items():
        for word in words.get(script, ()):
            if 1 < len(word) <= _MAX_WORD_LENGTH and (term := _stem_term(word, language)):
                yield word, term


@lru_cache(maxsize=100_000)
def _stem_term(word: str, language: str) -> str | None:
    # "Como" would share its stem with "comer".
    if script_of(language) == LATIN and len(word) <= _MAX_FUNCTION_WORD_LENGTH and fold(word) in stop_words(language):
        return None
    code = _STEMMERS[language]
    if not hasattr(_local, code):
        setattr(_local, code, Stemmer.Stemmer(code, 0))
    lowered = (word.replace("I", "ı") if code == "tr" else word).replace("İ", "i").lower()
    return f"@{code}:{fold(getattr(_local, code).stemWord(lowered))}"


def query_weights(query: str, expected: Collection[str], known: Collection[str]) -> dict[str, float]:
    """Factors below 1 for the terms of a query that say little. `known` are its terms that occur in the workspace."""
    if not (languages := languages_of(query, expected)):
        return {}
    # A few words in Ukrainian are taken for Russian.
    scripts = {script_of(language) for language in languages} - {LATIN}
    languages += [language for language in expected if script_of(language) in scripts]
    stops = [stop_words(language) for language in languages]
    weights = {
        term: _FUNCTION_WORD_WEIGHT if len(word) <= _MAX_FUNCTION_WORD_LENGTH else _COMMON_WORD_WEIGHT
        for words in words_by_script(query).values()
        for word in words
        if any(fold(word) in listed for listed in stops)
        for term in index_terms(word)
    }
    for run in compiled(_UNSPACED_RUN).findall(fold(query)):
        weights |= _unspaced_weights(run, stops, known)
    return weights


def function_words(text: str) -> set[str]:
    """The terms of a text in another language than English that say nothing about its subject."""
    return {term for term, weight in query_weights(text, (), ()).items() if weight <= _FUNCTION_WORD_WEIGHT}


def _unspaced_weights(run: str, stops: Sequence[frozenset[str]], known: Collection[str]) -> dict[str, float]:
    """The terms of such a run are its characters and their pairs, and many of the pairs span two words."""
    in_stop_word, alone = set[int](), set[int]()
    for start, character in enumerate(run):
        # Japanese writes its endings and particles in hiragana.
        if compiled(_HIRAGANA).match(character) or any(character in listed for listed in stops):
            alone.add(start)
        for end in range(start + 2, min(start + _MAX_STOP_WORD_CHARACTERS, len(run)) + 1):
            if any(run[start:end] in listed for listed in stops):
                in_stop_word.update(range(start, end))
    minor = in_stop_word | alone
    weights = {
        character: _CHARACTER_WEIGHT
        if at not in minor and compiled(_MEANINGFUL).match(character)
        else _FUNCTION_WORD_WEIGHT
        for at, character in enumerate(run)
    }
    for places in map(set, pairwise(range(len(run)))):
        pair = run[min(places) : max(places) + 1]
        # A stop word of one character is also part of many other words, as 会 is of 会议.
        if places & in_stop_word or places <= alone or (places & alone and pair not in known):
            weights[pair] = _FUNCTION_WORD_WEIGHT
    return weights
