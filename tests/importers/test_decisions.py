from datetime import UTC, datetime
from pathlib import Path

import pytest

from tests.support import public_data, sqlite_only

NYGARD = """# 4. Export with cron

Date: 2021-06-03

## Status

Superceded by [9. A queue](0009-a-queue.md)

## Context

Exports run nightly.

## Decision

Use cron.
"""
MADR = """---
status: "Accepted"
date: 2022-01-05
decision-makers: Mira, Theo
---
# A queue

## Context and Problem Statement

Runs overlap.

## Considered Options

* [Celery](https://example.com)
* Locks

## Decision Outcome

Chosen option: Celery.
"""
BULLETS = (
    "# ADR-012: Drop Celery\n\n- **Status:** Proposed\n- **Supersedes:** ADR-009\n\n## Context\n\nx\n\n## Decision\n\ny"
)


def test_decision_records_are_recognised_with_their_status_and_links(keywords_only):
    files = {"0004-cron.md": NYGARD, "0009-a-queue.md": MADR, "drop.md": BULLETS}
    files["2024-01-05-notes.md"] = "# Notes\n\n## Background\n\nChat.\n\n## Decisions\n\nNone today."
    Path("adr").mkdir()
    for name, text in files.items():
        Path("adr", name).write_text(text)
    assert keywords_only.import_path("adr").added == {"decision": 3, "document": 1}
    cron, queue, drop = keywords_only.list(type="decision").episodes
    assert (cron.metadata["status"], cron.metadata["superseded_by"]) == ("superseded", ["ADR-0009"])
    assert (cron.timestamp, queue.timestamp.year) == (datetime(2021, 6, 3, tzinfo=UTC), 2022)
    assert (queue.metadata["status"], queue.metadata["decided_by"]) == ("accepted", ["Mira", "Theo"])
    assert (queue.metadata["chosen"], queue.metadata["alternatives_considered"]) == ("Celery", ["Locks"])
    assert (drop.metadata["decision_id"], drop.metadata["status"]) == ("ADR-0012", "proposed")
    assert [hit.id for hit in keywords_only.recall("why cron?")] == [drop.id, queue.id, cron.id]


@pytest.mark.parametrize(("folder", "count"), [("nygard-govuk", 38), ("madr", 19)])
def test_real_records_are_all_recognised(keywords_only, folder, count):
    assert keywords_only.import_path(public_data("imports/adrs") / folder).added == {"decision": count}
    superseded = keywords_only.list(metadata={"status": "superseded"}).episodes
    assert [episode.metadata["superseded_by"] for episode in superseded] == [["ADR-0015"]] * (folder != "madr")


@pytest.mark.parametrize(
    "table",
    [
        "| Status | Date | Deciders |\n|---|---|---|\n| Accepted | 2024-06-01 | Ann |",
        "| Field | Value |\n|---|---|\n| Status | Accepted |\n| Date | 1 June 2024 |\n| Deciders | Ann |",
    ],
    ids=["across", "down"],
)
def test_the_fields_may_be_in_a_table(keywords_only, table):
    Path("0002-x.md").write_text(f"# X\n\n{table}\n\n## Context\n\nx\n\n## Decision\n\ny")
    keywords_only.import_path("0002-x.md")
    (record,) = keywords_only.recall("ADR-2")
    assert (record.status, record.timestamp.month, record.metadata["decided_by"]) == ("accepted", 6, ["Ann"])


def test_no_break_spaces_do_not_hide_a_records_structure(keywords_only):
    Path("0004-cron.md").write_text(NYGARD.replace(" ", "\xa0"), "utf-8")
    keywords_only.import_path("0004-cron.md")
    (record,) = keywords_only.list(type="decision").episodes
    assert (record.metadata["title"], record.metadata["superseded_by"]) == ("4. Export with cron", ["ADR-0009"])


@sqlite_only
@pytest.mark.parametrize(
    ("options", "outcome", "chosen", "rejected"),
    [
        (
            ['Label it "beta"', 'Label it "new"'],
            """Chosen option: "Label it 'new'".""",
            'Label it "new"',
            'Label it "beta"',
        ),
        (['"Retry"', '"Again"'], 'Chosen option: "Retry", because it is short.', "Retry", "Again"),
        (
            ["Set `mode: fast` in CI", "Cron (v2. or later): slow"],
            "We chose cron.",
            "Cron (v2. or later)",
            "Set mode: fast in CI",
        ),
        (["**Option A:** Kafka - familiar", "**Option B:** NATS"], "We will go with option B.", "NATS", "Kafka"),
    ],
)
def test_an_options_name_ends_before_its_explanation(keywords_only, options, outcome, chosen, rejected):
    listed = "\n".join(f"* {option}" for option in options)
    Path("x.md").write_text(f"# X\n\n## Considered Options\n\n{listed}\n\n## Decision Outcome\n\n{outcome}")
    keywords_only.import_path("x.md")
    (record,) = keywords_only.list().episodes
    assert (record.metadata["chosen"], record.metadata["alternatives_considered"]) == (chosen, [rejected])


@sqlite_only
@pytest.mark.parametrize(
    ("sentence", "field"),
    [
        ("This record in part supersedes [ADR 3](0003-ranges.md).", "supersedes_in_part"),
        ("It replaces the retention rules of ADR-0003.", "supersedes_in_part"),
        ("Amends [3. Ranges](0003-ranges.md)", "supersedes_in_part"),
        ("Supersedes: 3", "supersedes"),
        ("This does not supersede ADR 3.", None),
        ("ADR 2 was superseded by ADR 3.", None),
    ],
)
def test_a_record_may_replace_only_a_part_of_another(keywords_only, sentence, field):
    Path("0008-x.md").write_text(f"# X\n\n## Status\n\nAccepted\n\n{sentence}\n\n## Context\n\nx\n\n## Decision\n\ny")
    keywords_only.import_path("0008-x.md")
    (record,) = keywords_only.list().episodes
    links = {name: value for name, value in record.metadata.items() if name.startswith("supersede")}
    assert links == ({field: ["ADR-0003"]} if field else {})
