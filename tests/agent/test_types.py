"""The types of what ctx returns."""

import inspect
import os
import re
import typing
from datetime import date, datetime

import pytest
from mypy import api
from pydantic import BaseModel

from erstwhile.agent import members, memories, results
from erstwhile.types import consolidation, entities, episodes, knowledge, lessons, profile, runs, search, state

HANDLER = """
from pydantic import BaseModel
from erstwhile.agent import Context

class Answer(BaseModel):
    text: str

async def run(ctx: Context) -> str:
    reply = await ctx.llm.chat("Hello")
    hit = (await ctx.memory.persistent.recall("kiln"))[0]
    result = await ctx.loop("Hello", output=Answer)
    print(reply["content"], reply.usage.input_tokens + 1, result.output.text, ctx.input.anything)
    print(reply.contnet)
    print(reply.usage.imput_tokens)
    print(reply.tool_calls[0].function.nmae)
    print(hit.scoer)
    print(result.output.txet)
    print(ctx.workspace.scpoe)
    print((await ctx.files.search("kiln")).matches[0].pth)
    return hit.content
"""
# Only the modules that declare ctx are read, which takes a fraction of the time.
MYPY_CONFIG = """
[mypy]
strict = True
follow_imports = skip
[mypy-erstwhile.agent,erstwhile.agent.context,erstwhile.agent.loop,erstwhile.agent.members,erstwhile.agent.memories]
follow_imports = silent
[mypy-erstwhile.agent.results,erstwhile.providers.structured,pydantic,pydantic.main]
follow_imports = silent
"""


def test_mypy_catches_misspelt_fields_and_nothing_else(tmp_path):
    (path := tmp_path / "handler.py").write_text(HANDLER)
    (config := tmp_path / "mypy.ini").write_text(MYPY_CONFIG)
    report = api.run([str(path), f"--config-file={config}", f"--cache-dir={os.devnull}"])[0]
    errors = [line for line in report.splitlines() if ": error:" in line]
    misspelt = [re.search(r'has no attribute "(\w+)"|$', line)[1] for line in errors]
    assert misspelt == ["contnet", "imput_tokens", "nmae", "scoer", "txet", "scpoe", "pth"], report


def test_only_the_agents_own_values_are_untyped():
    classes = [value for module in (members, memories) for value in vars(module).values() if inspect.isclass(value)]
    untyped = {
        f"{owner.__name__}.{name}"
        for owner in classes
        if issubclass(owner, members.Member)
        for name, method in vars(owner).items()
        if inspect.isfunction(method) and method.__annotations__["return"] is typing.Any
    }
    assert untyped == {"Tools.call", "Children.wait", "Kv.get"}


def assert_mirrors(result, model):
    declared = typing.get_type_hints(result)
    fields = {field.serialization_alias or name: field.annotation for name, field in model.model_fields.items()}
    assert declared.keys() == fields.keys() - {"items"}, result
    for name, annotation in declared.items():
        ours, theirs = (set(leaves(each)) for each in (annotation, fields[name]))
        assert theirs.isdisjoint({date, datetime}) or str in ours, (result, name)
        for inner in (leaf for leaf in ours if inspect.isclass(leaf) and issubclass(leaf, results.Result)):
            assert_mirrors(inner, next(leaf for leaf in theirs if issubclass(leaf, BaseModel)))


def leaves(annotation):
    arguments = typing.get_args(annotation)
    return [leaf for argument in arguments for leaf in leaves(argument)] if arguments else [annotation]


@pytest.mark.parametrize(
    ("result", "model"),
    [
        (results.Assembled, runs.Assembled),
        (results.Beat, state.Beat),
        (results.Brief, profile.Brief),
        (results.BriefItem, profile.BriefItem),
        (results.Document, state.Document),
        (results.EntityView, entities.EntityView),
        (results.Episode, episodes.Episode),
        (results.EpisodeDetail, episodes.EpisodeDetail),
        (results.Event, episodes.Event),
        (results.Fact, knowledge.Fact),
        (results.Hit, search.Hit),
        (results.Lesson, lessons.Lesson),
        (results.Match, state.Match),
        (results.Neighbour, state.Adjacent),
        (results.Statement, profile.Statement),
        (results.Suggestion, consolidation.Suggestion),
        (results.Usage, runs.Usage),
    ],
)
def test_a_result_declares_the_fields_of_its_operations_reply(result, model):
    assert_mirrors(result, model)


@pytest.mark.parametrize("new_address", ["sqlite"], indirect=True)
def test_a_result_is_a_dict_that_is_read_by_key_or_attribute_at_any_depth(output, folder):
    (folder / "kiln.py").write_text("def fire(): ...\n")

    async def handler(ctx, input):
        found, denied = await ctx.files.search("fire"), await ctx.files.read("../outside")
        assert found.matches[0].path == found["matches"][0]["path"] == "kiln.py"
        assert (isinstance(denied, results.Failure), denied.rule) == (True, "outside_workspace")
        with pytest.raises(AttributeError, match="its keys are matches, truncated"):
            found.matchs  # noqa: B018
        with pytest.raises(AttributeError, match="because the call failed"):
            denied.text  # noqa: B018
        return found

    assert output(handler) == {
        "matches": [{"path": "kiln.py", "line": 1, "text": "def fire(): ..."}],
        "truncated": False,
    }
