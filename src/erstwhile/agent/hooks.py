"""Delivering a run's events to the configured hooks. A hook only observes: it can't change or fail a run."""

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
from erstwhile.text.masking import mask_json
from erstwhile.types.base import JsonObject

logger = logging.getLogger("erstwhile")

_TIMEOUT_SECONDS = 10


class Hooks:
    """Delivers one run's events in order, on a separate thread."""

    def __init__(self, hooks: Sequence[Hook], run_fields: JsonObject) -> None:
        self._hooks = [hook for hook in hooks if fnmatchcase(run_fields["agent"], hook.agent)]
        self._run_fields = run_fields
        self._queue: SimpleQueue[JsonObject | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._deliver, name="erstwhile-hooks", daemon=True)
        if self._hooks:
            self._thread.start()

    def notify(self, event: str, **fields: object) -> None:
        if any(_subscribes(hook, event) for hook in self._hooks):
            self._queue.put({"event": event, **self._run_fields, **mask_json(fields)})

    def close(self) -> None:
        if self._hooks:
            self._queue.put(None)
            self._thread.join(_TIMEOUT_SECONDS)

    def _deliver(self) -> None:
        while event := self._queue.get():
            for hook in (hook for hook in self._hooks if _subscribes(hook, event["event"])):
                try:
                    _call_hook(hook, event)
                except Exception as error:  # noqa: BLE001 - a hook is the user's own code
                    logger.warning("The hook %s failed on %s: %s", hook.call or hook.command, event["event"], error)


def _subscribes(hook: Hook, event: str) -> bool:
    return any(fnmatchcase(event, pattern) for pattern in hook.events)


def _call_hook(hook: Hook, event: JsonObject) -> None:
    if hook.call:
        pkgutil.resolve_name(hook.call)(event)
    elif hook.command:
        command = shlex.split(hook.command) if isinstance(hook.command, str) else hook.command
        # Its output goes to standard error, since standard output may be a run's result.
        subprocess.run(
            command, input=json.dumps(event).encode() + b"\n", stdout=2, timeout=_TIMEOUT_SECONDS, check=True
        )
