"""Proper names: those in the word lists, and capitalised words whose form or context shows their kind."""

import re
from itertools import pairwise

from erstwhile.extraction import name_cues as cues
from erstwhile.extraction.lexicon import FUNCTION_WORDS, GRAMMAR, NAMES, NOUNS, ORDINARY_WORDS, VERB_FORMS
from erstwhile.extraction.morphology import is_common, is_past, is_third_person
from erstwhile.extraction.tokens import EntitySpan, Word, split_words
from erstwhile.types.episodes import EntityKind

_MAX_LISTED_WORDS = 3
_MAX_NAME_WORDS = 6
_CONTEXT_CHARACTERS = 40
_NAME_PARTICLES = frozenset({"of", "the", "de", "van", "von", "der", "den", "da", "del"})
_CONTRACTIONS = ("'m", "'ve", "'ll", "'d", "'re", "'t")
# Technical writing capitalises many terms that are not names.
_TECHNICAL = frozenset(name for name, known in NAMES.items() if known.kind == "technology" and not known.ambiguous)
_NEVER_IN_NAMES = FUNCTION_WORDS | GRAMMAR["calendar"]
_SHARED_WITH_PEOPLE: dict[str, EntityKind] = {
    **dict.fromkeys(NOUNS["person_or_language"], "language"),
    **dict.fromkeys(NOUNS["person_or_technology"], "technology"),
    **dict.fromkeys(NOUNS["person_or_place"], "place"),
}
_PRODUCT = re.compile(r"[A-Z][a-z]{2,}(?:DB|JS|SQL|MQ|CI|OS|AI|ML|Kit|Hub)")
# The plural of an abbreviation, or an adjective such as "Linux-only".
_NOT_A_NAME = re.compile(r"[A-Z]{2,}e?s|\w+-[a-z]{3,}")
_QUOTED_TITLE = re.compile(r"(?<!\w)([\"'“])([A-Z][a-z]+(?:(?: [a-z]{1,4}){0,2} [A-Z][a-z]+){0,3})[\"'”](?!\w)")
_CONFERENCE = re.compile(r"[A-Z]\w*[a-z](?:Conf?|Fest)")
# Three capitals, or more that can't be read as a word.
_INITIALS = re.compile(r"[A-Z]{3}|[A-Z]?[^\WAEIOUY\d]{3}[A-Z]?")
_LOWER_CASE_WORD = re.compile(r"\b[a-z]+ \(?$")
_FIRST_WORDS = frozenset(name.partition(" ")[0] for name in NAMES)
_LIBRARY = re.compile(r"lib(?!er|ra|ya|id|el|s$|dir)[a-z][a-zA-Z0-9-]{1,20}")


def find_names(text: str, words: list[Word], in_code: bool) -> list[EntitySpan]:
    """`in_code` means that the text is about source code, where capitals are weaker evidence of a name."""
    about_pets = bool(cues.PET.search(text))
    technical = in_code or any(word.folded in _TECHNICAL for word in words)
    names: list[EntitySpan] = []
    # The words of the names that context showed to be a person's or a pet's. They keep that kind in this text.
    introduced: dict[str, EntityKind] = {}
    index = 0
    while index < len(words):
        if not _may_start_a_name(words[index]):
            index += 1
            continue
        first = words[index]
        length, kind = _name_at(text, words, index, in_code, technical)
        if length <= 1 and first.text in introduced and not _kind_as_thing(text, first):
            length, kind = 1, introduced[first.text]
        if kind:
            start, before = first.start, _before(text, first.start)
            if about_pets and kind in ("person", "other") and cues.PET_NAME.search(before):
                kind = introduced[first.text] = "other"
            elif kind == "person":
                introduced |= {word.text: kind for word in words[index : index + length] if not is_common(word.folded)}
                if length == 1 and (title := cues.TITLE.search(before)):
                    start -= len(title[0])
            names.append(EntitySpan(start, words[index + length - 1].end, kind))
        index += length if kind else 1
    return names


def kind_of_name(name: str) -> EntityKind:
    """The kind of a name that stands alone, such as the title of a page."""
    words = split_words(name)
    if known := NAMES.get(_key(words)):
        return "other" if known.ambiguous or _key(words) in _SHARED_WITH_PEOPLE else known.kind
    if len(words) < 2 or _run_length(words, 0) < len(words):
        return "person" if len(words) == 2 and words[0].folded in NOUNS["titles"] else "other"
    return _kind_by_head(words) or ("person" if _is_full_name(words) else "other")


def _name_at(text: str, words: list[Word], index: int, in_code: bool, technical: bool) -> tuple[int, EntityKind | None]:
    """The number of words in the name that starts at `index`, and its kind."""
    first = words[index]
    known, length = _known_length(words, index), _run_length(words, index)
    if first.capitalised and known <= 1 and cues.introduces_a_person(_before(text, first.start), first.folded):
        run = words[index : index + length]
        if length < 2 or not _kind_by_head(run):
            return (length if length > 1 and _has_surname(run) else 1), "person"
    if not technical and (quoted := _quoted_title_length(text, words, index)) > known:
        return quoted, "other"
    if length > known:
        run, following = words[index : index + length], words[index + length : index + length + 2]
        if kind := _run_kind(text, run, in_code, known) or (
            None if known else _kind_by_form(text, run, following, in_code, technical)
        ):
            return length, kind
    if known:
        return known, _known_kind(text, words[index : index + known], in_code)
    return 1, "technology" if _LIBRARY.fullmatch(first.text) or (technical and _is_acronym(text, first)) else None


def _quoted_title_length(text: str, words: list[Word], index: int) -> int:
    """The number of words in a title in quotes, such as "Gone with the Wind", or 0."""
    title = _QUOTED_TITLE.match(text, words[index].start - 1) if words[index].start else None
    if not title or (" " not in title[2] and words[index].folded in ORDINARY_WORDS):
        return 0
    return sum(word.end <= title.end() for word in words[index : index + 2 * _MAX_NAME_WORDS])


def _is_acronym(text: str, word: Word) -> bool:
    """Whether unlisted capitals name a technology, as in "the XKB extension", and are not just emphasised."""
    if not (2 < len(word.text) < 8 and word.text.isupper()) or is_common(word.folded):
        return False
    if word.folded in GRAMMAR["abbreviations"] or word.folded in GRAMMAR["keywords"]:
        return False
    is_initials = bool(_INITIALS.fullmatch(word.text) and _LOWER_CASE_WORD.search(_before(text, word.start)))
    return is_initials or bool(cues.TOOL_NOUN.match(text, word.end))


def _may_start_a_name(word: Word) -> bool:
    if word.folded in _FIRST_WORDS or word.text.startswith("lib"):
        return True
    return word.text[0].isupper() and word.folded not in _NEVER_IN_NAMES and not word.folded.endswith(_CONTRACTIONS)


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
    if not word.capitalised or word.folded in _NEVER_IN_NAMES or word.folded.endswith(_CONTRACTIONS):
        return False
    return not _NOT_A_NAME.fullmatch(word.text)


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


def _kind_as_thing(text: str, word: Word) -> EntityKind | None:
    """The other kind of a name that people have too, if the context shows that it isn't a person's."""
    kind = _SHARED_WITH_PEOPLE.get(word.folded)
    return kind if kind and cues.shows_a_thing(kind, _before(text, word.start), text, word.end) else None


def _known_kind(text: str, name: list[Word], in_code: bool) -> EntityKind | None:
    first, known = name[0], NAMES[_key(name)]
    before = _before(text, first.start)
    if len(name) == 1 and first.folded in _SHARED_WITH_PEOPLE:
        if kind := _kind_as_thing(text, first):
            return kind
        if cues.shows_a_person(before, text, first.end):
            return "person"
    if known.kind == "place" and known.ambiguous and in_code:
        return None
    if not known.ambiguous:
        # "St. Mary" is a church, a school or a town.
        return None if known.kind == "person" and before.endswith(("St. ", "St ")) else known.kind
    if first.folded == "rest":
        return known.kind if first.text == "REST" and not before.isupper() else None
    if len(first.text) == 1:
        is_language = cues.TOOL_PREPOSITION.search(before) or before.endswith("ANSI ")
        return known.kind if first.text.isupper() and is_language else None
    if not first.starts_sentence and (first.capitalised or (in_code and first.text.isupper())):
        return known.kind
    if known.kind == "person":
        return "person" if cues.shows_a_person(before, text, first.end) else None
    is_subject = first.capitalised and text.startswith((" is ", " has ", " was ", " uses ", " depends "), first.end)
    is_tool = bool(is_subject or cues.USED.search(before) or cues.TOOL_NOUN.match(text, first.end))
    is_tool = is_tool or (in_code and bool(cues.TOOL_PREPOSITION.search(before)) and first.folded not in VERB_FORMS)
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
            is_given_name = known == 1 and first.folded in _SHARED_WITH_PEOPLE and _is_full_name(run)
            is_given_name = is_given_name or _known_kind(text, run[:known], in_code) == "person"
            return "person" if (is_given_name and _has_surname(run)) or _is_full_name(run) else None
        if _includes_a_listed_name(run):
            return None
    elif first.folded in NOUNS["holiday"] or _CONFERENCE.fullmatch(first.text):
        return "event"
    elif _PRODUCT.fullmatch(first.text):
        return "technology"
    return _kind_by_context(text, run, in_code)


def _includes_a_listed_name(run: list[Word]) -> bool:
    """Whether a later word is a name of its own, as in "Upgrade Redis". A surname may be one: "Imogen Jenkins"."""
    listed = [word.folded for word in run[1:] if word.folded in NAMES]
    if all(name in _SHARED_WITH_PEOPLE or NAMES[name].kind == "person" for name in listed):
        return bool(listed) and run[0].starts_sentence and is_common(run[0].folded)
    return True


def _has_surname(run: list[Word]) -> bool:
    surnames = [word for word in run[1:] if word.text not in _NAME_PARTICLES]
    return len(surnames) <= 2 and run[1].text != "of" and not any(word.folded in ORDINARY_WORDS for word in surnames)


def _is_full_name(run: list[Word]) -> bool:
    """Whether the words have the form of a given name and a surname."""
    if len(run) < 2 or not _has_surname(run) or not all(_has_the_form_of_a_name(word) for word in run):
        return False
    known = NAMES.get(run[0].folded)
    if known and known.kind == "person" and not known.ambiguous:
        return True
    is_given_name = known.kind == "person" if known else not is_common(run[0].folded)
    return (is_given_name or run[0].folded in _SHARED_WITH_PEOPLE) and not is_common(run[-1].folded)


def _has_the_form_of_a_name(word: Word) -> bool:
    known = NAMES.get(word.folded)
    if known and known.kind != "person" and word.folded not in _SHARED_WITH_PEOPLE:
        return False
    letters = re.sub(r"^Ma?c(?=[A-Z])|[-']", " ", word.text)
    return word.text in _NAME_PARTICLES or (letters.istitle() and letters.replace(" ", "").isalpha())


def _kind_by_form(
    text: str, run: list[Word], following: list[Word], in_code: bool, technical: bool
) -> EntityKind | None:
    """The kind of capitalised words that no cue explains, if they are a name at all."""
    first = run[0]
    if _includes_a_listed_name(run) or _all_ordinary(run):
        return None
    verb = following[0].folded if following and following[0].joined else ""
    is_subject = is_past(verb) or is_third_person(verb) or verb in ("is", "was", "has", "will")
    in_prose = not first.starts_sentence and not _in_heading(text, first.start)
    if _is_full_name(run):
        is_credited = _before(text, first.start).endswith("by ")
        return "person" if is_subject or in_prose or is_credited or not technical else None
    if len(run) > 1:
        if is_subject and len(run) == 2 and not is_common(first.folded) and _has_surname(run) and not technical:
            return "person" if cues.HUMAN_ACT.match(text, run[-1].end) else "other"
        return "other" if in_prose and not technical else None
    is_owner = text.startswith("'s ", first.end)
    if is_common(first.folded) or len(first.text) < 3 or not (in_prose or ((is_subject or is_owner) and not in_code)):
        return None
    if first.folded in _SHARED_WITH_PEOPLE:
        return _kind_as_thing(text, first) or "person"
    if cues.HUMAN_ACT.match(text, first.end) and _has_the_form_of_a_name(first):
        return "person"
    before = _before(text, first.start)
    # People and programs both do things, so the kind is left to the other mentions of the name.
    if is_past(verb) and _has_the_form_of_a_name(first) and not in_code:
        return "other"
    if technical:
        if before.endswith(" by "):
            return "person" if _has_the_form_of_a_name(first) and not is_subject else None
        is_tool = is_subject or cues.TOOL_PREPOSITION.search(before) or not first.text.istitle()
        return "technology" if is_tool else None
    if not in_prose:
        return "other" if _has_the_form_of_a_name(first) else None
    return "place" if cues.shows_a_thing("place", before, text, first.end) else "other"


def _all_ordinary(run: list[Word]) -> bool:
    return all(word.folded in ORDINARY_WORDS or word.text in _NAME_PARTICLES for word in run)


def _kind_by_head(run: list[Word]) -> EntityKind | None:
    before_of = (word for word, following in pairwise(run) if following.text == "of")
    head = run[0] if run[0].folded in ("lake", "mount") else next(before_of, run[-1])
    if head.folded in NOUNS["place"]:
        return "place"
    if head.folded in NOUNS["organization"]:
        return "organization"
    return "event" if head.folded in NOUNS["lone_event"] or head.folded in ("cup", "summit", "parade", "expo") else None


def _kind_by_context(text: str, run: list[Word], in_code: bool) -> EntityKind | None:
    start, end = run[0].start, run[-1].end
    before = _before(text, start)
    if len(run) == 1 and (kind := _kind_as_thing(text, run[0])):
        return kind
    if cues.PERSONAL_VERB.match(text, end) and (len(run) > 1 or not is_common(run[0].folded) or before[-1:].isspace()):
        return "person"
    if cues.TOOL_VERB.match(text, end):
        return "feature" if is_common(run[0].folded) else "technology"
    if run[0].starts_sentence:
        return None
    addressed = len(run) == 1 and text[end : end + 1] in ("", "!", ",", ".", "?")
    if addressed and cues.GREETED.search(before):
        return "person"
    for cue, cued_kind in cues.KIND_CUES:
        if cue.search(before):
            return None if in_code and cued_kind not in ("person", "technology") else cued_kind
    if cues.TOOL_NOUN.match(text, end) and not (in_code and is_common(run[-1].folded)):
        return "technology"
    # ", Name!" addresses a person, unless it ends a list of names.
    ends_sentence = addressed and text[end : end + 1] != "," and before.endswith(", ")
    return "person" if ends_sentence and not in_code and before.split()[-1].islower() else None


def _in_heading(text: str, start: int) -> bool:
    """Whether most of the nearby words on this line are capitalised too."""
    line = _before(text, start).rpartition("\n")[2] + text[start : start + 2 * _CONTEXT_CHARACTERS].partition("\n")[0]
    return sum(word.islower() and word not in _NAME_PARTICLES for word in line.split()) < 2
