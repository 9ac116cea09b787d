"""The words around a name that show what kind of thing it names."""

import re

from erstwhile.extraction.lexicon import NAMES, NOUNS
from erstwhile.types.episodes import EntityKind


def _preceded_by(words: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{words}) $", re.IGNORECASE)


def _any_of(section: str) -> str:
    return f"(?:{'|'.join(sorted(NOUNS[section]))})"


_KINSHIP_TITLES = ("aunt", "uncle")
_TITLES = "|".join(sorted(title.title() for title in NOUNS["titles"].difference(_KINSHIP_TITLES)))
# Only an abbreviation takes a full stop, and only an abbreviation is a title in lower case.
TITLE = re.compile(rf"\b(?:(?:{_TITLES})|(?i:mrs?|dr|prof)\.?|M[sx]\.) $")
_RELATION = _preceded_by(rf"{_any_of('relations')},?")
_OWN_RELATION = _preceded_by(
    rf"(?:my|our|his|her|their|your|\w+'s) (?:\w+ )?{_any_of('relations')}(?:,|'s name is| is)?"
)
_BUSINESS_RELATION = _preceded_by(r"(?:partner|manager|coach)(?:,| is)?")
GREETED = _preceded_by(r"(?:hi|hey|hello|dear|thanks|thank you|thx|bye|congrats|sorry|wow|yeah|cheers|cc)[,:]?")
_ADDRESSED = _preceded_by(
    r"ask|asked|ping|pinged|tell|told|met|married|hired|invited|emailed|phoned|texted|thanked|thanks to|my name is"
    r"|(?:talk|talked|spoke|chat|assigned|lunch|dinner|coffee|paired|pairing) (?:to|with)"
    r"|(?:reported|found|suggested|spotted|noticed|reviewed|approved|patch|decided) (?:by|from)"
)
PERSONAL_VERB = re.compile(
    r" (?:said|says|told|asked|thinks|lives|works (?:at|for)|manages|drinks|prefers|reports to|is allergic)\b"
)
HUMAN_ACT = re.compile(
    r"(?: (?:just|also|has|had|is|was|will|will be))? (?:join(?:ed|s|ing)?|left|quit|resigned|retired|married|graduated"
    r"|(?:re)?wrote|written|drafted|review(?:ed|s|ing)?|approved|signed|decided|agreed|chose|suggested|proposed"
    r"|mentioned|presented|emailed|phoned|replied|met|bought|visited|loves|likes|hates|wants|owns|leads|teaches|studies"
    r"|fixed|merged|flying|flew|born|moved to|starts school|sick|on (?:leave|holiday|vacation|call)|out (?:until|today)"
    r"|ate|slept|cried|laughed|woke|ill|tired|pregnant|an? (?:cold|fever|headache|baby)|(?:at|from|off) school"
    r"|(?:my|our) (?:new )?" + _any_of("relations") + r")\b"
    r"|'s (?:birthday|wedding|family|parents|idea|" + _any_of("relations") + r")\b| and I\b"
)

PET = re.compile(rf"\b{_any_of('pets')}\b", re.IGNORECASE)
PET_NAME = _preceded_by(rf"(?:named|called)(?: it| him| her)?|name is|meet|{_any_of('pets')},?")

TOOL_PREPOSITION = _preceded_by(r"in|on|to|from|with|via|use|uses|used|using|than|over")
USED = _preceded_by(r"using|via|install|installed|written in")
TOOL_VERB = re.compile(r" (?:depends on|is built (?:on|with)|is written in|is hosted on)\b")
TOOL_NOUN = re.compile(rf" {_any_of('tools')}s?\b", re.IGNORECASE)
_TOOL = _preceded_by(
    r"use|used|using|uses|installed|depends on|built with|runs on|(?:migrated?|switch|switched) (?:to|from)"
)
_PLACE = _preceded_by(
    r"(?:live|lives|lived|living|born|based|grew up) in|(?:trip|flew|fly|flying|flight|travell?ed|moved|moving) to"
    r"|(?:city|town|village|island|state) of"
)
_LOCATED = _preceded_by(r"in|near|around")

KIND_CUES: list[tuple[re.Pattern[str], EntityKind]] = [
    (_RELATION, "person"),
    (_ADDRESSED, "person"),
    (_PLACE, "place"),
    (_preceded_by("visited"), "place"),
    (
        _preceded_by(
            r"(?:works?|worked|working|job|intern|internship|engineer) (?:at|for)|joined|hired by"
            r"|(?:contract|deal|partnership) with|acquired by|vendor|supplier"
        ),
        "organization",
    ),
    (_TOOL, "technology"),
    (
        _preceded_by(
            r"named|called|titled|read|reading|watched|watching|play|played|playing|book|movie|film|game|project"
        ),
        "other",
    ),
]


def introduces_a_person(before: str, name: str) -> bool:
    """Whether a title or "my daughter" precedes the name, which outweighs whatever else the name may mean."""
    if TITLE.search(before):
        return True
    if not _OWN_RELATION.search(before):
        return False
    # "Our package manager Helm" and "our partner Stripe" are not people.
    is_thing = name in NAMES and NAMES[name].kind != "person" and bool(_BUSINESS_RELATION.search(before))
    is_shared = any(name in NOUNS[f"person_or_{kind}"] for kind in ("language", "technology", "place"))
    return (is_shared or not is_thing) and not (before.endswith(" is ") and not is_shared and name not in NAMES)


def shows_a_person(before: str, text: str, end: int) -> bool:
    """Whether a name that ends at `end` is greeted, spoken to, or does what people do."""
    is_actor = PERSONAL_VERB.match(text, end) or HUMAN_ACT.match(text, end)
    return bool(is_actor or GREETED.search(before) or _ADDRESSED.search(before) or _RELATION.search(before))


def shows_a_thing(kind: EntityKind, before: str, text: str, end: int) -> bool:
    """Whether a name that could be a person's is used as a place, a language or a technology."""
    if text.startswith("'s", end):
        return False
    if kind == "place":
        return bool(_LOCATED.search(before) or _PLACE.search(before))
    return bool(
        _TOOL.search(before) or _LOCATED.search(before) or TOOL_NOUN.match(text, end) or TOOL_VERB.match(text, end)
    )
