import re
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from erstwhile import TooLargeError, operations
from tests.support import sample_arguments

EVENT = {"swarmId": "s", "event_type": "e", "emitting_agent_id": "a"}


def nested(depth):
    value = 1
    for _ in range(depth):
        value = {"a": value}
    return value


@pytest.mark.parametrize("tags", [["ops"], '["ops"]', "ops"], ids=repr)
def test_lists_and_numbers_may_come_as_strings(memory, tags):
    memory.call("memory_remember", {"content": "one", "tags": tags, "metadata": '{"a": 1}'})
    memory.call("memory_remember", {"episodes": [{"content": "more", "tags": tags}] * 3})
    reply = memory.call("memory_list", {"tags": tags, "limit": "3"})
    assert [episode["tags"] for episode in reply["episodes"]] == [["ops"]] * 3
    assert reply["episodes"][0]["metadata"] == {"a": 1}


@pytest.mark.parametrize(
    ("tool", "arguments", "code", "words"),
    [
        ("memory_remember", {"content": "  "}, "invalid", "content must not be empty"),
        ("memory_remember", {}, "invalid", "content is required"),
        ("memory_remember", {"content": "x", "type": "decison"}, "invalid", r'type.*mean "decision".*observation'),
        ("memory_remember", {"content": "x", "autor": "a"}, "invalid", 'mean "author"'),
        ("memory_remember", {"episodes": [{"content": "x", "tag": "a"}]}, "invalid", r'episodes\[0\].tag.*mean "tags"'),
        ("memory_remember", {"content": "x", "episodes": ["y"]}, "invalid", "object"),
        ("memory_remember", {"content": "x", "timestamp": "2024"}, "invalid", "timestamp.*ISO 8601"),
        ("memory_remember", {"content": "x", "timestamp": "0001-01-01T00:00+09:00"}, "invalid", "timestamp"),
        ("memory_remember", {"content": "half \ud83d"}, "invalid", "content.*surrogate"),
        ("memory_remember", {"content": "x", "metadata": {"a": float("nan")}}, "invalid", "metadata holds nan"),
        ("memory_remember", {"content": "x", "metadata": {"a": b"raw"}}, "invalid", "metadata holds a bytes"),
        ("memory_remember", {"content": "x", "author": "a" * 501}, "invalid", "author.*500"),
        ("memory_remember", {"content": "é" * 600_000}, "too_large", "limits.content_bytes"),
        ("memory_remember", {"content": "x" * (2**25 + 1), "type": "document"}, "too_large", "limits.document_bytes"),
        ("memory_remember", {"content": "x" * 2**26}, "too_large", "limits.request_bytes"),
        ("memory_remember", {"content": "x", "tags": list(map(str, range(101)))}, "too_large", "limits.tags"),
        ("memory_remember", {"episodes": [{"content": "x"}] * 10_001}, "too_large", "limits.batch"),
        ("memory_remember", {"episodes": [{"content": "x", "metadata": nested(65)}]}, "too_large", "json_depth"),
        ("episodic_append_event", EVENT | {"payload": nested(5000)}, "too_large", "payload.*json_depth"),
        ("episodic_append_event", EVENT | {"payload": ["x" * 2**20]}, "too_large", "payload"),
        ("episodic_append_event", EVENT, "invalid", "payload is required"),
        ("episodic_query_events", {"swarmId": "s", "lastCount": -1}, "invalid", "lastCount"),
        ("memory_recall", {"query": "x", "k": 0}, "invalid", "k"),
        ("memory_recall", ["x"], "invalid", "JSON object"),
        ("memory_recal", {}, "not_found", 'mean "memory_recall"'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_error_names_its_cause_and_stores_nothing(memory, tool, arguments, code, words):
    reply = memory.call(tool, arguments)
    assert reply["error"]["code"] == code
    assert re.search(words, reply["error"]["message"])
    assert reply["error"]["message"] in reply["llmContent"]
    assert (memory.status().episodes, memory.streams()) == (0, [])


def test_input_at_a_limit_is_accepted_and_limits_can_be_set(open_memory):
    memory = open_memory(config={"limits": {"content_bytes": 1000}})
    memory.remember([{"content": "x" * 1000, "metadata": nested(64), "tags": list(map(str, range(100)))}])
    assert memory.list().episodes[0].metadata == nested(64)
    with pytest.raises(TooLargeError, match="1,000"):
        memory.remember("x" * 1001)


def test_the_longest_names_can_be_indexed(open_memory):
    name = "".join(chr(0x20000 + number * 37) for number in range(500))
    memory = open_memory(workspace=name[:100])
    memory.append(swarm_id=name, event_type=name, emitting_agent_id=name, team_id=name, tags=[name], payload=name)
    assert len(memory.events(swarm_id=name, emitting_agent_id=name, tags=[name]).events) == 1


@cache
def validator(tool, which):
    """Checking the schema itself takes longer than all the calls, so it is done once."""
    schema = getattr(operations.declared().by_name[tool], which)()
    Draft202012Validator.check_schema(schema)
    return Draft202012Validator(schema)


@pytest.mark.parametrize("filled", [False, True])
def test_every_reply_fits_its_declared_schema(memory, filled):
    stream = memory.create_stream("Kiln").id if filled else None
    episode = memory.remember("The kiln is in shed 4.", stream=stream) if filled else "ep_none"
    samples = sample_arguments(stream, episode)
    assert samples.keys() == operations.declared().by_name.keys()
    for name, arguments in samples.items():
        if not filled and "memoryId" in arguments:
            arguments = arguments | {"swarmId": name}
        validator(name, "input_schema").validate(arguments)
        reply = memory.call(name, arguments)
        if "error" in reply:
            assert (filled, reply["error"]["code"]) == (False, "not_found")
            continue
        validator(name, "output_schema").validate(reply)
        assert reply["llmContent"]
        assert all(time.endswith("Z") for time in re.findall(r"'(\d{4}-\d\d-\d\dT[^']*)'", str(reply)))


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(exclude_categories=())),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=4,
)


@pytest.mark.slow
def test_no_argument_value_makes_a_tool_raise(memory):
    samples = sample_arguments(memory.create_stream("Kiln").id, memory.remember("kiln"))

    @settings(max_examples=300)
    @given(st.sampled_from(sorted(samples)), st.data())
    def check(name, data):
        fields = sorted(operations.declared().by_name[name].input_schema()["properties"]) or ["unknown"]
        reply = memory.call(name, samples[name] | data.draw(st.dictionaries(st.sampled_from(fields), JSON, max_size=2)))
        assert reply["llmContent"].encode()

    check()
