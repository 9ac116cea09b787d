from erstwhile.store import open_store, schema
from tests.support import claim, record_refunds


def task(memory, ticket, status=None, **fields):
    return memory.remember("Glaze it.", type="task", metadata={"ticket_id": ticket, "status": status}, **fields)


def board(memory, **arguments):
    columns = memory.call("memory_board", arguments)["columns"]
    return {column["status"]: (column["total"], [task["ticket_id"] for task in column["tasks"]]) for column in columns}


def pages(memory, tool, field, **arguments):
    found, cursor = [], None
    while True:
        reply = memory.call(tool, arguments | {"cursor": cursor, "limit": 2})
        found += [record["id"] for record in reply[field]]
        if not (cursor := reply["nextCursor"]):
            return found


def test_activity_counts_by_the_day_in_utc_and_follows_forgetting(memory):
    old = memory.remember("Old.", timestamp="1969-12-31T23:30:00-02:00")
    memory.remember(["One.", "Two."], type="code")
    today = {"day": "2026-03-15", "types": {"code": 2}}
    assert memory.call("memory_activity", {})["days"] == [{"day": "1970-01-01", "types": {"message": 1}}, today]
    assert memory.call("memory_activity", {"days": 1})["days"] == [today]
    memory.forget(old)
    assert memory.call("memory_activity", {})["days"] == [today]
    assert memory.status().types == {"code": 2}


def test_the_newest_come_first_and_paging_misses_none(memory, clock):
    ids = [memory.remember(f"Pot {n}.", claims=[claim(f"pot {n}", "is", "fired")]) for n in range(5)]
    memory.flush()
    memory.consolidate()
    assert pages(memory, "memory_latest", "episodes") == ids[::-1]
    facts = pages(memory, "memory_knowledge", "facts")
    assert len(facts) == 5 and pages(memory, "memory_knowledge", "facts", newest=True) == facts[::-1]
    streams = [memory.create_stream(f"Kiln {n}").id for n in range(3)]
    assert pages(memory, "memory_streams", "streams") == [*streams[::-1], "default"]


def test_the_board_follows_backfilled_forgotten_and_archived_updates(memory):
    task(memory, "A-1", "todo", timestamp="2026-01-01")
    done = task(memory, "A-1", "done", timestamp="2026-01-03")
    task(memory, "A-1", "blocked", timestamp="2026-01-02")
    task(memory, "A-2", "Closed")
    task(memory, "A-3", stream=(stream := memory.create_stream("Old").id))
    assert board(memory, limit=1) == {"done": (2, ["A-2"]), None: (1, ["A-3"])}
    assert board(memory, status="done", cursor="1") == {"done": (2, ["A-1"])}
    memory.forget(done)
    memory.call("episodic_archive_memory", {"memoryId": stream})
    memory.call("memory_reindex", {})
    assert board(memory) == {"blocked": (1, ["A-1"]), "done": (1, ["A-2"])}


def test_the_migration_makes_the_summaries_that_writes_maintain(memory, address):
    from alembic.migration import MigrationContext
    from alembic.operations import Operations

    from erstwhile.store.migrations.versions import format_2, format_5

    for status, day in [("todo", "1969-12-31T12:00"), (None, "2026-01-05"), ("done", "2026-01-02")]:
        task(memory, "A-1", status, timestamp=day)
    task(memory, "A-2")
    before = board(memory), memory.call("memory_activity", {})
    store = open_store(address)
    with store.connect(write=True) as connection, Operations.context(MigrationContext.configure(connection)):
        schema.tallies.drop(connection)
        schema.tickets.drop(connection)
        format_2._summaries()
        format_5._assignees()
        connection.execute(format_5._ASSIGN_TICKETS, {"ws": "default"})
    store.close()
    assert (board(memory), memory.call("memory_activity", {})) == before


def test_a_preview_of_forgetting_changes_nothing_and_agrees_with_it(memory):
    memory.remember("Cone 5.", key="cone")
    id = memory.remember(
        "Cone 6.", key="cone", claims=[claim("kiln", "fires to", "cone 6"), claim("kiln", "is", "hot")]
    )
    memory.remember("Hot again.", claims=[claim("kiln", "is", "hot")])
    memory.flush()
    memory.consolidate()
    before = memory.call("memory_export", {})
    loss = memory.call("memory_forget_preview", {"id": id})
    assert memory.call("memory_export", {}) == before
    assert [record["content"] for record in loss["weakened"]] == ["kiln is hot"]
    gone = memory.forget(id)
    assert (loss["episode_count"], loss["knowledge_count"]) == (gone.forgotten, gone.knowledge) == (2, 1)


def test_a_salience_curve_ends_where_the_record_is_pruned_unless_it_is_pinned(memory):
    (id,) = record_refunds(memory, [1])
    curve = memory.call("memory_salience", {"id": id})
    assert curve["points"][-1]["at"] == curve["pruned_at"]
    assert [round(curve["points"][end]["salience"], 4) for end in (0, -1)] == [1, 0.001]
    memory.call("memory_pin", {"id": id})
    assert {point["salience"] for point in memory.call("memory_salience", {"id": id})["points"]} == {1}


def test_a_plan_keeps_its_intent_when_it_is_fetched_by_id(memory):
    record_refunds(memory, range(3))
    memory.consolidate()
    (plan,) = memory.call("memory_knowledge", {})["plans"]
    assert memory.get(plan["id"]).intent == plan["intent"]
