"""Claude Code's hooks: memory for a new conversation and for each prompt, and the capture of a finished turn.

A hook is a new process that its host waits for, so it must not import pydantic, SQLAlchemy, numpy or typer.
"""

import gc
import json
import os
import sys
import threading
from collections.abc import Sequence
from typing import Any, NoReturn

from erstwhile.integrations.hooks.settings import HookSettings, log_error, parse_options

_PROCESS_TIMEOUT = 8


def run(arguments: Sequence[str]) -> NoReturn:
    """Answers the event on standard input. Any exit code but 0 would show as an error, or reject the user's prompt."""
    gc.disable()
    try:
        watchdog = threading.Timer(_PROCESS_TIMEOUT, os._exit, [0])
        watchdog.start()
        event = json.loads(sys.stdin.buffer.read().decode("utf-8-sig", errors="replace"))
        if reply := _handle(event, arguments):
            print(json.dumps(reply), flush=True)
    except Exception as error:  # noqa: BLE001 - nothing may reach the host
        log_error(error)
    finally:
        # Exits without joining any thread that is still waiting for the store.
        os._exit(0)


def _handle(event: dict[str, Any], arguments: Sequence[str]) -> dict[str, Any] | None:
    name = event.get("hook_event_name")
    if name == "Stop":
        from erstwhile.integrations.hooks import capture

        capture.start(event, parse_options(arguments))
    elif name in ("SessionStart", "UserPromptSubmit"):
        from erstwhile.integrations.hooks import excerpts, lookup

        settings = HookSettings.load(parse_options(arguments), event.get("cwd"))
        prompt = None if name == "SessionStart" else event["prompt"]
        if text := excerpts.format_block(lookup.find_excerpts(settings, prompt, event.get("session_id"))):
            return {"hookSpecificOutput": {"hookEventName": name, "additionalContext": text}}
    return None
