"""The project that a folder belongs to, and the store and workspace that commands, hooks and MCP use there."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from erstwhile.config_files import DEFAULT_WORKSPACE, choose_store, is_server, user_config_folder
from erstwhile.config_files.layers import Layer, find_layers, folder_layers
from erstwhile.errors import InvalidError
from erstwhile.integrations.repositories import Entry, find_repository, locked, look_up, register, save_json
from erstwhile.text.hashing import digest

_MAX_NAME_LENGTH = 60


def open_folder(named: str | None = None) -> Path:
    """The folder that a client has open. Claude Code's variable stays the same when the agent changes folder."""
    for candidate in (os.environ.get("CLAUDE_PROJECT_DIR"), named):
        if candidate and Path(candidate).is_dir():
            return Path(candidate)
    return Path.cwd()


def named_folder(name: str) -> Path:
    """A client that has no folder open leaves its placeholder unfilled."""
    if name in ("", ".") or name.startswith("${"):
        return open_folder()
    if not (folder := Path(name).expanduser()).is_dir():
        raise InvalidError(f"the project {name} is not a folder")
    return folder


class Project:
    """A repository with its worktrees and subfolders, or a folder that is in no repository."""

    def __init__(self, folder: Path) -> None:
        self.repository = find_repository(folder)
        self.root = self.repository.root if self.repository else folder.resolve()

    def workspace(self) -> str:
        """The workspace that is named after the project."""
        entry = self._register()
        name = "".join(c if c.isalnum() or c in "._-" else "-" for c in Path(entry.origin).name.removesuffix(".git"))
        # Stores hold these names, so the formula must never change.
        return f"{name[:_MAX_NAME_LENGTH].lstrip('-') or 'project'}-{digest(os.path.normcase(_key(entry)))[:8]}"

    def chosen_workspace(self) -> str | None:
        return _load_choices().get(_key(self._register()))

    def choose_workspace(self, name: str | None) -> None:
        """Sets the workspace by hand, or with None goes back to the one that is named after the project."""
        key = _key(self._register())
        with locked():
            others = {project: chosen for project, chosen in _load_choices().items() if project != key}
            save_json(_choices_path(), others | ({key: name} if name else {}))

    def is_connected_to(self, store: str) -> bool:
        return self.repository is not None and self._store_hash(store) in self._look_up().stores

    def connect_to(self, store: str) -> None:
        """From now on, commands in this repository use the project's workspace in this store."""
        if self.repository:
            register(self.repository, self._store_hash(store))

    def _register(self) -> Entry:
        if self.repository:
            # In a sandbox with a read-only home folder the project still works, but a move of it can't be tracked.
            with suppress(OSError):
                return register(self.repository)
        return self._look_up()

    def _look_up(self) -> Entry:
        return look_up(self.repository.origin if self.repository else self.root, self.repository)

    def _store_hash(self, store: str) -> str:
        if "://" in store:
            # The user and password can change while the database stays the same.
            return digest(store.partition("://")[2].rpartition("@")[2])
        path = Path(store).expanduser().resolve()
        # A store inside the repository moves with it.
        return digest(str(path.relative_to(self.root) if path.is_relative_to(self.root) else path))


def _key(entry: Entry) -> str:
    # No resolved path has a double slash, so a later project's key can't be another folder's.
    return f"{entry.origin}//{entry.generation}" if entry.generation else entry.origin


def _choices_path() -> Path:
    # Outside the project, so that a cloned repository can't choose whose memory it is shown.
    return user_config_folder() / "projects.json"


def _load_choices() -> dict[str, str]:
    try:
        choices = json.loads(_choices_path().read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except ValueError:
        choices = None
    if not (isinstance(choices, dict) and all(isinstance(name, str) for name in choices.values())):
        raise InvalidError(f"{_choices_path()} must be a JSON object of folders and their workspaces; fix or delete it")
    return choices


class Location(NamedTuple):
    store: str
    store_reason: str
    # None if a server's key determines the workspace.
    workspace: str | None
    workspace_reason: str
    is_project_workspace: bool
    project: Project
    layers: list[Layer]


def locate(
    folder: Path,
    store: str | None = None,
    workspace: str | None = None,
    config: str | None = None,
    *,
    as_client: bool = False,
    skip_untrusted: bool = False,
) -> Location:
    """Where the memory for a folder is, and why.

    A client uses the project's workspace in any folder and any store. A command does so only in a repository, and in a
    named store only once the repository is connected to it; until then it agrees with `Memory(store)`.
    """
    project = Project(folder)
    layers = find_layers(config, settings_folder(folder), skip_untrusted=skip_untrusted)
    configured = _configured(layers)
    address, store_source = choose_store(store, configured.get("store"))

    def location(name: str | None, reason: str, is_project_workspace: bool = False) -> Location:
        store_reason = f"named by {store_source}" if store_source else "the default store"
        return Location(address, store_reason, name, reason, is_project_workspace, project, layers)

    if workspace is not None:
        return location(workspace, "named by --workspace")
    if from_environment := os.environ.get("ERSTWHILE_WORKSPACE"):
        return location(from_environment, "named by ERSTWHILE_WORKSPACE")
    if is_server(address):
        return location(None, "the server's key belongs to it")
    uses_project = as_client or (project.repository and (not store_source or project.is_connected_to(address)))
    if uses_project and (chosen := project.chosen_workspace()):
        return location(chosen, f"set for the project at {project.root}", True)
    if "workspace" in configured:
        return location(configured["workspace"], "named by the settings")
    if uses_project:
        return location(project.workspace(), f"the project at {project.root}", True)
    if project.repository:
        return location(DEFAULT_WORKSPACE, "neither `init` nor `connect` has run in this repository with this store")
    return location(DEFAULT_WORKSPACE, "this folder is in no repository")


def settings_folder(folder: Path) -> Path:
    """A repository's top-level settings apply in its subfolders, which would otherwise use another store."""
    repository = None if folder_layers(folder) else find_repository(folder)
    return repository.checkout if repository else folder


def _configured(layers: list[Layer]) -> dict[str, str]:
    configured = {}
    for layer in layers:
        for name, value in layer.settings(lambda name, _: name in ("store", "workspace")).items():
            if isinstance(value, str):
                configured[name] = layer.absolute(value) if name == "store" else value
            elif value is not None:
                raise InvalidError(f"{layer.path}: {name} must be a string")
    return configured
