"""Laying one file's settings over another's."""

import os
from typing import Any

from erstwhile.config_files.layers import Layer
from erstwhile.model.access import KEY_PREFIX

Settings = dict[str, Any]

_OF_A_MODEL = ("file", "pooling", "window", "query_prefix", "document_prefix", "dimensions")
# When a file changes the setting on the left, those on the right are not inherited: a key belongs to its address.
_DEPENDENTS = {
    ("llm", "base_url"): ("api_key",),
    ("embedder", "base_url"): ("api_key",),
    ("embedder", "provider"): ("base_url", "api_key", "model", *_OF_A_MODEL),
    ("embedder", "model"): _OF_A_MODEL,
    ("reranker", "model"): ("file",),
    ("task_memory", "api_base"): ("api_key",),
    ("task_memory", "service_url"): ("service_key",),
}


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
    # A project keeps its config folder beside its workspace folder.
    is_in_config_folder = layer.path.resolve().parent.name == "config"
    return (layer._replace(path=layer.path.resolve().parent) if is_in_config_folder else layer).absolute(path)
