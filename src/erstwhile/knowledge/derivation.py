"""Reading episodes into knowledge, and taking back what an episode gave."""

import logging
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from erstwhile.knowledge.competences import extraction
from erstwhile.knowledge.facts import claims
from erstwhile.knowledge.facts.claims import claims_of
from erstwhile.knowledge.lessons import merge
from erstwhile.knowledge.patterns import Tally
from erstwhile.knowledge.plans import extraction as plans
from erstwhile.knowledge.plans.extraction import Shape, shape
from erstwhile.records.evidence import witness
from erstwhile.records.unit_of_work import UnitOfWork
from erstwhile.store import evidence, strengths
from erstwhile.traces.sketches import Sketch, sketch
from erstwhile.types.episodes import Claim, Extraction, LogEntry
from erstwhile.types.knowledge import Evidence, KnowledgeEntry
from erstwhile.types.traces import trace_of

logger = logging.getLogger("erstwhile")


@dataclass(frozen=True)
class Reading:
    """What one episode has to give."""

    entry: LogEntry
    claims: list[Claim]
    sketch: Sketch | None = None
    shape: Shape | None = None
    stated_graph: bool = False


def read(entry: LogEntry, found: Extraction | None) -> Reading:
    """The slow part, which needs no transaction."""
    try:
        return _read(entry, found)
    except Exception:
        # One odd episode must not stop its workspace from ever being consolidated.
        logger.exception("Nothing was learned from %s.", entry.id)
        return Reading(entry, [])


def _read(entry: LogEntry, found: Extraction | None) -> Reading:
    trace = None if entry.replaced_by else trace_of(entry)
    if trace is None or not trace.tool_graph:
        # What a key no longer says is history only if it gave way to another value.
        return Reading(entry, [claim for claim in claims_of(entry, found) if claim.exclusive or not entry.replaced_by])
    graph = shape(trace)
    return Reading(
        entry, [], sketch(trace, plans.plan_id(entry.scope, graph) if graph else None), graph, trace.stated_graph
    )


def learn(shelf: UnitOfWork, readings: Sequence[Reading]) -> None:
    # Meanwhile an episode may have been forgotten, or read by someone else.
    states = strengths.at(shelf.tx, [one.entry.position for one in readings])
    unread = [one for one in readings if (state := states.get(one.entry.position)) and not state.consolidated]
    claims.learn(shelf, [(one.entry, one.claims) for one in unread if one.claims])
    shelf.save()
    withdraw(shelf, _no_longer_said(shelf, [one for one in unread if one.entry.key and not one.entry.replaced_by]))
    # The latest version of a trace takes the place of the earlier ones.
    runs = list({witness(one.entry): one for one in unread if one.sketch}.values())
    earlier = evidence.from_witnesses(shelf.tx, [witness(one.entry) for one in runs])
    withdraw(shelf, [one for one in earlier if one.kind in ("competence", "plan")])
    extraction.learn(shelf, [(one.entry, one.sketch) for one in runs if one.sketch])
    plans.learn(shelf, [(one.entry, one.shape, one.stated_graph) for one in runs if one.shape])
    shelf.save()
    strengths.change(shelf.tx, [one.entry.position for one in unread], consolidated=True)


def _no_longer_said(shelf: UnitOfWork, latest: Sequence[Reading]) -> list[Evidence]:
    said = {(claims.fact_id(one.entry.scope, claim), witness(one.entry)) for one in latest for claim in one.claims}
    earlier = evidence.from_witnesses(shelf.tx, [witness(one.entry) for one in latest])
    return [
        one
        for one in earlier
        if one.kind == "fact" and not one.detail.get("exclusive") and (one.record, one.witness) not in said
    ]


def withdraw(shelf: UnitOfWork, gone: Sequence[Evidence]) -> None:
    evidence.remove(shelf.tx, gone)
    refresh(shelf, shelf.with_ids(one.record for one in gone).values())


def refresh(shelf: UnitOfWork, entries: Collection[KnowledgeEntry]) -> None:
    """Works records out again from the evidence that they have now. One that has none is erased."""
    claims.refresh(shelf, [entry for entry in entries if entry.kind == "fact"])
    merge.refresh(shelf, [entry for entry in entries if entry.kind == "lesson"])
    others = [entry for entry in entries if entry.kind in ("competence", "plan")]
    runs: defaultdict[str, list[Evidence]] = defaultdict(list)
    for one in evidence.of_records(shelf.tx, [entry.id for entry in others]):
        runs[one.record].append(one)
    shelf.erase([entry for entry in others if not runs[entry.id]])
    for entry in others:
        if own := runs[entry.id]:
            entry.body, entry.content = {}, ""
            (plans if entry.kind == "plan" else extraction).describe(entry, Tally().counting(own), own)
