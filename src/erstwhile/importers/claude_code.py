"""Claude Code transcripts: what was said, and a trace for each turn that called tools."""

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any

from erstwhile.errors import InvalidError
from erstwhile.importers.base import Found, Item, Records, Source, each, iso, passed_over, present
from erstwhile.importers.runs import message_fields, said, trace_item
from erstwhile.types.base import Limits
from erstwhile.types.transfer import Skipped

_BOOKKEEPING = {"summary": "leafUuid", "file-history-snapshot": "messageId", "queue-operation": "sessionId"}
_FROM_THE_HOST = re.compile(
    r"<(local-command-\w+|command-message|bash-\w+|ide_\w+|task-notification|user-prompt-submit-hook)>.*?(?:</\1>|\Z)"
    r"|^\[Request interrupted by user[^\]]*\]",
    re.DOTALL,
)
_COMMAND = re.compile(r"\s*</?command-(?:name|args)>\s*")
_BLOCK_BYTES = 1 << 16

Line = dict[str, Any]


def matches(value: object) -> bool:
    if not isinstance(value, dict) or not isinstance(value.get("type"), str):
        return False
    return _BOOKKEEPING.get(value["type"]) in value or {"uuid", "sessionId", "message"} <= value.keys()


def read(source: Source, records: Callable[[], Records]) -> Found:
    read_turn = partial(_turn, source.limits)
    start, turn, others = source.place, list[Line](), 0
    for place, value in records():
        if isinstance(value, InvalidError):
            yield Skipped(place=place, reason=str(value))
        elif (line := _spoken(value)) is None:
            others += 1
        else:
            if turn and _is_prompt(line):
                yield from each([(start, turn)], read_turn)
                turn = []
            start = start if turn else place
            turn.append(line)
    yield from each([(start, turn)], read_turn) if turn else [passed_over(source.place, "it holds no messages")]
    if others and turn:
        yield passed_over(f"{source.place} ({others:,} of its lines)", "summaries, meta lines and bookkeeping")


def last_turn(path: Path, limits: Limits, since: int | None = None) -> list[Item]:
    """The messages and trace of the final turn, exactly as an import of the whole transcript gives them.

    With `since`, it starts at the turn that was the final one when the file had that many bytes.
    """
    turn: list[Line] = []
    later: list[Item] = []
    for start, text in _lines_backwards(path, limits.request_bytes):
        # The last line may still be being written.
        with suppress(ValueError, RecursionError):
            if line := _spoken(json.loads(text)):
                turn.append(line)
                if _is_prompt(line):
                    later, turn = _items(path, turn[::-1], limits) + later, []
                    if since is None or start < since:
                        return later
    return _items(path, turn[::-1], limits) + later


def _items(path: Path, turn: list[Line], limits: Limits) -> list[Item]:
    return [one for one in each([(str(path), turn)], partial(_turn, limits)) if isinstance(one, Item)]


def _lines_backwards(path: Path, most: int) -> Iterator[tuple[int, bytes]]:
    """Each line, with the offset at which it starts."""
    with path.open("rb") as file:
        end = at = file.seek(0, os.SEEK_END)
        rest, start = b"", end + 1
        while at:
            if end - at > most:
                raise InvalidError(f"the last turn of {path} is past the limit of {most:,} (limits.request_bytes)")
            size = min(at, max(_BLOCK_BYTES, len(rest)))
            at = file.seek(at - size)
            rest, *whole = (file.read(size) + rest).split(b"\n")
            for line in reversed(whole):
                start -= len(line) + 1
                yield start, line
        yield 0, rest


def _spoken(line: Any) -> Line | None:
    """A line of the user, the assistant or a tool. Each is judged alone, so that reading can start anywhere."""
    if not isinstance(line, dict) or any(map(line.get, ("isMeta", "isCompactSummary", "isApiErrorMessage"))):
        return None
    queued = line.get("attachment")
    if isinstance(queued, dict) and queued.get("type") == "queued_command":
        line = line | {"type": "user", "message": {"content": queued.get("prompt")}, "queued": True}
    message = line.get("message")
    if line.get("type") not in ("user", "assistant") or not isinstance(message, dict) or "uuid" not in line:
        return None
    content = message.get("content")
    blocks = [block for block in content if isinstance(block, dict)] if isinstance(content, list) else []
    text = said(content)
    is_command = line["type"] == "user" and "<command-name>" in text
    if line["type"] == "user":
        text = _COMMAND.sub(" ", _FROM_THE_HOST.sub("", text)).strip()
    tools = [_without_pictures(block) for block in blocks if block.get("type") in ("tool_use", "tool_result")]
    kept = {name: line.get(name) for name in line if name not in ("message", "toolUseResult", "attachment")}
    own = {"text": text, "tools": tools, "model": message.get("model"), "command": is_command}
    return kept | own if (text or tools) and message.get("model") != "<synthetic>" else None


def _without_pictures(block: Line) -> Line:
    if block["type"] == "tool_result" and isinstance(block.get("content"), list):
        return block | {"content": said(block["content"]) or "[no text]"}
    return block


def _is_prompt(line: Line) -> bool:
    return line["type"] == "user" and not (line["tools"] or line.get("isSidechain") or line.get("queued"))


def _turn(limits: Limits, place: str, lines: list[Line]) -> Iterator[Item | Skipped]:
    main = [line for line in lines if not line.get("isSidechain")]
    # A command that the host answered itself, such as /clear, is no part of the conversation.
    if len(main) == 1 and main[0]["command"]:
        main = []
    for line in main:
        if line["text"]:
            fields = message_fields(line["type"], line["text"], _metadata(line), **_whence(line))
            yield Item(place, fields, identity=("claude-code", line["uuid"]))
    # A subagent's prompt was written by the agent, so it is the goal of a trace and nobody's message.
    roots: dict[str, str] = {}
    chains: dict[str, list[Line]] = {}
    for line in lines:
        if line.get("isSidechain"):
            root = str(line.get("agentId") or roots.get(line.get("parentUuid") or "", line["uuid"]))
            roots[line["uuid"]] = root
            chains.setdefault(root, []).append(line)
    for chain in (main, *chains.values()):
        if any(block["type"] == "tool_use" for line in chain for block in line["tools"]):
            yield _trace(place, chain, limits)


def _trace(place: str, chain: list[Line], limits: Limits) -> Item | Skipped:
    first, last = chain[0], chain[-1]
    messages = [
        {"role": one["type"], "content": [{"text": one["text"]}, *one["tools"]], "timestamp": one.get("timestamp")}
        for one in chain
    ]
    run = {"messages": messages, "environment": present(working_directory=first.get("cwd"))}
    metadata = _metadata(first) | present(
        updated_at=iso(last.get("timestamp")), subagent=first.get("isSidechain") or None
    )
    fields = _whence(first) | {"author": "claude-code", "metadata": metadata}
    key = f"claude-code:{first['uuid']}"
    return trace_item(place, key, last["uuid"], run, fields, limits, has_messages=not first.get("isSidechain"))


def _whence(line: Line) -> dict[str, Any]:
    # A Windows path takes either separator, so this reads a transcript from any system.
    project = PureWindowsPath(line.get("cwd") or "").name
    return present(source="claude-code", channel=project, timestamp=line.get("timestamp"))


def _metadata(line: Line) -> dict[str, Any]:
    return present(conversation_id=line.get("sessionId"), branch=line.get("gitBranch"), model=line["model"])
