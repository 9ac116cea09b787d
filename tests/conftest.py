import json
import os
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from sqlalchemy import Engine, event

from erstwhile import Memory
from tests import citus, postgres
from tests.support import NO_MODEL, Clock, WordEmbedder

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def away_from_the_users_own_files(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith("ERSTWHILE_") and not name.startswith("ERSTWHILE_TEST_"):
            monkeypatch.delenv(name)
    (tmp_path / "empty.yaml").touch()
    monkeypatch.setenv("ERSTWHILE_CONFIG", str(tmp_path / "empty.yaml"))
    monkeypatch.setenv("ERSTWHILE_STORE", str(tmp_path / "unnamed.db"))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent.parent), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["sqlite", "postgres"])
def new_address(request, tmp_path):
    """Gives the address of a store that doesn't exist yet. Every test that uses a store runs on both engines."""
    if request.param == "sqlite":
        numbers = iter(range(1000))
        yield lambda: str(tmp_path / f"store-{next(numbers)}.db")
        return
    postgres.server_url()
    with ExitStack() as stack:
        yield lambda: stack.enter_context(postgres.new_schema())


@pytest.fixture(autouse=True)
def statements_keep_to_the_rules_of_citus():
    statements = set()

    def note(connection, cursor, statement, *_):
        if connection.dialect.name == "postgresql":
            statements.add(statement)

    event.listen(Engine, "before_cursor_execute", note)
    yield statements
    event.remove(Engine, "before_cursor_execute", note)
    assert {statement: reason for statement in statements if (reason := citus.violation(statement))} == {}


@pytest.fixture
def address(new_address):
    return new_address()


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def open_memory(address, clock):
    """Opens the test's store, with a stub embedder and no background thread unless told otherwise."""
    with ExitStack() as stack:

        def open_(store=address, config=None, **arguments):
            arguments = {
                "clock": clock,
                "embedder": None if "embedder" in (config or {}) else WordEmbedder(),
            } | arguments
            return stack.enter_context(Memory(store, config={"background": False} | (config or {}), **arguments))

        yield open_


@pytest.fixture
def memory(open_memory):
    return open_memory()


@pytest.fixture
def keywords_only(open_memory):
    return open_memory(config=NO_MODEL)


@pytest.fixture
def real(open_memory):
    """A memory with the default embedding model."""
    return open_memory(embedder=None)


@pytest.fixture
def shell(address, tmp_path, monkeypatch):
    """Points commands at the test's store, with no embedding model."""
    (tmp_path / "no-model.yaml").write_text(json.dumps(NO_MODEL))
    monkeypatch.setenv("ERSTWHILE_CONFIG", str(tmp_path / "no-model.yaml"))
    monkeypatch.setenv("ERSTWHILE_STORE", address)
