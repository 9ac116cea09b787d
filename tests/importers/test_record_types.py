"""Types and roles in another letter case give the same records, and unknown ones are reported."""

import re

import pytest

from tests.importers import test_products as products
from tests.importers import test_runs as runs
from tests.importers import test_transcripts as transcripts
from tests.importers.files import conversation, current, lines, stored_messages, write
from tests.support import sqlite_only

pytestmark = sqlite_only

_LABEL = re.compile(r'("(?:type|subtype|role|sender|content_type|status|recipient)": )("\w+")')
HI = [{"type": "text", "text": "Hi"}]
FILES = {
    "codex": lines(*transcripts.codex(*transcripts.CODEX_CALLS["polled"])),
    "gemini": lines(*transcripts.GEMINI_LINES),
    "cursor": lines({"role": "assistant", "message": {"content": [*HI, {"type": "tool_use", "name": "Read"}]}}),
    "claude-code": runs.transcript(*runs.TURN),
    "claude-ai": lines(products.claude_chat(products.claude_message("1", "human", "Hi", content=HI))),
    "chatgpt": lines(conversation("a", ("user", "Hi", {"recipient": "all"}))),
    "openai": lines({"messages": runs.RUN}),
    "openai lines": lines(*runs.RUN),
    "anthropic": lines({"messages": [{"role": role, "content": content} for role, content in runs.TURN]}),
    "otel": lines(
        {
            "context": {"trace_id": "t", "span_id": "s"},
            "start_time": "2026-01-05T09:00:00Z",
            "attributes": {"gen_ai.input.messages": [{"role": "user", "parts": HI}]},
        }
    ),
    "slack": lines({"type": "message", "ts": "1700000000.1", "text": "Hi", "user": "U1"}),
}


@pytest.mark.parametrize("name", FILES)
def test_types_and_roles_in_upper_case_give_the_same_records(keywords_only, name):
    shouted = _LABEL.sub(lambda match: match[1] + match[2].upper(), FILES[name])
    for scope, text in (("plain", FILES[name]), ("upper", shouted)):
        keywords_only.import_path(write("a.jsonl", text), scope=scope)
    plain, upper = (
        [
            (episode.type, episode.author, episode.content)
            for episode in current(keywords_only)
            if episode.scope == scope
        ]
        for scope in ("plain", "upper")
    )
    assert plain and upper == plain


@pytest.mark.parametrize(
    ("name", "known"),
    [
        ("codex", "message"),
        ("codex", "response_item"),
        ("gemini", "gemini"),
        ("claude-ai", "text"),
        ("openai", "user"),
        ("otel", "text"),
        ("otel", "user"),
    ],
)
def test_an_unknown_type_or_role_is_named_in_the_report(keywords_only, name, known):
    path = write("a.jsonl", FILES[name].replace(f': "{known}"', ': "novel"'))
    assert any('"novel"' in entry.reason for entry in keywords_only.import_path(path, dry_run=True).skipped)


def test_a_log_may_call_its_roles_human_and_ai(keywords_only):
    messages = [{"role": "human", "content": "Hi"}, {"role": "ai", "content": "Hello"}, {"role": "human"}]
    (skipped,) = keywords_only.import_path(write("a.jsonl", lines({"messages": messages}))).skipped
    assert stored_messages(keywords_only) == [("user", "Hi"), ("assistant", "Hello")]
    assert skipped.reason == "a message with no text"
