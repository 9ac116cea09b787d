import json
import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from erstwhile.errors import NotFoundError
from erstwhile.filesystem import change_log, restore, snapshots
from erstwhile.filesystem.checkpoints import Checkpointer
from erstwhile.filesystem.files import Files
from tests.support import invoke


def test_checkpoints_are_listed_a_page_at_a_time(policy):
    checkpointer = Checkpointer(policy, "run")
    ids = [checkpointer.checkpoint() for _ in range(3)]
    assert [listed["id"] for listed in checkpointer.checkpoints(2)] == [ids[2], ids[1]]
    assert [listed["id"] for listed in checkpointer.checkpoints(2, before=ids[1])] == [ids[0]]


def test_pruning_needs_confirmation_and_keeps_what_is_recent(policy, root):
    checkpointer, files = Checkpointer(policy, "run"), Files(policy, 1000)

    def write(text):
        files.read("a.txt")
        files.write("a.txt", text)

    def prune(*flags):
        return json.loads(invoke("files", "prune", "--folder", root, "--json", *flags).stdout)

    (root / "a.txt").write_text("first")
    with pytest.MonkeyPatch.context() as patch:
        then = datetime.now(UTC) - timedelta(days=100)
        patch.setattr(snapshots, "time", SimpleNamespace(**vars(time) | {"time": then.timestamp}))
        patch.setattr(change_log, "datetime", SimpleNamespace(now=lambda _: then))
        old = checkpointer.checkpoint()
        write("second")
    write("third")
    recent = checkpointer.checkpoint()
    assert prune() == {"checkpoints": 1, "changes": 1, "deleted": False}
    assert checkpointer.read_file(old, "a.txt") == "first"
    assert prune("--confirm")["deleted"]
    with pytest.raises(NotFoundError):
        checkpointer.read_file(old, "a.txt")
    latest = checkpointer.checkpoint()
    assert [listed["id"] for listed in checkpointer.checkpoints()] == [latest, recent]
    assert checkpointer.read_file(recent, "a.txt") == "third"
    restore.restore(root, "a.txt")
    assert (root / "a.txt").read_text() == "second"
    assert prune("--confirm") == {"checkpoints": 0, "changes": 0, "deleted": True}
