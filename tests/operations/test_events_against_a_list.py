"""Random histories, with every query checked against a plain list of events."""

import itertools
from datetime import timedelta

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test

from erstwhile import Memory
from tests.support import NO_MODEL, Clock

SWARMS = st.sampled_from(["s1", "s1", "s2"])
NAMES = st.sampled_from(["a", "b"])
TAGS = st.lists(st.sampled_from(["x", "y", "x y", "%"]), max_size=2, unique=True)
MINUTES = st.integers(0, 8)
EVENTS = st.fixed_dictionaries(
    {
        "event_type": NAMES,
        "emitting_agent_id": NAMES,
        "team_id": st.none() | NAMES,
        "tags": TAGS,
        "scope": st.none() | NAMES,
    }
)
QUERIES = st.lists(
    st.one_of(
        st.tuples(st.sampled_from(["event_type", "emitting_agent_id", "team_id"]), NAMES),
        st.tuples(st.just("tags"), TAGS),
        st.tuples(st.just("tag_mode"), st.just("any")),
        st.tuples(st.sampled_from(["since", "until"]), MINUTES),
        st.tuples(st.sampled_from(["last_minutes", "last_count"]), st.integers(1, 6)),
    ),
    max_size=4,
).map(dict)
SCOPES = st.sampled_from([{}, {"scope": "a"}, {"scope": "b"}, {"all_scopes": True}])


def is_visible(event, query):
    return query.get("all_scopes") or event["scope"] in (None, query.get("scope"))


def expected(events, query, now):
    combine = any if query.get("tag_mode") == "any" else all
    found = [
        event
        for event in events
        if all(event[name] == query.get(name, event[name]) for name in ("event_type", "emitting_agent_id", "team_id"))
        and is_visible(event, query)
        and (not query.get("tags") or combine(tag in event["tags"] for tag in query["tags"]))
        and query.get("since", event["at"]) <= event["at"] <= query.get("until", event["at"])
        and now - event["at"] <= timedelta(minutes=query.get("last_minutes", 10**6))
    ]
    return [event["id"] for event in found[-query.get("last_count", len(found)) :]]


@pytest.mark.slow
def test_queries_agree_with_a_plain_list(address):
    workspaces = itertools.count()
    found_something = []

    class Streams(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.clock = Clock()
            self.memory = Memory(address, f"w{next(workspaces)}", NO_MODEL | {"background": False}, self.clock)
            self.events = {"s1": [], "s2": []}

        def teardown(self):
            self.memory.close()

        @rule(swarm=SWARMS, events=st.lists(EVENTS, min_size=1, max_size=5), wait=st.integers(-1, 2))
        def append(self, swarm, events, wait):
            for event in events:
                self.clock.advance(minutes=wait)
                stored = self.memory.append(swarm_id=swarm, payload="p", **event)
                self.events[swarm].append(event | {"id": stored.id, "at": self.clock.now})

        @precondition(lambda self: self.events["s1"])
        @rule(index=st.integers(0, 50))
        def forget(self, index):
            events = self.events["s1"]
            assert self.memory.forget(events.pop(index % len(events))["id"], all_scopes=True).forgotten == 1

        @rule(swarm=SWARMS, queries=st.lists(QUERIES, min_size=3, max_size=5), limit=st.integers(1, 4), scopes=SCOPES)
        def query(self, swarm, queries, limit, scopes):
            for query in queries:
                query = (
                    query
                    | scopes
                    | {
                        name: self.clock.now - timedelta(minutes=query[name])
                        for name in query.keys() & {"since", "until"}
                    }
                )
                pages = [self.memory.events(swarm_id=swarm, limit=limit, **query)]
                while cursor := pages[-1].next_cursor:
                    pages.append(self.memory.events(swarm_id=swarm, limit=limit, cursor=cursor, **query))
                ids = [event.id for page in pages for event in page.events]
                assert ids == expected(self.events[swarm], query, self.clock.now)
                total = sum(bool(is_visible(event, query)) for event in self.events[swarm])
                assert all(len(page.events) <= limit and page.total == total for page in pages)
                found_something.append(bool(ids))

        @rule(swarm=SWARMS, scopes=SCOPES)
        def distinct_values(self, swarm, scopes):
            events = [event for event in self.events[swarm] if is_visible(event, scopes)]
            assert self.memory.tags(swarm_id=swarm, **scopes) == sorted(
                {tag for event in events for tag in event["tags"]}
            )
            assert self.memory.event_types(swarm_id=swarm, **scopes) == sorted(
                {event["event_type"] for event in events}
            )
            assert self.memory.agents(swarm_id=swarm, **scopes) == sorted(
                {event["emitting_agent_id"] for event in events}
            )

    run_state_machine_as_test(Streams, settings=settings(max_examples=10, stateful_step_count=25))
    assert sum(found_something) > 50
