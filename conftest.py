import pytest


@pytest.fixture(autouse=True)
def hooks_leave_no_process(away_from_the_users_own_files, monkeypatch):
    """A test that wants a resident process turns it on, and stops it."""
    monkeypatch.setenv("ERSTWHILE_HOOK_IDLE_SECONDS", "0")
