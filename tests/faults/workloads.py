"""Work to kill a process in. Each piece can be run again after a kill, and must then end as if there had been none."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from erstwhile.store.migrate import FORMAT
from tests.faults.children import opened
from tests.promises.old_stores import put_back
from tests.promises.save_store import STORES
from tests.serving import in_thread
from tests.support import Clock, claim, record_refunds


@dataclass
class Workload:
    address: str
    workspace: str
    folder: Path
    days_later = 0

    def open(self, **config):
        clock = Clock()
        clock.advance(days=self.days_later)
        return opened(self.address, config | {"consolidation_interval": "off"}, workspace=self.workspace, clock=clock)

    def prepare(self):
        """Stores what the work needs, and returns the ids that must outlast it."""
        return []

    def work(self, acknowledge):
        """Calls `acknowledge(id, is_held)` for each thing that the library has said it has done."""
        raise NotImplementedError

    def outcome(self):
        """What the workspace holds once it is enriched, without its random ids."""
        with self.open() as memory:
            assert memory.flush().pending == 0
            assert memory.check().problems == []
            records = list(memory.export())
        learned = [record for record in records if record["record"] == "knowledge"]
        return (
            Counter(record["record"] for record in records),
            [(record["content"], "replaced_by" in record) for record in records if record["record"] == "episode"],
            Counter(
                (record["kind"], record.get("status"), record.get("support"), record.get("content"))
                for record in learned
            ),
        )


def _notes(count, word="kiln"):
    return [
        {"content": f"Odile moved {word} {n} to Redis.", "tags": ["a"], "claims": [claim(word, "shed", n % 4)]}
        for n in range(count)
    ]


class Appends(Workload):
    def work(self, acknowledge):
        with self.open(background=True) as memory:
            for n in range(6):
                event = {"event_type": "fired", "emitting_agent_id": "a1", "payload": n, "request_id": f"event {n}"}
                acknowledge(memory.append(swarm_id="crew", **event).id, True)
                for id in memory.remember([f"Batch {n}, pot {m}." for m in range(5)], request_id=f"batch {n}"):
                    acknowledge(id, True)
                task = {"type": "task", "key": "k", "metadata": {"ticket_id": "K-1"}, "request_id": f"task {n}"}
                acknowledge(memory.remember(f"Step {n}.", **task), True)


class GroupedAppends(Workload):
    """Several clients of a server, so that their appends share transactions. One client's appends are all rejected."""

    def work(self, acknowledge):
        with in_thread(self.address, {"serving": {"rate_limit": 0}}) as server, ThreadPoolExecutor(8) as clients:
            key = server.key(self.workspace)

            def client(agent):
                where = {"swarmId": f"crew {agent % 2}"} if agent else {"memoryId": "unknown"}
                for name in (f"{agent} fired {n}" for n in range(5)):
                    event = {"event_type": "fired", "emitting_agent_id": agent, "payload": name, "request_id": name}
                    reply = server.post("episodic_append_event", where | event, key)
                    assert reply.status_code == (200 if agent else 404)
                    if agent:
                        acknowledge(reply.json()["id"], True)

            list(clients.map(client, range(8)))

    def outcome(self):
        """Only each client's own appends have an order."""
        counts, episodes, learned = super().outcome()
        return counts, sorted(episodes, key=lambda episode: episode[0].split()[0]), learned


class Imports(Workload):
    def prepare(self):
        (self.folder / "notes.jsonl").write_text("".join(f"{json.dumps(note)}\n" for note in _notes(25)))
        return []

    def work(self, acknowledge):
        with self.open(limits={"batch": 10}) as memory:
            for path in (STORES / f"format-{FORMAT}.jsonl", self.folder / "notes.jsonl"):
                memory.import_path(path)
                for episode in memory.list().episodes:
                    acknowledge(episode.id, True)


class Enrichment(Workload):
    def prepare(self):
        with self.open() as memory:
            return memory.remember([*_notes(30), {"content": "# Part\n\nclay " * 200, "type": "document"}])

    def work(self, acknowledge):
        with self.open() as memory:
            memory.flush()
            memory.reindex()
            memory.flush()


class Consolidation(Workload):
    def prepare(self):
        with self.open() as memory:
            record_refunds(memory, range(4), trips=True)
            kept_ids = memory.remember(_notes(16))
        # By then the traces have faded, so the run also compresses and prunes.
        self.days_later = 200
        return kept_ids

    def work(self, acknowledge):
        with self.open() as memory:
            memory.consolidate()
            for fact in memory.facts():
                acknowledge(fact.id, True)


class Forgetting(Workload):
    def prepare(self):
        self.secret = f"zq{self.workspace}"
        with self.open() as memory:
            kept_ids = memory.remember(_notes(8))
            self.doomed = [memory.remember(_notes(3, self.secret), scope=f"user {n}") for n in range(3)]
            memory.flush()
            memory.consolidate()
        return kept_ids

    def work(self, acknowledge):
        with self.open() as memory:
            for n, ids in enumerate(self.doomed):
                memory.forget(scope=f"user {n}", confirm=True, request_id=f"forget {n}")
                for id in ids:
                    acknowledge(id, False)

    def outcome(self):
        assert [file for file in self.folder.glob("*.db*") if self.secret.encode() in file.read_bytes()] == []
        return super().outcome()


class Migration(Workload):
    def prepare(self):
        self.workspace = "saved"
        put_back(1, self.address, self.folder)
        saved = map(json.loads, (STORES / "format-1.jsonl").read_text().splitlines())
        return [record["id"] for record in saved if record["record"] == "episode"]

    def work(self, acknowledge):
        self.open().close()


WORKLOADS = [Appends, GroupedAppends, Imports, Enrichment, Consolidation, Forgetting, Migration]
