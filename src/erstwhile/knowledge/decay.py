"""Compression, which lowers the salience of old episodes once, and the pruning of what has faded."""

from collections.abc import Sequence
from datetime import datetime

from pydantic import ConfigDict, TypeAdapter

from erstwhile.log import removal
from erstwhile.records import registry
from erstwhile.records.evidence import withdraw
from erstwhile.records.unit_of_work import UnitOfWork
from erstwhile.store import Transaction, episodes, evidence, knowledge, runs, strengths
from erstwhile.types.salience import (
    CATEGORIES,
    COMPRESSED_AFTER,
    COMPRESSED_LEVEL,
    RUN_RETENTION,
    Retention,
    earlier,
    lifetime,
    profile_of,
)

_RETENTION: TypeAdapter[Retention] = TypeAdapter(Retention, config=ConfigDict(defer_build=True))


def record_retention(tx: Transaction, retention: Retention) -> None:
    """Notes a writer's settings, so that a process without them doesn't prune what they keep."""
    if retention:
        tx.state.retention = _RETENTION.dump_json(_with_recorded(tx, retention)).decode()


def _with_recorded(tx: Transaction, retention: Retention) -> Retention:
    return {**_RETENTION.validate_json(tx.state.retention or "{}"), **retention}


def compressible(tx: Transaction, now: datetime, limit: int | None) -> list[int]:
    return strengths.compressible(tx, earlier(now, COMPRESSED_AFTER), limit)


def faded(tx: Transaction, retention: Retention, now: datetime, limit: int | None, *, ahead: bool = False) -> list[int]:
    """What may be pruned. With `ahead`, what may be once the stages before pruning have run."""
    found: list[int] = []
    recorded = _with_recorded(tx, retention)
    for category in CATEGORIES:
        profiles = (profile_of(category, retention), profile_of(category, recorded))
        profile = max(profiles, key=lambda profile: (profile.floor, profile.half_life))
        if not profile.floor and (limit is None or len(found) < limit):
            full, lowered = (earlier(now, lifetime(profile, level)) for level in (1, COMPRESSED_LEVEL))
            found += strengths.faded(
                tx, category, full, lowered, earlier(now, COMPRESSED_AFTER) if ahead else None, limit
            )
    return sorted(found)[:limit]


def old_runs(tx: Transaction, retention: Retention, now: datetime, limit: int | None) -> list[str]:
    own, recorded = (settings.get("run", RUN_RETENTION) for settings in (retention, _with_recorded(tx, retention)))
    if own == "keep" or recorded == "keep":
        return []
    return runs.ended_before(tx, earlier(now, max(own, recorded)), limit)


def prune(shelf: UnitOfWork, positions: Sequence[int]) -> None:
    """Evidence stays. Only a claim or a graph that never became knowledge goes, with its last source."""
    tx = shelf.tx
    learned = knowledge.at(tx, positions)
    for kind, entries in registry.by_kind(list(learned.values())):
        kind.before_pruning(shelf, entries)
    ids = removal.prune(tx, [position for position in positions if position not in learned])
    supported = shelf.with_ids(
        one.record for one in evidence.from_sources(tx, ids) if not registry.kind_of(one.kind).keeps_candidates
    )
    candidates = {id: entry for id, entry in supported.items() if entry.status == "candidate"}
    rest = evidence.of_records(tx, candidates)
    held = episodes.existing(tx, [one.source for one in rest])
    alive = {one.record for one in rest if one.source in held}
    withdraw(
        shelf,
        [
            *(one for one in rest if one.record not in alive),
            *evidence.of_records(tx, [one.id for one in learned.values()]),
        ],
    )
    shelf.save()
