import os

import pytest

from erstwhile.errors import InvalidError, NotFoundError, UnavailableError
from erstwhile.filesystem import git as patches
from erstwhile.filesystem.git import diff, status
from erstwhile.filesystem.permissions import PathPolicy
from tests.filesystem.trees import ODD_NAMES, commit, git, plant, state


def changes(policy):
    return [tuple(file.values()) for file in status(policy)["files"]]


def test_status_tells_staged_from_unstaged(policy, repository):
    commit(repository, {"a": "1\n", "b": "1\n"})
    assert status(policy) == {"branch": "main", "clean": True, "files": []}
    plant(repository, {"a": "2\n"})
    git(repository, "add", "a")
    plant(repository, {"a": "3\n", "new/c d": ""})
    (repository / "b").unlink()
    assert changes(policy) == [
        ("a", "modified", True),
        ("a", "modified", False),
        ("b", "deleted", False),
        ("new/c d", "untracked", False),
    ]
    assert "-1\n+3\n" in diff(policy)


def test_a_repository_with_no_commit_has_a_branch_and_a_diff(policy, repository):
    plant(repository, {"a": "1\n"})
    git(repository, "add", "a")
    assert status(policy)["branch"] == "main"
    assert "+1\n" in diff(policy)


def test_a_merge_conflict_on_a_detached_head_is_reported(policy, repository):
    commit(repository, {"a": "1\n"})
    commit(repository, {"a": "2\n"})
    git(repository, "checkout", "HEAD~")
    commit(repository, {"a": "3\n"})
    git(repository, "merge", "main", check=False)
    assert (status(policy)["branch"], changes(policy)) == (None, [("a", "conflicted", False)])
    assert "+<<<<<<<" in diff(policy)


def test_the_repository_is_not_modified_and_its_programs_do_not_run(policy, repository, tmp_path):
    commit(repository, {"a": "1\n", "b": "1\n", ".gitattributes": "* filter=x=y diff=x\n"})
    plant(repository, {".git/hooks/post-index-change": f"#!/bin/sh\ntouch {tmp_path}/ran\n", "a": "2\n"})
    program = repository / ".git/hooks/post-index-change"
    program.chmod(0o755)
    for key in ["core.fsmonitor", "core.pager", "diff.external", "diff.x.textconv", "filter.x=y.clean"]:
        git(repository, "config", key, str(program))
    git(repository, "config", "filter.x=y.required", "true")
    os.utime(repository / "b", (1, 1))
    before = state(repository)
    assert changes(policy) == [("a", "modified", False)]
    assert diff(policy).count("diff --git") == 1
    assert state(repository) == before
    assert not (tmp_path / "ran").exists()


def test_inherited_variables_are_ignored(policy, repository, outside, monkeypatch):
    commit(repository, {"a": "1\n"})
    for name in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"):
        monkeypatch.setenv(name, str(outside))
    assert status(policy)["clean"]


def test_a_subfolder_sees_only_itself(repository):
    commit(repository, {"app/a": "1\n", "app/.env": "1\n", "top": "1\n"})
    plant(repository, {"app/a": "2\n", "app/.env": "2\n", "top": "2\n"})
    policy = PathPolicy(repository / "app", unreadable=["/.env"])
    assert changes(policy) == [("a", "modified", False)]
    assert [line for line in diff(policy).splitlines() if line.startswith("diff")] == ["diff --git a/a b/a"]


def test_unreadable_files_are_hidden_whatever_their_names(repository):
    names = [f"{name}.key" for name in ODD_NAMES]
    commit(repository, dict.fromkeys([*names, "open"], "old\n"))
    commit(repository, dict.fromkeys(names, "private\n") | {"open": "diff --git a/x.key b/x.key\nnew\n"})
    patch = diff(PathPolicy(repository, unreadable=["*.key"]), "HEAD~1")
    assert "private" not in patch and "+new" in patch


def test_only_a_commit_is_a_ref(policy, repository):
    commit(repository, {"secrets/a": "1\n"})
    for ref in ["--output=x", "", "a\0"]:
        with pytest.raises(InvalidError):
            diff(policy, ref)
    for ref in ["nowhere", "HEAD:secrets", "^HEAD", "HEAD..HEAD"]:
        with pytest.raises(NotFoundError):
            diff(policy, ref)


def test_a_long_diff_says_that_it_is_cut(policy, repository, monkeypatch):
    monkeypatch.setattr(patches, "MAX_PATCH_LENGTH", 200)
    commit(repository, {"a": ""})
    plant(repository, {"a": "line\n" * 100})
    assert diff(policy).splitlines()[-1].startswith("[The diff is cut here")


def test_no_repository_no_git_and_an_old_git_are_told_apart(policy, outside, monkeypatch):
    with pytest.raises(NotFoundError, match="git init"):
        status(policy)
    monkeypatch.setenv("PATH", str(outside))
    with pytest.raises(UnavailableError, match="not installed"):
        diff(policy)
    plant(outside, {"git": "#!/bin/sh\necho git version 2.25.1\n"})
    (outside / "git").chmod(0o755)
    with pytest.raises(UnavailableError, match="or newer"):
        diff(policy)
