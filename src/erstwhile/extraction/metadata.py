"""Entities in the conventional fields of an episode's metadata."""

from collections.abc import Iterator, Mapping
from itertools import islice

from erstwhile.extraction.lexicon import EXTENSIONS, NAMES
from erstwhile.model.extraction import EntityKind, Mention

_MOST_VALUES = 100
_FIELDS: dict[str, EntityKind] = {
    "ticket_id": "ticket",
    "decision_id": "ticket",
    "pr_number": "ticket",
    "assignee": "person",
    "decided_by": "person",
    "triggered_by": "person",
    "last_edited_by": "person",
    "repo": "other",
    "version": "version",
    "environment": "other",
    "service": "other",
    "component": "other",
    "sprint": "event",
    "alternatives_considered": "other",
}
_NAME_FIELDS = ("name", "displayName", "login", "path", "filename")


def metadata_mentions(metadata: Mapping[str, object]) -> Iterator[Mention]:
    for field, kind in _FIELDS.items():
        for name in names_in(metadata.get(field)):
            if field == "pr_number" and name.isdecimal():
                yield Mention(f"#{name}", kind)
            elif field == "sprint" and name.isdecimal():
                yield Mention(f"Sprint {name}", kind)
            elif field == "alternatives_considered":
                known = NAMES.get(name.lower())
                yield Mention(name, known.kind if known else "technology" if " " not in name else kind)
            else:
                yield Mention(name.removeprefix("@") if kind == "person" else name, kind)


def changed_files(metadata: Mapping[str, object]) -> Iterator[Mention]:
    """The languages of the changed files, then the files."""
    paths = [path for path in names_in(metadata.get("files_changed")) if not path.isdecimal()]
    languages = (EXTENSIONS.get(path.rpartition(".")[2].lower()) for path in paths if "." in path)
    yield from (Mention(language, "language") for language in languages if language)
    yield from (Mention(path, "file") for path in paths)


def names_in(value: object) -> Iterator[str]:
    """The names in a field that holds a string, a number, an object with a name, or a list of those."""
    for item in islice(value, _MOST_VALUES) if isinstance(value, list) else [value]:
        name = next((item[key] for key in _NAME_FIELDS if item.get(key)), None) if isinstance(item, dict) else item
        if isinstance(name, str) and name.strip():
            yield name.strip()
        elif isinstance(name, int | float) and not isinstance(name, bool) and 0 <= name < 10**18:
            yield str(name)
