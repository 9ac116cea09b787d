"""The one decision of which store and workspace to use, for the commands, the MCP server and the hooks."""

import os
from pathlib import Path
from typing import NamedTuple

from erstwhile.config_files.layers import Layer, find_layers, folder_layers
from erstwhile.config_files.paths import DEFAULT_WORKSPACE, choose_store, is_server
from erstwhile.errors import InvalidError
from erstwhile.integrations.projects import Project
from erstwhile.integrations.projects.repository import find_repository


class Location(NamedTuple):
    store: str
    store_reason: str
    # None leaves it to a server's key.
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
    address, named_by = choose_store(store, configured.get("store"))

    def choice(name: str | None, reason: str, is_project_workspace: bool = False) -> Location:
        store_reason = f"named by {named_by}" if named_by else "the default store"
        return Location(address, store_reason, name, reason, is_project_workspace, project, layers)

    if workspace is not None:
        return choice(workspace, "named by --workspace")
    if from_environment := os.environ.get("ERSTWHILE_WORKSPACE"):
        return choice(from_environment, "named by ERSTWHILE_WORKSPACE")
    if is_server(address):
        return choice(None, "the server's key belongs to it")
    uses_project = as_client or (project.repository and (not named_by or project.is_connected_to(address)))
    if uses_project and (chosen := project.chosen_workspace()):
        return choice(chosen, f"set for the project at {project.root}", True)
    if "workspace" in configured:
        return choice(configured["workspace"], "named by the settings")
    if uses_project:
        return choice(project.workspace(), f"the project at {project.root}", True)
    if project.repository:
        return choice(DEFAULT_WORKSPACE, "neither `init` nor `connect` has run in this repository with this store")
    return choice(DEFAULT_WORKSPACE, "this folder is in no repository")


def settings_folder(folder: Path) -> Path:
    """The settings at the top of a repository hold in its subfolders, or they would use another store."""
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
