"""What an import reports beside its counts: what it had to guess, and the fields that it ignores."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any

_MAX_IGNORED_FIELDS = 200

# Each name leads to the names that are read below it. None stands for the whole value.
_Tree = dict[str, Any]


class Notices:
    def __init__(self) -> None:
        self._texts: dict[str, None] = {}
        self._ignored: defaultdict[str, set[str]] = defaultdict(set)

    def add(self, text: str) -> None:
        self._texts[text] = None

    def texts(self) -> list[str]:
        return list(self._texts)

    def add_ignored_fields(self, format: str, record: object, read: str) -> None:
        """`read` lists what the format's reader uses: dotted paths between spaces, in which `*` is any name."""
        if len(self._ignored[format]) < _MAX_IGNORED_FIELDS:
            self._ignored[format].update(_unread(record, _tree(read), ""))

    def ignored_fields(self) -> dict[str, list[str]]:
        return {format: sorted(names) for format, names in self._ignored.items() if names}


@lru_cache(maxsize=4096)
def field_name(name: str) -> str:
    """One spelling for "Issue key", "ISSUE_KEY" and "issueKey"."""
    return "".join(filter(str.isalnum, name)).lower()


@cache
def _tree(paths: str) -> _Tree:
    root: _Tree = {}
    for path in paths.split():
        *parents, last = (field_name(name) or name for name in path.split("."))
        node = root
        for name in parents:
            node = node.setdefault(name, {})
        node[last] = None
    return root


def _unread(value: object, read: _Tree, prefix: str) -> Iterator[str]:
    for record in value if isinstance(value, list) else [value]:
        for name, item in record.items() if isinstance(record, dict) else ():
            step, label = (field_name(name), name) if field_name(name) in read else ("*", "*")
            if step not in read:
                yield from [prefix + name[:100]] if item not in (None, "", [], {}) else ()
            elif read[step]:
                yield from _unread(item, read[step], f"{prefix}{label}.")
