"""Answering a hook's request with `memory_brief`."""

import time
from contextlib import suppress
from functools import partial

from erstwhile.errors import NotFoundError, describe
from erstwhile.importers.base import valid_unicode
from erstwhile.integrations.hooks import capture
from erstwhile.integrations.hooks.memories import Memories, store_exists
from erstwhile.integrations.hooks.requests import Reply, Request
from erstwhile.integrations.hooks.settings import HookSettings
from erstwhile.memory import Memory
from erstwhile.providers.timeouts import BackgroundCall

_CAPTURE_SECONDS = 1.5


def answer(memories: Memories, request: Request) -> Reply:
    try:
        if request.event == "SessionStart" and request.transcripts:
            # The handoff needs the last turn of the previous session. A failure is retried after the reply.
            catch_up = BackgroundCall(partial(capture.capture, memories, request.settings, request.transcripts))
            catch_up.wait(time.monotonic() + _CAPTURE_SECONDS)
        if not store_exists(request.settings):
            return Reply()
        with memories.use(request.settings) as memory:
            return _brief(memory, request)
    except Exception as error:  # noqa: BLE001 - the hook logs it
        return Reply(error=describe(error))


def _brief(memory: Memory, request: Request) -> Reply:
    arguments = valid_unicode(request.brief)
    conversation, reset_at = arguments["conversation"], request.reset_at
    # After compaction the model has lost the conversation's earlier turns, and has only the later ones.
    brief = memory.brief(**arguments | ({"conversation": None} if reset_at else {}))
    if not brief.items:
        return Reply()

    def is_in_context(id: str) -> bool:
        if reset_at and id.startswith("ep_"):
            with suppress(NotFoundError):
                episode = memory.get(id)
                is_own = episode.metadata.get("conversation_id") == conversation
                return is_own and episode.timestamp.timestamp() > reset_at
        return False

    opening, *lines, closing = brief.text.rsplit("\n", len(brief.items) + 1)
    lines = [line for line, item in zip(lines, brief.items, strict=True) if not is_in_context(item.id)]
    return Reply(opening, tuple(lines), closing)


def warm_up(memories: Memories, settings: HookSettings) -> None:
    """Loads the model and the indexes while the user types their first prompt."""
    if store_exists(settings):
        with memories.use(settings) as memory:
            if not memory.is_remote:
                memory.brief("How is this project built and tested?", standing=False)
