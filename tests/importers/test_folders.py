import json
import os
import shutil
from pathlib import Path

import pytest

from erstwhile import InvalidError
from tests.importers.files import current, repository, write, zipped
from tests.support import git, run, sqlite_only

KEY = "-----BEGIN OPENSSH PRIVATE KEY-----\n" + f"{'b3BlbnNzaC1rZXkt' * 4}\n" * 3
KEY += "-----END OPENSSH PRIVATE KEY-----\n"


def notes(*paths):
    for path in paths:
        write(path, f"Notes in {path}.")


def stored(memory):
    return {Path(episode.key.removeprefix("file:")).name for episode in current(memory)}


def test_ignored_files_are_left_out_and_counted(memory):
    repository("shop", {".gitignore": "private/\nbuild/\n"})
    notes("shop/README.md", "shop/private/pay.md", "shop/build/a.md", "shop/build/deep/b.md")
    report = memory.import_path("shop", format="text")
    assert (stored(memory), report.ignored) == ({"README.md"}, 2)
    assert [(Path(skip.place).name, skip.malformed) for skip in report.skipped] == [
        ("build", False),
        ("private", False),
    ]


@sqlite_only
@pytest.mark.parametrize("has_git", [True, False])
def test_every_source_of_rules_applies_to_a_subfolder(keywords_only, tmp_path, monkeypatch, has_git):
    repository("shop")
    write("shop/.gitignore", "*.draft.md\n/docs/old/\n", "utf-8-sig", "\r\n")
    write("shop/docs/new/.gitignore", "!kept.draft.md\nnested.md\n")
    write("shop/.git/info/exclude", "local.md\n")
    write("settings/git/ignore", "global.md\n")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "settings"))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    names = ["a.draft.md", "old/b.md", "local.md", "new/global.md", "new/nested.md", "new/kept.draft.md", "guide.md"]
    notes(*(f"shop/docs/{name}" for name in names))
    if not has_git:
        monkeypatch.setenv("PATH", "")
    assert keywords_only.import_path("shop/docs").ignored == 5
    assert stored(keywords_only) == {"kept.draft.md", "guide.md"}


@sqlite_only
def test_a_tracked_file_is_not_ignored(keywords_only):
    repository("shop", {"build/tracked.md": "Tracked."})
    write("shop/.gitignore", "build/\n"), notes("shop/build/output.md")
    keywords_only.import_path("shop", format="text")
    assert stored(keywords_only) == {"tracked.md"}


@sqlite_only
def test_each_repository_worktree_and_submodule_has_its_own_rules(keywords_only):
    repository("library", {".gitignore": "c.md\n"})
    repository("all/shop", {".gitignore": "a.md\n"}), repository("all/blog", {".gitignore": "b.md\n"})
    git("all/shop", "-c", "protocol.file.allow=always", "submodule", "add", str(Path("library").resolve()), "library")
    git("all/blog", "worktree", "add", "../tree")
    write("all/blog/.git/info/exclude", "c.md\n")
    notes(*(f"all/{folder}/{name}.md" for folder in ("shop", "blog", "tree", "shop/library") for name in "abc"))
    keywords_only.import_path("all")
    assert {episode.metadata["path"][4:-3] for episode in current(keywords_only)} == {
        *("shop/b", "shop/c", "blog/a", "tree/a", "shop/library/a", "shop/library/b")
    }


@sqlite_only
@pytest.mark.parametrize("rule", ["private/", "private/*", "*"])
@pytest.mark.parametrize("named", ["private", "private/pay.md"])
def test_an_ignored_path_that_is_named_is_imported(keywords_only, rule, named):
    repository("shop"), write("shop/.gitignore", rule), notes("shop/private/pay.md")
    assert keywords_only.import_path(f"shop/{named}").added == {"document": 1}


@sqlite_only
@pytest.mark.parametrize("folder", ["shop", "shop/docs", "shop/docs/deep"])
def test_naming_a_folder_does_not_import_the_ignored_files_in_it(keywords_only, folder):
    repository("shop"), write("shop/.gitignore", "pay.md"), notes("shop/docs/deep/pay.md")
    report = keywords_only.import_path(folder, format="text")
    assert (report.added, report.ignored) == ({}, 1)


@sqlite_only
@pytest.mark.skipif(os.name != "posix", reason="needs symbolic links and a shell")
def test_neither_a_link_nor_the_repositorys_settings_get_around_the_rules(keywords_only, tmp_path):
    repository("shop", {".gitignore": "private/\n", "README.md": "Read me."})
    git("shop", "config", "core.fsmonitor", f"touch {tmp_path / 'ran'}")
    notes("shop/private/pay.md", "shop/.env")
    Path("shop/pay.md").symlink_to("private/pay.md"), Path("shop/env.md").symlink_to(".env")
    keywords_only.import_path("shop", format="text")
    assert (stored(keywords_only), Path("ran").exists()) == ({"README.md"}, False)


@sqlite_only
def test_a_copy_of_a_repository_without_its_history_keeps_its_rules(keywords_only):
    write("shop/.gitignore", "private/"), notes("shop/README.md", "shop/private/pay.md")
    assert [keywords_only.import_path(path).ignored for path in (zipped("shop"), "shop")] == [1, 1]
    assert stored(keywords_only) == {"README.md"}


@sqlite_only
@pytest.mark.parametrize("format", [None, "text"])
def test_keys_and_variables_in_a_folder_are_not_documents(keywords_only, format):
    variables = "# Production\nexport HOST=db.internal\nSMTP_LOGIN=mailer\n"
    files = {"id_rsa": KEY, "deploy.pem": KEY, "key.txt": f"For the server:\n{KEY}", "key.md": KEY}
    for name, text in (files | dict.fromkeys([".env", "prod.env", "env.txt"], variables)).items():
        write(f"docs/{name}", text)
    write("docs/setup.md", f"Set these first.\n\n```sh\n{variables}```\n")
    report = keywords_only.import_path("docs", format=format)
    assert (stored(keywords_only), any(skip.malformed for skip in report.skipped)) == ({"setup.md"}, False)


@sqlite_only
def test_a_repositorys_data_files_and_environments_are_not_documents(keywords_only):
    words = [first + second for first in ("pot", "kiln", "clay", "glaze") for second in "abcdefghij"]
    data = {"requirements.txt": "httpx\nrich\n", "pins.txt": "a==1.0 \\\n --hash=sha256:0\n", "blob.txt": "\0\1\2\3"}
    data |= {"words.txt": "\n".join(words), "row.txt": " ".join(words), "CMakeLists.txt": "project(shop)"}
    data |= {"py/pyvenv.cfg": "", "py/share/README.md": "Installed.", "shop.egg-info/top_level.txt": "shop"}
    data |= {"tests/expected.txt": "It worked.", "scaffold/main.py.txt": "pass"}
    prose = {"todo.txt": "ask the supplier about glaze prices\n" * 12, "zh.txt": "窑门卡住了。\n" * 12}
    prose["docs/requirements.txt"] = "The shop must take cards.\nIt must work offline.\n"
    repository("shop", data | prose)
    report = keywords_only.import_path("shop", format="text")
    assert {episode.metadata["path"] for episode in current(keywords_only)} == {f"shop/{name}" for name in prose}
    assert not any(skip.malformed for skip in report.skipped)
    shutil.copy("shop/words.txt", write("lists/words.txt", ""))
    assert keywords_only.import_path("shop/pins.txt", "lists").added == {"document": 2}


@sqlite_only
def test_a_repository_without_documents_is_not_an_error(keywords_only):
    assert keywords_only.import_path(repository("shop", {"a.py": "pass"}), format="text").added == {}


def test_exclude_takes_gitignore_patterns(memory):
    notes("docs/a.md", "docs/old/b.md", "docs/deep/old/c.md", "docs/deep/d.tmp.md", "docs/deep/e.md")
    assert memory.import_path("docs", exclude=["/old", "*.tmp.md", "deep/e.*"]).ignored == 3
    assert stored(memory) == {"a.md", "c.md"}
    assert memory.import_path("docs/deep/e.md", exclude="*.md").added == {"document": 1}
    with pytest.raises(InvalidError, match="not a pattern"):
        memory.import_path("docs", exclude=["a\\"])


@sqlite_only
def test_the_command_reports_what_it_ignored_and_masked(shell):
    repository("shop", {".gitignore": "private/\n", "README.md": "Log in with password=tr0ub4dor3xK today."})
    notes("shop/private/pay.md", "shop/a.md", "shop/b.md")
    command = ("import", "shop", "--format", "text", "--exclude", "a.md", "--exclude", "b.*")
    assert "Would mask 1 secret." in run(*command, "--dry-run").stdout
    text = run(*command).stdout
    assert "Masked 1 secret." in text and "ignored or excluded: 3." in text and "private" in text
    report = json.loads(run(*command, "--json").stdout)
    assert (report["masked"], report["ignored"]) == (1, 3)
