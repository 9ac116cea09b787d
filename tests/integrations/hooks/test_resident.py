"""The life of the resident process, and what it keeps apart."""

import json
import os
import shutil
import signal
import stat
import subprocess
import sys
import tempfile
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client
from pathlib import Path

import pytest

import erstwhile
from tests.integrations.hooks.support import (
    DECISION,
    QUESTION,
    address_files,
    has_exited,
    hook,
    residents,
    turn,
)
from tests.support import NO_MODEL, eventually, sqlite_only

pytestmark = [sqlite_only, pytest.mark.usefixtures("shell")]


def test_one_private_process_answers_and_the_hook_loads_no_slow_library(project, resident):
    project.remember(DECISION)
    event = json.dumps({"hook_event_name": "UserPromptSubmit", "prompt": QUESTION})
    line = [sys.executable, "-X", "importtime", "-m", "erstwhile", "hook"]
    done = subprocess.run(line, input=event, capture_output=True, text=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert DECISION in done.stdout and "json" in loaded and not loaded & {"sqlalchemy", "pydantic", "numpy", "typer"}
    (running,) = residents()
    for path in (address_files()[0], Path(running["socket"]).parent):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0
    with pytest.raises(AuthenticationError):
        Client(running["socket"], authkey=b"a wrong key")
    assert DECISION in hook() and residents() == [running]


def test_one_projects_variables_and_store_never_serve_another(resident, open_memory, new_address, monkeypatch):
    Path("no-model.yaml").write_text(
        json.dumps(NO_MODEL | {"task_memory": {"enabled": "${LESSONS}", "data_file": False}})
    )
    monkeypatch.setenv("ERSTWHILE_WORKSPACE", "shop")
    first, second = new_address(), new_address()
    open_memory(first, workspace="shop").learn("Drain the job queue before cron runs.")
    open_memory(second, workspace="shop").remember(DECISION)

    def context(store, lessons):
        monkeypatch.setenv("ERSTWHILE_STORE", store)
        monkeypatch.setenv("LESSONS", lessons)
        return hook()

    assert context(first, "false") == ""
    assert "Drain" in (text := context(first, "")) and DECISION not in text
    assert DECISION in (text := context(second, "")) and "Drain" not in text
    assert len(residents()) == 1


def test_one_projects_key_never_serves_another(own_resident, server, monkeypatch):
    monkeypatch.setenv("ERSTWHILE_STORE", server.url)
    monkeypatch.setenv("ERSTWHILE_API_KEY", key := server.key())
    with server.memory(key) as memory:
        memory.remember(DECISION, type="decision")
    assert DECISION in hook()
    monkeypatch.delenv("ERSTWHILE_API_KEY")
    assert hook() == ""


def test_the_process_is_replaced_after_an_upgrade_or_a_crash_and_exits_when_idle(
    project, own_resident, tmp_path, monkeypatch
):
    package = shutil.copytree(Path(erstwhile.__file__).parent, tmp_path / "site" / "erstwhile")
    monkeypatch.setenv("PYTHONPATH", str(package.parent))
    monkeypatch.setenv("TMPDIR", tempfile.mkdtemp())
    project.remember(DECISION)
    assert DECISION in hook()
    (old,) = residents()
    (package / "memory.py").touch()
    assert DECISION in hook()
    (new,) = residents()
    eventually(lambda: has_exited(old))
    os.kill(new["pid"], signal.SIGKILL)
    monkeypatch.setenv("ERSTWHILE_HOOK_IDLE_SECONDS", "1")
    assert DECISION in hook()
    shutil.rmtree(Path(new["socket"]).parent)
    sockets = Path(os.environ["TMPDIR"])
    eventually(lambda: not address_files() and not list(sockets.iterdir()))
    sockets.rmdir()


def test_without_a_resident_process_a_hook_still_answers_and_captures(project, own_resident, home, tmp_path):
    # No process can publish its address here.
    (home / "state" / "erstwhile").mkdir(parents=True)
    (home / "state" / "erstwhile" / "hooks").touch()
    project.remember(DECISION)
    assert DECISION in hook(session_id="now")
    (transcript := tmp_path / "t.jsonl").write_text("".join(turn(1, "Run the tests.")))
    hook("Stop", transcript_path=transcript, last_assistant_message="Done with 1.")
    eventually(lambda: project.list(source="claude-code").episodes and project.status().last_consolidation)
