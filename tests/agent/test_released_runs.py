import gzip

from erstwhile import Memory, agent
from tests.agent.released.recorder import SHIPPER, STORE
from tests.support import NO_MODEL


def test_runs_that_the_last_release_recorded_still_replay(tmp_path):
    (store := tmp_path / "runs.db").write_bytes(gzip.decompress(STORE.read_bytes()))
    with Memory(store, config=NO_MODEL | {"background": False}) as memory:
        failed, completed = memory.runs().runs
        replays = [agent.replay(run.id, SHIPPER, memory=memory) for run in (failed, completed)]
    assert (failed.status, completed.status) == ("failed", "completed")
    assert [replay.divergence for replay in replays] == [None, None]
    assert (replays[1].output, replays[1].steps > 20) == (completed.output, True)
    assert completed.output["answer"] == "It weighs 2.5 kg."
