"""Importing the knowledge of an export, in which evidence precedes the records that it supports."""

from collections import Counter
from collections.abc import Sequence

from pydantic import ValidationError

from erstwhile.errors import InvalidError, quoted
from erstwhile.log.removal import tombstone_digests
from erstwhile.records import registry
from erstwhile.records.evidence import refresh
from erstwhile.records.unit_of_work import UnitOfWork
from erstwhile.store import evidence, knowledge, strengths, tombstones
from erstwhile.types.knowledge import Evidence, KnowledgeEntry
from erstwhile.types.transfer import EvidenceRecord, KnowledgeRecord

# These don't derive from evidence. If a record exists on both sides, the older copy's values are kept.
_HISTORY_FIELDS = ("created_at", "pinned", "helpful", "harmful", "wording", "retracted", "contested", "audit")


def check(record: EvidenceRecord | KnowledgeRecord) -> None:
    kind = registry.kind_of(record.kind)
    try:
        if isinstance(record, EvidenceRecord):
            kind.evidence_model.model_validate(record.detail)
        elif model := kind.candidate_model if record.status == "candidate" else kind.body_model:
            model.model_validate(record.body)
    except ValidationError as error:
        name = record.supports if isinstance(record, EvidenceRecord) else record.id
        raise InvalidError(
            f"the {record.record} of {quoted(name)} is malformed at {error.errors()[0]['loc']}"
        ) from None


def restore(uow: UnitOfWork, records: Sequence[EvidenceRecord | KnowledgeRecord], include_forgotten: bool) -> int:
    """Returns the number of new knowledge records."""
    tx = uow.tx
    support = [
        Evidence(record=record.supports, **record.model_dump(exclude={"record", "supports"}))
        for record in records
        if isinstance(record, EvidenceRecord)
    ]
    learned = {record.id: record for record in records if isinstance(record, KnowledgeRecord)}
    ids = {*learned, *(id for row in support for id in (row.record, row.source))}
    tombstoned = (
        set()
        if include_forgotten
        else tombstones.among(tx, [mark for id in ids for mark in tombstone_digests(id, None)])
    )
    forgotten = {id for id in ids if tombstoned.intersection(tombstone_digests(id, None))}
    known = evidence.from_sources(tx, {row.source for row in support})
    known_keys = {_evidence_key(row) for row in known}
    new_rows = {
        _evidence_key(row): row
        for row in support
        if _evidence_key(row) not in known_keys and not forgotten & {row.record, row.source}
    }
    evidence.add(tx, list(new_rows.values()))
    present = uow.with_ids(learned)
    added = []
    positions = [record.position for record in learned.values()]
    taken = {*strengths.at(tx, positions), *knowledge.at(tx, positions)}
    for id, record in learned.items():
        fields = record.model_dump(exclude={"record", "reinforced_at"})
        if id not in present and id not in forgotten:
            added.append(uow.new(**fields | {"position": 0 if record.position in taken else record.position}))
            taken.add(added[-1].position)
        elif id in present and record.created_at < present[id].created_at:
            older = KnowledgeEntry(**fields)
            for name in _HISTORY_FIELDS:
                setattr(present[id], name, getattr(older, name))
    uow.save(as_restored=True)
    entries = [*added, *present.values()]
    for entry in entries:
        strengths.pin(tx, entry.position, entry.pinned)
    for entry in added:
        strengths.change(tx, [entry.position], since=learned[entry.id].reinforced_at or entry.updated_at)
    # Evidence may have been forgotten here, or merged with evidence that this workspace already had.
    rows = evidence.of_records(tx, [entry.id for entry in entries])
    counts = Counter(record for record, _ in {(row.record, row.witness) for row in rows})
    complete = {entry.id for entry in entries if 0 < counts[entry.id] == entry.support}
    refresh(
        uow, [entry for entry in entries if registry.kind_of(entry.kind).refresh_on_import or entry.id not in complete]
    )
    uow.save()
    return sum(entry.status != "candidate" and counts[entry.id] > 0 for entry in added)


def _evidence_key(row: Evidence) -> tuple[str, str]:
    return row.kind if registry.kind_of(row.kind).one_record_per_source else row.record, row.source
