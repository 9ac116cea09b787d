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
    """Stores a writer's retention settings, so that a process without them doesn't prune what they keep."""
    if retention:
        tx.state.retention = _RETENTION.dump_json(_with_recorded(tx, retention)).decode()


def _with_recorded(tx: Transaction, retention: Retention) -> Retention:
    return {**_RETENTION.validate_json(tx.state.retention or "{}"), **retention}


def compressible(tx: Transaction, now: datetime, limit: int | None) -> list[int]:
    return strengths.compressible(tx, earlier(now, COMPRESSED_AFTER), limit)


def faded(tx: Transaction, retention: Retention, now: datetime, limit: int | None, *, ahead: bool = False) -> list[int]:
    """The positions that may be pruned. With `ahead`, as if the stages before pruning had already run."""
    positions: list[int] = []
    recorded = _with_recorded(tx, retention)
    for category in CATEGORIES:
        profiles = (profile_of(category, retention), profile_of(category, recorded))
        profile = max(profiles, key=lambda profile: (profile.floor, profile.half_life))
        if not profile.floor and (limit is None or len(positions) < limit):
            full, lowered = (earlier(now, lifetime(profile, level)) for level in (1, COMPRESSED_LEVEL))
            positions += strengths.faded(
                tx, category, full, lowered, earlier(now, COMPRESSED_AFTER) if ahead else None, limit
            )
    return sorted(positions)[:limit]


def old_runs(tx: Transaction, retention: Retention, now: datetime, limit: int | None) -> list[str]:
    configured, recorded = (
        settings.get("run", RUN_RETENTION) for settings in (retention, _with_recorded(tx, retention))
    )
    if configured == "keep" or recorded == "keep":
        return []
    return runs.ended_before(tx, earlier(now, max(configured, recorded)), limit)


def prune(uow: UnitOfWork, positions: Sequence[int]) -> None:
    """Deletes faded records. A pruned episode's evidence is kept, except for a candidate with no stored source left."""
    tx = uow.tx
    learned = knowledge.at(tx, positions)
    for kind, entries in registry.by_kind(list(learned.values())):
        kind.before_pruning(uow, entries)
    ids = removal.prune(tx, [position for position in positions if position not in learned])
    supported = uow.with_ids(
        row.record for row in evidence.from_sources(tx, ids) if not registry.kind_of(row.kind).keeps_candidates
    )
    candidates = {id: entry for id, entry in supported.items() if entry.status == "candidate"}
    rows = evidence.of_records(tx, candidates)
    stored = episodes.existing(tx, [row.source for row in rows])
    still_supported = {row.record for row in rows if row.source in stored}
    orphaned = [row for row in rows if row.record not in still_supported]
    withdraw(uow, [*orphaned, *evidence.of_records(tx, [entry.id for entry in learned.values()])])
    uow.save()
