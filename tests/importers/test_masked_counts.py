import json

import pytest

from tests.importers.files import conversation, lines, repository, write
from tests.importers.test_runs import parts, span, transcript

FIRST, SECOND = (f"ghp_{letters * 6}" for letters in ("a1B2c3", "Z9y8X7"))
USE = {"type": "tool_use", "id": "c1", "name": "fire", "input": {"cone": 6}}
FAILURE = {"type": "tool_result", "tool_use_id": "c1", "content": f"Error: {SECOND} expired", "is_error": True}
TURN = [("user", f"Use {FIRST}"), ("assistant", [USE]), ("user", [FAILURE])]
SPAN = [parts("user", type="text", content=FIRST), parts("assistant", type="tool_call", name="a", arguments=[SECOND])]
FILES = {
    "title.md": f"# Use {FIRST}\n\nOr {SECOND}, but not [masked].",
    "episodes.jsonl": lines({"content": FIRST, "metadata": {"note": SECOND}}),
    "episodes.csv": f"content\n{FIRST}\n{SECOND}\n",
    "chatgpt.json": json.dumps([conversation("a", ("user", FIRST), ("assistant", SECOND))]),
    "github.json": json.dumps([{"number": 1, "title": FIRST, "body": SECOND}]),
    "task-data.json": json.dumps({"entries": [{"content": f"Use {FIRST}", "when_to_use": SECOND}]}),
    "claude-code.jsonl": transcript(*TURN),
    "subagent.jsonl": transcript(*((*entry, {"isSidechain": True}) for entry in TURN)),
    "openai.jsonl": lines({"messages": [{"role": role, "content": content} for role, content in TURN]}),
    "otel.json": json.dumps(span(1, {"gen_ai.input.messages": SPAN})),
}


@pytest.mark.parametrize("name", FILES)
def test_each_secret_is_counted_once(keywords_only, name):
    path = write(name, FILES[name])
    assert [keywords_only.import_path(path, dry_run=dry_run).masked for dry_run in (True, False)] == [2, 2]
    assert "ghp_" not in json.dumps(list(keywords_only.export()))


def test_secrets_in_a_history_are_counted(keywords_only):
    assert keywords_only.import_path(repository("shop", message=f"Revoke {FIRST}")).masked == 1
