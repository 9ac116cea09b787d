import pytest

from erstwhile import InvalidError, operations
from erstwhile.integrations.toolkit import Toolkit
from erstwhile.server.openapi import document

INTERNAL = {
    *("memory_activity", "memory_latest", "memory_streams", "memory_board", "memory_salience", "memory_forget_preview"),
    *("runs_start", "runs_record", "runs_emit", "runs_finish", "vector_embed"),
    *("runs_suspend", "runs_decide", "runs_resume", "runs_journal"),
    *("memory_outdated", "memory_surroundings", "memory_withhold", "memory_mark", "memory_marked", "memory_undo_mark"),
    *("memory_users", "memory_user", "memory_holdings", "memory_statements", "memory_conversations"),
    *("memory_transcript", "memory_project", "memory_predecessors", "runs_table"),
}


def test_internal_tools_are_in_no_public_list(memory):
    assert operations.declared().by_name.keys() - {tool["name"] for tool in operations.catalogue()} == INTERNAL
    assert INTERNAL.isdisjoint(path.rpartition("/")[2] for path in document()["paths"])
    assert INTERNAL.isdisjoint(tool.name for tool in operations.select(["all"]))
    with pytest.raises(InvalidError, match="unknown"):
        Toolkit(memory, ["runs_start"])
    assert "memory_board" not in memory.call("memory_boards")["error"]["message"].partition(";")[2]


def test_an_internal_tool_can_be_called_by_name(memory):
    memory.remember("The kiln is hot.")
    assert [episode["content"] for episode in memory.call("memory_latest")["episodes"]] == ["The kiln is hot."]
