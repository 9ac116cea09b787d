"""What an accepted decision says, in a sentence or two."""

import re
from itertools import takewhile

from erstwhile.extraction.claims import sentences
from erstwhile.extraction.layout import unwrapped
from erstwhile.extraction.tokens import GAP, strip_markup, without_code_blocks
from erstwhile.text.passages import headings
from erstwhile.text.terms import fold
from erstwhile.types import conventions
from erstwhile.types.episodes import Episode

_ACCEPTED = ("accept", "approved", "adopted", "agreed", "decided", "active", "implemented", "final", "done")
# In order of preference.
_SECTIONS = (r"(?:the )?decisions?(?: outcome)?", r"outcome|chosen (?:option|solution)|resolution", r"proposal")
_NUMBERING = re.compile(r"(?i)^(?:(?:adr|dr)[ _#-]*\d+|\d+)\W+")
_BULLET = re.compile(r"^[-*+] +")
_NUMBERED_ITEM = re.compile(r"(?m)^[ \t]*(?:\d+|[a-z])[.)] +")
_NOT_PROSE = re.compile(r"(?i)[#|!]|---|\W*(?:status|date|deciders?|authors?|tags)\W*:")
_DECIDES = re.compile(r"(?i)\b(?:will|shall|must|decided|chosen|chose|agreed|going to|we (?:are using|should|use))\b")
_REFERS_BACK = re.compile(
    r"(?:This|That|These|Those|It|They) (?:will|shall|must|is|are|was|were|has|have)\b|We \w+ (?:it|them)\b"
)
_DECLINES = re.compile(r"(?i)\b(?:against|will not|won't|not to|rejected)\b")
_EMPTY_REASON = re.compile(r"(?i),? because(?:[^.;]{0,40}\(see below\)\.?)?$")
_MAX_LENGTH = 400


def is_accepted(decision: Episode) -> bool:
    """A decision that has no status was made, and not merely proposed."""
    status = fold(conventions.first_text(decision, "status") or "")
    # Which part of an amended record still holds is unknown.
    is_amended = "part" in status or bool(decision.metadata.get("superseded_in_part_by"))
    return not is_amended and (status.startswith(_ACCEPTED) or not (status or conventions.is_retired(decision)))


def title_of(decision: Episode, text: str) -> str:
    title = conventions.first_text(decision, "title") or next((heading.title for heading in headings(text)), "")
    return "" if _NOT_PROSE.match(title) else _NUMBERING.sub("", title).strip(" .")


def outcome_of(text: str) -> str:
    """The start of the section that gives the decision, or of a text that has no sections."""
    outline = headings(text)
    for name in _SECTIONS:
        for index, heading in enumerate(outline):
            if re.fullmatch(name, fold(heading.title).strip(" :*")):
                later = (other.start for other in outline[index + 1 :] if text[heading.end : other.start].strip())
                return _opening(text[heading.end : next(later, len(text))])
    return "" if len(outline) > 1 else _opening(text[outline[0].end :] if outline else text)


def _opening(section: str) -> str:
    """The first sentence that decides something, or else the first. It takes the list that it introduces."""
    prose = strip_markup(without_code_blocks(section)).replace("`", "").replace("\\_", "_")
    # A document's paragraphs are often wrapped.
    prose = re.sub(r"(?<=[^\s|])[ \t]*\n[ \t]*(?![-*+#] |\|)(?=\S)", " ", _NUMBERED_ITEM.sub("- ", prose))
    lines = [line for line in map(str.strip, sentences(unwrapped(prose))) if line and not _NOT_PROSE.match(line)]
    deciding = (index for index, line in enumerate(lines) if _decides(line))
    # What a long record turned down would pass for its outcome.
    start = next(deciding, None)
    # "This will hold the keys" means nothing without the sentence before it.
    if start and _REFERS_BACK.match(lines[start]):
        lines[start] = f"{lines[start - 1]} {lines[start]}"
    first, *following = ([] if start is None and any(map(_DECLINES.search, lines[1:])) else lines[start:]) or [""]
    items = [_BULLET.sub("", line).rstrip(".;") for line in takewhile(_BULLET.match, following)]
    text = _BULLET.sub("", first)
    for index, item in enumerate(items if _BULLET.match(first) or not first.endswith(".") else ()):
        if len(text) + len(item) < _MAX_LENGTH and GAP not in item:
            text += f"; {item}" if index or _BULLET.match(first) else f" {item}"
    is_incomplete = GAP in text or text.endswith(":") or len(text) > _MAX_LENGTH
    return "" if is_incomplete else _EMPTY_REASON.sub("", " ".join(text.split()))


def _decides(line: str) -> bool:
    return bool(_DECIDES.search(line)) and not (_BULLET.match(line) or _DECLINES.search(line))
