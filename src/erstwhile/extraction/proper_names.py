"""Proper names: those in the word lists, and capitalised words whose form or context shows their kind."""

import re
from collections.abc import Iterator

from erstwhile.extraction.lexicon import FUNCTION_WORDS, GRAMMAR, NAMES, NOUNS, ORDINARY_WORDS
from erstwhile.extraction.tokens import EntitySpan, Word
from erstwhile.types.episodes import EntityKind

_MAX_LISTED_WORDS = 3
_MAX_NAME_WORDS = 6
_CONTEXT_CHARACTERS = 40
_NAME_PARTICLES = frozenset({"of", "the", "de", "van", "von", "da", "del"})
_CONTRACTIONS = ("'m", "'ve", "'ll", "'d", "'re", "'t")
# Technical writing capitalises many terms that are not names.
_TECHNICAL = frozenset(name for name, known in NAMES.items() if known.kind == "technology" and not known.ambiguous)
_NEVER_IN_NAMES = FUNCTION_WORDS | GRAMMAR["calendar"]


def _preceded_by(words: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{words}) $", re.IGNORECASE)


_GREETED = _preceded_by(r"(?:hi|hey|hello|dear|thanks|thank you|thx|bye|congrats|sorry|wow|yeah|cheers|cc)[,:]?")
_TITLED = _preceded_by(rf"(?:{'|'.join(sorted(NOUNS['titles']))})\.?|(?:{'|'.join(sorted(NOUNS['relations']))}),?")
_NAMED = _preceded_by(r"named|called|name is|titled|meet")
_PET = re.compile(rf"\b(?:{'|'.join(sorted(NOUNS['pets']))})\b", re.IGNORECASE)
_TOOL_CUE = _preceded_by(r"in|on|to|from|with|via|use|uses|used|using|than|over")
_CUES: list[tuple[re.Pattern[str], EntityKind]] = [
    (_TITLED, "person"),
    (
        _preceded_by(r"ask|asked|ping|tell|told|(?:talk|talked|spoke|assigned) (?:to|with)|(?:reported|found) by"),
        "person",
    ),
    (_preceded_by(r"thanks to|my name is"), "person"),
    (
        _preceded_by(r"(?:live|lives|lived|living|born|based|grew up) in|(?:trip|flew|flight|travell?ed) to|visited"),
        "place",
    ),
    (
        _preceded_by(r"(?:works?|worked|working|job|intern|internship|engineer) (?:at|for)|joined|hired by"),
        "organization",
    ),
    (
        _preceded_by(r"using|uses|installed|depends on|built with|runs on|(?:migrated?|switch|switched) (?:to|from)"),
        "technology",
    ),
    (
        _preceded_by(
            r"named|called|titled|read|reading|watched|watching|play|played|playing|book|movie|film|game|project"
        ),
        "other",
    ),
]
_PERSONAL_VERB = re.compile(
    r" (?:said|says|told|asked|thinks|lives|works (?:at|for)|manages|drinks|prefers|reports to|is allergic)\b"
)
_TOOL_VERB = re.compile(r" (?:depends on|is built (?:on|with)|is written in|is hosted on)\b")
_USED = _preceded_by(r"using|via|install|installed|written in")
_TOOL_NOUN = re.compile(r" (?:integration|sdk|api|cluster|library|framework|database|plugin|webhook)s?\b", re.I)
_PRODUCT = re.compile(r"[A-Z][a-z]{2,}(?:DB|JS|SQL|MQ|CI|OS|AI|ML|Kit|Hub)")
_FIRST_WORDS = frozenset(name.partition(" ")[0] for name in NAMES)
_LIBRARY = re.compile(r"lib(?!er|ra|ya|id|el|s$)[a-z][a-zA-Z0-9-]{1,20}")


def find_names(text: str, words: list[Word], in_code: bool) -> Iterator[EntitySpan]:
    """`in_code` means that the text is about source code, where capitals are weaker evidence of a name."""
    about_pets = bool(_PET.search(text))
    technical = in_code or any(word.folded in _TECHNICAL for word in words)
    index = 0
    while index < len(words):
        if not _may_start_a_name(words[index]):
            index += 1
            continue
        known, run = _known_length(words, index), _run_length(words, index)
        length, kind = known, None
        if run > known and (kind := _run_kind(text, words[index : index + run], in_code, known)):
            length = run
        elif run > known and not technical and _is_title(text, words[index : index + run]):
            length, kind = run, "other"
        elif known:
            kind = _known_kind(text, words[index : index + known], in_code)
        elif _LIBRARY.fullmatch(words[index].text):
            length, kind = 1, "technology"
        if kind:
            start = words[index].start
            if kind == "person" and about_pets and _NAMED.search(_before(text, start)):
                kind = "other"
            yield EntitySpan(start, words[index + length - 1].end, kind)
        index += length if kind else 1


def _may_start_a_name(word: Word) -> bool:
    return word.folded in _FIRST_WORDS or word.text[0].isupper() or word.text.startswith("lib")


def _before(text: str, start: int) -> str:
    return text[max(0, start - _CONTEXT_CHARACTERS) : start]


def _key(words: list[Word]) -> str:
    return " ".join(word.folded for word in words)


def _known_length(words: list[Word], index: int) -> int:
    """The number of words in the longest listed name that starts at `index`."""
    longest, key = 0, ""
    for length, word in enumerate(words[index : index + _MAX_LISTED_WORDS], 1):
        if length > 1 and not word.joined:
            break
        key = f"{key} {word.folded}" if key else word.folded
        longest = length if key in NAMES else longest
    return longest


def _may_be_in_name(word: Word) -> bool:
    return word.capitalised and word.folded not in _NEVER_IN_NAMES and not word.folded.endswith(_CONTRACTIONS)


def _run_length(words: list[Word], index: int) -> int:
    """The number of capitalised words in a row from `index`, including any "of the" between them."""
    first = words[index]
    if not _may_be_in_name(first) or first.folded in NOUNS["titles"]:
        return 0
    if first.starts_sentence and first.folded in ORDINARY_WORDS:
        return 0
    length = 1
    for count, word in enumerate(words[index + 1 : index + _MAX_NAME_WORDS], 2):
        if word.joined and _may_be_in_name(word):
            length = count
        elif not (word.joined and word.text in _NAME_PARTICLES) or (word.text == "the" and count == length + 1):
            break
    return length


def _known_kind(text: str, name: list[Word], in_code: bool) -> EntityKind | None:
    first, known = name[0], NAMES[_key(name)]
    if known.kind == "place" and known.ambiguous and in_code:
        return None
    if not known.ambiguous:
        # "St. Mary" is a church, a school or a town.
        return None if known.kind == "person" and text.endswith(("St. ", "St "), 0, first.start) else known.kind
    before = _before(text, first.start)
    if first.folded == "rest":
        return known.kind if first.text == "REST" and not before.isupper() else None
    if len(first.text) == 1:
        return known.kind if first.text.isupper() and (_TOOL_CUE.search(before) or before.endswith("ANSI ")) else None
    if first.capitalised and not first.starts_sentence:
        return known.kind
    if known.kind == "person":
        return "person" if _GREETED.search(before) or _PERSONAL_VERB.match(text, first.end) else None
    is_subject = first.capitalised and text.startswith((" is ", " has ", " was ", " uses ", " depends "), first.end)
    is_tool = is_subject or _USED.search(before) or _TOOL_NOUN.match(text, first.end)
    return known.kind if is_tool and known.kind != "place" else None


def _run_kind(text: str, run: list[Word], in_code: bool, known: int) -> EntityKind | None:
    """The kind of an unlisted capitalised name, whose first `known` words may be a listed name."""
    first = run[0]
    if _all_ordinary(run):
        return None
    if len(run) > 1:
        if kind := _kind_by_head(run):
            return None if in_code or (first.starts_sentence and len(run) > 3) else kind
        if known:
            has_surname = len(run) <= 3 and not any(word.folded in ORDINARY_WORDS for word in run[1:])
            leading_kind = _known_kind(text, run[:known], in_code)
            is_person = leading_kind == "person" and has_surname and not text.startswith("of", run[1].start)
            return "person" if is_person else None
        if any(word.folded in NAMES and (first.starts_sentence or NAMES[word.folded].kind != "person") for word in run):
            return None
    elif first.folded in NOUNS["holiday"]:
        return "event"
    elif _PRODUCT.fullmatch(first.text):
        return "technology"
    return _kind_by_context(text, run, in_code)


def _is_title(text: str, run: list[Word]) -> bool:
    """Whether several capitalised words of no known kind form a name, such as a book's title."""
    if len(run) < 2 or run[0].starts_sentence or run[0].folded in NAMES or run[-1].folded in NAMES:
        return False
    return not _all_ordinary(run) and not _in_heading(text, run[0].start)


def _all_ordinary(run: list[Word]) -> bool:
    return all(word.folded in ORDINARY_WORDS or word.text in _NAME_PARTICLES for word in run)


def _kind_by_head(run: list[Word]) -> EntityKind | None:
    head = run[0] if run[1].text == "of" or run[0].folded in ("lake", "mount") else run[-1]
    if head.folded in NOUNS["place"]:
        return "place"
    if head.folded in NOUNS["organization"]:
        return "organization"
    return "event" if head.folded in NOUNS["lone_event"] or head.folded in ("cup", "summit", "parade") else None


def _kind_by_context(text: str, run: list[Word], in_code: bool) -> EntityKind | None:
    start, end = run[0].start, run[-1].end
    before = _before(text, start)
    if _PERSONAL_VERB.match(text, end):
        return "person"
    if _TOOL_VERB.match(text, end):
        return "technology"
    if run[0].starts_sentence and not _TITLED.search(before):
        return None
    addressed = len(run) == 1 and text[end : end + 1] in ("", "!", ",", ".", "?")
    if addressed and _GREETED.search(before):
        return "person"
    for cue, kind in _CUES:
        if cue.search(before):
            return None if in_code and kind != "person" else kind
    if _TOOL_NOUN.match(text, end):
        return "technology"
    # ", Name!" addresses a person, unless it ends a list of names.
    ends_sentence = addressed and text[end : end + 1] != "," and before.endswith(", ")
    return "person" if ends_sentence and not in_code and before.split()[-1].islower() else None


def _in_heading(text: str, start: int) -> bool:
    """Whether most of the nearby words on this line are capitalised too."""
    line = _before(text, start).rpartition("\n")[2] + text[start : start + 2 * _CONTEXT_CHARACTERS].partition("\n")[0]
    return sum(word.islower() and word not in _NAME_PARTICLES for word in line.split()) < 2
