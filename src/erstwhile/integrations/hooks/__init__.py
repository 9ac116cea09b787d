"""Claude Code's hooks: memory for a new conversation and for each prompt, and the capture of a finished turn.

A hook is a new process that its host waits for, so nothing on its way imports pydantic, SQLAlchemy, numpy or typer.
"""

import gc
import json
import os
import sys
import threading
from collections.abc import Sequence
from typing import Any, NoReturn

from erstwhile.integrations.hooks.settings import Setting, options_of, report

_LONGEST_LIFE_SECONDS = 8


def run(arguments: Sequence[str]) -> NoReturn:
    """Answers the event on standard input. Any exit code but 0 would show as an error, or reject the user's prompt."""
    gc.disable()
    try:
        watchdog = threading.Timer(_LONGEST_LIFE_SECONDS, os._exit, [0])
        watchdog.start()
        event = json.loads(sys.stdin.buffer.read().decode("utf-8-sig", errors="replace"))
        if reply := _answer(event, arguments):
            print(json.dumps(reply), flush=True)
    except Exception as error:  # noqa: BLE001 - nothing may reach the host
        report(error)
    finally:
        # It doesn't wait for a thread that is still waiting for the store.
        os._exit(0)


def _answer(event: dict[str, Any], arguments: Sequence[str]) -> dict[str, Any] | None:
    name = event.get("hook_event_name")
    if name == "Stop":
        from erstwhile.integrations.hooks import capture

        capture.start(event, options_of(arguments))
    elif name in ("SessionStart", "UserPromptSubmit"):
        from erstwhile.integrations.hooks import excerpts, lookup

        setting = Setting.of(options_of(arguments), event.get("cwd"))
        prompt = None if name == "SessionStart" else event["prompt"]
        if text := excerpts.block(lookup.look(setting, prompt, event.get("session_id"))):
            return {"hookSpecificOutput": {"hookEventName": name, "additionalContext": text}}
    return None
