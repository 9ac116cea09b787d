"""Files that are easy to misread: each is read correctly, or the report says what was guessed."""

import base64
import json
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest

from erstwhile import InvalidError, UnavailableError
from tests.importers.files import conversation, current, dump, lines, repository, write
from tests.support import contents, git, run, sqlite_only

pytestmark = sqlite_only

RUSSIAN, POLISH = "Собрание перенесли на пятницу.", "Zażółć gęślą jaźń, proszę."
PICTURE = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 2).decode()


@pytest.fixture
def memory(keywords_only):
    return keywords_only


def decision(status="Accepted", date="2025-01-20", title="Use gas"):
    return f"# {title}\n\nDate: {date}\n\n## Status\n\n{status}\n\n## Context\n\nCold.\n\n## Decision\n\nGas.\n"


def days(memory):
    return [f"{episode.timestamp:%Y-%m-%d}" for episode in current(memory)]


@pytest.mark.parametrize(
    ("text", "encoding", "name"),
    [
        ("会議は金曜日に変更されました。", "shift_jis", "Shift JIS"),
        ("会议改到星期五了。", "gbk", "GBK"),
        ("회의가 금요일로 변경되었습니다.", "euc_kr", "EUC-KR"),
        (RUSSIAN, "cp1251", "Windows-1251"),
        ("The kiln that Zoë’s team ordered costs £500.", "cp1252", "Windows-1252"),
    ],
)
def test_a_legacy_encoding_is_read_and_named_in_every_text_format(memory, text, encoding, name):
    files = {
        "a.txt": text,
        "b.csv": f'content,n\n"{text}",1',
        "c.jsonl": lines({"content": text}),
        "d.html": f"<p>{text} ",
    }
    for file, content in files.items():
        (notice,) = memory.import_path(write(file, content, encoding), scope=file).notices
        assert file in notice and name in notice and "--encoding" in notice
    assert contents(current(memory)) == [text] * 4


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_encoding_is_found_after_a_long_run_of_ascii(memory, encoding):
    padding = {"content": "plain", "padding": "Plain words. " * 30_000}
    memory.import_path(write("a.jsonl", lines(padding, {"content": "Zoë’s kiln"}), encoding))
    assert contents(current(memory)) == ["plain", "Zoë’s kiln"]


def test_the_given_encoding_corrects_a_folders_older_files_and_spares_its_unicode(memory):
    write("in/old.txt", POLISH, "cp1250"), write("in/new.txt", RUSSIAN)
    assert [(entry.place, "--encoding" in entry.reason) for entry in memory.import_path("in").skipped] == [
        (str(Path("in/old.txt")), True)
    ]
    assert memory.import_path("in", encoding="windows-1250").notices == []
    assert contents(current(memory)) == [RUSSIAN, POLISH]


@pytest.mark.parametrize("text", [RUSSIAN, "会議は金曜日に変更されました。", "La réunion a été déplacée à vendredi."])
def test_utf8_with_a_damaged_byte_is_refused_until_the_encoding_is_given(memory, text):
    path = write("in/a.md", "")
    path.write_bytes(lines({"content": f"{text} {text} # {text}"}).encode().replace(b"#", b"\xe9"))
    with pytest.raises(InvalidError, match="--encoding"):
        memory.import_path(path)
    (skipped,) = memory.import_path("in").skipped
    assert skipped.malformed and f"import {path} --encoding" in skipped.reason
    (notice,) = memory.import_path("in", encoding="utf-8").notices
    assert "could not be decoded" in notice and f"{text} \ufffd {text}" in current(memory)[0].content
    assert memory.import_path("in").unchanged == 1


def test_a_folders_encoding_does_not_silently_damage_its_readable_files(memory):
    write("in/a.txt", "Thanks to Søren for coming.", "cp1252"), write("in/b.txt", POLISH, "cp1250")
    memory.import_path("in/a.txt"), memory.import_path("in/b.txt", encoding="cp1250")
    assert memory.import_path("in", encoding="utf-8").added == {}
    (notice,) = memory.import_path("in", encoding="cp1250", dry_run=True).notices
    assert "a.txt" in notice and notice.endswith("by itself with --encoding cp1252")


def test_rows_that_do_not_decode_are_never_stored_damaged(memory, monkeypatch):
    for module in ("importers.base", "text.decoding"):
        monkeypatch.setattr(f"erstwhile.{module}.DETECTION_BYTES", 20)
    path = write("in/a.csv", "content,n\nA plain first row,1\nJosé,2\n", "cp1252")
    with pytest.raises(InvalidError, match="--encoding"):
        memory.import_path(path)
    assert current(memory) == []
    assert [entry.place for entry in memory.import_path(path, encoding="utf-8").skipped] == [f"{path}:3"]
    memory.import_path("in", encoding="cp1252")
    assert memory.import_path(path).unchanged == 2 and contents(current(memory)) == ["A plain first row", "José"]


def test_utf8_that_is_cut_in_a_character_keeps_its_text(memory):
    Path("a.txt").write_bytes(RUSSIAN.encode()[:-2])
    (notice,) = memory.import_path("a.txt").notices
    assert "could not be decoded" in notice and contents(current(memory)) == [RUSSIAN[:-2] + "\ufffd"]


def test_a_wrong_or_unknown_encoding_is_reported(memory):
    (notice,) = memory.import_path(write("a.txt", RUSSIAN, "cp1251"), encoding="utf-8").notices
    assert "could not be decoded" in notice
    for name in ("klingon", "base64"):
        with pytest.raises(InvalidError, match="is unknown"):
            memory.import_path("a.txt", encoding=name)


def test_a_terminals_colours_do_not_make_a_log_binary(memory):
    report = memory.import_path(write("build.txt", "\x1b[31mfailed\x1b[0m\f"))
    assert (report.added, report.notices) == ({"document": 1}, [])


@pytest.mark.parametrize(("other", "day"), [("25/03/2025", "2025-04-03"), ("03/25/2025", "2025-03-04")])
def test_an_ambiguous_date_is_settled_by_the_other_records(memory, other, day):
    write("adr/0001-a.md", decision(date="03/04/2025")), write("adr/0002-b.md", decision(date=other))
    (notice,) = memory.import_path("adr").notices
    assert days(memory) == [day, "2025-03-25"]
    assert "0001-a.md" in notice and "--date-order" in notice


@pytest.mark.parametrize(
    ("committed", "day"), [("2025-04-05", "2025-04-03"), ("2025-03-02", "2025-03-04"), ("2025-03-20", "2025-03-04")]
)
def test_an_ambiguous_date_is_settled_by_git(memory, committed, day):
    repository("repo", {"adr/0001-a.md": decision(date="03/04/2025 (at the retro)")})
    git("repo", "commit", "--amend", "--no-edit", "--date", f"{committed}T12:00:00Z")
    (notice,) = memory.import_path("repo/adr").notices
    assert (days(memory), "to fit its commits" in notice) == ([day], True)


@pytest.mark.parametrize("date", ["03/04/2025", "last spring, I think"])
def test_a_date_that_is_not_used_is_reported(memory, date):
    (notice,) = memory.import_path(write("0001-a.md", decision(date=date))).notices
    assert date in notice and "was not used" in notice and "--date-order" in notice


STATUSES = {
    "Not accepted": "rejected",
    "**Declined** by the board": "rejected",
    "Not yet approved": "proposed",
    "No longer accepted": "deprecated",
    "~~Accepted~~ Superseded": "superseded",
    "<del>Proposed</del> Accepted": "accepted",
    "Proposed → Accepted": "accepted",
    "Accepted, later deprecated": "deprecated",
    "- 2024-01-05 Superseded\n- 2022-03-01 Accepted": "superseded",
    "- [ ] Proposed\n- [x] Accepted\n- [ ] Rejected": "accepted",
    "<!-- proposed, rejected or accepted -->\n✅ Accepted": "accepted",
    "Deprecated (was accepted)": "deprecated",
    "Accepted (not yet implemented)": "accepted",
    "Accepted. Rejected alternatives are below.": "accepted",
    "Accepted\n\nSupersedes [90. Use coal](0090-use-coal.md)": "accepted",
    "The team has accepted this.": "accepted",
    "Partially superseded": "partly superseded",
    "On hold": "on hold",
}


def test_a_status_is_read_from_its_wording(memory):
    for number, wording in enumerate(STATUSES, 1):
        write(f"adr/{number:04}-a.md", decision(wording, title=f"Choice {number}"))
    notices = memory.import_path("adr").notices
    assert dict(zip(STATUSES, (episode.metadata["status"] for episode in current(memory)), strict=True)) == STATUSES
    assert '"Not accepted" was read as rejected' in notices[0] and "--status WORDING=STATUS" in notices[0]


def test_an_unknown_status_is_reported_and_can_be_given_a_meaning(memory):
    (
        write("in/0001-a.md", decision("Abgelehnt")),
        write("in/b.csv", "Issue key,Summary,Status\nK-1,Fire,Parked\nK-2,Cool,Done"),
    )
    assert ["is unknown" in notice and "--status" in notice for notice in memory.import_path("in").notices] == [
        True
    ] * 2
    assert memory.import_path("in", statuses={"abgelehnt": "rejected", "Parked": "blocked"}).notices == []
    assert [episode.metadata["status"] for episode in current(memory, type="decision")] == ["rejected"]
    assert sorted(task.status for task in memory.tasks()) == ["blocked", "done"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.jsonl", lines({"content": "Fired", "created_at": "2025-03-15T10:30:00Z", "sender": "Ada"})),
        ("a.jsonl", lines({"text": "Fired", "createdAt": 1742034600000, "speaker": "Ada", "role": "user"})),
        (
            "a.json",
            json.dumps(
                {"message": "ok", "data": [{"Body": "Fired", "date": "15.03.2025", "time": "10:30", "from": "Ada"}]}
            ),
        ),
        ("a.csv", "Notes\n\nText;Sent At;Author Name\nFired;Mar 15, 2025 10:30;Ada"),
    ],
)
def test_common_field_names_are_read_and_reported(memory, name, text):
    notices = memory.import_path(write(f"in/{name}", text).parent).notices
    (episode,) = current(memory)
    assert (episode.content, episode.author) == ("Fired", "Ada")
    assert episode.timestamp == datetime(2025, 3, 15, 10, 30, tzinfo=UTC)
    assert any("--column timestamp=NAME" in notice for notice in notices)


def test_a_programs_own_json_and_a_duration_are_not_taken_for_records_and_times(memory):
    dump("in/strings.json", {"message": "Hello"}), write("in/a.jsonl", lines({"content": "Fired", "time": 35000}))
    assert memory.import_path("in").added == {"message": 1}
    assert current(memory)[0].timestamp.year > 2020


@pytest.mark.parametrize(
    "text", ["What,When,Who\nFired,2025-03-15,Ada", lines({"What": "Fired", "When": "2025-03-15", "Who": "Ada"})]
)
def test_other_columns_are_reported_and_can_be_given(memory, text):
    path = write("a.jsonl" if text.startswith("{") else "a.csv", text)
    with pytest.raises(InvalidError, match="--column content=NAME"):
        memory.import_path(path)
    (notice,) = memory.import_path(path, columns={"content": "What"}, dry_run=True).notices
    assert '"When"' in notice and "--column timestamp=NAME" in notice
    assert memory.import_path(path, columns={"content": "what", "timestamp": "When", "author": "Who"}).notices == []
    assert [(episode.content, episode.author) for episode in current(memory)] == [("Fired", "Ada")]
    assert days(memory) == ["2025-03-15"]
    with pytest.raises(InvalidError, match='did you mean "author"'):
        memory.import_path(path, columns={"autor": "Who"})


def test_stray_spaces_do_not_make_another_author(memory):
    authors = ["Ada Byron ", "Ada\xa0Byron", " Ada  Byron\u200b", "\xa0"]
    write(
        "a.jsonl", lines(*({"content": f"Note {n}", "author": name, "tags": [name]} for n, name in enumerate(authors)))
    )
    assert memory.import_path("a.jsonl", write("b.csv", "content,author\nRow,Ada\u202fByron")).skipped == []
    assert (len(current(memory, author="Ada Byron")), len(current(memory, tags=["Ada Byron"]))) == (4, 3)


def test_nan_and_infinity_become_null(memory):
    nan = float("nan")
    record = {"content": "x", "author": nan, "timestamp": nan, "metadata": {"score": nan, "all": [float("-inf")]}}
    assert memory.import_path(write("a.jsonl", lines(record))).skipped == []
    assert [(episode.author, episode.metadata) for episode in current(memory)] == [
        (None, {"score": None, "all": [None]})
    ]


def test_embedded_pictures_become_placeholders(memory):
    url, wrapped = f"data:image/png;base64,{PICTURE}", base64.encodebytes(base64.b64decode(PICTURE)).decode().strip()
    write("in/a.md", f"See ![the kiln]({url}) and ![](data:image/png;base64,{wrapped}).\n\n[ref]: <{url}>\nEnd")
    dump("in/b.json", [conversation("a", ("user", f"What is {url} here? {url[:40]}{'A' * 1_100_000}"))])
    call = {"id": "1", "function": {"name": "crop", "arguments": json.dumps({"url": url})}}
    result = {"role": "tool", "tool_call_id": "1", "content": json.dumps({"mimeType": "image/png", "data": PICTURE})}
    dump("in/c.json", {"messages": [{"role": "assistant", "tool_calls": [call]}, result]})
    assert memory.import_path("in").skipped == []
    document, message, trace = current(memory)
    assert document.content == "See [image: the kiln] and [image].\n\n[ref]: <[image]>\nEnd"
    assert message.content.startswith("What is [image] here? [image]")
    assert trace.payload["tool_graph"][0]["args"] == {"url": "[image]"}
    assert PICTURE[:20] not in json.dumps(list(memory.export()))


def clone(*options):
    repository("origin", {"a.txt": "1", "b.txt": "1"}, "First")
    for name in ("a.txt", "c d.txt"):
        write(f"origin/{name}", "2\n"), git("origin", "add", "."), git("origin", "commit", "-m", f"Change {name}")
    git("origin", "config", "uploadpack.allowFilter", "true")
    git(".", "clone", "--no-checkout", *options, Path("origin").absolute().as_uri(), "clone")
    Path("origin").rename("offline")
    return "clone"


@pytest.mark.parametrize(
    ("option", "files", "notice"),
    [
        ("--depth=2", [[], ["c d.txt"]], "git fetch --unshallow"),
        ("--filter=blob:none", [["a.txt", "b.txt"], ["a.txt"], ["c d.txt"]], "file names"),
        ("--filter=tree:0", [[], [], []], "no files"),
    ],
)
def test_an_incomplete_clone_gives_what_it_has_offline(memory, option, files, notice):
    assert [notice in text for text in memory.import_path(clone(option)).notices] == [True]
    commits = current(memory)
    assert [commit.metadata["files_changed"] for commit in commits] == files
    assert (commits[-1].content, "diff_summary" in commits[0].metadata) == ("Change c d.txt", False)


@pytest.mark.parametrize("platform", ["linux", "win32"])
def test_git_is_never_taken_from_the_current_folder(memory, monkeypatch, platform):
    repository("repo")
    for name in ("git", "git.exe", "repo/git", "repo/git.exe"):
        write(name, "#!/bin/sh\n").chmod(0o755)
    with monkeypatch.context() as patch, pytest.raises(UnavailableError, match="not on the PATH"):
        patch.setenv("PATH", ".")
        patch.setattr(sys, "platform", platform)
        memory.import_path("repo")


def test_a_dry_run_shows_records_and_ignored_fields(memory):
    header = "Issue key,Summary,Status,Story Points,Created\n"
    write("a.csv", header + "".join(f"K-{n},Fire TOKEN=abc12345,Done,3,2025-03-15\n" for n in range(9)))
    dump(
        "b.json",
        {"issues": [{"key": "J-1", "fields": {"summary": "x" * 900, "customfield_1": 3, "votes": None}}], "total": 1},
    )
    report = memory.import_path("b.json", "a.csv", dry_run=True)
    assert report.ignored_fields == {"jira": ["Story Points", "fields.customfield_1", "total"]}
    assert (len(report.samples), len(report.samples[0]["content"]), memory.status().episodes) == (3, 501, 0)
    memory.import_path("a.csv")
    stored = current(memory)[0].model_dump(mode="json")
    assert report.samples[1] == {name: stored[name] for name in report.samples[1]}
    assert stored["content"] == "Fire TOKEN=[masked]"


def test_the_command_takes_the_flags_that_its_notices_name(shell, memory):
    write("a.csv", f"What,type,status\n{POLISH[:6]},task,Parked", "cp1250")
    flags = ("--encoding", "cp1250", "--column", "content=What", "--status", "Parked=blocked")
    result = run("import", "a.csv", "--dry-run", *flags)
    assert 'Sample: {"type": "task"' in result.stdout and POLISH[:6] in result.stdout and '"blocked"' in result.stdout
    assert result.stderr == ""
