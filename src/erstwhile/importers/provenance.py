"""When a document was written and by whom: from what it says, from its name, from git, or from the file system."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from erstwhile.errors import NotFoundError, UnavailableError
from erstwhile.filesystem.git_history import Commit, WorkingTree
from erstwhile.filesystem.ignore_rules import repository_root
from erstwhile.importers.notices import Notices
from erstwhile.importers.suffixes import DOCUMENT_SUFFIXES
from erstwhile.text.times import DateOrder, short_time

_MAX_AUTHORS = 10


@dataclass(frozen=True)
class Provenance:
    timestamp: datetime
    author: str | None
    metadata: dict[str, object]
    # Whether git could not say when the present text was written.
    without_history: bool


@dataclass
class GitHistories:
    """The git histories that one import has read."""

    notices: Notices
    # The order of day and month that each folder's documents show, once it has been needed.
    date_orders: dict[Path, DateOrder | None] = field(default_factory=dict)
    _trees: dict[tuple[Path, str], WorkingTree | None] = field(default_factory=dict)

    def tree(self, path: Path) -> WorkingTree | None:
        """The working tree that holds an absolute path. Each repository's log is read once."""
        root = repository_root(path.parent)
        if root is None:
            return None
        # Only a file that the user names can have another suffix.
        named = "" if path.suffix.lower() in DOCUMENT_SUFFIXES else path.relative_to(root).as_posix()
        if (root, named) not in self._trees:
            by_suffix = [f":(icase)*{suffix}" for suffix in sorted(DOCUMENT_SUFFIXES)]
            try:
                self._trees[root, named] = WorkingTree(root, [f":(literal){named}"] if named else by_suffix)
            except (UnavailableError, NotFoundError) as error:
                self._trees[root, named] = None
                self.notices.add(f"The documents in {root} have no dates or authors from git: {error}")
        return self._trees[root, named]

    def commits(self, path: Path) -> tuple[list[Commit], bool]:
        """A file's commits, oldest first, and whether the last of them has its present content."""
        tree = self.tree(path)
        commits, is_committed = tree.history(path) if tree else ([], False)
        if commits and commits[0].is_cut_off:
            self.notices.add(
                f"{repository_root(path)} is a shallow clone, so its older documents lack their dates and authors; "
                "run `git fetch --unshallow` and import again."
            )
        return commits, is_committed


def provenance(
    stated_time: datetime | None,
    stated_authors: Sequence[str],
    history: tuple[list[Commit], bool],
    modified: datetime,
    *,
    is_decision: bool,
) -> Provenance:
    """A document takes its last change. A decision takes its first, because editing its status doesn't remake it."""
    commits, is_committed = history
    commit = commits[0] if commits and is_decision else commits[-1] if is_committed else None
    is_known = commit is not None and not commit.is_cut_off
    timestamp = stated_time or (commit.time if commit else modified)
    known = [commit for commit in commits if not commit.is_cut_off]
    authors = list(dict.fromkeys(stated_authors or filter(None, (commit.author for commit in reversed(known)))))
    metadata: dict[str, object] = {"authors": authors[:_MAX_AUTHORS]} if len(authors) > 1 else {}
    if known and known[0] is commits[0] and known[0].time.date() < timestamp.date():
        metadata["created_at"] = short_time(known[0].time)
    if len(commits) > 1 and commits[-1].time.date() > timestamp.date():
        metadata["updated_at"] = short_time(commits[-1].time)
    author = stated_authors[0] if stated_authors else commit.author if commit and is_known else None
    return Provenance(timestamp, author or None, metadata, not is_known)
