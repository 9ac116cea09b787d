import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from erstwhile import ArchivedError, ConflictError, InvalidError, NotFoundError


def note(memory, payload="x", swarm_id="swarm", **fields):
    return memory.append(
        swarm_id=swarm_id, payload=payload, **{"event_type": "note", "emitting_agent_id": "a"} | fields
    )


def payloads(page):
    return [event.payload for event in page.events]


def test_a_session_is_recorded_and_read_back_through_the_tools(memory):
    created = memory.call("episodic_create_memory", {"title": "Kiln repair"})
    which = {"memoryId": created["id"]}
    assert (created["title"], created["archived"], created["eventCount"]) == ("Kiln repair", False, 0)
    first = memory.call(
        "episodic_append_event",
        which | {"event_type": "assigned", "emitting_agent_id": "b", "payload": {"job": "rewire"}, "tags": ["z", "y"]},
    )
    memory.call("episodic_append_event", which | {"event_type": "done", "emitting_agent_id": "a", "payload": "ok"})

    reply = memory.call("episodic_query_events", which)
    assert (reply["total"], reply["filtered"], reply["nextCursor"]) == (2, False, None)
    assert reply["events"][0] == {name: value for name, value in first.items() if name != "llmContent"}
    assert "rewire" in reply["llmContent"]
    assert memory.call("episodic_get_event_types", which)["event_types"] == ["assigned", "done"]
    assert memory.call("episodic_get_tags", which)["tags"] == ["y", "z"]
    assert memory.call("episodic_get_agents", which)["agents"] == ["a", "b"]
    assert memory.call("episodic_update_title", which | {"title": "Kiln"})["eventCount"] == 2
    assert [stream["title"] for stream in memory.call("episodic_list_memories")["memories"]] == ["Kiln"]


@pytest.mark.parametrize(
    "payload",
    ["plain", "", '{"looks": "like JSON"}', 0, False, 1.5, 2**70, [], {}, {"b": [1, None, {"a": "\0 é 🐝"}], "a": 2}],
    ids=ascii,
)
def test_a_payload_comes_back_exactly(memory, payload):
    note(memory, payload)
    assert repr(payloads(memory.events(swarm_id="swarm"))) == repr([payload])
    assert memory.flush().pending == 0


def test_an_appended_event_is_recalled(keywords_only):
    event = note(keywords_only, {"error": {"message": "certificate expired"}}, event_type="upload_failed")
    assert [hit.id for hit in keywords_only.recall("expired certificates")] == [event.id]
    assert [hit.type for hit in keywords_only.recall("upload_failed")] == ["event"]


def test_a_remembered_episode_is_an_event_of_its_stream(memory):
    stream = memory.create_stream("Notes")
    memory.remember("Use stoneware.", type="decision", author="potter", stream=stream.id)
    (event,) = memory.events(stream.id, event_type="decision").events
    assert (event.payload, event.emitting_agent_id) == ("Use stoneware.", "potter")


def test_last_minutes_reads_the_clock_and_combines_with_last_count(memory, clock):
    for minute in range(5):
        note(memory, minute)
        clock.advance(minutes=1)
    assert payloads(memory.events(swarm_id="swarm", last_minutes=3)) == [2, 3, 4]
    assert payloads(memory.events(swarm_id="swarm", last_minutes=3, last_count=2)) == [3, 4]
    assert len(memory.events(swarm_id="swarm", last_minutes=1e300).events) == 5
    assert memory.stream(swarm_id="swarm").updated_at == clock.now - timedelta(minutes=1)


def test_the_pages_of_last_count_are_stable_while_events_arrive(memory):
    for number in range(6):
        note(memory, number)
    first = memory.events(swarm_id="swarm", last_count=4, limit=3)
    note(memory, "late")
    second = memory.events(swarm_id="swarm", last_count=4, limit=3, cursor=first.next_cursor)
    assert (payloads(first), payloads(second), second.next_cursor) == ([2, 3, 4], [5], None)
    assert payloads(memory.events(swarm_id="swarm", cursor=second.resume_cursor)) == ["late"]


def test_a_long_stream_says_that_more_follows(memory):
    stream = memory.create_stream("Long")
    memory.remember([f"note {number}" for number in range(130)], stream=stream.id)
    reply = memory.call("episodic_query_events", {"memoryId": stream.id})
    assert (len(reply["events"]), reply["total"]) == (100, 130)
    assert reply["nextCursor"] in reply["llmContent"].splitlines()[-1]


def test_an_unknown_swarm_is_empty_and_reading_it_creates_nothing(memory):
    assert memory.events(swarm_id="nobody").events == []
    assert memory.tags(swarm_id="nobody") == []
    assert memory.streams() == []
    with pytest.raises(NotFoundError):
        memory.stream(swarm_id="nobody")


def test_ids_must_name_one_stream(memory):
    stream_id = note(memory).memory_id
    assert memory.stream(stream_id, swarm_id="swarm").event_count == 1
    with pytest.raises(NotFoundError):
        memory.events("mem_unknown")
    with pytest.raises(InvalidError, match="not the memory of swarmId"):
        memory.events(stream_id, swarm_id="other")
    with pytest.raises(InvalidError, match="memoryId or swarmId"):
        memory.events()
    with pytest.raises(InvalidError, match="cursor"):
        memory.events(stream_id, cursor="page two")


def test_racing_first_appends_create_one_stream(open_memory):
    memories = [open_memory() for _ in range(6)]
    start = threading.Barrier(len(memories))
    with ThreadPoolExecutor(len(memories)) as pool:
        list(pool.map(lambda memory: (start.wait(), note(memory)), memories))
    assert [stream.event_count for stream in memories[0].streams()] == [6]


def test_an_archived_stream_is_hidden_with_all_its_events(memory):
    event = note(memory, "the kiln cracked")
    memory.flush()
    assert memory.archive(swarm_id="swarm").archived

    assert memory.streams() == memory.recall("kiln") == memory.list().episodes == []
    assert [stream.event_count for stream in memory.streams(include_archived=True)] == [1]
    assert memory.stream(event.memory_id).archived
    assert memory.get(event.id).payload == "the kiln cracked"
    for refused in (
        lambda: note(memory),
        lambda: memory.events(swarm_id="swarm"),
        lambda: memory.agents(swarm_id="swarm"),
        lambda: memory.remember("more", stream="swarm"),
        lambda: memory.recall("kiln", stream=event.memory_id),
    ):
        with pytest.raises(ArchivedError, match="unarchive"):
            refused()

    memory.unarchive(event.memory_id)
    assert memory.events(swarm_id="swarm").events == [event]
    assert len(memory.recall("kiln")) == 1


def test_a_retried_request_writes_once(memory, clock):
    first = note(memory, request_id="r1")
    stream = memory.create_stream("Once", request_id="r2")
    clock.advance(hours=1)
    assert note(memory, request_id="r1") == first
    assert memory.create_stream("Once", request_id="r2") == stream
    assert [stream.event_count for stream in memory.streams()] == [1, 0]
    with pytest.raises(ConflictError, match="r1"):
        note(memory, "something else", request_id="r1")


def test_a_scoped_read_sees_its_own_and_unscoped_events(memory):
    for scope in ("red", "blue", None):
        note(memory, str(scope), scope=scope, tags=[str(scope)])
    assert payloads(memory.events(swarm_id="swarm", scope="red")) == ["red", "None"]
    assert memory.tags(swarm_id="swarm", scope="red") == ["None", "red"]
