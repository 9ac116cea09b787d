"""The pages of users, briefs and projects, and what every page must keep from a key or leave as text."""

import io
import json
import re
import socket
from datetime import UTC, datetime
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import quote

import pytest

from erstwhile import Memory, auth
from erstwhile.integrations.hooks import capture, client, events
from erstwhile.integrations.hooks.memories import Memories
from erstwhile.store.schema import metadata
from erstwhile.web import ports
from erstwhile.web.pages import all_pages
from erstwhile.web.rendering import url
from tests.integrations.hooks.support import append, turn
from tests.serving import in_thread
from tests.support import claim, sqlite_only
from tests.web.people import NAME, add_project, add_user

MARKUP = " \"'></textarea></title><blink onclick=ran()>marker</blink><script>ran()</script> [go](javascript:ran())"


class Page(HTMLParser):
    """A page's elements, each with its attributes and the text inside it."""

    def __init__(self, response):
        super().__init__()
        self.status, self.html, self.elements, self._open = response.status_code, response.text, [], []
        self.feed(self.html)

    def handle_starttag(self, tag, attributes):
        self.elements.append(element := {"tag": tag, "text": ""} | dict(attributes))
        self._open.append(element)

    def handle_endtag(self, tag):
        while self._open and self._open.pop()["tag"] != tag:
            pass

    def handle_data(self, data):
        for element in self._open:
            element["text"] += data

    def all(self, tag, **attributes):
        wanted = {name.rstrip("_"): value for name, value in attributes.items()} | {"tag": tag}
        return [element for element in self.elements if wanted.items() <= element.items()]

    def texts(self, tag, **attributes):
        return [element["text"] for element in self.all(tag, **attributes)]

    def fields(self):
        return {field["name"]: field.get("value", "") for field in self.all("input", type="hidden")}


@pytest.fixture
def server(address, clock):
    with in_thread(address, {"serving": {"rate_limit": 0}}, clock) as served:
        sign_in(served, served.key())
        yield served


@pytest.fixture
def team(server):
    with server.memory() as memory:
        yield memory


def sign_in(server, key):
    return server.http.post("/ui/sign-in", data={"key": key})


def get(server, path, **query):
    return Page(server.http.get(url(path, **query) if query else path, follow_redirects=True))


def every_row(server):
    with server.local.store.connect(write=False) as connection:
        return {name: sorted(map(repr, connection.execute(table.select()))) for name, table in metadata.tables.items()}


def test_users_are_paged_and_found_whatever_their_names(server, team):
    odd = [NAME, "..", " ann", "ann", "a\nb", "nul\0", "100%", "مريم"]
    team.remember([{"content": "Hello.", "scope": name} for name in [*odd, *(f"user-{n}" for n in range(30))]])
    team.call("kv_set", {"key": "plan", "value": "free", "scope": "only a value"})
    listed, pages = {}, [get(server, "/ui/users")]
    while following := pages[-1].all("a", rel="next"):
        pages.append(get(server, following[0]["href"]))
    for page in pages:
        listed |= {user["text"]: user["href"] for user in page.all("a", class_="text name")}
    assert (len(pages), len(listed)) == (2, 39)
    for name in [*odd, "only a value"]:
        assert get(server, listed[name]).texts("h1") == [name]
    for part, found in [("åSA", [NAME]), ("%", [NAME, "100%"]), ("_", []), ("R-29", ["user-29"])]:
        assert set(get(server, "/ui/users", q=part).texts("a", class_="text name")) == set(found)
    assert [len(get(server, "/ui/users", q="user-2", similar=on).all("bdi")) for on in (0, 1)] == [1, 11]
    assert get(server, "/ui/user", scope="nobody").status == 404


@sqlite_only
def test_a_user_is_found_beyond_the_first_thousands(server):
    with Memory(server.local.store.location, "team", {"background": False, "embedder": {"provider": "none"}}) as memory:
        for start in range(0, 2100, 700):
            memory.remember([{"content": "Hi", "scope": f"user-{n:04}"} for n in range(start, start + 700)])
    names = get(server, "/ui/users", q="099").texts("a", class_="text name")
    assert (len(names), names[-1]) == (13, "user-2099")


def test_conversations_are_grouped_by_id_or_day_and_a_correction_keeps_its_place(server, team):
    team.remember("A shared note.", timestamp="2026-01-05T09:00Z")
    for text, at in [("Monday", "05T09:00"), ("Monday again", "05T23:59"), ("Tuesday", "06T00:00")]:
        team.remember(text, scope="ann", timestamp=f"2026-01-{at}Z")
    messages = [{"role": "user", "content": f"Line {number}"} for number in range(3)]
    first, *_ = team.add_messages(messages, "ann", conversation="1", timestamp="2026-01-05T10:00Z")
    team.add_messages([{"role": "user", "content": "Not hers"}], "bob", conversation="1")
    team.correct(first, "Line zero", scope="ann")
    links = get(server, "/ui/user/conversations", scope="ann").all("a", class_="text")
    assert [[text.strip() for text in get(server, link["href"]).texts("div", class_="markdown")] for link in links] == [
        ["Line zero", "Line 1", "Line 2"],
        ["Tuesday"],
        ["Monday", "Monday again"],
    ]
    assert links[0]["text"] == "Line zero"


@sqlite_only
def test_an_erasure_that_is_sent_twice_acts_once_on_exactly_that_user(server, team):
    team.remember([{"content": "Hello.", "scope": name} for name in ("a\nb", "a\r\nb")])
    preview = get(server, "/ui/user/erase", scope="a\nb")
    for _ in range(2):
        reply = server.http.post(preview.all("form")[-1]["action"], data=preview.fields(), follow_redirects=True)
        assert "Erased the user, with 1 episode" in reply.text
        team.remember("Said after the erasure.", scope="a\nb")
    assert [len(team.list(scope=name).episodes) for name in ("a\nb", "a\r\nb")] == [2, 1]


@sqlite_only
def test_a_preview_is_the_brief_and_changes_nothing(server, team):
    add_user(team, "ann")
    add_project(team)
    team.learn("Book restaurants in Bristol a week ahead.")
    team.flush()
    # A real call would read this message first.
    team.add_messages([{"role": "user", "content": "I teach chemistry."}], "bob")
    cases = [{"scope": "ann"}, {"scope": "ann", "task": "Book restaurants in Bristol"}, {"task": "Run the tests"}]
    cases.append(cases[1] | {"max_tokens": 45})
    before = every_row(server)
    pages = [get(server, "/ui/brief", **case) for case in cases]
    assert "have not been read yet" in get(server, "/ui/brief", scope="bob", task="My job?").html
    assert get(server, "/ui/project").status == 200
    assert every_row(server) == before
    for case, page in zip(cases, pages, strict=True):
        brief = team.brief(**case)
        assert page.texts("pre") == [brief.text]
        assert page.texts("span", class_="badge") == [item.why for item in brief.items]
    assert len({page.texts("pre")[0] for page in pages}) == len(cases)


@pytest.fixture
def hook(server, clock, monkeypatch, capsys):
    """Runs a hook in this process, with its capture, on the server's workspace."""
    clock.now = datetime.now(UTC)
    monkeypatch.setenv("ERSTWHILE_STORE", server.url)
    monkeypatch.setenv("ERSTWHILE_API_KEY", server.key())
    monkeypatch.setenv("ERSTWHILE_HOOK_SECONDS", "60")
    memories, transcript = Memories(background=False), Path("live.jsonl").resolve()
    monkeypatch.setattr(
        client, "capture_detached", lambda ask: capture.capture(memories, ask.settings, ask.transcripts)
    )

    def run(name, **fields):
        event = {"hook_event_name": name, "session_id": "now", "transcript_path": str(transcript)} | fields
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(json.dumps(event).encode())))
        events.respond([])
        return (
            json.loads(reply)["hookSpecificOutput"]["additionalContext"] if (reply := capsys.readouterr().out) else ""
        )

    yield run
    memories.close_idle(0)


@sqlite_only
def test_the_preview_is_what_hooks_give_and_the_project_lists_what_each_prompt_got(server, team, hook):
    add_project(team)
    decision = team.remember("Chose the job queue over cron: runs overlapped.", type="decision")
    team.flush()
    prompt = "why the job queue and not cron?"
    previews = [get(server, "/ui/brief", task=task, **{"for": "hook"}).texts("pre") for task in ("", prompt)]
    assert previews == [[hook("SessionStart")], [hook("UserPromptSubmit", prompt=prompt)]]
    for number in (3, 4):
        append(Path("live.jsonl"), turn(number, prompt, session="now"))
        hook("Stop")
        # The session has that line already.
        assert hook("UserPromptSubmit", prompt=prompt) == ""
    page = get(server, "/ui/project")
    given = re.findall(r"given nothing|given 1 record|not recorded", page.html)
    assert given == ["given nothing", "given 1 record", "not recorded", "not recorded"]
    assert "runs overlapped" in page.texts("ul", class_="given")[0]
    team.forget(decision)
    assert "no longer stored" in get(server, "/ui/project").html
    assert "overlapped" not in str(every_row(server))


def fill_scope(team, scope, suffix):
    """Gives a scope a record of each sort that has a page. Returns their ids."""
    add_user(team, scope, suffix)
    add_project(team, suffix, scope)
    fields = {"author": suffix, "tags": [suffix], "claims": [claim(suffix, "is", suffix)], "scope": scope}
    ticket = {"ticket_id": suffix, "status": suffix, "assignee": suffix, "title": suffix}
    ids = [team.remember(suffix, type=type, metadata=ticket, **fields) for type in ("task", "document")]
    event = team.append(swarm_id=suffix, event_type=suffix, emitting_agent_id=suffix, payload=suffix, scope=scope)
    run = team.call("runs_start", {"agent": suffix, "input": {"task": suffix}, "scope": scope})["id"]
    team.call("runs_suspend", {"id": run, "requested": [{"tool": suffix}]})
    team.flush()
    team.consolidate()
    statement = team.profile(scope).statements[0]
    return [*ids, event.memory_id, run, statement.id, statement.sources[0], team.facts(suffix, scope=scope)[0].id]


def every_page(ids, *queries):
    """The route table's pages, each with every id and every query."""
    for route in all_pages():
        if route.method == "GET" and not route.public:
            paths = dict.fromkeys(re.sub(r"\{.*\}", quote(id, safe=""), route.path) for id in ids)
            yield from ((route.path, url(path, **query)) for path in paths for query in queries)


@sqlite_only
def test_every_page_shows_markup_as_text_and_no_control_to_a_read_key(server, team):
    ids = fill_scope(team, scope := f"ann{MARKUP}", MARKUP)
    add_project(team, MARKUP)
    query = {"scope": scope, "q": "marker", "task": MARKUP, "name": f"day 1{MARKUP}"}
    addresses = [*every_page(ids, query), ("/ui/entity", url("/ui/entity", name=MARKUP, scope=scope))]
    posts = [re.sub(r"\{.*\}", ids[0], route.path) for route in all_pages() if route.method == "POST" and route.writes]
    shown = {}
    for permission in ("write", "read"):
        sign_in(server, server.key(permission=permission))
        pages = [(route, get(server, address)) for route, address in addresses if "export" not in route]
        shown[permission] = {route for route, page in pages if page.status == 200 and "&lt;script&gt;" in page.html}
        for route, page in pages:
            assert page.status < 500 and not page.all("blink"), route
            assert not any("onclick" in tag or tag.get("href", "").startswith("javascript") for tag in page.elements)
            assert all(script.get("src", "").startswith("/ui/static/") for script in page.all("script")), route
    # So that a new page fails this test until it is given something to show.
    assert {route for route, _ in addresses} - shown["write"] == {"/ui/workspaces", "/ui/user/export"}
    write_only = tuple(route.partition("{")[0] for route in shown["write"] - shown["read"])
    assert "/ui/user/erase" in write_only
    for route, page in pages:
        assert {form["action"] for form in page.all("form", method="post")} <= {"/ui/sign-out", "/ui/sign-in"}, route
        assert not [link for link in page.all("a") if link["href"].startswith(write_only)], route
    before, form = every_row(server), get(server, "/").fields() | {"content": "Changed.", "nonce": "1"}
    for path in set(posts) - {"/ui/sign-in"}:
        assert server.http.post(url(path, scope=scope), data=form).status_code in (403, 404), path
    assert every_row(server) == before


@sqlite_only
def test_a_scoped_key_sees_only_its_user_on_every_page(server, team):
    theirs = fill_scope(team, "heron", " heron")
    add_user(team, "ann")
    server.http.cookies.clear()
    sign_in(server, server.key(scope="ann"))
    for route, address in every_page(theirs, {"q": "Bristol", "task": "Bristol", "name": "day 1"}):
        page = get(server, address)
        assert "heron" not in page.html and page.status in ((404,) if "{" in route else (200, 404)), address
    for route, address in every_page(theirs[:1], {"scope": "heron"}):
        page = get(server, address)
        assert page.status in (200, 403, 404) and not re.search(r"[.>] heron", page.html), address
        assert page.status == 403 or not route.startswith(("/ui/user/", "/ui/brief")), address
    assert get(server, "/ui/users").texts("h1") == ["ann"]
    assert get(server, "/ui/brief", prompt=theirs[0]).status == 404
    assert [user["scope"] for user in server.post("memory_users", {}, server.key(scope="ann")).json()["users"]] == [
        "ann"
    ]
    form = get(server, "/ui/user/erase").fields()
    assert server.http.post("/ui/user/erase?scope=heron", data=form).status_code == 403


@sqlite_only
def test_a_visitor_reaches_only_the_workspaces_of_their_keys(server, team):
    with server.memory(server.key("hidden")) as hidden:
        hidden.remember("The heron is here.")
    other = server.key("other", "read")
    assert sign_in(server, other).headers["location"] == "/?workspace=other"
    assert get(server, "/ui/workspaces").texts("b") == ["team", "other"]
    for headers, path in [({}, "/ui/search?workspace=hidden"), ({"Referer": f"{server.url}/?workspace=hidden"}, "/")]:
        reply = server.http.get(path, headers=headers)
        assert (reply.status_code, "heron" in reply.text) == (401, False)
    assert server.http.get("/", headers={"Referer": "http://elsewhere.test/?workspace=other"}).status_code == 200
    # A token is good only in its own workspace, with that key's permission.
    id, csrf = team.remember("A note."), get(server, "/", workspace="other").fields()["csrf"]
    for token in (csrf, f"{b'team'.hex()}_{csrf.partition('_')[2]}"):
        assert server.http.post("/ui/do/pin?workspace=team", data={"csrf": token, "id": id}).status_code == 403
    auth.revoke_key(server.local.store, None, other)
    assert get(server, "/ui/workspaces").texts("b") == ["team"]
    assert server.http.post("/ui/do/pin", data={"csrf": csrf, "id": id}).status_code == 401
    assert not team.get(id).pinned


def test_a_start_keeps_its_port_while_it_is_free(tmp_path):
    assert ports.usual_port("a.db") == ports.usual_port(str(tmp_path / "a.db"))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert ports.free_port(port := taken.getsockname()[1]) != port
