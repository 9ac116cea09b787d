import os
from datetime import UTC, datetime
from pathlib import Path

import pytest

from erstwhile import InvalidError
from tests.importers.files import current, lines, write
from tests.support import contents, git

GUIDE = "# Café guide\n\nThe kiln’s door sticks.\n"


@pytest.fixture
def repository(tmp_path):
    folder = tmp_path / "shop"
    write(folder / "src" / "tax rüles.py", "a\nb\n")
    (folder / "logo.bin").write_bytes(b"\0\1")
    git(folder, "init")
    git(folder, "add", ".")
    # Fixed dates give the same hashes in every run.
    dates = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "2024-05-01T12:00:00+02:00")
    git(folder, "commit", "-m", "Round tax\n\nPer\tline item. TOKEN=abc123", **dates)
    git(folder, "commit", "--allow-empty", "--allow-empty-message", "-m", "", **dates)
    return folder


def test_a_git_history_becomes_code_episodes(memory, repository):
    assert memory.import_path(repository).added == {"code": 2}
    first, empty = memory.list().episodes
    assert first.content == "Round tax\n\nPer\tline item. TOKEN=[masked]"
    assert (first.author, first.source, first.origin) == ("Test Author", "git", "imported")
    assert first.timestamp == datetime(2024, 5, 1, 10, tzinfo=UTC)
    assert first.metadata["files_changed"] == ["logo.bin", "src/tax rüles.py"]
    assert (first.metadata["repo"], first.metadata["diff_summary"]) == ("shop", "+2 -0 across 2 files")
    assert [memory.recall(empty.metadata["commit"][:length])[0].id for length in (7, 24)] == [empty.id] * 2


@pytest.mark.parametrize("start", ["e4b06ce", "57aa5ae", "3ed10ed", "1234567"])
def test_a_commit_is_found_by_a_short_hash_that_looks_like_a_word(keywords_only, start):
    ids = keywords_only.remember([{"content": "Fix", "metadata": {"commit": name + "f" * 33}} for name in (start, "0")])
    assert [hit.id for hit in keywords_only.recall(start)] == ids[:1]


def test_importing_a_history_again_adds_only_new_commits(memory, repository):
    memory.import_path(repository)
    git(repository, "commit", "--allow-empty", "-m", "Later")
    git(repository.parent, "clone", "--bare", "shop", "copy.git")
    report = memory.import_path("copy.git")
    assert (report.added, report.unchanged) == ({"code": 1}, 2)


def test_a_repository_without_commits_adds_nothing(memory, tmp_path):
    git(tmp_path, "init", "bare")
    assert memory.import_path("bare").added == {}


def test_a_folder_is_read_and_what_was_skipped_is_reported(memory):
    write("docs/deep/guide.MD", GUIDE)
    write("docs/front.md", "---\ntitle: 'From the front'\n---\n# Heading\n")
    write("docs/plain.txt", "No heading.")
    write("docs/empty.md", " \n")
    write("docs/.hidden/x.md", "hidden")
    Path("docs/logo.png").write_bytes(b"\x89PNG\0")
    Path("docs/fake.txt").write_bytes(b"\0\0\0\1binary\0\2\3")
    report = memory.import_path("docs")
    assert {Path(entry.place).name: entry.malformed for entry in report.skipped} == {
        "empty.md": False,
        "logo.png": False,
        "fake.txt": True,
    }
    assert {
        episode.metadata["path"]: episode.metadata["title"] for episode in memory.list(type="document").episodes
    } == {
        "docs/deep/guide.MD": "Café guide",
        "docs/front.md": "From the front",
        "docs/plain.txt": "plain",
    }


@pytest.mark.skipif(os.name != "posix", reason="needs symbolic links")
def test_a_link_out_of_the_folder_is_not_followed(memory):
    write("docs/a.md", "inside")
    Path("docs/b.md").symlink_to(write("private.txt", "outside").resolve())
    memory.import_path("docs")
    assert contents(memory.list().episodes) == ["inside"]


def test_a_file_that_changes_replaces_its_last_version(keywords_only):
    for text, added in [("kiln one", 1), ("kiln one", 0), ("kiln two", 1), ("kiln one", 1)]:
        write("docs/a.md", text)
        assert sum(keywords_only.import_path("docs").added.values()) == added
        assert contents(keywords_only.recall("kiln")) == [text]
    assert keywords_only.import_path(Path("docs").rename("moved")).added == {}


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"], ids=repr)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
def test_files_saved_in_any_way_give_the_same_episodes(memory, encoding, newline):
    memory.import_path(write("a.md", GUIDE, encoding, newline))
    memory.import_path(write("b.jsonl", f"\n{lines({'content': 'Zoë’s kiln'})}\n\n", encoding, newline))
    assert contents(memory.list().episodes) == [GUIDE.strip(), "Zoë’s kiln"]


def test_json_lines_keep_every_field_and_report_each_bad_line(memory):
    good = {"Content": "a\u2028b", "TYPE": "Task", "id": 7, "author": "", "stream": "tickets", "metadata": {"a": 1}}
    text = (
        lines(good) + "{broken\n" + lines({"content": "x", "timestamp": "soon"}, [1]) + '{"content": "cut \\ud83d"}\n'
    )
    report = memory.import_path(write("in.jsonl", text), scope="team")
    assert report.added == {"task": 1, "message": 1}
    assert [(entry.place, entry.reason[:9]) for entry in report.skipped] == [
        ("in.jsonl:2", "not valid"),
        ("in.jsonl:3", '"soon" is'),
        ("in.jsonl:4", "not a JSO"),
    ]
    task, cut = memory.list(scope="team").episodes
    assert (task.content, task.metadata, task.stream, task.scope) == ("a\u2028b", {"id": 7, "a": 1}, "tickets", "team")
    assert cut.content == "cut \ufffd"


def test_a_grown_log_adds_only_its_new_lines(memory):
    log = [{"content": "ok"}, {"content": "ok"}, {"content": "v1", "key": "k"}, {"content": "v2", "key": "k"}]
    assert memory.import_path(write("log.jsonl", lines(*log))).added == {"message": 4}
    report = memory.import_path(write("renamed.json", lines(*log, {"content": "ok"})))
    assert (report.added, report.unchanged) == ({"message": 1}, 4)


def test_an_import_does_not_bring_back_what_was_forgotten(memory, repository):
    sources = [repository, write("a.md", GUIDE), write("b.jsonl", lines({"content": "private"}))]
    memory.import_path(*sources)
    memory.forget(type=["code", "document", "message"], confirm=True)
    report = memory.import_path(*sources)
    assert (report.added, report.forgotten) == ({}, 4)
    assert sum(memory.import_path(*sources, include_forgotten=True).added.values()) == 4


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [("missing.md", None, "does not exist"), ("x.jsonl", '{"foo": 1}', "content"), ("x.json", "[1]", "not Markdown")],
)
def test_an_unusable_path_is_an_error_before_any_write(memory, name, text, words):
    with pytest.raises(InvalidError, match=f"{name}.*{words}"):
        memory.import_path(write("good.md", GUIDE), write(name, text) if text else name)
    assert memory.status().episodes == 0


def test_a_renamed_file_that_then_changes_replaces_its_last_version(keywords_only):
    keywords_only.import_path(write("docs/old.md", "kiln one").parent)
    Path("docs/old.md").rename("docs/new.md")
    assert keywords_only.import_path("docs").added == {}
    keywords_only.import_path(write("docs/new.md", "kiln two").parent)
    (hit,) = keywords_only.recall("kiln")
    assert (hit.content, keywords_only.forget(hit.id).forgotten) == ("kiln two", 2)


@pytest.mark.parametrize("edited", ["a.md", "b.md"])
def test_editing_one_of_two_equal_files_keeps_the_other(keywords_only, edited):
    write("docs/a.md", "kiln one"), write("docs/b.md", "kiln one")
    assert keywords_only.import_path("docs").added == {"document": 1}
    keywords_only.import_path(write(f"docs/{edited}", "kiln two").parent)
    assert sorted(contents(keywords_only.recall("kiln"))) == ["kiln one", "kiln two"]


def test_a_stray_nul_does_not_make_a_text_binary(memory):
    assert memory.import_path(write("a.txt", "The kiln\0 is hot, so wear gloves.")).added == {"document": 1}


def test_a_renamed_file_shows_its_new_path(keywords_only):
    keywords_only.import_path(write("docs/old.md", GUIDE).parent)
    Path("docs/old.md").rename("docs/new.md")
    assert keywords_only.import_path("docs").added == {}
    assert [hit.metadata["path"] for hit in keywords_only.recall("kiln")] == ["docs/new.md"]
    assert len(current(keywords_only, metadata={"path": "docs/new.md"})) == 1


def test_a_file_both_renamed_and_edited_replaces_its_last_version_and_no_other(keywords_only):
    steps = " ".join(f"Fire shelf {number} of the kiln slowly." for number in range(30))
    write("docs/old.md", steps), write("docs/gone.md", "A kiln needs a vent, and the vent needs cleaning.")
    keywords_only.import_path("docs")
    Path("docs/old.md").unlink(), Path("docs/gone.md").unlink()
    write("docs/new.md", f"{steps} Then wait."), write("docs/other.md", "Glaze is bought by the bucket.")
    assert keywords_only.import_path("docs").retired == ["docs/gone.md"]
    assert {Path(episode.metadata["path"]).stem for episode in current(keywords_only)} == {"new", "other"}


def test_a_dry_run_counts_as_the_import_does_and_stores_nothing(open_memory):
    memory = open_memory(config={"limits": {"batch": 2}})
    write("in/a.md", GUIDE), write("in/z.md", GUIDE), write("in/b.jsonl", lines({"content": "private"}))
    memory.import_path("in/b.jsonl", write("in/c.jsonl", lines({"content": "kept", "type": "task"})))
    memory.forget(type="message", confirm=True)
    counted = memory.import_path("in", dry_run=True)
    assert (counted.added, counted.unchanged, counted.forgotten) == ({"document": 1}, 2, 1)
    assert memory.status().episodes == 1
    assert memory.import_path("in") == counted
