"""Markdown notebooks. Each section is a keyed episode, so recall finds it and an edit replaces it."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from erstwhile.log import removal, writer
from erstwhile.records.evidence import source_identity, withdraw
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

    def has_title(self, name: str) -> bool:
        return self.title.casefold() == name.strip().casefold()


def split(text: str) -> list[Section]:
    """Splits at level 1 and 2 headings. Concatenating the sections gives the original text."""
    titles, lines, fence = [""], [[""]], ""
    for line in re.split(r"(?<=\n)", text):
        if (marker := _FENCE.match(line)) and (not fence or marker[1].startswith(fence)):
            fence = "" if fence else marker[1]
        elif not fence and len(line) < 1000 and (heading := _HEADING.fullmatch(line)) and heading[1]:
            titles.append(heading[1])
            lines.append([])
        lines[-1].append(line)
    return [
        Section(title, joined)
        for title, section_lines in zip(titles, lines, strict=True)
        if (joined := "".join(section_lines)).strip()
    ]


def join(sections: Sequence[Section]) -> str:
    return "".join(section.text for section in sections)


def edit(sections: Sequence[Section], title: str | None, text: str, *, append: bool) -> list[Section]:
    """Replaces, or appends to, one section or the whole notebook."""
    if title is None:
        return split(_concatenate(join(sections), text) if append else text)
    position = next((index for index, section in enumerate(sections) if section.has_title(title)), len(sections))
    old, *after = sections[position:] or [Section(title, f"## {' '.join(title.split())}")]
    # A heading within a section would end it, so such headings become level 3.
    inner = "".join(f"###{section.text.lstrip('#')}" if section.title else section.text for section in split(text))
    updated = _concatenate(old.text if append else old.text.partition("\n")[0], inner)
    return split(_concatenate(_concatenate(join(sections[:position]), updated), join(after)))


def _concatenate(text: str, more: str) -> str:
    return f"{text.rstrip()}\n\n{more}" if text.strip() and more else text + more


def entries(tx: Transaction, scopes: Scopes, name: str | None) -> list[LogEntry]:
    selection = Selection(
        source=SOURCE,
        metadata={"notebook": name} if name else None,
        scopes=scopes.owned,
    )
    current = [
        entry
        for entry in episodes.at(tx, pagination.positions(tx, selection)).values()
        if entry.key and isinstance(entry.metadata.get("order"), int) and not entry.replaced_by
    ]
    return sorted(current, key=lambda entry: entry.metadata["order"])


def scopes_with(tx: Transaction, name: str) -> set[str | None]:
    """Those of the call's scopes that have a notebook of this name."""
    return {entry.scope for entry in entries(tx, tx.scopes, name)}


def read(tx: Transaction, scope: str | None, name: str) -> list[Section]:
    return [
        Section(str(entry.metadata.get("section", "")), entry.content) for entry in entries(tx, Scopes(scope), name)
    ]


def write(uow: UnitOfWork, scope: str | None, name: str, sections: Sequence[Section]) -> None:
    """Stores a notebook. An unchanged section keeps its episode."""
    before, seen, new_episodes = entries(uow.tx, Scopes(scope), name), Counter[str](), []
    for order, section in enumerate(sections):
        seen[section.title] += 1
        metadata = {"notebook": name, "title": name, "section": section.title, "order": order}
        key = f"notebook:{digest(name, section.title, seen[section.title])}"
        new_episodes.append(
            NewEpisode(type="document", source=SOURCE, content=section.text, key=key, metadata=metadata, scope=scope)
        )
    current_ids, keys = set(writer.remember(uow.tx, new_episodes, uow.now)), {episode.key for episode in new_episodes}
    removal.prune(uow.tx, [entry.position for entry in before if entry.id not in current_ids])
    withdraw(
        uow, evidence.from_witnesses(uow.tx, [source_identity(entry) for entry in before if entry.key not in keys])
    )
    uow.save()
