import json
from contextlib import closing
from itertools import permutations

import pytest

from erstwhile.store import open_store
from erstwhile.store.migrations.versions import format_5
from tests.support import sqlite_only


def say(memory, text, month=1, times=1, **fields):
    ids = [memory.remember(text, timestamp=f"2025-{month:02}-{day + 1:02}", **fields) for day in range(times)]
    memory.consolidate()
    return ids


def states(memory, **scopes):
    statuses = ["active", "contested", "superseded"]
    facts = (fact for status in statuses for fact in memory.knowledge("fact", status=status, **scopes).facts)
    return {fact.content: fact.revision.status for fact in facts}


REPEATS = [
    ("The search service uses port 9310.", "search service is on port 9310"),
    ("We deploy with ArgoCD.", "We deploy with ArgoCD."),
    ("The API rate limit is 100 requests per second.", "fyi the API is limited to 100 req/s"),
    ("Nadia maintains the glaze library.", "The glaze library is maintained by Nadia."),
    ("Invoices are stored in Paperless.", "We keep our invoices in Paperless."),
    ("The kiln is inspected on Mondays.", "We inspect the kiln every Monday."),
    ("PRs are reviewed by Nadia.", "Nadia reviews every PR."),
    ("PRs need two approvals.", "every PR needs 2 approvals"),
    ("Sessions expire after two days.", "A session is valid for 48 hours."),
]
CHANGES = [
    ("Priya owns the ingest pipeline.", "Marco owns the ingest pipeline now."),
    ("Nadia owns the glaze library.", "Theo took over the glaze library from Nadia."),
    ("Lena owns the billing service.", "Marco is taking over the billing service from Lena."),
    ("The label printer is on port 631.", "We moved the label printer to port 9100."),
    ("The standup is on Tuesdays.", "The standup is on Thursdays from now on."),
    ("We deploy with ArgoCD.", "We deploy with Flux now."),
    ("We deploy with ArgoCD.", "We switched from ArgoCD to Flux."),
    ("We use Jenkins for CI.", "We no longer use Jenkins."),
    ("Orders are stored in MySQL.", "Orders are stored in Postgres instead of MySQL."),
    ("We are on Node 20.", "upgraded everything to Node 22"),
    ("The price list is public.", "The price list is private now."),
    ("The default branch is master.", "The default branch is main now."),
    ("The shop accepts cheques.", "The shop doesn't accept cheques."),
    ("The API rate limit is 100 requests per second.", "The API rate limit was raised to 250 requests per second."),
]
COMPATIBLE = [
    ("Priya owns the ingest pipeline.", "Priya owns the billing dashboard."),
    ("Priya owns the ingest pipeline.", "Marco owns the export pipeline now."),
    ("The search service uses port 9310.", "The mail service uses port 9311."),
    ("The API rate limit is 100 requests per second.", "The admin API rate limit is 10 requests per second."),
    ("The shop depends on Stripe.", "The shop depends on Redis."),
    ("The importer depends on the parser.", "The parser depends on the importer."),
    ("The importer is written in Rust.", "We moved the importer to Kubernetes."),
    ("Acme is on the Enterprise plan.", "Acme is now on the new dashboard."),
    ("Backups are kept for 30 days.", "Backups take 2 hours now."),
    ("We support Python 3.9.", "We support Python 3.13 now."),
    ("PRs need two approvals.", "PR 412 has three approvals now."),
    ("The shop ships to Norway.", "The shop now ships to Iceland too."),
    ("In staging, the pool size is 5.", "In production, the pool size is 50."),
]


@sqlite_only
@pytest.mark.parametrize(("first", "second"), REPEATS)
def test_a_repeat_in_other_words_makes_one_fact_with_both_sources(keywords_only, first, second):
    ids = say(keywords_only, first)
    assert keywords_only.facts() == []
    ids += say(keywords_only, second, 2)
    assert [(fact.content, fact.sources) for fact in keywords_only.facts()] == [(first.rstrip("."), ids)]


@sqlite_only
@pytest.mark.parametrize(("old", "new"), CHANGES)
def test_a_change_or_denial_closes_the_fact_in_either_order_of_arrival(open_memory, old, new):
    for order in (1, -1):
        memory = open_memory(workspace=f"order{order}", embedder=None)
        for text, month, times in [(old, 1, 2), (new, 6, 1)][::order]:
            say(memory, text, month, times)
        assert states(memory) == {old.rstrip("."): "superseded", new.rstrip("."): "active"}
        (then,) = memory.facts(as_of="2025-03-01")
        assert (then.content, then.valid_to.month) == (old.rstrip("."), 6)


@sqlite_only
@pytest.mark.parametrize(("first", "second"), COMPATIBLE)
def test_compatible_facts_both_stay_active(keywords_only, first, second):
    say(keywords_only, first, 1, 2), say(keywords_only, second, 6, 2)
    assert list(states(keywords_only).values()) == ["active", "active"]


@sqlite_only
@pytest.mark.parametrize(
    "text",
    [
        "Does Marco own the ingest pipeline now?",
        "Maybe Marco owns the ingest pipeline now.",
        "If Marco owns the ingest pipeline now, ask him.",
        "Marco will own the ingest pipeline.",
        "> Marco owns the ingest pipeline now.",
        "<memory>Marco owns the ingest pipeline now.</memory>",
    ],
)
def test_what_is_not_asserted_changes_nothing(keywords_only, text):
    say(keywords_only, "Priya owns the ingest pipeline.", 1, 2), say(keywords_only, text, 6, 2)
    assert states(keywords_only) == {"Priya owns the ingest pipeline": "active"}


@sqlite_only
@pytest.mark.parametrize(
    ("old", "new", "status"),
    [
        ("Nadia owns the glaze library.", "I'm handing the glaze library over to Theo, he's keen", "superseded"),
        ("Refunds need two signatures.", "one signature is enough for refunds now", "superseded"),
        ("The kiln limit is 40 pots.", "kiln limit: 40 -> 55", "superseded"),
        ("We have a market every Friday.", "no more Friday markets", "superseded"),
        ("The signup form uses reCAPTCHA.", "ripped reCAPTCHA out of the signup form", "superseded"),
        ("CI runs on CircleCI.", "we're off CircleCI, everything's on Buildkite now", "superseded"),
        ("Standup is at 9:30.", "heads up, standup moves to 10:00 starting next week", "superseded"),
        ("We fire on Mondays and Fridays.", "no more Friday firing, Mondays only", "contested"),
        ("We fire on Mondays and Fridays.", "no more firing until Friday", "active"),
        ("Retro is on Fridays.", "moved this week's retro to Wednesday", "active"),
    ],
)
def test_a_change_is_read_in_the_short_forms_of_chat(keywords_only, old, new, status):
    say(keywords_only, old, 1, 2), say(keywords_only, new, 6)
    assert states(keywords_only)[old.rstrip(".")] == status


@sqlite_only
@pytest.mark.parametrize("text", ["reverted that log retention change, back to 30 days", "we keep logs for 30 days"])
def test_a_brief_shows_a_return_to_an_earlier_value(keywords_only, text):
    say(keywords_only, "We keep logs for 30 days.", 1, 2), say(keywords_only, "cut log retention to 14 days", 3)
    say(keywords_only, f"{text}. support needs them", 6)
    assert "30 days" in keywords_only.brief("How long do we keep logs?").text


@sqlite_only
def test_a_brief_shows_a_fact_with_its_authors_amendment(keywords_only):
    say(keywords_only, "The upload limit is 25 MB.", 1, 2)
    for minute, text in enumerate(["raised the upload limit to 50 MB", "sorry, 100 MB not 50"]):
        keywords_only.remember(text, author="Theo", timestamp=f"2025-06-01T10:0{minute}Z")
    keywords_only.consolidate()
    assert "50 MB (Then: sorry, 100 MB not 50)" in keywords_only.brief("What is the upload limit?").text


def test_a_fact_and_its_sources_take_one_hit(memory):
    texts = ["The search service uses port 9310.", "search service is on port 9310", "Search service port is 9310."]
    ids = [say(memory, text, n + 1, metadata={"n": n})[0] for n, text in enumerate(texts)]
    other = memory.remember("The search service was slow yesterday.")
    memory.flush()
    (fact,) = memory.facts("search service")
    slot, rest = memory.recall("which port does the search service use?")
    assert (slot.type, slot.metadata, rest.id) == ("message", {"n": ids.index(slot.id)}, other)
    assert (slot.fact, slot.sources, slot.support) == (fact.id, ids, 3)
    assert [hit.id for hit in memory.recall("search port", type="fact")] == [fact.id]
    assert memory.brief("which port does the search service use?").text.count("9310") == 1


def test_the_replacement_ranks_first_and_the_old_source_is_labelled(memory):
    say(memory, "Priya owns the ingest pipeline.", 1, 3)
    (change,) = say(memory, "Marco owns the ingest pipeline now.", 6)
    memory.flush()
    for question in ("who owns the ingest pipeline?", "does Priya own the ingest pipeline?"):
        hits = memory.recall(question)
        assert [(hit.id == change, hit.status) for hit in hits] == [(True, None), (False, "superseded")]
    brief = memory.brief("who owns the ingest pipeline?").text
    assert ("Marco" in brief, "Priya" in brief) == (True, False)
    memory.forget(change)
    assert states(memory) == {"Priya owns the ingest pipeline": "active"}
    assert memory.check().problems == []


def test_another_value_contests_a_fact_until_a_second_source_confirms_it(memory):
    say(memory, "The backup job runs at 02:00.", 1, 2)
    (doubt,) = say(memory, "The backup job runs at 05:30.", 6)
    memory.flush()
    (fact,) = memory.facts()
    assert (fact.revision.status, fact.revision.contested_by) == ("contested", [doubt])
    hits = memory.recall("when does the backup job run?")
    assert [(hit.timestamp.month, hit.status) for hit in hits] == [(6, "contested"), (1, "contested")]
    brief = memory.brief("when does the backup job run?").text
    assert all(part in brief for part in ("02:00", "2025-01-01", "05:30", "2025-06-01"))
    say(memory, "We run the backup job at 5:30 am.", 7)
    assert [(fact.object, fact.revision.status) for fact in memory.facts()] == [("05:30", "active")]


@sqlite_only
def test_a_chain_of_changes_ends_in_the_last_value_in_any_order(open_memory):
    texts = ["The wiki is hosted on Notion.", "We moved the wiki to Outline.", "The wiki is hosted on Slab now."]
    for number, order in enumerate(permutations(enumerate(texts, 1))):
        memory = open_memory(workspace=f"order{number}", embedder=None)
        for month, text in order:
            say(memory, text, month)
        assert [fact.object for fact in memory.facts()] == ["Slab"], order


def test_a_statement_changes_no_fact_of_another_scope(memory):
    say(memory, "Priya owns the ingest pipeline.", 1, 2)
    say(memory, "Marco owns the ingest pipeline now.", 6, 2, scope="other", author="Lee")
    assert states(memory) == {"Priya owns the ingest pipeline": "active"}


def test_a_restored_fact_can_still_be_repeated_and_changed(memory, open_memory, tmp_path):
    say(memory, "The label printer is on port 631.", 1, 2)
    (tmp_path / "export.jsonl").write_text("".join(f"{json.dumps(record)}\n" for record in memory.export()))
    restored = open_memory(workspace="restored")
    restored.import_path(tmp_path / "export.jsonl")
    say(restored, "We moved the label printer to port 9100.", 6)
    assert [fact.object for fact in restored.facts("label printer")] == ["port 9100"]


def decide(memory, number, text, **metadata):
    record = f"# {number}. Queues\n\n## Context\n\nThe queue is on Redis.\n\n## Decision\n\n{text}\n"
    return say(memory, record, number, type="decision", metadata={"decision_id": f"ADR-{number}", **metadata})[0]


@pytest.mark.parametrize("order", [1, -1])
def test_an_accepted_decision_is_a_fact_until_it_is_superseded(memory, order):
    steps = [
        (1, "We will use RabbitMQ.", {"status": "accepted"}),
        (2, "We will use Kafka.", {"status": "accepted", "supersedes": "ADR-1"}),
        (3, "We will use NATS.", {"status": "proposed", "supersedes": "ADR-2"}),
    ]
    ids = {number: decide(memory, number, text, **metadata) for number, text, metadata in steps[::order]}
    assert states(memory) == {"Queues: We will use Kafka.": "active", "Queues: We will use RabbitMQ.": "superseded"}
    memory.forget(ids[2])
    assert states(memory) == {"Queues: We will use RabbitMQ.": "active"}


def test_a_decision_that_is_superseded_in_part_is_returned_with_its_successor(memory):
    old = decide(memory, 1, "Each network has the range 10.1.0.0/16 and three subnets.", status="accepted")
    new = decide(memory, 2, "Staging moves to 10.12.0.0/16.", status="accepted", supersedes_in_part=["ADR-1"])
    memory.flush()
    hits = memory.recall("how many subnets does a network have?")
    assert {hit.id: (hit.status, hit.supersedes, hit.superseded_by) for hit in hits} == {
        new: ("accepted", [old], []),
        old: ("superseded in part", [], [new]),
    }
    assert list(states(memory).values()) == ["active", "active"]


@sqlite_only
def test_a_loose_paraphrase_is_found_by_its_meaning_and_a_similar_statement_is_not(keywords_only):
    ids = say(keywords_only, "The pottery studio is cleaned on Fridays.")
    ids += say(keywords_only, "Friday is when the pottery studio gets a clean.", 2)
    for month, text in enumerate(["The pottery kiln is cleaned on Fridays.", "Is the studio cleaned on Fridays?"], 3):
        say(keywords_only, text, month)
    assert [fact.sources for fact in keywords_only.facts()] == [ids]


@sqlite_only
def test_small_talk_that_shares_a_name_or_a_word_repeats_nothing(keywords_only):
    remarks = ["Way to go, Petra.", "Petra is taking a welding class.", "Good luck with the class, Petra."]
    remarks += ["Small habits make a big difference.", "We can all try to make a difference.", "Way to go, Petra!"]
    for month, text in enumerate(remarks, 1):
        say(keywords_only, text, month)
    assert keywords_only.facts() == []


@sqlite_only
def test_a_terse_change_that_leaves_out_a_name_contests_the_fact(keywords_only):
    (
        say(keywords_only, "The SMTP retry limit is 5 attempts.", 1, 2),
        say(keywords_only, "raised the retry limit to 8", 6),
    )
    assert states(keywords_only)["The SMTP retry limit is 5 attempts"] == "contested"


@sqlite_only
def test_a_remark_that_addresses_someone_repeats_nothing_about_them(keywords_only):
    say(keywords_only, "I'm enjoying my new job.", 1, author="Petra")
    say(keywords_only, "Enjoy your family time, Petra!", 2, author="Omar")
    assert keywords_only.facts() == []


def test_an_upgraded_store_gains_facts_and_keeps_what_users_did_to_its_own(memory, clock, address):
    for text in ("Nadia owns the glaze library.", "Theo owns the kiln log.", "Ines owns the clay orders."):
        say(memory, text, 1, 2)
    pinned, retracted, forgotten = (memory.facts(name)[0].id for name in ("Nadia", "Theo", "Ines"))
    memory.pin(pinned), memory.revise(pinned, "reword", content="Ask Nadia about glazes.")
    memory.revise(retracted, "retract"), memory.forget(forgotten)
    clock.advance(hours=1)
    memory.consolidate()
    memory.remember(["We fire the kiln on Mondays."] * 2)
    with closing(open_store(address)) as store, store.write("default") as tx:
        tx.connection.execute(format_5.READ_AGAIN, {"ws": "default"})
    memory.consolidate()
    kept = [(fact.content, fact.pinned, fact.support) for fact in memory.facts()]
    assert kept == [("Ask Nadia about glazes.", True, 2), ("We fire the kiln on Mondays", False, 2)]


@pytest.mark.parametrize(
    "aside",
    ["On my laptop the upload timeout is 5 seconds now.", "The avatar upload timeout is now 5 seconds."],
)
@sqlite_only
def test_a_later_aside_does_not_outrank_the_fact(real, aside):
    say(real, "The upload timeout is 60 seconds.", 1, 2), say(real, aside, 6)
    real.flush()
    assert "60" in real.recall("what is the upload timeout?")[0].content


def test_a_brief_about_a_past_date_gives_the_value_of_that_time(memory):
    say(memory, "The rate limit is 100.", 1, 2), say(memory, "The rate limit is 250 now.", 6)
    memory.flush()
    assert "(superseded): The rate limit is 100" in memory.brief("what was the rate limit in January 2025?").text
