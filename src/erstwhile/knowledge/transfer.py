"""Taking in the knowledge of an export. Its evidence comes before it."""

from collections import Counter
from collections.abc import Sequence

from pydantic import BaseModel, ValidationError

from erstwhile.errors import InvalidError, quoted
from erstwhile.knowledge import derivation
from erstwhile.knowledge.patterns import Tally
from erstwhile.knowledge.plans.extraction import Shape
from erstwhile.log.removal import marks
from erstwhile.records.unit_of_work import UnitOfWork
from erstwhile.store import evidence, knowledge, strengths, tombstones
from erstwhile.traces.sketches import Sketch
from erstwhile.types.episodes import Claim
from erstwhile.types.knowledge import Evidence, FactBody, KnowledgeEntry, PlanGraph, Skill
from erstwhile.types.lessons import Draft, LessonBody
from erstwhile.types.transfer import EvidenceRecord, KnowledgeRecord

_DETAILS: dict[str, type[BaseModel]] = {"fact": Claim, "competence": Sketch, "plan": Shape, "lesson": Draft}
_BODIES: dict[str, type[BaseModel]] = {"fact": FactBody, "competence": Skill, "plan": PlanGraph, "lesson": LessonBody}
_RULINGS = ("created_at", "pinned", "helpful", "harmful", "wording", "retracted", "contested", "audit")


def check(record: EvidenceRecord | KnowledgeRecord) -> None:
    try:
        if isinstance(record, EvidenceRecord):
            _DETAILS[record.kind].model_validate(record.detail)
        elif record.status != "candidate" or record.kind == "fact":
            _BODIES[record.kind].model_validate(record.body)
        if isinstance(record, KnowledgeRecord):
            Tally.model_validate(record.body.get("tally", {}))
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
    buried = set() if include_forgotten else tombstones.among(tx, [mark for id in named for mark in marks(id, None)])
    forgotten = {id for id in named if buried.intersection(marks(id, None))}
    known = evidence.from_sources(tx, {one.source for one in support})
    # A run is in one competence only, though two stores may have sorted it into different ones.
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
    derivation.refresh(
        shelf,
        [
            entry
            for entry in [*added, *present.values()]
            if entry.kind == "fact" or not 0 < counts[entry.id] == entry.support
        ],
    )
    shelf.save()
    return sum(entry.status != "candidate" and counts[entry.id] > 0 for entry in added)


def _slot(one: Evidence) -> tuple[str, str]:
    return one.kind if one.kind == "competence" else one.record, one.source
