"""What the page refuses, whatever a browser sends."""

import re
import time

import httpx2
import pytest

from erstwhile import auth
from erstwhile.errors import UnauthenticatedError
from erstwhile.web import sessions
from tests.serving import bearer, in_thread
from tests.support import claim

ACTIONS = [
    *("pin", "unpin", "helpful", "harmful", "undo", "retract", "withhold", "restore", "forget"),
    *("rename", "archive", "unarchive", "retry", "consolidate"),
]


def sign_in_client(site, key):
    """Signs the site's client in, and returns the token of its forms."""
    assert site.http.post("/ui/sign-in", data={"key": key}).status_code == 303
    return re.search(r'name="csrf" value="(\w+)"', site.http.get("/ui/tasks").text)[1]


def test_a_read_key_can_change_nothing(site, team, ids):
    csrf, before = sign_in_client(site, site.key(permission="read")), team.call("memory_export", {})
    for action in ACTIONS:
        assert site.http.post(f"/ui/do/{action}", data={"csrf": csrf, "id": ids.fact}).status_code == 403, action
    assert site.http.get(f"/ui/forget/{ids.fact}").status_code == 403
    assert team.call("memory_export", {}) == before


def test_a_change_needs_the_sessions_token_and_the_sites_own_origin(site, team, ids):
    stale, csrf = sign_in_client(site, site.key()), sign_in_client(site, site.key())
    elsewhere = [{"Origin": "http://elsewhere.test"}, {"Sec-Fetch-Site": "same-site"}]
    for token, headers in [("", {}), ("é", {}), (stale, {}), *((csrf, header) for header in elsewhere)]:
        assert site.http.post("/ui/do/pin", data={"csrf": token, "id": ids.fact}, headers=headers).status_code == 403
    assert site.http.get("/ui/do/pin", params={"csrf": csrf, "id": ids.fact}).status_code == 404
    assert not team.get(ids.fact).pinned


def test_a_session_opens_no_rest_route_and_does_not_hold_the_key(site):
    sign_in_client(site, key := site.key())
    session = site.http.cookies["erstwhile"]
    assert key.rpartition(".")[2] not in session
    for token in ("", session, session.partition(".")[2]):
        assert site.http.post("/v1/tools/memory_status", headers=bearer(token or "none")).status_code == 401


def test_a_session_holds_on_another_server_until_its_key_is_revoked(site, tmp_path):
    sign_in_client(site, key := site.key())
    with in_thread(str(tmp_path / "site.db")) as other:
        cookie = {"Cookie": f"erstwhile={site.http.cookies['erstwhile']}"}
        assert other.http.get("/", headers=cookie).status_code == 200
        auth.revoke_key(site.local.store, None, key)
        assert other.http.get("/", headers=cookie).status_code == 401


def test_a_session_ends_on_time_and_cannot_be_prolonged(site):
    store, until = site.local.store, int(time.time()) + 10
    session = sessions.open_session(store, site.key(), until)
    assert sessions.resume_session(store, session, until - 1).workspace == "team"
    with pytest.raises(UnauthenticatedError):
        sessions.resume_session(store, session, until)
    altered = session[:-60] + ("B" if session[-60] == "A" else "A") + session[-59:]
    for changed in (altered, session[:-1], session + "é", "", "a.b.c.d"):
        with pytest.raises(UnauthenticatedError):
            sessions.resume_session(store, changed, until - 1)


def test_a_key_in_a_url_signs_no_one_in(site):
    assert site.http.get(f"/ui/enter/{site.key()}").status_code == 401


@pytest.mark.parametrize("back", ["//elsewhere.test", "/\\elsewhere.test", "https://elsewhere.test", "/ui/\r\nX: y"])
def test_a_form_leads_back_only_to_the_page(site, back):
    reply = site.http.post("/ui/sign-in", data={"key": site.key(), "back": back})
    assert reply.headers["location"] == "/"


def test_nonsense_in_a_url_is_refused_or_ignored(site, ids):
    sign_in_client(site, site.key())
    names = ["cursor", "range", "q", "k", "type", "kind", "status", "since", "tags", "tag", "stream", "name", "agent"]
    for path in [*ids.pages, "/ui/records/none", "/ui/forget/none", "/ui/streams/none", "/ui/runs/none", "/ui/none"]:
        for params in [dict.fromkeys(names, "\0<é"), {"cursor": "9" * 15}]:
            reply = site.http.get(httpx2.URL(path).copy_merge_params(params))
            assert reply.status_code in (200, 400, 404) and "text/html" in reply.headers["content-type"], path


def test_the_ends_of_time_can_be_drawn(site, team):
    sign_in_client(site, site.key())
    for year in ("0001-01-01", "9999-12-31T23:59:59"):
        id = team.remember("Far off.", timestamp=year, claims=[{"subject": year, "predicate": "is", "object": "far"}])
    team.flush()
    team.consolidate()
    for path in ("/?range=all", "/ui/knowledge", "/ui/streams/default?spacing=time", f"/ui/records/{id}"):
        assert site.http.get(path).status_code == 200, path


def test_a_trimmed_address_leads_home_and_a_correction_names_its_key(site, team, ids):
    assert [site.http.get(path).headers["location"] for path in ("/ui", "/ui/")] == ["/", "/"]
    site.http.post("/ui/do/retract", data={"csrf": sign_in_client(site, site.key()), "id": ids.fact})
    assert re.search(r"by key \w+", site.http.get(f"/ui/records/{ids.fact}").text)


def test_a_scheduled_fact_is_listed_by_default_and_by_its_status(site, team):
    team.remember("The kiln moves.", claims=[claim("kiln", "stands_in", "shed nine")], timestamp="2999-01-01")
    team.consolidate()
    sign_in_client(site, site.key())
    for status, is_listed in [("", True), ("scheduled", True), ("active", False)]:
        html = site.http.get("/ui/knowledge", params={"status": status}).text
        assert ("shed nine" in html, '<option value="scheduled"' in html) == (is_listed, True)
