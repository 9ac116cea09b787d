"""Storing a finished turn, in a process of its own that the host doesn't wait for."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from erstwhile.integrations.hooks.settings import HookSettings, log_error

# The host may signal the end of a turn before it has written the turn's last lines.
_QUIET_PERIOD = 1.0
_TRANSCRIPT_TIMEOUT = 5.0


def start(event: dict[str, Any], options: dict[str, str]) -> None:
    transcript = Path(event["transcript_path"]).expanduser()
    # A conversation's first turn may end before its file exists.
    size = transcript.stat().st_size if transcript.exists() else 0
    job = {"transcript": str(transcript), "size": size, "cwd": event.get("cwd"), "options": options, "at": time.time()}
    # The host waits until every copy of its pipes is closed, and may end a hook's whole process group.
    child = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        creationflags=getattr(subprocess, "DETACHED_PROCESS", 0),
    )
    if child.stdin:
        with child.stdin:
            child.stdin.write(json.dumps(job).encode())


def capture(job: dict[str, Any]) -> None:
    settings = HookSettings.load(job["options"], job["cwd"])

    from erstwhile.config import config_from
    from erstwhile.importers import Importer, claude_code
    from erstwhile.integrations.base import call
    from erstwhile.memory import Memory
    from erstwhile.types.transfer import Imported

    config = config_from(settings.layers).model_copy(update={"background": False})
    transcript = Path(job["transcript"])
    while (now := time.time()) < job["at"] + _TRANSCRIPT_TIMEOUT:
        if transcript.exists() and now > max(job["at"], transcript.stat().st_mtime) + _QUIET_PERIOD:
            break
        time.sleep(0.05)
    # The next turn may have begun by now.
    items = claude_code.last_turn(transcript, config.limits, since=job["size"])
    with Memory(settings.store, settings.workspace, config) as memory:

        def send(records: list[dict[str, Any]]) -> Imported:
            captured = [record | {"origin": "captured"} for record in records]
            return Imported.model_validate(call(memory, "memory_import", records=captured))

        for skipped in Importer(send, config.limits).store(items).skipped:
            log_error(ValueError(f"{skipped.place}: {skipped.reason}"))


if __name__ == "__main__":
    try:
        if hasattr(os, "nice"):
            os.nice(5)
        capture(json.load(sys.stdin))
    except Exception as error:  # noqa: BLE001 - a detached process has nowhere to print a traceback
        log_error(error)
