"""The inflection of English words, and whether a word is ordinary vocabulary or may be a name."""

import re
from functools import lru_cache

from erstwhile.extraction.lexicon import FUNCTION_WORDS, NOUNS, ORDINARY_WORDS, VERBS, sections

VERB_CLASSES = {section: frozenset(words) for section, words in sections("verb_classes").items()}

_VOCABULARY = sections("vocabulary")
_IRREGULAR = [entry.split("=") for entry in sections("verbs")["irregular"]]
_PAST_OF = {forms[1]: forms[0] for forms in _IRREGULAR}
_BASE_OF = {form: forms[1] for forms in _IRREGULAR for form in forms}
_PARTICIPLES = frozenset(forms[2] if len(forms) > 2 else forms[0] for forms in _IRREGULAR) | {"come", "become", "run"}
_BASE_VERBS = frozenset(_VOCABULARY["verbs"]).union(
    _PAST_OF,
    VERB_CLASSES["attitudes"],
    (word for word in VERBS["common"] if word not in _BASE_OF),
    (wording.split()[0] for wording, past in VERBS["changes"].items() if wording != past),
)
_COMMON = ORDINARY_WORDS.union(
    _BASE_VERBS,
    _BASE_OF,
    _VOCABULARY["other"],
    *(words for section, words in NOUNS.items() if not section.startswith("person_or_")),
)

# Each inflection, with the endings that it may have replaced.
_ENDINGS = (("ies", "y"), ("ied", "y"), ("s", ""), ("es", ""), ("ed", "e"), ("ed", ""), ("ing", "e"), ("ing", ""))
_DERIVED = re.compile(
    r".{3}(?:tion|sion|ment|ness|ity|ship|ism|ance|ence|ous|ful|less|[ai]ble|ive|ical|ally|i[sz]e)s?$"
)
_AFFIX = re.compile(r"^(?:un|re|non|pre|sub|mis)(?=.{4})|(?<=.{4})(?:ly|ers?|al)$")
_STRESSED_ENDING = re.compile(r"(?:^(?:un|re)?[^aeiou]*[aeiou][bdgmnpt]|mit|[^f]fer|cur|trol|bug|bed|mat|gram)$")


def _stems(word: str) -> list[str]:
    """The words of which this may be a regular inflection."""
    stems = [word.removesuffix(ending) + old for ending, old in _ENDINGS if word.endswith(ending)]
    return stems + [stem[:-1] for stem in stems if len(stem) > 3 and stem[-1] == stem[-2]]


@lru_cache(maxsize=8192)
def is_common(word: str) -> bool:
    """Whether a lower-case word is ordinary English."""
    if "-" in word:
        return all(map(is_common, word.split("-")))
    if word in _COMMON or _DERIVED.search(word) or (len(word) > 6 and word.endswith(("ing", "ed"))):
        return True
    bare = _AFFIX.sub("", word)
    return any(stem in _COMMON for stem in (*_stems(word), bare, f"{bare}e" * (bare != word)) if len(stem) > 2)


def is_verb(word: str) -> bool:
    """Whether a word is the base form of a verb, by the lists or by its ending."""
    return word in _BASE_VERBS or (len(word) > 5 and word.endswith(("ify", "ize", "alise")))


def base_form(verb: str) -> str:
    """The base form of a verb. It is exact for listed verbs, and a guess for the others."""
    if verb in _BASE_OF or verb in _BASE_VERBS:
        return _BASE_OF.get(verb, verb)
    stems = _stems(verb)
    return next((stem for stem in stems if stem in _BASE_VERBS), stems[0] if stems else verb)


def is_past(word: str) -> bool:
    if word in _BASE_OF:
        return _PAST_OF[_BASE_OF[word]] == word
    is_regular = word.endswith("ed") and (not word.endswith("eed") or word[:-1] in _BASE_VERBS)
    return is_regular and len(word) > 3 and word not in _BASE_VERBS and word.replace("-", "").isalpha()


def is_participle(word: str) -> bool:
    return word in _PARTICIPLES or (word not in _BASE_OF and is_past(word))


def is_gerund(word: str) -> bool:
    is_noun = word.endswith(("thing", "morning", "evening")) or word in _BASE_VERBS or word in FUNCTION_WORDS
    return len(word) > 4 and word.endswith("ing") and not is_noun


def is_third_person(word: str) -> bool:
    """Whether a word is a listed verb with the ending of "she runs"."""
    return word.endswith("s") and word not in _BASE_VERBS and base_form(word) in _BASE_VERBS


def past_tense(verb: str) -> str:
    """The past tense of a base form or a participle."""
    if verb in _BASE_OF:
        return _PAST_OF[_BASE_OF[verb]]
    if is_past(verb):
        return verb
    if re.search(r"[^aeiou]y$", verb):
        return f"{verb[:-1]}ied"
    return f"{verb}{verb[-1]}ed" if _STRESSED_ENDING.search(verb) else f"{verb.removesuffix('e')}ed"


def third_person(verb: str) -> str:
    if re.search(r"[^aeiou]y$", verb):
        return f"{verb[:-1]}ies"
    return "has" if verb == "have" else f"{verb}es" if verb.endswith(("s", "x", "z", "ch", "sh", "o")) else f"{verb}s"
