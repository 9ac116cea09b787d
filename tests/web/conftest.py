"""A filled store behind a server, and real Chromium signed in to it."""

import os
import shutil
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from playwright.sync_api import sync_playwright

from erstwhile import Memory
from tests import templates
from tests.serving import in_thread
from tests.support import Clock, WordEmbedder, claim, record_refunds
from tests.web.browsing import PHONE

_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


# Playwright keeps an event loop running in this thread, which the tests of other modules must not meet.
@pytest.fixture(scope="module")
def browser():
    # The headless shell needs less CPU time than the full browser.
    path = next(filter(None, map(shutil.which, ["chromium-headless-shell", "chromium", "chromium-browser"])), None)
    if path is None:
        stop = pytest.fail if os.environ.get("ERSTWHILE_TEST_REQUIRE_BROWSER") else pytest.skip
        stop("needs a browser; put chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=_QUIET)


def fill(memory):
    ids = SimpleNamespace()
    ids.decision = memory.remember("Chose PostgreSQL over Redis for the invoice queue.", type="decision")
    for month, team in [(1, "platform"), (4, "payments")]:
        owner = claim("billing", "owner", team, exclusive=True)
        ids.owner = memory.remember(f"The {team} team took billing.", claims=[owner], timestamp=f"2025-0{month}-01")
    for status in ("todo", "blocked"):
        memory.remember("Retry the webhooks.", type="task", metadata={"ticket_id": "BILL-4", "status": status})
    for agent, type, team, tag in [("planner", "assigned", "core", "plan"), ("builder", "error", "ship", "ci")]:
        fields = {"event_type": type, "emitting_agent_id": agent, "team_id": team, "tags": [tag]}
        ids.swarm = memory.append(swarm_id="release", payload=f"{agent} spoke", **fields).memory_id
    ids.trace = record_refunds(memory, range(41, 44), trips=True)[0]
    memory.flush()
    memory.consolidate()
    memory.flush()
    known = memory.call("memory_knowledge", {})
    ids.fact, ids.competence, ids.plan, ids.lesson = (
        known[kind][0]["id"] for kind in ("facts", "competences", "plans", "lessons")
    )
    context = memory.call("context_assemble", {"task": "billing's owner is payments", "budget": 4000})
    context["dropped"] = [{"kind": "file", "id": "big.log", "tokens": 9000, "reason": "past the budget"}]
    steps = [
        {"method": "context.assemble", "duration_ms": 20, "reply": context},
        {"method": "llm.chat", "started_ms": 20, "duration_ms": 60},
        {"method": "files.write", "started_ms": 80, "duration_ms": 20, "status": "denied", "reply": {"reason": "no"}},
    ]
    ids.run = parent = memory.call("runs_start", {"agent": "planner"})["id"]
    for agent in ("researcher", "reader"):
        parent = memory.call("runs_start", {"agent": agent, "parent_run_id": parent})["id"]
        memory.call("runs_finish", {"id": parent, "status": "failed", "error": "It gave up."})
    numbered = [step | {"number": number, "digest": "d"} for number, step in enumerate(steps, 1)]
    memory.call("runs_finish", {"id": ids.run, "status": "completed", "steps": numbered})
    ids.pages = [
        *("/", "/?range=all", "/ui/search", "/ui/search?q=billing", "/ui/streams", f"/ui/streams/{ids.swarm}"),
        *(f"/ui/knowledge?kind={kind}" for kind in ("fact", "competence", "plan", "lesson")),
        *(f"/ui/records/{id}" for id in (ids.decision, ids.trace, ids.fact, ids.competence, ids.plan, ids.lesson)),
        *("/ui/entity?name=PostgreSQL", "/ui/tasks", "/ui/runs", f"/ui/runs/{ids.run}"),
    ]
    return ids


@pytest.fixture(scope="session")
def filled(tmp_path_factory):
    path = tmp_path_factory.mktemp("web") / "filled.db"
    with Memory(path, "team", {"background": False}, Clock(), WordEmbedder()) as memory:
        ids = fill(memory)
    return path, ids


@pytest.fixture
def store(request, tmp_path):
    """The address of a filled store, and its ids. It is on SQLite unless the test is marked `both_engines`."""
    address = request.getfixturevalue("address") if "new_address" in request.fixturenames else str(tmp_path / "site.db")
    if "://" not in address:
        path, ids = request.getfixturevalue("filled")
        return str(shutil.copy(path, address)), ids
    templates.initialize(address)
    with Memory(address, "team", {"background": False}, Clock(), WordEmbedder()) as memory:
        return address, fill(memory)


@pytest.fixture
def ids(store):
    return store[1]


@pytest.fixture
def site(store, clock):
    with in_thread(store[0], clock=clock) as served:
        yield served


@pytest.fixture
def team(site):
    """The workspace that the page shows, as a program reaches it."""
    with site.memory() as memory:
        yield memory


@pytest.fixture
def sign_in(browser, site):
    """Opens a signed-in tab. A script's error or a breach of the content security policy fails the test."""
    faults = []
    with ExitStack() as stack:

        def open_(key=None, **options):
            context = stack.enter_context(browser.new_context(base_url=site.url, **options))
            context.request.post("/ui/sign-in", form={"key": key or site.key(permission="write")}, max_redirects=0)
            page = context.new_page()
            page.on("pageerror", faults.append)
            page.on("console", lambda message: "Security Policy" in message.text and faults.append(message.text))
            return page

        yield open_
    assert faults == []


@pytest.fixture
def page(sign_in):
    return sign_in()


@pytest.fixture
def phone(sign_in):
    return sign_in(**PHONE)
