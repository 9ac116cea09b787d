"""Markdown notebooks. Each section is an episode, so that recall finds it, and a new text takes the old one's place."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from erstwhile.log import removal, writer
from erstwhile.records.evidence import withdraw, witness
from erstwhile.records.unit_of_work import UnitOfWork
from erstwhile.store import Transaction, episodes, evidence, pagination
from erstwhile.text.hashing import digest
from erstwhile.types.episodes import LogEntry, NewEpisode
from erstwhile.types.filters import Scopes, Selection

SOURCE = "notebook"

_HEADING = re.compile(r"#{1,2}[ \t]+(.*?)(?:[ \t]+#+)?\s*")
_FENCE = re.compile(r" {0,3}(`{3,}|~{3,})")


@dataclass(frozen=True)
class Section:
    """The text before the first heading has no title. Otherwise `text` begins with the heading's line."""

    title: str
    text: str

    @property
    def body(self) -> str:
        return (self.text.partition("\n")[2] if self.title else self.text).strip("\r\n")

    def is_called(self, name: str) -> bool:
        return self.title.casefold() == name.strip().casefold()


def split(text: str) -> list[Section]:
    """At headings of the first two levels. Joined again, the sections are the text."""
    titles, lines, fence = [""], [[""]], ""
    for line in re.split(r"(?<=\n)", text):
        if (mark := _FENCE.match(line)) and (not fence or mark[1].startswith(fence)):
            fence = "" if fence else mark[1]
        elif not fence and len(line) < 1000 and (heading := _HEADING.fullmatch(line)) and heading[1]:
            titles.append(heading[1])
            lines.append([])
        lines[-1].append(line)
    return [
        Section(title, joined) for title, own in zip(titles, lines, strict=True) if (joined := "".join(own)).strip()
    ]


def edited(sections: Sequence[Section], title: str | None, text: str, *, append: bool) -> list[Section]:
    """With a new text for the whole or for one section, or with more at the end of either."""
    if title is None:
        return split(_followed("".join(one.text for one in sections), text) if append else text)
    place = next((index for index, one in enumerate(sections) if one.is_called(title)), len(sections))
    before, (old, *after) = (
        "".join(one.text for one in sections[:place]),
        sections[place:] or [Section(title, f"## {' '.join(title.split())}")],
    )
    # A heading within a section would end it, so those go down to the third level.
    inner = "".join(f"###{one.text.lstrip('#')}" if one.title else one.text for one in split(text))
    own = _followed(old.text if append else old.text.partition("\n")[0], inner)
    return split(_followed(_followed(before, own), "".join(one.text for one in after)))


def _followed(text: str, more: str) -> str:
    return f"{text.rstrip()}\n\n{more}" if text.strip() and more else text + more


def entries(tx: Transaction, scopes: Scopes, name: str | None) -> list[LogEntry]:
    own = Selection(
        source=SOURCE,
        metadata={"notebook": name} if name else None,
        scopes=scopes.owned,
    )
    found = [
        one
        for one in episodes.at(tx, pagination.positions(tx, own)).values()
        if one.key and isinstance(one.metadata.get("order"), int) and not one.replaced_by
    ]
    return sorted(found, key=lambda one: one.metadata["order"])


def holders(tx: Transaction, name: str) -> set[str | None]:
    """Those of the call's scopes that have a notebook of this name."""
    return {entry.scope for entry in entries(tx, tx.scopes, name)}


def read(tx: Transaction, scope: str | None, name: str) -> list[Section]:
    return [Section(str(one.metadata.get("section", "")), one.content) for one in entries(tx, Scopes(scope), name)]


def write(shelf: UnitOfWork, scope: str | None, name: str, sections: Sequence[Section]) -> None:
    """A section that is as it was keeps its episode."""
    before, seen, fresh = entries(shelf.tx, Scopes(scope), name), Counter[str](), []
    for order, section in enumerate(sections):
        seen[section.title] += 1
        metadata = {"notebook": name, "title": name, "section": section.title, "order": order}
        key = f"notebook:{digest(name, section.title, seen[section.title])}"
        fresh.append(
            NewEpisode(type="document", source=SOURCE, content=section.text, key=key, metadata=metadata, scope=scope)
        )
    kept, keys = set(writer.remember(shelf.tx, fresh, shelf.now)), {one.key for one in fresh}
    removal.prune(shelf.tx, [one.position for one in before if one.id not in kept])
    withdraw(shelf, evidence.from_witnesses(shelf.tx, [witness(one) for one in before if one.key not in keys]))
    shelf.save()
