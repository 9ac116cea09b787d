"""Finding and reading the file of settings. It is apart from their models, which a hook has no time to import."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import platformdirs

from erstwhile.errors import InvalidError

# Other programs keep their settings in this file too.
SHARED_FILE = Path("config/config.yaml")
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


def chosen_store(given: str | os.PathLike[str] | None, configured: str | None) -> str:
    if given is not None and not os.fspath(given).strip():
        raise InvalidError("store must not be empty")
    default = platformdirs.user_data_path("erstwhile", appauthor=False) / "memory.db"
    return os.fspath(given or os.environ.get("ERSTWHILE_STORE") or configured or default)


def read_yaml(path: Path) -> Mapping[str, Any]:
    import yaml

    from erstwhile.text.decoding import decode

    class Loader(yaml.SafeLoader):
        """Reads past the custom tags in other programs' sections."""

    Loader.add_multi_constructor("", lambda *_: None)
    try:
        settings = yaml.load(decode(path.read_bytes()), Loader) or {}
    except OSError as error:
        raise InvalidError(f"can't read the config file {path}: {error.strerror}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InvalidError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(settings, dict):
        raise InvalidError(f"{path} must hold a mapping of settings")
    return settings


def expand(value: Any, depth: int = 0) -> Any:
    """Fills in `${VAR}` and `${VAR:-default}`. A value that comes out empty counts as not given."""
    if depth > 8:
        raise InvalidError("the settings are nested too deeply")
    if isinstance(value, Mapping):
        return {name: expand(item, depth + 1) for name, item in value.items()}
    if isinstance(value, list):
        return [expand(item, depth + 1) for item in value]
    if isinstance(value, str | os.PathLike):
        return _VARIABLE.sub(lambda m: os.environ.get(m[1]) or m[2] or "", os.fspath(value)) or None
    return value
