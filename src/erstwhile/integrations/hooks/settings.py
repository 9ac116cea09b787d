"""A hook's options and settings, and its error log."""

import math
import os
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import platformdirs

from erstwhile.config_files import variables_in
from erstwhile.config_files.layers import Layer, folder_layers
from erstwhile.errors import ErstwhileError, InvalidError, quoted
from erstwhile.integrations.projects import Location, locate, open_folder

CLAUDE_CODE = "claude-code"
_OPTIONS = {"--store": "store", "--workspace": "workspace", "-w": "workspace", "--config": "config", "--host": "host"}
_TRUE = ("true", "yes", "on", "1")


def parse_options(arguments: Sequence[str]) -> dict[str, str]:
    options = {}
    rest = iter(arguments)
    for argument in rest:
        name, equals, value = argument.partition("=")
        if name not in _OPTIONS or not (value := value if equals else next(rest, "")):
            raise InvalidError(f"{quoted(name)} is unknown or lacks its value; the options are {', '.join(_OPTIONS)}")
        options[_OPTIONS[name]] = value
    return options


def seconds_from(variable: str, default: float) -> float:
    with suppress(ValueError):
        if 0 <= (seconds := float(os.environ.get(variable) or default)) < math.inf:
            return seconds
    raise InvalidError(f"{variable} must be a number of seconds, not {quoted(os.environ[variable])}")


class HookSettings(NamedTuple):
    """Where a project's memory is. The hook resolves all of it, so no other process's folder or variables count."""

    folder: str
    store: str
    workspace: str | None
    layers: list[Layer]
    captures: bool

    @classmethod
    def load(cls, options: Mapping[str, str], cwd: str | None) -> "HookSettings":
        folder = open_folder(cwd).resolve()
        location = locate(folder, **options, as_client=True, skip_untrusted=True)
        store = location.store if "://" in location.store else str(Path(location.store).expanduser().absolute())
        layers = [
            layer._replace(path=layer.path.absolute(), variables=variables_in(layer.content))
            for layer in location.layers
        ]
        return cls(str(folder), store, location.workspace, layers, _captures(folder, location))

    def to_json(self) -> dict[str, Any]:
        layers = [layer._asdict() | {"path": str(layer.path), "content": layer.content.hex()} for layer in self.layers]
        return self._asdict() | {"layers": layers}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "HookSettings":
        layers = [
            Layer(**layer | {"path": Path(layer["path"]), "content": bytes.fromhex(layer["content"])})
            for layer in fields["layers"]
        ]
        return cls(**fields)._replace(layers=layers)


def _captures(folder: Path, location: Location) -> bool:
    """Any file can turn capture off, and none can turn it back on. That is safe, so it needs no trust."""
    project = location.project
    folders = {folder, project.root, project.repository.checkout if project.repository else folder}
    layers = [*location.layers, *(layer for folder in folders for layer in folder_layers(folder))]
    return not any(_excludes(layer, folders) for layer in layers if b"capture" in layer.content.replace(b"\0", b""))


def _excludes(layer: Layer, folders: set[Path]) -> bool:
    try:
        section = layer.settings(lambda name, _: name == "capture").get("capture", {})
        if not (isinstance(section, dict) and isinstance(paths := section.get("exclude", []), list)):
            raise InvalidError(f"{layer.path}: capture takes enabled, and exclude with a list of folders")
        excluded = [Path(layer.absolute(str(path))).resolve() for path in paths]
    except InvalidError as error:
        # A mistake in an opt-out must not lead to capture.
        log_error(error)
        return True
    is_enabled = str(section.get("enabled", True)).lower() in _TRUE and section.keys() <= {"enabled", "exclude"}
    return not is_enabled or any(folder.is_relative_to(path) for folder in folders for path in excluded)


def log_error(error: BaseException) -> None:
    """The host hides what a hook prints, so the latest failure is also kept in a file."""
    line = f"erstwhile hook: {error if isinstance(error, ErstwhileError) else repr(error)}"
    with suppress(OSError, ValueError):
        print(line, file=sys.stderr, flush=True)
    with suppress(OSError):
        path = platformdirs.user_log_path("erstwhile", appauthor=False, ensure_exists=True) / "hook.log"
        with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {line}\n".encode(errors="replace"))
