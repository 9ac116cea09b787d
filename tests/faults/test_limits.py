"""Input past each limit, under a cap on memory and processor time that reading all of it would break."""

import json
import zipfile
from functools import reduce
from pathlib import Path

import pytest

from erstwhile import ErstwhileError
from erstwhile.config import load_config
from tests.faults.children import in_child, opened
from tests.faults.confinement import cap
from tests.support import NO_MODEL

MB = 1 << 20
EVENT = {"swarmId": "crew", "event_type": "fired", "emitting_agent_id": "a1"}
TRACE = {"outcome": "success", "goal": "Fire"}


def nested(depth, width=1):
    """Small in memory, since each level holds one list many times."""
    return reduce(lambda inner, _: [inner] * width, range(depth), 0)


def circular():
    value = {}
    value["self"] = value
    return value


def entangled(calls):
    ids = [str(n) for n in range(calls)]
    return [{"id": id, "tool": "t", "depends_on": ids[:n]} for n, id in enumerate(ids)]


# The tool, a function that makes its arguments, and what the error must name.
CALLS = [
    ("memory_remember", lambda: {"content": "x " * 10 * MB}, "content_bytes"),
    ("memory_remember", lambda: {"content": "é" * (MB // 2 + 1)}, "content_bytes"),
    ("memory_remember", lambda: {"content": "x" * 33 * MB, "type": "document"}, "document_bytes"),
    ("memory_remember", lambda: {"content": "x", "metadata": {"a": "x" * (MB + 1)}}, "content_bytes"),
    ("memory_remember", lambda: {"content": "x", "metadata": {"a": nested(10, 100)}}, "content_bytes"),
    ("memory_remember", lambda: {"content": "x", "metadata": {"a": nested(5000)}}, "json_depth"),
    ("memory_remember", lambda: {"content": "x", "metadata": '{"a":' + "[" * MB}, "metadata"),
    ("memory_remember", lambda: {"content": "x", "metadata": circular()}, "json_depth"),
    ("memory_remember", lambda: {"content": "x", "tags": ["t"] * 10 * MB}, "limits.tags"),
    ("memory_remember", lambda: {"episodes": [{"content": "x"}] * 10 * MB}, "limits.batch"),
    ("memory_remember", lambda: {"episodes": [{"content": "x" * MB}] * 10_000}, "request_bytes"),
    ("memory_remember", lambda: {"content": "x", "key": "k" * 10 * MB}, "4,096"),
    ("memory_remember", lambda: {"content": "x", "author": "a" * 10 * MB}, "500"),
    ("memory_recall", lambda: {"query": "x " * 10 * MB}, "content_bytes"),
    ("memory_list", lambda: {"limit": 10_001}, "10000"),
    ("memory_import", lambda: {"records": [{"record": "tombstone", "digest": "d"}] * MB}, "limits.batch"),
    ("episodic_create_memory", lambda: {"title": "t" * 10 * MB}, "500"),
    ("episodic_append_event", lambda: EVENT | {"payload": "x" * 20 * MB}, "content_bytes"),
    ("episodic_append_event", lambda: EVENT | {"payload": nested(10, 100)}, "content_bytes"),
    ("experience_record", lambda: TRACE | {"messages": [{"role": "user", "content": "x" * MB}] * 33}, "document_bytes"),
    ("experience_record", lambda: TRACE | {"tool_graph": [{"tool": "t"}] * 10_001}, "limits.batch"),
    ("experience_record", lambda: TRACE | {"tool_graph": entangled(460)}, "100,000 dependencies"),
    ("experience_suggest", lambda: {"goal": "g", "calls": [{"tool": "t"}] * 10_001}, "limits.batch"),
    ("experience_learn", lambda: {"params": {"content": "x " * 10 * MB}}, "20,000"),
    ("experience_retrieve", lambda: {"query": "x " * 10 * MB}, "content_bytes"),
    ("context_assemble", lambda: {"task": "x " * 10 * MB}, "content_bytes"),
    ("kv_set", lambda: {"key": "k", "value": "x" * 20 * MB}, "content_bytes"),
    ("json_save", lambda: {"id": "d", "document": {"a": "x" * 20 * MB}}, "content_bytes"),
    ("markdown_write", lambda: {"text": "# x\n" * 5 * MB}, "content_bytes"),
    ("vector_embed", lambda: {"texts": ["x " * 10 * MB]}, "content_bytes"),
]


def reject_calls(address):
    with opened(address) as memory:
        for tool, make, words in CALLS:
            cap(2000, 20)
            arguments = make()
            cap(150, 3)
            error = memory.call(tool, arguments).get("error", {})
            assert error.get("code") in ("too_large", "invalid"), (tool, words)
            assert words in error["message"], error
            assert len(error["message"]) < 500
        return [record["record"] for record in memory.export()]


def test_a_call_past_a_limit_is_rejected_by_name_and_stores_nothing(tmp_path):
    assert in_child(reject_calls, tmp_path / "memory.db") == ["export", "end"]


def vast(name, start):
    """A file of 8 GB that takes no room: after its start, it is all zeros."""
    with Path(name).open("wb") as file:
        file.write(start.encode())
        file.truncate(8 << 30)
    return name


def bomb(name):
    with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("notes.md", b" " * 65 * MB)
    return name


def written(name, text):
    Path(name).write_text(text)
    return name


# Longer than the start from which the encoding is detected, or the zeros would make a file binary.
LONG = "x" * 3 * MB
FILES = [
    (lambda: vast("notes.md", LONG), "document_bytes"),
    (lambda: vast("page.html", f"<html>{LONG}"), "document_bytes"),
    (lambda: vast("lines.jsonl", f'{{"content": "{LONG}'), "request_bytes"),
    (lambda: vast("list.json", f'[{{"content": "{LONG}'), "request_bytes"),
    (lambda: vast("table.csv", f"content,author\n{LONG}"), "content_bytes"),
    (lambda: bomb("export.zip"), "would expand"),
    (lambda: written("deep.json", "[" * MB), "too deep"),
    (lambda: written("deep.jsonl", json.dumps({"content": "x", "metadata": {"a": nested(100)}})), "json_depth"),
    (lambda: written("long.jsonl", json.dumps({"content": "x" * 2 * MB})), "content_bytes"),
]


def reject_files(address):
    with opened(address, NO_MODEL) as memory:
        for make, words in FILES:
            cap(2000, 20)
            name = make()
            # A record may be as long as a request, and is held more than once while it is read.
            cap(500, 5)
            try:
                message = " ".join(skipped.reason for skipped in memory.import_path(name).skipped)
            except ErstwhileError as error:
                message = str(error)
            assert words in message, (name, message)
            Path(name).unlink()
        return memory.status().episodes


def test_a_file_past_a_limit_is_rejected_without_being_read_whole(tmp_path):
    assert in_child(reject_files, tmp_path / "memory.db") == 0


def reject_aliases():
    levels = [f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 100)}]" for n in range(6)]
    Path("aliases.yaml").write_text("\n".join(["a0: &a0 x", *levels, "serving: {allowed_hosts: *a6}"]))
    cap(150, 3)
    with pytest.raises(ErstwhileError) as error:
        load_config("aliases.yaml")
    return str(error.value)


def test_settings_whose_aliases_multiply_are_rejected():
    assert "too many" in in_child(reject_aliases)
