"""Importing modules on first use, safely under threads and forks."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import Any

from erstwhile.fork_safety import ForkGuard

_lock = threading.RLock()


@contextmanager
def importing() -> Iterator[None]:
    """Wraps a late import of a part of this package.

    Two threads that import a package and its submodule at once can deadlock, or see the package half initialised.
    A child that is forked during an import can never import that module.
    """
    with ForkGuard(), _lock:
        yield


class LateModule:
    """Stands for a module, which it imports when an attribute is first read."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._module: ModuleType | None = None

    def __getattr__(self, attribute: str) -> Any:
        if self._module is None:
            with importing():
                self._module = import_module(self._name)
        return getattr(self._module, attribute)
