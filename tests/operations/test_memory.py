import time
from datetime import UTC, datetime
from typing import get_args

import pytest

from erstwhile import InvalidError, NewEpisode, NotFoundError, UnavailableError
from erstwhile.types.episodes import EpisodeType
from tests.support import contents


@pytest.mark.parametrize("type", get_args(EpisodeType))
def test_every_field_comes_back_after_reopening(open_memory, clock, type):
    fields = {
        "type": type,
        "source": "wiki",
        "author": "Zoë",
        "channel": "#pottery",
        "metadata": {"z": [1, {"a": None}], "a": "\0"},
        "tags": ["b", "a"],
        "key": "firing",
        "pinned": True,
        "scope": "studio",
    }
    content = "  Fire at 1,240 °C.\r\nPASSWORD=kept \0 \ufdd00 "
    claim = {"subject": "kiln", "predicate": "fires at", "object": "1240"}
    first = open_memory()
    id = first.remember(content, timestamp="2020-01-02T03:04:05.000006+01:00", claims=[claim], **fields)
    first.close()

    record = open_memory().get(id)
    assert {name: getattr(record, name) for name in fields} == fields
    assert record.content == content
    assert record.claims[0].model_dump(exclude_none=True) == claim
    assert (record.timestamp, record.recorded_at) == (datetime(2020, 1, 2, 2, 4, 5, 6, UTC), clock.now)


def test_a_batch_takes_defaults_and_keeps_its_order(memory):
    ids = memory.remember(
        ["one", {"content": "two", "scope": "b"}, NewEpisode(content="three", type="task")], scope="a"
    )
    listed = memory.list(all_scopes=True).episodes
    assert [episode.id for episode in listed] == ids
    assert [(episode.scope, episode.type) for episode in listed] == [("a", "message"), ("b", "message"), ("a", "task")]


def test_a_batch_is_stored_whole_or_not_at_all(memory):
    with pytest.raises(InvalidError, match=r"episodes\[1\].content"):
        memory.remember(["fine", " "])
    with pytest.raises(NotFoundError):
        memory.remember(["fine", {"content": "lost", "stream": "nowhere"}])
    assert (memory.status().episodes, memory.streams()) == (0, [])


def test_a_key_keeps_one_version_in_recall_and_all_in_the_log(memory, clock):
    old = memory.remember("The kiln is blue.", key="colour")
    memory.flush()
    clock.advance(days=1)
    assert memory.remember("The kiln is blue.", key="colour") == old
    noted = memory.remember("The kiln is blue.", key="colour", metadata={"checked": True})
    new = memory.remember("The kiln is red.", key="colour")
    memory.flush()
    assert [hit.id for hit in memory.recall("kiln is blue")] == [new]
    assert [(episode.id, episode.replaced_by) for episode in memory.list().episodes] == [
        (old, noted),
        (noted, new),
        (new, None),
    ]


def test_versions_within_one_batch_replace_each_other(memory):
    ids = memory.remember(["kiln v1", "kiln v2", "kiln v2"], key="k")
    assert ids[0] != ids[1] == ids[2]
    assert contents(memory.recall("kiln")) == ["kiln v2"]


def test_a_key_belongs_to_its_scope(memory):
    memory.remember([{"content": f"kiln of {scope}", "scope": scope} for scope in ("a", "b", None)], key="k")
    assert len(memory.recall("kiln", all_scopes=True)) == 3


FILTERS = [
    {"type": "task"},
    {"type": ["task", "code"]},
    {"source": "s"},
    {"author": "a"},
    {"channel": "c"},
    {"key": "k"},
    {"tags": ["t", "u"]},
    {"metadata": {"n": 1.0, "deep": {"b": 2, "a": 1}}},
    {"since": "2030-01-01"},
    {"stream": "swarm", "tags": "u"},
]


@pytest.mark.parametrize("filters", FILTERS, ids=str)
def test_list_and_recall_filter_alike(memory, filters):
    memory.append(swarm_id="swarm", event_type="e", emitting_agent_id="e", payload="start")
    memory.remember("kiln near miss", tags=["t"], metadata={"n": "1", "deep": {"a": 1, "b": 2}}, author="A")
    expected = memory.remember(
        "kiln",
        type="task",
        source="s",
        author="a",
        channel="c",
        tags=["u", "t"],
        stream="swarm",
        metadata={"n": 1, "deep": {"a": 1, "b": 2}, "more": 0},
        timestamp="2030-01-01T00:00:00Z",
        key="k",
    )
    memory.flush()
    assert [episode.id for episode in memory.list(**filters).episodes] == [expected]
    assert [hit.id for hit in memory.recall("kiln", **filters)] == [expected]


def test_list_pages_cover_everything_once(memory):
    ids = memory.remember([f"note {number}" for number in range(7)])
    pages = [memory.list(limit=3)]
    while pages[-1].next_cursor:
        pages.append(memory.list(limit=3, cursor=pages[-1].next_cursor))
    assert [[episode.id for episode in page.episodes] for page in pages] == [ids[:3], ids[3:6], ids[6:]]


@pytest.mark.skipif(not hasattr(time, "tzset"), reason="needs tzset")
@pytest.mark.parametrize("zone", ["UTC", "Asia/Tokyo", "America/Los_Angeles"])
def test_times_compare_as_instants_in_any_zone(memory, zone):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", zone)
        time.tzset()
        memory.remember("kiln", timestamp="2025-03-01T01:00+09:00")
        found = [len(memory.list(since=at).episodes) for at in ("2025-02-28T15:30Z", "2025-02-28T16:30Z")]
        without_offset = [len(memory.list(until=at).episodes) for at in ("2025-02-28 15:59", "2025-02-28 16:00")]
    time.tzset()
    assert (found, without_offset) == ([1, 0], [0, 1])


def test_nothing_crosses_scopes_or_workspaces(open_memory):
    memory, other = open_memory(), open_memory(workspace="other")
    memory.remember([{"content": "mascot otter", "scope": "red"}, "mascot policy"])
    heron = memory.remember("mascot heron", scope="blue")
    other.remember("mascot newt")
    memory.flush(), other.flush()
    assert set(contents(memory.recall("mascot heron newt", scope="red"))) == {"mascot otter", "mascot policy"}
    assert contents(memory.list(scope="red").episodes) == ["mascot otter", "mascot policy"]
    assert contents(other.recall("mascot heron")) == ["mascot newt"]
    for hidden in (lambda: memory.get(heron, scope="red"), lambda: other.get(heron)):
        with pytest.raises(NotFoundError):
            hidden()


def test_a_closed_memory_says_so(memory):
    memory.close()
    with pytest.raises(UnavailableError, match="closed"):
        memory.remember("late")
