"""A run's files, git and checkpoints, under the path policy of the run and its ancestors."""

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
from erstwhile.types.base import Arguments, Count, JsonObject, Name, Text

logger = logging.getLogger("erstwhile.agent")

Method = tuple[type[Arguments], Callable[[Any], Any]]

# Writing these files would set a later run's endpoints and hooks.
_SETTINGS_PATTERNS = (f"/{FOLDER_FILE}", f"/{HOST_FILE}")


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


class ListCheckpoints(Arguments):
    limit: Count = 1000
    before: Name | None = None


class Compare(Arguments):
    id: Name
    other: Name | None = None


class Restore(Arguments):
    id: Name
    path: Text | None = None


class ReadAtCheckpoint(Read):
    id: Name


def _code_paths(agent: Agent) -> list[Path]:
    """The agent's code. Files are listed individually too, because the agent's folder may be the workspace."""
    names = [".", *FILE_NAMES, agent.manifest.entrypoint.partition(":")[0], *agent.manifest.agents.values()]
    return [agent.folder / name for name in names] if agent.folder else []


def _anchored_patterns(root: Path, paths: Iterable[Path]) -> list[str]:
    """An anchored pattern for each path inside the root."""
    inside = (real for path in paths if root in (real := path.resolve()).parents)
    return [f"/{glob.escape(real.relative_to(root).as_posix())}" for real in inside]


def _settings_files(root: Path) -> list[Path]:
    """Paths that may hold settings, and so keys. The host application's file counts only if it has task_memory."""
    config_file = os.environ.get("ERSTWHILE_CONFIG")
    paths = [
        root / FOLDER_FILE,
        user_config_folder(),
        user_data_folder(),
        *([Path(config_file).expanduser()] if config_file else []),
    ]
    with suppress(InvalidError):
        paths += [layer.path for layer in folder_layers(root)]
    return paths


class _Resources(NamedTuple):
    policy: PathPolicy
    files: Files
    checkpointer: Checkpointer


class RunFiles:
    """Every method except `track` blocks."""

    def __init__(self, run: LiveRun, parent: "RunFiles | None") -> None:
        self._run = run
        self._parent = parent
        self._lock = threading.Lock()
        self._resources: _Resources | None = None

    @property
    def policy(self) -> PathPolicy:
        return self._open().policy

    @property
    def files(self) -> Files:
        return self._open().files

    @property
    def checkpointer(self) -> Checkpointer:
        return self._open().checkpointer

    def _open(self) -> _Resources:
        """Concurrent first calls must share one record of what the run has read and changed."""
        with self._lock:
            if self._resources is None:
                host, policy = self._run.host, self._new_policy()
                checkpointer = Checkpointer(
                    policy, self._run.id, host.private, self._parent.checkpointer if self._parent else None
                )
                self._resources = _Resources(
                    policy, Files(policy, host.config.limits.document_bytes, checkpointer.runs), checkpointer
                )
            return self._resources

    def _new_policy(self) -> PathPolicy:
        host, guardrails = self._run.host, self._run.agent.manifest.guardrails
        if host.folder is None:
            raise Denial("this server was given no folder for this workspace (serving.folders)", "no_folder")
        root = host.folder.resolve()
        # An agent that could write its own code, or a child's, could grant itself any permission.
        code = _anchored_patterns(root, [*filter(None, [host.agents]), *_code_paths(self._run.agent)])
        store = [pattern + suffix for pattern in _anchored_patterns(root, host.private) for suffix in SQLITE_SUFFIXES]
        # The built-in patterns come last, so that a `!` in the manifest can't negate them.
        return PathPolicy(
            root,
            [*guardrails.protected_paths, *_SETTINGS_PATTERNS, *code],
            [*guardrails.hidden_paths, *store, *_anchored_patterns(root, [*host.config.files, *_settings_files(root)])],
            guardrails.exposed_paths,
            self._parent.policy if self._parent else None,
        )

    @property
    def _is_tracking(self) -> bool:
        if self._resources:
            return self._resources.checkpointer.is_tracking
        return self._parent is not None and self._parent._is_tracking

    async def track(self, call: Callable[[JsonObject], Awaitable[Any]], arguments: JsonObject) -> Any:
        """Calls a tool, and attributes to this run what changes on disk meanwhile."""
        if not self._is_tracking:
            return await call(arguments)
        checkpointer = self.checkpointer
        tracked = ToolCall(checkpointer.runs)
        try:
            await in_thread(partial(checkpointer.begin_call, tracked))
            return await call(arguments)
        finally:
            try:
                await in_thread(partial(checkpointer.end_call, tracked))
            except ErstwhileError as error:
                # The tool has run, so its result is returned. A rollback will skip its changes.
                logger.warning("The changes of a tool call could not be recorded: %s", error)
            finally:
                tracked.has_ended = True

    def saved_state(self) -> JsonObject:
        """What a resumed run needs to detect conflicts and to roll back."""
        return {"reads": self.files.save_reads(), "has_checkpoints": self._is_tracking} if self._resources else {}

    def load_state(self, state: JsonObject) -> None:
        if "reads" in state:
            self.files.load_reads(state["reads"])
        # A family of runs shares the top-level run's view of the changes.
        if state.get("has_checkpoints") and self._parent is None:
            self.checkpointer.resume()

    def write_for_model(self, args: Write) -> JsonObject:
        return self.files.write(args.path, args.content, must_have_read=True)

    def restore(self, args: Restore) -> JsonObject:
        result = self.checkpointer.restore(args.id, args.path)
        self.files.forget_reads([*result["restored"], *result["removed"]])
        return result

    def checkpoint(self, args: Label) -> str:
        return self.checkpointer.checkpoint(args.label)

    def tools(self) -> dict[str, Method]:
        """The methods that a model may call."""
        exposed = {name: method for name, method in self.methods().items() if name.startswith(("files", "git"))}
        return exposed | {"files.write": (Write, self.write_for_model)}

    def methods(self) -> dict[str, Method]:
        return {
            "files.read": (Read, lambda args: self.files.read(args.path)),
            "files.write": (Write, lambda args: self.files.write(args.path, args.content)),
            "files.search": (Search, lambda args: search.search(self.policy, **vars(args))),
            "files.codemap": (Codemap, lambda args: codemap(self.policy, args.path)),
            "git.status": (Status, lambda _: git.status(self.policy)),
            "git.diff": (Diff, lambda args: git.diff(self.policy, args.ref)),
            "shadow_git.checkpoint": (Label, self.checkpoint),
            "shadow_git.checkpoints": (
                ListCheckpoints,
                lambda args: self.checkpointer.checkpoints(args.limit, args.before),
            ),
            "shadow_git.diff": (Compare, lambda args: self.checkpointer.diff(args.id, args.other)),
            "shadow_git.read_file": (ReadAtCheckpoint, lambda args: self.checkpointer.read_file(args.id, args.path)),
            "shadow_git.restore": (Restore, self.restore),
        }
