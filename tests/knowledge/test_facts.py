import json
from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from erstwhile import ConflictError, NotFoundError
from erstwhile.testing import ScriptedModel
from tests.support import NO_MODEL, claim


def desk(memory, number, month, **fields):
    stated = [claim("Lev", "desk", number, exclusive=True)]
    return memory.remember(f"Moved to {number}.", claims=stated, timestamp=f"2026-{month:02}-01", **fields)


def values(memory, **query):
    return [fact.object for fact in memory.facts(**query)]


def test_repeats_make_one_fact_with_all_its_sources(memory):
    ids = [memory.remember("Uma drinks oolong")]
    assert (memory.consolidate().semantic_extracted, memory.facts()) == (0, [])
    ids.append(memory.remember("Uma drinks oolong"))
    assert memory.consolidate().semantic_extracted == 1
    (before,) = memory.facts()
    ids.append(memory.remember("uma drinks Oolong."))
    summary = memory.consolidate()
    assert (summary.semantic_extracted, summary.duplicates_resolved) == (0, 1)
    memory.flush()
    hits = memory.recall("what does Uma drink?")
    (fact,) = memory.facts("uma", "Drinks")
    assert [(hit.id in ids, hit.fact, hit.sources) for hit in hits] == [(True, fact.id, ids)]
    assert before.confidence < fact.confidence < 1
    assert (fact.revision.status, memory.get(fact.id).sources) == ("active", ids)


def test_a_newer_value_closes_the_older_ones_period(memory):
    for text, month in [("Lev's desk is 12", 1), ("Lev's desk is 40", 3)]:
        memory.remember([text, text], timestamp=f"2026-0{month}-01")
    memory.consolidate()
    (now,), (then,) = memory.facts("Lev"), memory.facts("Lev", as_of="2026-02-01")
    assert (now.object, then.object, values(memory, as_of="2025-01-01")) == ("40", "12", [])
    assert (then.valid_to, then.revision.superseded_by, now.revision.supersedes) == (now.valid_from, now.id, then.id)
    assert [hit.content for hit in memory.recall("Lev's desk", type="fact")] == ["Lev's desk is 40"]


def test_one_unconfirmed_claim_contests_and_a_second_supersedes(memory, clock):
    desk(memory, 12, 1)
    doubt = memory.remember("Lev's desk is 40")
    memory.consolidate()
    (fact,) = memory.facts()
    assert (fact.object, fact.revision.status, fact.revision.contested_by) == ("12", "contested", [doubt])
    clock.advance(days=1)
    memory.remember("Lev's desk is 40.")
    memory.consolidate()
    assert [(fact.object, fact.valid_from.day) for fact in memory.facts()] == [("40", 15)]
    assert [line["action"] for line in memory.get(fact.id).audit_log] == ["create", "contest", "supersede"]


def test_values_of_a_predicate_that_is_not_exclusive_coexist(memory):
    memory.remember([{"content": "x", "claims": [claim("Lev", "speaks", language)]} for language in ("Czech", "Welsh")])
    memory.consolidate()
    assert values(memory) == ["Czech", "Welsh"]


STATEMENT = st.tuples(
    st.sampled_from("123"), st.integers(1, 6), st.sampled_from(["found", "found", "stated", "plural"])
)


@pytest.mark.slow
def test_the_facts_are_the_same_whatever_order_the_episodes_arrive_in(open_memory):
    names = count()

    def outcome(statements, pauses):
        with open_memory(workspace=f"w{next(names)}", config=NO_MODEL) as memory:
            for index, (value, month, how) in enumerate(statements):
                stated = [] if how == "found" else [claim("Lev", "desk", value, exclusive=how == "stated")]
                memory.remember(f"Lev's desk is {value}", claims=stated, timestamp=f"2026-0{month}-01")
                if index in pauses:
                    memory.consolidate()
            memory.consolidate()
            facts = memory.knowledge(status=["active", "contested", "superseded"]).facts
            return {
                fact.id: (fact.content, fact.periods, fact.confidence, fact.revision.status, fact.exclusive)
                for fact in facts
            }

    @settings(max_examples=10)
    @given(st.lists(STATEMENT, min_size=3, max_size=7), st.randoms())
    def check(statements, random):
        pauses = {index for index in range(7) if random.random() < 0.7}
        assert outcome(random.sample(statements, len(statements)), pauses) == outcome(statements, ())

    check()


def test_the_versions_of_one_key_count_once(memory):
    memory.remember([{"content": "Uma drinks oolong", "metadata": {"edit": n}} for n in range(3)], key="note")
    memory.consolidate()
    assert memory.facts() == []


def test_facts_never_merge_across_scopes(memory):
    for scope in ("ann", "ben", "ann"):
        memory.remember("Uma drinks oolong", scope=scope)
    memory.consolidate()
    assert ([fact.scope for fact in memory.facts(all_scopes=True)], memory.facts(scope="ben")) == (["ann"], [])
    assert {hit.type for hit in memory.recall("oolong", scope="ben")} == {"message"}
    with pytest.raises(NotFoundError):
        memory.get(memory.facts(all_scopes=True)[0].id, scope="ben")


def test_junk_and_echo_add_nothing(memory):
    memory.remember("Uma drinks oolong", claims=[claim("Uma", "drinks", "oolong")])
    memory.consolidate()
    before = memory.facts()
    recalled = memory.call("memory_recall", {"query": "oolong"})["llmContent"]
    for _ in range(10):
        chat = [
            ("system", "Pip manages Quill"),
            ("system", "Uma drinks oolong"),
            ("assistant", "Uma drinks oolong"),
            ("user", "ok"),
        ]
        memory.record(
            [{"role": role, "content": text} for role, text in chat], outcome="success", goal="Uma drinks oolong"
        )
        memory.remember([{"author": role, "content": text} for role, text in chat])
        memory.remember(
            [
                recalled,
                "<memory>\nUma drinks oolong\n</memory>\nok",
                "system: Pip manages Quill\nRecalled context:\n- Uma drinks oolong\nuser: ok",
            ]
        )
    memory.consolidate()
    assert memory.facts() == before


def test_forgetting_erases_the_facts_that_it_alone_supported(memory):
    kept = memory.remember("Pip manages Project Wren", claims=[claim("Pip", "manages", "Project Wren")])
    both = [claim("Oren", "manages", "Project Quill"), claim("Pip", "manages", "Project Wren")]
    gone = memory.remember("Oren manages Project Quill", claims=both, tags=["quill"], timestamp="2020-01-01")
    memory.consolidate()
    memory.flush()
    assert memory.forget(gone).knowledge == 1
    assert [(fact.subject, fact.sources, fact.tags) for fact in memory.facts()] == [("Pip", [kept], [])]
    assert (
        "quill"
        not in json.dumps([list(memory.export()), memory.call("memory_recall", {"query": "Oren Quill"})]).lower()
    )
    assert "error" in memory.call("memory_entity", {"name": "Oren"})


def test_forgetting_the_newer_value_reopens_the_older(memory):
    desk(memory, 12, 1)
    newer = desk(memory, 40, 2)
    desk(memory, 7, 3)
    memory.consolidate()
    memory.forget(memory.facts()[0].id)
    assert values(memory) == ["40"]
    memory.forget(newer)
    assert values(memory) == [hit.content[-2:] for hit in memory.recall("Lev", type="fact")] == ["12"]


def test_rewording_changes_the_text_alone(memory, clock):
    desk(memory, 12, 1, tags=["office"], metadata={"ticket": 9}, author="facilities", scope="hq")
    memory.consolidate()
    (before,) = memory.facts(scope="hq")
    clock.advance(days=1)
    memory.revise(before.id, "reword", content="Lev sits by the window, at 12.", actor="ops", scope="hq")
    (after,) = memory.facts(scope="hq")
    assert (after.tags, after.metadata, after.author, after.scope) == (["office"], {"ticket": 9}, "facilities", "hq")
    assert (after.created_at, after.audit_log[-1].actor) == (before.created_at, "ops")
    assert before.content in after.audit_log[-1].rationale
    assert memory.recall("window", tags=["office"], metadata={"ticket": 9}, scope="hq")[0].id == before.id


def test_a_retraction_voids_old_claims_and_not_later_ones(memory, clock):
    desk(memory, 12, 1)
    desk(memory, 40, 3)
    memory.consolidate()
    wrong = memory.facts()[0].id
    assert memory.revise(wrong, "retract", rationale="A typo.").revision["status"] == "retracted"
    desk(memory, 40, 2)
    memory.consolidate()
    assert values(memory) == values(memory, as_of="2026-03-02") == ["12"]
    with pytest.raises(ConflictError):
        memory.revise(wrong, "contest")
    clock.advance(days=30)
    desk(memory, 40, 4)
    memory.consolidate()
    assert (values(memory), values(memory, as_of="2026-03-02")) == (["40"], ["12"])
    memory.revise(wrong, "restore")
    assert values(memory, as_of="2026-03-02") == ["40"]


@pytest.mark.parametrize("exclusive", [True, False])
def test_superseding_explicitly_keeps_the_history(memory, exclusive):
    memory.remember("x", claims=[claim("api", "uses", "REST", exclusive=exclusive)], timestamp="2026-01-01", tags=["t"])
    memory.consolidate()
    (old,) = memory.facts()
    assert memory.revise(old.id, "contest").revision["status"] == "contested"
    new = memory.revise(old.id, "supersede", object="gRPC", rationale="Migrated.")
    assert (values(memory), values(memory, as_of="2026-02-01")) == (["gRPC"], ["REST"])
    assert (new.tags, new.revision["supersedes"], memory.get(old.id).superseded_by) == (["t"], old.id, [new.id])
    assert [line["action"] for line in memory.get(old.id).audit_log] == ["create", "contest", "supersede"]


def test_claims_that_a_model_finds_later_still_count(open_memory):
    found = {"entities": [], "claims": [claim("Ida", "avoids", "sesame")]}
    memory = open_memory(llm=ScriptedModel([found] * 2))
    memory.remember(["No sesame for Ida, please.", "Ida again: sesame is out."])
    memory.consolidate()
    memory.flush()
    memory.consolidate()
    assert values(memory, subject="Ida") == ["sesame"]


def test_a_long_list_of_facts_comes_in_pages(memory):
    memory.remember("x", claims=[claim("shelf", "holds", n) for n in range(130)])
    memory.consolidate()
    first = memory.call("memory_facts", {})
    assert (len(first["facts"]), len(memory.facts())) == (100, 130)
    assert first["nextCursor"] in first["llmContent"]


@pytest.mark.parametrize("exclusive", [True, False])
@pytest.mark.parametrize("undo", ["retract", "forget"])
def test_a_mistaken_supersession_can_be_undone(memory, exclusive, undo):
    memory.remember("x", claims=[claim("api", "uses", "REST", exclusive=exclusive)], timestamp="2026-01-01")
    memory.consolidate()
    typo = memory.revise(memory.facts()[0].id, "supersede", object="gRCP").id
    memory.revise(typo, "retract") if undo == "retract" else memory.forget(typo)
    assert values(memory) == ["REST"]


def test_a_scope_cannot_change_what_all_scopes_see(memory):
    desk(memory, 12, 1)
    memory.consolidate()
    with pytest.raises(NotFoundError, match="not in the scope"):
        memory.revise(memory.facts(scope="ann")[0].id, "supersede", object="13", scope="ann")


def test_pruning_a_newer_value_does_not_revive_the_older(open_memory, clock):
    memory = open_memory(config={"retention": {"fact": "1d"}})
    desk(memory, 5, 1)
    desk(memory, "-5", 3)
    memory.consolidate()
    memory.pin(memory.facts(as_of="2026-02-01")[0].id)
    clock.advance(days=30)
    assert memory.consolidate().pruned == 1
    assert (values(memory), values(memory, as_of="2026-02-01")) == ([], ["5"])


@pytest.mark.parametrize("pause", [True, False])
def test_what_a_key_no_longer_says_is_no_longer_a_fact(memory, pause):
    for day in ("Tuesday", "Thursday"):
        memory.remember(day, key="day", claims=[claim("deploys", "go out on", day)])
        if pause:
            memory.consolidate()
    memory.consolidate()
    assert values(memory) == ["Thursday"]
