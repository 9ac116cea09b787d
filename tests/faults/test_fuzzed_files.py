"""The importers' readers, given valid files of each format that are then corrupted at random."""

import copy
import io
import json
import zipfile
from functools import reduce
from operator import getitem
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from erstwhile import InvalidError, TooLargeError
from erstwhile.importers import json_values
from erstwhile.importers.base import Source
from erstwhile.store.migrate import FORMAT
from erstwhile.types.base import Limits
from tests.faults.scale import SCALE
from tests.importers.files import conversation
from tests.importers.test_runs import CONVENTIONS, RUN, TURN, transcript
from tests.promises.save_store import STORES
from tests.support import sqlite_only

ODD = st.sampled_from(
    [
        None,
        True,
        0,
        -1,
        1.5,
        2**31,
        10**30,
        1e308,
        float("nan"),
        "",
        " ",
        "x",
        "\0",
        "\ud83d",
        "root",
        "9" * 400,
        "0001-01-01",
    ]
)
SHAPED = ODD | st.sampled_from([[], {}, [None], [[]], [{}], ["x"], {"x": None}, {"type": []}])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=30),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=3), inner, max_size=4),
    max_leaves=8,
)

WHEN = "2025-01-02T03:04:05Z"
ISSUE = "https://api.github.com/repos/acme/kiln/issues/1"
COMMENT = {"id": "1", "author": {"name": "bo", "login": "bo"}, "body": "On it", "created": WHEN, "createdAt": WHEN}
DESCRIPTION = {"type": "doc", "content": [{"type": "paragraph", "content": [{"type": "text", "text": "Ask"}]}]}
TICKET = {"summary": "Door", "description": DESCRIPTION, "status": {"name": "Done"}, "updated": WHEN, "labels": ["a"]}
SLACK = {"type": "message", "ts": "1700000000.000100", "user": "U1", "text": "<@U2> hi", "thread_ts": "1700000000.1"}
EXTRAS = {"attachments": [{"title": "Build"}], "files": [{"name": "a.pdf"}], "edited": {"ts": "1700000500.0"}}
EPISODE = {"content": "Kiln", "type": "task", "timestamp": WHEN, "tags": ["a"], "metadata": {"ticket_id": "K-1"}}
RECORDS = {
    "episodes": [EPISODE | {"key": "k", "claims": [{"subject": "a", "predicate": "b", "object": "c"}]}],
    "chatgpt": [conversation("a", ("user", "Which glaze?"), ("assistant", "Celadon."))],
    "claude-code": [json.loads(line) for line in transcript(*TURN).splitlines()],
    "openai": [{"messages": RUN}],
    "slack": [SLACK, SLACK | EXTRAS | {"blocks": [{"type": "section", "text": {"type": "mrkdwn", "text": "Hot"}}]}],
    "jira": [{"key": "K-1", "fields": TICKET | {"comment": {"comments": [COMMENT]}}}],
    "github": [
        {"number": 1, "title": "Door", "state": "open", "url": ISSUE, "labels": [{"name": "a"}], "comments": [COMMENT]},
        {"id": 9, "issue_url": ISSUE, "body": "Sticks", "user": {"login": "ada"}, "created_at": WHEN},
    ],
    "mem0": [{"id": "m1", "memory": "Likes tea", "user_id": "u", "created_at": WHEN, "metadata": {"type": "task"}}],
    "task-data": [{"entries": [{"id": "l1", "content": "Candle it.", "section": "s", "tools_used": [{"tool": "t"}]}]}],
    "otel": list(CONVENTIONS.values()),
    "export": [json.loads(line) for line in (STORES / f"format-{FORMAT}.jsonl").read_text("utf-8").splitlines()],
}


def zipped():
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo("notes/a.md"), "# Kiln\n\nHot.", zipfile.ZIP_DEFLATED)
    return data.getvalue()


BYTES = {
    "table.csv": b'content,author,timestamp,tags\n"Hot, too",Ada,25/03/2026 10:30,"a,b"\nCold,Bo,45000,\n',
    "jira.csv": b"Summary,Issue key,Status,Updated,Comment\n"
    b'Door,K-1,Done,05/Sep/25 2:26 PM,"06/Sep/25 9:00 AM;7f;Hm"\n',
    "page.html": b'<html><meta charset="cp1251"><title>K</title>'
    b'<ol start="2"><li>a<table><td colspan="2">&#233;</table>',
    "0001-use-clay.md": b"---\ntitle: Clay\n---\n# 1. Use clay\n\nDate: 2025-01-02\n\n"
    b"## Status\n\nAccepted\n\n## Decision\n\nClay.",
    "list.json": json.dumps({"episodes": [EPISODE, EPISODE]}).encode(),
    "notes.zip": zipped(),
}
SPLINTERS = st.sampled_from([b"", b'"', b"\n", b"\r", b",", b"\0", b"\xff", b"<![", b"<", b"9" * 20, b"[", b"\xc2\xb2"])


def places(value, path=()):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield (*path, key)
            yield from places(value[key], (*path, key))


def imports_or_rejects(memory, name):
    """Whether anything was added. Whatever was must be valid, and only an ErstwhileError may be raised."""
    try:
        return bool(memory.import_path(name).added)
    except (InvalidError, TooLargeError) as error:
        assert str(error).encode()
        return False


@sqlite_only
@pytest.mark.parametrize("format", RECORDS)
def test_a_record_with_an_odd_value_is_imported_skipped_or_rejected(open_memory, format):
    memory, spots = open_memory(), list(places(RECORDS[format]))
    name = Path("fuzzed.json" if format == "task-data" else "fuzzed.jsonl")

    def imports(records):
        name.write_text("".join(f"{json.dumps(record)}\n" for record in records))
        # A restore skips what the workspace holds already.
        memory.workspace = f"w{hash(name.read_text())}" if format == "export" else "default"
        return imports_or_rejects(memory, name)

    @settings(max_examples=(8 if format == "export" else 20) * SCALE)
    @given(st.sampled_from(spots), SHAPED | st.just(...))
    def check(spot, value):
        records = copy.deepcopy(RECORDS[format])
        holder = reduce(getitem, spot[:-1], records)
        if value is ...:
            del holder[spot[-1]]
        else:
            holder[spot[-1]] = value
        imports(records)

    assert imports(RECORDS[format])
    check()
    memory.consolidate()
    assert (memory.flush().pending, memory.check().problems) == (0, [])


@sqlite_only
@pytest.mark.parametrize("name", BYTES)
def test_a_file_with_odd_bytes_is_imported_skipped_or_rejected(memory, name):
    @settings(max_examples=20 * SCALE)
    @given(st.lists(st.tuples(st.integers(0, len(BYTES[name])), st.integers(0, 2), SPLINTERS), min_size=1, max_size=3))
    @example([(0, 0, b"<![")])
    @example([(BYTES["notes.zip"].rindex(b"notes/"), 1, b"\0")])
    def check(edits):
        data = bytearray(BYTES[name])
        for start, length, splinter in edits:
            data[start : start + length] = splinter
        Path(name).write_bytes(data)
        imports_or_rejects(memory, name)

    Path(name).write_bytes(BYTES[name])
    assert imports_or_rejects(memory, name)
    check()
    assert memory.check().problems == []


def test_json_is_streamed_as_it_would_be_loaded_wherever_the_blocks_end(monkeypatch):
    @settings(max_examples=60 * SCALE)
    @given(st.lists(VALUES, max_size=5), st.integers(1, 40), st.booleans(), st.sampled_from(["utf-8", "utf-16"]))
    def check(values, size, is_escaped, encoding):
        source = Source(Path("values.json"), "values.json", "values.json", Limits())
        monkeypatch.setattr(json_values, "_BLOCK_SIZE", size)
        text = json.dumps(values, indent=1, ensure_ascii=is_escaped).replace("[", "[\n", 1)
        source.path.write_text(text, encoding)
        assert [value for _, value in json_values.values(source)] == values
        source.path.write_text(text[: max(2, len(text) - size)], encoding)
        assert isinstance(list(json_values.values(source))[-1][1], InvalidError)

    check()
