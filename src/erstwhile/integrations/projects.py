"""The workspace of the project that a folder belongs to. Git's files are read directly, which is far quicker."""

import json
import os
from pathlib import Path

from erstwhile.config_files import is_server, own_folder
from erstwhile.errors import InvalidError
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


def root_of(folder: Path) -> Path:
    """The main checkout of the folder's repository, or the folder itself if it is in none."""
    folder, home = folder.resolve(), Path.home().resolve()
    for place in (folder, *folder.parents):
        # A repository of dotfiles doesn't make one project of everything under it.
        if place == home:
            break
        if (place / ".git").is_dir():
            return place
        if (place / ".git").is_file():
            own = _followed(place / ".git", "gitdir:")
            shared = _followed(own / "commondir") if (own / "commondir").is_file() else own
            if not shared.is_dir():
                return place
            return shared.parent if shared.name in (".git", ".bare") else shared
    return folder


def _followed(pointer: Path, label: str = "") -> Path:
    with pointer.open("rb") as file:
        return (pointer.parent / os.fsdecode(file.readline(8192)).removeprefix(label).strip()).resolve()


def workspace_for(folder: Path, address: str, given: str | None = None) -> str | None:
    """The workspace to open for a folder. None leaves it to a server's key."""
    if named := given or os.environ.get("ERSTWHILE_WORKSPACE"):
        return named
    if is_server(address):
        return None
    root = root_of(folder)
    name = "".join(c if c.isalnum() or c in "._-" else "-" for c in root.name.removesuffix(".git"))
    derived = f"{name[:_NAME_CHARACTERS].lstrip('-') or 'project'}-{digest(os.path.normcase(root))[:8]}"
    return _chosen().get(str(root), derived)


def choose_workspace(folder: Path, name: str | None) -> None:
    """Sets a project's workspace by hand, or with None goes back to the derived one."""
    from erstwhile.folder import disk

    root = str(root_of(folder))
    chosen = {path: own for path, own in _chosen().items() if path != root} | ({root: name} if name else {})
    disk.replace(_choices().resolve(), f"{json.dumps(chosen, indent=2)}\n".encode())


def _choices() -> Path:
    # Outside the project, so that a cloned repository can't choose whose memory it is shown.
    return own_folder() / "projects.json"


def _chosen() -> dict[str, str]:
    try:
        chosen = json.loads(_choices().read_bytes())
    except FileNotFoundError:
        return {}
    except ValueError:
        chosen = None
    if not (isinstance(chosen, dict) and all(isinstance(name, str) for name in chosen.values())):
        raise InvalidError(f"{_choices()} must be a JSON object of folders and their workspaces; mend or delete it")
    return chosen
