import shutil
from pathlib import Path

import pytest

from erstwhile.text.hashing import digest
from tests.importers.files import current, repository, write, zipped
from tests.support import git, sqlite_only


def record(number, title, status="Accepted"):
    text = f"# {number}. {title}\n\n## Status\n\n{status}\n\n## Context\n\nWe need storage.\n\n## Decision\n\n{title}."
    return {f"docs/adr/{number:04}-{title.lower().replace(' ', '-')}.md": text}


SHOP = record(1, "Use MySQL")
FIRST, SECOND = record(1, "Use files"), record(2, "Use SQLite", "Accepted\n\nSupersedes 0001")
BLOG = FIRST | SECOND


def superseded(memory):
    """The files of the records that another record supersedes."""
    decisions = current(memory, type="decision")
    files = [Path(decision.key).name for decision in decisions if memory.get(decision.id).superseded_by]
    assert len(files) == sum(hit.status == "superseded" for hit in memory.recall("storage", k=20))
    return files


def save(folder, files):
    return [write(Path(folder, name), text) for name, text in files.items()]


@pytest.mark.parametrize("way", ["together", "apart", "absolute", "inside", "parent", "zips", "singly", "no git"])
def test_a_record_supersedes_only_within_its_own_repository(keywords_only, monkeypatch, way):
    memory, files = keywords_only, [*save("all/shop", SHOP), *save("all/blog", BLOG)]
    tops = [Path("all", name) if way == "no git" else repository(f"all/{name}") for name in ("shop", "blog")]
    if way == "inside":
        for top in [top.resolve() for top in tops]:
            monkeypatch.chdir(top)
            memory.import_path("docs/adr")
    elif way == "together":
        memory.import_path(*tops, format="text")
    else:
        ways = {"parent": ["all"], "zips": map(zipped, tops), "singly": files, "absolute": map(Path.resolve, tops)}
        for path in ways.get(way, [top / "docs/adr" for top in tops]):
            memory.import_path(path, format="text" if way == "absolute" else None)
    assert (superseded(memory), len(current(memory))) == (["0001-use-files.md"], 3)


@sqlite_only
@pytest.mark.parametrize("zips", [False, True])
def test_the_same_boilerplate_record_is_in_both_series(keywords_only, zips):
    for top in (repository("shop", FIRST), repository("blog", BLOG)):
        keywords_only.import_path(zipped(top) if zips else top / "docs")
    assert (superseded(keywords_only), len(current(keywords_only))) == (["0001-use-files.md"], 3)


@sqlite_only
@pytest.mark.parametrize("folders", [("shop/adr", "blog/adr"), ("adr/shop", "adr/blog"), ("adr", "adr/blog")])
def test_folders_of_one_repository_that_number_separately_are_separate_series(keywords_only, folders):
    for folder, files in zip(folders, (SHOP, BLOG), strict=True):
        save(f"mono/{folder}", {Path(name).name: text for name, text in files.items()})
    keywords_only.import_path(repository("mono"), format="text")
    assert superseded(keywords_only) == ["0001-use-files.md"]


@sqlite_only
@pytest.mark.parametrize("subfolder", ["archive", "superseded/2021", "storage"])
@pytest.mark.parametrize("imported_before", [False, True])
def test_an_old_record_in_a_subfolder_stays_in_its_series(keywords_only, subfolder, imported_before):
    (old,) = save(repository("blog"), FIRST)
    if imported_before:
        keywords_only.import_path("blog/docs")
    save("blog", SECOND)
    write(old.parent / subfolder / old.name, old.read_text().replace("Accepted", "Superseded"))
    old.unlink()
    keywords_only.import_path("blog/docs")
    assert (superseded(keywords_only), len(current(keywords_only))) == ([old.name], 2)


@sqlite_only
@pytest.mark.parametrize("move", [("blog", "site"), ("blog/docs/adr", "blog/decisions"), "clone"])
@pytest.mark.parametrize("singly", [False, True])
def test_a_series_keeps_its_name_when_moved_or_cloned(keywords_only, move, singly):
    keywords_only.import_path(repository("shop", SHOP) / "docs", repository("blog", FIRST) / "docs")
    git(".", "clone", "blog", "site") if move == "clone" else shutil.move(*move)
    folder = Path("blog/decisions" if "blog/decisions" in move else "site/docs/adr")
    (new,) = save(folder, {Path(name).name: text for name, text in SECOND.items()})
    keywords_only.import_path(new if singly else folder)
    assert (superseded(keywords_only), len(current(keywords_only))) == (["0001-use-files.md"], 3)


def store_with_the_folders_name_as_series(memory, paths):
    """Stores records as releases did before a series had a unique name."""
    for path in paths:
        metadata = {"path": path.name, "decision_id": f"ADR-{path.name[:4]}", "series": path.parent.name}
        text = path.read_text()
        fields = {"type": "decision", "content": text, "source": "file", "key": f"file:{path.resolve()}"}
        item = {"record": "item", "identity": digest(None, "file", text), "snapshot": True}
        metadata |= {"supersedes": ["ADR-0001"]} if "Supersedes" in text else {}
        memory.call("memory_import", {"records": [item | fields | {"metadata": metadata}]})


@pytest.mark.parametrize("named", ["blog/docs", "shop/docs", f"blog/{next(iter(SECOND))}"])
def test_importing_again_separates_series_that_were_stored_under_one_name(keywords_only, named):
    store_with_the_folders_name_as_series(keywords_only, save("shop", SHOP) + save("blog", BLOG))
    ids = {episode.id for episode in current(keywords_only)}
    assert keywords_only.import_path(named, dry_run=True).added == {}
    assert len(superseded(keywords_only)) == 2
    assert keywords_only.import_path(named).added == {}
    assert superseded(keywords_only) == ["0001-use-files.md"]
    assert {episode.id for episode in keywords_only.list().episodes} == ids


def test_a_new_record_joins_a_series_that_was_stored_under_its_folders_name(keywords_only):
    store_with_the_folders_name_as_series(keywords_only, save("blog", FIRST))
    keywords_only.import_path(*save("blog", SECOND), *save("shop", SHOP))
    assert superseded(keywords_only) == ["0001-use-files.md"]
    assert len(current(keywords_only, metadata={"series": "adr"})) == 2
