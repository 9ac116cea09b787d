"""Users, briefs, projects and signing in, in Chromium at phone width and by keyboard."""

import json
import os
import shutil
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
import trustme
from playwright.sync_api import expect

from tests.support import ERSTWHILE, sqlite_only
from tests.web.browsing import PHONE, both_engines, enter, tab_to, toggle, type_into
from tests.web.people import NAME, add_project, add_user


def link(page, name):
    return page.get_by_role("link", name=name, exact=True)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


@both_engines
def test_a_user_is_found_read_corrected_previewed_exported_and_erased(phone, team, site):
    page = phone
    add_user(team, NAME)
    team.remember("Bristol has a new depot.", scope="someone else")
    page.goto("/ui/users")
    type_into(page.get_by_label("Find a user"), "ÅSA")
    enter(page.get_by_label("Find a user"))
    expect(page.locator(".users .name")).to_have_text([NAME])
    enter(page.locator(".users .name"))
    home = page.locator(".statement", has_text="Bristol")
    expect(home).to_contain_text("since 3 Mar 2026")
    toggle(home.locator("summary"))
    expect(home.get_by_role("link", name="Thanks!")).to_be_visible()

    enter(page.locator(".statement", has_text="peanuts").get_by_role("link", name="Correct"))
    type_into(page.locator("textarea"), "I'm allergic to cashews.")
    enter(page.locator("main form[method=post] button").first)
    expect(page.locator(".statement > a")).to_have_text(["I'm allergic to cashews.", "I moved to Bristol."])
    enter(link(page, "History"))
    expect(page.locator(".successor")).to_have_text(
        ["Corrected to I'm allergic to cashews.", "Replaced by I moved to Bristol."]
    )
    enter(link(page, "Conversations"))
    enter(page.get_by_role("link", name="I live in Leeds."))
    expect(page.locator(".transcript .markdown")).to_have_text(["I live in Leeds.", "Noted."])

    type_into(page.get_by_role("searchbox"), "Bristol")
    enter(page.get_by_role("searchbox"))
    expect(page.locator(".hits")).to_contain_text("I moved to Bristol")
    expect(page.locator(".hits")).not_to_contain_text("depot")
    enter(link(page, NAME).first)
    enter(link(page, "Preview a brief"))
    type_into(page.get_by_label("Task"), task := "Where should I eat\nin Bristol?")
    page.keyboard.press("/")
    enter(button(page, "Preview"))
    assert page.locator("pre.brief").text_content() == team.brief(f"{task}/", scope=NAME).text
    expect(page.locator(".reasons li").first).to_contain_text("safety constraint")

    page.goto(f"/ui/user?{page.url.partition('?')[2]}")
    enter(link(page, "Erase…"))
    with page.expect_download() as download:
        toggle(link(page, "Export first"))
    with site.memory(site.key(scope=NAME)) as own:
        assert list(map(json.loads, Path(download.value.path()).read_text("utf-8").splitlines())) == list(own.export())
    expect(page.get_by_role("row", name="Messages")).to_contain_text("7")
    tab_to(button(page, "Erase permanently"))
    button(page, "Erase permanently").dblclick()
    expect(page.get_by_role("status")).to_contain_text("Erased the user, with 7 episodes")
    expect(page.locator(".users .name")).to_have_text(["someone else"])


@both_engines
def test_each_tab_keeps_its_workspace_and_a_project_shows_what_agents_are_told(phone, team, site):
    with site.memory(site.key("coding")) as coding:
        add_project(coding)
        site.key("hidden")
        # Both workspaces have a stream with this id, so the form would work in either.
        for memory in (team, coding):
            memory.remember("A note.")
        first, second = phone, phone.context.new_page()
        first.goto("/ui/streams/default")
        second.goto("/ui/workspaces")
        type_into(second.get_by_label("Key"), site.key("coding"))
        enter(button(second, "Add"))
        enter(link(second, "Project"))
        for region, text in [("Working commands", "pytest"), ("Known fixes", "pyyaml"), ("Rules", "force-push")]:
            expect(second.get_by_role("region", name=region)).to_contain_text(text)
        expect(second.get_by_role("region", name="Latest handoff")).to_contain_text("the migration still needs")
        enter(link(second, "Preview it now").first)
        expect(second.get_by_label("Task")).to_have_value("Add retries to the webhook sender.")
        assert "workspace=coding" in second.url

        toggle(first.locator("summary", has_text="Rename"))
        type_into(first.get_by_label("Title"), "Renamed")
        enter(button(first, "Save"))
        assert ["Renamed" in {stream.title for stream in memory.streams()} for memory in (team, coding)] == [
            True,
            False,
        ]
    enter(link(first, "Workspace: team"))
    expect(first.locator("li.row a")).to_have_text(["team", "coding"])
    enter(link(first, "coding"))
    expect(link(first, "Workspace: coding")).to_be_visible()


@contextmanager
def tls_proxy(upstream, folder):
    """HAProxy on loopback, with the settings that the manual gives. Yields its URL."""
    program = os.environ.get("ERSTWHILE_TEST_HAPROXY") or shutil.which("haproxy")
    if program is None:
        stop = pytest.fail if os.environ.get("ERSTWHILE_TEST_REQUIRE_BROWSER") else pytest.skip
        stop("needs HAProxy; put it on the PATH, or set ERSTWHILE_TEST_HAPROXY to its path")
    trustme.CA().issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(folder / "site.pem")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (folder / "proxy.cfg").write_text(
            "listen page\n mode http\n maxconn 50\n timeout connect 20s\n timeout client 60s\n timeout server 60s\n"
            f" bind fd@{listener.fileno()} ssl crt site.pem alpn h2,http/1.1\n"
            f" server erstwhile {upstream.removeprefix('http://')}\n"
        )
        command = [program, "-db", "-n", "50", "-f", "proxy.cfg"]
        with subprocess.Popen(command, cwd=folder, pass_fds=[listener.fileno()]) as process:
            try:
                yield f"https://localhost:{listener.getsockname()[1]}"
            finally:
                process.terminate()


def test_signing_in_and_a_change_work_behind_a_tls_proxy(browser, site, team, ids, tmp_path):
    # Chromium can't be given the test's certificate authority.
    with tls_proxy(site.url, tmp_path) as url, browser.new_page(ignore_https_errors=True, **PHONE) as page:
        page.goto(record := f"{url}/ui/records/{ids.decision}?workspace=team")
        type_into(page.get_by_label("Key"), site.key())
        enter(button(page, "Sign in"))
        assert [(cookie["secure"], cookie["httpOnly"]) for cookie in page.context.cookies()] == [(True, True)]
        enter(button(page, "Pin"))
        assert page.url.startswith(f"{url}/ui/records/") and team.get(ids.decision).pinned
        enter(link(page, "Users"))
        assert page.url == f"{url}/ui/users?workspace=team"
        enter(button(page, "Sign out"))
        assert page.goto(record).status == 401


@contextmanager
def ui(*options):
    """Yields the link that the command prints."""
    with subprocess.Popen([*ERSTWHILE, "ui", "--no-browser", *options], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()
    assert process.returncode == 0


@pytest.mark.slow
@sqlite_only
def test_a_bookmark_outlasts_a_restart_in_the_browser_that_used_the_link(browser, shell, open_memory):
    open_memory(workspace="kiln").remember("The kiln is hot.", scope="ann")
    with browser.new_page(**PHONE) as page, browser.new_page() as stranger:
        with ui() as printed:
            for tab, heading in [(page, "Nothing is remembered yet"), (stranger, "Sign in")]:
                tab.goto(printed)
                expect(tab.get_by_role("heading", level=1)).to_have_text(heading)
            for name in ("Workspace: default", "kiln", "Users"):
                enter(link(page, name))
            bookmark, cookies = page.url, page.context.cookies()
        # Other programs on this host are sent the cookie, so it must be of no use later.
        stranger.context.add_cookies(cookies)
        with ui("--workspace", "other") as printed:
            # The command itself opens this link, unless it is told not to.
            page.goto(printed)
            page.goto(bookmark)
            expect(page.locator(".users .name")).to_have_text(["ann"])
            assert stranger.goto(bookmark).status == 401
            enter(button(page, "Sign out"))
            assert page.goto(bookmark).status == 401
