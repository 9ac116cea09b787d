import gc
import json
import os
from collections import defaultdict
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings
from sqlalchemy import Engine, event
from sqlalchemy.util import LRUCache

from erstwhile import Memory
from erstwhile.config import DEFAULT_MODEL
from erstwhile.providers.onnx import OnnxModel
from tests import citus, forking, postgres, templates
from tests.support import NO_MODEL, ROOT, Clock, WordEmbedder

# These packages hold no SQL, and running each of their tests on both engines would make CI too slow.
SAMPLED_ON_POSTGRES = {"agent", "cli", "importers", "integrations", "knowledge", "lessons", "profile", "traces"}

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_xdist_auto_num_workers():
    # One more than the cores, because some tests wait for a disk, a lease or another process.
    return None if "PYTEST_XDIST_AUTO_NUM_WORKERS" in os.environ else (os.cpu_count() or 1) + 1


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keeps the garbage collector from walking the imported modules again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(10_000)
        gc.enable()


def pytest_collection_modifyitems(config, items):
    """Samples the repeats on PostgreSQL, and starts the slow tests first, so that none is left running alone."""
    if not os.environ.get("ERSTWHILE_TEST_ALL"):
        left_out = engine_repeats(items)
        config.hook.pytest_deselected(items=list(left_out))
        items[:] = [item for item in items if item not in left_out]
    items.sort(key=lambda item: item.get_closest_marker("slow") is None)


def engine_repeats(items):
    """Three in four of each sampled file's PostgreSQL cases that also run on SQLite. The first is always kept."""
    on_sqlite, repeats = set(), defaultdict(list)
    for item in items:
        engine = getattr(getattr(item, "callspec", None), "params", {}).get("new_address")
        if engine == "sqlite":
            on_sqlite.add(item.function)
        elif engine == "postgres" and item.path.relative_to(ROOT).parts[1] in SAMPLED_ON_POSTGRES:
            repeats[item.path].append(item)
    both = ([item for item in found if item.function in on_sqlite] for found in repeats.values())
    return {item for found in both for index, item in enumerate(found) if index % 4}


@pytest.fixture(scope="session", autouse=True)
def environment_of_new_processes():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
        # For the projects whose tests an agent runs. Loading our plugins would take them seconds.
        patch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
        forking.parent()
        yield


class CompiledStatements(LRUCache):
    """A cache for all engines. SQLAlchemy keeps one for each, so every test would compile its statements again."""

    def get(self, key, default=None):
        return super().get((key[0].name, *key[1:]), default)

    def __setitem__(self, key, value):
        super().__setitem__((key[0].name, *key[1:]), value)


@pytest.fixture(scope="session", autouse=True)
def statements_are_compiled_once():
    compiled = CompiledStatements(3000)
    event.listen(Engine, "engine_connect", lambda connection: connection.execution_options(compiled_cache=compiled))


@pytest.fixture(scope="session", autouse=True)
def the_default_model_is_loaded_once():
    """Each memory would load its own copy, which takes longer than most tests. Any other model loads as usual."""
    load, loaded = OnnxModel._open, []

    def load_once(model):
        if (model._model, model._file) != (DEFAULT_MODEL, None):
            return load(model)
        if not loaded:
            loaded.append(load(model))
        return loaded[0]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(OnnxModel, "_open", load_once)
        yield


@pytest.fixture(autouse=True)
def away_from_the_users_own_files(tmp_path, tmp_path_factory, monkeypatch):
    for name in list(os.environ):
        if name.startswith("ERSTWHILE_") and not name.startswith("ERSTWHILE_TEST_"):
            monkeypatch.delenv(name)
    for kind in ("CONFIG", "DATA", "STATE"):
        monkeypatch.setenv(f"XDG_{kind}_HOME", str(tmp_path_factory.getbasetemp() / "users" / tmp_path.name / kind))
    monkeypatch.delenv("CLAUDE_PROJECT_DIR", raising=False)
    (tmp_path / "empty.yaml").touch()
    monkeypatch.setenv("ERSTWHILE_CONFIG", str(tmp_path / "empty.yaml"))
    # A test that wants the hooks' resident process turns it on, and stops it.
    monkeypatch.setenv("ERSTWHILE_HOOK_IDLE_SECONDS", "0")
    monkeypatch.setenv("ERSTWHILE_STORE", str(tmp_path / "unnamed.db"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["sqlite", "postgres"])
def new_address(request, tmp_path):
    """Gives the address of a store that doesn't exist yet. A test that uses a store has a case for each engine."""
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
            if store == address:
                templates.initialize(address)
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
