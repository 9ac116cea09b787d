"""Which settings files apply: a named one alone, or else the user's with the folder's on top."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from erstwhile.config_files import trust
from erstwhile.config_files.paths import user_config_folder
from erstwhile.config_files.variables import TASK_MEMORY_VARIABLES, expand
from erstwhile.config_files.yaml_reader import parse_yaml, read_file
from erstwhile.errors import InvalidError

FOLDER_FILE = "erstwhile.yaml"
# It belongs to the host application, and only its task_memory section is ours.
HOST_FILE = "config/config.yaml"

_HARMLESS = ("enabled", "retrieval_algo", "summary_algo")
_SECTION_START = re.compile(rb"""^(?:\xef\xbb\xbf|\xff\xfe|\xfe\xff)?["']?task_memory["']?[ \t]*:""", re.MULTILINE)


class Layer(NamedTuple):
    """One settings file. Its content is read once, so what was checked for trust is what is used."""

    path: Path
    content: bytes
    is_host_file: bool = False
    is_trusted: bool = True

    def sections(self, wanted: Callable[[Any, Any], bool]) -> dict[str, Any]:
        """The wanted sections as they are written."""
        return parse_yaml(
            self.path,
            self.content,
            lambda name, value: (name == "task_memory" or not self.is_host_file) and wanted(name, value),
        )

    def settings(self, wanted: Callable[[Any, Any], bool]) -> dict[str, Any]:
        """The wanted sections, with their variables expanded."""
        sections = self.sections(wanted)
        try:
            return dict(expand(sections))
        except InvalidError as error:
            raise InvalidError(f"{self.path}: {error}") from None

    def absolute(self, path: str) -> str:
        """A path in a file is relative to that file's folder, wherever the process was started."""
        if "://" in path:
            return path
        try:
            return str(self.path.resolve().parent / Path(path).expanduser())
        except (RuntimeError, OSError, ValueError):
            raise InvalidError(f"{self.path} holds a path that is too long, or names an unknown user after ~") from None


def find_layers(given: str | os.PathLike[str] | None, folder: Path, *, skip_untrusted: bool = False) -> list[Layer]:
    """The files that apply in a folder, lowest priority first. An untrusted file is an error, unless it is skipped."""
    if given is not None and not os.fspath(given).strip():
        raise InvalidError("config must not be empty")
    if named := given or os.environ.get("ERSTWHILE_CONFIG"):
        path = Path(named).expanduser()
        content = read_file(path)
        return [Layer(path, content, path.absolute().match(HOST_FILE) and _has_task_memory(path, content))]
    user_files = [path for name in ("config.yaml", FOLDER_FILE) if _is_file(path := user_config_folder() / name)]
    layers = [Layer(path, read_file(path)) for path in user_files[:1]]
    for layer in folder_layers(folder):
        state = trust.state_of(layer.path, layer.content)
        if state == "trusted":
            layers.append(layer)
        elif state != "ignored" and _needs_no_trust(layer):
            layers.append(layer._replace(is_trusted=False))
        elif state != "ignored" and not skip_untrusted:
            raise InvalidError(
                f"{layer.path} {'has changed since you trusted it' if state == 'changed' else 'is not trusted'}, and "
                "settings can choose where text and keys are sent, what runs and what is deleted. Read it, then run "
                "`erstwhile trust` in this folder to use it or `erstwhile trust --ignore` to do without it; or name a "
                "file with --config, config= or ERSTWHILE_CONFIG"
            )
    return layers


def folder_layers(folder: Path) -> list[Layer]:
    """The settings files in a folder, trusted or not."""
    host_file, folder_file = folder / HOST_FILE, folder / FOLDER_FILE
    layers = []
    # The folder is resolved and the file is not: a link must not borrow the trust of its target.
    if _is_file(host_file) and os.access(host_file, os.R_OK):
        content = read_file(host_file)
        if _has_task_memory(host_file, content):
            layers.append(Layer(folder.resolve() / HOST_FILE, content, is_host_file=True))
    if _is_file(folder_file) and folder.resolve() != user_config_folder().resolve():
        layers.append(Layer(folder.resolve() / FOLDER_FILE, read_file(folder_file)))
    return layers


def _is_file(path: Path) -> bool:
    # Path.is_file raises in a folder that the process may not search.
    return os.path.isfile(path)  # noqa: PTH113


def _has_task_memory(path: Path, content: bytes) -> bool:
    # Without its NUL bytes, UTF-16 spells these names as ASCII does.
    narrow = content.replace(b"\0", b"")
    if b"task_memory" not in narrow:
        return False
    try:
        return bool(parse_yaml(path, content, lambda name, value: name == "task_memory" and value is not None))
    except InvalidError:
        # Another program's file may be a template, or hold several documents.
        return bool(_SECTION_START.search(narrow))


def _needs_no_trust(layer: Layer) -> bool:
    """Whether the section only chooses algorithms, and leaves the rest to the user's own variables."""
    try:
        section = layer.is_host_file and layer.sections(lambda *_: True).get("task_memory")
    except InvalidError:
        return False
    return isinstance(section, dict) and all(
        name in _HARMLESS or (name in TASK_MEMORY_VARIABLES and value in (TASK_MEMORY_VARIABLES[name], None, ""))
        for name, value in section.items()
    )
