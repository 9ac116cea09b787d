import json
from pathlib import Path

import pytest
from platformdirs import user_data_path

from tests.support import git, invoke

pytestmark = pytest.mark.usefixtures("default_store")


def stored(*options):
    return json.loads(invoke("status", "--json", *options).stdout)["types"]


def test_init_imports_the_whole_repository_from_a_subfolder_and_only_once(shop, address, home, monkeypatch):
    (shop / "README.md").write_text("A pottery shop.")
    monkeypatch.setenv("ERSTWHILE_STORE", address)
    monkeypatch.chdir("docs")
    first = invoke("init", "claude-code").stdout
    assert all(words in first for words in ("1 commit added", "2 files added", "Added to", "erstwhile recall"))
    settings = (home / ".claude/settings.json").read_bytes()
    second = invoke("init", "claude-code").stdout
    assert "0 files added, 2 already there" in second and (home / ".claude/settings.json").read_bytes() == settings
    now = json.loads(invoke("status", "--json").stdout)
    assert (now["types"], now["pending"]) == ({"code": 1, "document": 2}, 0)


def test_init_works_in_an_empty_repository(tmp_path, monkeypatch):
    git(tmp_path, "init", "new")
    monkeypatch.chdir("new")
    assert "0 commits added.\nDocuments: 0 files added." in invoke("init").stdout
    Path("plan.md").write_text("Build a kiln.")
    assert json.loads(invoke("init", "--json").stdout)["documents"]["added"] == {"document": 1}


def test_init_imports_nothing_outside_a_repository_or_from_a_home_folder_of_dotfiles(home, monkeypatch):
    (home / "diary.md").write_text("Private.")
    monkeypatch.chdir(home)
    for _ in range(2):
        assert "not in a project's git repository" in invoke("init", "cursor", code=2).stderr
        git(home, "init")
    assert not (user_data_path("erstwhile") / "memory.db").exists() and not (home / ".cursor").exists()


def test_the_client_is_checked_before_the_import(shop, home):
    assert 'did you mean "claude-code"' in invoke("init", "claude_code", code=2).stderr
    (home / ".claude.json").write_text("{")
    assert ".claude.json can't be edited" in invoke("init", "claude-code", code=2).stderr
    assert stored() == {}


def test_the_import_goes_to_the_store_that_the_clients_entry_names(shop, home, tmp_path):
    entry = {"command": "erstwhile", "args": ["mcp", "--store", str(tmp_path / "team.db")]}
    (home / ".claude.json").write_text(json.dumps({"mcpServers": {"erstwhile": entry}}))
    assert f"--store {tmp_path / 'team.db'}" in invoke("init", "claude-code").stdout.partition("Try next")[2]
    assert (stored("--store", tmp_path / "team.db"), stored()) == ({"code": 1, "document": 1}, {})


def test_a_workspace_given_to_init_is_the_projects_alone(shop, home):
    invoke("init", "cursor", "-w", "pottery")
    assert invoke("project").stdout == "pottery\n" and stored() == {"code": 1, "document": 1}
    assert "pottery" not in (home / ".cursor/mcp.json").read_text()


def test_a_client_that_opens_no_folder_is_pointed_at_the_project(shop):
    (changed,) = json.loads(invoke("init", "claude-desktop", "--json").stdout)["files"]
    arguments = json.loads(Path(changed["path"]).read_text())["mcpServers"]["erstwhile"]["args"]
    assert arguments[-2:] == ["--project", str(shop)]
