"""The suspended runs that this user's own processes ran, noted outside the store.

Anyone who can write to a store can put a folder's name in a run's record. A note shows that this user ran that run,
from that folder, on this machine. It holds only a hash.
"""

import logging
from contextlib import suppress
from pathlib import Path

from erstwhile.config_files import user_data_folder
from erstwhile.text.hashing import digest
from erstwhile.types.runs import Run

logger = logging.getLogger("erstwhile.agent")


def working_folder(run: Run) -> str | None:
    workspace = run.setting.get("workspace")
    path = workspace.get("path") if isinstance(workspace, dict) else None
    return path if isinstance(path, str) else None


def note(id: str, agent_folder: Path | None, folder: Path | None) -> None:
    try:
        _path(id).parent.mkdir(parents=True, exist_ok=True)
        _path(id).write_text(digest(agent_folder and str(agent_folder), str(folder)), "ascii")
    except OSError as error:
        logger.warning("To resume %s, you may have to name its folders: %s", id, error)


def discard(id: str) -> None:
    with suppress(OSError):
        _path(id).unlink()


def includes(run: Run) -> bool:
    """Whether this user ran it, with the folders that its record names."""
    try:
        return _path(run.id).read_text("ascii") == digest(run.folder, working_folder(run))
    except (OSError, ValueError):
        return False


def _path(id: str) -> Path:
    return user_data_folder() / "suspended" / digest(id)
