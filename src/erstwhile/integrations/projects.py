"""The repository and project that a folder belongs to, and the store and workspace that are used there.

Git's files are read directly, which is much faster than running git.

A repository is recognised by an empty marker file with a random name in its git directory. A clone has no marker, and
a marker that is not in this user's registry is ignored, so a downloaded repository can't claim a project.
"""

import json
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from erstwhile.config_files import DEFAULT_WORKSPACE, choose_store, is_server, user_config_folder, user_data_folder
from erstwhile.config_files.layers import Layer, find_layers, folder_layers
from erstwhile.errors import InvalidError
from erstwhile.text.hashing import digest

_GIT_DIR_NAMES = (".git", ".bare")
_WORKTREE_SETTING = re.compile(r'^\s*worktree\s*=\s*"?(.*?)"?\s*$', re.MULTILINE)
_LOCK_TIMEOUT = 5


class Repository(NamedTuple):
    # The top of the working tree that the folder is in.
    checkout: Path
    # What all its worktrees have in common: the main checkout, or the git directory of a bare repository.
    root: Path
    # None if `.git` points at a git directory that doesn't point back.
    git_dir: Path | None
    # The path that a new project is named after.
    origin: Path


def find_repository(folder: Path) -> Repository | None:
    folder, home = folder.resolve(), Path.home().resolve()
    for checkout in (folder, *folder.parents):
        # A repository of dotfiles doesn't make one project of everything under it.
        if checkout == home:
            break
        if os.path.exists(checkout / ".git"):  # noqa: PTH110 - Path.exists raises where searching is denied
            return _repository_at(checkout)
    return None


def _repository_at(checkout: Path) -> Repository:
    """An archive can hold a `.git` that points at any other repository, so a pointer counts only if it is mutual."""
    dot_git = checkout / ".git"
    if dot_git.is_dir():
        return Repository(checkout, checkout, None if dot_git.is_symlink() else dot_git, checkout)
    unconfirmed = Repository(checkout, checkout, None, checkout)
    target = _follow(dot_git, "gitdir:")
    if target is None or not target.is_dir():
        return unconfirmed
    if common := _follow(target / "commondir"):
        registered = _follow(target / "gitdir")
        # Git goes on working in a worktree that was moved without telling it.
        is_mutual = target.parent.parent == common and registered and (registered == dot_git or not registered.exists())
    elif setting := _WORKTREE_SETTING.search(_read(target / "config")):
        common, is_mutual = target, (target / setting[1]).resolve() == checkout
    elif target.is_relative_to(checkout):
        common, is_mutual = target, True
    else:
        # With --separate-git-dir nothing points back. Only the first checkout to be seen gets that directory's name.
        return unconfirmed if target.name in _GIT_DIR_NAMES else unconfirmed._replace(origin=target)
    root = common.parent if common.name in _GIT_DIR_NAMES else common
    return Repository(checkout, root, common, root) if is_mutual else unconfirmed


def _follow(pointer: Path, label: str = "") -> Path | None:
    target = _read(pointer).partition("\n")[0].removeprefix(label).strip()
    return Path(os.path.realpath(pointer.parent / target)) if target else None


def _read(path: Path) -> str:
    if not (path.is_file() and os.access(path, os.R_OK)):
        return ""
    with path.open("rb") as file:
        return os.fsdecode(file.read(65536).replace(b"\0", b""))


class Entry(NamedTuple):
    # Where the repository was first seen, and how many others had been first seen there. They name its workspace.
    origin: str
    generation: int
    # Where it was last seen.
    git_dir: str = ""
    # None for a repository that couldn't be written to, which `created` and `inodes` identify instead.
    marker: str | None = None
    created: int = 0
    inodes: tuple[int, ...] = ()
    # Hashes of the stores for which `init` or `connect` has run in it.
    stores: tuple[str, ...] = ()


class _Fingerprint(NamedTuple):
    git_dir: str
    created: int
    inode: int
    files: frozenset[str]


def look_up(origin: Path, repository: Repository | None) -> Entry:
    """The repository's entry, or the one that it would get. Nothing is written."""
    entries = _load()
    return (repository and _match(entries, _fingerprint(repository))) or _new_entry(entries, origin)


def register(repository: Repository, store: str | None = None) -> Entry:
    """Records a new or moved repository, and a store that it is connected to. Raises OSError if it can't."""
    fingerprint = _fingerprint(repository)
    if (entry := _match(_load(), fingerprint)) and entry == _updated(entry, fingerprint, store):
        return entry
    with locked():
        # Another process may have registered it in the meantime.
        entries, fingerprint = _load(), _fingerprint(repository)
        if (entry := _match(entries, fingerprint)) is None:
            entries.append(entry := _new_entry(entries, repository.origin))
        updated = _updated(entry, fingerprint, store)._replace(marker=entry.marker or _create_marker(repository))
        save_json(_registry_path(), [(updated if other is entry else other)._asdict() for other in entries])
    return updated


def _new_entry(entries: list[Entry], origin: Path) -> Entry:
    return Entry(str(origin), sum(entry.origin == str(origin) for entry in entries))


def _fingerprint(repository: Repository) -> _Fingerprint:
    git_dir = repository.git_dir or repository.checkout / ".git"
    status = git_dir.lstat()
    created, files = status.st_mtime_ns, frozenset[str]()
    if repository.git_dir:
        created = 0
        with suppress(OSError):
            files = frozenset(path.name for path in git_dir.iterdir())
            # Inodes are reused. Git writes this file once, when it makes the repository.
            created = (git_dir / "description").lstat().st_mtime_ns
    return _Fingerprint(str(git_dir), created, status.st_ino, files)


def _match(entries: list[Entry], fingerprint: _Fingerprint) -> Entry | None:
    # Newest first: a copy holds the original's marker as well as its own.
    for entry in reversed(entries):
        is_in_place = fingerprint.git_dir == entry.git_dir or fingerprint.inode in entry.inodes
        if entry.marker is None:
            if is_in_place and fingerprint.created == entry.created:
                return entry
        elif entry.marker in fingerprint.files:
            # A move to another disk changes the inode. Unlike a copy, it leaves nothing behind.
            return entry if is_in_place or not os.path.lexists(Path(entry.git_dir, entry.marker)) else None
    return None


def _updated(entry: Entry, fingerprint: _Fingerprint, store: str | None) -> Entry:
    return entry._replace(
        git_dir=fingerprint.git_dir,
        created=fingerprint.created,
        inodes=tuple(sorted({*entry.inodes, fingerprint.inode})),
        stores=tuple(sorted({*entry.stores, *filter(None, [store])})),
    )


def _create_marker(repository: Repository) -> str | None:
    if repository.git_dir:
        name = f"erstwhile-{secrets.token_hex(16)}"
        with suppress(OSError):
            (repository.git_dir / name).touch(exist_ok=False)
            return name
    return None


def _registry_path() -> Path:
    # Stored separately from the settings, which people copy between machines.
    return user_data_folder() / "repositories.json"


def _load() -> list[Entry]:
    try:
        entries = [Entry(**fields) for fields in json.loads(_registry_path().read_bytes())]
        return [entry._replace(inodes=tuple(entry.inodes), stores=tuple(entry.stores)) for entry in entries]
    except (FileNotFoundError, NotADirectoryError):
        return []
    except (ValueError, TypeError):
        raise InvalidError(
            f"{_registry_path()} is damaged; restore it, or delete it to name each project after its current path again"
        ) from None


@contextmanager
def locked() -> Iterator[None]:
    # filelock is slow to import, and a hook needs it only for a new or moved repository.
    from filelock import FileLock

    user_data_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    with FileLock(_registry_path().with_suffix(".lock"), timeout=_LOCK_TIMEOUT):
        yield


def save_json(path: Path, value: object) -> None:
    from erstwhile.filesystem import disk

    disk.replace(path.resolve(), f"{json.dumps(value, indent=2)}\n".encode())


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
    if uses_project and (project.repository or not _is_system_folder(project.root)):
        return location(project.workspace(), f"the project at {project.root}", True)
    if project.repository:
        return location(DEFAULT_WORKSPACE, "neither `init` nor `connect` has run in this repository with this store")
    return location(DEFAULT_WORKSPACE, "this folder is in no repository")


def _is_system_folder(folder: Path) -> bool:
    """A desktop client that has no folder to give its server starts it in `/`, or in Windows's own folder."""
    windows = os.environ.get("SYSTEMROOT")
    return folder == folder.parent or bool(windows and folder.is_relative_to(windows))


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
