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
def shadow(policy):
    return Checkpointer(policy, "run")


def checkpoint_then_call(shadow):
    """Makes a checkpoint and begins a tool call, so that what the test changes next is the run's own work."""
    id = shadow.checkpoint()
    shadow.begin_call(ToolCall(shadow.runs))
    return id


def test_a_restore_brings_back_the_tree_and_can_be_undone(shadow, root):
    plant(root, {"changed": "1", "gone/a": "1", "same": "1"})
    (root / "empty").mkdir()
    first, id = state(root), checkpoint_then_call(shadow)
    shutil.rmtree(root / "gone")
    (root / "empty").rmdir()
    plant(root, {"changed": "2", "new/deep/a": "2"})
    second = state(root)
    outcome = shadow.restore(id)
    replaced = outcome.pop("replaced")
    assert outcome == {
        "restored": ["changed", "gone/a"],
        "removed": ["new/deep/a"],
        "skipped": [],
        "conflicts": [],
        "inferred": ["changed", "gone/a", "new/deep/a"],
    }
    assert state(root) == first
    shadow.restore(replaced)
    assert state(root) == second


def test_bytes_modes_links_and_names_round_trip_whatever_git_is_told(shadow, root, home):
    plant(home, {".gitconfig": "[core]\nautocrlf = true\n[commit]\ngpgsign = true\n[diff]\nnoprefix = true\n"})
    plant(root, {name: name for name in ODD_NAMES} | {os.fsdecode(b"caf\xe9"): "x", "binary": bytes(range(256))})
    plant(root, {".gitattributes": "* text eol=crlf ident\n", "d/run": "$Id$\r\n\n", "d/private": ""})
    (root / "d/run").chmod(0o755)
    (root / "d/private").chmod(0o600)
    (root / "link").symlink_to("../nowhere")
    before, id = state(root), checkpoint_then_call(shadow)
    shutil.rmtree(root / "d")
    for path in root.iterdir():
        if path.name != ".erstwhile":
            path.unlink()
    shadow.restore(id)
    assert state(root) == before


def test_files_folders_and_links_can_change_places(shadow, root, outside):
    plant(root, {"file": "1", "folder/a": "1", "linked/a.txt": "1", "plain": "1"})
    before, id = state(root.parent), checkpoint_then_call(shadow)
    for name in ("folder", "linked"):
        shutil.rmtree(root / name)
    for name in ("file", "plain"):
        (root / name).unlink()
    plant(root, {"file/a/b": "2", "folder": "2"})
    (root / "linked").symlink_to(outside)
    (root / "plain").symlink_to(outside / "a.txt")
    assert shadow.restore(id)["skipped"] == []
    assert state(root.parent) == before


def test_nothing_is_restored_through_a_link_that_must_stay(root, outside):
    shadow = Checkpointer(PathPolicy(root, ["/d", "!/d/"]), "run")
    plant(root, {"d/a.txt": "1", "d/e/b": "1"})
    before, id = state(outside), checkpoint_then_call(shadow)
    shutil.rmtree(root / "d")
    (root / "d").symlink_to(outside)
    assert shadow.restore(id)["skipped"] == ["d", "d/a.txt", "d/e/b"]
    assert state(outside) == before


def test_what_is_ignored_then_or_now_is_not_touched(shadow, root):
    plant(root, {".gitignore": "*.then\n", "a.then": "1", "a.now": "1", "cache/.gitignore": "*", "swap": "1"})
    id = checkpoint_then_call(shadow)
    (root / "swap").unlink()
    (root / "cache/.gitignore").unlink()
    ignored = dict.fromkeys(["a.then", "b.then", "a.now", "b.now", "cache/a", "swap/c.now"], "2")
    plant(root, ignored | {".gitignore": "*.now\n"})
    outcome = shadow.restore(id)
    assert (outcome["restored"], outcome["removed"]) == ([".gitignore"], [])
    assert {name: (root / name).read_text() for name in ignored} == ignored


def test_protected_unreadable_and_left_out_files_are_not_touched(policy, root):
    shadow = Checkpointer(policy, "run", excluded=[root / "m.db", root.parent / "elsewhere.db"])
    plant(root, dict.fromkeys(["uv.lock", ".env", "m.db"], "1"))
    id = checkpoint_then_call(shadow)
    plant(root, dict.fromkeys(["uv.lock", ".env", "m.db", "m.db-wal", "deploy/a", "secrets/a"], "2"))
    before = state(root)
    assert shadow.diff(id).count("diff --git") == 2
    assert shadow.restore(id)["skipped"] == ["deploy/a", "uv.lock"]
    assert state(root) == before
    for call, path in [(shadow.restore, "uv.lock"), (shadow.restore, "../x"), (shadow.read_file, ".env")]:
        with pytest.raises(Denial):
            call(id, path)


def test_what_a_checkpoint_passed_over_is_not_taken_for_new(shadow, root, monkeypatch):
    monkeypatch.setattr(snapshots, "MAX_FILE_BYTES", 5)
    plant(root, {".env": "1", "secrets/a": "1", "large": "123456"})
    os.mkfifo(root / "fifo")
    id = checkpoint_then_call(shadow)
    plant(root, {"large": "1"})
    assert Checkpointer(PathPolicy(root), "other").restore(id)["skipped"] == ["large", "secrets/a"]


def test_repositories_keep_their_git_folders_and_get_their_files_back(shadow, repository):
    commit(repository, {"a": "1"})
    id = checkpoint_then_call(shadow)
    assert git(repository, "status", "--porcelain") == ""
    git(repository, "init", "inner")
    commit(repository / "inner", {"b": "1"})
    later = shadow.checkpoint()
    commit(repository / "inner", {"b": "2"})
    before = state(repository / ".git"), state(repository / "inner/.git")
    assert shadow.restore(later)["restored"] == shadow.restore(id)["removed"] == ["inner/b"]
    assert (state(repository / ".git"), state(repository / "inner/.git")) == before


def test_one_file_or_folder_is_restored_alone(shadow, root):
    plant(root, dict.fromkeys(["a", "ab", "d/a"], "1"))
    id = checkpoint_then_call(shadow)
    plant(root, dict.fromkeys(["a", "ab", "d/a", "d/new", "new"], "2"))
    assert shadow.restore(id, "a")["restored"] == ["a"]
    assert shadow.restore(id, "./d/")["removed"] == ["d/new"]
    assert shadow.restore(id, "new")["removed"] == ["new"]
    assert (root / "ab").read_text() == "2"
    with pytest.raises(NotFoundError):
        shadow.restore(id, "typo")


def test_checkpoints_are_listed_compared_and_read(shadow, root):
    assert shadow.checkpoints() == []
    empty = shadow.checkpoint()
    plant(root, {"a": "one\n"})
    first = shadow.checkpoint("é\n\n--first")
    plant(root, {"a": "two\n"})
    assert "+one\n" in shadow.diff(empty, first)
    assert "-one\n+two\n" in shadow.diff(first)
    assert shadow.read_file(first, "a") == "one\n"
    assert [(c["id"], c["label"]) for c in shadow.checkpoints()] == [(first, "é\n\n--first"), (empty, None)]
    with pytest.raises(NotFoundError):
        shadow.read_file(empty, "a")


@pytest.mark.parametrize("id", ["0" * 40, "HEAD", "--all", "", None])
def test_an_unknown_id_is_not_found(shadow, id):
    for _ in ("before the first checkpoint", "after it"):
        for call in (shadow.restore, shadow.diff):
            with pytest.raises(NotFoundError):
                call(id)
        shadow.checkpoint()


def test_an_edit_that_keeps_size_and_time_is_seen(shadow, root):
    plant(root, {"a": "1"})
    was = (root / "a").stat()
    shadow.checkpoint()
    plant(root, {"a": "2"})
    os.utime(root / "a", ns=(was.st_atime_ns, was.st_mtime_ns))
    assert shadow.read_file(shadow.checkpoint(), "a") == "2"


def test_checkpoints_go_on_after_a_crash_or_a_clean(shadow, root, monkeypatch):
    monkeypatch.setattr(snapshots, "SETTLED_NS", -(10**12))
    plant(root, {"a": "1"})
    shadow.checkpoint()
    plant(root, {".erstwhile/shadow-git/refs/heads/checkpoints.lock": ""})
    shadow.checkpoint()
    shutil.rmtree(root / ".erstwhile")
    assert shadow.read_file(shadow.checkpoint(), "a") == "1"


def test_concurrent_checkpoints_are_all_kept(policy, shadow):
    with ThreadPoolExecutor(4) as pool:
        ids = list(pool.map(lambda _: Checkpointer(policy, "run").checkpoint(), range(8)))
    assert sorted(c["id"] for c in shadow.checkpoints()) == sorted(set(ids)) == sorted(ids)


def test_cached_listings_follow_new_files_and_new_ignore_rules(shadow, root, monkeypatch):
    monkeypatch.setattr(snapshots, "SETTLED_NS", 0)
    plant(root, {".gitignore": "", "d/e/a.log": "1", "d/e/b.tmp": "1", "d/e/c": "1"})

    def kept():
        time.sleep(0.02)  # one tick of the file system's clock
        return sorted(name for name in camera.scan().entries if name.startswith("d/e/"))

    camera = snapshots.Scanner(PathPolicy(root), lambda name: False)
    assert kept() == kept() == ["d/e/a.log", "d/e/b.tmp", "d/e/c"]
    plant(root, {".gitignore": "*.log"})
    assert kept() == ["d/e/b.tmp", "d/e/c"]
    plant(root, {"d/.gitignore": "*.tmp"})
    assert kept() == ["d/e/c"]
    plant(root, {"d/e/f": "1", "d/.gitignore": ""})
    assert kept() == ["d/e/b.tmp", "d/e/c", "d/e/f"]
