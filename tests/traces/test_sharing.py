"""Knowledge about tools crosses scopes as structure, once two scopes have shown it."""

import json
import random
from string import ascii_lowercase

import pytest

from erstwhile import agent
from tests.support import sqlite_only

ADVICE = (
    'If refund fails with "order <value> is not verified", call verify_identity first, then retry refund unchanged.'
)


def failed(order):
    return {"tool": "refund", "args": {"order": order}, "error": f"order {order} is not verified"}


def record(memory, scope, *first):
    order = f"{scope}-order"
    calls = ["find_order", failed(order), *first, "verify_identity", {"tool": "refund", "args": {"order": order}}]
    return memory.record(goal=f"Refund {order}", tool_graph=calls, outcome="success", scope=scope)


def seen(memory, scope):
    memory.consolidate()
    suggestion = memory.suggest("Refund my order", ["find_order"], scope=scope)
    briefs = [memory.brief("Refund my order", scope=scope), memory.brief(calls=[failed("mine")], scope=scope)]
    return (
        [tool.tool for tool in suggestion.next][:1],
        [(pitfall.error, pitfall.fixes[0].called_first, pitfall.sources) for pitfall in suggestion.pitfalls],
        [ADVICE in brief.text for brief in briefs],
    )


NOTHING = ([], [], [False, False])
SHARED = (["refund"], [("order <value> is not verified", ["verify_identity"], [])], [True, True])


def test_structure_crosses_once_two_scopes_show_it_and_goes_when_one_is_erased(memory):
    for _ in range(3):
        record(memory, "ada")
    assert seen(memory, "cy") == NOTHING
    record(memory, "ben", "check_weather")
    assert ADVICE in memory.brief("Refund my order", scope="cy").text
    assert ADVICE in str(memory.assemble("Refund my order", scope="cy").messages)
    assert (seen(memory, "cy"), seen(memory, None)) == (SHARED, NOTHING)
    assert "check_weather" not in str(memory.suggest("Refund my order", scope="cy"))
    assert memory.brief("Is it warm in Lisbon?", scope="cy").text == ""
    assert memory.brief("Refund my order", scope="ada").text.count("If refund fails") == 1
    memory.forget(scope="ben", confirm=True)
    assert seen(memory, "cy") == NOTHING
    trace = record(memory, "di")
    assert seen(memory, "cy") == SHARED
    memory.forget(trace, scope="di")
    assert seen(memory, "cy") == NOTHING


@sqlite_only
def test_an_agent_avoids_an_error_that_other_customers_runs_met(memory, tmp_path):
    verified = set()

    def verify_identity(customer: str):
        verified.add(customer)

    def refund(customer: str):
        if customer not in verified:
            raise ValueError(f"{customer} is not verified")

    async def handler(ctx, input):
        customer, brief = ctx.workspace.scope, await ctx.memory.persistent.brief(input["task"])
        if "call verify_identity first" in brief.text or await ctx.tools.call("refund", customer=customer):
            await ctx.tools.call("verify_identity", customer=customer)
            await ctx.tools.call("refund", customer=customer)

    support = agent.Agent.of(handler, functions=[verify_identity, refund])
    runs = [
        agent.run(support, {"task": "I want a refund"}, memory=memory, folder=tmp_path, scope=customer)
        for customer in ("ada", "ben", "cyd")
    ]
    assert [(run.outcome, run.usage.tool_calls) for run in runs] == [("success", 3), ("success", 3), ("success", 2)]


@sqlite_only
def test_a_value_or_a_command_that_two_scopes_have_in_common_does_not_cross(memory):
    for scope in ("ada", "ben"):
        calls = [
            {"tool": "get_patient", "result": {"takes": "Insulin"}},
            {"tool": "book_visit", "args": {"clinic": "oncology"}, "error": "oncology has no insulin in stock"},
            {"tool": "book_visit", "args": {"clinic": "cardiology"}},
            {"tool": "Bash", "args": {"command": "biopsy --all"}, "error": "biopsy: command not found"},
            {"tool": "Bash", "args": {"command": "pip install biopsy"}},
            {"tool": "Bash", "args": {"command": "biopsy --all"}},
        ]
        memory.record(goal="Book a visit about my tumour", tool_graph=calls, outcome="success", scope=scope)
    memory.consolidate()
    shown = f"{memory.suggest('Book a visit', scope='cy')} {memory.brief('Book a visit', scope='cy').text}".lower()
    assert shown.count("<value> has no <value> in stock") == 2
    assert [word for word in ("insulin", "oncology", "cardiology", "biopsy", "pip", "tumour") if word in shown] == []


@sqlite_only
def test_a_persons_rejection_is_no_lesson_for_anyone(memory):
    rejected = {"tool": "refund", "args": {"amount": 90}, "error": "a person rejected this call: too generous"}
    for scope in ("ada", "ben"):
        calls = [rejected, {"tool": "refund", "args": {"amount": 40}}]
        memory.record(goal="Refund my order", tool_graph=calls, outcome="success", scope=scope)
    assert (memory.lessons(all_scopes=True), memory.brief("Refund my order", scope="cy").text) == ([], "")


@sqlite_only
@pytest.mark.parametrize("seed", [1, 2])
def test_no_text_of_one_scope_reaches_another(open_memory, seed):
    chance = random.Random(seed)
    algorithm = ("ACE", "ReMe")[seed % 2]
    memory = open_memory(config={"task_memory": {"summary_algo": algorithm, "retrieval_algo": algorithm}})
    words = {scope: ["".join(chance.choices(ascii_lowercase, k=9)) for _ in range(3)] for scope in "abcd"}

    def random_calls(scope):
        def value():
            form = chance.choice(["{}", "{}", "{}@example.org", "#{}7", "/srv/{}", "'{}'", "Dr {}", "{} plan"])
            return chance.choice([str, str.title, str.upper])(form.format(chance.choice(words[scope])))

        tool, wrong = chance.choice(["refund", "refund", "rebook", chance.choice(words[scope])]), value()
        error = chance.choice([f"{wrong} is locked", f"{value()} is locked", "the ledger is locked"])
        name = chance.choice(["order", "order", value()])
        return [
            {"tool": "find_order", "args": {"query": value()}, "result": {value(): value()}},
            {"tool": tool, "args": {name: wrong}, "error": error},
            {
                "tool": "Bash",
                "args": {"command": f"{chance.choice(words[scope])} --fix"},
                "error": f"{value()} not found",
            },
            {"tool": chance.choice(["unlock", "unlock", value()]), "args": value()},
            {"tool": tool, "args": {name: value()}},
        ]

    for scope in chance.sample([*words] * 5, 20):
        goal, outcome = f"Refund {' '.join(words[scope])}", chance.choice(["success", "success", "failure"])
        memory.record(goal=goal, tool_graph=random_calls(scope), outcome=outcome, scope=scope)
    memory.consolidate()
    for viewer in ("a", "new"):
        private = [word for scope in words if scope != viewer for word in words[scope]]
        # Asking with the others' own words gives them the best chance of being found.
        task, call = f"Refund or rebook {' '.join(private)}", {"tool": "refund", "error": "the ledger is locked"}
        requests = [
            ("experience_suggest", {"goal": task}),
            ("experience_suggest", {"goal": task, "calls": ["find_order", call]}),
            ("experience_retrieve", {"query": task}),
            ("memory_knowledge", {"kind": "lesson"}),
            ("memory_brief", {"task": task}),
            ("memory_brief", {"calls": [call]}),
        ]
        replies = [memory.call(tool, arguments | {"scope": viewer}) for tool, arguments in requests]
        shown = json.dumps(replies).replace(task, "").lower()
        assert [word for word in private if word in shown] == []
        assert "is locked" in replies[1]["llmContent"]
        assert "is locked" in replies[4]["text"]
