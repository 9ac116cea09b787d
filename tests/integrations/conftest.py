import pytest

from tests.serving import in_thread


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """No test may find, let alone edit, the settings of the clients on this machine."""
    (folder := tmp_path / "home").mkdir()
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(folder))
    for kind in ("CONFIG", "DATA", "STATE"):
        monkeypatch.setenv(f"XDG_{kind}_HOME", str(folder / kind.lower()))
    for name in ("CLAUDE_CONFIG_DIR", "CLAUDE_PROJECT_DIR", "CODEX_HOME", "LANGSMITH_TRACING", "LANGCHAIN_TRACING_V2"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("ERSTWHILE_HOOK_SECONDS", "6")
    return folder


@pytest.fixture
def server(address):
    with in_thread(address) as served:
        yield served
