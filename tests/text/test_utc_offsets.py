"""Relative days count from the speaker's own day, in stored text and in queries."""

from datetime import UTC, date, datetime

import pytest

from erstwhile import InvalidError
from tests.importers.files import current, lines, repository, write
from tests.serving import in_thread
from tests.support import contents, git, sqlite_only

PLUMBER = "The plumber came yesterday."
# In UTC this is still 9 April.
MORNING = "2026-04-10T07:00+10:00"
NINTH = date(2026, 4, 9)


def days(memory, id):
    return [entity.first for entity in memory.get(id).entities if entity.kind == "temporal"]


@pytest.mark.parametrize(
    ("timestamp", "day"), [(MORNING, NINTH), ("2026-04-10T20:00-07:00", NINTH), ("2026-04-09T21:00Z", date(2026, 4, 8))]
)
@sqlite_only
def test_yesterday_is_the_day_before_the_speakers_own(memory, timestamp, day):
    id = memory.remember(PLUMBER, timestamp=timestamp)
    assert days(memory, id) == [day]
    assert memory.get(id).timestamp.isoformat() == datetime.fromisoformat(timestamp).astimezone(UTC).isoformat()


def test_the_offset_survives_the_queue_a_reindex_a_correction_and_an_export(memory, open_memory, clock):
    clock.now = datetime(2026, 4, 20, tzinfo=UTC)
    id = memory.remember(PLUMBER, timestamp=MORNING)
    memory.remember("The roofer came yesterday.", timestamp="2026-04-09T21:00Z")
    memory.flush()
    assert days(memory, id) == [NINTH]
    memory.reindex()
    memory.flush()
    assert days(memory, id) == [NINTH]
    assert " 2026-04-10" in memory.call("memory_recall", {"query": "plumber", "k": 1})["llmContent"]
    assert f"2026-04-10 message: {PLUMBER}" in memory.brief("When did the plumber come?").text
    corrected = memory.correct(id, "The electrician came yesterday.")
    copy = open_memory(workspace="copy")
    copy.import_path(write("export.jsonl", lines(*memory.export())))
    copy.flush()
    assert days(copy, corrected) == [NINTH]
    assert [episode.utc_offset for episode in copy.list().episodes] == [600, None, 600]


@sqlite_only
def test_messages_keep_the_offset_of_the_call_of_the_message_or_of_the_clock(memory, clock):
    message = {"role": "user", "content": "I moved to Perth yesterday."}
    ids = memory.add_messages([message], scope="a", timestamp=MORNING)
    ids += memory.add_messages([message | {"timestamp": MORNING}], scope="b")
    clock.now = datetime.fromisoformat(MORNING)
    ids += [*memory.add_messages([message], scope="c"), memory.remember(PLUMBER)]
    memory.flush()
    assert [days(memory, id) for id in ids] == [[NINTH]] * 4
    assert "2026-04-10 user: I moved to Perth" in memory.brief("I moved to Perth", scope="a").text


def test_a_query_counts_days_in_the_askers_offset(memory, clock):
    # The first is on 9 April at +10:00, and the second on 8 April. In UTC both are on 8 April.
    late, early = "We chose the blue tiles.", "We chose oak doors."
    memory.remember(late, type="decision", timestamp="2026-04-08T20:00Z")
    memory.remember(early, type="decision", timestamp="2026-04-08T09:00Z")
    question = "What did we decide yesterday?"

    def answers(**arguments):
        return set(contents(memory.recall(question, **arguments)))

    clock.now = datetime.fromisoformat(MORNING)
    assert answers() == {late}
    assert answers(utc_offset="Z") == {late, early}
    clock.now = clock.now.astimezone(UTC)
    assert answers(utc_offset="+10:00") == answers(utc_offset=600) == {late}
    memory.remember("Good morning!", scope="sydney", timestamp=MORNING)
    assert answers(scope="sydney") == {late}
    assert answers() == answers(scope="london") == {late, early}
    with pytest.raises(InvalidError, match=r"utc_offset .* such as \+10:00"):
        answers(utc_offset="Sydney")


@sqlite_only
def test_a_server_keeps_the_offset(address):
    with in_thread(address) as server, server.memory() as memory:
        id = memory.remember(PLUMBER, timestamp=datetime.fromisoformat(MORNING))
        assert days(memory, id) == [NINTH]
        assert memory.recall("plumber", utc_offset="+10:00")[0].utc_offset == 600


@sqlite_only
def test_importers_keep_the_offset_of_their_source(memory):
    repository("house")
    write("house/log.md", PLUMBER)
    git("house", "add", ".")
    git("house", "commit", "-m", PLUMBER, "--date=2026-04-10T07:00:00+10:00")
    line = {"type": "user", "uuid": "u", "sessionId": "s", "timestamp": MORNING}
    paths = [
        "house",
        "house/log.md",
        write("notes.csv", f"content,timestamp\n{PLUMBER},10 April 2026 07:00 +1000\n"),
        write("notes.jsonl", lines({"content": PLUMBER, "timestamp": MORNING})),
        write("session.jsonl", lines(line | {"message": {"role": "user", "content": PLUMBER}})),
    ]
    for path in paths:
        memory.import_path(path)
    imported = [episode for episode in current(memory) if PLUMBER in episode.content]
    assert [days(memory, episode.id) for episode in imported] == [[NINTH]] * len(paths)


@sqlite_only
def test_a_retry_that_gives_the_same_time_in_utc_is_the_same_request(memory):
    id = memory.remember(PLUMBER, timestamp="2026-04-09T21:00Z", request_id="r")
    assert memory.remember(PLUMBER, timestamp=MORNING, request_id="r") == id


@sqlite_only
@pytest.mark.parametrize("timestamp", ["0001-01-01T00:00-10:00", "9999-12-31T23:00+10:00", "2026-04-10T07:00+10:00:30"])
def test_an_unusual_time_is_stored(memory, timestamp):
    assert memory.get(memory.remember(PLUMBER, timestamp=timestamp)).timestamp == datetime.fromisoformat(timestamp)
