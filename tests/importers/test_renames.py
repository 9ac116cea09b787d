import shutil
from pathlib import Path

import pytest

from tests.importers.files import current, repository, write, zipped
from tests.support import git, sqlite_only

TERMS = """
Payment is due within thirty days of the date above. Please quote the reference with any transfer.
Goods remain our property until they are paid for in full. Late payments bear interest at the statutory rate.
Any damage must be reported in writing on the day of delivery, and the packaging kept for inspection.
We thank you for your custom, and look forward to working with you again.
"""
GUIDE = """# Firing the kiln

Status: draft

Load the shelves from the bottom, and leave a gap between the pots. Close the door and check the latch.
Raise the heat slowly for the first 3 hours, so that the last of the water can escape.
Hold the top temperature until the cone bends. Then switch off and write the time in the log.
Never open the door before the kiln is cool to the touch. Sweep the floor after unloading.
"""


def paths(memory):
    return sorted(episode.metadata["path"] for episode in current(memory))


def replace_file(memory, old, old_text, new, new_text):
    """Returns what was retired as deleted, which a renamed file is not."""
    memory.import_path(write(f"docs/{old}", old_text).parent)
    Path("docs", old).unlink()
    write(f"docs/{new}", new_text)
    return memory.import_path("docs").retired


def test_another_invoice_on_the_same_template_is_a_second_document(memory):
    invoice = "# Invoice {}\n\nTo Harbour Bakery, for {} euros.\n" + TERMS
    first, second = invoice.format(4401, 120), invoice.format(4402, 95)
    assert replace_file(memory, "invoice-4401.md", first, "invoice-4402.md", second) == ["docs/invoice-4401.md"]
    assert paths(memory) == ["docs/invoice-4402.md"]


OTHER_DOCUMENTS = {
    "an id": ("a.md", "b.md", "Sale\n\nThis is order {} of ours.", "4401", "4402"),
    "two amounts": ("a.md", "b.md", "Sale\n\nWe sold {0} pots and {0} lids.", "12", "15"),
    "a number in the title": ("a.md", "b.md", "# Sprint {}", "7", "8"),
    "a name": ("a.md", "b.md", "Letter\n\nDear {}, here are our terms.", "Ann", "Ben"),
    "a name that opens a sentence": ("a.md", "b.md", "Letter\n\n{} accepts these terms.", "Ann", "Ben"),
    "a name without capitals": ("a.md", "b.md", "合同\n\n客户是{}。", "王明", "李华"),
    "a form's field": ("a.md", "b.md", "Order\n\n**Glaze:** {}", "blue", "green"),
    "a table's cell": ("a.md", "b.md", "Order\n\n| glaze | {} |", "blue", "green"),
    "the file's subject": ("mugs.md", "bowls.md", "Order\n\nThis covers all {}.", "mugs", "bowls"),
    "dated notes": ("2025-06-14.md", "2025-06-15.md", "Notes\n\nWe fixed the {}.", "roof", "door"),
    "weekdays": ("monday.md", "friday.md", "Notes\n\nWe fixed the {}.", "roof", "door"),
    "years' folders": ("2024/notes.md", "2025/notes.md", "Notes\n\nWe fixed the {}.", "roof", "door"),
}


@sqlite_only
@pytest.mark.parametrize("kind", OTHER_DOCUMENTS)
def test_a_file_that_differs_in_what_identifies_it_replaces_nothing(keywords_only, kind):
    old, new, head, before, after = OTHER_DOCUMENTS[kind]
    retired = replace_file(keywords_only, old, head.format(before) + TERMS, new, head.format(after) + TERMS)
    assert retired == [f"docs/{old}"]


@sqlite_only
def test_lines_that_other_files_share_are_no_evidence_of_a_rename(keywords_only):
    write("docs/c.md", f"{TERMS}we ordered more clay")
    retired = replace_file(keywords_only, "a.md", f"{TERMS}we fixed the roof", "b.md", f"{TERMS}we hired a driver")
    assert retired == ["docs/a.md"]


EDITS = {
    "nothing": ("", ""),
    "a word": ("slowly", "gently"),
    "a figure": ("3 hours", "4 hours"),
    "the title": ("Firing the kiln", "Using the kiln"),
    "the status": ("draft", "final"),
    "a new paragraph": ("Never open", "Ask Mira on 0161 555 if the 2 lamps stay on.\n\nNever open"),
    "a removed sentence": (" Sweep the floor after unloading.", ""),
    "a rewritten sentence": ("Sweep the floor after unloading.", "Put the tools away when you have finished."),
    "the line breaks": (". ", ".\n"),
}


@sqlite_only
@pytest.mark.parametrize("edit", EDITS)
def test_a_rename_with_a_modest_edit_is_followed(keywords_only, edit):
    assert replace_file(keywords_only, "firing-v1.md", GUIDE, "kiln/using-v2.md", GUIDE.replace(*EDITS[edit])) == []
    assert paths(keywords_only) == ["docs/kiln/using-v2.md"]


@pytest.mark.parametrize("together", [True, False])
def test_two_repositories_with_the_same_file_each_keep_theirs(keywords_only, together):
    folders = [repository(name, {"README.md": GUIDE, "docs/copy.md": GUIDE}) for name in ("shop", "blog")]
    assert keywords_only.import_path(*folders, format="text", dry_run=True).added == {"document": 2}
    for named in [folders] if together else [[folder] for folder in folders]:
        keywords_only.import_path(*named, format="text")
    assert keywords_only.import_path(*folders, format="text").added == {}
    write("blog/README.md", "A blog."), Path("blog/docs/copy.md").unlink()
    keywords_only.import_path("blog", format="text")
    assert [episode.content for episode in current(keywords_only) if "shop" in Path(episode.key).parts] == [
        GUIDE.strip()
    ]


@sqlite_only
def test_two_zips_with_the_same_file_each_keep_theirs(keywords_only):
    write("shop/README.md", GUIDE), write("blog/README.md", GUIDE)
    assert keywords_only.import_path(zipped("shop"), zipped("blog")).added == {"document": 2}


@sqlite_only
def test_a_deleted_repositorys_file_is_not_replaced_by_anothers(keywords_only):
    keywords_only.import_path(repository("shop", {"README.md": GUIDE}), format="text")
    shutil.move("shop", "elsewhere")
    keywords_only.import_path(repository("blog", {"README.md": f"{GUIDE}Then post it."}), format="text")
    assert paths(keywords_only) == ["blog/README.md", "shop/README.md"]


@sqlite_only
def test_a_clone_a_worktree_or_a_moved_repository_duplicates_nothing(keywords_only):
    keywords_only.import_path(repository("shop", {"README.md": GUIDE, "terms.md": TERMS}), format="text")
    git("shop", "worktree", "add", "../tree"), git(".", "clone", "shop", "clone")
    for folder in ("tree", "clone", "shop"):
        assert keywords_only.import_path(folder, format="text").added == {}
    write(Path("shop").rename("moved") / "README.md", f"{GUIDE}Then rest.")
    keywords_only.import_path("moved", format="text")
    assert paths(keywords_only) == ["moved/README.md", "moved/terms.md"]
