"""How each episode type is ranked, with chat, decisions, tasks and code mixed in one workspace and the real model."""

import pytest

from tests.support import contents

CHAT = [
    ("mira", "Why did we pick Postgres for the ledger?"),
    ("theo", "No idea, I was on holiday that week, and nobody wrote it down anywhere that I can find."),
    ("mira", "why did we pick postgres for the ledger"),
    ("theo", "We picked Kafka for the ledger events because consumers need to replay a week of them."),
    ("mira", "My afternoon is blocked by meetings, what is everyone working on?"),
    ("theo", "PAY-12 and PAY-121 look alike, and the retry logic in the payments processor worries me."),
]
DECISION = "Chose Postgres for the ledger over DynamoDB: we need transactions that span accounts."


def task(ticket, status, day, content, **more):
    metadata = {"ticket_id": ticket, "status": status, **more}
    return {"type": "task", "content": content, "timestamp": f"2026-03-{day:02}", "metadata": metadata}


@pytest.fixture
def mixed(real):
    real.remember([{"author": author, "content": text} for author, text in CHAT])
    real.remember([DECISION, "Chose Tailwind for the marketing site, to ship pages faster."], type="decision")
    real.remember("Back off between tries.", type="code", metadata={"files_changed": ["src/payments/retry_logic.py"]})
    real.remember("Rename Ledger.settle_batch, HTTPClient and parseLedgerRow for clarity.", type="code")
    real.remember("Which HTTP client? We settle the batch, then settle batch two with the http client.")
    real.remember(
        [
            task("PAY-7", "Blocked", 1, "Refund partial captures.", assignee="mira"),
            task("PAY-7", "In Progress", 3, "Refund partial captures."),
            task("PAY-8", "on hold", 2, "Upgrade the card terminal firmware.", assignee="theo"),
            task("PAY-9", "Done", 4, "Remove the blocked-country list."),
            task("PAY-9", "WIP", 2, "Remove the blocked-country list."),
        ]
    )
    real.flush()
    return real


def test_a_why_question_puts_its_decision_above_chat_that_repeats_it(mixed):
    assert mixed.recall("Why did we pick Postgres for the ledger?")[0].content == DECISION


def test_a_decision_on_another_subject_stays_below_a_relevant_hit(mixed):
    assert mixed.recall("Why did we pick Kafka for the ledger events?")[0].content == CHAT[3][1]
    assert mixed.recall("why did we choose Kafka?")[0].content == CHAT[3][1]


def test_an_exact_id_path_or_identifier_ranks_first(mixed):
    for query, expected in [
        ("PAY-8", "Upgrade the card"),
        ("what happened to refunds and captures in pay-8?", "Upgrade the card"),
        ("src/payments/retry_logic.py", "Back off"),
        ("who touched retry_logic.py in the payments processor", "Back off"),
        ("settle_batch", "Rename"),
        ("parseLedgerRow", "Rename"),
        ("where is HTTPClient used", "Rename"),
        ("PAY-008", "Upgrade the card"),
    ]:
        assert mixed.recall(query)[0].content.startswith(expected), query


def test_questions_about_work_are_answered_from_the_current_state(mixed):
    def tickets(query):
        hits = mixed.recall(query, min_score=0.6)
        assert hits[0].type == "task"
        return [(hit.metadata["ticket_id"], hit.status) for hit in hits if hit.type == "task"]

    assert tickets("what is blocked?") == tickets("what blockers exist") == [("PAY-8", "blocked")]
    assert tickets("what is the team working on") == tickets("What is Mira working on?") == [("PAY-7", "in_progress")]
    assert {ticket for ticket, _ in tickets("what is not done?")} == {"PAY-7", "PAY-8"}
    assert mixed.recall("PAY-9")[0].metadata["status"] == "Done"


def test_a_score_means_the_same_in_every_query(mixed):
    for query in ("recipe for lemon sorbet", "Why is the sky blue?", "how tall is Mount Kenya"):
        assert mixed.recall(query, min_score=0.4) == []
    for query in ("card reader software update", "replaying events", "styling of the marketing pages"):
        hits = mixed.recall(query)
        assert hits[0].score > 0.4
        assert [hit.score for hit in hits] == sorted((hit.score for hit in hits), reverse=True)
        assert all(sum(hit.why.values()) == pytest.approx(hit.score, abs=1e-3) for hit in hits)


@pytest.mark.parametrize("author", [None, "uma"])
def test_the_exact_match_scores_highest_and_drops_out_last(real, author):
    real.remember(["green tea", "tax form"], author=author)
    real.flush()
    results = [tuple(contents(real.recall("green tea", min_score=step / 100))) for step in range(0, 101, 2)]
    assert list(dict.fromkeys(results)) == [("green tea", "tax form"), ("green tea",), ()]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"decision_id": "ADR-004"}, {"supersedes": ["adr 4"]}),
        ({"status": "superseded", "superseded_by": "ADR-9"}, {"decision_id": "ADR-0009"}),
    ],
)
def test_a_decision_ranks_below_the_one_that_superseded_it(keywords_only, old, new):
    first = keywords_only.remember("Use cron for nightly exports.", type="decision", metadata=old)
    second = keywords_only.remember("A queue schedules all batch work.", type="decision", metadata=new)
    keywords_only.remember("Another team's record.", type="decision", metadata=new, scope="other")
    for query in ("why cron for nightly exports?", "cron"):
        hits = keywords_only.recall(query)
        assert [hit.id for hit in hits] == [second, first]
        assert hits[1].status == "superseded"
    assert keywords_only.get(first).superseded_by == [second]


def test_a_decision_outweighs_a_note_that_says_as_much(keywords_only):
    decision = keywords_only.remember("Exports run from a queue.", type="decision")
    keywords_only.remember("Exports run from a scheduler.")
    assert keywords_only.recall("exports")[0].id == decision


def test_an_observation_shows_its_confidence_and_is_ranked_by_it(keywords_only):
    source = keywords_only.remember("Asked on Monday again.")
    sure, unsure = (
        keywords_only.remember(text, type="observation", metadata={"confidence": value, "based_on_episodes": [source]})
        for text, value in (("Prefers short summaries.", 0.9), ("Prefers long summaries.", "20%"))
    )
    hits = keywords_only.recall("summaries")
    assert [(hit.id, hit.synthetic, hit.confidence) for hit in hits] == [(sure, True, 0.9), (unsure, True, 0.2)]
    assert "confidence=0.9" in keywords_only.call("memory_recall", {"query": "summaries"})["llmContent"]
    assert keywords_only.get(sure).sources == [source]


def test_an_observation_is_deleted_with_the_last_of_its_sources(memory):
    first, second = memory.remember(["first clue", "second clue"])
    memory.remember("A conclusion.", type="observation", metadata={"based_on_episodes": [first, second]})
    assert [memory.forget(id).forgotten for id in (first, second)] == [1, 2]


def test_copies_do_not_crowd_the_list(keywords_only):
    keywords_only.remember([f"Backup job {number} failed: the disk is full" for number in range(150)], type="event")
    other = keywords_only.remember("After the backup failed we moved old snapshots to cold storage, freeing space.")
    assert other in [hit.id for hit in keywords_only.recall("backup failed", k=3)]


def test_a_reply_is_found_through_its_question_but_not_across_conversations(keywords_only):
    say = keywords_only.remember
    say("Which venue did you book for the offsite?", author="mira", channel="a")
    say("The printer is jammed again.", author="theo", channel="b")
    answer = say("The old boathouse by the lake, for both days.", author="theo", channel="a")
    say("Lunch is here.", author="mira", channel="a", timestamp="2026-04-01")
    hits = keywords_only.recall("Which venue did Theo book for the offsite?")
    assert hits[0].id == answer
    assert hits[0].why["author"] > 0
    assert len(keywords_only.recall("venue offsite")) == 2


def test_a_date_in_the_query_counts(keywords_only):
    ids = [keywords_only.remember("Fired the kiln.", timestamp=f"2025-{month:02}-10") for month in range(1, 13)]
    told_later = keywords_only.remember("Cleaned the kiln yesterday.", timestamp="2026-03-15")
    assert keywords_only.recall("kiln in May 2025")[0].id == ids[4]
    assert keywords_only.recall("kiln on 10 August")[0].id == ids[7]
    assert keywords_only.recall("what about the kiln yesterday?")[0].id == told_later


def test_a_phrase_on_the_last_page_beats_notes_that_only_resemble_it(mixed):
    pages = "".join(f"## Page {n}\n\n{'Staff should file their expenses monthly. ' * 18}\n\n" for n in range(40))
    id = mixed.remember(f"{pages}## Annex\n\n{'File early. ' * 50}The terminal PIN is reset by Ops.", type="document")
    mixed.flush()
    hits = mixed.recall("terminal PIN reset")
    assert (hits[0].id, hits[0].heading) == (id, "Annex")
    assert [hit.id for hit in hits].count(id) == 1


def test_a_decision_that_only_shares_the_subject_ranks_below_the_answer(real):
    sections = {
        "Context": "Each service has its own queue. A queue is a broker with one node, and every queue needs patching.",
        "Decision": "We will merge the queues into one shared queue broker, because one broker is less work to run.",
        "Consequences": "If the broker stalls, every queue stalls. A deploy of the broker can fail for all services.",
    }
    decision = real.remember(
        "\n\n".join(f"## {name}\n\n{f'{text} ' * 4}" for name, text in sections.items()), type="decision"
    )
    size, cause = real.remember(["The queue broker has five nodes.", "The queue stalled because a disk filled up."])
    real.remember("We have a shared queue broker since last spring.")
    real.flush()
    assert real.recall("How many nodes does the queue broker have?")[0].id == size
    assert real.recall("Why did the queue stall?")[0].id == cause
    assert real.recall("Why do we have a shared queue broker?")[0].id == decision
