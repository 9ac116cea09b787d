"""Telling the configured hooks what runs do. A hook watches: it can neither change a run nor break one."""

import json
import logging
import pkgutil
import shlex
import subprocess
import threading
from collections.abc import Sequence
from fnmatch import fnmatchcase
from queue import SimpleQueue

from erstwhile.config import Hook
from erstwhile.model.fields import JsonObject
from erstwhile.text.masking import mask_json

logger = logging.getLogger("erstwhile")

_SECONDS = 10


class Hooks:
    """One run's events reach the hooks in order, from a thread of their own."""

    def __init__(self, hooks: Sequence[Hook], about: JsonObject) -> None:
        self._hooks = [hook for hook in hooks if fnmatchcase(about["agent"], hook.agent)]
        self._about = about
        self._queue: SimpleQueue[JsonObject | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._deliver, name="erstwhile-hooks", daemon=True)
        if self._hooks:
            self._thread.start()

    def tell(self, event: str, **fields: object) -> None:
        if any(_listens(hook, event) for hook in self._hooks):
            self._queue.put({"event": event, **self._about, **mask_json(fields)})

    def close(self) -> None:
        if self._hooks:
            self._queue.put(None)
            self._thread.join(_SECONDS)

    def _deliver(self) -> None:
        while event := self._queue.get():
            for hook in (hook for hook in self._hooks if _listens(hook, event["event"])):
                try:
                    _run(hook, event)
                except Exception as error:  # noqa: BLE001 - a hook is the user's own code
                    logger.warning("The hook %s failed on %s: %s", hook.call or hook.command, event["event"], error)


def _listens(hook: Hook, event: str) -> bool:
    return any(fnmatchcase(event, pattern) for pattern in hook.events)


def _run(hook: Hook, event: JsonObject) -> None:
    if hook.call:
        pkgutil.resolve_name(hook.call)(event)
    elif hook.command:
        command = shlex.split(hook.command) if isinstance(hook.command, str) else hook.command
        # Its output goes to standard error, since standard output may be a run's result.
        subprocess.run(command, input=json.dumps(event).encode() + b"\n", stdout=2, timeout=_SECONDS, check=True)
