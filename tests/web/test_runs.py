"""What the page shows of runs that the runtime really made."""

import json
from html import unescape

import pytest

from erstwhile import Memory, agent
from erstwhile.testing import ScriptedModel
from tests.agent.scripts import calling
from tests.support import WordEmbedder
from tests.web.forms import Visitor

ALLERGY = "I am allergic to walnuts."


def find_order(order: str) -> dict:
    if order != "A":
        raise LookupError("there is no such order")
    return {"item": "kettle"}


@pytest.fixture
def model():
    return ScriptedModel()


@pytest.fixture
def memory(store, model, clock):
    with Memory(store[0], "team", {"background": False}, clock, WordEmbedder(), llm=model) as memory:
        yield memory


@pytest.fixture
def start(memory, store, clock, tmp_path):
    with Memory(store[0], "team", {"background": False}, clock, WordEmbedder()) as plain:
        plain.add_messages([{"role": "user", "content": ALLERGY}], scope="ada")
        plain.flush()
    (folder := tmp_path / "work").mkdir()
    return lambda handler: agent.run(
        agent.Agent.of(handler, functions=[find_order]), memory=memory, folder=folder, scope="ada"
    )


async def looping(ctx, input):
    return (await ctx.loop("Where is my order?")).content


async def by_hand(ctx, input, after_first=lambda: None):
    brief = await ctx.memory.persistent.brief()
    messages = [{"role": "system", "content": f"Be kind.\n{brief.text}"}]
    for question in ("Suggest a cake.", "Another?"):
        messages.append({"role": "user", "content": question})
        messages.append((await ctx.llm.chat(messages, temperature=0.25)).message)
        if len(messages) == 3:
            after_first()


def step_html(page, number):
    return unescape(page.html.partition(f'id="step-{number}"')[2].partition('<details class="step"')[0])


def test_each_model_call_shows_exactly_what_was_sent_until_it_is_forgotten(site, memory, model, start):
    model.replies += [calling(("find_order", {"order": "B"})), "It is lost.", "No walnuts, so lemon.", "Plum."]
    runs, visitor, sent = [start(looping), start(by_hand)], Visitor(site), iter(model.requests)
    for run in runs:
        journal, page = memory.call("runs_journal", {"id": run.id}), visitor.open(f"/ui/runs/{run.id}")
        assert len(journal["prompts"]) == 2
        for number, prompt in journal["prompts"].items():
            request, shown = next(sent), step_html(page, number)
            assert {"messages": prompt["messages"], **prompt["options"]} == request
            assert all(message["content"] in shown for message in request["messages"])
            assert ALLERGY in shown and ">brief<" in shown
    assert "Plum." in shown and "temperature 0.25" in shown
    assert json.dumps(list(memory.export())).count("Be kind.") == 1
    assert "Be kind." not in json.dumps(memory.call("runs_get", {"id": runs[1].id}))

    memory.forget(memory.profile(scope="ada").statements[0].sources[0], scope="ada")
    for run in runs:
        page = visitor.open(f"/ui/runs/{run.id}")
        assert "walnuts" not in page.html and "something that was forgotten" in page.text
    assert "walnuts" not in json.dumps(list(memory.export()))


def test_a_call_that_quotes_what_was_forgotten_during_the_run_is_not_stored(memory, model, start):
    model.replies += ["Lemon.", "Plum."]
    source = memory.profile(scope="ada").statements[0].sources[0]

    async def interrupted(ctx, input):
        await by_hand(ctx, input, lambda: memory.forget(source, scope="ada"))

    assert start(interrupted).error is None and ALLERGY in model.requests[1]["messages"][0]["content"]
    exported = json.dumps(list(memory.export()))
    assert "walnuts" not in exported and "Plum." not in exported


def test_a_long_run_opens_on_its_failed_step_and_shows_any_prompt_on_request(site, model, start):
    async def failing(ctx, input):
        for _ in range(3):
            await ctx.llm.chat([{"role": "system", "content": "long " * 40_000}, {"role": "user", "content": "Hi"}])
        for number in range(110):
            ctx.log.info(f"Line {number}")
        await ctx.llm.chat([{"role": "user", "content": "Anyone there? My key is sk-" + "a1B2" * 10}])

    async def crashing(ctx, input):
        await ctx.tools.call("find_order", order="A")
        raise KeyError("price")

    model.replies += ["One.", "Two.", "Three."]
    visitor = Visitor(site)
    page = visitor.open(f"/ui/runs/{start(failing).id}")
    assert [attrs["id"] for attrs in page.with_attribute("open") if "id" in attrs] == ["step-114"]
    assert "no reply left" in step_html(page, 114) and "Anyone there?" in page.text and "a1B2" not in page.html
    first = visitor.open(page.links["Back to the start"])
    assert "Failed calls: 114" in first.text and "long long" not in step_html(first, 3)
    assert "long " * 40_000 in step_html(visitor.open(first.links["Show what the model was sent"]), 3)
    crashed = visitor.open(f"/ui/runs/{start(crashing).id}")
    assert "No call failed" in step_html(crashed, 1) and len(crashed.with_attribute("autofocus")) == 1


def test_a_failure_that_a_tool_reports_in_its_result_is_visible_and_odd_steps_are_shown(site, team):
    odd = [
        {"messages": {"role": "<script>", "content": "<script>"}},
        None,
        5,
        "x",
        [9, 9],
        [1, 0],
        {"messages": {"role": 1, "content": [7], "tool_calls": [{}]}},
        {"n": None},
    ]
    steps = [
        {"method": "tools.report", "request": {"tool": "make", "result": {"exit_code": 2, "stderr": "no rule"}}},
        {"method": "llm.chat", "prompt": odd, "reply": {"content": 3, "tool_calls": "x", "usage": 1}},
        {"method": "llm.chat", "request": {"messages": ["… 4 earlier", {"role": "user", "content": "<script>"}]}},
    ]
    run = team.call("runs_start", {"agent": "builder"})["id"]
    numbered = [step | {"number": number, "digest": "d"} for number, step in enumerate(steps, 1)]
    team.call("runs_finish", {"id": run, "status": "completed", "steps": numbered})
    visitor = Visitor(site)
    page = visitor.open(visitor.open("/ui/runs?agent=builder").links["1 failed call"])
    assert "make failed: no rule" in page.text and "4 earlier (not recorded" in page.text
    assert page.text.count("<script>") == 3 and "script" not in dict(page.tags)


def test_an_adapters_trace_shows_what_its_brief_held(site, team):
    team.remember("Refunds need a receipt.", pinned=True)
    given = [team.brief().retrieval_id]
    trace = team.record(tool_graph=[{"tool": "refund"}], goal="Refund", outcome="success", retrieval_ids=given)
    assert "What memory gave this run Refunds need a receipt." in Visitor(site).open(f"/ui/records/{trace}").text
