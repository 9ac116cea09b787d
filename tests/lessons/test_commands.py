import json

import pytest

from erstwhile.knowledge.lessons import merge
from erstwhile.types.lessons import Draft
from tests.support import sqlite_only


def shell(command, output=None):
    """A call that failed with this output, or else succeeded."""
    result = {"status": "failed", "result": f"Exit code 1\n{output}"} if output is not None else {"result": "ok"}
    return {"tool": "Bash", "args": {"command": command}, **result}


def run(memory, *calls, goal="Fix the parser"):
    return memory.record(tool_graph=list(calls), goal=goal, outcome="success")


def lessons(memory):
    return sorted(lesson.content for lesson in memory.lessons())


NOT_FOUND = shell("pytest tests/test_a.py", "bash: line 1: pytest: command not found")


def test_the_command_that_works_is_a_standing_item_with_the_one_that_does_not(memory):
    run(memory, NOT_FOUND, shell("ls"), shell("./scripts/runtests.sh parser", "FAILED (failures=1)"))
    text = memory.brief().text
    assert "Run the tests with `./scripts/runtests.sh`, as in `./scripts/runtests.sh parser`." in text
    assert '`pytest` fails here with "pytest: command not found"' in text
    assert "runtests" not in memory.brief("Rename the billing module", standing=False).text
    assert "use `./scripts/runtests.sh` instead of `pytest`" in memory.brief(calls=[NOT_FOUND]).text


@sqlite_only
@pytest.mark.parametrize(
    ("command", "lesson"),
    [
        ("cd web && CI=1 npm run test 2>&1 | tail -5", "Run the tests with `cd web && CI=1 npm run test`."),
        (
            "cd /home/me/shop && uv run ruff check .",
            "Check or format the code with `uv run ruff`, as in `uv run ruff check .`.",
        ),
        ("cargo build --release", "Build the project with `cargo build`, as in `cargo build --release`."),
        ("pnpm dev", "Start the application with `pnpm dev`."),
        ("go test ./...", "Run the tests with `go test`, as in `go test ./...`."),
    ],
)
def test_a_command_is_known_by_what_it_is_for(keywords_only, command, lesson):
    run(keywords_only, shell(command))
    assert lessons(keywords_only) == [lesson]


def test_a_command_that_stops_working_is_replaced(memory):
    for _ in range(5):
        run(memory, shell("yarn test"))
    for _ in range(2):
        run(memory, shell("yarn test", "sh: 1: yarn: not found"), shell("pnpm test"))
    assert [item.split(" `")[1] for item in memory.brief().text.splitlines() if "Run the" in item] == ["pnpm test`."]


def runners(memory):
    return [line.split("`")[1] for line in memory.brief().text.splitlines() if "Run the tests" in line]


@pytest.mark.parametrize(
    ("command", "change", "is_gone"),
    [
        ("rake test", shell("rm -f Rakefile"), True),
        ("rake test", shell("git mv Rakefile Rakefile.old && ls"), True),
        ("./bin/run_tests.sh", shell("git rm bin/run_tests.sh"), True),
        ("rake test", shell("rake test", "bash: rake: command not found"), True),
        ("rake test", shell("rm docs/Rakefile"), False),
        ("rake test", shell("rm Rakefile && cp templates/a.rb Rakefile && rake test"), False),
        ("rake test", shell("cd docs && rake test", "bash: rake: command not found"), False),
    ],
)
@sqlite_only
def test_the_latest_evidence_about_a_command_wins(keywords_only, clock, command, change, is_gone):
    memory = keywords_only
    for calls in [[NOT_FOUND, shell(command)]] * 3 + [[change], [shell("bundle exec rspec")]]:
        clock.advance(days=1)
        run(memory, *calls)
    assert runners(memory) == ["bundle exec rspec", *[command] * (not is_gone)]
    assert (command in memory.brief(calls=[NOT_FOUND]).text) != is_gone
    clock.advance(days=1)
    run(memory, shell(command))
    assert runners(memory)[0] == command


@sqlite_only
def test_a_command_that_works_again_is_not_also_said_to_fail(keywords_only, clock):
    run(keywords_only, NOT_FOUND, shell("tox"))
    clock.advance(days=1)
    run(keywords_only, shell("pytest"))
    assert runners(keywords_only) == ["pytest", "tox"]
    assert "fails here" not in keywords_only.brief().text


@sqlite_only
def test_names_that_only_had_to_be_created_share_a_lesson(keywords_only):
    def failure(name):
        return shell("python try.py", f"ModuleNotFoundError: No module named '{name}'")

    for name in ("demo", "demo", "probe", "probe"):
        run(keywords_only, failure(name), shell(f"mkdir {name}"), shell("python try.py"))
    assert len(lessons(keywords_only)) == 1
    for name in ("demo", "probe"):
        assert f"run `mkdir {name}` first.\n" in keywords_only.brief(calls=[failure(name)]).text
    assert keywords_only.brief(calls=[failure("numpy")]).text == ""


@sqlite_only
def test_a_fix_keeps_an_address_and_quotes_no_cut_off_line(keywords_only):
    failure = shell("python try.py", "LinkError: no broker answers at 10.0.0.7 after 3 tries")
    edit = shell("cat > try.py <<EOF\nbroker.start_local(\n    retries=30,\n)\nEOF")
    for _ in range(2):
        run(keywords_only, failure, edit, shell("python try.py"))
    (lesson,) = lessons(keywords_only)
    assert lesson.endswith('at 10.0.0.7 after <n> tries", add `broker.start_local(...)` to the script.')


@sqlite_only
@pytest.mark.parametrize(
    ("calls", "fix"),
    [
        (
            [shell("git push", "rejected: behind"), shell("git status"), shell("git pull --rebase"), shell("git push")],
            "run `git pull --rebase` first",
        ),
        (
            [shell("make docs", "make: *** No rule to make target 'docs'."), shell("make html")],
            "use `make html` instead of `make docs`",
        ),
        ([shell("mysql -u root", "Access denied"), shell("mysql -u root -pS3cr3tPw")], "add `-p[masked]` to `mysql`"),
        (
            [
                shell(
                    "python sync.py",
                    "Traceback (most recent call last):\n  File 'x'\nModuleNotFoundError: No module named 'yaml'",
                ),
                shell("pip install pyyaml"),
                shell("python sync.py", "Traceback (most recent call last):\nKeyError: 'name'"),
            ],
            "run `pip install pyyaml` first",
        ),
    ],
)
def test_a_fix_is_the_change_after_which_the_error_was_gone(keywords_only, calls, fix):
    run(keywords_only, *calls)
    assert fix in keywords_only.brief(calls=calls[:1]).text


@sqlite_only
def test_a_fix_that_may_be_particular_to_its_task_takes_two_runs(keywords_only):
    failure = shell("python try.py", "ModuleNotFoundError: No module named 'scratch'")
    for expected in (False, True):
        run(keywords_only, failure, shell("mkdir scratch"), shell("python try.py"))
        assert ("`mkdir scratch`" in keywords_only.brief(calls=[failure]).text) == expected


DECLINED = "The user doesn't want to proceed with this tool use. The tool use was rejected."


@sqlite_only
@pytest.mark.parametrize(
    "failure",
    [
        shell("python try.py", "Traceback (most recent call last):\nAssertionError: 1 != 2"),
        shell("python try.py", "  File 'try.py', line 3\nIndentationError: unexpected indent"),
        shell("curl https://example.com/a", "curl: (28) Connection timed out"),
        shell("grep -r needle .", ""),
        shell("./deploy.sh", DECLINED),
        {"tool": "Edit", "args": {"file_path": "a.py"}, "error": DECLINED},
        {"tool": "Edit", "args": {"file_path": "a.py"}, "error": "String to replace not found in file."},
    ],
)
def test_a_runs_own_bug_a_passing_fault_and_a_declined_call_teach_nothing(keywords_only, failure):
    retry = {"tool": failure["tool"], "args": failure["args"], "result": "ok"}
    for _ in range(3):
        run(keywords_only, failure, shell("pip install rich"), retry)
    assert (lessons(keywords_only), keywords_only.brief(calls=[failure]).text) == ([], "")


@sqlite_only
def test_a_script_that_the_run_wrote_is_not_the_repositorys_command(keywords_only):
    run(keywords_only, shell("cat > run_tests.sh <<'EOF'\npytest && rm -rf x\nEOF"), shell("bash run_tests.sh"))
    assert lessons(keywords_only) == []


def test_a_brief_names_the_files_of_similar_runs_of_commits_and_of_the_goal(memory):
    def edit(path):
        return {"tool": "Edit", "args": {"file_path": path, "old_string": "a", "new_string": "b"}, "result": "ok"}

    def files(task):
        return next(
            (line.split(": ")[1] for line in memory.brief(task).text.splitlines() if "likely files" in line), ""
        )

    scratch = shell("cat > probe.py <<EOF\nprint(1)\nEOF")
    trace = run(
        memory, scratch, edit("shop/tax.py"), edit("tests/test_tax.py"), goal="VAT rounding is wrong on invoices"
    )
    run(memory, shell("sed -i 's/a/b/' shop/login.py"), goal="The password reset link expires too early")
    memory.remember("Compress product thumbnails", type="code", metadata={"files_changed": ["shop/images.py"]})
    memory.consolidate(), memory.flush()
    assert files("VAT rounding on credit notes").split(", ")[0] == "shop/tax.py"
    assert files("VAT rounding is wrong in /srv/app/shop/cart.py").split(", ")[:2] == ["shop/cart.py", "shop/tax.py"]
    assert files("Compress product thumbnails better").split(", ")[0] == "shop/images.py"
    assert files("Write a haiku") == ""
    memory.forget(trace)
    assert "shop/tax.py" not in json.dumps(list(memory.export())) + files("VAT rounding on credit notes")


def test_competences_plans_and_suggestions_name_commands(memory):
    for _ in range(3):
        run(memory, shell("cat Makefile"), shell("ruff check ."), shell("pytest -q"), shell("git commit -m x"))
    memory.consolidate()
    suggestion = memory.suggest("Fix the parser", [shell("cat Makefile"), shell("ruff check .")])
    assert (suggestion.next[0].tool, suggestion.next[0].command, suggestion.notices) == ("Bash", "pytest", [])
    programs = ["ruff", "pytest", "git commit"]
    assert [step.command for step in suggestion.competences[0].recipe] == programs
    assert [(node.op, node.command) for node in suggestion.plans[0].nodes] == [("Bash", name) for name in programs]


def compose_as_before(entry, drafts, first_at):
    """An error's lesson as the releases before `form` stored it."""
    (draft, *_), entry.status = drafts, "active"
    entry.content = f'{draft.tool} can fail with "{draft.error}". {draft.fix or "Nothing has got past it yet"}.'
    entry.body = draft.model_dump(include={"tool", "error", "fix", "algorithm"}, exclude_none=True)
    entry.body |= {"section": "pitfalls", "title": "t", "when_to_use": "w", "written_by": "rules"}
    entry.body |= {"added_at": first_at.isoformat()}


def refused(tool, **args):
    return {"tool": tool, "args": args, "result": "Error: the seat is taken"}


@pytest.mark.parametrize("algorithm", ["ACE", "ReasoningBank", "ReMe"])
@sqlite_only
def test_a_named_tools_error_becomes_a_lesson_once_a_run_finds_its_fix(open_memory, algorithm):
    memory = open_memory(config={"task_memory": {"summary_algo": algorithm, "data_file": False}})
    memory.record(tool_graph=[refused("book", seat="1A")], outcome="failure")
    run(memory, refused("book", seat="1A"), {"tool": "book", "args": {"seat": "1A"}, "result": "ok"})
    memory.consolidate()
    assert lessons(memory) == []
    assert memory.suggest("Fix the parser", [refused("book", seat="1A")]).pitfalls[0].count == 2
    fixed = run(memory, refused("book", seat="1A"), {"tool": "book", "args": {"seat": "2B"}, "result": "ok"})
    (lesson,) = memory.lessons()
    advice = 'If book fails with "the seat is taken", retry book with a different seat (as in book {"seat":"2B"}).'
    assert (lesson.content, lesson.support) == (advice, 3)
    memory.forget(fixed)
    assert lessons(memory) == []


def test_an_earlier_releases_lessons_are_rewritten_or_retired_unless_pinned_or_reworded(memory, monkeypatch):
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(merge, "compose", compose_as_before)
        for tool in ("book", "hold", "swap"):
            run(memory, refused(tool, seat="1A"))
        run(memory, refused("move", seat="1A"), {"tool": "move", "args": {"seat": "2B"}, "result": "ok"})
        ids = {lesson.tool: lesson.id for lesson in memory.lessons()}
        memory.pin(ids["hold"]), memory.revise(ids["swap"], "reword", content="Check the seat map first.")
        memory.feedback(ids["move"], helpful=True), memory.consolidate()
    memory.consolidate()
    assert [text[:25] for text in lessons(memory)] == [
        "Check the seat map first.",
        'If move fails with "the s',
        'hold can fail with "the s',
    ]
    assert memory.get(ids["move"]).helpful == 1
    run(memory, refused("hold", seat="3C")), run(memory, refused("swap", seat="3C"))
    assert len(lessons(memory)) == 3
    assert memory.check().problems == []


@sqlite_only
def test_an_earlier_releases_empty_lesson_is_replaced_by_one_that_says_what_to_do(open_memory, monkeypatch):
    memory = open_memory()
    old = Draft(form="error", algorithm="ACE", tool="Bash", error="it broke", fix="retry Bash with a different command")
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(merge, "drafts_of", lambda entry, algorithm: [(["error", "Bash"], old)])
        earlier_release.setattr(merge, "compose", compose_as_before)
        run(memory, NOT_FOUND, shell("tox tests/test_a.py"))
    assert "retry Bash" in lessons(memory)[0]
    memory.consolidate()
    assert [lesson.split("`")[1] for lesson in lessons(memory)] == ["pytest", "tox"]
    assert memory.check().problems == []


@sqlite_only
def test_a_fix_is_for_the_same_service_or_package_wherever_it_is_needed(keywords_only):
    def advice(output):
        return keywords_only.brief(calls=[shell("pnpm test", output)]).text

    for output, fix in [
        ("Error: connect ECONNREFUSED 127.0.0.1:5432", "docker compose up -d db"),
        ("Error: Cannot find package 'zod' imported from /app/src/coupon.js", "pnpm add zod"),
        ('Error: the client is not initialized. Please run "prisma generate".', "pnpm prisma generate"),
    ]:
        run(keywords_only, shell("pnpm test", output), shell(fix), shell("pnpm test"))
        assert fix in advice(output.replace("coupon", "tax"))
    assert advice("Error: connect ECONNREFUSED 127.0.0.1:6379") == ""
