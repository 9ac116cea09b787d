"""Identifying the languages of a text, with CLD3 and the stop word lists of Stopwords ISO.

CLD3 alone takes half of all short English phrases for another language, so its guess needs support from a stop word
or an accent. English, and text that gives no evidence either way, has no language here.
"""

import string
import threading
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cache

import regex

from erstwhile.text.terms import STOP_WORDS, fold

LATIN = "Latin"
# The languages of the other scripts that have stemmers or stop words. The first is assumed for a short text.
_LANGUAGES_BY_SCRIPT = {
    "Arabic": ("ar", "fa", "ur"),
    "Armenian": ("hy",),
    "Bengali": ("bn",),
    "Cyrillic": ("ru", "uk", "bg", "sr"),
    "Devanagari": ("hi", "ne", "mr"),
    "Greek": ("el",),
    "Gujarati": ("gu",),
    "Han": ("zh",),
    "Hangul": ("ko",),
    "Hebrew": ("he", "yi"),
    "Hiragana": ("ja",),
    "Katakana": ("ja",),
    "Tamil": ("ta",),
    "Thai": ("th",),
}
_LATIN_LANGUAGES = (
    *("es", "de", "fr", "pt", "it", "nl", "pl", "tr", "id", "sv", "cs", "ro", "hu", "fi", "da", "no", "ca", "hr", "vi"),
    *("sk", "sl", "lt", "lv", "et", "eu", "ga", "eo", "st", "sw", "tl"),
)
_CLD3_CODES = {"af": "nl", "bs": "hr", "ms": "id", "gl": "pt", "fil": "tl", "iw": "he"}

# English words that are frequent, and are rare in those languages.
_ENGLISH = (" the ", " and ", " you ", " with ", " that ")
_MAX_CHARACTERS_PER_ENGLISH_WORD = 120
_MAX_CHARACTERS = 2000
_MIN_WORDS_TO_GUESS = 4
_MIN_PROBABILITY = 0.7
_MAX_SHARE_IN_OTHER_SCRIPTS = 1 / 3
# Points for a language in the Latin script. Each of its stop words and each word with an accent gives one.
_GUESS_POINTS = 1.5
_EXPECTED_POINTS = 0.5
_MAX_ACCENT_POINTS = 2
_MIN_POINTS = 1.5
# CLD3's guess alone doesn't rule a second language out.
_CLOSE_POINTS = _GUESS_POINTS
_PUNCTUATION = '.,;:!?¿¡()«»"“”„…*'

_WORD = "|".join(rf"(?P<{name}>\p{{{name}}}[\p{{{name}}}\p{{M}}]*)" for name in [LATIN, *_LANGUAGES_BY_SCRIPT])
_OTHER_LETTER = r"[^\P{L}\p{Latin}\p{Common}]"
_LATIN_LETTER = r"\p{Latin}"
_ACCENTED_NAME = r"\b(?![A-Za-z]+\b)\p{Lu}\p{Ll}{3,}"
_NAME_PARTICLES = r"(?<=\b\p{Lu}\p{Ll}+ )(?:de la|del?|d[aiu]|dos|van(?: de[nr]?)?|von) (?=\p{Lu})"
_WORD_BREAK = r"[\s'’]+"
# The lists have single letters, digits and signs, which say nothing about a language.
_ASCII = frozenset(string.printable)


# An identifier is not safe to share between threads.
_local = threading.local()


@cache
def compiled(pattern: str) -> regex.Pattern[str]:
    """Compiled on first use, because most English text needs none of these patterns."""
    return regex.compile(pattern)


def words_by_script(text: str) -> dict[str, list[str]]:
    """A text's words as they are written, with repeats. In a script without spaces, a word is a run of letters."""
    words = defaultdict(list)
    for match in compiled(_WORD).finditer(unicodedata.normalize("NFKC", text)):
        words[match.lastgroup or LATIN].append(match[0])
    return words


@cache
def script_of(language: str) -> str:
    return next((script for script, codes in _LANGUAGES_BY_SCRIPT.items() if language in codes), LATIN)


def languages_of(text: str, expected: Collection[str] = ()) -> list[str]:
    """The ISO 639-1 codes of a text's languages other than English: one for each script, or two in a close case.

    The `expected` languages are favoured, as when a few words could be Spanish or Portuguese.
    """
    languages = _latin_languages(text, expected)
    if not _has_other_letters(text) or not compiled(_OTHER_LETTER).search(text):
        return languages
    # A single letter is more often a symbol than a word.
    scripts = {script: words for script, words in words_by_script(text).items() if len(words) > 1 or len(words[0]) > 1}
    if "Hiragana" in scripts:
        scripts.pop("Han", None)
    languages += [_language_in_script(script, words) for script, words in scripts.items() if script != LATIN]
    return list(dict.fromkeys(languages))


def is_foreign(text: str) -> bool:
    """Whether a text is mostly in another language than English. A quoted word doesn't make it so."""
    if not _has_other_letters(text):
        return bool(_latin_languages(text, ()))
    others = len(compiled(_OTHER_LETTER).findall(text))
    if others > _MAX_SHARE_IN_OTHER_SCRIPTS * (others + len(compiled(_LATIN_LETTER).findall(text))):
        return True
    # English text often names a José or a Zürich.
    return bool(_latin_languages(compiled(_ACCENTED_NAME).sub("", text[:_MAX_CHARACTERS]), ()))


def is_plainly_english(text: str) -> bool:
    """A quick test, which spares most English texts any other."""
    count = 0
    for word in _ENGLISH:
        count += text.count(word)
        if count * _MAX_CHARACTERS_PER_ENGLISH_WORD >= len(text):
            return True
    return False


@cache
def stop_words(language: str) -> frozenset[str]:
    """A language's stop words, without case or accents. Some lists also have common nouns and verbs."""
    return frozenset(map(fold, _listed(language)))


@cache
def _listed(language: str) -> frozenset[str]:
    # Imported late, because it reads all its lists.
    from stopwordsiso import stopwords

    return frozenset(stopwords(language))


@cache
def _english_words() -> frozenset[str]:
    """The English list also has country codes, such as "de" and "la"."""
    return STOP_WORDS.union(["go", "hi", "oh", "ok", "re", "ve"], (word for word in _listed("en") if len(word) > 2))


@cache
def _foreign_stop_words() -> frozenset[str]:
    return frozenset().union(*map(_listed, _LATIN_LANGUAGES)) - STOP_WORDS - _ASCII


def _guess(words: Sequence[str]) -> tuple[str, float]:
    if not hasattr(_local, "identifier"):
        from gcld3 import NNetLanguageIdentifier

        _local.identifier = NNetLanguageIdentifier(min_num_bytes=0, max_num_bytes=_MAX_CHARACTERS)
    result = _local.identifier.FindLanguage(" ".join(words))
    return _CLD3_CODES.get(result.language, result.language), result.probability


def _language_in_script(script: str, words: Sequence[str]) -> str:
    languages = _LANGUAGES_BY_SCRIPT[script]
    if len(languages) == 1 or len(words) < _MIN_WORDS_TO_GUESS:
        return languages[0]
    guess, probability = _guess(words)
    return guess if guess in languages and probability >= _MIN_PROBABILITY else languages[0]


def _has_other_letters(text: str) -> bool:
    """Whether a text has a letter or an accent beyond ASCII. A curly quote, a dash and an emoji are neither."""
    return not text.isascii() and any(
        character.isalpha() or unicodedata.combining(character) for character in set(text) - _ASCII
    )


def _has_foreign_words(text: str) -> bool:
    """Whether a text has stop words of other languages, and not far more English ones."""
    tokens = set(text.lower().split())
    foreign = len(tokens) > 1 and len(tokens & _foreign_stop_words())
    return bool(foreign) and len(tokens & STOP_WORDS) <= 2 * foreign


def _latin_languages(text: str, expected: Collection[str]) -> list[str]:
    text = text[:_MAX_CHARACTERS]
    if is_plainly_english(text) or not (_has_other_letters(text) or _has_foreign_words(text)):
        return []
    # Code, paths, numbers and a name such as "Maria de la Cruz" belong to no language.
    text = compiled(_NAME_PARTICLES).sub("", text)
    parts = (part.strip(_PUNCTUATION) for part in compiled(_WORD_BREAK).split(unicodedata.normalize("NFC", text)))
    written = [
        part for part in parts if part.isalpha() and (part.isascii() or not compiled(_OTHER_LETTER).search(part))
    ]
    points = {language: own + _EXPECTED_POINTS * (language in expected) for language, own in _points(written).items()}
    ranked = sorted(
        (language for language in points if points[language] >= _MIN_POINTS), key=lambda code: -points[code]
    )
    return [language for language in ranked[:2] if points[language] >= points[ranked[0]] - _CLOSE_POINTS]


def _points(written: Sequence[str]) -> dict[str, float]:
    """Each language's lead over English."""
    words, english = {word.lower() for word in written}, _english_words()
    accented = {word for word in words if not word.isascii()}
    if not accented and (len(words) < 2 or _foreign_stop_words().isdisjoint(words)):
        return {}
    # A word that may be a name counts half, and so does one that is also common in English.
    names = {word.lower() for word in written[1:] if word[0].isupper()}
    weights = {
        word: 1 if word in STOP_WORDS else (0.5 if word in english else 1) * (0.5 if word in names else 1)
        for word in words - (_ASCII - STOP_WORDS)
    }
    points = {
        language: sum(map(weights.__getitem__, _listed(language).intersection(weights)))
        for language in _LATIN_LANGUAGES
    }
    points["en"] = sum(1 if word in STOP_WORDS else 0.5 for word in words & english)
    guess, probability = _guess([word.lower() for word in written])
    points[guess] = points.get(guess, 0) + _GUESS_POINTS * probability
    lead = min(sum(map(weights.__getitem__, accented)), _MAX_ACCENT_POINTS) - points["en"]
    return {language: lead + points[language] for language in _LATIN_LANGUAGES}
