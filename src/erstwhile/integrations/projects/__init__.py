"""The project that a folder belongs to, and that project's workspace."""

import json
import os
from contextlib import suppress
from pathlib import Path

from erstwhile.config_files.paths import user_config_folder
from erstwhile.errors import InvalidError
from erstwhile.integrations.projects import registry
from erstwhile.integrations.projects.repository import find_repository
from erstwhile.text.hashing import digest

_NAME_CHARACTERS = 60


def open_folder(named: str | None = None) -> Path:
    """The folder that a client has open. Claude Code names it to hooks and servers alike, wherever it has moved to."""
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
        # Stores hold these names, so the recipe never changes.
        return f"{name[:_NAME_CHARACTERS].lstrip('-') or 'project'}-{digest(os.path.normcase(_key(entry)))[:8]}"

    def chosen_workspace(self) -> str | None:
        return _load_choices().get(_key(self._register()))

    def choose_workspace(self, name: str | None) -> None:
        """Sets the workspace by hand, or with None goes back to the one that is named after the project."""
        key = _key(self._register())
        with registry.locked():
            others = {project: chosen for project, chosen in _load_choices().items() if project != key}
            registry.save_json(_choices_path(), others | ({key: name} if name else {}))

    def is_connected_to(self, store: str) -> bool:
        return self.repository is not None and self._store_hash(store) in self._look_up().stores

    def connect_to(self, store: str) -> None:
        """From now on, commands in this repository use the project's workspace in this store."""
        if self.repository:
            registry.register(self.repository, self._store_hash(store))

    def _register(self) -> registry.Entry:
        if self.repository:
            # In a sandbox with a read-only home folder the project still works; it just can't be followed.
            with suppress(OSError):
                return registry.register(self.repository)
        return self._look_up()

    def _look_up(self) -> registry.Entry:
        return registry.look_up(self.repository.origin if self.repository else self.root, self.repository)

    def _store_hash(self, store: str) -> str:
        if "://" in store:
            # The user and password can change while the database stays the same.
            return digest(store.partition("://")[2].rpartition("@")[2])
        path = Path(store).expanduser().resolve()
        # A store inside the repository moves with it.
        return digest(str(path.relative_to(self.root) if path.is_relative_to(self.root) else path))


def _key(entry: registry.Entry) -> str:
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
