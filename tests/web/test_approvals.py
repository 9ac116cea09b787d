"""Runs that wait for approval, and whose each row is, over plain HTTP."""

import subprocess
import sys

import pytest

from erstwhile.state.runs import this_process
from tests.web.forms import Visitor
from tests.web.people import NAME


def numbered(*steps):
    return [step | {"number": number, "digest": "d"} for number, step in enumerate(steps, 1)]


def start(team, scope, agent="clerk", **fields):
    return team.call("runs_start", {"agent": agent, "scope": scope, **fields})["id"]


def suspend_family(team, scope, order, read=None):
    """A run whose child has read a record and asks for a refund."""
    parent = start(team, scope)
    child = start(team, scope, "payer", parent_run_id=parent)
    steps = numbered({"method": "memory.call", "reply": {"id": read}}, {"method": "run.suspend", "reply": {}})
    team.call("runs_suspend", {"id": child, "steps": steps})
    call = {"tool": "refund", "args": {"order": order}, "child_run_id": child}
    steps = numbered({"method": "run.suspend", "reply": {"children": {child: "payer"}}})
    team.call("runs_suspend", {"id": parent, "steps": steps, "requested": [call]})
    return parent, child


def statuses(team, *ids):
    return [team.get_run(id).status for id in ids]


@pytest.mark.parametrize("forgotten", ["note", "child"])
def test_forgetting_warns_of_the_waiting_run_and_ends_its_family(site, team, forgotten):
    note = team.remember("Ada is allergic to sesame.", scope="ada")
    parent, child = suspend_family(team, "ada", "<b>A-1", note)
    other, _ = suspend_family(team, "ada", "A-2")
    if is_approved := forgotten == "child":
        team.approve(f"{parent}-1")
    visitor = Visitor(site)
    preview = visitor.open(f"/ui/forget/{child if is_approved else note}")
    assert "would be cancelled 1" in preview.text and "<b>A-1" in preview.text and "A-2" not in preview.text
    assert statuses(team, parent, child) == ["suspended"] * 2

    overview = visitor.press(preview, "Forget permanently")
    assert "Waiting for approval" in overview.text and "A-2" in overview.text and "A-1" not in overview.text
    assert statuses(team, parent, *[child] * (not is_approved)) == ["cancelled"] * (2 - is_approved)
    page = visitor.open(f"/ui/runs/{parent}")
    assert "can no longer be resumed" in page.text and "the call was not made" in page.text
    assert "Approve" not in page.forms and "runs resume" not in page.text
    (line,) = [line for line in team.brief("Any news?", scope="ada").text.splitlines() if "A-1" in line]
    assert "was not made" in line and statuses(team, other) == ["suspended"]


def test_the_children_of_a_dead_process_are_not_suspended(team):
    parent, child = suspend_family(team, "ada", "A-1")
    team.approve(f"{parent}-1")
    with subprocess.Popen([sys.executable, "-S", "-c", ""]) as dead:
        pass
    team.call("runs_resume", {"id": parent, "process": f"{this_process().partition(':')[0]}:{dead.pid}"})
    assert statuses(team, parent, child) == ["killed", "cancelled"]
    assert team.call("runs_list", {"status": "suspended", "scope": "ada"})["runs"] == []
    # The call that the question names comes before newer ones.
    for order in ("B-2", "C-3", "D-4"):
        suspend_family(team, "ada", order)
    assert "may have been made" in team.brief("Did you refund A-1?", scope="ada").text


def test_rows_name_their_user_and_a_scoped_key_sees_only_its_own(site, team):
    for scope, order in (("ada", "A-1"), (NAME, "B-2")):
        suspend_family(team, scope, order)
        team.add_messages([{"role": "user", "content": "I am diabetic."}], scope=scope)
    team.flush()
    visitor, name = Visitor(site), NAME.strip()
    for path in ("/", "/ui/search", "/ui/streams/default", "/ui/runs", "/ui/runs?waiting=1"):
        assert {"ada", name} <= visitor.open(path).links.keys(), path
    assert f"I am diabetic. fact about {name}" in visitor.open("/").text
    runs = visitor.open(visitor.open("/ui/user?scope=ada").links["Runs"])
    lane = visitor.open(visitor.open("/ui/streams/default").links["ada"])
    assert lane.url.path == "/ui/streams/default"
    assert all("ada" in page.links and name not in page.text for page in (runs, lane))

    scoped = Visitor(site, scope="ada")
    assert "A-1" in scoped.open("/").text and "B-2" not in scoped.open("/").text
    assert scoped.open("/ui/runs?waiting=1").text.count("suspended") == 1
    assert scoped.open("/ui/runs?scope=bo").status == 403


def test_a_run_shows_failures_in_its_descendants_and_the_context_of_its_own_failure(site, team):
    team.remember("Refunds need a <b>receipt.", pinned=True)
    request = {"task": "Refund my kettle", "rules": ["Be kind."], "budget": 4000}
    context = {"method": "context.assemble", "request": request, "reply": team.call("context_assemble", request)}
    rejected = {"method": "tools.call", "status": "denied", "reply": {"reason": "no", "rule": "rejected"}}
    broken = {"method": "tools.call", "request": {"tool": "track"}, "status": "error", "reply": {"message": "Lost."}}
    down = {"method": "llm.chat", "status": "raised", "reply": {"message": "the model is down"}}
    parent = start(team, None)
    grandchild = start(team, None, "courier", parent_run_id=start(team, None, "shipping", parent_run_id=parent))
    team.call("runs_finish", {"id": grandchild, "status": "completed", "steps": numbered(broken)})
    ending = {"status": "failed", "error": "InvalidError: the model is down"}
    team.call("runs_finish", {"id": parent, "steps": numbered(context, rejected, context, down), **ending})

    visitor = Visitor(site)
    listed = visitor.open("/ui/runs?agent=clerk")
    assert "1 failed call" in listed.links
    page = visitor.open(listed.links["1 failed call in children"])
    assert "In the child courier, track failed: Lost." in page.text and "was denied" not in page.text
    assert page.text.partition(" Calls ")[0].count("the model is down") == 1
    contexts = ["open" in attrs for attrs in page.with_attribute("class") if attrs["class"] == "card context"]
    assert contexts == [False, True]
    parts = page.text.partition("Context of call 3")[2]
    assert all(text in parts for text in ("rule Be kind.", "task Refund my kettle", "Refunds need a <b>receipt."))
