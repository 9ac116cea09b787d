"""Turning a host's event into a request, and the reply into the text that the conversation doesn't have yet."""

import json
import os
import re
import sys
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from erstwhile.errors import UnavailableError
from erstwhile.integrations.hooks import client, hosts
from erstwhile.integrations.hooks.requests import Reply, Request
from erstwhile.integrations.hooks.settings import CLAUDE_CODE, HookSettings, log_error, parse_options, seconds_from
from erstwhile.integrations.hooks.state import Conversation, Transcript, Transcripts, note_given
from erstwhile.providers.timeouts import BackgroundCall

Event = dict[str, Any]

_EVENTS = ("SessionStart", "UserPromptSubmit", "PostToolUseFailure", "Stop", "SessionEnd")
_DEFAULT_SECONDS = 5
_MAX_CHARACTERS = 20_000
_PRIVATE = re.compile("<private", re.IGNORECASE)


def respond(arguments: Sequence[str]) -> None:
    try:
        seconds = seconds_from("ERSTWHILE_HOOK_SECONDS", _DEFAULT_SECONDS)
        call = BackgroundCall(partial(_handle, arguments))
        if not call.wait(time.monotonic() + seconds):
            raise UnavailableError(f"the hook took over {seconds:g} s; raise ERSTWHILE_HOOK_SECONDS to wait longer")
        if (reply := call.result()) is not None:
            print(json.dumps(reply), flush=True)
    except Exception as error:  # noqa: BLE001 - nothing may reach the host
        log_error(error)


def _handle(arguments: Sequence[str]) -> dict[str, Any] | None:
    raw = json.loads(sys.stdin.buffer.read().decode("utf-8-sig", errors="replace"))
    options = parse_options(arguments)
    host = options.pop("host", CLAUDE_CODE)
    event = hosts.to_event(host, raw)
    if (name := event.get("hook_event_name")) not in _EVENTS:
        return None
    text = _text_for(event, HookSettings.load(options, event.get("cwd")), hosts.transcript_format(host))
    return hosts.to_reply(host, name, text)


def _text_for(event: Event, settings: HookSettings, format: str) -> str:
    name = event["hook_event_name"]
    conversation = Conversation(event.get("session_id"), event.get("agent_id"))
    source = event.get("source") if name == "SessionStart" else None
    # Most hosts give a cleared conversation a new id, and that has nothing to reset.
    if source == "compact" or (source == "clear" and conversation.is_known()):
        conversation.reset()
    answer = event.get("last_assistant_message") if name == "Stop" else None
    transcripts = _transcripts(event, settings, format)
    if name == "SessionStart":
        conversation.set_lacks_start(True)
    brief = brief_arguments(event, standing=conversation.lacks_start())
    if brief is None and not transcripts:
        return ""
    request = Request(settings, name, brief, conversation.reset_at(), transcripts, answer)
    reply = client.ask(request) or _without_resident(request)
    if reply.error:
        raise UnavailableError(reply.error)
    if name == "SessionStart" or (brief and brief.get("standing")):
        conversation.set_lacks_start(False)
    new = {line: item for line, item in zip(reply.lines, reply.items, strict=True) if conversation.claim(line)}
    if name == "UserPromptSubmit" and brief and settings.captures:
        note_given(brief["conversation"], brief["task"], list(new.values()))
    return "\n".join([reply.opening, *new, reply.closing]) if new else ""


def brief_arguments(event: Event, *, standing: bool) -> dict[str, Any] | None:
    arguments: dict[str, Any] = {"conversation": event.get("session_id") or None}
    name = event["hook_event_name"]
    if name == "SessionStart":
        return arguments
    if name == "UserPromptSubmit" and event["prompt"].strip():
        arguments |= {"task": event["prompt"], "standing": standing}
    elif name == "PostToolUseFailure" and event.get("error") and not event.get("is_interrupt"):
        arguments["calls"] = [{"tool": event["tool_name"], "args": event.get("tool_input"), "error": event["error"]}]
    else:
        return None
    if _PRIVATE.search(json.dumps(arguments)):
        # Imported late, because masking compiles many patterns.
        from erstwhile.text.private import without_private_json

        arguments = without_private_json(arguments)
    return arguments | ({"task": arguments["task"][:_MAX_CHARACTERS]} if "task" in arguments else {})


def _transcripts(event: Event, settings: HookSettings, format: str) -> list[Transcript]:
    """What to capture now. Any hook picks up what `Stop` missed, such as an interrupted turn."""
    name, transcripts = event["hook_event_name"], Transcripts(settings)
    if not settings.captures:
        transcripts.clear()
        return []
    own = []
    if (path := event.get("transcript_path")) and name != "PostToolUseFailure":
        own = [transcripts.track(os.fspath(Path(path).expanduser().absolute()), format, ends_turn=name == "Stop")]
    if name == "SessionStart":
        # An earlier session may have been killed, or have ended a moment ago.
        return transcripts.changed()
    return [transcript for transcript in own if name == "Stop" or transcript.has_changed()]


def _without_resident(request: Request) -> Reply:
    if request.transcripts:
        client.capture_detached(request._replace(brief=None))
    if request.brief is None:
        return Reply()
    from erstwhile.integrations.hooks import briefs, memories

    return briefs.answer(memories.Memories(background=False), request)
