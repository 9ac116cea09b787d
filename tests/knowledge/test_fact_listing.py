"""Which texts give facts, and the names under which a fact is listed."""

from tests.support import sqlite_only


def state(memory, subject, predicate, value):
    memory.remember(
        f"{subject} {predicate} {value}.", claims=[{"subject": subject, "predicate": predicate, "object": value}]
    )


def learned(memory, *arguments):
    memory.flush()
    memory.consolidate()
    return [fact.content for fact in memory.facts(*arguments)]


def test_a_fact_from_a_sentence_is_listed_under_its_object_too(keywords_only):
    for _ in range(2):
        keywords_only.remember("Marco owns billing.")
    state(keywords_only, "checkout", "calls", "billing")
    state(keywords_only, "billing", "port", "8080")
    assert len(learned(keywords_only)) == 3
    assert {fact.subject for fact in keywords_only.facts("billing")} == {"Marco", "billing"}
    assert keywords_only.facts("billing", "owns") == []


def test_facts_follow_merges_and_splits_across_pages(keywords_only):
    state(keywords_only, "Robert Okafor", "lives in", "Leeds")
    state(keywords_only, "Bob", "drinks", "rooibos")
    state(keywords_only, "Robert", "speaks", "Igbo")
    learned(keywords_only)

    def values(name):
        return sorted(fact.object for fact in keywords_only.facts(name))

    assert (values("Robert Okafor"), values("Bob")) == (["Igbo", "Leeds"], ["rooibos"])
    keywords_only.merge_entities("Bob", "Robert Okafor")
    assert values("Bob") == values("Robert Okafor") == ["Igbo", "Leeds", "rooibos"]
    first = keywords_only.call("memory_facts", {"subject": "Bob", "limit": 2})
    rest = keywords_only.call("memory_facts", {"subject": "Bob", "cursor": first["nextCursor"]})
    assert sorted(fact["object"] for fact in first["facts"] + rest["facts"]) == values("Bob")
    keywords_only.split_entities("Robert", "Robert Okafor")
    assert values("Robert Okafor") == ["Leeds", "rooibos"]


@sqlite_only
def test_bots_notices_and_attempts_give_no_facts(keywords_only):
    for _ in range(2):
        keywords_only.remember("Deployed the importer", author="ci", metadata={"bot_id": "B1"})
        keywords_only.remember("added an integration", author="Ola", metadata={"subtype": "bot_add"})
        keywords_only.remember("I'm trying to fix the importer.", author="Ola")
        keywords_only.remember("Deployed the exporter", author="Ola", metadata={"subtype": "thread_broadcast"})
    assert learned(keywords_only) == ["Ola deployed exporter"]


@sqlite_only
def test_a_decision_that_refers_back_keeps_the_sentence_before(keywords_only):
    outcome = "We have rented a second rack. This will hold the backups."
    keywords_only.remember(f"# Storage\n\n## Context\n\nDisks fill up.\n\n## Decision\n\n{outcome}", type="decision")
    assert learned(keywords_only) == [f"Storage: {outcome}"]
