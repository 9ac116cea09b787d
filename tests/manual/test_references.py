"""The manual's tables list all that the code has, and nothing else."""

import re
import tomllib
from importlib import import_module
from typing import Annotated

import pytest
import yaml
from pydantic import TypeAdapter

import erstwhile
from erstwhile import agent, config, operations, testing
from erstwhile.agent import manifest
from erstwhile.cli import transfer
from erstwhile.errors import ERRORS
from erstwhile.importers.formats import ALIASES, FORMATS
from erstwhile.integrations import adapter, langchain, langgraph, model_clients, openai_agents, pydantic_ai, toolkit
from erstwhile.types.base import Limits
from tests.manual import references
from tests.manual.pages import DOCS, MANUAL, PAGES, column, listed, page_named, prose, spans, tables
from tests.promises import interface
from tests.support import ROOT

SOURCE = ROOT / "src" / "erstwhile"
SECTIONS = {
    "embedder": config.EmbedderConfig,
    "reranker": config.RerankerConfig,
    "llm": config.LlmConfig,
    "task_memory": config.TaskMemoryConfig,
    "serving": config.ServingConfig,
    "limits": Limits,
}


@pytest.mark.parametrize("name", references.WRITERS)
def test_the_lists_of_tools_and_commands_are_current(name):
    assert page_named(name).read_text("utf-8") == references.current(name), "run: python -m tests.manual.references"


def stated_default(cell, field):
    if size := re.fullmatch(r"(\d+) MiB", cell):
        return int(size[1]) * 2**20
    reader = TypeAdapter(Annotated[field.annotation, None, *field.metadata])
    return reader.validate_python(yaml.safe_load(cell.strip("`").replace(",", ""))) if cell else None


def true_default(field):
    """None for a setting that is unset or empty until it is given."""
    default = None if field.is_required() else field.get_default(call_default_factory=True)
    return None if default in ("", [], {}) else default


@pytest.mark.parametrize(
    ("page", "heading", "model"),
    [
        ("configuration.md", "Key", config.Config),
        *(("configuration.md", f"Key under `{name}`", model) for name, model in SECTIONS.items()),
        ("agents.md", "Key under `limits`", manifest.RunLimits),
    ],
)
def test_each_setting_is_listed_with_its_default(page, heading, model):
    (rows,) = (rows for headings, rows in tables(page_named(page)) if headings[:2] == [heading, "Default"])
    stated = {name: default for names, default, *_ in rows for name in spans(names)}
    fields = {name: one for name, one in model.model_fields.items() if not (heading == "Key" and name in SECTIONS)}
    assert stated.keys() == fields.keys()
    assert {name: stated_default(stated[name], one) for name, one in fields.items()} == {
        name: true_default(one) for name, one in fields.items()
    }


def test_the_keys_of_a_manifest_are_listed():
    assert listed("agents.md", "Key") == manifest.Manifest.model_fields.keys()


def test_the_variables_are_listed():
    code = "".join(path.read_text("utf-8") for path in SOURCE.rglob("*.py"))
    of_task_memory = {f"TASK_MEMORY_{name}" for name in re.findall(r'_setting\(config, "\w+", "(\w+)"\)', code)}
    assert listed("configuration.md", "Variable") == {*re.findall(r'"(ERSTWHILE_\w+)"', code), *of_task_memory}


def test_the_groups_of_tools_and_the_errors_are_listed():
    assert listed("tools.md", "Group") == operations.declared().groups.keys()
    stated = zip(*(column("tools.md", heading) for heading in ("Code", "HTTP", "Exception")), strict=True)
    assert set(stated) == {(f"`{code}`", str(kind.status), f"`{kind.__name__}`") for code, kind in ERRORS.items()}


def test_the_routes_are_listed():
    routes = {
        f"{'GET' if method == 'websocket' else method.upper()} {re.sub(r'(?<=/v1/tools/).+', 'NAME', path)}"
        for _, method, path in map(str.split, interface.routes())
    }
    assert listed("server.md", "Route") == routes | {"GET /", "/ui/..."}


def test_the_formats_are_listed_in_the_manual_and_the_help():
    assert listed("importing.md", "`--format`") == set(re.split(", | or ", transfer._FORMATS)) == {*FORMATS, *ALIASES}


def test_the_extras_are_listed():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    assert listed("installing.md", "Extra") == project["optional-dependencies"].keys()


def test_the_layout_names_every_package_and_module():
    names = {path.name for path in SOURCE.iterdir() if path.name[0] != "_" and path.suffix in ("", ".py")}
    assert listed("architecture.md", "In `src/erstwhile`") == names


def test_every_member_of_ctx_is_named():
    said = set(re.findall(r"\w+", " ".join(spans(prose(page_named("ctx.md"))))))
    members = {line.rpartition(".")[2] for line in interface.python_names() if re.fullmatch(r"python ctx\S+", line)}
    of_plain_values = {*dir(dict), *dir(str)} - {"get", "update", "count"}
    assert members - said - of_plain_values == set()


def test_the_api_reference_has_every_public_name():
    text = "".join(map(prose, DOCS.glob("api/*.md")))
    paths = [path.rpartition(".") for path in re.findall(r"^::: (\S+)", text, re.MULTILINE)]
    documented = {getattr(import_module(module), name) for module, _, name in paths}
    modules = (
        erstwhile,
        agent,
        testing,
        adapter,
        langchain,
        langgraph,
        model_clients,
        openai_agents,
        pydantic_ai,
        toolkit,
    )
    public = {getattr(module, name) for module in modules for name in module.__all__}
    # The adapter's own entry describes that constant.
    assert documented == public - {adapter.SHARED}


def test_the_navigation_lists_every_page():
    listed_pages = re.findall(r'"([\w/-]+\.md)"', (ROOT / "zensical.toml").read_text("utf-8").partition("nav = ")[2])
    assert sorted(DOCS / name for name in listed_pages) == MANUAL


def test_the_readme_links_to_every_page():
    linked = {ROOT / path for path in re.findall(r"\((docs/[\w/-]+\.md)", prose(page_named("README.md")))}
    # The README links to CONTRIBUTING.md itself, instead of the page that includes it.
    assert linked == set(MANUAL) - {page_named("development.md")}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_work_on_github(page):
    """The site's build checks only the pages under docs/, and derives anchors in its own way."""
    for name, anchor in re.findall(r"\](?:\(|: )(?!https?:)([^)#\s]*)#?([^)\s]*)", prose(page)):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
