import pytest

from benchmarks import tau2
from tests.support import public_data, record_refunds, refund, sqlite_only


def test_suggestions_follow_the_goal_and_outlast_the_traces(memory, clock):
    sources = record_refunds(memory, [1, 2, 3], trips=True)
    for _ in range(3):
        memory.record(tool_graph=["list_seats", "book_seat"], goal="Book a seat on the ferry", outcome="success")
    assert "memory_consolidate" in memory.suggest("refund").notices[0]
    memory.consolidate()
    before = memory.suggest("Please refund order B-9", refund(9)[:1])
    clock.advance(days=100)
    assert memory.consolidate().pruned == 6
    advice = memory.suggest("Please refund order B-9", refund(9)[:1])
    assert (advice.next, advice.pitfalls) == (before.next, before.pitfalls)
    assert [entry.required_tools for entry in advice.competences] == [
        ["find_invoice", "close_invoice", "refund_invoice"]
    ]
    assert [set(entry.pruned_sources) for entry in advice.plans] == [set(sources)]
    (pitfall,) = advice.pitfalls
    assert (pitfall.tool, pitfall.error, pitfall.count) == ("refund_invoice", "invoice <value> is still open", 3)
    assert pitfall.fixes[0].called_first == ["close_invoice"]
    assert memory.suggest("refund", refund(9, trips=True)[:2]).next[0].tool == "close_invoice"
    ferry = memory.suggest("I need a ferry seat")
    assert (ferry.next[0].tool, ferry.pitfalls) == ("list_seats", [])


def test_a_scope_is_advised_by_its_own_runs_and_only_the_structure_of_others(memory):
    record_refunds(memory, [1, 2], trips=True, scope="ann")
    record_refunds(memory, [3], scope="ben")
    memory.consolidate()
    ben = memory.suggest("refund", scope="ben")
    assert (ben.next[0].tool, ben.competences, ben.pitfalls) == ("find_invoice", [], [])
    cy = memory.suggest("refund", scope="cy")
    assert (cy.next[0].tool, cy.competences, cy.pitfalls) == ("find_invoice", [], [])
    assert [entry.scope for entry in memory.suggest("refund", scope="ann").competences] == ["ann"]


def test_another_process_sees_new_learning_and_forgetting(open_memory):
    reader, writer = open_memory(), open_memory()
    assert reader.suggest("refund").next == []
    (id,) = record_refunds(writer, [1])
    writer.consolidate()
    assert reader.suggest("refund").next
    writer.forget(id)
    assert reader.suggest("refund").next == []


@sqlite_only
def test_a_goal_in_other_words_finds_its_competence(real):
    record_refunds(real, [1, 2])
    real.consolidate()
    real.flush()
    assert real.suggest("reimburse the purchase, money back").competences
    assert not real.suggest("photograph a heron").competences


@pytest.mark.slow
def test_the_next_tool_on_real_runs_beats_the_usual_successor():
    known, asked = next(
        pair for pair in tau2.folds(tau2.load(public_data("tau2/runs.jsonl"))) if pair[0][0].domain == "retail"
    )
    with tau2.learned(known, None, tau2.Clock(), {"embedder": {"provider": "none"}}) as memory:
        assert sum(tau2.accuracy(memory, asked)) > 1.05 * sum(tau2.successors(known, asked))
        assert 5 < len(memory.competences()) < 30
