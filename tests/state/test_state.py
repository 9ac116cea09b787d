from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import contents


def call(memory, tool, **arguments):
    reply = memory.call(tool, arguments)
    assert "error" not in reply, reply
    return reply


def test_values_expire_and_stay_in_their_scope(memory, clock):
    for key, value in [("é", None), ("a/2", "[1]"), ("a/1", False), ("B", {"n": 1})]:
        call(memory, "kv_set", key=key, value=value)
    call(memory, "kv_set", key="a/3", value=1, ttl_seconds=60)
    call(memory, "kv_set", key="a/4", value=1, scope="ann")
    assert [item["key"] for item in call(memory, "kv_list")["items"]] == ["B", "a/1", "a/2", "a/3", "é"]
    clock.advance(seconds=60)
    first = call(memory, "kv_list", prefix="a/", limit=1)
    rest = call(memory, "kv_list", prefix="a/", cursor=first["nextCursor"])
    assert [item["value"] for item in first["items"] + rest["items"]] == [False, "[1]"]
    assert [call(memory, "kv_set", key="a/1", value=2, expected=old)["stored"] for old in (0, None, False)] == [
        False,
        False,
        True,
    ]
    memory.consolidate()
    assert "a/3" not in str(list(memory.export()))


def test_compare_and_set_loses_no_update(open_memory):
    def count(memory):
        for _ in range(15):
            old = call(memory, "kv_get", key="n")["value"]
            while not call(memory, "kv_set", key="n", value=(old or 0) + 1, expected=old)["stored"]:
                old = call(memory, "kv_get", key="n")["value"]

    memories = [open_memory() for _ in range(3)]
    with ThreadPoolExecutor() as pool:
        list(pool.map(count, memories))
    assert call(memories[0], "kv_get", key="n")["value"] == 45


@pytest.mark.parametrize(
    ("query", "ids"),
    [
        ({"where": {"n": 1}}, "a"),
        ({"where": {"n": {"$gte": 1, "$lt": 9}}}, "ab"),
        ({"where": {"tags": {"$contains": "x"}, "in.deep": {"$in": [5, 6]}}}, "b"),
        ({"where": {"tags": {"$exists": False}}, "order_by": "-n"}, "dac"),
        ({"order_by": "n", "offset": 1, "limit": 2}, "ab"),
    ],
)
def test_documents_are_found_by_their_fields(memory, query, ids):
    for id, document in {
        "a": {"n": 1},
        "b": {"n": 2.5, "tags": ["x"], "in": {"deep": 5}},
        "c": {"n": True},
        "d": {"n": "3"},
    }.items():
        call(memory, "json_save", id=id, document=document)
    assert "".join(document["id"] for document in call(memory, "json_query", **query)["documents"]) == ids


def test_a_patch_merges_and_a_bad_operator_is_named(memory):
    call(memory, "json_save", id="a", document={"in": {"x": 1, "y": 2}, "kept": None})
    assert call(memory, "json_update", id="a", patch={"in": {"x": None, "z": 3}})["document"] == {
        "in": {"y": 2, "z": 3},
        "kept": None,
    }
    assert '"$gte"' in memory.call("json_query", {"where": {"n": {"$gtee": 1}}})["error"]["message"]


def test_a_notebook_is_edited_by_section_and_recalled_in_its_current_version(memory):
    text = "Intro.\n\n# Kiln\r\n\r\nIt is in shed 4.\n```\n# no heading\n```\n\n## Glaze\nBlue.\n"
    assert call(memory, "markdown_write", text=text)["names"] == ["Kiln", "Glaze"]
    assert call(memory, "markdown_read")["text"] == text
    call(memory, "markdown_write", section="kiln", text="It is in the barn.\n# Inner")
    call(memory, "markdown_write", section="Glaze", text="Or green.", append=True)
    assert (
        call(memory, "markdown_read")["text"]
        == "Intro.\n\n# Kiln\n\nIt is in the barn.\n### Inner\n\n## Glaze\nBlue.\n\nOr green."
    )
    assert ("barn" in memory.recall("kiln shed")[0].content, "shed" in str(list(memory.export()))) == (True, False)
    call(memory, "markdown_delete", section="Kiln")
    assert (call(memory, "markdown_read", section="Glaze")["text"], call(memory, "markdown_list")["names"]) == (
        "Blue.\n\nOr green.",
        ["notes"],
    )
    call(memory, "markdown_delete")
    assert contents(memory.list().episodes) == []


def test_the_graph_follows_facts_that_hold_and_never_joins_scopes(memory, clock):
    call(memory, "kg_add", subject="shop", predicate="runs on", object="host-1", exclusive=True)
    clock.advance(days=1)
    call(memory, "kg_add", subject="Shop", predicate="runs on", object="host-2", exclusive=True)
    for scope, subject in [("ann", "ann"), ("ben", "ben")]:
        call(memory, "kg_add", subject=subject, predicate="owns", object="host-2", scope=scope)
    assert [
        neighbour["name"] for neighbour in call(memory, "kg_neighbours", name="shop", predicate="runs_on")["neighbours"]
    ] == ["host-2"]
    assert [
        neighbour["name"]
        for neighbour in call(memory, "kg_neighbours", name="shop", as_of="2026-03-15T12:00")["neighbours"]
    ] == ["host-1"]
    assert [
        len(call(memory, "kg_paths", start=start, end="ben", all_scopes=True)["paths"]) for start in ("shop", "ann")
    ] == [1, 0]


def test_a_beat_must_link_to_something_real(memory):
    assert (
        memory.call("narrative_add", {"thread": "t", "text": "x", "episodes": ["ep_none"]})["error"]["code"]
        == "not_found"
    )
    assert call(memory, "narrative_list")["names"] == []
