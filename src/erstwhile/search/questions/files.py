"""Finding the file or folder that a question names, and the commits that changed it."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from erstwhile.search.questions.wording import Wording
from erstwhile.store import Transaction, timeline
from erstwhile.store.base import batches
from erstwhile.text.terms import fold, index_terms
from erstwhile.types.filters import Selection

_PATH = re.compile(r"[/\\]|\.[a-zA-Z]|[a-zA-Z]\.\d$")
_ABSOLUTE = re.compile(r"/|~/|[a-z]:/")
_BATCH_SIZE = 200
# How many commits are read in search of a file whose whole path is the name, once others end with that name.
_MAX_READ_FOR_EXACT = 1000
_MAX_READ = 10_000


def looks_like_path(text: str) -> bool:
    return bool(_PATH.search(text))


def file_candidate(wording: Wording) -> int | None:
    """The word that may name a file: the only path, or else the only unexplained word, as `Makefile` would be."""
    unexplained = wording.unexplained
    paths = [index for index in unexplained if looks_like_path(wording.words[index].text)]
    # "NEWS" and "ChangeLog" are listed words too.
    capitals = [index for index, word in enumerate(wording.words) if index and word.text[1:] != word.text[1:].lower()]
    found = (
        paths
        or unexplained
        or [index for index in capitals if wording.words[index].roles.isdisjoint(("person", "date"))]
    )
    return found[0] if len(found) == 1 else None


def commits_of(tx: Transaction, name: str, selection: Selection, limit: int, *, newest_first: bool) -> list[int]:
    """The selected commits that changed a file or folder. A whole path is preferred to the end of a longer one."""
    path = fold(name).replace("\\", "/").removeprefix("./").rstrip("/")
    exact: list[int] = []
    partial: list[int] = []
    for read, (position, changed) in enumerate(_changes(tx, name, selection, newest_first)):
        if path in changed:
            exact.append(position)
        elif any(_refers_to(name, path, other) for other in changed):
            partial.append(position)
        if len(exact) >= limit or (len(exact or partial) >= limit and read >= _MAX_READ_FOR_EXACT):
            break
    return (exact or partial)[:limit]


def _refers_to(name: str, path: str, changed: str) -> bool:
    if f"/{changed}".endswith(f"/{path}"):
        return True
    if _ABSOLUTE.match(path):
        return path.endswith(f"/{changed}")
    if "/" in name or "\\" in name:
        return f"/{path}/" in f"/{changed}"
    return name.isupper() and PurePosixPath(changed).stem == path


def _changes(tx: Transaction, name: str, selection: Selection, newest_first: bool) -> Iterator[tuple[int, set[str]]]:
    """The commits that are indexed under the name's rarest term, each with the paths that it changed."""
    required = index_terms(PurePosixPath(name.replace("\\", "/")).name)
    # A path is indexed under each of its ends, and a folder under its parts alone.
    counts = tx.store.frequencies(tx, sorted({*required[:1], *(term for term in index_terms(name) if "/" in term)}))
    if not required or required[0] not in counts:
        return
    positions = timeline.with_term(tx, min(counts, key=counts.__getitem__), selection, newest_first=newest_first)
    for batch in batches(positions[:_MAX_READ], _BATCH_SIZE):
        changed = timeline.files_changed(tx, batch)
        yield from ((position, {fold(path).replace("\\", "/") for path in changed[position]}) for position in batch)
