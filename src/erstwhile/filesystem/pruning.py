"""Deleting old checkpoints and saved copies. Only the folder's owner does this: they may be a file's last copy."""

from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from erstwhile.filesystem.change_log import ChangeLog
from erstwhile.filesystem.disk import locked, translate_errors
from erstwhile.filesystem.permissions import PathPolicy
from erstwhile.filesystem.snapshots import REPOSITORY, History, is_file


class Pruned(NamedTuple):
    checkpoints: int
    changes: int


def prune(folder: Path, before: datetime, *, confirm: bool) -> Pruned:
    """Counts the checkpoints and changes from before a time, and with `confirm` deletes them."""
    root = PathPolicy(folder).root
    if not (root / REPOSITORY).is_dir():
        return Pruned(0, 0)
    history, log = History(root), ChangeLog(root)
    with locked(root), translate_errors(REPOSITORY):
        checkpoints, change_sets = history.checkpoints(), log.read()
        # Each checkpoint builds on the one before, so the last recent one decides, even if the clock went back.
        times = [datetime.fromisoformat(checkpoint["created_at"]) for checkpoint in checkpoints]
        count = max((index for index, at in enumerate(times, 1) if at >= before), default=0)
        kept = [change_set for change_set in change_sets if datetime.fromisoformat(change_set.created_at) >= before]
        if confirm:
            entries = (entry for change_set in kept for _, *ends in change_set.changes for entry in ends)
            saved = {entry.blob for entry in entries if entry and is_file(entry)}
            # First, so that a crash leaves no change whose copy is gone.
            log.rewrite(kept)
            history.prune(checkpoints[count - 1]["id"] if count else None, saved)
    return Pruned(len(checkpoints) - count, len(change_sets) - len(kept))
