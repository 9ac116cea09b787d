"""Whatever the manual calls ours exists: in its prose, and in the examples that can't be run."""

import re
from functools import cache

import pytest

from erstwhile import operations
from tests.manual import references, shell
from tests.manual.pages import PAGES, column, listed, prose, spans
from tests.promises.interface import accepted, offered
from tests.support import ROOT

_LOOKS_LIKE_OURS = re.compile(
    r"(?:memory|episodic|experience|kv|json|markdown|narrative|kg|vector|runs)_[a-z][a-z_]*$"
    r"|(?:ctx|memory|limits|serving|task_memory)(?:\.(?!db$|py$)\w+)+"
)
# The ways in which a line of shell comes to run our command.
_OUR_COMMAND = re.compile(r'(?:^|env\.py |[|&(] ?|/bin/)erstwhile"? ([^|&>)]*)|compose .* run --rm server (.*)')


@cache
def names():
    """The public interface as the manual spells it, such as `memory.recall`, `memory_recall.k` and `llm.model`."""
    found = listed("configuration.md", "Variable") | {"llmContent", "memory.config"}
    # The promised interface leaves out private tools and the inner fields of replies, which the manual may still name.
    replies = (
        accepted(f"tool {name} out", tool.output_schema()) for name, tool in operations.declared().by_name.items()
    )
    for line in offered().union(*replies):
        if member := re.fullmatch(r"python (\S+)", line):
            found.add(re.sub(r"^Memory\.", "memory.", member[1]))
        elif tool := re.match(r"tool (\w+) (?:in|out)(\S*)(?: takes (\S+))?", line):
            found |= {tool[1], tool[1] + tool[2].replace("[]", ""), tool[2].rpartition(".")[2], tool[3]}
        elif setting := re.match(r"(?:config|manifest)\.(\S+)(?: takes (\S+))?", line):
            found |= {setting[1].replace("[]", ""), setting[1].rpartition(".")[2], setting[2]}
    return found


@cache
def flags():
    """Those of each command, by its words."""
    return {
        words: {"--help", *(flag for one in command.params for flag in [*one.opts, *one.secondary_opts])}
        for words, _, command in references.commands()
    }


def is_a_command(text):
    words = re.sub(r" #.*", "", text).split()
    known = flags().get(tuple(words[:1])) or flags().get(tuple(words[:2]))
    return known is not None and known.issuperset(word for word in words if re.match(r"--?[a-z]", word))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_commands_and_flags_on_a_page_exist(page):
    texts = [*shell.lines(page), *spans(prose(page))]
    commands = [ours or in_docker for text in texts for ours, in_docker in _OUR_COMMAND.findall(text)]
    alone = {span.split()[0] for span in spans(prose(page)) if re.match(r"--[a-z]", span)}
    assert [text for text in commands if not (is_a_command(text) or text.startswith("COMMAND"))] == []
    if page.name not in ("CONTRIBUTING.md", "benchmarks.md", "faults.md", "speed.md"):
        assert alone - {"--version"}.union(*flags().values()) == set()


@pytest.mark.parametrize("page", [page for page in PAGES if page.name != "equivalents.md"], ids=lambda page: page.name)
def test_the_tools_methods_and_settings_on_a_page_exist(page):
    named = {found[0] for span in spans(prose(page)) if (found := _LOOKS_LIKE_OURS.match(span))}
    assert named - names() == set()


def test_the_modules_that_the_examples_run_exist():
    modules = {name for page in PAGES for line in shell.lines(page) for name in re.findall(r"^python -m (\S+)", line)}
    paths = [ROOT / name.replace(".", "/") for name in modules]
    assert [path for path in paths if not (path.is_dir() or path.with_suffix(".py").exists())] == []


def test_each_of_our_equivalents_exists():
    cells = column("equivalents.md", "Erstwhile")
    assert [cell for cell in cells if not (spans(cell) or cell == "None")] == []
    assert {name for name in listed("equivalents.md", "Erstwhile") if not name.startswith("erstwhile ")} <= names()
