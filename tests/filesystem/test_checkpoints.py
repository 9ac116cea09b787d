import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from erstwhile.errors import NotFoundError
from erstwhile.filesystem import snapshots
from erstwhile.filesystem.change_log import ToolCall
from erstwhile.filesystem.checkpoints import Checkpointer
from erstwhile.filesystem.permissions import Denial, PathPolicy
from tests.filesystem.trees import ODD_NAMES, commit, git, plant, state


@pytest.fixture
def checkpointer(policy):
    return Checkpointer(policy, "run")


def checkpoint_then_call(checkpointer):
    """Makes a checkpoint and begins a tool call, so that what the test changes next is the run's own work."""
    id = checkpointer.checkpoint()
    checkpointer.begin_call(ToolCall(checkpointer.runs))
    return id


def test_a_restore_brings_back_the_tree_and_can_be_undone(checkpointer, root):
    plant(root, {"changed": "1", "gone/a": "1", "same": "1"})
    (root / "empty").mkdir()
    first, id = state(root), checkpoint_then_call(checkpointer)
    shutil.rmtree(root / "gone")
    (root / "empty").rmdir()
    plant(root, {"changed": "2", "new/deep/a": "2"})
    second = state(root)
    outcome = checkpointer.restore(id)
    replaced = outcome.pop("replaced")
    assert outcome == {
        "restored": ["changed", "gone/a"],
        "removed": ["new/deep/a"],
        "skipped": [],
        "conflicts": [],
        "inferred": ["changed", "gone/a", "new/deep/a"],
    }
    assert state(root) == first
    checkpointer.restore(replaced)
    assert state(root) == second


def test_bytes_modes_links_and_names_round_trip_whatever_git_is_told(checkpointer, root, home):
    plant(home, {".gitconfig": "[core]\nautocrlf = true\n[commit]\ngpgsign = true\n[diff]\nnoprefix = true\n"})
    plant(root, {name: name for name in ODD_NAMES} | {os.fsdecode(b"caf\xe9"): "x", "binary": bytes(range(256))})
    plant(root, {".gitattributes": "* text eol=crlf ident\n", "d/run": "$Id$\r\n\n", "d/private": ""})
    (root / "d/run").chmod(0o755)
    (root / "d/private").chmod(0o600)
    (root / "link").symlink_to("../nowhere")
    before, id = state(root), checkpoint_then_call(checkpointer)
    shutil.rmtree(root / "d")
    for path in root.iterdir():
        if path.name != ".erstwhile":
            path.unlink()
    checkpointer.restore(id)
    assert state(root) == before


def test_files_folders_and_links_can_change_places(checkpointer, root, outside):
    plant(root, {"file": "1", "folder/a": "1", "linked/a.txt": "1", "plain": "1"})
    before, id = state(root.parent), checkpoint_then_call(checkpointer)
    for name in ("folder", "linked"):
        shutil.rmtree(root / name)
    for name in ("file", "plain"):
        (root / name).unlink()
    plant(root, {"file/a/b": "2", "folder": "2"})
    (root / "linked").symlink_to(outside)
    (root / "plain").symlink_to(outside / "a.txt")
    assert checkpointer.restore(id)["skipped"] == []
    assert state(root.parent) == before


def test_nothing_is_restored_through_a_link_that_must_stay(root, outside):
    checkpointer = Checkpointer(PathPolicy(root, ["/d", "!/d/"]), "run")
    plant(root, {"d/a.txt": "1", "d/e/b": "1"})
    before, id = state(outside), checkpoint_then_call(checkpointer)
    shutil.rmtree(root / "d")
    (root / "d").symlink_to(outside)
    assert checkpointer.restore(id)["skipped"] == ["d", "d/a.txt", "d/e/b"]
    assert state(outside) == before


def test_what_is_ignored_then_or_now_is_not_touched(checkpointer, root):
    plant(root, {".gitignore": "*.then\n", "a.then": "1", "a.now": "1", "cache/.gitignore": "*", "swap": "1"})
    id = checkpoint_then_call(checkpointer)
    (root / "swap").unlink()
    (root / "cache/.gitignore").unlink()
    ignored = dict.fromkeys(["a.then", "b.then", "a.now", "b.now", "cache/a", "swap/c.now"], "2")
    plant(root, ignored | {".gitignore": "*.now\n"})
    outcome = checkpointer.restore(id)
    assert (outcome["restored"], outcome["removed"]) == ([".gitignore"], [])
    assert {name: (root / name).read_text() for name in ignored} == ignored


def test_protected_unreadable_and_left_out_files_are_not_touched(policy, root):
    checkpointer = Checkpointer(policy, "run", excluded=[root / "m.db", root.parent / "elsewhere.db"])
    plant(root, dict.fromkeys(["uv.lock", ".env", "m.db"], "1"))
    id = checkpoint_then_call(checkpointer)
    plant(root, dict.fromkeys(["uv.lock", ".env", "m.db", "m.db-wal", "deploy/a", "secrets/a"], "2"))
    before = state(root)
    assert checkpointer.diff(id).count("diff --git") == 2
    assert checkpointer.restore(id)["skipped"] == ["deploy/a", "uv.lock"]
    assert state(root) == before
    for call, path in [
        (checkpointer.restore, "uv.lock"),
        (checkpointer.restore, "../x"),
        (checkpointer.read_file, ".env"),
    ]:
        with pytest.raises(Denial):
            call(id, path)


def test_a_file_that_a_checkpoint_skipped_is_not_treated_as_new(checkpointer, root, monkeypatch):
    monkeypatch.setattr(snapshots, "MAX_FILE_BYTES", 5)
    plant(root, {".env": "1", "secrets/a": "1", "large": "123456"})
    os.mkfifo(root / "fifo")
    id = checkpoint_then_call(checkpointer)
    plant(root, {"large": "1"})
    assert Checkpointer(PathPolicy(root), "other").restore(id)["skipped"] == ["large", "secrets/a"]


def test_repositories_keep_their_git_folders_and_get_their_files_back(checkpointer, repository):
    commit(repository, {"a": "1"})
    id = checkpoint_then_call(checkpointer)
    assert git(repository, "status", "--porcelain") == ""
    git(repository, "init", "inner")
    commit(repository / "inner", {"b": "1"})
    later = checkpointer.checkpoint()
    commit(repository / "inner", {"b": "2"})
    before = state(repository / ".git"), state(repository / "inner/.git")
    assert checkpointer.restore(later)["restored"] == checkpointer.restore(id)["removed"] == ["inner/b"]
    assert (state(repository / ".git"), state(repository / "inner/.git")) == before


def test_one_file_or_folder_is_restored_alone(checkpointer, root):
    plant(root, dict.fromkeys(["a", "ab", "d/a"], "1"))
    id = checkpoint_then_call(checkpointer)
    plant(root, dict.fromkeys(["a", "ab", "d/a", "d/new", "new"], "2"))
    assert checkpointer.restore(id, "a")["restored"] == ["a"]
    assert checkpointer.restore(id, "./d/")["removed"] == ["d/new"]
    assert checkpointer.restore(id, "new")["removed"] == ["new"]
    assert (root / "ab").read_text() == "2"
    with pytest.raises(NotFoundError):
        checkpointer.restore(id, "typo")


def test_checkpoints_are_listed_compared_and_read(checkpointer, root):
    assert checkpointer.checkpoints() == []
    empty = checkpointer.checkpoint()
    plant(root, {"a": "one\n"})
    first = checkpointer.checkpoint("é\n\n--first")
    plant(root, {"a": "two\n"})
    assert "+one\n" in checkpointer.diff(empty, first)
    assert "-one\n+two\n" in checkpointer.diff(first)
    assert checkpointer.read_file(first, "a") == "one\n"
    assert [(checkpoint["id"], checkpoint["label"]) for checkpoint in checkpointer.checkpoints()] == [
        (first, "é\n\n--first"),
        (empty, None),
    ]
    with pytest.raises(NotFoundError):
        checkpointer.read_file(empty, "a")


@pytest.mark.parametrize("id", ["0" * 40, "HEAD", "--all", "", None])
def test_an_unknown_id_is_not_found(checkpointer, id):
    for _ in ("before the first checkpoint", "after it"):
        for call in (checkpointer.restore, checkpointer.diff):
            with pytest.raises(NotFoundError):
                call(id)
        checkpointer.checkpoint()


def test_an_edit_that_keeps_size_and_time_is_seen(checkpointer, root):
    plant(root, {"a": "1"})
    was = (root / "a").stat()
    checkpointer.checkpoint()
    plant(root, {"a": "2"})
    os.utime(root / "a", ns=(was.st_atime_ns, was.st_mtime_ns))
    assert checkpointer.read_file(checkpointer.checkpoint(), "a") == "2"


def test_checkpoints_go_on_after_a_crash_or_a_clean(checkpointer, root, monkeypatch):
    monkeypatch.setattr(snapshots, "SETTLED_NS", -(10**12))
    plant(root, {"a": "1"})
    checkpointer.checkpoint()
    plant(root, {".erstwhile/shadow-git/refs/heads/checkpoints.lock": ""})
    checkpointer.checkpoint()
    shutil.rmtree(root / ".erstwhile")
    assert checkpointer.read_file(checkpointer.checkpoint(), "a") == "1"


def test_concurrent_checkpoints_are_all_kept(policy, checkpointer):
    with ThreadPoolExecutor(4) as pool:
        ids = list(pool.map(lambda _: Checkpointer(policy, "run").checkpoint(), range(8)))
    assert sorted(checkpoint["id"] for checkpoint in checkpointer.checkpoints()) == sorted(set(ids)) == sorted(ids)


def test_cached_listings_follow_new_files_and_new_ignore_rules(checkpointer, root, monkeypatch):
    monkeypatch.setattr(snapshots, "SETTLED_NS", 0)
    plant(root, {".gitignore": "", "d/e/a.log": "1", "d/e/b.tmp": "1", "d/e/c": "1"})

    def saved_names():
        time.sleep(0.02)  # one tick of the file system's clock
        return sorted(name for name in camera.scan().entries if name.startswith("d/e/"))

    camera = snapshots.Scanner(PathPolicy(root), lambda name: False)
    assert saved_names() == saved_names() == ["d/e/a.log", "d/e/b.tmp", "d/e/c"]
    plant(root, {".gitignore": "*.log"})
    assert saved_names() == ["d/e/b.tmp", "d/e/c"]
    plant(root, {"d/.gitignore": "*.tmp"})
    assert saved_names() == ["d/e/c"]
    plant(root, {"d/e/f": "1", "d/.gitignore": ""})
    assert saved_names() == ["d/e/b.tmp", "d/e/c", "d/e/f"]
