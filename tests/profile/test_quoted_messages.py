"""A trace repeats the message that asked for it, so correcting or forgetting the message must reach the trace."""

import json

import pytest

WRONG = "I live in Tartu. What is the weather there?"
RIGHT = "I live in Turku. What is the weather there?"


def exchange(number):
    call = {"id": f"t{number}", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
    return [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": f"t{number}", "content": "Snow"},
    ]


def add_history(memory, tmp_path):
    memory.add_messages([{"role": "user", "content": WRONG}, *exchange(1)], "u1")


def import_transcript(memory, tmp_path):
    def turn(number, text):
        use = {"type": "tool_use", "id": f"t{number}", "name": "weather", "input": {}}
        result = {"type": "tool_result", "tool_use_id": f"t{number}", "content": "Snow"}
        return [("user", text), ("assistant", [use]), ("user", [result])]

    lines = [
        {"type": role, "uuid": f"m{n}", "sessionId": "s1", "timestamp": f"2026-01-05T10:00:0{n}Z"}
        | {"message": {"role": role, "content": content}}
        for n, (role, content) in enumerate([*turn(1, WRONG), *turn(2, "And tomorrow?")])
    ]
    (path := tmp_path / "s1.jsonl").write_text("\n".join(map(json.dumps, lines)))
    memory.import_path(path, scope="u1")


@pytest.fixture(params=[add_history, import_transcript])
def message(request, memory, tmp_path):
    request.param(memory, tmp_path)
    memory.flush()
    return memory.recall("Tartu", scope="u1", type="message")[0].id


def recalled(memory):
    return " ".join(hit.content for hit in memory.recall("Tartu weather", scope="u1"))


def test_a_corrected_message_is_corrected_in_its_trace(memory, message):
    new = memory.correct(message, RIGHT, scope="u1")
    memory.flush()
    assert "Tartu" not in recalled(memory)
    assert RIGHT in memory.recall("Turku", scope="u1", type="event")[0].content
    memory.forget(new, scope="u1")
    stored = json.dumps(list(memory.export()))
    assert "Tartu" not in stored
    assert "Turku" not in stored


@pytest.mark.parametrize("message", [add_history], indirect=True)
def test_a_corrected_statement_leaves_the_trace_of_its_message(memory, message):
    (statement,) = memory.profile("u1").statements
    memory.correct(statement.id, "I live in Turku.", scope="u1")
    memory.flush()
    assert "Tartu" not in recalled(memory)
    assert "weather there" in recalled(memory)
    memory.forget(message, scope="u1")
    assert "weather there" not in json.dumps(list(memory.export()))


def test_a_forgotten_message_takes_only_its_own_trace(memory, tmp_path):
    import_transcript(memory, tmp_path)
    memory.forget(memory.recall("Tartu", scope="u1", type="message")[0].id, scope="u1")
    assert "Tartu" not in json.dumps(list(memory.export()))
    assert "And tomorrow?" in memory.recall("tomorrow", scope="u1", type="event")[0].content


@pytest.mark.parametrize("calls_before", [0, 1])
def test_sending_the_history_again_does_not_undo_a_correction(memory, calls_before):
    history = [{"role": "user", "content": WRONG}, *exchange(1), *exchange(2)]
    (id,) = memory.add_messages(history[: 1 + 2 * calls_before], "u1", conversation="c1")
    memory.correct(id, RIGHT, scope="u1")
    memory.add_messages(history, "u1", conversation="c1")
    memory.flush()
    assert "Tartu" not in recalled(memory)
    assert RIGHT in memory.recall("Turku", scope="u1", type="event")[0].content
