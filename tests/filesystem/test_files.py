import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from erstwhile.errors import ConflictError, InvalidError, NotFoundError, TooLargeError, UnavailableError
from erstwhile.filesystem.files import Files
from erstwhile.filesystem.permissions import Denial, PathPolicy
from tests.filesystem.trees import git, plant, state


@pytest.fixture
def files(policy):
    return Files(policy, 1000)


def rule(call, *arguments):
    with pytest.raises(Denial) as raised:
        call(*arguments)
    assert raised.value.reply() == {"status": "denied", "reason": raised.value.reason, "rule": raised.value.rule}
    return raised.value.rule


@pytest.mark.parametrize("path", ["../outside/a.txt", "x/../../y", "out/a.txt", "out/new/b", "file", "dangling", None])
def test_nothing_outside_is_read_or_written(files, root, outside, path):
    (root / "out").symlink_to(outside)
    (root / "file").symlink_to(outside / "a.txt")
    (root / "dangling").symlink_to(outside / "missing")
    path, before = path or str(outside / "a.txt"), state(root.parent)
    assert rule(files.read, path) == rule(files.write, path, "x") == "outside_workspace"
    assert state(root.parent) == before


@pytest.mark.parametrize(
    "path", ["uv.lock", "UV.LOCK", "Deploy/a/b", "x/../uv.lock", ".git/config", "a/.GIT", ".erstwhile/x", "alias"]
)
def test_protected_paths_are_not_written(files, root, path):
    plant(root, {"uv.lock": "kept"})
    (root / "alias").symlink_to("uv.lock")
    assert rule(files.write, path, "x") == "protected_path"
    assert files.read("uv.lock") == "kept"


def test_a_protected_name_is_denied_wherever_it_links_to(files, root):
    (root / "a.lock").symlink_to("free")
    assert rule(files.write, "a.lock", "x") == "protected_path"


@pytest.mark.parametrize("path", [".env", ".ENV", "secrets/missing", "alias"])
def test_unreadable_paths_are_neither_read_nor_written(files, root, path):
    plant(root, {".env": "x"})
    (root / "alias").symlink_to(".env")
    assert rule(files.read, path) == rule(files.write, path, "x") == "protected_path"


@pytest.mark.parametrize("path", ["", "a\0b", "\ud800", "fifo", "folder", ".", "loop", "x" * 300, 5])
def test_what_is_no_file_is_invalid(files, root, path):
    os.mkfifo(root / "fifo")
    (root / "folder").mkdir()
    (root / "loop").symlink_to("loop")
    with pytest.raises(InvalidError):
        files.read(path)
    with pytest.raises(InvalidError):
        files.write(path, "x")


def test_a_loop_of_links_cannot_lead_outside(files, root, outside):
    (root / "loop").symlink_to("loop")
    (root / "out").symlink_to(outside)
    # Some Pythons stop resolving at the loop, and others go on to the link that leads out.
    with pytest.raises((InvalidError, Denial), match=r"a loop of links|outside the workspace"):
        files.read("loop/../out/a.txt")
    with pytest.raises((InvalidError, Denial), match=r"a loop of links|outside the workspace"):
        files.write("loop/../out/a.txt", "x")


def test_a_malformed_pattern_is_rejected(root):
    with pytest.raises(InvalidError, match="not a pattern"):
        PathPolicy(root, ["a\\"])


def test_absolute_paths_work_under_a_root_that_is_a_link(root, tmp_path):
    (tmp_path / "alias").symlink_to(root)
    files = Files(PathPolicy(tmp_path / "alias"), 100)
    assert files.write(str(tmp_path / "alias/a/b.txt"), "é") == {"status": "ok", "path": "a/b.txt", "bytes": 2}
    assert files.read(str(root / "a/b.txt")) == "é"


def test_missing_binary_and_large_files_have_their_own_errors(files, root):
    plant(root, {"binary": bytes(range(256)), "large": "x" * 1001})
    for path, error in [("no", NotFoundError), ("binary", InvalidError), ("large", TooLargeError)]:
        with pytest.raises(error, match=path):
            files.read(path)
    for path, content, error in [
        ("a", "é" * 501, TooLargeError),
        ("a", "\ud800", InvalidError),
        ("large/a", "", InvalidError),
    ]:
        with pytest.raises(error):
            files.write(path, content)


@pytest.mark.parametrize(
    ("mark", "codec"),
    [("", c) for c in ("utf-8", "cp1252", "utf-16-le")]
    + [("\ufeff", c) for c in ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")],
)
def test_encoding_and_line_ends_survive_an_edit(files, root, mark, codec):
    plant(root, {"a": f"{mark}café\r\nline\n".encode(codec)})
    assert files.read("a") == "café\r\nline\n"
    files.write("a", "thé\r\n")
    assert (root / "a").read_bytes() == f"{mark}thé\r\n".encode(codec)


def test_a_legacy_encoding_round_trips_and_gives_way_to_text_that_it_lacks(files, root):
    text = "Собрание перенесли на пятницу."
    plant(root, {"a": text.encode("cp1251")})
    assert files.read("a") == text
    files.write("a", text * 2)
    assert (root / "a").read_bytes() == text.encode("cp1251") * 2
    files.write("a", "日本")
    assert (root / "a").read_bytes() == "日本".encode()


@pytest.mark.parametrize("data", ["é, then 日".encode()[:-1], "ab".encode("utf-16")[:-1], b"x\x81\x8d\xe9"])
def test_an_edit_that_would_lose_bytes_is_refused(files, root, data):
    plant(root, {"a": data})
    with pytest.raises(InvalidError, match="would be lost"):
        files.write("a", files.read("a") + "more")
    assert (root / "a").read_bytes() == data


def test_a_write_keeps_the_mode_and_the_link(files, root):
    plant(root, {"run": "old"})
    (root / "run").chmod(0o750)
    (root / "link").symlink_to("run")
    files.write("link", "new")
    assert (root / "link").is_symlink()
    assert state(root)["run"] == (0o100750, b"new")


def test_a_failed_write_leaves_the_old_file_and_no_draft(files, root, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    files.write("a", "old")
    before = state(root)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(UnavailableError, match="No space"):
        files.write("a", "new")
    assert state(root) == before


def test_a_write_on_a_stale_read_conflicts_until_the_file_is_read_again(files, root):
    plant(root, {"a": "one"})
    (root / "link").symlink_to("a")
    files.read("a")
    plant(root, {"a": "two"})
    for path in ("a", "./a", "link"):
        with pytest.raises(ConflictError, match="changed"):
            files.write(path, "mine")
    assert files.read("a") == "two"
    files.write("a", "mine")
    files.write("a", "mine again")


def test_deletion_and_creation_by_others_conflict_too(files, root):
    files.write("a", "one")
    (root / "a").unlink()
    with pytest.raises(ConflictError, match="deleted"):
        files.write("a", "two")
    with pytest.raises(NotFoundError):
        files.read("a")
    plant(root, {"a": "theirs"})
    with pytest.raises(ConflictError, match="created"):
        files.write("a", "two")
    files.forget_reads(["a"])
    files.write("a", "two")


def test_writing_keeps_the_users_status_clean(files, repository):
    files.write("a", "x")
    assert git(repository, "status", "--porcelain") == "?? a\n"


def test_the_state_folder_is_not_followed_outside(files, root, outside):
    (root / ".erstwhile").symlink_to(outside)
    with pytest.raises(InvalidError, match="link"):
        files.write("a", "x")
    assert list(state(outside)) == ["a.txt"]


COUNTING = """
import sys
from erstwhile.errors import ConflictError
from erstwhile.filesystem.permissions import PathPolicy
from erstwhile.filesystem.files import Files

files, done = Files(PathPolicy(sys.argv[1]), 100), 0
print(flush=True)
while done < 25:
    try:
        files.write("count", str(int(files.read("count")) + 1))
        done += 1
    except ConflictError:
        pass
"""


def test_no_update_is_lost_among_threads_and_processes(policy, root):
    def count(_):
        files, done = Files(policy, 100), 0
        while done < 25:
            try:
                files.write("count", str(int(files.read("count")) + 1))
                done += 1
            except ConflictError:
                pass

    plant(root, {"count": "0"})
    with subprocess.Popen([sys.executable, "-c", COUNTING, root], stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(count, range(3)))
    assert (root / "count").read_text() == "100"
