"""Answering a hook's request with `memory_brief`."""

import time
from contextlib import suppress
from functools import partial

from erstwhile.context.handoff import EARLIER_SESSION
from erstwhile.errors import NotFoundError, describe
from erstwhile.importers.base import storable
from erstwhile.integrations.hooks import capture
from erstwhile.integrations.hooks.memories import Memories, store_exists
from erstwhile.integrations.hooks.requests import Reply, Request
from erstwhile.integrations.hooks.settings import HookSettings
from erstwhile.memory import Memory
from erstwhile.providers.timeouts import BackgroundCall
from erstwhile.types.profile import BriefItem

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
    arguments = storable(request.brief)
    conversation, reset_at = arguments["conversation"], request.reset_at
    # After compaction the model has lost the conversation's earlier turns, and has only the later ones.
    brief = memory.brief(**arguments | ({"conversation": f"{conversation} (compacted)"} if reset_at else {}))
    if not brief.items:
        return Reply()
    opening, *lines, closing = brief.text.rsplit("\n", len(brief.items) + 1)
    pairs = list(zip(lines, brief.items, strict=True))
    if reset_at:
        pairs = [
            (kept, item)
            for line, item in pairs
            if (kept := _after_compaction(memory, conversation, reset_at, line, item))
        ]
    items = tuple(item.model_dump() for _, item in pairs)
    return Reply(opening, tuple(line for line, _ in pairs), closing, items=items)


def _after_compaction(memory: Memory, conversation: str, reset_at: float, line: str, item: BriefItem) -> str | None:
    """None for what the model still has, and for likely files, since the work is under way."""
    if item.id.startswith("ep_"):
        with suppress(NotFoundError):
            episode = memory.get(item.id)
            if episode.metadata.get("conversation_id") == conversation:
                is_lost = episode.timestamp.timestamp() <= reset_at
                return line.replace(f" {EARLIER_SESSION}, ", " earlier in this session, ", 1) if is_lost else None
    return None if item.type == "files" else line


def warm_up(memories: Memories, settings: HookSettings) -> None:
    """Loads the model and the indexes while the user types their first prompt."""
    if store_exists(settings):
        with memories.use(settings) as memory:
            if not memory.is_remote:
                memory.brief("How is this project built and tested?", standing=False)
