import shutil
import sys

import pytest

from tests.integrations.hooks.support import command, stop_residents


@pytest.fixture
def project(shell, open_memory):
    return open_memory(workspace=command("project"))


def _use_resident(state, monkeypatch):
    if sys.platform != "linux":
        pytest.skip("finds the resident process through XDG_STATE_HOME")
    monkeypatch.setenv("XDG_STATE_HOME", str(state))
    monkeypatch.setenv("ERSTWHILE_HOOK_IDLE_SECONDS", "60")
    monkeypatch.setenv("ERSTWHILE_HOOK_SECONDS", "30")


@pytest.fixture(scope="module")
def shared_home(tmp_path_factory):
    yield (folder := tmp_path_factory.mktemp("user"))
    stop_residents(folder / "state")


@pytest.fixture
def home(home, shared_home, request, monkeypatch):
    """Tests that use `resident` have one user, and so share a process as that user's projects would."""
    if "resident" not in request.fixturenames:
        return home
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(shared_home))
    for kind in ("CONFIG", "DATA"):
        monkeypatch.setenv(f"XDG_{kind}_HOME", str(shared_home / kind.lower()))
    return shared_home


@pytest.fixture
def resident(home, away_from_the_users_own_files, monkeypatch):
    _use_resident(home / "state", monkeypatch)
    yield
    for name in ("config", "state/erstwhile/hooks/conversations"):
        shutil.rmtree(home / name, ignore_errors=True)


@pytest.fixture
def own_resident(home, away_from_the_users_own_files, monkeypatch):
    _use_resident(home / "state", monkeypatch)
    yield
    stop_residents(home / "state")
