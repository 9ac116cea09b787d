"""A run's files, git and checkpoints, within the bounds that it and its ancestors set."""

import glob
import logging
import os
import threading
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import Field

from erstwhile.agent.definition import Agent
from erstwhile.agent.manifest import FILE_NAMES
from erstwhile.agent.run_state import LiveRun, in_thread
from erstwhile.config_files import user_config_folder, user_data_folder
from erstwhile.config_files.layers import FOLDER_FILE, HOST_FILE, folder_layers
from erstwhile.errors import ErstwhileError, InvalidError
from erstwhile.filesystem import git, search
from erstwhile.filesystem.change_log import ToolCall
from erstwhile.filesystem.checkpoints import Checkpointer
from erstwhile.filesystem.code_map import codemap
from erstwhile.filesystem.disk import SQLITE_SUFFIXES
from erstwhile.filesystem.files import Files
from erstwhile.filesystem.permissions import Denial, PathPolicy
from erstwhile.types.base import Arguments, JsonObject, Name, Nothing, Text

logger = logging.getLogger("erstwhile.agent")

Method = tuple[type[Arguments], Callable[[Any], Any]]

# Whoever can write these chooses a later run's endpoints and hooks.
_SETTINGS = (f"/{FOLDER_FILE}", f"/{HOST_FILE}")


class Read(Arguments):
    """Read a text file of the workspace."""

    path: Text


class Write(Read):
    """Create a text file, or replace one that you have read. After a conflict, read the file, then write again."""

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


def _settings_files(root: Path) -> list[Path]:
    """Where settings, and so keys, may lie. The host application's file is ours only if it has our section."""
    named = os.environ.get("ERSTWHILE_CONFIG")
    paths = [
        root / FOLDER_FILE,
        user_config_folder(),
        user_data_folder(),
        *([Path(named).expanduser()] if named else []),
    ]
    with suppress(InvalidError):
        paths += [layer.path for layer in folder_layers(root)]
    return paths


class _Parts(NamedTuple):
    bounds: PathPolicy
    files: Files
    shadow: Checkpointer


class Workbench:
    """Every method blocks, but for `track`."""

    def __init__(self, run: LiveRun) -> None:
        self._run = run
        self._parent = run.parent.workbench if run.parent else None
        self._lock = threading.Lock()
        self._parts: _Parts | None = None
        run.workbench = self

    @property
    def bounds(self) -> PathPolicy:
        return self._open().bounds

    @property
    def files(self) -> Files:
        return self._open().files

    @property
    def shadow(self) -> Checkpointer:
        return self._open().shadow

    def _open(self) -> _Parts:
        """Concurrent first calls must share one record of what the run has read and changed."""
        with self._lock:
            if self._parts is None:
                host, bounds = self._run.host, self._new_bounds()
                shadow = Checkpointer(bounds, self._run.id, host.private, self._parent.shadow if self._parent else None)
                self._parts = _Parts(bounds, Files(bounds, host.config.limits.document_bytes, shadow.runs), shadow)
            return self._parts

    def _new_bounds(self) -> PathPolicy:
        host, guardrails = self._run.host, self._run.agent.manifest.guardrails
        if host.folder is None:
            raise Denial("this server was given no folder for this workspace (serving.folders)", "no_folder")
        root = host.folder.resolve()
        # An agent that could write its own code, or that of one which it may start, could give itself any right.
        code = _anchored(root, [*filter(None, [host.agents]), *_code_of(self._run.agent)])
        store = [pattern + ending for pattern in _anchored(root, host.private) for ending in SQLITE_SUFFIXES]
        # Ours come last, so that a `!` in the manifest can't lift them.
        return PathPolicy(
            root,
            [*guardrails.protected_paths, *_SETTINGS, *code],
            [*guardrails.hidden_paths, *store, *_anchored(root, [*host.config.files, *_settings_files(root)])],
            guardrails.exposed_paths,
            self._parent.bounds if self._parent else None,
        )

    @property
    def _is_tracking(self) -> bool:
        if self._parts:
            return self._parts.shadow.is_tracking
        return self._parent is not None and self._parent._is_tracking

    async def track(self, call: Callable[[JsonObject], Awaitable[Any]], arguments: JsonObject) -> Any:
        """Calls a tool, and attributes to this run what changes on disk meanwhile."""
        if not self._is_tracking:
            return await call(arguments)
        shadow = self.shadow
        tracked = ToolCall(shadow.runs)
        try:
            await in_thread(partial(shadow.begin_call, tracked))
            return await call(arguments)
        finally:
            try:
                await in_thread(partial(shadow.end_call, tracked))
            except ErstwhileError as error:
                # The tool has run, so its result stands. A rollback will leave its changes alone.
                logger.warning("The changes of a tool call could not be recorded: %s", error)
            finally:
                tracked.has_ended = True

    def write_for_model(self, args: Write) -> JsonObject:
        return self.files.write(args.path, args.content, must_have_read=True)

    def restore(self, args: Restore) -> JsonObject:
        result = self.shadow.restore(args.id, args.path)
        self.files.forget_reads([*result["restored"], *result["removed"]])
        return result

    def checkpoint(self, args: Label) -> str:
        return self.shadow.checkpoint(args.label)

    def tools(self) -> dict[str, Method]:
        """The methods that a model may call."""
        chosen = {name: method for name, method in self.methods().items() if name.startswith(("files", "git"))}
        return chosen | {"files.write": (Write, self.write_for_model)}

    def methods(self) -> dict[str, Method]:
        return {
            "files.read": (Read, lambda args: self.files.read(args.path)),
            "files.write": (Write, lambda args: self.files.write(args.path, args.content)),
            "files.search": (Search, lambda args: search.search(self.bounds, **vars(args))),
            "files.codemap": (Codemap, lambda args: codemap(self.bounds, args.path)),
            "git.status": (Status, lambda _: git.status(self.bounds)),
            "git.diff": (Diff, lambda args: git.diff(self.bounds, args.ref)),
            "shadow_git.checkpoint": (Label, self.checkpoint),
            "shadow_git.checkpoints": (Nothing, lambda _: self.shadow.checkpoints()),
            "shadow_git.diff": (Compare, lambda args: self.shadow.diff(args.id, args.other)),
            "shadow_git.read_file": (ReadThen, lambda args: self.shadow.read_file(args.id, args.path)),
            "shadow_git.restore": (Restore, self.restore),
        }
