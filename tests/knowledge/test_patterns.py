import json
from pathlib import Path

from tests.support import record_refunds, refund, sqlite_only


def test_similar_runs_make_one_competence_that_counts_failures_too(memory):
    record_refunds(memory, [1], outcome="failure")
    record_refunds(memory, [2])
    assert memory.consolidate().competence_extracted == 0
    memory.record(tool_graph=["get_policy", *refund(3, trips=True)], goal="A refund for my order", outcome="success")
    assert memory.consolidate().competence_extracted == 1
    (skill,) = memory.competences()
    assert skill.required_tools == ["find_invoice", "close_invoice", "refund_invoice"]
    assert [step.tool for step in skill.recipe if step.optional] == ["get_policy"]
    assert {trigger.signal for trigger in skill.triggers} == {"refund", "order"}
    assert (skill.performance.success_count, skill.performance.failure_count, skill.support) == (2, 1, 3)
    assert skill.failure_modes == ["refund_invoice: invoice <value> is still open"]
    record_refunds(memory, [4])
    assert memory.consolidate().duplicates_resolved == 1
    assert memory.competences()[0].performance.success_rate == 0.75


def test_failures_alone_teach_no_competence_or_plan(memory):
    record_refunds(memory, range(5), outcome="failure")
    memory.consolidate()
    assert memory.competences() == memory.plans() == []


def test_a_recipe_survives_a_long_run_of_failures(memory):
    record_refunds(memory, [1, 2])
    memory.consolidate()
    record_refunds(memory, range(40), outcome="failure")
    memory.consolidate()
    (skill,), (plan,) = memory.competences(), memory.plans()
    assert (len(skill.recipe), skill.performance.failure_count, plan.metrics.execution_count) == (3, 40, 42)


def test_equal_graphs_merge_into_a_plan_without_their_values(memory, clock):
    for number, version in [(4711, "1"), (4712, "2")]:
        environment = {
            "os": "linux",
            "tool_versions": {"billing": version, "ledger": "9"},
            "context": {"customer_id": "C-4711"},
        }
        record_refunds(memory, [number], trips=number == 4711, environment=environment)
    record_refunds(memory, [4713], outcome="failure")
    assert memory.consolidate().plan_graphs_extracted == 1
    (plan,) = memory.plans()
    assert [(node.op, node.params) for node in plan.nodes] == [
        ("find_invoice", {"order": "{order}"}),
        ("close_invoice", {"invoice_id": "{n1.invoice_id}", "mode": "final"}),
        ("refund_invoice", {"invoice_id": "{n1.invoice_id}"}),
    ]
    assert {(edge.source, edge.target, edge.kind) for edge in plan.edges} == {
        ("n1", "n2", "control"),
        ("n2", "n3", "control"),
        ("n1", "n2", "data"),
        ("n1", "n3", "data"),
    }
    assert plan.constraints == {"os": "linux", "tool_versions": {"ledger": "9"}}
    assert (plan.metrics.avg_latency_ms, plan.metrics.node_latency_ms["n3"], plan.metrics.failure_rate) == (
        60,
        30,
        0.3333,
    )
    assert 'n1 -. "invoice_id" .-> n3' in plan.mermaid
    assert {hit.type for hit in memory.recall("refund an invoice")} == {"event", "competence", "plan", "lesson"}
    clock.advance(days=100)
    memory.consolidate()
    left = json.dumps(list(memory.export())).lower()
    assert [value for value in ("-4711", "quentin") if value in left] == []


def test_a_stated_graph_keeps_its_shape_under_any_ids_and_order(memory):
    def diamond(a, b, c, d):
        tools = {a: "fetch", b: "lint", c: 'test"]<b>', d: "ship"}
        after = {a: [], b: [a], c: [a], d: [b, c]}
        return [{"id": id, "tool": tools[id], "depends_on": after[id]} for id in sorted(tools)]

    for ids in ("abcd", "zyxw"):
        memory.record(tool_graph=diamond(*ids), outcome="success")
        memory.consolidate()
        (plan,) = memory.plans()
    assert plan.support == 2
    assert [(edge.source, edge.target) for edge in plan.edges] == [
        ("n1", "n2"),
        ("n1", "n3"),
        ("n2", "n4"),
        ("n3", "n4"),
    ]
    assert 'n3["test#34;#93;#60;b#62;"]' in plan.mermaid


def test_forgetting_a_trace_removes_its_evidence(memory, clock):
    ids = record_refunds(memory, [1, 2, 3], scope="ann")
    memory.consolidate()
    memory.forget(ids[0], scope="ann")
    assert [record.sources for record in [*memory.competences(scope="ann"), *memory.plans(scope="ann")]] == [
        ids[1:]
    ] * 2
    clock.advance(days=100)
    memory.consolidate()
    assert memory.forget(ids[1], scope="ann").knowledge == 2
    assert memory.recall("refund", scope="ann") == memory.competences(scope="ann") == []
    memory.forget(scope="ann", confirm=True)
    assert "invoice" not in json.dumps(list(memory.export()))


def test_a_retracted_competence_is_no_longer_offered(memory):
    record_refunds(memory, [1, 2])
    memory.consolidate()
    memory.revise(memory.competences()[0].id, "retract")
    record_refunds(memory, [3])
    memory.consolidate()
    assert memory.suggest("refund").competences == memory.recall("refund", type="competence") == []
    assert [competence.support for competence in memory.competences(status="retracted")] == [3]


def test_errors_that_differ_in_a_name_are_one_kind(memory):
    for name in ("Marguerite Smithers", "Åsa Öberg"):
        memory.record(tool_graph=[{"tool": "pay", "error": f"{name} is Not Found at 12 Elm Street"}], outcome="failure")
    memory.consolidate()
    assert [(pitfall.error, pitfall.count) for pitfall in memory.suggest("").pitfalls] == [
        ("<value> is Not Found at <value>", 2)
    ]


@sqlite_only
def test_forgetting_a_scope_erases_the_bytes_that_pruned_traces_left(memory, address, clock):
    memory.record(tool_graph=[{"tool": "pay", "error": "zanzibar is closed"}], outcome="failure", scope="ann")
    clock.advance(days=100)
    memory.consolidate()
    memory.forget(scope="ann", confirm=True)
    memory.flush()
    assert not any(b"zanzibar" in path.read_bytes() for path in Path(address).parent.glob("store-*"))
