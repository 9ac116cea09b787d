import json
import re
import sys
import tracemalloc
import zipfile
from datetime import UTC, datetime
from pathlib import Path

import pytest

from erstwhile import InvalidError, TooLargeError, UnavailableError
from erstwhile.importers.documents import read_html
from erstwhile.text.times import read_time
from tests.importers.files import conversation, current, dump, write
from tests.support import contents, run, sqlite_only

TABLE = 'content,type,timestamp,ticket_id\n"Zoë’s kiln,\nagain",task,2026-03-15T10:30:00Z,K-1\n'


def test_a_table_saved_in_any_way_is_the_same_table(memory):
    memory.import_path(write("clean.csv", TABLE))
    assert [(episode.content, episode.metadata) for episode in current(memory)] == [
        ("Zoë’s kiln,\nagain", {"ticket_id": "K-1"})
    ]
    typed = 'Content\n\nCONTENT; Type;Timestamp;Ticket ID\n;;;\n"Zoë’s kiln,\nagain";Task;15.03.2026 10:30;K-1\n\n'
    for encoding in ("utf-8-sig", "utf-16", "cp1252"):
        report = memory.import_path(write("typed.csv", typed, encoding, "\r\n"))
        assert (report.added, report.unchanged, report.skipped) == ({}, 1, [])


def test_a_row_of_totals_and_a_projects_settings_are_ignored(memory):
    write("in/a.csv", "content,hours\nFired,2\nTotal,2\n"), write("in/settings.json", '{"a": 1, // why\n}')
    report = memory.import_path("in")
    assert (report.added, [entry.malformed for entry in report.skipped]) == ({"message": 1}, [False, False])


def test_each_bad_row_is_reported_with_its_line(memory):
    report = memory.import_path(write("a.csv", TABLE + 'a,task,soon,\nb,task,,K-2,more\nfine,,,\n"open,task,,\n'))
    assert [entry.place for entry in report.skipped] == ["a.csv:4", "a.csv:5", "a.csv:7"]
    assert sum(report.added.values()) == 2


@pytest.mark.parametrize(
    "text",
    [
        *("15/Mar/26 10:30 AM", "3/15/26 10:30", "March 15, 2026 at 10:30", "2026/03/15 10:30", "46096.4375"),
        *("Sun, 15 Mar 2026 12:30:00 +0200", "15-03-2026 12:30 GMT+2", "Mar 15 2026 3:30\u202fAM PDT"),
    ],
)
def test_a_time_is_read_however_it_is_spelt(text):
    assert read_time(text) == datetime(2026, 3, 15, 10, 30, tzinfo=UTC)


@pytest.mark.parametrize("text", ["March 15", "10:30", "2026", "15 Mar 2026 10:30 IST", "31/31/2026"])
def test_a_time_that_would_need_a_guess_is_rejected(text):
    with pytest.raises(ValueError, match="not a date"):
        read_time(text)


def test_an_ambiguous_date_is_settled_by_a_flag_or_by_another_date(memory):
    with pytest.raises(InvalidError, match=r"a\.csv:2.*01/02/2026.*--date-order"):
        memory.import_path(write("a.csv", "content,date\none,01/02/2026\n"))
    memory.import_path("a.csv", date_order="mdy")
    memory.import_path(write("b.csv", "content,date\ntwo,01/02/2026\nthree,25/02/2026\n"))
    assert [f"{episode.timestamp:%d %b}" for episode in current(memory)] == ["02 Jan", "01 Feb", "25 Feb"]


def test_a_page_gives_its_text_under_its_headings(memory):
    page = "<!DOCTYPE html><meta charset=koi8-r><title>Kiln</title>"
    page += "<nav>Home</nav><script>x</script><h2>Дверь</h2><p>a &amp; b"
    memory.import_path(write("saved.html", page, "koi8-r"))
    assert [(episode.metadata["title"], episode.content) for episode in current(memory)] == [
        ("Kiln", "## Дверь\n\na & b")
    ]


def pdf(text):
    from pypdf import PdfWriter
    from pypdf.generic import DictionaryObject, NameObject, StreamObject

    def named(**fields):
        return DictionaryObject({NameObject(f"/{name}"): value for name, value in fields.items()})

    writer, drawing = PdfWriter(), StreamObject()
    drawing.set_data(f"BT /F 12 Tf ({text}) Tj ET".encode())
    page = writer.add_blank_page(100, 100)
    page.update(
        named(Resources=named(Font=named(F=named(Subtype=NameObject("/Type1"), BaseFont=NameObject("/Courier")))))
    )
    page.replace_contents(drawing)
    writer.write("manual.pdf")
    return "manual.pdf"


def test_a_pdf_gives_its_text_or_says_why_not(memory, monkeypatch):
    memory.import_path(pdf("The door sticks."))
    assert contents(current(memory)) == ["The door sticks."]
    assert "OCR" in memory.import_path(pdf("")).skipped[0].reason
    with pytest.raises(InvalidError, match="can't be read"):
        memory.import_path(write("cut.pdf", "%PDF-1.7"))
    monkeypatch.setitem(sys.modules, "pypdf", None)
    with pytest.raises(UnavailableError, match=r"\.\[pdf\]"):
        memory.import_path("manual.pdf")


def archive(members):
    with zipfile.ZipFile("export.zip", "w", zipfile.ZIP_DEFLATED) as file:
        for name, data in members.items():
            file.writestr(name, data)
    return "export.zip"


def test_a_zip_is_read_as_its_folder_would_be(memory):
    chats = json.dumps([conversation("a", ("user", "Hi"))])
    for note in ("one", "two"):
        report = memory.import_path(archive({"conversations.json": chats, "chat.html": "<p>Hi", "docs/a.md": note}))
    assert contents(current(memory)) == ["Hi", "two"]
    assert [Path(entry.place) for entry in report.skipped] == [Path("export.zip/chat.html")]


def test_a_zip_cannot_write_outside_its_folder(memory, tmp_path, monkeypatch):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "temporary"))
    names = ["../../out.md", "..\\..\\out.md", str(tmp_path / "out.md"), "C:/out.md"]
    report = memory.import_path(archive(dict.fromkeys(names, "out") | {"in.md": "in"}))
    assert [entry.reason for entry in report.skipped] == ["its path leads out of the archive"] * 4
    assert (contents(current(memory)), list(tmp_path.rglob("out.md"))) == (["in"], [])


def test_a_zip_cannot_expand_without_bound(memory):
    with pytest.raises(TooLargeError, match="would expand"):
        memory.import_path(archive({"zeros.txt": bytes(70 << 20)}))


def test_a_list_that_is_cut_short_keeps_its_whole_records_and_says_so(memory):
    report = memory.import_path(write("a.json", '[{"content": "cut \\ud83d"},\n{"content": "b"},\n{"conte'))
    assert contents(current(memory)) == ["cut \ufffd", "b"]
    assert [(entry.place, "cut short" in entry.reason) for entry in report.skipped] == [("a.json:3", True)]


@sqlite_only
@pytest.mark.parametrize("wrapped", [False, True])
def test_a_large_file_is_never_held_whole(keywords_only, wrapped):
    chats = [conversation(str(n), ("user", "Hi"), ("tool", "x" * 500_000)) for n in range(100)]
    write("large.json", json.dumps({"count": 100, "conversations": chats} if wrapped else chats))
    tracemalloc.start()
    added = keywords_only.import_path("large.json").added
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert added == {"message": 100}
    assert peak < 35e6


def test_a_format_overrides_the_content(memory):
    dump("a.json", [conversation("a", ("user", "Hi"))])
    assert memory.import_path("a.json", format="text").added == {"document": 1}
    assert memory.import_path(write("b.md", "content\nHi\n"), format="csv").added == {"message": 1}


@sqlite_only
def test_the_command_takes_a_dry_run_and_a_date_order(shell, keywords_only):
    write("a.csv", "content,date\none,01/02/2026\n")
    assert "Would add 1 episode (1 message)." in run("import", "a.csv", "--dry-run", "--date-order", "dmy").stdout
    assert keywords_only.status().episodes == 0


def test_a_page_reads_the_same_without_its_optional_end_tags(memory):
    page = (
        "<p>Up to 10<sup>3</sup> pods</p><ol><li>pear<ul><li>ripe</li><li>green</li></ul></li><li>plum</li></ol>"
        "<table><tr><th>Env</th><th>Port</th></tr><tr><td>prod</td><td>443</td></tr></table>"
    )
    memory.import_path(write("closed.html", page))
    memory.import_path(write("open.html", re.sub("</(li|tr|th|td)>", "", page) + "<p>End"))
    closed, opened = contents(current(memory))
    assert opened == f"{closed}\n\nEnd" and all(part in closed for part in ("10^3^", "2. plum", "| prod | 443 |"))


def test_an_xhtml_page_keeps_the_text_after_an_empty_element(memory):
    page = '<?xml version="1.0"?><html><head><title/><script src="a.js"/></head><body><nav/><p>One<br/>two</p></body>'
    memory.import_path(write("page.xhtml", page))
    assert contents(current(memory)) == ["One  \ntwo"]


# Started first, because tracing allocations has taken 40 times as long late in a run.
@pytest.mark.slow
@pytest.mark.parametrize("start_tags", ["<div>", "<ul><li>", "<table><td>", "<p><font id={}>"])
def test_a_page_of_unclosed_tags_keeps_its_text_in_bounded_memory(start_tags):
    page = "".join(f"{start_tags.format(number)}word{number} " for number in range(600))
    read_html("<p>Loads the libraries")
    tracemalloc.start()
    try:
        _, text = read_html(page)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert re.findall(r"word(\d+)", text) == [str(number) for number in range(600)]
    assert peak < 8 << 20


@pytest.mark.parametrize("table", ["content,Time\na,2026-01-07 15:45", "content,Date,Time\na,2026-01-07,3:45 PM"])
def test_a_time_column_gives_the_time(memory, table):
    memory.import_path(write("a.csv", table))
    assert current(memory)[0].timestamp == datetime(2026, 1, 7, 15, 45, tzinfo=UTC)


def test_an_open_quote_says_which_lines_it_took(memory):
    [skipped] = memory.import_path(write("a.csv", 'content,author\nok,a\n"open,b\nlost,c\n')).skipped
    assert "lines 3 to 4 were not read" in skipped.reason
