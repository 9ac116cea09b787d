"""Locating and parsing settings files, and expanding the variables in them.

The settings models are in `config`, because this package is imported by hooks, for which pydantic is too slow.
"""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from itertools import count
from pathlib import Path
from typing import Any, cast

import platformdirs

from erstwhile.errors import InvalidError, quoted

DEFAULT_WORKSPACE = "default"
# Every Erstwhile API key starts with this.
KEY_PREFIX = "ewk_"
# The variable that each setting of task memory falls back on.
TASK_MEMORY_VARIABLES = {
    "llm_model": "${TASK_MEMORY_LLM_MODEL}",
    "embedding_model": "${TASK_MEMORY_EMBED_MODEL}",
    "api_key": "${TASK_MEMORY_API_KEY}",
    "api_base": "${TASK_MEMORY_API_BASE}",
}

_MAX_VALUES = 100_000
_VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")
_OTHER_SYNTAX = re.compile(r"\$\{|^\$[A-Za-z_]")
# Falling back on these settings' defaults would mix the records of different tenants.
_NEVER_EMPTY = ("store", "workspace")
# Falling back on these settings' defaults would send, run, offer or delete something that the author didn't intend.
_NO_FALLBACK = re.compile(
    r"(?:store|workspace|capture|retention|hooks|consolidation_interval|embedder\.(?:provider|base_url)"
    r"|llm\.(?:base_url|extract)|serving\.(?:mcp_tools|folders)|task_memory\.(?:api_base|service_key|data_file)"
    # In an agent's manifest, an empty argument, variable or header could give a server more access.
    r"|mcp_servers|mcpServers)\b"
)


def expand(value: Any, variables: Mapping[str, str] | None = None) -> Any:
    """Expands environment variables. An empty result counts as unset, if the setting's default is safe."""
    return _expand(value, (), count(), os.environ if variables is None else variables)


def decode_yaml(content: bytes, errors: str = "strict") -> str:
    """YAML is UTF-8, UTF-16 or UTF-32, told apart as JSON's are, so reading settings loads no detector."""
    return content.decode(json.detect_encoding(content), errors)


def variables_in(content: bytes) -> dict[str, str]:
    """The environment variables that a settings file names, with their values in this process."""
    names = (match[1] for match in _VARIABLE.finditer(decode_yaml(content, errors="replace")))
    return {name: os.environ[name] for name in names if name in os.environ}


def _expand(value: Any, keys: tuple[object, ...], visited: Iterator[int], variables: Mapping[str, str]) -> Any:
    if len(keys) > 8:
        raise InvalidError("the settings are nested too deeply")
    # A few lines of YAML aliases can stand for billions of values.
    if next(visited) > _MAX_VALUES:
        raise InvalidError(f"the settings hold too many values; they may have {_MAX_VALUES:,}")
    if isinstance(value, Mapping):
        return {name: _expand(item, (*keys, name), visited, variables) for name, item in value.items()}
    if isinstance(value, list):
        return [_expand(item, (*keys, index), visited, variables) for index, item in enumerate(value)]
    if isinstance(value, str | os.PathLike):
        return _expand_text(os.fspath(value), ".".join(map(str, keys)), variables) or None
    return value


def _expand_text(text: str, setting: str, variables: Mapping[str, str]) -> str:
    is_fallback = text == TASK_MEMORY_VARIABLES.get(setting.removeprefix("task_memory."))
    # With a part missing, an address, a path or a pattern names something else.
    is_optional = is_fallback or (_VARIABLE.fullmatch(text) and not _NO_FALLBACK.match(setting))

    def substitute(match: re.Match[str]) -> str:
        name, default = match.groups()
        if not (value := variables.get(name)) and default is None and not is_optional:
            raise InvalidError(
                f"{setting or 'a setting'} uses the variable {name}, which is unset or empty; "
                f"set it, or give a default as in ${{{name}:-value}}"
            )
        return value or default or ""

    expanded = _VARIABLE.sub(substitute, text)
    if setting in _NEVER_EMPTY:
        if not expanded.strip():
            raise InvalidError(f"{setting} is {quoted(text)}, which comes out empty; give it a value, or remove it")
        if _OTHER_SYNTAX.search(_VARIABLE.sub("_", text)):
            raise InvalidError(f"{setting} has a variable that can't be expanded; write ${{VAR}} or ${{VAR:-default}}")
    return expanded


def read_file(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InvalidError(f"can't read the config file {path}: {error.strerror}") from None


def read_yaml(path: Path) -> dict[str, Any]:
    return parse_yaml(path, read_file(path), lambda *_: True)


def parse_yaml(path: Path, content: bytes, include: Callable[[Any, Any], bool]) -> dict[str, Any]:
    """Returns the top-level sections that `include` accepts. A duplicate key in those is an error, not an override."""
    import yaml

    class Loader(yaml.SafeLoader):
        """Ignores the custom tags in other programs' sections."""

    Loader.add_multi_constructor("", lambda *_: None)
    try:
        text = decode_yaml(content)
        settings = yaml.load(text, Loader) or {}
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InvalidError(f"{path} is not valid {error.encoding.upper()} at line {line}; save it as UTF-8") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InvalidError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    except (LookupError, AttributeError, TypeError):
        raise InvalidError(f"{path} is not valid YAML: a value doesn't fit its !! tag") from None
    if not isinstance(settings, dict):
        raise InvalidError(f"{path} must hold a mapping of settings")
    selected = {name: value for name, value in settings.items() if include(name, value)}
    if selected:
        sections = cast(yaml.MappingNode, yaml.compose(text, Loader)).value
        _reject_duplicate_keys(path, [(name, node) for name, node in sections if name.value in list(selected)])
    return selected


def _reject_duplicate_keys(path: Path, sections: list[tuple[Any, Any]]) -> None:
    mappings, nodes, seen = [sections], [node for _, node in sections], set()
    for node in nodes:
        # An alias may lead back to its own anchor.
        if node not in seen and node.id != "scalar":
            seen.add(node)
            mappings += [node.value] if node.id == "mapping" else []
            nodes += [value for _, value in node.value] if node.id == "mapping" else node.value
    for pairs in mappings:
        lines: dict[object, int] = {}
        for key in (key for key, _ in pairs if key.id == "scalar" and key.value != "<<"):
            line = key.start_mark.line + 1
            if (name := (key.tag, key.value)) in lines:
                raise InvalidError(f"{path}: {quoted(key.value)} is given twice, on lines {lines[name]} and {line}")
            lines[name] = line


def user_config_folder() -> Path:
    return platformdirs.user_config_path("erstwhile", appauthor=False)


def user_data_folder() -> Path:
    return platformdirs.user_data_path("erstwhile", appauthor=False)


def is_server(address: str) -> bool:
    return address.lower().startswith(("http://", "https://"))


def choose_store(explicit: str | os.PathLike[str] | None, configured: str | None) -> tuple[str, str | None]:
    """Returns the store's address and where it was set, which is None for the default store."""
    if explicit is not None and not os.fspath(explicit).strip():
        raise InvalidError("store must not be empty")
    candidates = {"--store": explicit, "ERSTWHILE_STORE": os.environ.get("ERSTWHILE_STORE"), "the settings": configured}
    for source, address in candidates.items():
        if address:
            return os.fspath(address), source
    return str(user_data_folder() / "memory.db"), None
