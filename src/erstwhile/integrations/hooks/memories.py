"""The memories that a process holds open for hooks: one for each workspace, with its project's own settings."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from erstwhile.config import config_from
from erstwhile.integrations.hooks.settings import HookSettings
from erstwhile.memory import Memory

# Each holds its own copy of the embedding model.
_MAX_OPEN = 4


def store_exists(settings: HookSettings) -> bool:
    return "://" in settings.store or _inode(settings.store) is not None


def _inode(store: str) -> int | None:
    with suppress(OSError):
        return None if "://" in store else Path(store).stat().st_ino
    return None


@dataclass(eq=False)
class _Entry:
    settings: HookSettings
    memory: Memory | None = None
    inode: int | None = None
    users: int = 0
    used_at: float = 0
    opening: threading.Lock = field(default_factory=threading.Lock)

    def is_for_workspace(self, settings: HookSettings) -> bool:
        return (self.settings.store, self.settings.workspace) == (settings.store, settings.workspace)

    def serves(self, settings: HookSettings) -> bool:
        # The user may have deleted the store's file, or restored a backup in its place.
        is_same_file = self.memory is None or self.inode == _inode(settings.store)
        return self.is_for_workspace(settings) and self.settings.layers == settings.layers and is_same_file


class Memories:
    def __init__(self, *, background: bool) -> None:
        """With `background`, each memory runs the background work that its settings allow."""
        self._background = background
        self._lock = threading.Lock()
        # The most recently used is last.
        self._entries: list[_Entry] = []

    @contextmanager
    def use(self, settings: HookSettings) -> Iterator[Memory]:
        with self._lock:
            entry = next((entry for entry in self._entries if entry.serves(settings)), None) or _Entry(settings)
            self._entries = [*(other for other in self._entries if other is not entry), entry]
            entry.users += 1
        try:
            # A store that is slow to open delays only the hooks that use it.
            with entry.opening:
                memory = entry.memory or self._open(entry)
            yield memory
        finally:
            with self._lock:
                entry.users, entry.used_at = entry.users - 1, time.monotonic()

    def _open(self, entry: _Entry) -> Memory:
        config = config_from(entry.settings.layers)
        # The user waits for every retry of a brief, and the next hook repeats a capture that failed.
        config = config.model_copy(update={"background": config.background and self._background, "remote_retries": 0})
        memory = Memory(entry.settings.store, entry.settings.workspace, config)
        entry.inode, entry.memory = _inode(entry.settings.store), memory
        return memory

    def close_idle(self, seconds: float) -> None:
        """Also closes those past the limit, and those whose workspace has been opened with newer settings."""
        with self._lock:
            closing = [
                entry
                for newer, entry in ((self._entries[at + 1 :], entry) for at, entry in enumerate(self._entries))
                if not entry.users
                and (
                    time.monotonic() - entry.used_at >= seconds
                    or len(newer) >= _MAX_OPEN
                    or any(other.is_for_workspace(entry.settings) for other in newer)
                )
            ]
            self._entries = [entry for entry in self._entries if entry not in closing]
        for entry in closing:
            if entry.memory:
                entry.memory.close()
