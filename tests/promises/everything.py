"""A workspace that holds every kind of record. Whatever adds a kind adds it here."""

from typing import get_args

from erstwhile.types.episodes import EpisodeType
from tests.support import claim, record_refunds


def fill(memory):
    pruned = {"record": "tombstone", "digest": "0" * 32, "pruned": f"ep_{1:023}", "scope": "studio"}
    memory.call("memory_import", {"records": [pruned]})
    for type in get_args(EpisodeType):
        memory.remember(
            f"A {type} about the kiln in Łódź \0 杭州. SECRET=as-stated",
            type=type,
            source="notes",
            author="potter",
            channel="#studio",
            timestamp="2025-01-02T03:04:05.678901Z",
            metadata={"ticket_id": "KILN-7", "status": "On hold", "nested": {"list": [1, 2.5, None]}},
            tags=["b", "a"],
            scope="studio",
        )
    forgotten = memory.remember("Soon forgotten.")
    memory.remember(["The glaze is blue.", "The glaze is green."], key="glaze", pinned=True, request_id="glazes")
    memory.remember("Cone six.", claims=[{"subject": "kiln", "predicate": "fires to", "object": "cone 6"}])
    memory.remember("".join(f"# Part {n}\n\n{'clay ' * 120}\n\n" for n in range(3)) + "thermocouple", type="document")
    memory.call("memory_import", {"records": [{"record": "item", "identity": "i1", "content": "Imported."}]})
    memory.append(
        swarm_id="crew", event_type="fired", emitting_agent_id="a1", team_id="t", tags=["x"], payload={"n": 0}
    )
    for month, shed in [(1, 4), (3, 9)]:
        where = [claim("kiln", "shed", shed, exclusive=True)]
        memory.remember(f"It moved to {shed}.", claims=where, timestamp=f"2025-0{month}-01", tags=["moves"])
    later = [claim("kiln", "shed", 12, exclusive=True)]
    memory.remember("It will move to 12.", claims=later, timestamp="2031-01-01")
    memory.remember("Odile drinks rooibos.")
    said = ["I live in Ghent.", "I moved to Bruges.", "I own a kayak.", "That's no longer true.", "I avoid raku."]
    memory.add_messages([{"role": "user", "content": text} for text in said], "painter", conversation="c1")
    memory.call("memory_remember", {"content": "I like tenmoku.", "scope": "painter", "by_model": True})
    memory.brief(scope="painter")
    memory.correct(memory.profile("painter").statements[-1].id, "I avoid lustre.", scope="painter")
    record_refunds(memory, [101, 102], trips=True, environment={"os": "linux"})
    memory.learn(
        "Candle the kiln overnight.", when_to_use="Thick pots", tools_used=[{"tool": "fire", "error": "cracked"}]
    )
    memory.consolidate()
    memory.revise(memory.facts("kiln", "fires to")[0].id, "reword", content="It reaches cone six.", actor="potter")
    memory.feedback(memory.pin(memory.plans()[0].id).id, True)
    memory.call("kv_set", {"key": "cone", "value": {"n": 6}, "ttl_seconds": 1e9, "scope": "studio"})
    memory.call("json_save", {"id": "pot", "collection": "pots", "document": {"glazed": None}})
    memory.call("markdown_write", {"name": "log", "text": "# Log\n\nFirst.\n\n## Cooling\n\nSlowly."})
    memory.call("narrative_add", {"thread": "firing", "text": "Lit it.", "kind": "turning_point"})
    run = {"id": memory.call("runs_start", {"id": f"run_{1:023}", "agent": "firer", "input": {"task": "Fire"}})["id"]}
    memory.call("runs_emit", run | {"event_type": "lit", "payload": {"burner": 1}})
    step = {"number": 1, "method": "llm.count", "digest": "d", "request": {"text": "x"}, "reply": 1}
    memory.call("runs_finish", run | {"status": "completed", "output": {"pots": 3}, "steps": [step]})
    archived = memory.create_stream("Last year")
    memory.append(archived.id, event_type="closed", emitting_agent_id="a2", payload="")
    memory.archive(archived.id)
    memory.create_stream("Empty")
    memory.create_stream("Commissions", scope="studio", request_id="commissions")
    memory.forget(forgotten)
    memory.flush()
    memory.remember("Still waiting in the queue.")
