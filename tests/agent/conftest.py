from pathlib import Path

import pytest

from erstwhile import agent
from erstwhile.testing import ScriptedModel


@pytest.fixture
def folder(tmp_path):
    (path := tmp_path / "work").mkdir()
    return path


@pytest.fixture
def run(memory, folder):
    """Runs a handler, with the rest of its agent.yaml as keyword arguments."""

    def run_(handler, input=None, *, memory=memory, scope=None, **manifest):
        return agent.run(agent.Agent.of(handler, **manifest), input, memory=memory, folder=folder, scope=scope)

    return run_


@pytest.fixture
def output(run):
    def output_(*arguments, **more):
        record = run(*arguments, **more)
        assert (record.status, record.error) == ("completed", None)
        return record.output

    return output_


@pytest.fixture
def write_agent(tmp_path):
    """Makes an agent's folder from the body of its handler."""

    def write(name, body, manifest="", head=""):
        path = Path(tmp_path, "agents", name)
        path.mkdir(parents=True, exist_ok=True)
        (path / "agent.yaml").write_text(manifest)
        lines = "".join(f"    {line}\n" for line in body.splitlines())
        (path / "agent.py").write_text(f"import asyncio, time\n{head}\nasync def run(ctx, input):\n{lines}")
        return path

    return write


@pytest.fixture
def model():
    return ScriptedModel()


@pytest.fixture
def scripted(open_memory, model):
    """A memory whose language model is `model`."""
    return open_memory(llm=model)
