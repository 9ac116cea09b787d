from datetime import date

import pytest

from erstwhile.extraction.lexicon import entity_key
from erstwhile.types.episodes import Mention


def listed(extraction):
    return ", ".join(f"{entity.name}:{entity.kind}" for entity in extraction.entities)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "Move the security review of the billing dashboard to Friday, the Twilio part is late.",
            "security review:event, billing dashboard:feature, Friday:temporal, Twilio:technology",
        ),
        ("<@U12AB> see <https://example.com/a.py|OPS-12> :rocket: @here", "U12AB:person, OPS-12:ticket"),
        ("priya said k8s is down, Kubernetes again", "priya:person, k8s:technology"),
        ("`retry` in lib/net.py calls parse_url()", "retry:identifier, lib/net.py:file, parse_url:identifier"),
        ("v2.3.1 closes #456 and CVE-2021-1234", "v2.3.1:version, #456:ticket, CVE-2021-1234:ticket"),
        ("We rewrote it in Rust, not C++ or C#.", "Rust:language, C++:language, C#:language"),
        ("Thanks, Oyelaran! We flew to Tromsø.", "Oyelaran:person, Tromsø:place"),
        ("We swam in Lake Bled with Dr. Novak.", "Lake Bled:place, Dr. Novak:person"),
        ("We got a puppy named Oscar.", "Oscar:other"),
        ("Try this:\n```\nWhen Paris: load_all()\n```", "load_all:identifier"),
        (
            '{"towns": {"Vadsø": 1, "Mo i Rana": {"size": 2}}, "UserName": 3}',
            "towns:identifier, Vadsø:place, Mo i Rana:place, size:identifier, UserName:identifier",
        ),
        (
            "```{'author': {'name': 'Tunde Oyelaran'}, 'vendors': ['Initech'], 'title': 'Frobnicate'}```",
            "author:identifier, name:identifier, Tunde Oyelaran:person, vendors:identifier, Initech:organization, "
            "title:identifier",
        ),
        ("It fails in OrderLine when tax_rate is unset.", "OrderLine:identifier, tax_rate:identifier"),
        ("@cached\ndef total():", "cached:identifier, total:identifier"),
        ("We moved Redis to ECS, and it is NOT slow.", "Redis:technology, ECS:technology"),
        ("Edit ~/.aws/credentials first.", "~/.aws/credentials:file"),
    ],
)
def test_text_names_its_entities(extracted, text, expected):
    assert listed(extracted(text)) == expected


@pytest.mark.parametrize(
    "text",
    [
        "Go mark the rust on the windows, then rest.",
        "THIS IS REALLY BAD, PLEASE HELP",
        "It took 2.5 hours and SHA-256 from 10.0.0.1, we're #1",
        "mail bob@example.com or see https://example.com/redis/setup.py",
        "Great customer service, and what a good game!",
        "Signed-off-by: Laura Holt <laura@example.com>",
    ],
)
def test_ordinary_words_and_addresses_are_not_entities(extracted, text):
    assert listed(extracted(text)) == ""


def test_dates_count_from_the_episode(extracted):
    day = date(2024, 7, 16)
    assert extracted("It rained yesterday").entities == [Mention("yesterday", "temporal", day, day)]


def test_author_is_a_person_unless_the_event_was_appended(extracted):
    assert listed(extracted("done", author="ola")) == "ola:person"
    assert listed(extracted("done", author="cron", event_type="job.done")) == ""


def test_metadata_names_entities(extracted):
    metadata = {
        "files_changed": ["app/main.go", {"path": "notes.md"}, None, [1]],
        "pr_number": 7,
        "assignee": {"login": "ola"},
        "decided_by": True,
        "sprint": 3,
    }
    assert listed(extracted("done", type="code", metadata=metadata)) == (
        "#7:ticket, ola:person, Sprint 3:event, Go:language, app/main.go:file, notes.md:file"
    )


@pytest.mark.parametrize(
    "names",
    [
        ("@Zoë’s", "zoe"),
        ("Postgres", "PostgreSQL"),
        ("k8s", "Kubernetes"),
        ("login_flow", "Login Flow", "login-flow"),
        ("v1.2.3", "1.2.3"),
        ("./src/a.py", "src\\a.py"),
    ],
)
def test_spellings_of_one_thing_share_a_key(names):
    assert len(set(map(entity_key, names))) == 1


def test_different_things_keep_their_own_keys():
    names = ["C", "C++", "C#", "a/b.py", "ab.py", "a_b.py", "1.2.3", "12.3", "CVE-2021-12", "CVE-202-112", "@", "-"]
    assert len(set(map(entity_key, names))) == len(names)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Paint the [[Allotment#Shed]] door.", "Allotment:other"),
        ("Rang [[People/Laura Holt|the client]] about [[Redis]].", "Redis:technology, Laura Holt:person"),
        ("| [[Seed list\\|seeds]] | ![[plan.png]] | [[#Notes]] |", "plan.png:file, Seed list:other"),
        ("Use `[[tool]]`, rows[[name]], [[1, 2]] or [[ -f x ]].\n```\n[[Allotment]]\n```", ""),
    ],
)
def test_wiki_link_names_its_target(extracted, text, expected):
    assert listed(extracted(text, type="document")) == expected


def test_metadata_names_links_aliases_and_options(extracted):
    metadata = {
        "links": ["Allotment#Shed", "Berlin", "https://example.com/a"],
        "aliases": ["The plot"],
        "chosen": "Nomad",
    }
    assert listed(extracted("done", type="decision", metadata=metadata)) == (
        "Nomad:technology, The plot:other, Allotment:other, Berlin:place"
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("My daughter Ruby starts school.", "Ruby:person"),
        ("Billing is written in Ruby.", "Billing:feature, Ruby:language"),
        ("Julia rewrote the solver in Julia.", "Julia:person, Julia:language"),
        ("Jenkins said that it can wait.", "Jenkins:person"),
        ("The Jenkins build is red.", "Jenkins:technology"),
        ("Austin is flying to Paris.", "Austin:person, Paris:place"),
        ("Thanks, Paris! We are based in Charlotte.", "Paris:person, Charlotte:place"),
        ("My son Django is ill. Django stays at home.", "Django:person"),
        ("Our package manager Helm is slow.", "Helm:technology"),
        ("We got a puppy named Oscar. Oscar is tiny.", "Oscar:other"),
        ("Imogen Varga joined.", "Imogen Varga:person"),
        ("Ruby Tanaka joined.", "Ruby Tanaka:person"),
        ("Send the Kafka figures to Oyelaran Adeyemi-Cole.", "Kafka:technology, Oyelaran Adeyemi-Cole:person"),
        ("Dr. Varga agreed, and so did Professor Young.", "Dr. Varga:person, Professor Young:person"),
        ("Dr Imogen Varga agreed.", "Imogen Varga:person"),
        ("Strength Training helps. Rain stopped play.", ""),
    ],
)
def test_kind_of_a_name_follows_its_context(extracted, text, expected):
    assert listed(extracted(text)) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("design review for the payments page", "design review:event, payments page:feature"),
        ("pricing review for the payments tab", "pricing review:event, payments tab:feature"),
        ("The hiring debrief is about the export job.", "hiring debrief:event, export job:feature"),
        ("We postponed the supplier lunch.", "supplier lunch:event"),
        ("The thumbnail resizer crashes.", "thumbnail resizer:feature"),
        ("I paid the bar tab and wrote a book review.", ""),
    ],
)
def test_noun_phrase_names_a_feature_or_an_event(extracted, text, expected):
    assert listed(extracted(text)) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            '```\n  File "app/tasks.py", line 8, in charge\n    invoice.total(rate)\nKeyError: 4\n```',
            "app/tasks.py:file, charge:identifier, invoice.total:identifier, KeyError:identifier",
        ),
        ("Boom\n    at flush (queue.js:88:2)", "flush:identifier, queue.js:file"),
        ('It sent {"retries": 3, "queue": "slow"}', "retries:identifier, queue:identifier"),
        ("```python\nERROR Redis timed out, see https://example.com/a.py\n```", "Redis:technology"),
        ("Set LANG=C, then call user.lookup on example.com.", "LANG:identifier, user.lookup:identifier"),
    ],
)
def test_pasted_output_names_its_files_and_identifiers(extracted, text, expected):
    assert listed(extracted(text)) == expected
