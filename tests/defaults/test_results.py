"""Results that would be wrong: false copies, backfilled keys, future claims, one-day ranges and dropped rules."""

import json
import os
from datetime import date

import pytest

from erstwhile import InvalidError
from tests.support import claim, contents

OTHER_NOTES = [
    "The bakery's van is due for a service in May.",
    "Harbour Bakery prefers deliveries before seven.",
    "We changed the font on the invoice template.",
    "The accountant is away until the ninth.",
    "Flour prices went up again.",
    "The office heating was repaired.",
    "Payments in euros go to the second account.",
    "The summer party is on the roof.",
]


def invoices(count):
    return [f"Invoice {4400 + n} for Harbour Bakery came to {137 * (n + 2)} euros." for n in range(count)]


@pytest.mark.parametrize("type", ["message", "event"])
def test_records_that_differ_in_a_number_are_all_found(real, type):
    real.remember(invoices(6), type=type)
    real.remember(OTHER_NOTES)
    real.flush()
    hits = real.recall("What were the amounts of the Harbour Bakery invoices?")
    assert set(contents(hits[:6])) == set(invoices(6))
    assert hits[0].score - hits[5].score < 0.1
    assert real.recall("invoice 4402")[0].content == invoices(6)[2]


def test_many_records_from_a_template_rank_below_only_what_is_relevant(real):
    real.remember([*invoices(40), *OTHER_NOTES[3:]])
    disputed = real.remember("Harbour Bakery disputed the amount of an invoice, so we sent a credit note.")
    real.flush()
    hits = real.recall("amounts of the Harbour Bakery invoices", min_score=0.4)
    assert disputed in [hit.id for hit in hits[:3]]
    assert len(set(contents(hits)) & set(invoices(40))) == 9


@pytest.mark.parametrize(
    ("old", "new", "query"),
    [
        ("Agents are allowed to issue refunds.", "Agents are not allowed to issue refunds.", "may agents refund?"),
        ("Contractors can open the server room.", "Contractors can't open the server room.", "server room access"),
        ("Always deploy on Fridays.", "Never deploy on Fridays.", "can I deploy on Friday?"),
        ("We never ship to islands.", "We ship to islands.", "shipping to islands"),
        ("The cafe serves lunch.", "The cafe no longer serves lunch.", "does the cafe serve lunch?"),
        ("The upload limit is 20 files.", "The upload limit is 50 files.", "what is the upload limit?"),
        ("Keep the cellar freezer at 4 degrees.", "Keep the cellar freezer at -4 degrees.", "freezer temperature"),
    ],
)
def test_a_correction_ranks_first_with_the_old_statement_beside_it(real, old, new, query):
    real.remember(new, timestamp="2025-11-03")
    real.remember(old, timestamp="2025-03-03")
    real.remember(OTHER_NOTES)
    real.flush()
    first, second = real.recall(query, k=2)
    assert (first.content, second.content) == (new, old)
    assert first.score - second.score < 0.2


def test_a_query_that_names_a_date_gets_the_statement_of_that_time(real):
    real.remember("The upload limit is 20 files.", timestamp="2025-03-03")
    real.remember("The upload limit is 50 files.", timestamp="2025-11-03")
    real.flush()
    assert "20" in real.recall("what was the upload limit in March 2025?")[0].content


def test_a_record_that_negates_many_copies_is_still_found(keywords_only):
    keywords_only.remember([f"The nightly backup of shard {n} did complete on time" for n in range(24)], type="event")
    odd = keywords_only.remember("The nightly backup of shard 70 did not complete on time", type="event")
    assert odd in [hit.id for hit in keywords_only.recall("nightly backup", k=3)]


def test_exact_copies_are_still_demoted(keywords_only):
    keywords_only.remember(["The backup failed."] * 5)
    other = keywords_only.remember("After the backup failed we freed some space on the disk.")
    assert other in [hit.id for hit in keywords_only.recall("backup failed", k=2)]


def test_the_version_of_a_key_with_the_latest_timestamp_is_current(memory):
    current = memory.remember("The plan is Pro.", key="plan", timestamp="2026-01-01")
    older, oldest = memory.remember(
        [
            {"content": f"The plan is {name}.", "timestamp": at}
            for name, at in [("Plus", "2022-01-01"), ("Free", "2019-01-01")]
        ],
        key="plan",
    )
    assert contents(memory.recall("plan")) == ["The plan is Pro."]
    assert [memory.get(id).replaced_by for id in (current, older, oldest)] == [None, current, current]
    assert memory.check().problems == []
    assert memory.forget(oldest).forgotten == 1
    assert contents(memory.recall("plan")) == ["The plan is Pro."]
    assert memory.forget(current).forgotten == 2


@pytest.mark.parametrize("timestamp", [None, "2031-01-01"])
def test_a_write_without_a_timestamp_is_current_whatever_the_clock_says(memory, clock, timestamp):
    memory.remember("The plan is Free.", key="plan", timestamp=timestamp)
    clock.advance(hours=-1)
    memory.remember("The plan is Pro.", key="plan")
    assert contents(memory.recall("plan")) == ["The plan is Pro."]


def test_an_older_export_does_not_replace_a_newer_version(memory, open_memory, tmp_path, clock):
    other = open_memory(workspace="other")
    other.remember("The plan is Free.", key="plan")
    clock.advance(days=1)
    (tmp_path / "old.jsonl").write_text("".join(f"{json.dumps(record)}\n" for record in other.export()))
    memory.remember("The plan is Pro.", key="plan")
    memory.import_path(tmp_path / "old.jsonl")
    assert contents(memory.recall("plan")) == ["The plan is Pro."]


def test_a_file_on_disk_is_current_even_with_an_older_modification_time(memory, tmp_path):
    for text, modified in [("The plan is Pro.", 1_700_000_000), ("The plan is Free.", 1_500_000_000)]:
        (path := tmp_path / "plan.md").write_text(text)
        os.utime(path, (modified, modified))
        memory.import_path(path)
    assert contents(memory.recall("plan")) == ["The plan is Free."]


@pytest.mark.parametrize("order", [1, -1])
def test_a_claim_dated_in_the_future_takes_effect_when_its_time_comes(real, clock, order):
    for name, year in [("Ann", 2025), ("Ben", 2031)][::order]:
        on_call = claim("on-call engineer", "is", name, exclusive=True)
        real.remember(f"{name} is on call.", claims=[on_call], timestamp=f"{year}-01-01")
        real.consolidate()
    real.flush()

    def answers():
        (fact,), (hit,) = real.facts(), real.recall("who is on call?", type="fact")
        assert (hit.id, hit.status, fact.revision.status) == (fact.id, "active", "active")
        return fact.object

    assert answers() == "Ann"
    assert ["Ann" in hit.content for hit in real.recall("who is on call?")] == [True, False]
    assert [fact.object for fact in real.facts(as_of="2031-06-01")] == ["Ben"]
    assert [fact.object for fact in real.knowledge(status="scheduled").facts] == ["Ben"]
    assert real.check().problems == []
    clock.advance(days=6 * 365)
    assert answers() == "Ben"
    real.consolidate()
    assert answers() == "Ben"
    assert [fact.object for fact in real.knowledge().facts] == ["Ben"]
    assert real.check().problems == []


def test_a_future_claim_ranks_below_the_present_one_however_well_it_matches(real):
    for text, team, year in [
        ("Platform took it over.", "platform", 2025),
        ("Payments owns billing.", "payments", 2031),
    ]:
        real.remember(text, claims=[claim("billing", "team", team, exclusive=True)], timestamp=f"{year}-01-01")
    real.consolidate()
    real.flush()
    assert real.recall("who owns billing?")[0].fact_text == "billing's team is platform"
    assert real.recall("who owns billing in 2031?")[0].content == "Payments owns billing."


def test_restoring_an_export_does_not_double_what_both_sides_imported(memory, open_memory, tmp_path):
    other = open_memory(workspace="other")
    (tmp_path / "notes.jsonl").write_text(json.dumps({"content": "The gate is locked at six."}))
    for workspace in (memory, other):
        workspace.import_path(tmp_path / "notes.jsonl")
    (tmp_path / "other.jsonl").write_text("".join(f"{json.dumps(record)}\n" for record in other.export()))
    assert [memory.import_path(tmp_path / "other.jsonl", dry_run=dry).unchanged for dry in (True, False)] == [1, 1]
    assert memory.status().episodes == 1


@pytest.mark.parametrize("day", ["2026-05-12", "20260512", date(2026, 5, 12)])
def test_a_bare_until_date_includes_its_whole_day(memory, day):
    times = ["2026-05-11T23:59:59Z", "2026-05-12T14:00Z", "2026-05-12T23:59:59.5Z", "2026-05-13T00:00Z"]
    ids = memory.remember([{"content": "A delivery came.", "timestamp": at} for at in times])
    found = [
        memory.list(since=day, until=day).episodes,
        memory.events("default", since=day, until=day).events,
        memory.recall("delivery", since=day, until=day),
    ]
    assert [sorted(record.id for record in records) for records in found] == [sorted(ids[1:3])] * 3
    assert memory.list(since=day, until="2026-05-12T00:00Z").episodes == []
    with pytest.raises(InvalidError, match=r"ambiguous.*2026-05-12T23:59:59"):
        memory.forget(until=day, confirm=True)
    assert memory.status().episodes == 4


def test_a_rule_is_included_or_is_an_error(memory):
    rule, task = "Never quote a price without tax. " * 30, "Write a long offer. " * 500
    context = memory.assemble(task, budget=400, rules=["Be brief.", rule])
    assert rule in context.messages[0]["content"]
    assert context.included[1].tokens > 400 / 2
    with pytest.raises(InvalidError, match=r"rule 2 of 2.*budget"):
        memory.assemble("Hello", budget=100, rules=["Be brief.", rule])
    reply = memory.call("context_assemble", {"task": "Hello", "budget": 100, "task_rules": [rule]})
    assert reply["error"]["code"] == "invalid"
