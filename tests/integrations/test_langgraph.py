import asyncio
from itertools import count
from typing import TypedDict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langgraph.graph import START, StateGraph
from langgraph.store import memory as in_memory
from langgraph.store.base import BaseStore, GetOp, Item, PutOp, SearchOp
from langgraph.store.memory import InMemoryStore

from erstwhile import InvalidError
from erstwhile.integrations.langgraph import ErstwhileStore
from tests.support import WordEmbedder, sqlite_only

LABELS = st.sampled_from(["a", "ab", "é/ %"])
NAMESPACES = st.sampled_from([("a",), ("ab",), ("a", "ab"), ("a", "é/ %", "ab"), ("é/ %", "a")])
PREFIXES = st.lists(LABELS, max_size=1).map(tuple)
PATHS = st.none() | st.lists(LABELS | st.just("*"), max_size=2).map(tuple)
KEYS = st.sampled_from(["k", "", "k" * 600])
TAGS = st.sampled_from([None, True, 1, "x\0", [1, "x"], {"in": 1}, {"in": 2, "more": None}])
WORDS = st.sampled_from(["red", "green tea", "red tea", "blue"])
VALUES = st.fixed_dictionaries({"n": st.sampled_from([0, 1, 2.5, "2"]), "text": WORDS}, optional={"a.tag": TAGS})
ORDERS = st.dictionaries(st.sampled_from(["$eq", "$ne", "$gt", "$gte", "$lt", "$lte"]), st.integers(0, 2), max_size=2)
FILTERS = st.none() | st.fixed_dictionaries({}, optional={"n": ORDERS, "a.tag": TAGS})
PAGE = {"limit": st.sampled_from([10, 2, 1, 0]), "offset": st.sampled_from([0, 0, 1])}
WRITES = st.builds(lambda *given: PutOp(*given), NAMESPACES, KEYS, st.none() | VALUES)
READS = st.builds(lambda *given: GetOp(*given), NAMESPACES, KEYS) | st.just(SearchOp(()))


def step(method, *arguments, **options):
    return st.tuples(st.just(method), st.tuples(*arguments), st.fixed_dictionaries(options))


PUT = step("put", NAMESPACES, KEYS, VALUES)
STEPS = st.one_of(
    PUT,
    step("get", NAMESPACES, KEYS),
    step("delete", NAMESPACES, KEYS),
    step("search", PREFIXES, filter=FILTERS, query=st.none() | WORDS, **PAGE),
    step("list_namespaces", prefix=PATHS, suffix=PATHS, max_depth=st.none() | st.integers(1, 3), **PAGE),
    # InMemoryStore fails on a batch that holds one text twice.
    step("batch", st.tuples(st.just(SearchOp(())), WRITES, st.just(SearchOp(("a",))))),
    step("batch", st.lists(READS, max_size=3)),
)


def embed(texts):
    return WordEmbedder().embed(texts).tolist()


def plain(result):
    if isinstance(result, Item):
        score = getattr(result, "score", None)
        return result.namespace, result.key, result.value, score and round(score, 4)
    return [plain(value) for value in result] if isinstance(result, list) else result


@sqlite_only
def test_it_behaves_as_the_in_memory_store_does(memory, monkeypatch):
    scopes = count()
    # Its cosines for equal texts differ in the last bit, which would order ties by chance.
    cosines = in_memory._cosine_similarity
    monkeypatch.setattr(in_memory, "_cosine_similarity", lambda *given: [round(value, 9) for value in cosines(*given)])

    @settings(max_examples=25)
    @given(st.lists(PUT, min_size=4, max_size=8), st.lists(st.tuples(STEPS, st.booleans()), min_size=8, max_size=16))
    def compare(puts, steps):
        ours = ErstwhileStore(memory, index={"fields": ["text"]}, scope=f"s{next(scopes)}")
        theirs = InMemoryStore(index={"fields": ["text"], "embed": embed, "dims": 64})
        for (method, arguments, options), is_async in [*((put, False) for put in puts), *steps]:
            found = getattr(ours, "a" * is_async + method)(*arguments, **options)
            expected = getattr(theirs, method)(*arguments, **options)
            assert plain(asyncio.run(found) if is_async else found) == plain(expected)
            # InMemoryStore goes on listing a namespace that was emptied, or only ever read.
            for namespace in [name for name, items in theirs._data.items() if not items]:
                del theirs._data[namespace]
        assert plain(ours.search((), limit=100)) == plain(theirs.search((), limit=100))

    compare()


@sqlite_only
def test_a_graph_keeps_its_items_on_a_server(server):
    class State(TypedDict):
        text: str

    def note(state, *, store: BaseStore):
        store.put(("users", "ada"), state["text"], {"text": state["text"]})
        return {"text": store.search(("users",), query="tea")[0].key}

    graph, key = StateGraph(State).add_node(note).add_edge(START, "note"), server.key()
    for text in ("green tea", "red wine"):
        with server.memory(key) as memory:
            store = ErstwhileStore(memory, index={"fields": ["text"]})
            assert graph.compile(store=store).invoke({"text": text}) == {"text": "green tea"}


def test_an_item_expires_unless_it_is_read(memory, clock):
    store = ErstwhileStore(memory, ttl={"default_ttl": 10})
    for key in ("read", "peeked"):
        store.put(("a",), key, {})
    store.put(("b",), "kept", {}, ttl=None)
    clock.advance(minutes=6)
    assert store.get(("a",), "read") and store.get(("a",), "peeked", refresh_ttl=False)
    clock.advance(minutes=6)
    assert [item.key for item in store.search(())] == ["read", "kept"]
    clock.advance(minutes=11)
    assert store.list_namespaces() == [("b",)]


@pytest.mark.parametrize("index", [None, {"embed": embed, "fields": ["text"]}], ids=["keywords", "own model"])
def test_a_query_ranks_without_the_memorys_model_and_unindexed_items_come_last(keywords_only, index):
    store = ErstwhileStore(keywords_only, index=index)
    store.put(("a",), "hidden", {"text": "tea"}, index=False)
    store.batch(
        [PutOp(("a",), "wine", {"text": "red wine"}), PutOp(("a",), "tea", {}), PutOp(("a",), "tea", {"text": "tea"})]
    )
    found = store.search(("a",), query="tea")
    assert [item.key for item in found] == ["tea", "wine", "hidden"] and found[-1].score is None


def test_an_update_keeps_the_creation_time_and_odd_values_are_rejected_or_ignored(memory):
    store = ErstwhileStore(memory)
    store.put(("a",), "k", {"n": 1})
    first = store.get(("a",), "k")
    store.put(("a",), "k", {})
    second = store.get(("a",), "k")
    assert second.created_at == first.created_at < second.updated_at
    assert store.search((), filter={"n": {"$gt": 0}}) == []
    with pytest.raises(InvalidError, match="JSON"):
        store.put(("a",), "k", {"n": object()})


@sqlite_only
def test_each_operator_draws_its_line_where_the_in_memory_store_does(memory):
    stores = ErstwhileStore(memory), InMemoryStore()
    for store in stores:
        for n in (0, 1, "1", 1.5):
            store.put(("a",), repr(n), {"n": n})
    for name in ("$eq", "$ne", "$gt", "$gte", "$lt", "$lte"):
        ours, theirs = (plain(store.search((), filter={"n": {name: 1}})) for store in stores)
        assert ours == theirs


@sqlite_only
def test_an_async_embedder_ranks_an_async_search(memory):
    async def embed_later(texts):
        return embed(texts)

    async def scenario():
        store = ErstwhileStore(memory, index={"embed": embed_later, "dims": 64, "fields": ["text"]})
        for text in ("blue sky", "green tea"):
            await store.aput(("a",), text, {"text": text})
        return [item.key for item in await store.asearch(("a",), query="tea")]

    assert asyncio.run(scenario()) == ["green tea", "blue sky"]


@sqlite_only
def test_a_filter_follows_a_dotted_path_and_compares_dates(memory):
    store = ErstwhileStore(memory)
    store.put(("a",), "old", {"user": {"name": "a", "age": 3}, "at": "2024-12-31T09:00:00Z"})
    store.put(("a",), "new", {"user": {"name": "b", "age": 40}, "at": "2025-01-02"})
    store.put(("a",), "other", {"user": "a", "at": None})
    for filter, keys in (
        ({"user.name": "a"}, ["old"]),
        ({"user.age": {"$gt": 10}}, ["new"]),
        ({"at": {"$gte": "2025-01-01"}}, ["new"]),
        ({"at": {"$lt": "2025"}}, ["old"]),
    ):
        assert [item.key for item in store.search(("a",), filter=filter)] == keys
