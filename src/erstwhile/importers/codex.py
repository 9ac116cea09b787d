"""Codex's session files, which it calls rollouts."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from erstwhile.errors import quoted
from erstwhile.extraction.speakers import ROLES
from erstwhile.importers.base import Items, NotDataError, Records, Source, label
from erstwhile.importers.runs import other_type, role_of, text_content
from erstwhile.importers.transcripts import HOST_RECORDS, Entry, Session, ToolCall, read_session
from erstwhile.text.client_tools import shell_result, standard_call
from erstwhile.text.private import without_private
from erstwhile.types.base import from_json_text

FIELDS = (
    "type timestamp payload.type payload.id payload.cwd payload.git payload.source payload.model payload.role "
    "payload.content payload.call_id payload.name payload.arguments payload.input payload.action payload.output "
    "payload.item payload.internal_chat_message_metadata_passthrough"
)

_LINE_TYPES = ("session_meta", "response_item", "event_msg", "turn_context")
# Codex sends its own context as messages of the user's. Recent versions label them, and older ones don't.
_HOST_TEXT = re.compile(
    r"\s*(?:# AGENTS\.md instructions|<(?:environment_context|user_instructions|turn_aborted|user_shell_command"
    r"|user_action|skill|subagent_notification|hook_prompt|/?image)\b)"
)
_EDITOR_CONTEXT = re.compile(r"\A\s*# .*?^## My request(?: for Codex)?:", re.DOTALL | re.MULTILINE)
_REPORT = re.compile(r"((?:(?:Chunk ID|Wall time|Exit code|Process|Original token|Total output).*\n)+)Output:\n?")
_EXIT_CODE = re.compile(r"(?:Exit code:|exited with code) (-?\d+)")
_RUNNING = re.compile(r"running with session ID (\d+)")
_FAILURE = re.compile(r"apply_patch verification failed|[\w ]{0,30}(?:rejected|aborted) by user|unsupported call")

Payload = dict[str, Any]


def matches(value: object) -> bool:
    return isinstance(value, dict) and label(value) in _LINE_TYPES and isinstance(value.get("payload"), dict)


def read(source: Source, records: Callable[[], Records]) -> Items:
    rollout = _Rollout(Session("codex", Path(source.origin).stem))
    return read_session(source, records(), rollout.session, rollout.add)


class _Rollout:
    def __init__(self, session: Session) -> None:
        self.session = session
        self._has_header = False
        self._model: str | None = None
        self._calls: dict[str, ToolCall] = {}
        # Commands that outlived their call, with their output so far, by the id that later calls poll.
        self._running: dict[str, tuple[ToolCall, str]] = {}

    def add(self, place: str, line: Any) -> None:
        def add_entry(role: str, text: str = "", call: ToolCall | None = None) -> None:
            id, model = str(len(self.session.entries)), self._model if role == "assistant" else None
            self.session.add(Entry(place, id, role, text, [call] if call else [], line.get("timestamp"), model))

        payload = line.get("payload") or {}
        match label(line), label(payload):
            case "session_meta", _:
                self._read_header(payload)
            case "turn_context", _:
                self._model = payload.get("model")
            case "response_item", "message":
                if (role := role_of(payload["role"])) not in ROLES:
                    raise NotDataError(f"its role {quoted(role)} is unknown")
                if text := _message_text(payload | {"role": role}):
                    add_entry(role, text)
                else:
                    self.session.ignored[HOST_RECORDS] += 1
            case "response_item", "function_call" | "custom_tool_call" | "local_shell_call":
                call = self._calls[payload["call_id"]] = _call(payload)
                add_entry("assistant", call=None if self._polled(call) else call)
            case "response_item", "function_call_output" | "custom_tool_call_output":
                if answered := self._calls.get(payload["call_id"]):
                    self._read_output(answered, payload["output"])
                else:
                    self.session.ignored["the result of a call that is not in the file"] += 1
            case "event_msg", "item_completed" if _is_agent_command(item := payload["item"]):
                if item["id"] not in self._calls:
                    # The model ran it from a script, so it has no call of its own.
                    call = self._calls[item["id"]] = ToolCall("shell", {"command": item["command"]})
                    add_entry("assistant", call=call)
                _finish(self._calls[item["id"]], item.get("aggregated_output") or "", item["exit_code"])
            case ("event_msg" | "compacted", _) | ("response_item", "reasoning"):
                self.session.ignored[HOST_RECORDS] += 1
            case ("response_item", kind) | (kind, _):
                self.session.ignored[other_type(kind)] += 1

    def _read_header(self, header: Payload) -> None:
        # A fork repeats the header of the session that it came from.
        if not self._has_header:
            self._has_header, session = True, self.session
            session.id, session.folder = str(header["id"]), header.get("cwd")
            session.branch = (header.get("git") or {}).get("branch")
            session.is_subagent = isinstance(header.get("source"), dict) and "subagent" in header["source"]

    def _polled(self, call: ToolCall) -> tuple[ToolCall, str] | None:
        is_poll = call.tool == "write_stdin" and isinstance(call.arguments, dict)
        return self._running.get(str(call.arguments.get("session_id"))) if is_poll else None

    def _read_output(self, call: ToolCall, output: Any) -> None:
        call, earlier = self._polled(call) or (call, "")
        if call.result is not None:
            return
        text = output if isinstance(output, str) else text_content(output)
        if isinstance(fields := from_json_text(text), dict) and fields.keys() == {"output", "metadata"}:
            _finish(call, fields["output"], fields["metadata"].get("exit_code"))
        elif report := _REPORT.match(text):
            text = earlier + text[report.end() :]
            if running := _RUNNING.search(report[1]):
                self._running[running[1]] = call, text
            else:
                _finish(call, text, code[1] if (code := _EXIT_CODE.search(report[1])) else None)
        else:
            # A command that ran has a report.
            is_command = standard_call(call.tool, call.arguments)[0] == "Bash"
            call.result, call.failed = text, is_command or bool(_FAILURE.match(text))


def _message_text(message: Payload) -> str:
    blocks = message["content"]
    if message["role"] == "assistant":
        return text_content(blocks)
    if message["role"] != "user":
        return ""
    kinds = (message.get("internal_chat_message_metadata_passthrough") or {}).get("content_item_kinds") or []
    if len(kinds) == len(blocks):
        blocks = [
            block for block, kind in zip(blocks, kinds, strict=True) if kind.lower().startswith(("user.", "unknown"))
        ]
    text = "\n".join(text for block in blocks if not _HOST_TEXT.match(text := block.get("text") or ""))
    return _EDITOR_CONTEXT.sub("", without_private(text)).strip()


def _call(payload: Payload) -> ToolCall:
    if label(payload) == "local_shell_call":
        return ToolCall("local_shell", payload["action"])
    if label(payload) == "custom_tool_call":
        return ToolCall(payload["name"], {"input": payload["input"]})
    return ToolCall(payload["name"], from_json_text(payload["arguments"]))


def _is_agent_command(item: Payload) -> bool:
    return (
        label(item) == "commandexecution"
        and label(item, "source") != "user_shell"
        and item.get("exit_code") is not None
    )


def _finish(call: ToolCall, output: str, exit_code: int | str | None) -> None:
    code = int(exit_code or 0)
    call.result, call.failed = shell_result(output, code), code != 0
