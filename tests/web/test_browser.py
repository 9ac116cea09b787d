"""Each page and each correction, in Chromium."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import TimeoutError as BrowserTimeoutError
from playwright.sync_api import expect

from erstwhile import Memory, agent
from erstwhile.errors import NotFoundError, UnavailableError
from erstwhile.testing import ScriptedModel
from tests.agent.scripts import calling
from tests.support import WordEmbedder, claim
from tests.web.browsing import both_engines, enter, toggle, type_into


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def press(page, name):
    button(page, name).click()


def test_the_overview_shows_activity_and_knowledge_and_consolidates_on_request(page, team):
    team.remember("The kiln is gas fired.", claims=[claim("kiln", "burns", "gas")])
    team.flush()
    page.goto("/")
    expect(page.get_by_role("link", name="decision 1")).to_be_visible()
    expect(page.locator(".activity rect.is-task")).to_have_count(1)
    press(page, "Run now")
    expect(page.get_by_role("status")).to_contain_text("1 new fact")
    expect(page.get_by_role("link", name="kiln burns gas")).to_be_visible()


def test_the_overview_shows_a_failed_job_and_retries_it(page, team, site, monkeypatch):
    team.flush()
    with monkeypatch.context() as patch:
        patch.setattr("tests.support.WordEmbedder.embed", lambda *_: 1 / 0)
        team.remember("Never embedded.")
        team.flush()
    page.goto("/")
    expect(page.locator(".notice.bad")).to_contain_text("division by zero")
    press(page, "Retry")
    expect(page.get_by_text("up to date")).to_be_visible()


def test_an_empty_workspace_says_how_to_fill_it_and_shows_nothing_of_another(sign_in, site, ids):
    page = sign_in(site.key("other"))
    page.goto("/")
    expect(page.get_by_text("erstwhile import .")).to_be_visible()
    for path in ids.pages:
        reply = page.request.get(path)
        assert reply.status in (200, 404) and "invoice" not in reply.text(), path


def test_search_by_keyboard_marks_words_explains_scores_and_has_a_url_to_share(page):
    page.goto("/ui/tasks")
    page.keyboard.press("Tab")
    expect(page.get_by_text("Skip to the content")).to_be_focused()
    page.keyboard.press("/")
    expect(page.get_by_role("searchbox")).to_be_focused()
    page.keyboard.type("invoices queue\n")
    expect(page.locator(".hits li").first.locator("mark")).to_have_text(["invoice", "queue"])
    expect(page.locator(".hits li").first.locator("rect.is-keywords")).to_be_visible()
    page.get_by_label("Type").select_option("task")
    press(page, "Search")
    page.goto(page.url)
    expect(page.locator(".hits .about .kind").first).to_have_text("task")
    expect(page.locator(".hits .is-decision")).to_have_count(0)


def test_a_stream_has_a_lane_for_each_agent_follows_new_events_and_filters(page, team):
    page.clock.install()
    page.goto("/ui/streams")
    page.get_by_role("link", name="release").click()
    expect(page.locator(".lanes > a")).to_have_text(["builder", "planner"])
    team.append(swarm_id="release", event_type="passed", emitting_agent_id="tester", payload="All green.")
    page.clock.run_for(1600)
    expect(page.locator(".lanes > a")).to_have_text(["builder", "planner", "tester"], timeout=15_000)
    for label, value in {"Type": "error", "Agent": "builder", "Team": "ship", "Tag": "ci"}.items():
        page.get_by_label(label, exact=True).fill(value)
        press(page, "Filter")
        expect(page.locator(".events .text")).to_have_text(["builder spoke"])
        page.get_by_role("link", name="Clear").click()
    page.get_by_role("link", name="To scale").click()
    expect(page.locator(".lane circle")).to_have_count(3)


def test_a_stream_is_renamed_archived_and_brought_back(page, ids):
    page.goto(f"/ui/streams/{ids.swarm}")
    page.get_by_text("Rename").click()
    page.get_by_label("Title").fill("Release 5")
    press(page, "Save")
    page.locator("summary", has_text="Archive").click()
    press(page, "Archive it")
    page.goto("/ui/streams?archived=1")
    page.get_by_role("link", name="Release 5").click()
    press(page, "Unarchive")
    expect(page.locator(".events li")).to_have_count(2)


def test_facts_lie_on_a_time_axis_and_lead_to_their_episodes(page, ids):
    page.goto("/ui/knowledge")
    starts = [period.get_attribute("x1") for period in page.locator(".periods .open").all()]
    assert page.locator(".periods .closed").get_attribute("x2") in starts
    page.get_by_role("link", name="payments").click()
    expect(page.get_by_role("img", name="Salience over time")).to_be_visible()
    expect(page.get_by_text("Never pruned")).to_be_visible()
    page.get_by_role("link", name="The payments team took billing.").click()
    expect(page).to_have_url(re.compile(ids.owner))


def test_competences_plans_and_lessons_lead_to_traces_that_say_when_they_go(page):
    for kind, part, count in [("Competences", ".history code", 3), ("Lessons", ".counts b", 3), ("Plans", ".node", 3)]:
        page.goto("/ui/knowledge")
        page.get_by_role("link", name=kind).click()
        page.locator(".records .text").first.click()
        expect(page.locator(part)).to_have_count(count)
    expect(page.locator(".edge.control")).to_have_count(2)
    expect(page.locator(".edge.data")).to_have_count(2)
    page.get_by_role("link", name="Refund order A-41").click()
    expect(page.get_by_text("It would be pruned from 17 May 2026")).to_be_visible()


def test_an_entity_is_drawn_with_neighbours_that_can_be_followed(page):
    page.goto("/ui/entity?name=postgres")
    page.locator(".orbit text", has_text="Redis").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Redis")


def test_tasks_stand_under_their_status_with_their_history(page):
    page.goto("/ui/tasks")
    page.get_by_text("2 changes").click()
    expect(page.locator(".board h2")).to_have_text(["blocked 1"])
    expect(page.locator(".history a")).to_have_text(["blocked", "todo"])


def test_a_run_shows_its_tree_its_waterfall_denials_and_contexts(page):
    page.goto("/ui/runs?status=completed")
    page.get_by_role("link", name="planner").click()
    expect(page.locator(".tree a")).to_have_text(["planner", "researcher", "reader"])
    expect(page.locator("rect.is-model")).to_have_attribute("width", "60.00%")
    expect(page.get_by_text("files.write was denied")).to_be_visible()
    expect(page.locator(".context .parts").first).to_contain_text("billing's owner is payments")
    expect(page.locator(".context .parts").last).to_contain_text("big.log past the budget")


def test_forgetting_first_shows_what_would_go(page, team, ids):
    page.goto(f"/ui/records/{ids.owner}")
    page.get_by_role("link", name="Forget").click()
    expect(page.locator(".card", has_text="Knowledge that would be erased")).to_contain_text("payments")
    expect(page.get_by_text("Copies in 1 recorded call")).to_be_visible()
    assert team.get(ids.fact)
    press(page, "Forget permanently")
    expect(page.get_by_role("status")).to_contain_text("Forgot 1 record")
    for id in (ids.owner, ids.fact):
        with pytest.raises(NotFoundError):
            team.get(id)


def test_stored_markup_stays_text(page, team, site):
    text = '"><script>window.ran=1</script><img src=x onerror=window.ran=1> [go](javascript:window.ran=1) marker'
    fields = {"author": text, "tags": [text], "claims": [claim(text, "is", text)]}
    task = team.remember(text, type="task", metadata={"ticket_id": text, "status": text}, **fields)
    swarm = team.append(swarm_id=text, event_type=text, emitting_agent_id=text, team_id=text, payload=text).memory_id
    run = team.call("runs_start", {"agent": text, "input": {"task": text}})["id"]
    team.flush()
    team.consolidate()
    lists = ["/", "/ui/search?q=marker script", "/ui/streams", "/ui/knowledge", "/ui/tasks", "/ui/runs"]
    for path in [*lists, f"/ui/records/{task}", f"/ui/forget/{task}", f"/ui/streams/{swarm}", f"/ui/runs/{run}"]:
        policy = page.goto(path).headers["content-security-policy"]
        assert "default-src 'none'" in policy and "unsafe" not in policy
        expect(page.locator("main")).to_contain_text("<script>")
        assert page.locator("main script, main img, [onerror], [href^=javascript], [style]").count() == 0, path
        assert page.evaluate("window.ran") is None


def test_a_read_key_sees_every_page_at_phone_width_and_no_control(sign_in, site, ids):
    page = sign_in(site.key(permission="read"), viewport={"width": 360, "height": 740})
    for path in ids.pages:
        assert page.goto(path).status == 200, path
        assert page.locator("main [method=post], main .menu, [href*='/ui/forget']").count() == 0, path
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path


def test_the_theme_follows_the_system_until_it_is_switched(sign_in):
    page = sign_in(color_scheme="dark")
    page.goto("/")
    expect(page.locator("body")).to_have_css("background-color", "rgb(18, 20, 21)")
    press(page, "Switch between light and dark")
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(247, 246, 243)")


def test_signing_in_leads_to_the_shared_url_and_signing_out_ends_it(page, site):
    page.context.clear_cookies()
    page.goto("/ui/search?q=billing")
    for key in ("wrong", site.key()):
        page.get_by_label("Key").fill(key)
        press(page, "Sign in")
    expect(page.get_by_role("searchbox")).to_have_value("billing")
    press(page, "Sign out")
    assert page.goto("/ui/tasks").status == 401


@both_engines
def test_a_record_is_corrected_retracted_voted_on_and_forgotten_by_keyboard_on_a_phone(phone, team, ids):
    page, status = phone, phone.get_by_role("status")
    page.goto(f"/ui/records/{ids.decision}")
    enter(page.get_by_role("link", name="Correct", exact=True))
    expect(page.get_by_label("The correct text")).to_be_focused()
    page.keyboard.press("ControlOrMeta+A")
    page.keyboard.type("**Kafka**/Redis")
    enter(button(page, "Save the correction"))
    expect(page.locator(".markdown strong")).to_have_text("Kafka")
    enter(button(page, "Harmful"))
    expect(status).to_contain_text("Its salience went from 100% to 55%")
    enter(button(page, "Undo"))
    expect(page.locator("aside header b")).to_have_text("100%")
    enter(page.get_by_role("link", name="Forget"))
    expect(page.locator(".records .badge")).to_have_text("replaced")
    button(page, "Forget permanently").dblclick()
    expect(status).to_contain_text("Forgot 2 records")

    page.goto(f"/ui/records/{ids.fact}")
    toggle(page.locator("summary", has_text="Retract"))
    expect(page.get_by_role("checkbox", name="Also leave it out")).to_be_checked()
    expect(page.get_by_label("Why is it wrong?")).to_be_focused()
    page.keyboard.type("No move.\n")
    expect(page.get_by_text("claim retracted")).to_be_visible()
    expect(page.locator(".history")).to_contain_text("No move.")
    assert "payments" not in team.call("memory_recall", {"query": "which team took billing"})["llmContent"]


@both_engines
def test_runs_are_diagnosed_and_decided_by_keyboard_on_a_phone(phone, team, store, clock, tmp_path):
    @agent.tool(requires_approval=True)
    def refund(order: str) -> str:
        return "refunded"

    async def shop(ctx, input):
        return (await ctx.loop("Refund my orders")).content

    replies = [calling(("refund", {"order": "A"}), ("refund", {"order": "B"})), UnavailableError("the model is down")]
    page, definition, model = phone, agent.Agent.of(shop, functions=[refund]), ScriptedModel(replies)
    team.remember("Refunds need a receipt.", pinned=True)

    def drive(function, *arguments, **options):
        # The browser's event loop occupies this thread.
        with (
            Memory(store[0], "team", {"background": False}, clock, WordEmbedder(), llm=model) as memory,
            ThreadPoolExecutor(1) as pool,
        ):
            return pool.submit(function, *arguments, memory=memory, **options).result()

    (folder := tmp_path / "work").mkdir()
    run = drive(agent.run, definition, folder=folder)
    page.clock.install()
    page.goto(f"/ui/runs/{run.id}")
    enter(button(page, "Approve").first)
    type_into(page.get_by_label("Reason"), "Too late.")
    enter(button(page, "Reject"))
    expect(page.locator("[data-live] .notice")).to_contain_text("won't continue the run")
    assert [call.status for call in drive(agent.resume, run.id, definition).approvals] == ["approved", "rejected"]
    # The page follows the run to its end.
    page.clock.run_for(1600)
    opened = page.locator(".step[open]")
    expect(opened).to_contain_text("the model is down", timeout=15_000)
    page.goto("/ui/runs?status=failed")
    enter(page.get_by_role("link", name="1 failed call"))
    expect(opened.locator("> summary")).to_be_focused()
    expect(opened.locator("> summary")).to_be_in_viewport()
    expect(opened.locator(".has-brief")).to_contain_text("Refunds need a receipt.")
    expect(opened.locator(".prompt")).to_contain_text("Too late.")


@both_engines
def test_a_stream_is_paused_and_read_while_it_grows_by_keyboard_on_a_phone(phone, team):
    def say(*numbers):
        episodes = [{"content": f"Turn {number}", "author": f"a{number // 60}"} for number in numbers]
        team.call("memory_remember", {"episodes": episodes, "stream": stream})
        page.clock.run_for(1600)

    page, stream = phone, team.create_stream("Chat").id
    page.clock.install()
    say(*range(60))
    page.goto(f"/ui/streams/{stream}")
    toggle(button(page, "Pause"))
    say(60)
    with pytest.raises(BrowserTimeoutError), page.expect_request("**/ui/streams/*", timeout=100):
        page.clock.run_for(5000)
    expect(page.locator("[data-pulse]")).to_have_text("paused")
    toggle(button(page, "Resume"))
    page.clock.run_for(1600)
    expect(page.get_by_role("link", name="Turn 60")).to_have_count(1)
    expect(button(page, "Pause")).to_be_focused()

    # The oldest row is about to be pushed off the page.
    row = page.get_by_role("link", name="Turn 1", exact=True)
    row.focus()
    row.select_text()
    top = row.bounding_box()["y"]
    say(61, 62, 120)
    expect(page.get_by_role("link", name="Turn 120")).to_have_count(1)
    expect(row).to_be_focused()
    assert page.evaluate("getSelection().toString()") == "Turn 1"
    assert row.bounding_box()["y"] == pytest.approx(top, abs=1)
    enter(row)
    expect(page.locator(".turns .text")).to_have_text([f"Turn {number}" for number in range(5)])

    team.remember("Oil the hinges.", type="task", metadata={"ticket_id": "K-1", "status": "todo", "assignee": "Ada"})
    page.goto("/ui/tasks")
    type_into(page.get_by_label("Assignee"), "ada")
    enter(button(page, "Filter"))
    expect(page.locator(".task a.text")).to_have_text(["Oil the hinges."])
