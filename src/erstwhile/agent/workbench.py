"""A run's files, git and checkpoints, within the bounds that it and its ancestors set."""

import glob
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import Field

from erstwhile.agent.live import LiveRun
from erstwhile.agent.loading import Agent
from erstwhile.agent.manifest import FILE_NAMES
from erstwhile.errors import ErstwhileError, NotFoundError
from erstwhile.folder import git, searching
from erstwhile.folder.bounds import Bounds, Denial
from erstwhile.folder.codemap import codemap
from erstwhile.folder.disk import SQLITE_SUFFIXES
from erstwhile.folder.files import Files
from erstwhile.folder.shadow import Shadow
from erstwhile.model.fields import Arguments, JsonObject, Name, Nothing, Text

# Whoever can write these chooses a later run's endpoints and hooks.
_SETTINGS = ("/erstwhile.yaml", "/config/config.yaml")


class Read(Arguments):
    """Read a text file of the workspace."""

    path: Text


class Write(Read):
    """Replace or create a text file. If it has changed since you read it, you get a conflict: read it again."""

    content: str


class Search(Arguments):
    """Find the lines that hold a text in the workspace's files."""

    query: Text
    regex: bool = False
    glob: Text | None = Field(None, description="Such as *.py")
    limit: int = Field(200, ge=1, le=10_000)


class Codemap(Arguments):
    """List the workspace's files with their classes and functions."""

    path: Text | None = Field(None, description="Only this file or folder.")


class Status(Arguments):
    """Show the git branch and the changed files."""


class Diff(Arguments):
    """Show the changes to tracked files since a commit."""

    ref: Name | None = Field(None, description="Default: HEAD.")


class Label(Arguments):
    label: Name | None = None


class Compare(Arguments):
    id: Name
    other: Name | None = None


class Restore(Arguments):
    id: Name
    path: Text | None = None


class ReadThen(Read):
    id: Name


def _code_of(agent: Agent) -> list[Path]:
    """The files are named too, for an agent whose folder is the workspace itself."""
    names = [".", *FILE_NAMES, agent.manifest.entrypoint.partition(":")[0], *agent.manifest.agents.values()]
    return [agent.folder / name for name in names] if agent.folder else []


def _anchored(root: Path, paths: Iterable[Path]) -> list[str]:
    """A pattern for each of the paths that lies within the root."""
    inside = (real for path in paths if root in (real := path.resolve()).parents)
    return [f"/{glob.escape(real.relative_to(root).as_posix())}" for real in inside]


class Workbench:
    """Every method blocks."""

    def __init__(self, run: LiveRun) -> None:
        self._run = run
        self._written: list[str] = []
        # How many files had been written when each checkpoint was made.
        self._marks: dict[str, int] = {}

    @cached_property
    def bounds(self) -> Bounds:
        host = self._run.host
        if host.folder is None:
            raise Denial("this server was given no folder for this workspace (serving.folders)", "no_folder")
        root = host.folder.resolve()
        # An agent that could write its own code, or that of one which it may start, could give itself any right.
        code = [*filter(None, [host.agents]), *(path for one in self._run.ancestry() for path in _code_of(one.agent))]
        ours = [*_SETTINGS, *_anchored(root, code)]
        private = [pattern + ending for pattern in _anchored(root, host.private) for ending in SQLITE_SUFFIXES]
        bounds = Bounds(root, ours, private, ["*"])
        for rails in (manifest.guardrails for manifest in self._run.lineage):
            bounds = Bounds(root, rails.protected_paths, rails.hidden_paths, rails.exposed_paths, bounds)
        return bounds

    @cached_property
    def files(self) -> Files:
        return Files(self.bounds, self._run.host.config.limits.document_bytes)

    @cached_property
    def shadow(self) -> Shadow:
        return Shadow(self.bounds, self._run.host.private)

    def write(self, args: Write) -> JsonObject:
        written = self.files.write(args.path, args.content)
        self._written.append(written["path"])
        return written

    def checkpoint(self, args: Label) -> str:
        id = self.shadow.checkpoint(args.label)
        self._marks[id] = len(self._written)
        return id

    def restore(self, args: Restore) -> JsonObject:
        """What the run wrote and no checkpoint holds, such as an ignored file, is reported as skipped."""
        result = self.shadow.restore(args.id, args.path)
        self.files.forget_reads()
        since = set() if args.path else set(self._written[self._marks.get(args.id, 0) :])
        left = [
            path for path in since.difference(result["restored"], result["removed"]) if self._is_unknown(args.id, path)
        ]
        return result | {"skipped": sorted({*result["skipped"], *left})}

    def _is_unknown(self, id: str, path: str) -> bool:
        try:
            self.shadow.read_file(id, path)
        except ErstwhileError as error:
            return isinstance(error, NotFoundError) and (self.bounds.root / path).exists()
        return False

    def methods(self) -> dict[str, tuple[type[Arguments], Callable[[Any], Any]]]:
        return {
            "files.read": (Read, lambda args: self.files.read(args.path)),
            "files.write": (Write, self.write),
            "files.search": (Search, lambda args: searching.search(self.bounds, **vars(args))),
            "files.codemap": (Codemap, lambda args: codemap(self.bounds, args.path)),
            "git.status": (Status, lambda _: git.status(self.bounds)),
            "git.diff": (Diff, lambda args: git.diff(self.bounds, args.ref)),
            "shadow_git.checkpoint": (Label, self.checkpoint),
            "shadow_git.checkpoints": (Nothing, lambda _: self.shadow.checkpoints()),
            "shadow_git.diff": (Compare, lambda args: self.shadow.diff(args.id, args.other)),
            "shadow_git.read_file": (ReadThen, lambda args: self.shadow.read_file(args.id, args.path)),
            "shadow_git.restore": (Restore, self.restore),
        }
