"""A call without a scope reaches the shared records only, and forgetting a scope leaves nothing of it."""

import json
from contextlib import closing

import pytest
from sqlalchemy import func, select

from erstwhile import InvalidError, NotFoundError, deletion, operations
from erstwhile.operations import users
from erstwhile.records.unit_of_work import UnitOfWork
from erstwhile.store import open_store, schema, service, tombstones
from erstwhile.store.base import WORKSPACE
from erstwhile.types.filters import Scopes
from tests import tables
from tests.support import claim, contents, run

OWNER = "owner-7431"
# Everything that `fill` stores for a scope has this word in it.
PRIVATE = "zolpidem"


def call(memory, tool, **arguments):
    reply = memory.call(tool, arguments)
    assert "error" not in reply, reply
    return reply


def fill(memory, scope, word):
    """One of every kind of thing that a scoped call can create. Returns the ids of a few."""
    episode = memory.remember(
        f"Marit takes {word} at night.",
        claims=[claim("Marit", "takes", word)],
        author=word,
        tags=[word],
        key="medicine",
        scope=scope,
        request_id=f"{word}-1",
    )
    memory.remember(f"Refill {word}", type="task", metadata={"ticket_id": "RX-1", "status": "open"}, scope=scope)
    memory.remember(f"It was {word}.", author=word, scope=scope)
    memory.add_messages([("user", f"I'm allergic to {word}.")], scope, conversation=word, request_id=f"{word}-5")
    memory.flush()
    stream = memory.create_stream(f"About {word}", scope=scope, request_id=f"{word}-2").id
    event = {"event_type": word, "emitting_agent_id": word, "tags": [word], "payload": word}
    memory.append(stream, **event)
    memory.append(swarm_id=f"{word}-swarm", scope=scope, request_id=f"{word}-3", **event)
    memory.append(swarm_id="clinic", scope=scope, **event)
    memory.learn(f"Order {word} a week early.", scope=scope)
    for _ in range(2):
        calls = [{"tool": f"find_{word}", "result": f"Error: no {word} left"}, {"tool": f"order_{word}"}]
        memory.record(tool_graph=calls, goal=f"Order the medicine {word}", outcome="success", scope=scope)
    call(memory, "kv_set", key=word, value=word, scope=scope)
    call(memory, "json_save", id=f"{word}-chart", document={"takes": word}, scope=scope, request_id=f"{word}-4")
    call(memory, "markdown_write", name=word, text=f"Takes {word}.", scope=scope)
    call(memory, "narrative_add", thread=word, text=f"Began {word}.", scope=scope)
    call(memory, "kv_set", key="takes", value=word, scope=scope)
    call(memory, "kv_set", key="dose", value=1, namespace=word, scope=scope)
    call(memory, "json_save", document={}, collection=word, scope=scope)
    call(memory, "markdown_write", name="chart", text=word, scope=scope)
    call(memory, "narrative_add", thread="care", text=word, scope=scope)
    call(memory, "json_save", id="chart", document={"takes": word}, scope=scope)
    call(memory, "vector_add", text=f"medicine {word}", scope=scope)
    item = {"record": "item", "identity": "chart", "content": word, "stream": f"{word}-import", "scope": scope}
    call(memory, "memory_import", records=[item | {"identity": str(len(word))}])
    parent = call(memory, "runs_start", agent=word, input={"about": word}, scope=scope)["id"]
    child = call(memory, "runs_start", agent=word, input={"about": word}, parent_run_id=parent)["id"]
    call(memory, "runs_emit", id=child, event_type="note", payload=f"medicine {word}")
    call(memory, "runs_finish", id=child, status="completed", output=word)
    memory.consolidate()
    memory.flush()
    return {"episode": episode, "fact": memory.facts("Marit", scope=scope)[0].id, "stream": stream, "run": child}


def reads(ids):
    """Arguments for every read that takes a scope, with which it would show what `fill` stored."""
    clinic = {"swarmId": "clinic"}
    return {
        "memory_recall": {"query": "medicine Marit takes", "k": 50},
        "memory_list": {},
        "memory_latest": {},
        "memory_tasks": {},
        "memory_board": {},
        "memory_entity": {"name": "Marit"},
        "memory_facts": {},
        "memory_knowledge": {},
        "memory_sources": {"id": ids["fact"]},
        "memory_get": {"id": ids["episode"]},
        "memory_events": {},
        "memory_streams": {},
        "context_assemble": {"task": "Order the medicine that Marit takes"},
        "experience_retrieve": {"query": "order a week early"},
        "experience_suggest": {"goal": "Order the medicine"},
        "episodic_list_memories": {},
        "episodic_get_memory": {"memoryId": ids["stream"]},
        "episodic_query_events": {"memoryId": ids["stream"]},
        "episodic_get_event_types": clinic,
        "episodic_get_tags": clinic,
        "episodic_get_agents": clinic,
        "kg_neighbours": {"name": "Marit"},
        "kg_paths": {"start": "Marit", "end": PRIVATE},
        "vector_search": {"query": "medicine"},
        "kv_get": {"key": "takes"},
        "kv_list": {},
        "kv_namespaces": {},
        "json_collections": {},
        "json_get": {"id": "chart"},
        "json_query": {},
        "markdown_read": {"name": "chart"},
        "markdown_list": {},
        "narrative_get": {"thread": "care"},
        "narrative_list": {},
        "memory_profile": {},
        "memory_brief": {},
        "runs_list": {},
        "runs_table": {},
        "runs_get": {"id": ids["run"]},
        "runs_journal": {"id": ids["run"]},
        "memory_surroundings": {"id": ids["episode"]},
    }


BY_ID = {"memory_get", "episodic_get_memory", "runs_get", "runs_journal"}
# These show no text that `fill` can mark, and have tests of their own.
UNMARKED = {"memory_predecessors", "memory_related", "memory_salience", "memory_outdated"}


def test_every_read_is_limited_to_the_scopes_that_it_was_given(memory):
    memory.remember("The pharmacy hands out medicine until six.")
    ids = fill(memory, OWNER, PRIVATE)

    def shown(**scopes):
        return {
            tool
            for tool, arguments in reads(ids).items()
            if PRIVATE in json.dumps(memory.call(tool, arguments | scopes))
        }

    assert shown() == BY_ID
    assert shown(scope="someone-else") == set()
    assert shown(scope=OWNER) == shown(all_scopes=True) == reads(ids).keys()
    scoped_reads = {
        name
        for name, operation in operations.declared().by_name.items()
        if operation.permission == "read" and "all_scopes" in operation.input.model_fields
    }
    assert scoped_reads == reads(ids).keys() | UNMARKED


def test_a_view_of_one_user_shows_no_other(memory):
    fill(memory, OWNER, PRIVATE)
    memory.add_messages([("user", f"Never mention {PRIVATE}.")], OWNER)
    memory.flush()
    views = [name for name, view in operations.declared().by_name.items() if issubclass(view.input, users.OfUser)]

    def shown(scope):
        return {name for name in views if PRIVATE in json.dumps(call(memory, name, scope=scope))}

    assert (shown(None), shown("someone-else"), shown(OWNER)) == (set(), set(), set(views) - {"memory_user"})


def test_every_read_or_erasure_that_takes_a_scope_takes_all_scopes():
    """The web page's views of one user are the exception."""
    assert [
        name
        for name, operation in operations.declared().by_name.items()
        if (operation.permission == "read" or operation.destructive)
        and operation.input.model_fields.keys() & {"scope", "all_scopes"} == {"scope"}
        and not issubclass(operation.input, users.OfUser)
    ] == []


def test_a_name_that_several_scopes_have_is_listed_and_deleted_with_all_scopes_but_not_read(memory):
    for scope in (None, "a", "b"):
        call(memory, "kv_set", key="dose", value=1, scope=scope)
        call(memory, "markdown_write", name="chart", text="One a day.", scope=scope)
    first = call(memory, "kv_list", all_scopes=True, limit=2)
    rest = call(memory, "kv_list", all_scopes=True, cursor=first["nextCursor"])
    assert sorted(item["scope"] or "" for item in first["items"] + rest["items"]) == ["", "a", "b"]
    for read, delete, name in [
        ("kv_get", "kv_delete", {"key": "dose"}),
        ("markdown_read", "markdown_delete", {"name": "chart"}),
    ]:
        assert "3 scopes" in memory.call(read, name | {"all_scopes": True})["error"]["message"]
        assert call(memory, delete, **name)["deleted"]
        assert "2 scopes" in memory.call(read, name | {"all_scopes": True})["error"]["message"]
        assert [call(memory, delete, **name, all_scopes=True)["deleted"] for _ in range(2)] == [True, False]


def test_finding_nothing_without_a_scope_names_all_scopes(memory):
    assert memory.recall("medicine").notices == []
    ids = fill(memory, OWNER, PRIVATE)
    told = ["memory_recall", "memory_list", "memory_tasks", "memory_facts", "memory_knowledge", "context_assemble"]
    told += ["experience_retrieve", "experience_suggest", "episodic_query_events"]
    for tool in [*told, "memory_entity", "memory_sources", "vector_search", "runs_list"]:
        assert "all_scopes" in memory.call(tool, reads(ids)[tool])["llmContent"], tool
    assert memory.recall("medicine", scope="someone-else").notices == []
    memory.remember("Medicine is kept in the fridge.")
    memory.flush()
    assert memory.recall("medicine").notices == []
    with pytest.raises(InvalidError, match="not both"):
        memory.recall("medicine", scope=OWNER, all_scopes=True)


def test_a_change_or_erasure_without_a_scope_reaches_no_scope(memory):
    first, second = (memory.remember("Takes aspirin.", key="meds", scope=scope) for scope in ("a", "b"))
    memory.learn("Ask about allergies.", scope="a")
    stream = memory.create_stream("Visits", scope="a").id
    nothing = memory.forget(key="meds", confirm=True)
    assert (nothing.forgotten, "all_scopes" in nothing.notices[0]) == (0, True)
    assert memory.clear_lessons(confirm=True).lessons == 0
    for attempt in (memory.forget, memory.pin, memory.related, lambda id: memory.feedback(id, False)):
        with pytest.raises(NotFoundError, match="all_scopes"):
            attempt(first)
    for scope in (None, "b"):
        with pytest.raises(NotFoundError):
            memory.archive(stream, scope=scope)
    assert "error" in memory.call("memory_salience", {"id": first})
    assert memory.forget(second, all_scopes=True).forgotten == 1
    assert memory.forget(key="meds", confirm=True, all_scopes=True).forgotten == 1
    assert memory.clear_lessons(confirm=True, all_scopes=True).lessons == 1
    with pytest.raises(InvalidError, match="give an id"):
        memory.forget(confirm=True, all_scopes=True)


def test_a_scope_cannot_change_what_is_shared(memory):
    stream = memory.create_stream("Announcements").id
    memory.learn("Greet everyone.")
    with pytest.raises(NotFoundError):
        memory.rename(stream, title="Mine", scope="a")
    assert memory.clear_lessons(confirm=True, scope="a").lessons == 0
    memory.append(stream, event_type="note", emitting_agent_id="x", payload="Hello.", scope="a")
    memory.forget(scope="a", confirm=True)
    assert [(listed.title, listed.event_count) for listed in memory.streams() if listed.id == stream] == [
        ("Announcements", 0)
    ]


def test_forgetting_a_scope_leaves_nothing_of_it_in_any_table(memory, address, clock):
    fill(memory, "someone-else", "lactase")
    ids = fill(memory, OWNER, PRIVATE)
    captured = {"record": "item", "identity": "alert", "type": "event", "content": PRIVATE, "origin": "captured"}
    call(memory, "memory_import", records=[captured | {"scope": OWNER}])
    clock.advance(days=70)
    assert memory.consolidate().pruned >= 5
    call(memory, "json_save", id=f"{PRIVATE}-late", document={}, scope=OWNER, request_id="late")
    call(
        memory,
        "episodic_update_title",
        memoryId=ids["stream"],
        title=f"More on {PRIVATE}",
        scope=OWNER,
        request_id="later",
    )
    traces = [OWNER, PRIVATE, *ids.values()]
    assert {"episodes", "knowledge", "notes", "receipts", "runs", "streams", "tombstones"} < set(
        tables.holding(address, traces)
    )
    others = memory.list(scope="someone-else").episodes
    memory.forget(scope=OWNER, confirm=True, request_id="erase")
    memory.flush()
    assert tables.holding(address, traces) == {}
    assert memory.list(all_scopes=True).episodes == others
    assert {"clinic", "About lactase", "lactase-swarm"} < {listed.title for listed in memory.streams(all_scopes=True)}
    assert memory.check().problems == []


def test_every_table_is_listed_for_deletion_or_kept_for_a_reason():
    deleted = {table for step in deletion.SCOPE_STEPS for table in step.tables} | {*deletion.CLOSED_TABLES}
    assert deleted | deletion.KEPT_TABLES.keys() == schema.metadata.tables.keys()
    assert deleted.isdisjoint(deletion.KEPT_TABLES)


def test_each_deletion_step_empties_the_tables_that_it_lists(memory, address, clock):
    ids = fill(memory, OWNER, PRIVATE)
    run_id = call(memory, "runs_start", agent="reader", scope=OWNER)["id"]
    step = {"number": 1, "method": "memory.call", "digest": "d", "request": {}, "reply": ids["episode"]}
    call(memory, "runs_record", id=run_id, steps=[step])
    memory.remember("Not yet embedded.", scope=OWNER)

    def rows(tx, name):
        table = schema.metadata.tables[name]
        # A tombstone stays, without its episode's id and scope.
        where = [table.c.scope.is_not(None)] if name == "tombstones" else []
        return tx.run(select(func.count()).select_from(table).where(table.c.workspace == WORKSPACE, *where)).scalar()

    with closing(open_store(address)) as store, store.write(memory.workspace, Scopes(OWNER)) as tx:
        service.add_to_outbox(tx, "experience_learn", [{"content": PRIVATE, "scope": OWNER}])
        tombstones.put(tx, [tombstones.Tombstone("0" * 32, f"ep_{1:023}", OWNER)])
        deletion.close_scope(tx, OWNER)
        assert [rows(tx, table) for table in deletion.CLOSED_TABLES] == [0, 0]
        listed = {table for step in deletion.SCOPE_STEPS for table in step.tables}
        # Terms are counted only on PostgreSQL, and only once there are many passages.
        before = {table: rows(tx, table) for table in listed - {"term_counts"}}
        assert all(before.values()), before
        forgetting = deletion.Deletion(UnitOfWork(tx, clock()), lambda tx, ids: None)
        for index, step in enumerate(deletion.SCOPE_STEPS):
            while step.run(forgetting, OWNER):
                pass
            later = {table for later in deletion.SCOPE_STEPS[index + 1 :] for table in later.tables}
            left = {table: count for table in set(step.tables) - later if (count := rows(tx, table))}
            # The default stream is shared.
            assert left == ({"streams": 1} if "streams" in step.tables else {})


def test_an_older_export_does_not_bring_a_forgotten_scope_back(memory, address, tmp_path):
    fill(memory, OWNER, PRIVATE)
    (tmp_path / "backup.jsonl").write_text("".join(f"{json.dumps(record)}\n" for record in memory.export()))
    memory.forget(scope=OWNER, confirm=True)
    memory.import_path(tmp_path / "backup.jsonl")
    memory.flush()
    assert tables.holding(address, [OWNER, PRIVATE]) == {}


def test_a_stream_that_holds_another_scopes_events_stays_without_its_title(memory):
    stream = memory.create_stream(f"About {PRIVATE}", scope="a").id
    for scope in ("a", "b"):
        memory.append(stream, event_type="note", emitting_agent_id="x", payload=f"from {scope}", scope=scope)
    page = memory.events(stream, scope="b")
    assert ([event.payload for event in page.events], page.total, memory.streams(scope="b")) == (["from b"], 1, [])
    memory.forget(scope="a", confirm=True)
    assert [(listed.title, listed.event_count) for listed in memory.streams(scope="b")] == [("Untitled", 1)]


def test_a_write_into_a_scopes_stream_takes_that_scope(memory):
    stream = memory.create_stream("Visits", scope="a").id
    ids = [memory.remember(text, stream=stream, key="dose") for text in ("One a day.", "Two a day.")]
    assert [(memory.get(id).scope, memory.get(id).replaced_by) for id in ids] == [("a", ids[1]), ("a", None)]


def test_a_child_of_a_scoped_run_cannot_take_another_scope(memory):
    parent = call(memory, "runs_start", agent="planner", scope="a")["id"]
    reply = memory.call("runs_start", {"agent": "child", "parent_run_id": parent, "scope": "b"})
    assert reply["error"]["code"] == "denied"


def test_the_commands_reach_other_scopes_only_with_all_scopes(shell, keywords_only):
    id = keywords_only.remember(f"Takes {PRIVATE}.", scope=OWNER)
    for command in (["recall", "takes"], ["list"]):
        without = run(*command)
        assert (PRIVATE in without.stdout, "all_scopes" in without.stderr) == (False, True)
        assert PRIVATE in run(*command, "--all-scopes").stdout
    assert "all_scopes" in run("forget", id, code=1).stderr
    run("forget", id, "--all-scopes")
    assert contents(keywords_only.list(all_scopes=True).episodes) == []
