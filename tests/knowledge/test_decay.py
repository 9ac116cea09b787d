import json
from datetime import timedelta
from pathlib import Path

import pytest

from erstwhile import InvalidError, NotFoundError
from erstwhile.types.consolidation import Consolidated
from tests.support import claim, contents, record_refunds, sqlite_only


def test_compression_lowers_salience_once_and_changes_nothing_else(memory, clock):
    id, pinned = (
        memory.remember("The kiln is in shed 4.", timestamp="2001-01-01"),
        memory.remember("Cone 6.", pinned=True),
    )
    assert (memory.consolidate().episodic_compressed, memory.get(id).salience) == (0, 1)
    clock.advance(days=2)
    before = memory.get(id)
    assert memory.consolidate().episodic_compressed == 1
    assert memory.get(id) == before.model_copy(update={"salience": before.salience / 2})
    clock.advance(days=5000)
    assert memory.consolidate() == Consolidated()
    assert (memory.get(id).salience, memory.get(pinned).salience) == (pytest.approx(0.05), 1)


def test_a_second_run_changes_nothing(memory, clock):
    record_refunds(memory, [1, 2])
    memory.remember(["Uma drinks oolong"] * 2)
    clock.advance(days=3)
    assert memory.consolidate() == Consolidated(
        episodic_compressed=4, semantic_extracted=1, competence_extracted=1, plan_graphs_extracted=1
    )
    before = list(memory.export())
    assert memory.consolidate() == Consolidated()
    assert list(memory.export()) == before


def test_a_trace_is_learned_from_before_it_is_pruned(memory, clock):
    ids = record_refunds(memory, [1, 2])
    clock.advance(days=7)
    assert memory.get(ids[0]).salience == pytest.approx(0.5)
    clock.now = memory.get(ids[0]).pruned_at + timedelta(seconds=1)
    before, rehearsed = list(memory.export()), memory.consolidate(dry_run=True)
    assert (rehearsed.would_prune, list(memory.export())) == (ids, before)
    assert memory.consolidate() == rehearsed.model_copy(update={"would_prune": [], "notices": []})
    (skill,) = memory.competences()
    assert (skill.salience, skill.pruned_sources, memory.status().episodes) == (1, ids, 0)
    assert [source.pruned for source in memory.sources(skill.id)] == [True, True]
    with pytest.raises(NotFoundError, match="pruned"):
        memory.get(ids[0])
    clock.advance(days=5000)
    assert (memory.consolidate().pruned, memory.recall("refund", type="competence")[0].id) == (0, skill.id)


def test_pins_use_and_archiving_delay_pruning(memory, clock):
    pinned, used, harmful, idle = record_refunds(memory, range(4))
    stream = memory.create_stream("Old").id
    (archived,) = record_refunds(memory, [5], stream=stream)
    memory.pin(pinned)
    memory.archive(stream)
    clock.advance(days=60)
    assert memory.feedback(used, True).salience == 1
    memory.feedback(harmful, False)
    assert memory.consolidate(dry_run=True).would_prune == [harmful]
    clock.advance(days=10)
    assert memory.consolidate(dry_run=True).would_prune == [harmful, idle]
    assert memory.consolidate().pruned == 2
    memory.unarchive(stream)
    assert memory.get(archived).salience == memory.pin(pinned, False).salience == 1
    clock.advance(days=70)
    assert memory.consolidate().pruned == 3


def test_retention_is_set_by_type_origin_or_kind(open_memory, clock):
    memory = open_memory(config={"retention": {"stated": "1h", "decision": "keep", "trace": "keep", "fact": "1d"}})
    memory.remember(["Uma drinks oolong", "Uma drinks oolong", "Ona drinks mate"])
    memory.remember("Chose gas.", type="decision")
    record_refunds(memory, [1])
    clock.advance(hours=11)
    assert memory.consolidate().pruned == 3
    assert len(memory.facts()[0].pruned_sources) == 2
    assert "mate" not in json.dumps(list(memory.export()))
    clock.advance(days=400)
    assert (memory.consolidate().pruned, memory.facts()) == (2, [])
    assert [episode.type for episode in memory.list().episodes] == ["decision", "event"]


@sqlite_only
@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"retention": {"mesage": "1d"}}, 'did you mean "message"'),
        ({"retention": {"message": 30}}, "retention.message .* half-life"),
        ({"consolidation_interval": "6 parsecs"}, "consolidation_interval .* 6h"),
        ({"consolidation_interval": "0s"}, "duration"),
    ],
)
def test_a_bad_setting_names_itself(open_memory, config, message):
    with pytest.raises(InvalidError, match=message):
        open_memory(config=config)


def test_fading_lowers_rank_and_never_hides_the_only_answer(memory, clock):
    used, _ = memory.remember(["The spare key is under the red pot.", "The spare key is under the tan pot."])
    clock.advance(days=900)
    memory.remember("A key point of the meeting was the budget.")
    memory.consolidate()
    memory.feedback(used, True)
    assert [text[-8:] for text in contents(memory.recall("where is the spare key?", k=2))] == ["red pot.", "tan pot."]


def save(memory):
    Path("saved.jsonl").write_text("".join(json.dumps(record) + "\n" for record in memory.export()))


def test_learning_survives_export_and_import(open_memory, clock):
    memory, copy = open_memory(), open_memory(workspace="copy")
    record_refunds(memory, [1, 2], trips=True)
    for month, value in enumerate("121", 1):
        memory.remember("x", claims=[claim("Lev", "desk", value, exclusive=True)], timestamp=f"2026-0{month}-01")
    clock.advance(days=100)
    memory.consolidate()
    memory.revise(memory.pin(memory.facts()[0].id).id, "contest")
    save(memory)
    clock.advance(days=1)
    assert [copy.import_path("saved.jsonl").knowledge for _ in range(2)] == [5, 0]
    assert list(copy.export()) == list(memory.export())
    assert copy.consolidate() == Consolidated()
    assert (copy.suggest("refund"), copy.facts()) == (memory.suggest("refund"), memory.facts())


def test_an_import_merges_evidence_and_leaves_out_what_was_forgotten(open_memory):
    first, other = open_memory(), open_memory(workspace="other")
    secret = first.remember("x", claims=[claim("Oren", "manages", "Quill")])
    for memory in (first, other):
        memory.remember("Uma drinks oolong")
        memory.consolidate()
    save(first)
    first.forget(secret)
    first.import_path("saved.jsonl")
    assert "Quill" not in json.dumps(list(first.export()))
    other.import_path("saved.jsonl")
    assert {fact.object: fact.support for fact in other.facts()} == {"oolong": 2, "Quill": 1}


def test_reindexing_keeps_knowledge_findable(memory):
    memory.remember("x", claims=[claim("kiln", "needs", "propane")])
    memory.consolidate()
    memory.reindex()
    assert memory.flush().pending == 0
    assert "meaning" in memory.recall("kiln propane", type="fact")[0].why
