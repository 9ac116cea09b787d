"""A server continues a run once its calls are decided, if it may."""

import pickle
import re
import shutil
import subprocess
import threading
from contextlib import ExitStack
from dataclasses import replace
from io import BytesIO, TextIOWrapper
from unittest.mock import Mock

import httpx2
import pytest

from erstwhile import InvalidError, Memory, agent
from erstwhile.agent import continuation
from tests.serving import in_thread
from tests.support import ERSTWHILE, NO_MODEL, eventually

on_sqlite = pytest.mark.parametrize("new_address", ["sqlite"], indirect=True)

# Its path is relative, so the effects show the folder that each call was made in.
TOOLS = """
from erstwhile.agent import tool

@tool
def email():
    open("effects.txt", "a").write("email ")

@tool(requires_approval=True)
def refund():
    open("effects.txt", "a").write("refund ")
    return "refunded"
"""


@pytest.fixture
def clerk(write_agent):
    return write_agent("clerk", 'await ctx.tools.call("email")\nreturn await ctx.tools.call("refund")', head=TOOLS)


@pytest.fixture
def serving(clerk, folder, monkeypatch):
    monkeypatch.chdir(folder)
    return NO_MODEL | {"serving": {"agents": str(clerk.parent), "folders": {"team": str(folder)}}}


def settled(memory, id):
    def ended():
        run = memory.get_run(id)
        return run if run.ended_at or run.error else None

    return eventually(ended)


@pytest.mark.parametrize("new_address", ["postgres"], indirect=True)
def test_two_servers_continue_a_run_once_after_the_one_that_took_the_decision_died(
    address, serving, clerk, folder, monkeypatch
):
    with in_thread(address, serving) as first, first.memory() as memory:
        record = agent.run(clerk, memory=memory, scope="ada")
        # This server's resumer isn't running, as if it had died at once.
        assert "this server is continuing" in memory.approve(record.pending[0].id).notices[0]
    monkeypatch.chdir(folder.parent)
    with ExitStack() as stack:
        servers = [stack.enter_context(in_thread(address, serving)) for _ in range(2)]
        for server in servers:
            stack.enter_context(server.service.resumer.running(address, server.service.closing))
        record = settled(stack.enter_context(server.memory()), record.id)
    assert (record.output, (folder / "effects.txt").read_text()) == ("refunded", "email refund ")


@on_sqlite
def test_ui_continues_only_the_users_own_runs(shell, address, clerk, folder, monkeypatch):
    monkeypatch.chdir(folder)
    with Memory(address, "default", NO_MODEL) as memory:
        with monkeypatch.context() as other_user:
            other_user.setenv("XDG_DATA_HOME", str(folder.parent / "other"))
            foreign = agent.run(clerk, memory=memory)
        own = agent.run(clerk, memory=memory)
        ui = subprocess.Popen([*ERSTWHILE, "ui", "--no-browser"], stdout=subprocess.PIPE, text=True, cwd=folder.parent)
        try:
            link = httpx2.URL(ui.stdout.readline().strip())
            with httpx2.Client(base_url=link.join("/"), follow_redirects=True) as browser:

                def approve(record):
                    page = browser.get(f"/ui/runs/{record.id}").text
                    form = re.search('(?s)action="/ui/do/approve">(.*?)</form>', page)[1]
                    fields = dict(re.findall(r'type="hidden" name="(\w+)" value="(.*?)"', form))
                    return browser.post("/ui/do/approve", data=fields).text

                browser.get(link)
                page = approve(foreign)
                assert "you did not run it on this machine" in page
                assert f"erstwhile runs resume {foreign.id}" in page
                approve(own)
            assert settled(memory, own.id).output == "refunded"
        finally:
            ui.terminate()
            ui.communicate()
        assert memory.get_run(foreign.id).status == "suspended"
    assert (folder / "effects.txt").read_text() == "email email refund "


@on_sqlite
def test_an_agent_that_cant_be_loaded_leaves_its_run_suspended_with_the_cause(address, serving, clerk, monkeypatch):
    def start_here(job):
        monkeypatch.setattr("sys.stdin", TextIOWrapper(BytesIO(pickle.dumps(job))))
        continuation.main()
        return Mock(spec=subprocess.Popen, poll=lambda: 0)

    # This saves starting an interpreter, and none of the agent's code gets to run.
    monkeypatch.setattr(continuation.Continuation, "start", start_here)
    with in_thread(address, serving) as server, server.memory() as memory:
        record = agent.run(clerk, memory=memory)
        (clerk / "agent.py").write_text("import")
        with server.service.resumer.running(address, threading.Event()):
            memory.reject(record.pending[0].id)
            record = settled(memory, record.id)
        assert (record.status, "can't be loaded" in record.error) == ("suspended", True)
        assert "an attempt failed" in server.service.resumer.notice("team", record.id)


@on_sqlite
def test_a_server_says_why_it_wont_continue_a_run(address, serving, clerk, folder, tmp_path):
    outside = shutil.copytree(clerk, tmp_path / "outside")
    (clerk.parent / "link").symlink_to(outside)
    (folder / "inner").mkdir()
    loaded = agent.Agent.load(clerk)
    with in_thread(address, serving) as server, server.memory() as memory, ExitStack() as stack:

        def notice(source=clerk, key=None, decider=memory, **arguments):
            record = agent.run(source, memory=stack.enter_context(server.memory(key)), **arguments)
            (text,) = decider.approve(record.pending[0].id).notices
            assert text.startswith("This server won't continue the run")
            assert text.endswith((f"`erstwhile runs resume {record.id}`.", "`agent.resume` with its agent."))
            return text

        for source in (
            outside,
            replace(loaded, folder=clerk.parent / "link"),
            replace(loaded, folder=clerk / ".." / ".." / "outside"),
        ):
            assert "not among the server's agents" in notice(source)
        assert "defined in code" in notice(replace(loaded, folder=None))
        assert "workspace's folder" in notice(folder=folder / "inner")
        other = server.key("other")
        assert "workspace's folder" in notice(key=other, decider=stack.enter_context(server.memory(other)))
        assert "scoped key" in notice(key=server.key(permission="write", scope="ada"), scope="ada")


@on_sqlite
def test_an_end_users_key_cant_add_to_the_applications_run(address, serving, clerk):
    with in_thread(address, serving) as server, server.memory() as memory:
        record, key = agent.run(clerk, memory=memory, scope="ada"), server.key(permission="write", scope="ada")
        memory.approve(record.pending[0].id)
        for tool in ("runs_resume", "runs_record", "runs_suspend"):
            assert server.post(tool, {"id": record.id}, key).status_code == 403
        assert server.post("runs_start", {"agent": "clerk", "parent_run_id": record.id}, key).status_code == 403


@on_sqlite
def test_a_shared_record_doesnt_choose_the_code_that_a_client_resumes(address, serving, clerk, folder, monkeypatch):
    with in_thread(address) as server, server.memory() as memory:
        own, foreign = (agent.run(clerk, memory=memory) for _ in range(2))
        for record in (own, foreign):
            memory.approve(record.pending[0].id)
        assert agent.resume(own.id, memory=memory).output == "refunded"
        monkeypatch.setenv("XDG_DATA_HOME", str(folder.parent / "other"))
        with pytest.raises(InvalidError, match="name the agent"):
            agent.resume(foreign.id, memory=memory)
        assert agent.resume(foreign.id, clerk, memory=memory).output == "refunded"
