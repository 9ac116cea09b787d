"""A coding agent's hooks: the brief for a new conversation, a prompt or a failed call, and the capture of turns.

A hook is a new process that its host waits for. It leaves the work to the resident process, and must not import
pydantic, SQLAlchemy, numpy or typer unless that is unavailable.
"""

import gc
import os
from collections.abc import Sequence
from typing import NoReturn


def run(arguments: Sequence[str]) -> NoReturn:
    """Answers the event on standard input. Any exit code but 0 would show as an error, or reject the user's prompt."""
    gc.disable()
    try:
        from erstwhile.integrations.hooks import events

        events.respond(arguments)
    finally:
        # Exits without joining any thread that is still waiting for the store.
        os._exit(0)
