"""Recognising decision records, and reading their fields."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from erstwhile.extraction.tokens import page_name, without_code_blocks
from erstwhile.importers.decision_options import option_fields
from erstwhile.importers.front_matter import FrontMatter
from erstwhile.importers.statuses import decision_status
from erstwhile.importers.supersession import supersession_fields
from erstwhile.text.passages import Heading, headings

_DECISION = re.compile(r"(?:the )?decisions?(?: outcome)?|outcome|chosen (?:option|solution)|proposal|resolution")
_BACKGROUND = re.compile(
    r"context.*|problem.*|background|issue|consequences|(?:considered )?(?:options|alternatives).*"
)
_NUMBER = re.compile(r"(?i)(?:adr|dr)?[ _#-]*(\d{1,5})(?![\d-]\d*-\d\d)\b")
_FIELD = r"(?im)^[ \t>*|_-]{0,8}(?:%s)[*_]{0,2}[ \t]{0,8}[:|][*_ \t]{0,8}([^\n|]{1,300})"
_TABLE = re.compile(r"(?m)^\|(.+\|.+)\|[ \t]*\n\|[ :|-]+\n\|(.+)\|")
_DECIDERS = "deciders?|decision[ -]makers?|decided[ -]by|approved[ -]by|approvers?"
_LINK_SECTIONS = ("status", "links", "context")
# A section may be titled with the link itself, and hold only the other record.
_LINK_TITLE = re.compile(r"(?:\w+ )?(?:super[sc]ede[sd]|amend(?:s|ed))(?: in part)?(?: by)?")

_NAME_LINK = re.compile(r"\[\[([^\[\]\n]{1,200})\]\]|\[([^\[\]\n]{1,200})\]\([^()\s]{0,500}\)")
_NAME_NOTE = re.compile(r"<[^<>]{0,200}>|\([^()]{0,200}\)|\{[^{}]{0,200}\}")
_NAME_BREAK = re.compile(r"[;\n]| and | & ")
_SURNAME_FIRST = re.compile(r"([^\s,]+), ([^\s,]+(?: \w\.)*)")
_NOBODY = re.compile(r"(?i)n/?a|none|tb[acd]|unknown|list .*|\W*")

_FIXTURE_FOLDER = re.compile(r"(?i)[_.]*(?:templates?|fixtures?|test[_-]?(?:data|fixtures|resources)|snapshots)_*")
_TEST_FOLDER = re.compile(r"(?i)_*(?:tests?|e2e)_*")
_RECORDS_FOLDER = re.compile(r"(?i)adrs?|decisions?|.*decision[_-]records")
_TEMPLATE_WORDS = {"template", "skeleton", "boilerplate"}
_GENERIC_WORDS = {"adr", "madr", "dr", "architecture", "architectural", "decision", "record", "md", "new", "blank"}
_PLACEHOLDER_TITLE = re.compile(
    r"(?i)(?:adr)?[\W\d]{0,12}(?:(?:n{1,4}|x{2,4}|number)[.:] ?)?"
    r"(?:(?:short |decision )?title(?: of .*| goes here| here)?\W*|(?<=[{<\[])[^{}<>\[\]]*[}>\]]+)"
    r"|adr[ -]?(?:n{3,4}|x{3,4})\b.*"
)
_STATUS_CHOICES = re.compile(
    r"(?i)(?:proposed|draft)\W{0,3}(?:[|/,]|or\b)\W{0,3}(?:accepted|rejected|approved)\W{0,3}(?:[|/,]|or\b)"
)


class Decision(NamedTuple):
    metadata: dict[str, object]
    # As the record writes them.
    date: str | None
    authors: list[str]
    # The words from which the status was inferred, if they are not simply that status.
    status_wording: str | None


def record_number(name: str) -> int | None:
    """The number that a file's name or a title starts with."""
    match = _NUMBER.match(name.replace("_", "-"))
    return int(match[1]) if match else None


def read_decision(path: Path, front: FrontMatter, text: str) -> Decision | None:
    """The fields of a text that has the structure of a decision record. `text` follows the front matter."""
    outline = headings(text[:200_000])
    sections = _sections(text, outline, with_subsections=False)
    # The first heading is the title, unless that is in the front matter.
    first_section = next((heading.start for heading in outline[not _opens_with_section(outline) :]), 3000)
    preamble = front.as_lines() + _TABLE.sub(_table_to_fields, text[: min(first_section, 3000)])
    status_text = sections.get("status") or _field(preamble, "status")
    titles = [path.stem, front.first("title") or "", outline[0].title if outline else ""]
    number = next((number for number in map(record_number, titles) if number is not None), None)
    outcomes = [title for title in sections if _DECISION.fullmatch(title)]
    signals = [outcomes, any(map(_BACKGROUND.fullmatch, sections)), status_text, number is not None]
    # A status and a date-stamped name alone are just as likely a report.
    if not ((signals[0] and sum(map(bool, signals)) >= 3) or "decision outcome" in sections or all(signals[1:])):
        return None
    status, wording = decision_status(status_text or "")
    titled = [f"{title}: {' '.join(body.split())}" for title, body in sections.items() if _LINK_TITLE.fullmatch(title)]
    header = "\n\n".join([preamble, *titled, *(sections.get(title, "") for title in _LINK_SECTIONS)])
    links = supersession_fields(
        without_code_blocks(header), without_code_blocks(text), number, status == "partly superseded"
    )
    if status == "superseded" and "superseded_in_part_by" in links and "superseded_by" not in links:
        status = "partly superseded" if re.search(r"(?i)\bpart", status_text or "") else status
    # A proposal is the outcome only if the record has no other.
    outcome = sections[min(outcomes, key=lambda title: title == "proposal")] if outcomes else ""
    deciders = _field(preamble, _DECIDERS) or next(
        (body[:1000] for title, body in sections.items() if re.fullmatch(_DECIDERS, title)), ""
    )
    metadata = {
        "decision_id": path.stem if number is None else f"ADR-{number:04}",
        "status": status,
        **links,
        "decided_by": people([deciders]),
        **option_fields(_sections(text, outline, with_subsections=True), without_code_blocks(outcome)),
    }
    return Decision(
        {name: value for name, value in metadata.items() if value},
        _field(preamble, "(?:decision )?date") or sections.get("date", "")[:100].partition("\n")[0],
        people([_field(preamble, r"authors?|author\(s\)") or ""]),
        wording,
    )


def is_template_or_fixture(path: Path, title: str, text: str) -> bool:
    """Whether a text only shows what a record looks like. `path` starts below its repository or the named folder."""
    folders = path.parts[:-1]
    # Below a folder of records, `tests` is a subject.
    above = next((folders[:at] for at, name in enumerate(folders) if _RECORDS_FOLDER.fullmatch(name)), folders)
    if any(map(_FIXTURE_FOLDER.fullmatch, folders)) or any(map(_TEST_FOLDER.fullmatch, above)):
        return True
    words = [word for word in re.findall(r"[^\W\d_]+", path.stem.lower()) if not re.fullmatch("n+|x+|y+m+d+", word)]
    subject = [word for word in words if word not in _GENERIC_WORDS]
    # "0012-email-template" and "use-a-template-engine" are decisions about templates.
    is_named_template = not _TEMPLATE_WORDS.isdisjoint(subject) and (
        len(subject) == 1 or (not record_number(path.stem) and (subject[0] in _TEMPLATE_WORDS or len(subject) == 2))
    )
    # An author may leave the list of statuses in a real record, which then has a number.
    has_choices = not record_number(path.stem) and _STATUS_CHOICES.search(without_code_blocks(text[:3000]))
    return is_named_template or bool(has_choices or _PLACEHOLDER_TITLE.fullmatch(title[:200]))


def people(values: Iterable[str]) -> list[str]:
    """The names in fields such as "Ann Lee <ann@example.com>, [[Ben]] and @cy"."""
    text = _NAME_LINK.sub(lambda link: link[2] or page_name(link[1]), "\n".join(values))
    text = _NAME_NOTE.sub("", text)
    parts = [part.strip() for part in _NAME_BREAK.split(text) if part.strip()]
    inverted = [name for part in parts if (name := _SURNAME_FIRST.fullmatch(part))]
    # "Mira, Theo" is two people. Only a list such as "Lee, Ann; Roy, Ben" shows that surnames come first.
    if len(inverted) == len(parts) > 1 and re.search(r"[;\n]", text.strip()):
        parts = [f"{name[2]} {name[1]}" for name in inverted]
    names = (name.strip(" \t[]\"'*_@-").removeprefix("and ") for part in parts for name in part.split(","))
    return list(dict.fromkeys(name for name in names if len(name) <= 100 and not _NOBODY.fullmatch(name)))


def _opens_with_section(outline: Sequence[Heading]) -> bool:
    return len(outline) > 1 and outline[0].level >= outline[1].level > 1


def _sections(text: str, outline: Sequence[Heading], *, with_subsections: bool) -> dict[str, str]:
    ends: dict[int, int] = {}
    unfinished: list[Heading] = []
    for heading in outline:
        while unfinished and not (with_subsections and unfinished[-1].level < heading.level):
            ends[unfinished.pop().start] = heading.start
        unfinished.append(heading)
    return {
        heading.title.strip("*_: ").lower(): text[heading.end : ends.get(heading.start)].strip() for heading in outline
    }


def _table_to_fields(table: re.Match[str]) -> str:
    """Rewrites a table whose header row names the fields as `name: value` lines."""
    names, values = (row.split("|") for row in table.groups())
    names_fields = "status" in table[1].lower() and (len(names) > 2 or "date" in table[1].lower())
    return (
        "\n".join(f"{name.strip()}: {value}" for name, value in zip(names, values, strict=False))
        if names_fields
        else table[0]
    )


def _field(text: str, names: str) -> str | None:
    match = re.search(_FIELD % names, text)
    return match[1].strip() if match else None
