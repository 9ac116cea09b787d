"""An application's own rows: whose they are, which columns are read, and what a second import keeps."""

from pathlib import Path

import pytest

from erstwhile import InvalidError
from tests.importers.files import current, lines, write
from tests.support import contents, sqlite_only

pytestmark = sqlite_only

POLISH = "Zażółć gęślą jaźń, proszę."


@pytest.fixture
def memory(keywords_only):
    return keywords_only


def scopes(memory):
    return [(episode.content, episode.scope) for episode in current(memory)]


def test_a_user_id_is_the_scope(memory):
    write("in/a.csv", "Customer ID,Note\nc1,A\n,Nobody's")
    write("in/b.jsonl", lines({"text": "B", "userId": 7}, {"content": "C", "metadata": {"user_id": "u1"}}))
    turns = [("user", "D", {"user_id": "u1"}), ("assistant", "E", {}), ("user", "F", {"user_id": "u2"})]
    turns += [("user", "Someone's", {}), ("assistant", "A reply to someone", {})]
    write("in/c.jsonl", lines(*({"role": role, "content": text} | user for role, text, user in turns)))
    write("in/d.jsonl", lines({"user_id": "u3", "messages": [{"role": "user", "content": "G"}]}))
    report = memory.import_path("in")
    assert scopes(memory) == list(zip("ABCDEFG", ["c1", "7", "u1", "u1", "u1", "u2", "u3"], strict=True))
    assert ["no user" in skipped.reason for skipped in report.skipped] == [True] * 3
    assert memory.import_path("in").added == {}


def test_a_field_that_may_be_a_user_is_refused_until_it_is_settled(memory):
    path = write("a.jsonl", lines({"text": "A", "user": {"id": 4, "name": "Lee"}}))
    with pytest.raises(InvalidError, match=r"--column scope=user .*--scope NAME.*--column scope= "):
        memory.import_path(path)
    memory.import_path(path, columns={"scope": "user"})
    assert [(episode.scope, episode.author) for episode in current(memory)] == [("4", "Lee")]


def test_a_user_field_in_another_language_is_refused_too(memory):
    for title in ("Kunden-Nr.", "Numéro de client", "ID usuario", "klantnummer"):
        with pytest.raises(InvalidError, match="--column scope="):
            memory.import_path(write("a.csv", f"{title};text\n1;A\n2;B\n"))
    assert memory.import_path(write("a.csv", "client;text\ncurl;A\n")).added == {"message": 1}


def test_a_given_encoding_outlasts_a_later_guess(memory):
    write("in/a.txt", POLISH, "cp1250"), write("in/b.csv", f'content,user_id\n"{POLISH}",u1\n', "cp1250")
    memory.import_path("in", encoding="cp1250")
    Path("in/a.txt").rename("in/c.txt"), write("in/b.csv", f'content,user_id\n"{POLISH}",u1\nŁódź,u1', "cp1250")
    assert not any("--encoding" in notice for notice in memory.import_path("in").notices)
    assert contents(current(memory)) == [POLISH, POLISH, "Łódź"]


def test_a_given_status_outlasts_a_later_guess(memory):
    record = "# Use gas\n\n## Status\n\n{}\n\n## Context\n\nCold.\n\n## Decision\n\nGas.\n"
    write("in/0001-a.md", record.format("Abgelehnt")), write("in/b.csv", "Issue key,Summary,Status\nK-1,Fire,Parked")
    memory.import_path("in", statuses={"Abgelehnt": "rejected", "Parked": "blocked"})
    report = memory.import_path("in")
    assert (report.added, report.corrected, report.notices) == ({}, 0, [])
    assert [episode.metadata["status"] for episode in current(memory)] == ["rejected", "blocked"]
    memory.import_path(write("in/0001-a.md", record.format("Accepted")))
    assert current(memory, type="decision")[0].metadata["status"] == "accepted"


def test_a_files_own_type_is_kept_and_any_field_can_be_ignored(memory):
    (notice,) = memory.import_path(write("a.jsonl", lines({"content": "A", "type": "alert"}))).notices
    ignored = dict.fromkeys(["type", "timestamp", "author", "metadata"], "")
    path = write("b.csv", "content,type,timestamp,author,metadata\nB,task,soon,Ada,none")
    assert memory.import_path(path, columns=ignored).notices == [] and "metadata.type" in notice
    assert [(episode.type, episode.author, episode.metadata) for episode in current(memory)] == [
        ("message", None, {"type": "alert"}),
        ("message", None, {"type": "task", "timestamp": "soon", "author": "Ada", "metadata": "none"}),
    ]


def test_an_error_about_a_column_lists_the_columns(memory):
    table = write("a.csv", "Notizen;;\nDatum;Autor;Notiz\n13.02.2026;Ana;Hallo")
    for path in (table, write("a.jsonl", lines({"Datum": "13.02.2026", "Autor": "Ana", "Notiz": "Hallo"}))):
        for columns, problem in [
            ({}, 'needs a "content" field'),
            ({"content": "Notitz"}, '"Notitz" for the content'),
            ({"content": "Notiz", "type": "nothing"}, '"nothing" for the type'),
        ]:
            with pytest.raises(InvalidError, match=f'{problem}.*the columns are "Datum", "Autor", "Notiz"'):
                memory.import_path(path, columns=columns)


def test_times_and_authors_in_other_shapes_are_read(memory):
    clocks = {"09.15": "09:15", "9h15": "09:15", "9 pm": "21:00", "09:15:30.5 +01:00": "08:15", "noonish": "00:00"}
    table = write("a.csv", "Date;Time;Note\n" + "".join(f"13/02/2026;{clock};A\n" for clock in clocks))
    assert any("only the date was used" in notice for notice in memory.import_path(table).notices)
    assert [f"{episode.timestamp:%H:%M}" for episode in current(memory)] == list(clocks.values())
    rows = [{"sender": {"name": "lee"}, "ts": 20260105}, {"author": {"login": "kim"}, "timestamp": 20260105093000}]
    memory.import_path(write("b.jsonl", lines(*({"msg": "B"} | row for row in rows))))
    assert [(episode.author, f"{episode.timestamp:%F %R}") for episode in current(memory)[-2:]] == [
        ("lee", "2026-01-05 00:00"),
        ("kim", "2026-01-05 09:30"),
    ]


def test_an_attachments_name_is_no_part_of_a_statement(memory):
    message = {"uuid": "m", "sender": "human", "text": "I'm allergic to sesame. Plan a trip."}
    chat = {"uuid": "c", "chat_messages": [message | {"files": [{"file_name": "budget.txt"}]}]}
    memory.import_path(write("a.json", lines(chat)), scope="u1"), memory.flush()
    assert [statement.text for statement in memory.profile(scope="u1").statements] == ["I'm allergic to sesame."]


def test_the_samples_show_each_guessed_encoding(memory):
    for number in range(4):
        write(f"in/a{number}.txt", f"Note {number}")
    write("in/b.txt", "Plain words. " * 50 + "Собрание перенесли на пятницу. " * 50, "cp1251")
    write("in/c.csv", "content\n" + "plain\n" * 5 + "Zoë’s team paid £500", "cp1252")
    *_, russian, english = (sample["content"] for sample in memory.import_path("in", dry_run=True).samples)
    assert "Собрание" in russian and english == "Zoë’s team paid £500"
