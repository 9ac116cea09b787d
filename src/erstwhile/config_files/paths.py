"""The user's folders, and the store and workspace that apply when none is named."""

import os
from pathlib import Path

import platformdirs

from erstwhile.errors import InvalidError

DEFAULT_WORKSPACE = "default"


def user_config_folder() -> Path:
    return platformdirs.user_config_path("erstwhile", appauthor=False)


def user_data_folder() -> Path:
    return platformdirs.user_data_path("erstwhile", appauthor=False)


def is_server(address: str) -> bool:
    return address.lower().startswith(("http://", "https://"))


def choose_store(given: str | os.PathLike[str] | None, configured: str | None) -> tuple[str, str | None]:
    """The store's address and what named it, which is None for the default store."""
    if given is not None and not os.fspath(given).strip():
        raise InvalidError("store must not be empty")
    candidates = {"--store": given, "ERSTWHILE_STORE": os.environ.get("ERSTWHILE_STORE"), "the settings": configured}
    for source, address in candidates.items():
        if address:
            return os.fspath(address), source
    return str(user_data_folder() / "memory.db"), None
