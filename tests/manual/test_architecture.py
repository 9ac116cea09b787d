"""The architecture page's recipes, carried out as it describes them."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from erstwhile import Memory, operations
from erstwhile.importers import formats
from tests.manual.pages import blocks, page_named
from tests.support import NO_MODEL, ROOT, sqlite_only

NEW_KIND, *OTHER_RECIPES = blocks(page_named("architecture.md"), "python")


@sqlite_only
def test_a_kind_of_knowledge_takes_one_package_and_one_registration(address, tmp_path):
    package = shutil.copytree(ROOT / "src/erstwhile", tmp_path / "src/erstwhile")
    (package / "knowledge/links").mkdir()
    (package / "knowledge/links/__init__.py").write_text(NEW_KIND)
    types = package / "types/episodes.py"
    types.write_text(types.read_text("utf-8").replace('"plan", "lesson"]', '"plan", "lesson", "link"]'), "utf-8")
    environment = os.environ | {"PYTHONPATH": str(package.parent)}
    program = [sys.executable, Path(__file__).with_name("new_kind.py"), address]
    result = subprocess.run(program, env=environment, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stdout) == (0, "done\n"), result.stderr


def test_the_new_tool_and_importer_work_once_they_are_listed(monkeypatch):
    added = {}
    exec("\n".join(OTHER_RECIPES), added)
    monkeypatch.setitem(operations.declared().by_name, "memory_authors", added["authors"])
    monkeypatch.setitem(formats._JSON_FORMATS, "bookmarks", type("Reader", (), added))
    Path("saved.json").write_text('[{"href": "https://example.com/kilns", "note": "On kilns", "user": "ada"}]')
    with Memory(config=NO_MODEL | {"background": False}) as memory:
        assert [memory.import_path("saved.json").added for _ in range(2)] == [{"document": 1}, {}]
        assert memory.call("memory_authors") == {"authors": ["ada"], "llmContent": '{"authors":["ada"]}'}
