"""Taking in the knowledge of an export. Its evidence comes before it."""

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

_RULINGS = ("created_at", "pinned", "helpful", "harmful", "wording", "retracted", "contested", "audit")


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


def restore(shelf: UnitOfWork, records: Sequence[EvidenceRecord | KnowledgeRecord], include_forgotten: bool) -> int:
    """Returns how many pieces of knowledge were new."""
    tx = shelf.tx
    support = [
        Evidence(record=one.supports, **one.model_dump(exclude={"record", "supports"}))
        for one in records
        if isinstance(one, EvidenceRecord)
    ]
    learned = {one.id: one for one in records if isinstance(one, KnowledgeRecord)}
    named = {*learned, *(id for one in support for id in (one.record, one.source))}
    buried = (
        set()
        if include_forgotten
        else tombstones.among(tx, [mark for id in named for mark in tombstone_digests(id, None)])
    )
    forgotten = {id for id in named if buried.intersection(tombstone_digests(id, None))}
    known = evidence.from_sources(tx, {one.source for one in support})
    held = {_slot(one) for one in known}
    fresh = {_slot(one): one for one in support if _slot(one) not in held and not forgotten & {one.record, one.source}}
    evidence.add(tx, list(fresh.values()))
    present = shelf.with_ids(learned)
    added = []
    wanted = [record.position for record in learned.values()]
    taken = {*strengths.at(tx, wanted), *knowledge.at(tx, wanted)}
    for id, record in learned.items():
        fields = record.model_dump(exclude={"record", "reinforced_at"})
        if id not in present and id not in forgotten:
            added.append(shelf.new(**fields | {"position": 0 if record.position in taken else record.position}))
            taken.add(added[-1].position)
        elif id in present and record.created_at < present[id].created_at:
            older = KnowledgeEntry(**fields)
            for name in _RULINGS:
                setattr(present[id], name, getattr(older, name))
    shelf.save(as_restored=True)
    for entry in [*added, *present.values()]:
        strengths.pin(tx, entry.position, entry.pinned)
    for entry in added:
        strengths.change(tx, [entry.position], since=learned[entry.id].reinforced_at or entry.updated_at)
    # Evidence may have been forgotten here, or have joined what this workspace had already.
    rows = evidence.of_records(tx, [entry.id for entry in [*added, *present.values()]])
    counts = Counter(record for record, _ in {(one.record, one.witness) for one in rows})
    refresh(
        shelf,
        [
            entry
            for entry in [*added, *present.values()]
            if registry.kind_of(entry.kind).refresh_on_import or not 0 < counts[entry.id] == entry.support
        ],
    )
    shelf.save()
    return sum(entry.status != "candidate" and counts[entry.id] > 0 for entry in added)


def _slot(one: Evidence) -> tuple[str, str]:
    return one.kind if registry.kind_of(one.kind).one_record_per_source else one.record, one.source
