"""When each file of a working tree was written and by whom, from one pass over the log."""

import os
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from erstwhile.filesystem.git import Git, GitError, open_repository
from erstwhile.text.times import in_offset, parse_offset

# The flags after the format keep a repository's own settings from running programs or changing the output.
_LOG = (
    *("log", "--reverse", "--date-order", "-z", "--raw", "--no-abbrev", "--format=%H%x00%P%x00%ad%x00%an"),
    *("--date=raw", "--encoding=UTF-8", "--root", "--no-diff-merges", "--no-relative", "--no-follow", "--no-ext-diff"),
    *("--no-textconv", "--no-show-signature", "--no-notes", "--no-color", "--ignore-missing"),
)
_SUBMODULE_MODE = "160000"


class Commit(NamedTuple):
    time: datetime
    author: str
    # The oldest commit of a shallow clone seems to add every file, whoever wrote it and when.
    is_cut_off: bool = False


@dataclass
class FileHistory:
    """The commits that changed a file's content, oldest first. A rename alone is not a change."""

    commits: list[Commit] = field(default_factory=list)
    blob: str = ""


def _name(path: bytes) -> str:
    # On macOS, git and the file system use different Unicode normal forms.
    return unicodedata.normalize("NFC", os.fsdecode(path))


class WorkingTree:
    """The files that match some pathspecs. Raises UnavailableError or NotFoundError if git can't read them."""

    def __init__(self, root: Path, pathspecs: Sequence[str]) -> None:
        self._root = root
        git, _ = open_repository(root)
        self._by_name: dict[str, FileHistory] = {}
        self._by_blob: dict[str, FileHistory] = {}
        self._deleted: dict[str, FileHistory] = {}
        self._renamed: set[str] = set()
        for commit, change in _changes(git, pathspecs):
            self._apply(commit, *change)
        self._indexed: dict[str, str] = {}
        # The files outside a sparse checkout, and the submodules that have not been cloned.
        self._not_checked_out: set[str] = set()
        for line in git.run("ls-files", "-z", "-t", "--stage").split(b"\0")[:-1]:
            fields, _, path = line.partition(b"\t")
            tag, mode, blob, _ = fields.decode().split()
            self._indexed[name := _name(path)] = blob
            if tag == "S" or (mode == _SUBMODULE_MODE and not os.path.lexists(root / name / ".git")):
                self._not_checked_out.add(name)
        options = ("--porcelain", "-z", "--untracked-files=no", "--no-renames", "--ignore-submodules=all")
        lines = git.run("status", *options, "--", *pathspecs).split(b"\0")[:-1]
        self._edited = {_name(line[3:]) for line in lines if line[1:2] != b" "}
        self._staged = {_name(line[3:]) for line in lines if line[:1] != b" "}

    def _apply(self, commit: Commit, status: str, blob: str, old: str, new: str) -> None:
        if status == "D":
            if history := self._by_name.pop(old, None):
                self._deleted[old] = history
            return
        history = self._by_name.get(old)
        # A renamed file keeps its old name too, for the edits on a branch that is merged later.
        if history is None or (status == "A" and old in self._renamed):
            restored = self._deleted.get(new)
            history = restored if restored and restored.blob == blob else FileHistory()
        if old != new:
            self._renamed.add(old)
        if status != "M":
            self._renamed.discard(new)
        self._deleted.pop(new, None)
        if history.blob != blob:
            history.commits.append(commit)
            history.blob = blob
        self._by_name[new] = self._by_blob[blob] = history

    def _relative(self, path: Path) -> str:
        return _name(os.fsencode(path.relative_to(self._root).as_posix()))

    def history(self, path: Path) -> tuple[list[Commit], bool]:
        """A file's commits, and whether the last of them has its present content."""
        name = self._relative(path)
        blob = self._indexed.get(name, "")
        # Its content finds a file whose rename is only staged, or that a subtree merge brought in.
        history = (self._by_name.get(name) or self._by_blob.get(blob)) if blob else None
        if history is None:
            return [], False
        return history.commits, name not in self._edited and (name not in self._staged or blob == history.blob)

    def is_left_out(self, path: Path) -> bool:
        """Whether a path is part of the repository although this checkout does not have it."""
        name = Path(self._relative(path))
        return any(step.as_posix() in self._not_checked_out for step in (name, *name.parents))

    def was_deleted(self, path: Path) -> bool:
        """Whether a commit deleted or renamed the file, and it has not come back."""
        name = self._relative(path)
        return name not in self._indexed and (name in self._deleted or name in self._renamed)


def _changes(git: Git, pathspecs: Sequence[str]) -> Iterator[tuple[Commit, tuple[str, str, str, str]]]:
    """Each change to a file, oldest first: its commit, then its status, new blob, old name and new name."""
    try:
        log = git.run(*_LOG, "--find-renames", "HEAD", "--", *pathspecs)
    except GitError:
        # A partial clone lacks old contents, without which only exact renames can be found.
        log = git.run(*_LOG, "--find-renames=100%", "HEAD", "--", *pathspecs)
    is_shallow = git.query("rev-parse", "--is-shallow-repository") == "true"
    fields = iter(log.split(b"\0")[:-1])
    for first in map(bytes.strip, fields):
        if not first.startswith(b":"):
            parents, date, author = next(fields), next(fields), next(fields)
            is_cut_off = is_shallow and not parents and _had_parents(git, first.decode())
            commit = Commit(_time(date), author.decode(errors="replace").strip(), is_cut_off)
            continue
        *_, blob, status = first.decode().split()
        old = _name(next(fields))
        yield commit, (status[0], blob, old, _name(next(fields)) if status[0] == "R" else old)


def _had_parents(git: Git, commit: str) -> bool:
    return b"\nparent " in git.run("cat-file", "commit", commit).partition(b"\n\n")[0]


def _time(date: bytes) -> datetime:
    """A raw date, such as "1775768400 +1000", in the author's offset."""
    seconds, _, offset = date.partition(b" ")
    try:
        moment = datetime.fromtimestamp(int(seconds), UTC)
    except (ValueError, OverflowError, OSError):
        # Git shows a damaged date as the epoch too.
        return datetime.fromtimestamp(0, UTC)
    try:
        return in_offset(moment, parse_offset(offset.decode()))
    except ValueError:
        return moment
