"""The user's decisions about settings files that were found in a folder."""

import hashlib
import json
from pathlib import Path
from typing import Literal

from erstwhile.config_files.paths import user_config_folder
from erstwhile.errors import UnavailableError
from erstwhile.text.hashing import digest

State = Literal["trusted", "ignored", "changed", "unknown"]


def state_of(path: Path, content: bytes) -> State:
    """An ignored file stays ignored when it changes; a trusted one must be trusted again."""
    try:
        decision = json.loads(_record_path(path).read_bytes())
        if decision["ignore"]:
            return "ignored"
        return "trusted" if decision["sha256"] == hashlib.sha256(content).hexdigest() else "changed"
    except (OSError, ValueError, LookupError, TypeError):
        # A damaged record grants nothing, and deciding again replaces it.
        return "unknown"


def record(path: Path, content: bytes, *, ignore: bool) -> None:
    decision = {"path": str(path), "sha256": hashlib.sha256(content).hexdigest(), "ignore": ignore}
    destination = _record_path(path)
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        destination.write_text(f"{json.dumps(decision)}\n", "ascii")
    except OSError as error:
        raise UnavailableError(f"can't write {destination}: {error.strerror}; name the file with --config") from None


def _record_path(path: Path) -> Path:
    # A file for each decision, so that concurrent decisions need no lock.
    return user_config_folder() / "trust" / f"{digest(str(path))}.json"
