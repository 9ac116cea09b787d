"""A document's date, authors and links, and what a later import does when its file has changed or gone."""

import os
import shutil
from datetime import UTC, date, datetime
from pathlib import Path

import pytest

from tests.importers.files import current, lines, repository, write
from tests.support import NO_MODEL, contents, git, invoke, sqlite_only

MODIFIED = datetime(2026, 2, 1, tzinfo=UTC)
RECORD = "# {}\n\nStatus: accepted\n\n## Context\n\nExports overlap.\n\n## Decision\n\n{}\n"
QUEUE = RECORD.format("Exports", "We will use RabbitMQ for exports.")


def commit(folder, author, day, files=None):
    for name, text in (files or {}).items():
        write(Path(folder, name), text)
    git(folder, "add", ".")
    git(folder, "commit", "-m", "Edit", f"--author={author} <someone@example.com>", f"--date={day}T12:00:00Z")


def unversioned(files):
    for name, text in files.items():
        os.utime(write(name, text), (MODIFIED.timestamp(),) * 2)


def by_name(memory, **filters):
    return {Path(episode.key).name: episode for episode in current(memory, source="file", **filters)}


def written(memory):
    return {name: (str(episode.timestamp.date()), episode.author) for name, episode in by_name(memory).items()}


@pytest.fixture
def shop():
    repository("shop")
    files = {"docs/setup.md": "Install the kiln.", "docs/glazes.md": "Glazes are mixed on Mondays."}
    commit("shop", "Zoë Brandt", "2023-02-10", files | {"docs/adr/0001-exports.md": QUEUE})
    edits = {"docs/setup.md": "Install the kiln, then vent it.", "docs/adr/0001-exports.md": QUEUE + "\nA typo fixed."}
    commit("shop", "Omar Haddad", "2024-05-20", edits)
    return {
        "glazes.md": ("2023-02-10", "Zoë Brandt"),
        "setup.md": ("2024-05-20", "Omar Haddad"),
        "0001-exports.md": ("2023-02-10", "Zoë Brandt"),
    }


def test_a_fresh_clones_documents_have_the_dates_and_authors_from_git(keywords_only, shop):
    git(".", "clone", "shop", "clone")
    keywords_only.import_path("clone/docs")
    assert written(keywords_only) == shop
    setup, decision = (by_name(keywords_only)[name].metadata for name in ("setup.md", "0001-exports.md"))
    assert (setup["authors"], setup["created_at"][:10]) == (["Omar Haddad", "Zoë Brandt"], "2023-02-10")
    assert decision["updated_at"][:10] == "2024-05-20"
    again = keywords_only.import_path("clone/docs")
    assert (again.unchanged, again.corrected, again.added) == (3, 0, {})


@sqlite_only
def test_renaming_a_file_or_merging_its_branch_is_not_writing_it(keywords_only, shop):
    git("shop", "checkout", "-b", "side")
    commit("shop", "Lena Fischer", "2024-08-01", {"docs/über uns.md": "We are potters."})
    git("shop", "checkout", "-"), git("shop", "mv", "docs/glazes.md", "docs/mixing.md")
    commit("shop", "Tomas Novak", "2025-01-01")
    git("shop", "merge", "--no-ff", "-m", "Merge", "side")
    keywords_only.import_path("shop/docs")
    assert written(keywords_only)["mixing.md"] == shop["glazes.md"]
    assert written(keywords_only)["über uns.md"] == ("2024-08-01", "Lena Fischer")


@sqlite_only
def test_an_uncommitted_text_has_no_author_until_it_is_committed(keywords_only, shop):
    unversioned({"shop/docs/glazes.md": "Glazes are mixed on Fridays.", "shop/docs/new.md": "Sweep the floor."})
    keywords_only.import_path("shop/docs")
    assert [written(keywords_only)[name] for name in ("glazes.md", "new.md")] == [("2026-02-01", None)] * 2
    commit("shop", "Lena Fischer", "2026-02-03")
    assert keywords_only.import_path("shop/docs").corrected == 2
    assert written(keywords_only)["new.md"] == ("2026-02-03", "Lena Fischer")


def test_importing_with_the_history_corrects_an_import_without_it(keywords_only, shop, tmp_path):
    git(".", "clone", "--depth=1", (tmp_path / "shop").as_uri(), "clone")
    (notice,) = keywords_only.import_path("clone/docs").notices
    before = by_name(keywords_only)["glazes.md"]
    assert "git fetch --unshallow" in notice
    assert before.author is None
    keywords_only.pin(before.id)
    git("clone", "fetch", "--unshallow")
    assert keywords_only.import_path("clone/docs", dry_run=True).corrected == 3
    assert by_name(keywords_only)["glazes.md"].author is None
    report = keywords_only.import_path("clone/docs")
    assert (report.corrected, report.added, written(keywords_only)) == (3, {}, shop)
    (hit,) = keywords_only.recall("glazes", author="Zoë Brandt", until="2024-01-01")
    assert (hit.id, keywords_only.get(hit.id).pinned) == (before.id, True)
    keywords_only.flush()
    assert keywords_only.entity("Zoë Brandt").mentions == 2
    assert keywords_only.check().problems == []


@sqlite_only
def test_importing_without_git_keeps_the_history_that_is_stored(keywords_only, shop, monkeypatch):
    keywords_only.import_path("shop/docs")
    monkeypatch.setenv("PATH", "")
    report = keywords_only.import_path("shop/docs")
    assert (report.corrected, written(keywords_only)) == (0, shop)
    assert "no dates or authors from git" in report.notices[0]


@sqlite_only
def test_a_date_in_a_files_name_dates_it(keywords_only):
    dated = ["Daily/2025-06-14", "2025_06_14 standup", "Retro 14 June 2025", "June 14th, 2025", "2025/06/14"]
    dated += ["20250614-call", "202506141030 idea", "14.06.2025", "2025-06-14-post/index", "log-2025.6.14"]
    dated += ["2025-06-14T0930", "2025/06-June/2025-06-14-Saturday", "14-Jun-2025", "Sat 14 Jun 2025"]
    undated = ["order 20250614", "v1.2.3", "2025-13-45", "plan for 2099-01-01", "RFC 2025", "2025-06-145"]
    unversioned({f"notes/{name}.md": f"Text {number}." for number, name in enumerate(dated + undated)})
    keywords_only.import_path("notes")
    days = {episode.metadata["path"][6:-3]: episode.timestamp.date() for episode in current(keywords_only)}
    assert days == dict.fromkeys(dated, date(2025, 6, 14)) | dict.fromkeys(undated, MODIFIED.date())


@sqlite_only
def test_an_ambiguous_date_is_used_only_once_its_order_is_given(keywords_only):
    unversioned({"notes/03-04-2025.md": "Wedged the clay.", "notes/b.md": "---\ndate: 03/04/2025\n---\nFired."})
    report = keywords_only.import_path("notes")
    assert ["--date-order" in notice for notice in report.notices] == [True, True]
    assert set(written(keywords_only).values()) == {("2026-02-01", None)}
    assert keywords_only.import_path("notes", date_order="dmy").corrected == 2
    assert keywords_only.import_path("notes").corrected == 0
    assert set(written(keywords_only).values()) == {("2025-04-03", None)}


@sqlite_only
@pytest.mark.parametrize(
    "fields",
    [
        "---\ntitle: Shed: the roof\ndate: 2025-06-14\nauthor: Imogen Varga\ntags: [garden, diy]\n---",
        "---\nTitle: 'Shed: the roof'\nCreated: 14 June 2025\nAuthors:\n- '[[Imogen Varga]]'\ntags: #garden #diy\n---",
        '+++\ntitle = "Shed: the roof"\ndate = 2025-06-14T09:00:00Z\nauthor = "Imogen Varga"\n'
        'tags = ["garden", "diy"]\n+++',
        "---\ntitle: >\n  Shed: the\n  roof\ndate: 2025-06-14 09:00:00 +0100\n"
        "author: Varga, Imogen; Roy, René\ntags: garden, diy\n---",
    ],
    ids=["yaml", "obsidian", "toml", "jekyll"],
)
def test_front_matter_comes_before_git(keywords_only, fields):
    repository("site", {"shed.md": f"{fields}\nIt leaks."})
    keywords_only.import_path("site/shed.md")
    (note,) = current(keywords_only)
    assert (note.metadata["title"], note.timestamp.date()) == ("Shed: the roof", date(2025, 6, 14))
    assert (note.author, set(note.tags)) == ("Imogen Varga", {"garden", "diy"})


def test_related_and_entity_follow_wiki_links(keywords_only):
    unversioned(
        {
            "vault/Allotment.md": "## Shed\n\nthe roof leaks",
            "vault/People/Imogen Varga.md": "prefers calls before noon",
            "vault/Recipes.md": "soup, with `[[Allotment]]` in code",
            "vault/Daily/2025-06-14.md": "Met [[Imogen Varga|the client]] at [[Allotment#Shed]]. ![[shed.png]]",
        }
    )
    keywords_only.import_path("vault")
    keywords_only.flush()
    notes = by_name(keywords_only)
    day, place, person = (notes[name].id for name in ("2025-06-14.md", "Allotment.md", "Imogen Varga.md"))
    assert notes["2025-06-14.md"].metadata["links"] == ["Imogen Varga", "Allotment"]
    assert [episode.id for episode in keywords_only.entity("allotment").timeline] == [day, place]
    assert [episode.id for episode in keywords_only.entity("Imogen Varga").timeline] == [day, person]
    # The notes were written months apart.
    assert {episode.id for episode in keywords_only.related(day)} == {place, person}
    assert [episode.id for episode in keywords_only.related(place)] == [day]
    assert keywords_only.related(day, type="message") == []


@sqlite_only
def test_a_link_finds_a_note_by_its_alias_or_from_a_later_import(keywords_only):
    unversioned({"vault/kiln.md": "cone six", "vault/Wheel.md": "---\naliases: [Old spinner]\n---\nit wobbles"})
    keywords_only.import_path("vault")
    keywords_only.flush()
    unversioned({"vault/Jobs.md": "| fix [[old spinner\\|it]] | clean [[Kiln]] |"})
    keywords_only.import_path("vault/Jobs.md")
    keywords_only.flush()
    related = keywords_only.related(by_name(keywords_only)["Jobs.md"].id)
    assert {episode.id for episode in related} == {by_name(keywords_only)[name].id for name in ("kiln.md", "Wheel.md")}


@sqlite_only
def test_templates_and_fixtures_are_not_decisions(keywords_only):
    examples = {
        "docs/adr/template.md": "Some words",
        "docs/adr/0000-adr-template.md": "Other words",
        "docs/adr/adr-template-minimal.md": "Few words",
        "docs/adr/blank.md": "{short title of solved problem}",
        "docs/adr/start-here.md": "NUMBER. TITLE",
        "docs/adr/copy-me.md": "ADR-NNNN: What was decided",
        "docs/adr/xxxx-new.md": "[Decision name]",
        "templates/0001-first.md": "A first record",
        "tests/data/0002-use-cron.md": "Use cron",
        "src/__fixtures__/0003-use-locks.md": "Use locks",
    }
    real = {
        "docs/adr/0012-email-template.md": "One email template",
        "docs/adr/use-a-template-engine.md": "Use a template engine",
        "docs/adr/tests/0013-run-nightly.md": "Run tests nightly",
        "docs/adr/0014-title-case.md": "Title case in headings",
    }
    repository("shop", {name: RECORD.format(title, "Do it.") for name, title in (examples | real).items()})
    keywords_only.import_path("shop", format="text")
    types = {episode.metadata["path"].removeprefix("shop/"): episode.type for episode in current(keywords_only)}
    assert types == dict.fromkeys(examples, "document") | dict.fromkeys(real, "decision")


@sqlite_only
def test_vendored_and_generated_files_are_left_out_unless_named(keywords_only):
    left_out = {
        "vendor/lib/README.md": "A library.",
        "src/third_party/zlib/notes.md": "Compression.",
        "deps/left-pad/LICENSE.md": "Permission is granted.",
        "docs/_build/index.html": "<p>Built.</p>",
        "docs/api.md": "<!-- Code generated by protoc. DO NOT EDIT. -->\n# API",
        "docs/cli.md": "---\ntitle: CLI\n---\n<!-- This file was automatically generated -->\nFlags.",
        "docs/schema.md": "Tables.",
        "copied/guide.md": "Their guide.",
    }
    kept = {
        "docs/vendors/acme.md": "Acme delivers clay on Tuesdays.",
        "docs/codegen.md": "# Code generation\n\nClients are automatically generated. Do not edit them.",
        "README.md": "<!-- START doctoc generated TOC please keep comment here -->\n# Shop",
    }
    attributes = {".gitattributes": "docs/schema.md linguist-generated\ncopied/** linguist-vendored\n"}
    repository("shop", left_out | kept | attributes)
    report = keywords_only.import_path("shop", format="text")
    assert set(contents(current(keywords_only))) == set(kept.values())
    assert [skip.reason.endswith("name it to import it") for skip in report.skipped] == [True] * len(left_out)
    assert keywords_only.import_path("shop/vendor", "shop/docs/api.md", "shop/copied").added == {"document": 3}
    assert keywords_only.import_path("shop", format="text").retired == []


@sqlite_only
def test_a_stored_document_that_turns_out_to_be_vendored_is_retired(keywords_only):
    repository("shop", {"README.md": "Ours.", "copied/guide.md": "Theirs.", "copied/tips.md": "Their useful tips."})
    keywords_only.import_path("shop", format="text")
    keywords_only.pin(by_name(keywords_only)["tips.md"].id)
    write("shop/.gitattributes", "copied/** linguist-vendored\n")
    assert keywords_only.import_path("shop", format="text").retired == [str(Path("shop/copied/guide.md"))]


def test_a_deleted_document_leaves_recall_and_returns_with_its_file(memory):
    unversioned({"notes/kiln.md": "The kiln is electric.", "notes/clay.md": "The clay is local."})
    memory.import_path("notes")
    memory.flush()
    kiln = by_name(memory)["kiln.md"]
    Path("notes/kiln.md").unlink()
    assert memory.import_path("notes", dry_run=True).retired == [str(Path("notes/kiln.md"))]
    assert memory.recall("kiln")[0].id == kiln.id
    assert memory.import_path("notes").retired == [str(Path("notes/kiln.md"))]
    assert kiln.id not in [hit.id for hit in memory.recall("The kiln is electric.")]
    assert (memory.get(kiln.id).replaced_by, memory.import_path("notes").retired) == ("retired", [])
    assert memory.check().problems == []
    write("notes/kiln.md", kiln.content)
    report = memory.import_path("notes")
    memory.flush()
    assert (report.restored, report.added, memory.recall("kiln")[0].id) == (1, {}, kiln.id)
    assert memory.check().problems == []


@sqlite_only
def test_a_deleted_decisions_facts_go_and_return_with_it(keywords_only):
    def facts_after_import():
        keywords_only.import_path("adr"), keywords_only.flush(), keywords_only.consolidate()
        return contents(keywords_only.facts())

    unversioned({"adr/0001-exports.md": QUEUE})
    assert (facts := facts_after_import())
    Path("adr/0001-exports.md").unlink()
    assert facts_after_import() == []
    unversioned({"adr/0001-exports.md": QUEUE})
    assert facts_after_import() == facts


@sqlite_only
def test_a_document_stays_retired_through_an_export(keywords_only, open_memory, new_address):
    unversioned({"notes/kiln.md": "The kiln is electric."})
    keywords_only.import_path("notes")
    Path("notes/kiln.md").unlink()
    keywords_only.import_path("notes")
    write("backup.jsonl", lines(*keywords_only.export()))
    copy = open_memory(new_address(), NO_MODEL)
    copy.import_path("backup.jsonl")
    assert (copy.recall("kiln"), copy.check().problems) == ([], [])
    write("notes/kiln.md", "The kiln burns gas.")
    copy.import_path("notes")
    assert contents(copy.recall("kiln")) == ["The kiln burns gas."]


@sqlite_only
def test_only_a_deleted_file_that_the_import_would_have_read_is_retired(keywords_only):
    names = ["notes/drafts/a.md", "notes/b.html", "notes/moved.md", "notes/ignored.md", "notes-old/c.md"]
    unversioned({name: f"The text of {name}." for name in names})
    keywords_only.import_path("notes", "notes-old"), keywords_only.import_path("notes/drafts", scope="ana")
    shutil.rmtree("notes/drafts"), shutil.rmtree("notes-old"), Path("notes/b.html").unlink()
    Path("notes/moved.md").rename("notes/here.md"), write("notes/.gitignore", "ignored.md")
    assert keywords_only.import_path("notes", format="text", exclude=["drafts"]).retired == []
    assert [Path(place).name for place in keywords_only.import_path("notes").retired] == ["b.html", "a.md"]
    assert keywords_only.import_path("notes", exclude=["here.md"]).retired == []
    assert [episode.scope for episode in current(keywords_only) if "drafts" in episode.content] == ["ana"]


@sqlite_only
def test_files_outside_a_sparse_checkout_are_not_deleted(keywords_only, shop):
    keywords_only.import_path("shop", format="text")
    git("shop", "sparse-checkout", "set", "--no-cone", "/docs/adr/")
    assert not Path("shop/docs/setup.md").exists()
    assert keywords_only.import_path("shop", format="text").retired == []


@sqlite_only
def test_a_deletion_is_seen_from_a_new_clone(keywords_only, shop):
    keywords_only.import_path("shop/docs")
    git("shop", "rm", "docs/glazes.md"), commit("shop", "Omar Haddad", "2025-01-01")
    git(".", "clone", "shop", "clone"), shutil.rmtree("shop", ignore_errors=True)
    report = keywords_only.import_path("clone/docs")
    assert (report.retired, report.added) == ([str(Path("clone/docs/glazes.md"))], {})


@sqlite_only
def test_the_command_reports_what_it_retired_restored_and_corrected(shell):
    unversioned({"notes/kiln.md": "The kiln is electric.", "notes/03-04-2025.md": "Wedged the clay."})
    assert "--date-order" in invoke("import", "notes").stderr
    Path("notes/kiln.md").unlink()
    output = invoke("import", "notes", "--date-order", "dmy").stdout
    assert f"Retired 1 document (deleted or left out): {Path('notes/kiln.md')}" in output
    assert "Corrected the date, author or other fields of 1 document." in output
    write("notes/kiln.md", "The kiln is electric.")
    assert "Restored 1 retired document." in invoke("import", "notes").stdout
