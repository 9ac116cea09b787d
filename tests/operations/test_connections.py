from datetime import date

import pytest

from erstwhile import InvalidError, NotFoundError
from tests.support import run


def update(memory, day, ticket="OPS-1", key=None, scope=None, **metadata):
    fields = {"metadata": {"ticket_id": ticket, **metadata}, "key": key, "scope": scope}
    return memory.remember(f"Work on day {day}.", type="task", timestamp=f"2026-03-{day:02}", **fields)


@pytest.mark.parametrize("key", [None, "ticket"])
def test_a_tickets_history_follows_event_time_not_arrival(memory, key):
    update(memory, 5, status="Closed", key=key)
    update(memory, 1, status="To Do", assignee="mira", key=key)
    update(memory, 3, status="IN-PROGRESS", key=key)
    update(memory, 2, "ops-1", status="doing", key=key)
    update(memory, 4, assignee={"displayName": "theo"}, key=key)
    (task,) = memory.tasks()
    assert (task.ticket_id, task.status, task.assignee) == ("OPS-1", "done", "theo")
    assert (task.title, task.content) == ("Work on day 1.", "Work on day 5.")
    assert [(step.timestamp.day, step.status, step.assignee) for step in task.history] == [
        (1, "todo", "mira"),
        (2, "in_progress", "mira"),
        (4, "in_progress", "theo"),
        (5, "done", "theo"),
    ]


def test_tasks_filter_by_their_current_state(memory):
    update(memory, 1, "A", status="Blocked by vendor", assignee="Mira")
    unblocked = update(memory, 2, "A", status="in progress")
    update(memory, 3, "B", status="Waiting for Legal")
    update(memory, 4, "A", status="blocked", scope="other")

    def ids(*arguments, **filters):
        return [task.ticket_id for task in memory.tasks(*arguments, **{"scope": "mine"} | filters)]

    assert (ids("blocked"), ids("WIP", "@mira"), ids(["waiting for legal", "doing"])) == ([], ["A"], ["B", "A"])
    memory.forget(unblocked)
    memory.reindex()
    assert ids("on hold") == ["A"]


def test_a_message_has_entities_tone_and_resolved_dates_even_before_the_queue_runs(memory):
    text = "Could we hold the security review for the login page on Thursday? The Okta rollout last week was great."
    id = memory.remember(text, author="mira", timestamp="2026-03-16T09:00Z")
    before = memory.get(id)
    memory.flush()
    assert memory.get(id) == before
    entities = {entity.name: entity for entity in before.entities}
    kinds = {"mira": "person", "security review": "event", "login page": "feature", "Okta": "technology"}
    assert {name: entities[name].kind for name in kinds} == kinds
    assert (entities["Thursday"].first, entities["last week"].first) == (date(2026, 3, 19), date(2026, 3, 9))
    assert (before.sentiment, before.intent in ("question", "request")) == ("positive", True)


def test_an_entity_merges_its_spellings_and_gives_its_timeline_and_neighbours(memory):
    late = memory.remember("Grafana depends on Postgres.", timestamp="2026-02-01")
    early = memory.remember("Chose PostgreSQL over MySQL for Grafana.", type="decision", timestamp="2026-01-01")
    memory.flush()
    view = memory.entity("postgres")
    assert (view.kind, view.mentions, set(view.spellings)) == ("technology", 2, {"Postgres", "PostgreSQL"})
    assert [episode.id for episode in view.timeline] == [early, late]
    assert [(neighbour.name, neighbour.episodes) for neighbour in view.neighbours] == [("Grafana", 2), ("MySQL", 1)]
    assert ("Grafana", "depends on", [late]) in [
        (claim.subject, claim.predicate, claim.sources) for claim in view.relationships
    ]
    memory.forget(early)
    with pytest.raises(NotFoundError):
        memory.entity("MySQL")


def test_entities_never_merge_across_scopes(memory):
    ids = [memory.remember("Hello there.", author="Robin", scope=scope) for scope in ("a", "b")]
    memory.flush()
    assert [episode.id for episode in memory.entity("robin", scope="a").timeline] == ids[:1]
    with pytest.raises(InvalidError, match="scope"):
        memory.entity("robin", all_scopes=True)
    assert memory.related(ids[0], all_scopes=True) == []


@pytest.mark.usefixtures("shell")
def test_related_finds_the_change_behind_a_deployment_and_the_deployment_before_an_incident(memory):
    def happened(hour, type, content, **metadata):
        return memory.remember(content, type=type, timestamp=f"2026-03-10T{hour:02}:00Z", metadata=metadata)

    change = happened(8, "code", "Round tax per line.", files_changed=["src/billing/tax.py"])
    happened(9, "code", "Fix a typo.", files_changed=["site/index.html"])
    deployment = happened(10, "event", "Deployed the billing service.", version="4.2.0")
    incident = happened(11, "event", "Invoices are a cent off since v4.2.0.")
    memory.remember("Deployed the billing service.", type="event", timestamp="2025-01-01")
    memory.flush()
    assert {"tax.py", "Python"} <= {entity.name.rpartition("/")[2] for entity in memory.get(change).entities}
    assert [(episode.id, episode.seconds) for episode in memory.related(incident)] == [(deployment, -3600)]
    assert {episode.id for episode in memory.related(deployment)} == {change, incident}
    assert [episode.shared for episode in memory.related(deployment, type="code")] == [["src/billing/tax.py"]]
    assert memory.related(deployment, hours=0.5) == []
    assert "1.0 h before" in run("related", incident).stdout
    assert change in run("entity", "src/billing/tax.py").stdout
    assert "No tasks" in run("tasks").stdout


def test_the_subject_of_a_stated_claim_is_an_entity(memory):
    id = memory.remember("It fires hot.", claims=[{"subject": "big kiln", "predicate": "reaches", "object": "cone 10"}])
    memory.flush()
    assert [(claim.object, claim.sources) for claim in memory.entity("Big Kiln").relationships] == [("cone 10", [id])]
