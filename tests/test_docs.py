import re

import pytest

from erstwhile import tools
from erstwhile.config import Config, load_config
from tests.promises.interface import promises
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def text(name):
    return (ROOT / "docs" / name).read_text("utf-8")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_a_pages_examples_run_in_order(page):
    exec(compile("\n".join(blocks(page, "python")), page.name, "exec"), {})


def test_every_example_of_settings_loads(tmp_path):
    examples = [block for page in PAGES for block in blocks(page, "yaml")]
    assert examples
    for example in examples:
        (tmp_path / "example.yaml").write_text(example)
        assert load_config(tmp_path / "example.yaml") != Config()


def test_every_command_tool_and_setting_is_documented():
    commands = {match[1] for line in promises() if (match := re.fullmatch(r"cli ((?:(?!takes|requires)\w+ ?)+)", line))}
    settings = {match[1] for line in promises() if (match := re.match(r"config\S*\.(\w+) takes", line))}
    assert [name for name in commands if f"`erstwhile {name}" not in text("cli.md")] == []
    assert [name for name in tools.OPERATIONS if f"`{name}`" not in text("tools.md")] == []
    assert [name for name in settings if f"`{name}`" not in text("configuration.md")] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
