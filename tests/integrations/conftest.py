import json

import pytest
from platformdirs import user_config_path

from tests.serving import in_thread
from tests.support import NO_MODEL, git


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


@pytest.fixture
def default_store(home, monkeypatch):
    """A user who has named no store and no settings file, and whose own settings turn the embedding model off."""
    for name in ("ERSTWHILE_STORE", "ERSTWHILE_CONFIG"):
        monkeypatch.delenv(name)
    (user_config_path("erstwhile", ensure_exists=True) / "config.yaml").write_text(json.dumps(NO_MODEL))


@pytest.fixture
def shop(tmp_path, monkeypatch):
    """The current folder: a repository with a commit and a document."""
    (folder := tmp_path / "shop" / "docs").mkdir(parents=True)
    (folder / "kiln.md").write_text("The kiln is electric.")
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Describe the kiln"]):
        git(folder.parent, *arguments)
    monkeypatch.chdir(folder.parent)
    return folder.parent
