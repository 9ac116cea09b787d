import json
import os
import re
import shlex
import shutil
import subprocess
import zipfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from platformdirs import user_config_path

from erstwhile import Memory
from erstwhile.agent.manifest import read_manifest
from erstwhile.config import Config, load_config
from tests import postgres
from tests.manual import expected, shell
from tests.manual.pages import DOCS, PAGES, TUTORIALS, blocks, fenced
from tests.support import NO_MODEL, git, public_data

# The lines of shell that can't run here, by how they begin. test_names.py still checks our commands within them.
NOT_RUN = {
    "pip ": "it would change the tests' own environment",
    "python3 scripts/": "it installs an environment, and may start these very tests",
    "python -m benchmarks.": "it takes minutes, and most need data that the repository doesn't hold",
    "python -m tests.": "it is a part of the tests, and may rewrite a file of the repository",
    "ERSTWHILE_TEST_": "it is a longer form of these tests",
    "uv ": "it asks a package index",
    "docker ": "it needs a container engine",
    "export POSTGRES_PASSWORD=": "only docker reads it",
    "claude ": "it is another program, with the user's settings",
    "gh ": "it needs a GitHub account",
}
LANGUAGES_NOT_RUN = {
    "sql": "it makes a role and a database, as a superuser in psql",
    "text": "it is a diagram or output",
}
# test_tutorials.py runs the other pages.
EXAMPLE_PAGES = [page for page in PAGES if page not in TUTORIALS]


def pages_with(language):
    pages = [page for page in EXAMPLE_PAGES if blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def runnable(page):
    return [line for line in shell.lines(page) if not line.startswith(tuple(NOT_RUN))]


def test_every_block_is_run_or_excused():
    languages = {language for page in PAGES for language, _ in fenced(page)}
    assert languages == {"python", "sh", "json", "yaml", *LANGUAGES_NOT_RUN}
    lines = [line for page in PAGES for line in shell.lines(page)]
    assert [start for start in NOT_RUN if not any(line.startswith(start) for line in lines)] == []


@pages_with("python")
def test_a_pages_python_runs_in_order(page):
    # A new kind of knowledge can't be added to a running process; test_architecture.py runs that example.
    examples = [block for block in blocks(page, "python") if "(Kind[" not in block]
    exec(compile("\n".join(examples), page.name, "exec"), {})


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A user's home and repository, with the files that the examples name. Gives a port for the server."""
    port = postgres.free_port()
    for name in [name for name in os.environ if name.startswith(("XDG_", "CLAUDE_", "CODEX_"))]:
        monkeypatch.delenv(name)
    for name, value in {"HOME": tmp_path, "BROWSER": "true", "ERSTWHILE_HOOK_SECONDS": 6}.items():
        monkeypatch.setenv(name, str(value))
    for name in ("ERSTWHILE_STORE", "ERSTWHILE_CONFIG"):
        monkeypatch.delenv(name)
    settings = user_config_path("erstwhile", ensure_exists=True) / "config.yaml"
    settings.write_text(json.dumps(NO_MODEL | {"serving": {"port": port}}))
    for name, text in expected.FILES.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    monkeypatch.chdir("shop")
    with zipfile.ZipFile("slack-export.zip", "w") as export:
        export.writestr("ops/2026-03-01.json", '[{"type": "message", "ts": "1772355600.0", "text": "Deployed."}]')
    git(Path(), "init")
    git(Path(), "commit", "--allow-empty", "-m", "Move exports from cron to a queue")
    return port


def expectation_for(page, line):
    """The key of the line's entry in `expected.OUTPUT`."""
    starts = [start for start in expected.OUTPUT.get(page.name, ()) if line.startswith(start)]
    assert starts, f"say in tests/manual/expected.py what this line of {page.name} prints: {line}"
    return max(starts, key=len)


def test_every_expected_output_belongs_to_an_example():
    used = {(page.name, expectation_for(page, line)) for page in EXAMPLE_PAGES for line in runnable(page)}
    assert used == {(name, start) for name, starts in expected.OUTPUT.items() for start in starts}


@pytest.mark.parametrize("page", list(filter(runnable, EXAMPLE_PAGES)), ids=lambda page: page.name)
def test_a_pages_commands_run_in_order_and_print_what_they_should(page, project, monkeypatch):
    script = "\n".join(runnable(page)).replace("8377", str(project)).replace("0.0.0.0", "127.0.0.1")
    if "curl " in script and not shutil.which("curl"):
        pytest.skip("needs curl")
    with ExitStack() as stack:
        if (url := "postgresql://erstwhile:PASSWORD@db.internal/erstwhile") in script:
            script = script.replace(url, shlex.quote(stack.enter_context(postgres.new_schema())))
        user = shell.Shell(monkeypatch, stack)
        for line in expected.SETUP.get(page.name, ()):
            user.run(line)
        for written, line in zip(runnable(page), script.splitlines(), strict=True):
            pattern, output = expected.OUTPUT[page.name][expectation_for(page, written)], user.run(line)
            assert re.search(pattern, output, re.MULTILINE), f"{written} printed: {output}"


@pytest.mark.parametrize("documents", ["the manual", "decision records"])
def test_after_the_readmes_first_run_the_connected_hook_answers_from_the_documents(documents, project, monkeypatch):
    if documents == "the manual":
        source, question, answer = DOCS, "how do I switch to another embedding model?", "erstwhile reindex"
    else:
        source, question, answer = public_data("imports/adrs"), "how do we pin the AMI version?", "ami_filter_name"
    shutil.copytree(source, "docs", dirs_exist_ok=True)
    git(Path(), "add", ".")
    git(Path(), "commit", "-m", "Add the documents")
    with ExitStack() as stack:
        for line in runnable(PAGES[0]):
            shell.Shell(monkeypatch, stack).run(line)
    hooks = json.loads(Path("~/.claude/settings.json").expanduser().read_text())["hooks"]
    event = json.dumps({"hook_event_name": "UserPromptSubmit", "cwd": str(Path.cwd()), "prompt": question})
    command = hooks["UserPromptSubmit"][0]["hooks"][0]["command"]
    reply = json.loads(subprocess.check_output(command, shell=True, input=event, text=True, timeout=60))
    assert answer in reply["hookSpecificOutput"]["additionalContext"]


@pages_with("yaml")
def test_a_pages_settings_and_manifests_load(page):
    for example in blocks(page, "yaml"):
        Path("agent.yaml").write_text(example)
        if example.startswith("# agent.yaml"):
            assert read_manifest(Path.cwd()).model_dump(exclude_defaults=True).keys() > {"name"}
        else:
            assert load_config("agent.yaml").model_dump() != Config().model_dump()


@pages_with("json")
def test_a_pages_json_is_taken_by_what_it_is_meant_for(page):
    with Memory(config=NO_MODEL | {"background": False}) as memory:
        for example in blocks(page, "json"):
            if servers := json.loads(example).get("mcpServers"):
                assert shell.run(*servers["erstwhile"]["args"], input="").stdout == ""
            else:
                Path("example.json").write_text(example)
                report = memory.import_path("example.json")
                assert (sum(report.added.values()), report.skipped) == (1, [])
