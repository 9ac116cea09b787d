"""Which settings files apply, whether the user trusts them, and how one file overrides another."""

import hashlib
import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, NamedTuple

from erstwhile.config_files import KEY_PREFIX, TASK_MEMORY_VARIABLES, expand, parse_yaml, read_file, user_config_folder
from erstwhile.errors import InvalidError, UnavailableError
from erstwhile.text.hashing import digest

Settings = dict[str, Any]
TrustState = Literal["trusted", "ignored", "changed", "unknown"]

FOLDER_FILE = "erstwhile.yaml"
# This file belongs to the host application. Erstwhile reads only its task_memory section.
HOST_FILE = "config/config.yaml"
_SAFE_SETTINGS = ("enabled", "retrieval_algo", "summary_algo")
_SECTION_START = re.compile(rb"""^(?:\xef\xbb\xbf|\xff\xfe|\xfe\xff)?["']?task_memory["']?[ \t]*:""", re.MULTILINE)
_MODEL_SETTINGS = ("file", "pooling", "window", "query_prefix", "document_prefix", "dimensions")
# When a file changes the setting on the left, those on the right are not inherited: a key belongs to its address.
_DEPENDENTS = {
    ("llm", "base_url"): ("api_key",),
    ("embedder", "base_url"): ("api_key",),
    ("embedder", "provider"): ("base_url", "api_key", "model", *_MODEL_SETTINGS),
    ("embedder", "model"): _MODEL_SETTINGS,
    ("reranker", "model"): ("file",),
    ("task_memory", "api_base"): ("api_key",),
    ("task_memory", "service_url"): ("service_key",),
}


def trust_state(path: Path, content: bytes) -> TrustState:
    """An ignored file stays ignored when it changes; a trusted one must be trusted again."""
    try:
        decision = json.loads(_record_path(path).read_bytes())
        if decision["ignore"]:
            return "ignored"
        return "trusted" if decision["sha256"] == hashlib.sha256(content).hexdigest() else "changed"
    except (OSError, ValueError, LookupError, TypeError):
        # A damaged record grants nothing, and deciding again replaces it.
        return "unknown"


def record_trust(path: Path, content: bytes, *, ignore: bool) -> None:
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


class Layer(NamedTuple):
    """One settings file. Its content is read once, so what was checked for trust is what is used."""

    path: Path
    content: bytes
    is_host_file: bool = False
    is_trusted: bool = True
    # The values for `${VAR}`, if the file was found by another process. Default: this process's environment.
    variables: dict[str, str] | None = None

    def sections(self, include: Callable[[Any, Any], bool]) -> dict[str, Any]:
        """The sections that `include` accepts, as they are written."""
        return parse_yaml(
            self.path,
            self.content,
            lambda name, value: (name == "task_memory" or not self.is_host_file) and include(name, value),
        )

    def settings(self, include: Callable[[Any, Any], bool]) -> dict[str, Any]:
        """The sections that `include` accepts, with their variables expanded."""
        sections = self.sections(include)
        try:
            return dict(expand(sections, self.variables))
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


def find_layers(explicit: str | os.PathLike[str] | None, folder: Path, *, skip_untrusted: bool = False) -> list[Layer]:
    """The files that apply in a folder, lowest priority first. An untrusted file is an error, unless it is skipped."""
    if explicit is not None and not os.fspath(explicit).strip():
        raise InvalidError("config must not be empty")
    if named_path := explicit or os.environ.get("ERSTWHILE_CONFIG"):
        path = Path(named_path).expanduser()
        content = read_file(path)
        return [Layer(path, content, path.absolute().match(HOST_FILE) and _has_task_memory(path, content))]
    user_files = [path for name in ("config.yaml", FOLDER_FILE) if _is_file(path := user_config_folder() / name)]
    layers = [Layer(path, read_file(path)) for path in user_files[:1]]
    for layer in folder_layers(folder):
        state = trust_state(layer.path, layer.content)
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
    # The folder is resolved and the file is not: a symlink must not inherit its target's trust.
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
    without_nuls = content.replace(b"\0", b"")
    if b"task_memory" not in without_nuls:
        return False
    try:
        return bool(parse_yaml(path, content, lambda name, value: name == "task_memory" and value is not None))
    except InvalidError:
        # Another program's file may be a template, or hold several documents.
        return bool(_SECTION_START.search(without_nuls))


def _needs_no_trust(layer: Layer) -> bool:
    """Whether the section only chooses algorithms, and leaves the rest to the user's own variables."""
    try:
        section = layer.is_host_file and layer.sections(lambda *_: True).get("task_memory")
    except InvalidError:
        return False
    return isinstance(section, dict) and all(
        name in _SAFE_SETTINGS or (name in TASK_MEMORY_VARIABLES and value in (TASK_MEMORY_VARIABLES[name], None, ""))
        for name, value in section.items()
    )


def overlay(lower: Settings, upper: Settings) -> Settings:
    """Sections merge key by key, and both files' hooks run. `lower` must be valid settings."""
    inherited = {name: dict(value) if isinstance(value, dict) else value for name, value in lower.items()}
    changed = {key for key in _DEPENDENTS if _value(upper, *key) not in (None, _value(lower, *key))}
    for section, name in changed:
        for dependent in _DEPENDENTS[section, name]:
            _section(inherited, section).pop(dependent, None)
    # Task memory's key also goes to the main models' addresses if it has none of its own, or to the shared server.
    task_memory = _section(inherited, "task_memory")
    if str(task_memory.get("api_key")).startswith(KEY_PREFIX):
        is_redirected = ("task_memory", "service_url") in changed
    else:
        is_redirected = not task_memory.get("api_base") and any(name == "base_url" for _, name in changed)
    if is_redirected:
        task_memory.pop("api_key", None)
    hooks = [*lower.get("hooks", ()), *upper.get("hooks", ())]
    return _merge(inherited, upper) | ({"hooks": hooks} if hooks else {})


def _merge(lower: Settings, upper: Settings) -> Settings:
    merged = dict(lower)
    for name, value in upper.items():
        if isinstance(value, dict) and isinstance(lower.get(name), dict):
            merged[name] = _merge(lower[name], value)
        elif value is not None or name not in lower:
            merged[name] = value
    return merged


def _section(settings: Settings, name: str) -> Settings:
    section = settings.get(name)
    return section if isinstance(section, dict) else {}


def _value(settings: Settings, section: str, name: str) -> str | None:
    value = _section(settings, section).get(name)
    return None if value is None else str(value).rstrip("/")


def make_paths_absolute(settings: Settings, layer: Layer) -> None:
    """Values of the wrong type are left for validation to report."""
    serving = _section(settings, "serving")
    folders = _section(serving, "folders")
    for section, name in [(settings, "store"), (serving, "agents"), *((folders, name) for name in folders)]:
        if isinstance(section.get(name), str):
            section[name] = layer.absolute(section[name])
    for section in (_section(settings, "embedder"), _section(settings, "reranker")):
        model = section.get("model")
        is_local = isinstance(model, str) and section.get("provider") in (None, "onnx")
        if is_local and (section["model"].startswith(".") or os.path.isdir(layer.absolute(section["model"]))):  # noqa: PTH112
            section["model"] = layer.absolute(section["model"])
    task_memory = _section(settings, "task_memory")
    if isinstance(task_memory.get("data_file"), str):
        task_memory["data_file"] = data_file_path(task_memory["data_file"], layer)


def data_file_path(path: str, layer: Layer) -> str:
    # A host application's config and workspace folders are siblings.
    is_in_config_folder = layer.path.resolve().parent.name == "config"
    return (layer._replace(path=layer.path.resolve().parent) if is_in_config_folder else layer).absolute(path)
