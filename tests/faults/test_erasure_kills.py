"""SIGKILL during erasures in steps, and before their rewrite. The settings are those of `test_kills`."""

import os
import random
from collections import Counter

import pytest

from erstwhile.erasure import steps, targets
from tests.faults.children import needs_fork
from tests.faults.test_kills import SEED, attempt
from tests.faults.workloads import Workload
from tests.support import claim

pytestmark = [needs_fork, pytest.mark.timeout(3600)]

KILLS_EACH = max(int(os.environ.get("ERSTWHILE_TEST_KILLS", 12)) // 12, 1)
SIZE = 12


class ErasureInSteps(Workload):
    """Erases a scope, then shared episodes by a tag, and then the bytes."""

    def prepare(self):
        self.secret = f"zq{self.workspace}"
        stays = claim("kiln", "burns", "gas")

        def notes(name):
            claims = [stays, claim(self.secret, "is", name)]
            return [{"content": f"{self.secret} {n}", "claims": claims, "key": f"{name} {n // 2}"} for n in range(SIZE)]

        with self.open() as memory:
            kept_ids = memory.remember(["The kiln burns gas.", "It still does."], claims=[stays])
            self.doomed = [memory.remember(notes("own"), scope="ann"), memory.remember(notes("shared"), tags=["old"])]
            memory.call("kv_set", {"key": "k", "value": self.secret, "scope": "ann"})
            memory.flush()
            memory.consolidate()
        return kept_ids

    def work(self, acknowledge):
        with pytest.MonkeyPatch.context() as patch, self.open() as memory:
            patch.setattr(targets, "MAX_AT_ONCE", 1)
            patch.setattr(steps, "BATCH_SIZE", 3)
            for ids, filters in zip(self.doomed, [{"scope": "ann"}, {"tags": ["old"]}], strict=True):
                assert memory.forget(**filters, confirm=True, request_id=str(filters)).forgotten == SIZE
                for id in ids:
                    acknowledge(id, False)

    def visible(self, memory):
        """For each erasure, whether a reader sees its episodes and what was learned from them alone."""
        listed = {episode.id for episode in memory.list(all_scopes=True).episodes}
        facts = {fact.object for fact in memory.facts(all_scopes=True)}
        states = [
            {id in listed for id in ids} | {name in facts}
            for ids, name in zip(self.doomed, ["own", "shared"], strict=True)
        ]
        assert [len(state) for state in states] == [1, 1], "part of an erasure is visible"
        assert memory.status().episodes == len(listed)
        return listed, [state.pop() for state in states]

    def has_bytes(self):
        return any(self.secret.encode() in file.read_bytes() for file in self.folder.glob("*.db*"))


def test_a_kill_never_brings_erased_records_back(new_address, tmp_path, request):
    address, chance, landed = new_address(), random.Random(f"{SEED} {request.node.name}"), Counter()
    _, statements, _ = attempt(undisturbed := ErasureInSteps(address, "w0x", tmp_path))
    expected = undisturbed.outcome()
    while landed["in the work"] < KILLS_EACH:
        landed["sent"] += 1
        assert landed["sent"] <= 10 * KILLS_EACH + 10
        killed = ErasureInSteps(address, f"w{landed['sent']}x", tmp_path)
        acknowledged, finished, _ = attempt(killed, chance.randint(1, statements), chance.uniform(0, 0.004))
        with killed.open() as memory:
            with memory._backend.store.read(killed.workspace) as tx:
                landed.update({"in the work": int(not finished), "between steps": tx.state.open_erasures})
            listed, visible = killed.visible(memory)
            assert {id: id in listed for id in acknowledged} == acknowledged
        # Opening and closing the store has finished whatever had begun.
        assert any(visible) or not killed.has_bytes()
        with killed.open() as memory:
            assert killed.visible(memory) == (listed, visible)
            assert memory.check().problems == []
        killed.work(lambda *_: None)
        assert not killed.has_bytes()
        assert killed.outcome() == expected
    print(f"\nkills, {request.node.callspec.id}: {dict(landed)}")
