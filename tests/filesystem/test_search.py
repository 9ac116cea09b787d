import json
import os
import random

import pytest

from erstwhile.errors import InvalidError
from erstwhile.filesystem import search as search_module
from erstwhile.filesystem.permissions import PathPolicy
from erstwhile.filesystem.search import list_files, search
from tests.filesystem.trees import commit, git, plant

RULES = [
    "*",
    "*/",
    "*.py",
    "a",
    "a/",
    "/a",
    "a/*",
    "a/**",
    "**/b",
    "a/**/x.py",
    "b/x.py",
    "**",
    "a/**/",
    "[ab]",
    "?.py",
]
RULES += ["y  ", "y\\ ", "#y", "\\#y", "[", "y\\", "*/*", "/*", "**/a/**", ""]


def test_the_listing_agrees_with_git(repository):
    folders = ["", "a/", "b/", "a/a/", "a/b/", "b/a/b/", "new\nline/"]
    plant(repository, {folder + name: "" for folder in folders for name in ("x.py", "y", "y ", "#y")})
    chance = random.Random(1)
    for _ in range(100):
        rules = {
            name: "\r\n".join(chance.choice(["", "!"]) + rule for rule in chance.sample(RULES, 3))
            for name in (".gitignore", "a/.gitignore", ".git/info/exclude")
        }
        plant(repository, rules)
        expected = git(repository, "ls-files", "-oz", "--exclude-standard").split("\0")[:-1]
        assert sorted(list_files(PathPolicy(repository))) == sorted(expected), rules


def test_the_listing_needs_no_git_and_follows_no_link(policy, root, outside, monkeypatch):
    monkeypatch.setenv("PATH", "")
    plant(root, {".gitignore": "\ufeff*.log\n", "a.log": "", "b/c": "", ".env": "", "secrets/a": "", "b/.git/x": ""})
    (root / "out").symlink_to(outside)
    (root / "file").symlink_to(outside / "a.txt")
    os.mkfifo(root / "b/.gitignore")
    assert list(list_files(policy)) == [".gitignore", "b/c"]


def test_rules_above_the_root_apply_unless_they_ignore_the_root(repository):
    plant(repository, {".gitignore": "*.log\n/scratch\n", "app/a.log": "", "app/b": "", "scratch/a.log": ""})
    assert list(list_files(PathPolicy(repository / "app"))) == ["b"]
    assert list(list_files(PathPolicy(repository / "scratch"))) == ["a.log"]


def test_a_linked_worktree_shares_its_repositorys_exclusions(repository, tmp_path):
    commit(repository, {"a": "", ".git/info/exclude": "local\n"})
    git(repository, "worktree", "add", str(tmp_path / "tree"))
    plant(tmp_path / "tree", {"local": ""})
    assert list(list_files(PathPolicy(tmp_path / "tree"))) == ["a"]


def places(policy, query, **options):
    return [f"{match['path']}:{match['line']}" for match in search(policy, query, **options)["matches"]]


def test_search_is_literal_with_smart_case(policy, root):
    plant(root, {"a": "f(x)\r\nF(X)\r\nfx\r\n"})
    assert search(policy, "F(") == {"matches": [{"path": "a", "line": 2, "text": "F(X)"}], "truncated": False}
    assert places(policy, "f(") == ["a:1", "a:2"]
    assert places(policy, r"^f\Wx\S$", regex=True) == ["a:1", "a:2"]
    assert places(policy, r"\Afx(?!\s)", regex=True) == ["a:3"]


def test_search_reads_any_text_and_nothing_else(policy, root):
    plant(root, {"wide": "key".encode("utf-16"), "binary": b"key" + bytes(range(256)), ".env": "key"})
    assert places(policy, "key") == ["wide:1"]


def test_a_name_that_is_not_utf8_can_be_sent(policy, root):
    plant(root, {os.fsdecode(b"caf\xe9"): "key"})
    assert b"caf" in json.dumps(search(policy, "key"), ensure_ascii=False).encode()


def test_glob_and_limit_narrow_a_search(policy, root):
    plant(root, dict.fromkeys(["a.py", "src/b.ts", "src/c/d.py"], "key"))
    assert places(policy, "key", glob="*.py") == ["a.py:1", "src/c/d.py:1"]
    assert (
        places(policy, "key", glob="src/**/*.{py,ts}")
        == places(policy, "key", glob="src")
        == ["src/b.ts:1", "src/c/d.py:1"]
    )
    assert places(policy, "key", glob="!*.py") == ["src/b.ts:1"]
    assert [search(policy, "key", limit=limit)["truncated"] for limit in (2, 3)] == [True, False]


def test_a_long_line_is_cut_around_the_match(policy, root):
    plant(root, {"a": "x" * 9000 + "key" + "x" * 9000})
    text = search(policy, "key")["matches"][0]["text"]
    assert "key" in text and len(text) < 500


@pytest.mark.parametrize("query", ["", "(", "a\nb", "(a{1000}){1000}", "(a|aa)+$"])
def test_a_bad_or_runaway_pattern_is_invalid(policy, root, monkeypatch, query):
    monkeypatch.setattr(search_module, "LINE_TIMEOUT", 0.05)
    plant(root, {"a": "a" * 80 + "!"})
    with pytest.raises(InvalidError):
        search(policy, query, regex=True)
