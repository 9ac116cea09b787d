"""Claude Code transcripts: the messages, and a trace for each turn that called tools."""

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any

from erstwhile.errors import InvalidError
from erstwhile.extraction.speakers import decline_reason
from erstwhile.importers.base import Item, Items, Records, Source, ignored_entry, iso_time, label, non_empty, read_each
from erstwhile.importers.runs import message_fields, role_of, text_content, trace_item, with_standard_blocks
from erstwhile.text.private import PLACEHOLDER, without_private, without_private_json
from erstwhile.traces.commands import command_of
from erstwhile.traces.files import path_argument
from erstwhile.types.base import Limits
from erstwhile.types.traces import Call
from erstwhile.types.transfer import Skipped

FIELDS = (
    "type uuid parentUuid sessionId agentId timestamp cwd gitBranch isMeta isSidechain isCompactSummary "
    "isApiErrorMessage attachment message.role message.content message.model"
)

_BOOKKEEPING = {"summary": "leafUuid", "file-history-snapshot": "messageId", "queue-operation": "sessionId"}
_HOST_MARKUP = re.compile(
    r"<(local-command-\w+|command-message|bash-\w+|ide_\w+|task-notification|user-prompt-submit-hook)>.*?(?:</\1>|\Z)"
    r"|^\[Request interrupted by user[^\]]*\]",
    re.DOTALL,
)
_COMMAND = re.compile(r"\s*</?command-(?:name|args)>\s*")
_BLOCK_BYTES = 1 << 16
_MAX_DECLINED_CHARACTERS = 200

Line = dict[str, Any]


def matches(value: object) -> bool:
    if not isinstance(value, dict) or not isinstance(value.get("type"), str):
        return False
    return _BOOKKEEPING.get(label(value)) in value or {"uuid", "sessionId", "message"} <= value.keys()


def read(source: Source, records: Callable[[], Records]) -> Items:
    read_turn = partial(_read_turn, source.limits)
    start, turn, ignored_count = source.place, list[Line](), 0
    for place, value in records():
        if isinstance(value, InvalidError):
            yield Skipped(place=place, reason=str(value))
        elif (line := _parse_line(value)) is None:
            ignored_count += 1
        else:
            if turn and _is_prompt(line):
                yield from read_each([(start, turn)], read_turn)
                turn = []
            start = start if turn else place
            turn.append(line)
    yield from read_each([(start, turn)], read_turn) if turn else [ignored_entry(source.place, "it holds no messages")]
    if ignored_count and turn:
        yield ignored_entry(f"{source.place} ({ignored_count:,} of its lines)", "summaries, meta lines and bookkeeping")


def last_turn(path: Path, limits: Limits, since: int | None = None, earliest: int = 0) -> list[Item]:
    """The messages and trace of the final turn, exactly as an import of the whole transcript gives them.

    With `since`, it starts at the turn that was the final one when the file had that many bytes. Turns that began
    before the offset `earliest` are left out.
    """
    turn: list[Line] = []
    later: list[Item] = []
    for start, text in _lines_backwards(path, limits.request_bytes):
        if start < earliest:
            return later
        # The last line may still be being written.
        with suppress(ValueError, RecursionError):
            if line := _parse_line(json.loads(text)):
                turn.append(line)
                if _is_prompt(line):
                    later, turn = _turn_items(path, turn[::-1], limits) + later, []
                    if since is None or start < since:
                        return later
    return _turn_items(path, turn[::-1], limits) + later


def has_answer(path: Path, answer: str) -> bool:
    """Whether the latest turn ends with this text of the assistant's."""
    with suppress(InvalidError, OSError):
        for _, text in _lines_backwards(path, Limits().request_bytes):
            with suppress(ValueError, RecursionError):
                if (line := _parse_line(json.loads(text))) and not line.get("isSidechain"):
                    is_answer = line["type"] == "assistant" and bool(line["text"])
                    return is_answer and without_private(text_content(answer)).endswith(line["text"])
    return False


def _turn_items(path: Path, turn: list[Line], limits: Limits) -> list[Item]:
    return [item for item in read_each([(str(path), turn)], partial(_read_turn, limits)) if isinstance(item, Item)]


def _lines_backwards(path: Path, max_bytes: int) -> Iterator[tuple[int, bytes]]:
    """Each line, with the offset at which it starts."""
    with path.open("rb") as file:
        end = offset = file.seek(0, os.SEEK_END)
        rest, start = b"", end + 1
        while offset:
            if end - offset > max_bytes:
                raise InvalidError(f"the last turn of {path} is past the limit of {max_bytes:,} (limits.request_bytes)")
            size = min(offset, max(_BLOCK_BYTES, len(rest)))
            offset = file.seek(offset - size)
            rest, *lines = (file.read(size) + rest).split(b"\n")
            for line in reversed(lines):
                start -= len(line) + 1
                yield start, line
        yield 0, rest


def _parse_line(line: Any) -> Line | None:
    """Normalises a user, assistant or tool line. It uses no context, so reading can start anywhere in the file."""
    if not isinstance(line, dict) or any(map(line.get, ("isMeta", "isCompactSummary", "isApiErrorMessage"))):
        return None
    queued = line.get("attachment")
    if isinstance(queued, dict) and label(queued) == "queued_command":
        line = line | {"type": "user", "message": {"content": queued.get("prompt")}, "queued": True}
    line, message = line | {"type": role_of(label(line))}, line.get("message")
    if line["type"] not in ("user", "assistant") or not isinstance(message, dict) or "uuid" not in line:
        return None
    content = with_standard_blocks(message.get("content"))
    blocks = [block for block in content if isinstance(block, dict)] if isinstance(content, list) else []
    text = without_private(text_content(content))
    is_command = line["type"] == "user" and "<command-name>" in text
    if line["type"] == "user":
        text = _COMMAND.sub(" ", _HOST_MARKUP.sub("", text)).strip()
    tools = [_without_images(block) for block in blocks if block.get("type") in ("tool_use", "tool_result")]
    tools = without_private_json(tools)
    copied = {name: line.get(name) for name in line if name not in ("message", "toolUseResult", "attachment")}
    derived = {"text": text, "tools": tools, "model": message.get("model"), "command": is_command}
    return copied | derived if (text or tools) and message.get("model") != "<synthetic>" else None


def _without_images(block: Line) -> Line:
    if block["type"] == "tool_result" and isinstance(block.get("content"), list):
        return block | {"content": text_content(block["content"]) or "[no text]"}
    return block


def _is_prompt(line: Line) -> bool:
    return line["type"] == "user" and not (line["tools"] or line.get("isSidechain") or line.get("queued"))


def _read_turn(limits: Limits, place: str, lines: list[Line]) -> Iterator[Item | Skipped]:
    main = [line for line in lines if not line.get("isSidechain")]
    # A command that the host answered itself, such as /clear, is not part of the conversation.
    if len(main) == 1 and main[0]["command"]:
        main = []
    blocks = (block for line in lines for block in line["tools"])
    uses = {str(block.get("id")): block for block in blocks if block["type"] == "tool_use"}
    for line in lines if main or lines[0].get("isSidechain") else ():
        yield from _decline_reasons(place, line, uses)
        if line["text"] not in ("", PLACEHOLDER) and not line.get("isSidechain"):
            fields = message_fields(line["type"], line["text"], _metadata(line), **_source_fields(line))
            yield Item(place, fields, identity=("claude-code", line["uuid"]))
    # A subagent's prompt was written by the agent, so it is the goal of a trace and not a message.
    roots: dict[str, str] = {}
    chains: dict[str, list[Line]] = {}
    for line in lines:
        if line.get("isSidechain"):
            root = str(line.get("agentId") or roots.get(line.get("parentUuid") or "", line["uuid"]))
            roots[line["uuid"]] = root
            chains.setdefault(root, []).append(line)
    for chain in (main, *chains.values()):
        if any(block["type"] == "tool_use" for line in chain for block in line["tools"]):
            yield _read_trace(place, chain, limits)


def _decline_reasons(place: str, line: Line, uses: dict[str, Line]) -> Iterator[Item]:
    """The user's words in the results of declined calls, as messages of their own."""
    seen = {None, PLACEHOLDER}
    for block in line["tools"]:
        if not (block.get("is_error") and (use := uses.get(id := str(block.get("tool_use_id"))))):
            continue
        call = Call(id=id, tool=str(use.get("name")), args=use.get("input"), result=block.get("content"), failed=True)
        if (reason := decline_reason(call)) not in seen and reason:
            seen.add(reason)
            about = {
                "declined_tool": call.tool,
                "declined_file": path_argument(call),
                "declined_command": command_of(call),
            }
            short = {name: text for name, text in about.items() if text and len(text) <= _MAX_DECLINED_CHARACTERS}
            fields = message_fields("user", reason, _metadata(line) | short, **_source_fields(line))
            yield Item(place, fields, identity=("claude-code", line["uuid"], id))


def _read_trace(place: str, chain: list[Line], limits: Limits) -> Item | Skipped:
    first, last = chain[0], chain[-1]
    messages = [
        {"role": line["type"], "content": [{"text": line["text"]}, *line["tools"]], "timestamp": line.get("timestamp")}
        for line in chain
    ]
    run = {"messages": messages, "environment": non_empty(working_directory=first.get("cwd"))}
    metadata = _metadata(first) | non_empty(
        updated_at=iso_time(last.get("timestamp")), subagent=first.get("isSidechain") or None
    )
    fields = _source_fields(first) | {"author": "claude-code", "metadata": metadata}
    key = f"claude-code:{first['uuid']}"
    return trace_item(place, key, last["uuid"], run, fields, limits, has_messages=not first.get("isSidechain"))


def _source_fields(line: Line) -> dict[str, Any]:
    # A Windows path takes either separator, so this reads a transcript from any system.
    project = PureWindowsPath(line.get("cwd") or "").name
    return non_empty(source="claude-code", channel=project, timestamp=line.get("timestamp"))


def _metadata(line: Line) -> dict[str, Any]:
    return non_empty(conversation_id=line.get("sessionId"), branch=line.get("gitBranch"), model=line["model"])
