import json
from itertools import product
from pathlib import Path

import pytest

from erstwhile import NotFoundError
from tests.support import claim, contents, record_refunds, refund, run, sqlite_only

ALGORITHMS = ["ACE", "ReasoningBank", "ReMe"]


def using(retrieval, summary=None):
    return {"task_memory": {"retrieval_algo": retrieval, "summary_algo": summary or retrieval, "data_file": False}}


def retrieved_texts(memory, query, **more):
    return contents(memory.retrieve(query, **more).retrieved_memory)


def test_params_and_flat_fields_mean_the_same(memory):
    params = {
        "content": "Quote paths with spaces.",
        "section": "shell",
        "title": "",
        "label": True,
        "tools_used": ["sh"],
    }
    replies = [
        memory.call("experience_learn", arguments)
        for arguments in ({"params": params}, params, {"params": json.dumps(params)})
    ]
    assert {(reply["status"], reply["summary"]) for reply in replies} == {
        ("persisted_only", "[shell] Quote paths with spaces.")
    }
    (lesson,) = memory.lessons()
    assert lesson.sources == [episode.id for episode in memory.list().episodes]
    assert [hit.type for hit in memory.recall("paths with spaces")] == ["lesson"]
    reply = memory.call("experience_retrieve", {"query": "a path with spaces"})
    assert (
        reply["memory_string"]
        == f"[{lesson.id}] helpful=0 harmful=0 neutral=0\nSection: shell\nContent: {lesson.content}"
    )
    assert reply["retrieval_id"] in reply["llmContent"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "params.content is required"),
        ({"params": {"content": " "}}, "params.content must not be empty"),
        ({"params": {"content": "x", "sectoin": "y"}}, 'did you mean "section"'),
        ({"params": {"content": "x"}, "content": "y"}, "both"),
        ({"content": "x", "tools_used": [{"status": "failed"}]}, 'needs a "tool"'),
    ],
)
def test_an_invalid_submission_is_rejected(memory, arguments, message):
    assert message in memory.call("experience_learn", arguments)["error"]["message"]
    assert memory.status().episodes == 0


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_retrieval_is_ranked_and_bounded(open_memory, algorithm):
    memory = open_memory(config=using(algorithm) | {"embedder": {"provider": "none"}})
    memory.learn("Vacuum the ledger database before a restore.")
    for number in range(62):
        memory.learn(f"Service {number} restarts slowly after a restore.")
    assert retrieved_texts(memory, "restore the ledger database")[0].startswith("Vacuum")
    assert (len(retrieved_texts(memory, "restore")), retrieved_texts(memory, "pelicans")) == (5, [])


@sqlite_only
def test_each_algorithm_reads_its_own_part_of_a_lesson(real):
    topic, other = "The TLS certificate has expired", {"when_to_use": "Sorting invoices", "query": "Sorting invoices"}
    real.learn(topic, **other)
    real.learn("Ask the platform team.", **other | {"query": topic})
    real.learn("Open a ticket.", **other | {"when_to_use": topic})
    best = [retrieved_texts(real, "our SSL cert ran out", algorithm=name)[0] for name in ALGORITHMS]
    assert best == [topic, "Ask the platform team.", "Open a ticket."]
    assert retrieved_texts(real, "photograph a heron") == []


@pytest.mark.parametrize(("retrieval", "summary"), list(product(ALGORITHMS, repeat=2)))
def test_twelve_copies_of_a_failure_become_one_lesson_with_its_fix(open_memory, retrieval, summary):
    memory = open_memory(config=using(retrieval, summary))
    record_refunds(memory, range(12), trips=True)
    (lesson,) = [lesson for lesson in memory.lessons() if lesson.error]
    assert (lesson.support, lesson.algorithm) == (12, summary)
    result = memory.retrieve("About to call refund_invoice for an order")
    assert result.retrieved_memory[0].id == lesson.id
    assert (
        'call close_invoice first, then retry refund_invoice unchanged (as in close_invoice {"mode":"final"})'
        in result.memory_string
    )
    assert result.memory_string.startswith(
        {"ACE": "[lesson_", "ReasoningBank": "Title:", "ReMe": "Memory 1:\nWhen to use:"}[retrieval]
    )
    assert "INV-" not in result.memory_string


def test_reports_of_one_failure_merge_and_show_the_fix(memory):
    for number in range(12):
        used = [
            {"tool": "fetch", "status": "failed", "error": f"HTTP 403 for /item/{number}"},
            {"tool": "browse", "status": "success"},
        ]
        memory.learn(f"Fetching item {number} was refused.", tools_used=used[: 1 + (number == 5)])
    (lesson,) = memory.lessons()
    assert (lesson.support, lesson.error) == (12, "HTTP 403 for <value>")
    memory.learn(
        "Pushes need a signature.", tools_used=[{"tool": "push", "status": "error", "note": "Set the signing key."}]
    )
    assert "Fix: Set the signing key." in memory.retrieve("push").memory_string


def test_the_algorithms_draw_different_lessons_from_the_same_runs(open_memory):
    titles = {}
    for algorithm in ALGORITHMS:
        memory = open_memory(workspace=algorithm, config=using(algorithm))
        memory.record(tool_graph=["build", "deploy"], goal="Release the shop", outcome="failure")
        memory.record(tool_graph=["build", "migrate", "deploy"], goal="release the shop!", outcome="success")
        titles[algorithm] = {lesson.title.partition(": ")[2]: lesson.content for lesson in memory.lessons()}
    assert titles["ACE"] == {}
    assert titles["ReasoningBank"].keys() == {
        "an approach that has failed",
        "an approach that works",
        "what set success apart",
    }
    assert titles["ReMe"].keys() == {"an approach that works", "what set success apart"}
    assert titles["ReMe"]["what set success apart"].endswith("The attempt that failed left out migrate.")


def test_changing_an_algorithm_loses_and_doubles_nothing(open_memory):
    for number, algorithm in enumerate(ALGORITHMS):
        memory = open_memory(config=using(algorithm))
        memory.learn(f"Refund rule {number}.")
        record_refunds(memory, [number], trips=True)
    for algorithm in ALGORITHMS:
        assert {f"Refund rule {number}." for number in range(3)} < set(
            retrieved_texts(memory, "refund rule", algorithm=algorithm)
        )
    assert [lesson.support for lesson in memory.lessons() if lesson.error] == [3]


def test_near_copies_merge_and_lessons_that_differ_in_one_word_do_not(memory):
    rule = "run the schema migration against the staging database replica first"
    for text in (rule, f"Just {rule}, please", rule.replace("staging", "production")):
        memory.learn(text)
    memory.learn("Pin numpy>=2")
    memory.learn("Pin numpy<2")
    assert [lesson.support for lesson in memory.lessons()] == [2, 1, 1, 1]


def test_outcomes_credit_the_lessons_that_were_retrieved_once(memory):
    good, bad = (memory.learn(f"To deploy, use the {name} script.").memory_id for name in ("blue", "green"))
    for outcome, name in [("success", "blue"), ("failure", "green"), ("partial", "green")]:
        retrieval = memory.retrieve(f"{name} script", k=1).retrieval_id
        for _ in range(2):
            memory.record(tool_graph=["sh"], outcome=outcome, retrieval_ids=[retrieval, "another-systems-id"])
        assert memory.feedback(retrieval, True).credited == [good if name == "blue" else bad]
    memory.feedback(good, True)
    counts = [
        (lesson.id, lesson.helpful, lesson.harmful, lesson.neutral)
        for lesson in memory.retrieve("deploy").retrieved_memory
    ]
    assert counts == [(good, 2, 0, 0), (bad, 0, 1, 1)]


@pytest.mark.parametrize(("algorithm", "is_retired"), [("ACE", False), ("ReMe", True)])
def test_reme_retires_what_proves_useless(open_memory, algorithm, is_retired):
    memory = open_memory(config=using(algorithm))
    id = memory.learn("Clear the cache.").memory_id
    for helpful in (True, False, False, False, False):
        memory.feedback(id, helpful)
    assert bool(retrieved_texts(memory, "cache")) != is_retired
    memory.revise(id, "restore")
    assert retrieved_texts(memory, "cache")


def test_clearing_takes_lessons_alone_and_they_stay_gone(memory):
    memory.learn("Wombats jam the printer.")
    record_refunds(memory, [1, 2], trips=True)
    memory.remember("x", claims=[claim("kiln", "needs", "gas")])
    memory.consolidate()
    Path("old.jsonl").write_text("".join(json.dumps(record) + "\n" for record in memory.export()))
    asked = memory.call("experience_clear", {})
    assert (asked["lessons"], "2 lessons" in asked["llmContent"], len(memory.lessons())) == (2, True, 2)
    assert "error" in memory.call("experience_clear", {"confirm": True, "scope": None})
    assert memory.clear_lessons(confirm=True).lessons == 2
    memory.import_path("old.jsonl")
    memory.reindex()
    memory.flush()
    memory.consolidate()
    assert (memory.status().knowledge, memory.status().episodes) == ({"competence": 1, "fact": 1, "plan": 1}, 3)
    assert "ombat" not in json.dumps(list(memory.export()))
    record_refunds(memory, [3], trips=True)
    assert [lesson.support for lesson in memory.lessons()] == [1]


def test_scopes_keep_their_own_lessons(memory):
    for scope in ("ann", "ben", None):
        memory.learn(f"Greet {scope} warmly.", scope=scope)
    assert sorted(retrieved_texts(memory, "greet", scope="ann")) == ["Greet None warmly.", "Greet ann warmly."]
    assert memory.clear_lessons(confirm=True, scope="ann").lessons == 1
    assert [lesson.scope for lesson in memory.lessons(all_scopes=True)] == ["ben", None]


def test_forgetting_a_lesson_or_its_source_takes_both(memory):
    first, second = memory.learn("Wombats jam the printer."), memory.learn("Herons eat the koi.")
    memory.forget(first.memory_id)
    memory.forget(second.episode_id)
    assert {record["record"] for record in memory.export()} == {"export", "stream", "tombstone", "end"}


def test_a_secret_in_a_tool_result_is_masked_and_the_rest_kept(memory):
    result = "Error: bad login with DB_PASSWORD=made-up-value-123 on replica"
    memory.learn("The login failed.", tools_used=[{"tool": "psql", "status": "failed", "error": result}])
    memory.record(tool_graph=[{"tool": "psql", "result": result}, "renew_login", "psql"], outcome="success")
    assert "made-up-value" not in json.dumps(list(memory.export()))
    assert ["on replica" in lesson.error for lesson in memory.lessons()] == [True, True]


def test_a_new_text_keeps_tags_metadata_owner_and_creation_time(memory, clock):
    id = memory.learn("Use the queue.", tags=["ops"], metadata={"ticket": 9}, author="planner").memory_id
    (before,) = memory.lessons()
    clock.advance(days=1)
    memory.revise(id, "reword", content="Use the job queue.")
    memory.learn("use the queue", author="other")
    (after,) = memory.lessons()
    assert (after.content, after.tags, after.metadata, after.author) == (
        "Use the job queue.",
        ["ops"],
        {"ticket": 9},
        "planner",
    )
    assert (after.created_at, after.added_at) == (before.created_at, before.added_at)


def test_a_key_replaces_a_lesson_and_a_run_counts_once(memory):
    for day in ("Tuesday", "Thursday"):
        memory.learn(f"Deploy on {day}.", key="day")
        memory.record(tool_graph=refund(1, trips=True), goal=day, outcome="success", key="run")
    assert [(lesson.content[:18], lesson.support) for lesson in memory.lessons()] == [
        ("If refund_invoice ", 1),
        ("Deploy on Thursday", 1),
    ]


def test_switching_task_memory_off_removes_its_three_tools(open_memory):
    Path("off.yaml").write_text("task_memory: {enabled: false}")
    memory = open_memory(config={"task_memory": {"enabled": False}})
    with pytest.raises(NotFoundError, match=r"task_memory\.enabled"):
        memory.learn("x")
    record_refunds(memory, [1], trips=True)
    assert (memory.lessons(), Path("workspace").exists()) == ([], False)
    listed = {tool["name"] for tool in json.loads(run("tools", "--json", "--config", "off.yaml").stdout)["tools"]}
    assert {name for name in listed if "experience" in name} == {
        "experience_record",
        "experience_suggest",
        "experience_feedback",
    }


def test_the_command_line(shell):
    id = run("learn", "Quote paths with spaces.", "--section", "shell").stdout.strip()
    assert id in run("retrieve", "spaces", "in", "paths").stdout
    assert "1 lesson" in run("clear-lessons").stdout
    assert id in run("lessons").stdout
    run("clear-lessons", "--confirm")
    assert id not in run("lessons").stdout


def test_a_lesson_that_was_learned_again_after_a_clear_is_restored(open_memory):
    memory, copy = open_memory(), open_memory(workspace="copy")
    memory.learn("Use pnpm.")
    memory.clear_lessons(confirm=True)
    memory.learn("Use pnpm.")
    copy.call("memory_import", {"records": list(memory.export())[1:-1]})
    assert contents(copy.lessons()) == ["Use pnpm."]
