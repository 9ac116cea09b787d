"""A large erasure: one transaction marks its records, which hides them, and short steps then delete them.

Each step is a transaction that finds its work in the store, so any process can run the next one.
"""

import secrets

from erstwhile.deletion import BATCH_SIZE, SCOPE_STEPS, Deletion
from erstwhile.erasure.targets import MAX_BYTES, Plan
from erstwhile.log import streams
from erstwhile.store import episodes, erasures, knowledge
from erstwhile.store.erasures import Erasure

_REBUILT_PER_STEP = 25


def begin(deletion: Deletion, plan: Plan) -> tuple[str, int]:
    """Hides the planned records. Returns the erasure's id, and the number of records to report besides its episodes."""
    tx, erasure = deletion.tx, Erasure(secrets.token_hex(8), deletion.tx.scopes)
    plan.catch_up(tx)
    erasures.mark_episodes(tx, erasure.id, plan.episodes)
    erasures.mark_knowledge(tx, erasure.id, plan.forgotten, "forget")
    erasures.mark_knowledge(tx, erasure.id, plan.supported, "rebuild")
    count = plan.target.begin(deletion, erasure)
    erasures.add(tx, erasure, deletion.uow.now)
    return erasure.id, count


def advance(deletion: Deletion, erasure: Erasure) -> None:
    """Runs the erasure's next step. The last one sets `ended_at`."""
    # Knowledge is rebuilt last, and so only once however many of its sources go.
    if not any(step(deletion, erasure) for step in (_forget_knowledge, _remove_episodes, _empty_scope, _rebuild)):
        deletion.forget_unmentioned([erasure.scopes.name])
        streams.erase_if_empty(deletion.tx, erasure.streams)
        erasure.ended_at = deletion.uow.now
    erasure.episodes += len(deletion.episodes)
    erasure.knowledge += deletion.uow.erased
    erasures.save(deletion.tx, erasure)


def _forget_knowledge(deletion: Deletion, erasure: Erasure) -> bool:
    # Until the first episodes are gone, this probe passes all their marks.
    if erasure.episodes or not (positions := erasures.marked_knowledge(deletion.tx, erasure.id, "forget", BATCH_SIZE)):
        return False
    deletion.forget_knowledge(list(knowledge.at(deletion.tx, positions).values()))
    erasures.unmark(deletion.tx, erasure.id, positions)
    return True


def _remove_episodes(deletion: Deletion, erasure: Erasure) -> bool:
    tx = deletion.tx
    if not (marked := erasures.marked_episodes(tx, erasure.id, BATCH_SIZE)):
        return False
    positions = episodes.within_size(tx, marked, MAX_BYTES)
    weakened = deletion.remove_episodes(sorted(positions))
    erasures.mark_knowledge(tx, erasure.id, knowledge.positions_of(tx, weakened), "rebuild")
    erasures.unmark(tx, erasure.id, positions)
    if erasure.is_whole_scope:
        deletion.forget_empty_swarms()
    return True


def _empty_scope(deletion: Deletion, erasure: Erasure) -> bool:
    scope = erasure.scopes.name
    return erasure.is_whole_scope and scope is not None and any(step.run(deletion, scope) for step in SCOPE_STEPS)


def _rebuild(deletion: Deletion, erasure: Erasure) -> bool:
    # A scope's own knowledge is gone by now, so its marks are quick to remove.
    limit = 5 * BATCH_SIZE if erasure.is_whole_scope else _REBUILT_PER_STEP
    if not (positions := erasures.marked_knowledge(deletion.tx, erasure.id, "rebuild", limit)):
        return False
    entries = deletion.uow.track(knowledge.at(deletion.tx, positions).values())
    deletion.rebuild([entry.id for entry in entries[:_REBUILT_PER_STEP]])
    later = {entry.position for entry in entries[_REBUILT_PER_STEP:]}
    erasures.unmark(deletion.tx, erasure.id, [position for position in positions if position not in later])
    return True
