"""The links by which one decision record replaces another, wholly or in part."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_VERB = re.compile(
    r"(?i)\b(?:(?P<passive>super[sc]eded|replaced|amended|modified|revised|refined|updated|overridden)"
    r"[ _-](?:\(?(?:in[ _-]part|partly|partially)\)?[ _-])?by"
    r"|super[sc]edes|replaces|amends|modifies|revises|refines|updates|overrides)\b"
)
_WHOLE_VERBS = ("supers", "superc", "replace")
IN_PART = re.compile(r"(?i)\b(?:in[ _-]part|partly|partial(?:ly)?)\b")
# Between the verb and the record, these say that only some of it is meant: "supersedes the retention rules of".
_PART_OF = re.compile(r"(?i)\b(?:parts?|portions?|sections?|some|aspects?)\b|\w (?:of|in|from)(?: the)?\W*$")
_ALL_OF = re.compile(r"(?i)\b(?:all|whole|entirety|decisions?|records?)(?: \w+)? (?:of|in|from)(?: the)?\W*$")
_QUALIFIER_AFTER = re.compile(r"(?i)\W{0,4}(?:but )?(?:only )?(?:in part|partly|partial(?:ly)?|only)\b")
_THIS_RECORD = re.compile(
    r"(?i)(?:^|\b(?:status|note|update|and|but|it|this(?: (?:adr|decision|record|document|proposal|one))?))"
    r"(?:\W+(?:is|was|has|been|now|also|later|since|hereby|therefore|only|in|part|partly|partially|fully|accepted))*\W*$"
)
_DENIAL = re.compile(r"(?i)\b(?:not|never|neither|nor|may|might|could|would|will|if|until)\b(?:\W+\w+){0,3}\W*$")
_CLAUSE_END = re.compile(r"\[[^\]\n]{0,200}\]|(?P<end>[.;!?](?:\s|$)|\n)")
# A wrapped line continues its sentence. A field or a list item starts a new one.
_WRAPPED = re.compile(r"(?<=[a-z,])[ \t]{0,4}\n(?=[a-z]+ |\[|ADR)|(?<=[a-z]):[*_]{0,2}\n{1,2}[ \t]{0,4}[*-] (?=\[|ADR)")
_REFERENCE = re.compile(
    r"(?i)\[[^\[\]]{0,200}\]\((?![^)]{0,200}/(?:issues|pull)/)(?:[^)]{0,200}/)?(?:adr[_-]?)?(\d{1,5})(?!\d|-\d\d-\d\d)[^)/]*\)"
    r"|(?:\b(?:adr|decision|record)s?[ _#-]*|\[\[)(\d{1,5})\b(?!-\d\d-)"
)
_BARE_NUMBERS = re.compile(r"[^\w\n]{0,8}(\d{1,5}(?:(?:, ?| and )#?\d{1,5})*)\b(?![-/.]\d)")
_MAX_CLAUSE = 400


class Link(NamedTuple):
    number: int
    # Whether the other record is the newer one.
    is_passive: bool
    in_part: bool
    # Whether the sentence is about the record that contains it, and not about something in that record.
    is_about_record: bool


def supersession_fields(header: str, body: str, number: int | None, is_partly_superseded: bool) -> dict[str, list[str]]:
    """`header` holds the fields and sections where links are usual. Only a partial link is taken from the `body`."""
    stated = [link for link in _links(header, bare_numbers=True) if link.is_about_record or not link.is_passive]
    for link in _links(f"{header}\n\n{body}", bare_numbers=False):
        if link.is_about_record and link.in_part:
            stated.append(link)
        # "These ranges have been superseded by ADR 33" is about a part of an earlier record.
        elif link.is_passive and not link.is_about_record and number is not None and link.number > number:
            stated.append(link._replace(in_part=True))
        elif link.is_passive and link.is_about_record and is_partly_superseded:
            stated.append(link)
    names = {
        (False, False): "supersedes",
        (False, True): "supersedes_in_part",
        (True, False): "superseded_by",
        (True, True): "superseded_in_part_by",
    }
    # The first statement about a record counts, and the header comes first.
    first = {(link.number, link.is_passive): link for link in reversed(stated) if link.number != number}
    fields: dict[str, list[str]] = {}
    for link in sorted(first.values()):
        name = names[link.is_passive, link.in_part or (link.is_passive and is_partly_superseded)]
        fields.setdefault(name, []).append(f"ADR-{link.number:04}")
    return fields


def _links(text: str, *, bare_numbers: bool) -> Iterator[Link]:
    text = _WRAPPED.sub(" ", text)
    verbs = list(_VERB.finditer(text))
    for index, verb in enumerate(verbs):
        start = max(verb.start() - _MAX_CLAUSE, verbs[index - 1].end() if index else 0)
        end = min(verb.end() + _MAX_CLAUSE, verbs[index + 1].start() if index + 1 < len(verbs) else len(text))
        before, after = _clauses(text[start : verb.start()])[-1], _clauses(text[verb.end() : end])[0]
        is_about_record = bool(_THIS_RECORD.search(before[-80:].strip(" \t>*_|-")))
        # "ADR 2 was superseded by ADR 5" is about other records.
        if _DENIAL.search(before[-60:]) or (not is_about_record and _REFERENCE.search(before)):
            continue
        is_whole = verb[0].lower().startswith(_WHOLE_VERBS)
        in_part = not is_whole or bool(IN_PART.search(before[-30:] + verb[0]))
        has_numbers = bare_numbers and (is_whole or verb[0].lower().startswith("amend"))
        for other, lead, rest in _references(after, has_numbers):
            is_part_of = not verb["passive"] and bool(_PART_OF.search(lead)) and not _ALL_OF.search(lead)
            is_qualified = bool(IN_PART.search(lead) or _QUALIFIER_AFTER.match(rest))
            # "Replaced by Postgres in ADR 5" and "updates the cache, as in ADR 5" are not links.
            if (
                (is_whole and (is_about_record or not verb["passive"]))
                or (is_about_record and is_part_of)
                or _is_direct(lead)
            ):
                yield Link(other, bool(verb["passive"]), in_part or is_part_of or is_qualified, is_about_record)


def _is_direct(lead: str) -> bool:
    return not re.sub(r"(?i)\b(?:the|and|both)\b|\W|_", "", IN_PART.sub("", lead))


def _clauses(text: str) -> list[str]:
    ends = [match for match in _CLAUSE_END.finditer(text) if match["end"]]
    starts, stops = [0, *(end.end() for end in ends)], [*(end.start() for end in ends), len(text)]
    return [text[start:stop] for start, stop in zip(starts, stops, strict=True)]


def _references(clause: str, bare_numbers: bool) -> Iterator[tuple[int, str, str]]:
    """Each record's number, with the text since the previous reference and the text after it."""
    start = 0
    if bare_numbers and not _REFERENCE.match(clause.lstrip(" :*_")) and (numbers := _BARE_NUMBERS.match(clause)):
        start = numbers.end()
        yield from ((int(number), "", clause[start:]) for number in re.findall(r"\d+", numbers[1]))
    for match in _REFERENCE.finditer(clause, start):
        yield int(match[1] or match[2]), clause[start : match.start()], clause[match.end() :]
        start = match.end()
