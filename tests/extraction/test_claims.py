import pytest


def listed(extraction):
    return [(claim.subject, claim.predicate, claim.object, claim.exclusive) for claim in extraction.claims]


@pytest.mark.parametrize(
    ("text", "claim"),
    [
        ("Ola drinks rooibos", ("Ola", "drinks", "rooibos", None)),
        ("ola drinks Rooibos.", ("ola", "drinks", "Rooibos", None)),
        ("I usually drink rooibos", ("Ola", "drinks", "rooibos", None)),
        ("Tunde Bello manages the billing service.", ("Tunde Bello", "manages", "billing service", None)),
        ("I'm allergic to sesame!", ("Ola", "is allergic to", "sesame", None)),
        ("Ingrid now lives in Bergen with her cat.", ("Ingrid", "lives in", "Bergen", True)),
        ("I work for Initech", ("Ola", "works at", "Initech", True)),
        ("The billing service depends on Redis.", ("billing service", "depends on", "Redis", None)),
        ("Tunde's locker is 40.", ("Tunde", "locker", "40", True)),
        ("My favourite colour is green", ("Ola", "favorite colour", "green", True)),
        ("Last week we adopted a kitten and it's tiny", ("Ola", "adopted", "kitten", None)),
        ("just deployed the importer", ("Ola", "deployed", "importer", None)),
        ("I'm trying to cut down on caffeine.", ("Ola", "is trying to cut down on", "caffeine", None)),
        ("We made some schema changes.", ("Ola", "made", "schema changes", None)),
        ("I filed a bug about the login form.", ("Ola", "filed", "bug about the login form", None)),
        ("Look at the bookshelf I built!", ("Ola", "built", "bookshelf", None)),
        ("I started swimming at the lido.", ("Ola", "started swimming at", "lido", None)),
        ("We had a great time at the jazz festival.", ("Ola", "was at", "jazz festival", None)),
        ("We were able to restore the backup.", ("Ola", "restored", "backup", None)),
        ("I moved to Bergen - how are you?", ("Ola", "moved to", "Bergen", None)),
        ("I hired a plumber who said it was fine.", ("Ola", "hired", "plumber", None)),
        ("I run a catering business.", ("Ola", "runs", "catering business", None)),
        ("My cousin joined the navy.", ("Ola", "has a cousin who joined", "navy", None)),
    ],
)
def test_statement_gives_a_claim(extracted, text, claim):
    assert listed(extracted(text, author="Ola")) == [claim]


@pytest.mark.parametrize(
    "text",
    [
        "I don't drink coffee.",
        "Ingrid no longer lives in Bergen.",
        "Ingrid lives in Bergen?",
        "I want to live in Bergen.",
        "I will adopt a kitten.",
        "I'm working on it",
        "If it rains, Tunde drinks cocoa.",
        "I heard that Ingrid works at Initech.",
        "Apparently, Ingrid works at Initech.",
        "I love it! I had a great time.",
        "My car is dirty.",
        "Nobody uses Perl.",
        "Ingrid lives in Bergen - right?",
        "I drink cocoa - if it rains.",
        "If it rains - I drink cocoa.",
        "I'm not trying to learn Dutch.",
        "I wasn't able to restore the backup.",
        "Maybe it was the bookshelf I built.",
        "It's been ages since we had a dog.",
        "> I live in Bergen",
        "```\nI live in Bergen\n```",
    ],
)
def test_what_is_not_asserted_gives_no_claim(extracted, text):
    assert listed(extracted(text, author="Ola")) == []


def test_a_second_verb_shares_its_subject(extracted):
    assert listed(extracted("I visited Bergen and bought a kayak.", author="Ola")) == [
        ("Ola", "visited", "Bergen", None),
        ("Ola", "bought", "kayak", None),
    ]


def test_first_person_needs_an_author(extracted):
    assert listed(extracted("I live in Bergen. My desk is 4.")) == []


def test_choice_names_the_winner_and_the_loser(extracted):
    assert listed(extracted("Chose Kafka over NATS for the audit trail.", type="decision", author="Ola")) == [
        ("Ola", "chose", "Kafka", None),
        ("Ola", "rejected", "NATS", None),
        ("Kafka", "chosen over", "NATS", None),
    ]


def test_commit_claims_what_its_author_changed(extracted):
    message = "fix(parser): Remove the lookahead (#12)\n\nWe use a stack here. Added a depth limit."
    assert listed(extracted(message, type="code", author="Ola")) == [
        ("Ola", "removed", "lookahead (parser)", None),
        ("Ola", "added", "depth limit", None),
    ]


def test_task_does_not_claim_that_its_work_is_done(extracted):
    assert listed(extracted("Remove the lookahead", type="task", author="Ola")) == []
