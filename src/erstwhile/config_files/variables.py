"""Expanding `${VAR}` and `${VAR:-default}` in settings."""

import os
import re
from collections.abc import Iterator, Mapping
from itertools import count
from typing import Any

from erstwhile.errors import InvalidError, quoted

# The variable that each setting of task memory falls back on.
TASK_MEMORY_VARIABLES = {
    "llm_model": "${TASK_MEMORY_LLM_MODEL}",
    "embedding_model": "${TASK_MEMORY_EMBED_MODEL}",
    "api_key": "${TASK_MEMORY_API_KEY}",
    "api_base": "${TASK_MEMORY_API_BASE}",
}

_MOST_VALUES = 100_000
_VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")
_OTHER_SYNTAX = re.compile(r"\$\{|^\$[A-Za-z_]")
# Their defaults would put one tenant's records with another's.
_NEVER_EMPTY = ("store", "workspace")
# Their defaults would send, run, offer or delete something other than what the author meant.
_NO_FALLBACK = re.compile(
    r"(?:store|workspace|retention|hooks|consolidation_interval|embedder\.(?:provider|base_url)"
    r"|llm\.(?:base_url|extract)|serving\.(?:mcp_tools|folders)|task_memory\.(?:api_base|service_key|data_file)"
    # In an agent's manifest, an empty argument, variable or header could give a server more reach.
    r"|mcp_servers|mcpServers)\b"
)


def expand(value: Any) -> Any:
    """Fills in the variables. An empty result counts as not given, where the setting's default is safe."""
    return _expand(value, (), count())


def _expand(value: Any, keys: tuple[object, ...], visited: Iterator[int]) -> Any:
    if len(keys) > 8:
        raise InvalidError("the settings are nested too deeply")
    # A few lines of YAML aliases can stand for billions of values.
    if next(visited) > _MOST_VALUES:
        raise InvalidError(f"the settings hold too many values; they may have {_MOST_VALUES:,}")
    if isinstance(value, Mapping):
        return {name: _expand(item, (*keys, name), visited) for name, item in value.items()}
    if isinstance(value, list):
        return [_expand(item, (*keys, index), visited) for index, item in enumerate(value)]
    if isinstance(value, str | os.PathLike):
        return _expand_text(os.fspath(value), ".".join(map(str, keys))) or None
    return value


def _expand_text(text: str, setting: str) -> str:
    is_fallback = text == TASK_MEMORY_VARIABLES.get(setting.removeprefix("task_memory."))
    # With a part missing, an address, a path or a pattern names something else.
    is_optional = is_fallback or (_VARIABLE.fullmatch(text) and not _NO_FALLBACK.match(setting))

    def substitute(match: re.Match[str]) -> str:
        name, default = match.groups()
        if not (value := os.environ.get(name)) and default is None and not is_optional:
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
