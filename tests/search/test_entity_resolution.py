"""Which names are one entity, and how users merge and split them."""

import pytest

from erstwhile import InvalidError, NotFoundError
from tests.importers.files import lines, write
from tests.support import NO_MODEL, invoke, sqlite_only

IMOGEN = ["Imogen Varga joined the audit.", "Imogen sent the figures.", "Dr. Varga signed the report."]
ROBERT = ["Robert Okafor joined the audit.", "I asked Bob for the figures."]


def remember(memory, texts, **fields):
    ids = [memory.remember(text, **fields) for text in texts]
    memory.flush()
    return ids


def timeline(memory, name, **arguments):
    return [episode.id for episode in memory.entity(name, **arguments).timeline]


def candidates(memory, name):
    return {(other.name, other.kind) for other in memory.entity(name).candidates}


def relationships(memory, name):
    return {(link.subject, link.predicate, link.object) for link in memory.entity(name).relationships}


def test_a_full_name_a_first_name_and_a_titled_surname_have_one_timeline(keywords_only):
    ids = remember(keywords_only, IMOGEN)
    for name in ("Imogen Varga", "imogen", "Dr. Varga", "Varga"):
        assert (keywords_only.entity(name).name, timeline(keywords_only, name)) == ("Imogen Varga", ids)
    assert keywords_only.entity("Imogen").spellings == ["Dr. Varga", "Imogen", "Imogen Varga"]
    for id in ids:
        assert {episode.id for episode in keywords_only.related(id)} == set(ids) - {id}


@sqlite_only
@pytest.mark.parametrize(
    "texts",
    [
        ["Tuva's flight is late.", "The draft is with Tuva.", "Met with Tuva Lindqvist about the lease."],
        ["Oyelaran restarted Redis.", "Prof Adebisi replied.", "Oyelaran Adebisi reviewed the patch."],
        ["Anna's lease ends soon.", "Anna sent the keys.", "We hired Anna van der Berg."],
    ],
    ids=["possessive", "technical", "particles"],
)
def test_short_names_join_a_full_name_that_comes_later(keywords_only, texts):
    ids = remember(keywords_only, texts)
    (person,) = [entity.name for entity in keywords_only.get(ids[-1]).entities if entity.kind == "person"]
    assert timeline(keywords_only, person) == timeline(keywords_only, person.split()[0]) == ids


@sqlite_only
def test_an_authors_handle_is_the_same_person(keywords_only):
    for author in ("Imogen Varga", "imogen.varga", "ivarga", "Varga, Imogen"):
        remember(keywords_only, [f"We rely on Redis, {len(author)} times."], author=author)
    assert [(other.name, other.episodes) for other in keywords_only.entity("Redis").neighbours] == [("Imogen Varga", 4)]


def test_a_short_name_that_fits_two_people_joins_neither_until_one_is_forgotten(keywords_only):
    full, first, titled, other = remember(keywords_only, [*IMOGEN, "Imogen Clarke left the company."])
    assert (timeline(keywords_only, "Imogen Varga"), timeline(keywords_only, "Imogen")) == ([full, titled], [first])
    assert candidates(keywords_only, "Imogen") == {("Imogen Varga", "person"), ("Imogen Clarke", "person")}
    keywords_only.forget(other)
    assert timeline(keywords_only, "Imogen") == [full, first, titled]
    assert keywords_only.check().problems == []


@sqlite_only
def test_asking_for_a_surname_that_two_people_have_names_both(keywords_only):
    remember(keywords_only, ["Anna Varga joined the audit.", "Peter Varga left the company."])
    with pytest.raises(NotFoundError, match=r"did you mean .*(Anna.*Peter|Peter.*Anna)"):
        keywords_only.entity("Varga")


def test_a_person_and_a_language_with_one_name_stay_apart(keywords_only):
    texts = ["My daughter Ruby starts school.", "Billing is written in Ruby.", "Ruby has a fever."]
    child, language, ill = remember(keywords_only, texts)
    assert timeline(keywords_only, "Ruby") == timeline(keywords_only, "Ruby", kind="person") == [child, ill]
    assert timeline(keywords_only, "Ruby", kind="language") == [language]
    assert (candidates(keywords_only, "Ruby"), keywords_only.related(language)) == ({("Ruby", "language")}, [])


@sqlite_only
@pytest.mark.parametrize(
    ("person", "name", "kind", "texts"),
    [
        ("Jordan Lee", "Jordan", "place", ["Jordan Lee reviewed the patch.", "Our supplier is based in Jordan."]),
        ("Tom Jenkins", "Jenkins", "technology", ["Tom Jenkins joined.", "The build runs on Jenkins."]),
        ("Kestrel Moyo", "Kestrel", "technology", ["We hired Kestrel Moyo.", "The gateway runs on Kestrel."]),
    ],
)
def test_a_place_or_technology_is_not_a_persons_short_name(keywords_only, person, name, kind, texts):
    first, second = remember(keywords_only, texts)
    assert (timeline(keywords_only, person), timeline(keywords_only, name, kind=kind)) == ([first], [second])


def test_the_latest_merge_or_split_holds(keywords_only):
    robert, bob = remember(keywords_only, ROBERT)
    (merged,) = keywords_only.merge_entities("Bob", "Robert Okafor")
    assert (merged.name, merged.mentions) == ("Robert Okafor", 2)
    (later,) = remember(keywords_only, ["Bob approved the budget."])
    assert timeline(keywords_only, "Robert") == [robert, bob, later]
    assert [entity.name for entity in keywords_only.split_entities("Robert Okafor", "Bob")] == ["Robert Okafor", "Bob"]
    assert timeline(keywords_only, "Robert") == [robert]
    keywords_only.merge_entities("Bob", "Robert Okafor")
    assert timeline(keywords_only, "Bob") == [robert, bob, later]


@sqlite_only
def test_users_can_undo_an_automatic_merge_and_settle_an_ambiguous_name(keywords_only):
    full, first, titled = remember(keywords_only, IMOGEN)
    keywords_only.split_entities("Imogen", "Imogen Varga")
    assert (timeline(keywords_only, "Imogen"), timeline(keywords_only, "Dr. Varga")) == ([first], [full, titled])
    (other,) = remember(keywords_only, ["Imogen Clarke left the company."])
    keywords_only.merge_entities("Imogen", "Imogen Clarke")
    assert (timeline(keywords_only, "Imogen"), timeline(keywords_only, "Dr. Varga")) == ([first, other], [full, titled])


@sqlite_only
def test_a_merge_or_split_that_makes_no_sense_says_why(keywords_only):
    remember(keywords_only, [*ROBERT, "Billing depends on Postgres."])
    with pytest.raises(InvalidError, match="give kind and other_kind"):
        keywords_only.merge_entities("Bob", "Postgres")
    with pytest.raises(NotFoundError, match='mentions "Zed"'):
        keywords_only.merge_entities("Bob", "Zed")
    with pytest.raises(InvalidError, match="spellings of one name"):
        keywords_only.split_entities("Postgres", "PostgreSQL")
    assert len(keywords_only.merge_entities("Bob", "Postgres", kind="person", other_kind="technology")) == 1


def test_one_scopes_names_and_merges_do_not_affect_another(keywords_only):
    robert, bob = remember(keywords_only, ROBERT)
    keywords_only.merge_entities("Bob", "Robert Okafor", scope="ana")
    assert timeline(keywords_only, "Bob", scope="ana") == [robert, bob]
    assert timeline(keywords_only, "Bob") == timeline(keywords_only, "Bob", scope="ben") == [bob]
    (
        keywords_only.merge_entities("Bob", "Robert Okafor"),
        keywords_only.split_entities("Bob", "Robert Okafor", scope="cy"),
    )
    assert (timeline(keywords_only, "Bob", scope="ben"), timeline(keywords_only, "Bob", scope="cy")) == (
        [robert, bob],
        [bob],
    )
    ids = remember(keywords_only, IMOGEN, scope="ana")
    remember(keywords_only, ["Imogen Clarke left the company."], scope="ben")
    assert timeline(keywords_only, "Imogen", scope="ana") == ids
    assert keywords_only.entity("Imogen", scope="ben").spellings == ["Imogen Clarke"]


def test_merges_and_splits_survive_an_export_and_a_reindex(keywords_only, open_memory, new_address):
    robert, bob, _, first, _ = remember(keywords_only, [*ROBERT, *IMOGEN])
    keywords_only.merge_entities("Bob", "Robert Okafor"), keywords_only.split_entities("Imogen", "Imogen Varga")
    copy = open_memory(new_address(), NO_MODEL)
    copy.import_path(write("backup.jsonl", lines(*keywords_only.export())))
    copy.reindex(), copy.flush()
    assert (timeline(copy, "Bob"), timeline(copy, "Imogen")) == ([robert, bob], [first])


@pytest.mark.parametrize("scope", [None, "ana"])
def test_a_merge_is_forgotten_with_the_last_mention_of_a_name(keywords_only, scope):
    _, bob = remember(keywords_only, ROBERT, scope=scope)
    keywords_only.merge_entities("Bob", "Robert Okafor", scope=scope)
    keywords_only.forget(scope=scope, confirm=True) if scope else keywords_only.forget(bob)
    assert [record for record in keywords_only.export() if record.get("kind") == "entity"] == []
    _, again = remember(keywords_only, ROBERT, scope=scope)
    assert timeline(keywords_only, "Bob", scope=scope) == [again]


@sqlite_only
def test_the_commands_show_merge_and_split_entities(shell):
    for text in [*ROBERT, "My friend Paris phoned.", "We flew to Paris."]:
        invoke("remember", text)
    assert '"Robert Okafor" (person, 2)' in invoke("merge-entities", "Bob", "Robert Okafor").stdout
    assert "The latest 2 of 2 episodes" in invoke("entity", "Bob").stdout
    assert len(invoke("split-entities", "Bob", "Robert Okafor").stdout.splitlines()) == 2
    assert 'may be meant: "Paris" (person, 1)' in invoke("entity", "Paris", "--kind", "place").stdout


@sqlite_only
def test_an_imported_decision_links_its_deciders_to_its_options(keywords_only):
    options = "## Considered Options\n\n* Use RabbitMQ\n* Use Redis\n* Keep the nightly job"
    outcome = '## Decision Outcome\n\nChosen option: "Use RabbitMQ", because we run it already.'
    keywords_only.import_path(write("0003-q.md", f"# Exports\n\nDeciders: Mira Okafor, Theo\n\n{options}\n\n{outcome}"))
    keywords_only.flush()
    assert relationships(keywords_only, "Mira") == {
        ("Mira Okafor", "chose", "RabbitMQ"),
        ("Mira Okafor", "rejected", "Redis"),
        ("Mira Okafor", "rejected", "Keep the nightly job"),
    }
    assert relationships(keywords_only, "Redis") >= {
        ("Theo", "rejected", "Redis"),
        ("RabbitMQ", "chosen over", "Redis"),
    }


@sqlite_only
@pytest.mark.parametrize(
    ("text", "metadata", "expected"),
    [
        ("We chose Vue over React and Svelte.", {}, {"chose Vue", "rejected React", "rejected Svelte"}),
        ("Decided to use Postgres for billing rather than MongoDB.", {}, {"chose Postgres", "rejected MongoDB"}),
        ("We will use Kafka.", {"alternatives_considered": ["kafka", "NATS"]}, {"chose Kafka", "rejected NATS"}),
        ("Events are queued.", {"alternatives_considered": ["Kafka", "NATS"]}, {"considered Kafka", "considered NATS"}),
        ("Events are queued.", {"chosen": "Kafka", "status": "superseded"}, {"chose Kafka"}),
        ("Events are queued.", {"chosen": "Kafka", "status": "proposed"}, set()),
        ("We will not use Kafka.", {}, set()),
    ],
)
def test_a_remembered_decision_links_its_deciders_to_its_options(keywords_only, text, metadata, expected):
    remember(keywords_only, [text], type="decision", metadata=metadata | {"decided_by": ["@theo"]})
    assert {f"{verb} {option}" for _, verb, option in relationships(keywords_only, "Theo")} == expected


def test_a_question_by_person_follows_merges_and_splits(keywords_only):
    def commits(name):
        return {hit.id for hit in keywords_only.recall(f"what did {name} commit?")}

    authors = ["Robert Okafor", "bobcat", "Robert", "Imogen Varga"]
    full, handle, short, _ = (
        keywords_only.remember(f"Fix step {n}", type="code", author=a) for n, a in enumerate(authors)
    )
    keywords_only.flush()
    assert commits("Robert Okafor") == {full}
    assert commits("Robert") == {full, short}
    keywords_only.split_entities("Robert", "Robert Okafor")
    keywords_only.merge_entities("bobcat", "Robert Okafor")
    assert commits("bobcat") == commits("Robert Okafor") == commits("Okafor") == {full, handle}
    assert commits("Robert") == {short}
