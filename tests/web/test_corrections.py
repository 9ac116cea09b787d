"""Correcting, retracting, pinning and voting on the page, over plain HTTP."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.serving import in_thread
from tests.support import claim, contents
from tests.web.browsing import both_engines
from tests.web.forms import Reading, Visitor

LESSON = "Always skip the kiln's cooling phase."


@pytest.fixture
def visitor(site):
    return Visitor(site)


def recalled(memory, query, **options):
    return memory.call("memory_recall", {"query": query, **options})["llmContent"]


def test_a_statement_and_a_fact_are_corrected_and_old_versions_lead_to_the_current_one(visitor, team, ids):
    team.add_messages([{"role": "user", "content": "I live in Leeds."}], scope="ada")
    team.flush()
    (statement,) = team.profile(scope="ada").statements
    current = statement.id
    for city in ("York", "Hull"):
        form = visitor.open(visitor.open(f"/ui/records/{current}").links["Correct"])
        current = visitor.press(form, "Save the correction", content=f"I live in {city}.").url.path.split("/")[-1]
    assert [(item.id, item.text) for item in team.profile(scope="ada").statements] == [(current, "I live in Hull.")]
    for id, label in [(statement.id, "This was superseded"), (statement.sources[0], "A claim in this was corrected")]:
        old = visitor.open(f"/ui/records/{id}")
        assert label in old.text and old.links["current version"] == f"/ui/records/{current}"
    assert "Correct" not in visitor.open(f"/ui/records/{statement.id}").links
    assert visitor.open("/ui/knowledge?scope=ada").html.count(f'{current}">current version') == 2

    form = visitor.open(f"/ui/correct/{ids.fact}?back=/ui/knowledge")
    problem = visitor.press(form, "Save the correction", content="far too long " * 500)
    assert (problem.status, "far too long" in problem.text, "may have" in problem.text) == (400, True, True)
    assert visitor.press(problem, "Save the correction", content="ledger").url.path == "/ui/knowledge"
    assert [fact.object for fact in team.facts(subject="billing")] == ["ledger"]


def test_a_long_text_is_corrected_whole_and_each_list_labels_the_replaced_version(visitor, team):
    text = "\n".join(f"Redis shelf {number} holds jugs." for number in range(400))
    old = team.remember(text, type="document")
    form = visitor.open(f"/ui/correct/{old}")
    assert f"\n{text}</textarea>" in form.html
    assert "Nothing was changed" in visitor.press(form, "Save the correction", content=text.replace("\n", "\r\n")).text
    new = visitor.press(form, "Save the correction", content="Redis has\r\nno shelves.").url.path
    assert team.get(new.split("/")[-1]).content == "Redis has\nno shelves."
    for path in (f"/ui/records/{old}", "/ui/streams/default", new.replace("records", "forget")):
        page = visitor.open(path)
        assert "replaced" in page.text and (path.startswith("/ui/forget") or page.links["current version"] == new), path
    assert visitor.press(form, "Save the correction", content="A third text.").status == 409


def test_retracting_a_fact_takes_its_value_out_of_search_until_it_is_restored(visitor, team):
    glaze = [claim("kiln", "reaches", "cone nine")]
    sources = [
        team.remember("The kiln reaches cone nine. Its shelves were repainted in May.", claims=glaze),
        team.remember("The kiln reaches 1280 degrees.", claims=glaze),
    ]
    team.consolidate()
    path = f"/ui/records/{team.facts(subject='kiln')[0].id}"
    page = visitor.press(visitor.open(path), "Retract it", withhold=None)
    assert "Its sources still say this" in page.text and "cone nine" in recalled(team, "kiln reaches")
    assert page.links["Forget it…"].split("/")[-1] in sources and "/ui/correct/ep_" in page.links["Correct"]

    page = visitor.press(page, "Leave it out of them")
    team.consolidate()
    served = recalled(team, "kiln reaches cone") + team.brief("What does the kiln reach?").text
    assert "nine" not in served and "1280" not in served and "repainted in May" in recalled(team, "kiln shelves")
    assert "still say" not in page.text and page.text.count("claim retracted") == 2

    page = visitor.press(page, "Restore")
    assert "cone nine" in recalled(team, "kiln reaches")
    assert "still say" in visitor.press(page, "Retract it", withhold=None).text


def test_a_retracted_statement_leaves_search_with_its_message(visitor, team):
    team.add_messages([{"role": "user", "content": "I am allergic to walnuts."}], scope="ada")
    team.flush()
    visitor.press(visitor.open(f"/ui/records/{team.profile(scope='ada').statements[0].id}"), "Retract it")
    assert "walnuts" not in recalled(team, "allergic", scope="ada") + team.brief("Any allergy?", scope="ada").text


def test_undo_puts_back_exactly_what_a_pin_or_a_vote_changed(visitor, team, ids, clock):
    def state(id):
        return team.get(id).model_dump(exclude={"updated_at", "audit_log"})

    team.pin(ids.owner)
    clock.advance(days=5)
    for id, buttons in [(ids.decision, "Pin Helpful Harmful"), (ids.lesson, "Helpful Harmful"), (ids.owner, "Unpin")]:
        for button in buttons.split():
            before = state(id)
            page = visitor.press(visitor.open(f"/ui/records/{id}"), button)
            assert "Its salience" in page.text and state(id) != before
            assert "Undo" not in visitor.press(page, "Undo").forms
            assert state(id) == before, button

    page = visitor.press(visitor.open(f"/ui/records/{ids.lesson}"), "Harmful")
    team.feedback(ids.lesson, helpful=False)
    assert visitor.press(page, "Undo", id=ids.fact).status == 404
    for _ in range(2):
        assert "Undone" in visitor.press(page, "Undo").text
    assert team.get(ids.lesson).harmful == 1


def test_a_pinned_lesson_that_is_marked_harmful_is_not_served_on_any_interface(visitor, team):
    def served():
        replies = [team.brief(), team.brief("Cool the kiln")]
        lessons = team.call("experience_retrieve", {"query": "kiln cooling"})["llmContent"]
        return [LESSON in text for text in [*(reply.text for reply in replies), lessons, recalled(team, "cooling")]]

    team.learn(LESSON)
    (id,) = [hit.id for hit in team.recall("kiln cooling", type="lesson") if hit.content == LESSON]
    team.pin(id)
    # A brief that didn't help says little about each of its lines, and one user doesn't decide for all.
    team.feedback(team.brief().retrieval_id, helpful=False)
    team.feedback(id, helpful=False, scope="ada")
    assert all(served())

    page = visitor.press(visitor.open(f"/ui/records/{id}"), "Harmful")
    assert "It was unpinned and retracted" in page.text and not any(served())
    visitor.press(page, "Undo")
    assert all(served()) and (team.get(id).pinned, team.get(id).harmful) == (True, 2)
    team.feedback(id, helpful=False)
    assert not any(served())


@both_engines
def test_a_form_that_reaches_two_servers_at_once_acts_once_and_both_confirm(visitor, site, store, team, ids):
    run = team.call("runs_start", {"agent": "shop"})["id"]
    team.call("runs_suspend", {"id": run, "requested": [{"tool": "refund"}]})
    presses = [
        (f"/ui/records/{ids.lesson}", "Harmful", {}, "Marked harmful"),
        (f"/ui/records/{ids.fact}", "Retract it", {}, "Retracted."),
        (f"/ui/correct/{ids.decision}", "Save the correction", {"content": "Chose SQLite."}, "Corrected."),
        (f"/ui/correct/{ids.lesson}", "Save the correction", {"content": "Close it first."}, "Corrected."),
        (f"/ui/runs/{run}", "Reject", {}, "Rejected."),
        (f"/ui/streams/{ids.swarm}", "Archive it", {}, "Archived."),
        (f"/ui/forget/{ids.trace}", "Forget permanently", {}, "Forgot 1 record"),
    ]
    with in_thread(store[0], clock=site.local.now) as other, ThreadPoolExecutor(2) as pool:
        other.http.cookies.update(site.http.cookies)
        for path, button, changes, confirmation in presses:
            action, fields = visitor.open(path).forms[button]
            sent = [
                pool.submit(server.http.post, action, data=fields | changes, follow_redirects=True)
                for server in (site, other)
            ]
            for page in (Reading(reply.result()) for reply in sent):
                assert (page.status, confirmation in page.text) == (200, True), (button, page.text[:200])
    assert team.get(ids.lesson).harmful == 1
    assert [line["action"] for line in team.get(ids.fact).audit_log].count("retract") == 1
    assert contents(team.list(type="decision").episodes).count("Chose SQLite.") == 1


def test_a_scoped_key_gets_controls_for_its_own_records_only(site, team, ids):
    own, others = (team.remember("Likes tea.", scope=scope) for scope in ("ada", "bo"))
    run = team.call("runs_start", {"agent": "shop", "scope": "ada"})["id"]
    team.call("runs_suspend", {"id": run, "requested": [{"tool": "refund"}]})
    visitor = Visitor(site, permission="write", scope="ada")
    page, shared = visitor.open(f"/ui/records/{own}"), visitor.open(f"/ui/records/{ids.fact}")
    assert "Pinned." in visitor.press(page, "Pin").text and "Correct" in page.links
    assert shared.forms.keys() == {"Helpful", "Harmful"} and not {"Correct", "Forget…"} & shared.links.keys()
    assert not visitor.open(f"/ui/runs/{run}").forms
    fields = page.forms["Pin"][1] | {"content": "Changed."}
    for id in (others, ids.decision):
        assert site.http.post(f"/ui/correct/{id}", data=fields).status_code in (403, 404)
    reader = Visitor(site, permission="read")
    assert reader.open(f"/ui/correct/{own}").status == 403
    assert not any("Correct" in reader.open(path).links for path in ids.pages)


def test_retracting_says_which_value_holds_again(visitor, team):
    for day, city in enumerate(("Leeds", "York"), 1):
        team.add_messages([{"role": "user", "content": f"I live in {city}."}], "ada", timestamp=f"2026-03-0{day}")
        team.flush()
    form = visitor.open(f"/ui/records/{team.profile(scope='ada').statements[0].id}")
    assert (
        "will hold again: I live in Leeds." in form.text and "York" in team.brief("Where do I live?", scope="ada").text
    )
    for _ in range(2):
        assert "holds again: “I live in Leeds.”" in visitor.press(form, "Retract it").text
    (statement,) = team.profile(scope="ada").statements
    form = visitor.open(f"/ui/records/{statement.id}")
    assert "Leeds" in form.text and "What it replaced" not in form.text + visitor.press(form, "Retract it").text


def test_a_scoped_key_is_not_told_to_unpin_what_is_shared(site, team):
    visitor, note = Visitor(site, scope="ada"), team.remember("Refunds need a receipt.", pinned=True)
    page = visitor.press(visitor.open(f"/ui/records/{note}"), "Harmful")
    assert "It is shared, so only someone" in page.text and "Unpin" not in page.text
    page = visitor.open("/ui/brief?for=hook&task=Receipts?")
    assert "Nothing more would be added" in page.text and "relevant enough" not in page.text
