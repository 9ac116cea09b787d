"""Updating what was learned from a document that an import has corrected or retired."""

from erstwhile.log.source_changes import SourceChanges
from erstwhile.records.evidence import refresh, source_identity, withdraw
from erstwhile.records.unit_of_work import UnitOfWork
from erstwhile.store import Transaction, episodes, evidence, strengths
from erstwhile.types.episodes import LogEntry


def apply(uow: UnitOfWork, changes: SourceChanges) -> None:
    for entry in changes.retired:
        _withdraw_all(uow, entry)
    for old, new in changes.amended:
        if old.type == "decision" and new.type != "decision":
            _withdraw_all(uow, new)
        elif old.timestamp != new.timestamp:
            _redate(uow, new)
    # Consolidation reads them again, and adds only the evidence that is missing.
    strengths.change(uow.tx, [new.position for _, new in changes.amended], consolidated=False)
    uow.save()


def _versions(tx: Transaction, entry: LogEntry) -> dict[str, int]:
    """The position of each version of an episode's key, by id."""
    positions = episodes.with_older_versions(tx, [entry.position])
    return dict(zip(episodes.ids_at(tx, positions), positions, strict=True))


def _withdraw_all(uow: UnitOfWork, entry: LogEntry) -> None:
    versions = _versions(uow.tx, entry)
    strengths.change(uow.tx, list(versions.values()), consolidated=True)
    # The witness finds the versions that were pruned, and the ids find those from before a rename.
    rows = [*evidence.from_witnesses(uow.tx, [source_identity(entry)]), *evidence.from_sources(uow.tx, versions)]
    withdraw(uow, list({(row.record, row.source): row for row in rows}.values()))


def _redate(uow: UnitOfWork, entry: LogEntry) -> None:
    """Moves the evidence instead of withdrawing it, so that its facts keep their pins and revisions."""
    versions = _versions(uow.tx, entry)
    # An older version must not become the later word.
    rows = [
        row for row in evidence.from_sources(uow.tx, versions) if row.source == entry.id or row.at >= entry.timestamp
    ]
    evidence.remove(uow.tx, rows)
    evidence.add(uow.tx, [row.model_copy(update={"at": entry.timestamp, "turn": versions[row.source]}) for row in rows])
    refresh(uow, uow.with_ids(row.record for row in rows).values())
