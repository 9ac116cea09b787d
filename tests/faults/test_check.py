import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from typer.testing import CliRunner

from erstwhile.cli import app
from erstwhile.enrichment import integrity
from erstwhile.store import open_store
from tests import postgres
from tests.promises.everything import fill
from tests.support import claim, postgres_only, record_refunds, sqlite_only

IN_WORKSPACE = "workspace = 'default'"
ODILE = f"(SELECT position FROM episodes WHERE {IN_WORKSPACE} AND content LIKE 'Odile%')"
GLAZES = f"(SELECT min(position) FROM episodes WHERE {IN_WORKSPACE} AND key = 'glaze')"
MANUAL = f"(SELECT max(position) FROM episodes WHERE {IN_WORKSPACE} AND type = 'document')"

# A statement, and the kinds of problem that it must cause.
DAMAGE = {
    f"DELETE FROM passages WHERE {IN_WORKSPACE} AND position = {ODILE}": {"passages", "counters", "strays"},
    f"UPDATE passages SET stop = stop - 50 WHERE {IN_WORKSPACE} AND position = {MANUAL} AND start = 0": {"passages"},
    f"UPDATE episodes SET content = 'Odile drinks mate.' WHERE {IN_WORKSPACE} AND position = {ODILE}": {"passages"},
    f"UPDATE passages SET position = {GLAZES} WHERE {IN_WORKSPACE} AND position = {ODILE}": {"passages", "strays"},
    f"DELETE FROM vectors WHERE {IN_WORKSPACE}": {"vectors"},
    f"UPDATE vectors SET model = 'another' WHERE {IN_WORKSPACE}": {"models"},
    f"DELETE FROM facets WHERE {IN_WORKSPACE}": {"facets"},
    f"UPDATE facets SET stream = 'elsewhere' WHERE {IN_WORKSPACE}": {"facets"},
    f"DELETE FROM extractions WHERE {IN_WORKSPACE} AND position = {ODILE}": {"entities", "strays"},
    f"DELETE FROM mentions WHERE {IN_WORKSPACE} AND position = {ODILE}": {"entities"},
    f"DELETE FROM strengths WHERE {IN_WORKSPACE}": {"strengths"},
    f"UPDATE strengths SET category = 'captured/event' WHERE {IN_WORKSPACE} AND position = {ODILE}": {"strengths"},
    f"UPDATE tallies SET day = day + 1000 WHERE {IN_WORKSPACE} AND type = 'task'": {"tallies"},
    f"UPDATE streams SET event_count = 99 WHERE {IN_WORKSPACE}": {"streams"},
    f"UPDATE streams SET latest = 0 WHERE {IN_WORKSPACE}": {"streams"},
    f"DELETE FROM streams WHERE {IN_WORKSPACE} AND swarm_id = 'crew'": {"streams"},
    f"UPDATE workspaces SET last_position = 1, last_passage = 1, passage_length = 0 WHERE {IN_WORKSPACE}": {"counters"},
    f"UPDATE task_updates SET assignee = 'no one' WHERE {IN_WORKSPACE}": {"tasks"},
    f"UPDATE tickets SET status = 'done' WHERE {IN_WORKSPACE}": {"tasks"},
    f"DELETE FROM episodes WHERE {IN_WORKSPACE} AND type = 'task'": {"strays", "tallies", "streams"},
    f"DELETE FROM runs WHERE {IN_WORKSPACE}": {"strays"},
    "INSERT INTO jobs (workspace, kind, position, due, attempts) VALUES ('default', 'embed', 9999, 0, 0)": {"strays"},
}
SQLITE_DAMAGE = {
    "INSERT INTO search (search) VALUES ('delete-all')": {"keywords"},
    "INSERT INTO search (rowid, terms) VALUES ((1 << 40) + 9999, '1_kiln')": {"keywords"},
    "UPDATE passages SET terms = terms || ' more' WHERE workspace = 'default'": {"keywords"},
    "UPDATE vectors SET embedding = substr(embedding, 1, 16) WHERE workspace = 'default'": {"vectors"},
}


def damage(address, statement):
    """Through the driver itself, as another program would."""
    with closing(open_store(address)) as store, store.connect(write=True) as connection:
        assert connection.connection.driver_connection.execute(statement).rowcount
        connection.connection.commit()


def command(*arguments, code):
    done = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert done.exit_code == code
    return done.stdout


def kinds(memory):
    return {problem.kind for problem in memory.check().problems}


def test_an_intact_workspace_is_clean_and_left_as_it_was(memory, monkeypatch):
    assert (memory.check().ok, memory.check().records) == (True, 0)
    fill(memory)
    memory.remember("Fired before the epoch.", timestamp="1969-12-31T23:59:59Z")
    before, whole = list(memory.export()), memory.check()
    monkeypatch.setattr(integrity, "_RECORDS_PER_BATCH", 4)
    assert memory.check() == whole
    assert (whole.ok, whole.problems) == (True, [])
    assert whole.records == sum(record["record"] in ("episode", "knowledge") for record in before)
    assert list(memory.export()) == before


@sqlite_only
def test_each_kind_of_damage_is_named_and_a_reindex_repairs_it(memory, address):
    fill(memory)
    for statement, expected in (SQLITE_DAMAGE | DAMAGE).items():
        memory.flush()
        damage(address, statement)
        problems = {problem.kind: problem for problem in memory.check().problems}
        assert expected <= problems.keys() <= expected | {"keywords"}, statement
        assert all("erstwhile reindex" in problem.remedy for problem in problems.values())
        memory.reindex()
        assert kinds(memory) == set(), statement


def test_all_damage_at_once_is_repaired_and_spares_the_next_workspace(memory, open_memory, address):
    fill(memory)
    neighbour = open_memory(workspace="neighbour")
    neighbour.remember("Next door has a kiln too.", tags=["a"])
    memory.flush()
    with closing(open_store(address)) as store, store.connect(write=True) as connection:
        for statement in DAMAGE:
            connection.connection.driver_connection.execute(statement)
        connection.connection.commit()
    # Vectors and tasks that are gone can't be wrong as well.
    assert kinds(memory) - {"keywords"} == set().union(*DAMAGE.values()) - {"models", "tasks"}
    assert kinds(neighbour) == set()
    memory.reindex()
    assert (memory.flush().pending, kinds(memory), kinds(neighbour)) == (0, set(), set())
    assert len(memory.list(tags=["a"], scope="studio").episodes) == 6
    assert memory.recall("thermocouple")[0].type == "document"
    assert len(neighbour.recall("kiln")) == 1


def test_a_lost_job_is_noticed(memory, address):
    id = memory.remember("Redis is down.")
    damage(address, "DELETE FROM jobs")
    assert {problem.kind: problem.examples for problem in memory.check().problems} == {
        "vectors": [id],
        "entities": [id],
    }


def test_knowledge_that_lost_its_evidence_is_repaired_by_an_import_or_forgotten(memory, address, tmp_path):
    memory.remember("Cone six.", claims=[claim("kiln", "fires to", "cone 6")])
    memory.consolidate()
    (tmp_path / "export.jsonl").write_text("".join(f"{json.dumps(record)}\n" for record in memory.export()))
    for way_out in (lambda _: memory.import_path(tmp_path / "export.jsonl"), memory.forget):
        damage(address, "DELETE FROM evidence")
        (problem,) = memory.check().problems
        assert (problem.kind, problem.examples) == ("evidence", [memory.facts()[0].id])
        way_out(problem.examples[0])
        assert memory.check().ok


def test_evidence_that_an_import_brought_first_is_only_a_notice(memory, open_memory):
    memory.remember("Cone six.", claims=[claim("kiln", "fires to", "cone 6")])
    memory.consolidate()
    other = open_memory(workspace="other")
    other.call("memory_import", {"records": [record for record in memory.export() if record["record"] == "evidence"]})
    assert other.check().ok
    assert "rerun it" in other.check().notices[-1]


def test_writers_at_work_raise_no_false_alarm(open_memory, monkeypatch):
    monkeypatch.setattr(integrity, "_RECORDS_PER_BATCH", 10)
    writer, checker, checked = open_memory(), open_memory(), threading.Event()

    def write():
        number = 0
        while number < 3 or not checked.is_set():
            number += 1
            where = [claim("kiln", "shed", number, exclusive=True)]
            doomed, _ = writer.remember([f"Kiln {number}.", f"Redis {number}."], tags=["a"], claims=where)
            writer.remember(f"Step {number}", type="task", key="k", metadata={"ticket_id": "K-1", "status": "open"})
            record_refunds(writer, [number])
            writer.flush()
            writer.consolidate()
            writer.forget(doomed)

    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write)
        try:
            while (report := checker.check()).records < 25 and not writing.done():
                assert report.problems == []
        finally:
            checked.set()
        writing.result()


@sqlite_only
def test_the_command_exits_with_1_and_names_the_remedy(shell, keywords_only, address):
    id = keywords_only.remember("kiln", tags=["a"])
    assert command("check", code=0) == "No problems in 1 record.\n"
    damage(address, "DELETE FROM facets")
    assert f"indexed wrongly (1): {id}\n    Run `erstwhile reindex`." in command("check", code=1)
    assert json.loads(command("check", "--json", code=1))["problems"][0]["kind"] == "facets"


@postgres_only
def test_postgres_verifies_its_indexes_where_it_has_amcheck(open_memory):
    with postgres.private_server() as (url, _):
        memory = open_memory(url)
        memory.remember("kiln")
        assert "CREATE EXTENSION amcheck" in memory.check().notices[0]
        postgres.execute(url, "CREATE EXTENSION amcheck")
        assert (memory.check().ok, memory.check().notices) == (True, [])
        postgres.execute(url, "UPDATE pg_index SET indisready = false WHERE indexrelid = 'episodes_by_id'::regclass")
        memory.remember("missing from that index")
        postgres.execute(url, "UPDATE pg_index SET indisready = true WHERE indexrelid = 'episodes_by_id'::regclass")
        (problem,) = memory.check().problems
        assert (problem.kind, "episodes_by_id" in problem.examples[0]) == ("engine", True)
        memory.close()
