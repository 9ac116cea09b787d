"""Making a new agent's folder."""

import json
import os
from importlib.resources import files
from pathlib import Path

from erstwhile.agent.manifest import FILE_NAMES
from erstwhile.errors import ConflictError, UnavailableError


def new(folder: str | os.PathLike[str]) -> Path:
    """Writes an agent that runs as it is, with or without a language model. No file is overwritten."""
    path = Path(folder).expanduser().resolve()
    if taken := [name for name in (*FILE_NAMES, "agent.py") if (path / name).exists()]:
        raise ConflictError(f"{path / taken[0]} exists already")
    try:
        path.mkdir(parents=True, exist_ok=True)
        for name in ("agent.py", "agent.yaml"):
            text = files(__package__).joinpath("scaffold", f"{name}.txt").read_text("utf-8")
            (path / name).write_text(text.replace("NAME", json.dumps(path.name, ensure_ascii=False)), "utf-8")
    except OSError as error:
        raise UnavailableError(f"can't write to {path}: {error.strerror}") from None
    return path
