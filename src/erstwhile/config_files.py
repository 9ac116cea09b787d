"""Finding and reading the file of settings. It is apart from their models, which a hook has no time to import."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from itertools import count
from pathlib import Path
from typing import Any, cast

import platformdirs

from erstwhile.errors import InvalidError, quoted

# Other programs keep their settings in this file too.
SHARED_FILE = Path("config/config.yaml")
_MOST_VALUES = 100_000
_VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")


def own_folder() -> Path:
    return platformdirs.user_config_path("erstwhile", appauthor=False)


def find_file(given: str | os.PathLike[str] | None, *, trust_folder: bool) -> Path | None:
    if named := given or os.environ.get("ERSTWHILE_CONFIG"):
        return Path(named).expanduser()
    relative = [Path("erstwhile.yaml"), SHARED_FILE] if trust_folder else []
    own = own_folder()
    return next((path for path in [*relative, own / "config.yaml", own / "erstwhile.yaml"] if path.is_file()), None)


def anchored_store(store: str, folder: Path) -> str:
    return store if "://" in store else str(folder / Path(store).expanduser())


def is_server(address: str) -> bool:
    return address.lower().startswith(("http://", "https://"))


def chosen_store(given: str | os.PathLike[str] | None, configured: str | None) -> str:
    if given is not None and not os.fspath(given).strip():
        raise InvalidError("store must not be empty")
    default = platformdirs.user_data_path("erstwhile", appauthor=False) / "memory.db"
    return os.fspath(given or os.environ.get("ERSTWHILE_STORE") or configured or default)


def read_yaml(path: Path, is_ours: Callable[[Any, Any], bool] = lambda name, value: True) -> dict[str, Any]:
    """The top-level sections that are ours. In those, a repeated key is an error: YAML would keep the last alone."""
    import yaml

    from erstwhile.text.decoding import decode

    class Loader(yaml.SafeLoader):
        """Reads past the custom tags in other programs' sections."""

    Loader.add_multi_constructor("", lambda *_: None)
    try:
        text = decode(path.read_bytes())
        settings = yaml.load(text, Loader) or {}
    except OSError as error:
        raise InvalidError(f"can't read the config file {path}: {error.strerror}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InvalidError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    except (LookupError, AttributeError, TypeError):
        raise InvalidError(f"{path} is not valid YAML: a value doesn't fit its !! tag") from None
    if not isinstance(settings, dict):
        raise InvalidError(f"{path} must hold a mapping of settings")
    ours = {name: value for name, value in settings.items() if is_ours(name, value)}
    if ours:
        sections = cast(yaml.MappingNode, yaml.compose(text, Loader)).value
        _refuse_repeats(path, [(name, node) for name, node in sections if name.value in list(ours)])
    return ours


def _refuse_repeats(path: Path, sections: list[tuple[Any, Any]]) -> None:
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


def expand(value: Any) -> Any:
    """Fills in `${VAR}` and `${VAR:-default}`. A value that comes out empty counts as not given."""
    return _expanded(value, 0, count())


def _expanded(value: Any, depth: int, visited: Iterator[int]) -> Any:
    if depth > 8:
        raise InvalidError("the settings are nested too deeply")
    # A few lines of YAML aliases can stand for billions of values.
    if next(visited) > _MOST_VALUES:
        raise InvalidError(f"the settings hold too many values; they may have {_MOST_VALUES:,}")
    if isinstance(value, Mapping):
        return {name: _expanded(item, depth + 1, visited) for name, item in value.items()}
    if isinstance(value, list):
        return [_expanded(item, depth + 1, visited) for item in value]
    if isinstance(value, str | os.PathLike):
        return _VARIABLE.sub(lambda m: os.environ.get(m[1]) or m[2] or "", os.fspath(value)) or None
    return value
