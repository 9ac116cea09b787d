"""Which workspace a folder gets, and how a project follows its repository."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from platformdirs import user_config_path, user_data_path

from erstwhile import Memory
from erstwhile.text.hashing import digest
from tests.mcp.test_stdio import raw_session
from tests.support import ERSTWHILE, contents, git, invoke, run, sqlite_only

pytestmark = pytest.mark.usefixtures("default_store")


def workspace_of(folder):
    return invoke("project", folder).stdout.strip()


def status(*options):
    return json.loads(invoke("status", "--json", *options).stdout)


def test_commands_in_a_repository_use_its_workspace_and_the_library_never_does(shop, monkeypatch):
    invoke("remember", "Glazes are in shed 4.")
    monkeypatch.chdir("docs")
    assert "shed 4" in invoke("recall", "glazes").stdout
    assert f"{workspace_of(shop)} (the project at {shop})" in invoke("status").stdout
    assert json.loads(invoke("keys", "create", "--json").stdout)["workspace"] == workspace_of(shop)
    with Memory() as memory:
        assert (memory.workspace, memory.list().episodes) == ("default", [])
    monkeypatch.chdir(shop.parent)
    assert "default (this folder is in no repository)" in invoke("status").stdout


def test_a_server_started_without_options_agrees_with_the_commands(shop):
    with raw_session([*ERSTWHILE, "mcp", "--tools", "maintenance"]) as call:
        assert call("memory_status")["workspace"] == workspace_of(shop)


@pytest.mark.parametrize("project", [".", "${workspaceFolder}"])
def test_a_server_started_in_the_root_folder_uses_the_named_project_or_else_the_default_workspace(
    shop, monkeypatch, project
):
    monkeypatch.chdir("/")
    named = {"CLAUDE_PROJECT_DIR": str(shop)} if project == "." else {}
    with raw_session([*ERSTWHILE, "mcp", "--tools", "maintenance", "--project", project], **named) as call:
        assert call("memory_status")["workspace"] == (workspace_of(shop) if named else "default")


@pytest.mark.parametrize("connecting", [["connect", "cursor"], ["init"]])
def test_with_a_named_store_commands_agree_with_the_library_until_connected(shop, address, connecting):
    invoke("remember", "Glazes are in shed 4.", "--store", address)
    with Memory(address) as memory:
        assert contents(memory.list().episodes) == ["Glazes are in shed 4."]
    assert "neither `init` nor `connect`" in status("--store", address)["workspace_reason"]
    invoke(*connecting, "--store", address)
    assert status("--store", address)["workspace"] == workspace_of(shop) != "default"
    assert status("--store", "another.db")["workspace"] == "default"
    assert "-w default" in invoke("recall", "glazes", "--store", address).stderr


def test_a_workspace_that_is_named_comes_before_the_projects(shop, monkeypatch):
    (user_config_path("erstwhile") / "config.yaml").write_text("{workspace: mine, embedder: {provider: none}}")
    assert status()["workspace"] == workspace_of(shop) == "mine"
    invoke("project", "--set", "chosen")
    assert status()["workspace"] == workspace_of(shop) == "chosen"
    monkeypatch.setenv("ERSTWHILE_WORKSPACE", "variable")
    assert (status()["workspace"], status("-w", "flag")["workspace"]) == ("variable", "flag")
    assert "workspace" in invoke("status", "-w", "", code=2).stderr


@sqlite_only
def test_a_servers_key_chooses_the_workspace_even_after_init(shop, server, monkeypatch):
    monkeypatch.setenv("ERSTWHILE_API_KEY", server.key())
    invoke("init", "--store", server.url)
    now = status("--store", server.url)
    assert (now["workspace"], now["episodes"]) == ("team", 2)


def test_an_empty_result_says_how_to_reach_the_default_workspace(shop):
    commands = [["list", "-t", "task"], ["recall", "zinc"], ["facts"], ["lessons"], ["tasks"], ["retrieve", "zinc"]]
    commands += [["runs", "list"], ["call", "memory_tasks"], ["forget", "--key", "k", "--confirm"]]
    assert "-w default" not in invoke("list").stderr
    with Memory() as memory:
        id = memory.remember("Zinc is in shed 4.")
    assert "-w default" in invoke("list").stderr and "-w default" in invoke("get", id, code=1).stderr
    invoke("remember", "The kiln is electric.")
    assert [command for command in commands if invoke(*command).stderr.count("-w default") != 1] == []
    assert invoke("list").stderr == invoke("tasks", "-w", "default").stderr == ""
    assert "shed 4" in invoke("recall", "zinc", "-w", "default").stdout


@pytest.fixture(params=["writable", "read-only"])
def any_repository(request, monkeypatch):
    if request.param == "read-only":
        # File modes don't bind the superuser, who may be running the tests.
        def touch(path, *_, **__):
            raise PermissionError(path)

        monkeypatch.setattr(Path, "touch", touch)


@pytest.mark.usefixtures("any_repository")
@pytest.mark.parametrize("newcomer", ["clone", "init", "folder"])
@pytest.mark.parametrize("moved_is_seen_first", [True, False])
def test_memory_follows_a_moved_repository_and_not_its_path(shop, tmp_path, newcomer, moved_is_seen_first):
    before = workspace_of(shop)
    moved = shop.rename(tmp_path / "store")
    assert not moved_is_seen_first or workspace_of(moved) == before
    shop.mkdir()
    if newcomer != "folder":
        git(shop, *(["clone", moved, "."] if newcomer == "clone" else ["init"]))
    assert workspace_of(shop) == workspace_of(shop) != before
    assert workspace_of(moved) == workspace_of(moved / "docs") == before


@pytest.mark.usefixtures("any_repository")
def test_a_repository_made_in_place_of_a_deleted_one_starts_afresh(shop):
    before = workspace_of(shop)
    shutil.rmtree(shop / ".git")
    git(shop, "init")
    first = workspace_of(shop)
    git(shop, "commit", "--allow-empty", "-m", "Begin")
    assert workspace_of(shop) == first != before


def test_a_move_to_another_disk_is_followed_and_a_copy_is_a_new_project(shop, tmp_path):
    before = workspace_of(shop)
    copy, moved = (shutil.copytree(shop, tmp_path / name / "shop") for name in ("copy", "disk"))
    of_the_copy = workspace_of(copy)
    shutil.rmtree(shop)
    assert workspace_of(copy) == of_the_copy != before == workspace_of(moved)


@pytest.mark.parametrize("chosen", [None, "team"])
def test_a_project_of_the_last_release_keeps_its_workspace_and_takes_it_along(shop, tmp_path, chosen):
    if chosen:
        (user_config_path("erstwhile") / "projects.json").write_text(json.dumps({str(shop): chosen}))
    expected = chosen or f"shop-{digest(str(shop))[:8]}"
    assert workspace_of(shop) == expected
    moved = shop.rename(tmp_path / "store")
    git(tmp_path, "init", "shop")
    assert workspace_of(shop) != expected == workspace_of(moved)


def test_a_folder_keeps_its_workspace_when_it_becomes_a_repository(tmp_path):
    (folder := tmp_path / "notes").mkdir()
    before = workspace_of(folder)
    git(folder, "init")
    assert workspace_of(folder) == before


def test_worktrees_share_a_project_and_a_submodule_is_its_own(shop, tmp_path):
    git(shop, "worktree", "add", tmp_path / "fix")
    git(tmp_path, "clone", shop, "library")
    git(shop, "-c", "protocol.file.allow=always", "submodule", "add", tmp_path / "library")
    assert workspace_of(tmp_path / "fix" / "docs") == workspace_of(shop)
    assert workspace_of(shop / "library") == f"library-{digest(str(shop / '.git/modules/library'))[:8]}"


@pytest.mark.parametrize("pointer", ["link", "gitdir", "worktree", "commondir"])
def test_an_archive_that_points_at_another_repository_does_not_get_its_workspace(shop, tmp_path, pointer):
    git(shop, "worktree", "add", tmp_path / "fix")
    (inner := tmp_path / "download" / "inner").mkdir(parents=True)
    (inner / "commondir").write_text(str(shop / ".git"))
    (inner / "gitdir").write_text("../.git")
    targets = {"gitdir": shop / ".git", "worktree": shop / ".git/worktrees/fix", "commondir": inner}
    dot_git = inner.with_name(".git")
    dot_git.symlink_to(shop / ".git") if pointer == "link" else dot_git.write_text(f"gitdir: {targets[pointer]}")
    assert workspace_of(inner).startswith("download-")
    assert workspace_of(shop) == f"shop-{digest(str(shop))[:8]}"


def test_processes_that_see_repositories_first_at_once_agree_and_leave_the_tree_clean(shop, tmp_path):
    git(tmp_path, "init", "blog")
    with ThreadPoolExecutor() as pool:
        names = list(pool.map(lambda folder: run("project", folder).stdout, [shop, tmp_path / "blog"] * 2))
    assert names[:2] == names[2:]
    assert len(json.loads((user_data_path("erstwhile") / "repositories.json").read_text())) == 2
    assert sorted(path.name for path in shop.iterdir()) == [".git", "docs"]
