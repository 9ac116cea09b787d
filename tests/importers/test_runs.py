import json

import pytest

from erstwhile.importers import Importer
from erstwhile.importers.claude_code import last_turn
from erstwhile.types.transfer import Imported
from tests.importers.files import current, dump, lines, stored_messages, write

CALL = {"id": "c1", "type": "function", "function": {"name": "fire", "arguments": '{"cone": 6}'}}
RUN = [
    {"role": "system", "content": "Be careful."},
    {"role": "user", "content": "Fire it"},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": "hot"},
    {"role": "assistant", "content": "Fired."},
]
SAID = [("user", "Fire it"), ("assistant", "Fired.")]
FIRED = [("Fire it", "unknown", [("fire", {"cone": 6}, "hot")])]


def traces(memory):
    payloads = [episode.payload for episode in current(memory, type="event")]
    return [
        (
            payload["goal"],
            payload["outcome"],
            [(call["tool"], call["args"], call.get("result")) for call in payload["tool_graph"]],
        )
        for payload in payloads
    ]


def transcript(*entries):
    return lines(
        *(
            {"type": type, "uuid": f"u{n}", "parentUuid": f"u{n - 1}", "sessionId": "s", "cwd": "C:\\work\\shop"}
            | {"timestamp": f"2025-01-01T00:00:{n:02}Z", "message": {"content": content}}
            | dict(*more)
            for n, (type, content, *more) in enumerate(entries)
        )
    )


USE = ("assistant", [{"type": "tool_use", "id": "c1", "name": "fire", "input": {"cone": 6}}])
RESULT = ("user", [{"type": "tool_result", "tool_use_id": "c1", "content": "hot"}])
TURN = [("user", "Fire it<system-reminder>Be careful.</system-reminder>"), USE, RESULT, ("assistant", "Fired.")]


def test_a_transcript_gives_its_messages_and_a_trace_for_each_turn_with_calls(memory):
    aside = {"isSidechain": True}
    text = lines({"type": "summary", "summary": "Pots", "leafUuid": "x"}) + transcript(
        ("user", "<command-name>/clear</command-name>"),
        ("user", "<local-command-stdout>ok</local-command-stdout>"),
        ("user", "Earlier, in short", {"isCompactSummary": True}),
        TURN[0],
        ("user", "A skill's text", {"isMeta": True}),
        *[("user", "Look inside", aside), (*USE, aside), (*RESULT, aside)],
        *TURN[1:],
        ("user", "Thanks"),
    )
    memory.import_path(write("session.jsonl", text))
    assert stored_messages(memory) == [*SAID, ("user", "Thanks")]
    assert traces(memory) == [*FIRED, ("Look inside", *FIRED[0][1:])]
    assert (current(memory)[1].metadata["role"], current(memory)[1].channel) == ("assistant", "shop")


def test_a_turn_that_has_grown_replaces_its_trace(memory):
    memory.import_path(write("session.jsonl", transcript(*TURN[:2])))
    assert memory.import_path(write("session.jsonl", transcript(*TURN))).added == {"message": 1, "event": 1}
    assert traces(memory) == FIRED


def test_the_last_turn_alone_is_not_duplicated_by_a_later_import(memory):

    path = write("session.jsonl", transcript(("user", "Hello"), ("assistant", "long " * 40_000), *TURN) + '{"cut')
    limits = memory.config.limits
    items = last_turn(path, limits.model_copy(update={"request_bytes": 100_000}))
    Importer(lambda records: Imported(**memory.call("memory_import", {"records": records})), limits).store(items)
    assert (stored_messages(memory), traces(memory)) == (SAID, FIRED)
    report = memory.import_path(path)
    assert (report.added, report.unchanged) == ({"message": 2}, 3)


LOGS = {
    "a run a line": lines({"messages": RUN}),
    "a list a line": lines(RUN),
    "a message a line": lines(*RUN),
    "one list": json.dumps(RUN, indent=1),
    "requests": lines(
        *({"request": {"messages": RUN[:n]}, "response": {"choices": [{"message": RUN[n]}]}} for n in (2, 4))
    ),
}


@pytest.mark.parametrize("name", LOGS)
def test_every_layout_of_a_run_log_gives_the_same(memory, name):
    report = memory.import_path(write("log.json", LOGS[name]))
    assert {entry.reason for entry in report.skipped} <= {"system prompts and reasoning"}
    assert (stored_messages(memory), traces(memory)) == (SAID, FIRED)
    assert memory.import_path("log.json").added == {}


def test_runs_that_open_alike_stay_apart_and_keep_their_outcomes(memory):
    memory.import_path(
        write("log.jsonl", lines({"messages": RUN, "outcome": "success"}, {"messages": RUN, "success": False}))
    )
    assert [outcome for _, outcome, _ in traces(memory)] == ["success", "failure"]


@pytest.mark.parametrize("together", [True, False])
def test_runs_in_different_files_that_open_alike_stay_apart(memory, together):
    other = [*RUN[:3], RUN[3] | {"content": "cold"}, RUN[4]]
    paths = [write("a.jsonl", lines({"messages": RUN})), write("b.jsonl", lines({"messages": other}))]
    for named in [paths] if together else [paths[:1], paths[1:]]:
        memory.import_path(*named)
    assert (stored_messages(memory), [calls[0][2] for _, _, calls in traces(memory)]) == (SAID * 2, ["hot", "cold"])
    assert len({episode.metadata["conversation_id"] for episode in current(memory)}) == 2
    assert memory.import_path(*reversed(paths)).added == {}
    grown = write("renamed.jsonl", lines({"messages": [*other, {"role": "user", "content": "Thanks"}]}))
    memory.import_path(grown)
    assert (stored_messages(memory), len(traces(memory))) == ([*SAID, *SAID, ("user", "Thanks")], 2)
    memory.forget(source="openai", confirm=True)
    assert memory.import_path(grown).added == memory.import_path(*paths).added == {}


def test_messages_that_were_imported_as_episodes_are_not_duplicated(memory):
    memory.import_path(write("log.jsonl", lines(RUN[1], RUN[4])), format="jsonl")
    assert memory.import_path("log.jsonl").added == {}


def pairs(values):
    texts = {name: value if isinstance(value, str) else json.dumps(value) for name, value in values.items()}
    return [{"key": name, "value": {"stringValue": text}} for name, text in texts.items()]


def span(number, attributes, events=(), **more):
    times = {"startTimeUnixNano": f"17000000{number:02}000000000", "endTimeUnixNano": f"17000000{number:02}500000000"}
    events = [{"name": name, "attributes": pairs(fields)} for name, fields in events]
    fields = {
        "traceId": "t1",
        "spanId": f"s{number}",
        "name": "span",
        "attributes": pairs(attributes),
        "events": events,
    }
    return {"resourceSpans": [{"scopeSpans": [{"spans": [fields | times | more]}]}]}


def parts(role, **part):
    return {"role": role, "parts": [part]}


CONVENTIONS = {
    "messages": span(
        1,
        {
            "gen_ai.input.messages": [
                parts("user", type="text", content="An earlier turn"),
                parts("user", type="text", content="Fire it"),
                parts("assistant", type="tool_call", id="c1", name="fire", arguments={"cone": 6}),
                parts("tool", type="tool_call_response", id="c1", response="hot"),
            ],
            "gen_ai.output.messages": [parts("assistant", type="text", content="Fired.")],
        },
    ),
    "events": span(
        1,
        {},
        [
            *((f"gen_ai.{message['role']}.message", message) for message in RUN[:2]),
            ("gen_ai.assistant.message", {"tool_calls": [CALL]}),
            ("gen_ai.tool.message", {"id": "c1", "content": "hot"}),
            ("gen_ai.choice", {"message": {"content": "Fired."}}),
        ],
    ),
    "prompt": span(1, {"gen_ai.prompt": RUN[:4], "gen_ai.completion": "Fired."}),
    "indexed": span(
        1,
        {f"gen_ai.prompt.{n}.{name}": text for n in (0, 1, 3) for name, text in RUN[n].items()}
        | {f"gen_ai.prompt.2.tool_calls.0.{name}": text for name, text in (CALL["function"] | {"id": "c1"}).items()}
        | {"gen_ai.prompt.2.role": "assistant", "gen_ai.completion.0.content": "Fired."},
    ),
}


@pytest.mark.parametrize("name", CONVENTIONS)
def test_every_generation_of_the_genai_conventions_gives_the_same(memory, name):
    memory.import_path(dump("spans.json", CONVENTIONS[name]))
    assert (stored_messages(memory), traces(memory)) == (SAID, FIRED)


def test_a_tools_span_in_another_batch_completes_its_call(memory):
    tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "fire", "gen_ai.tool.call.id": "c1"}
    failed = span(2, tool, status={"code": 2, "message": "door open"})
    memory.import_path(write("spans.jsonl", lines(failed, CONVENTIONS["messages"])))
    (call,) = current(memory, type="event")[0].payload["tool_graph"]
    assert (call["args"], call["error"], call["duration_ms"]) == ({"cone": 6}, "door open", 500)
