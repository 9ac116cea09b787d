"""Reading episodes into knowledge, and taking back what an episode gave."""

import logging
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from erstwhile.consolidation import competences, facts, plans
from erstwhile.consolidation.patterns import Tally
from erstwhile.consolidation.shapes import Shape, shape
from erstwhile.consolidation.witnessing import claims_of
from erstwhile.experience.sketches import Sketch, sketch
from erstwhile.knowledge.shelf import Shelf
from erstwhile.knowledge.witnesses import witness
from erstwhile.lessons import keeping
from erstwhile.model.episodes import Claim, LogEntry
from erstwhile.model.extraction import Extraction
from erstwhile.model.knowledge import Evidence, KnowledgeEntry
from erstwhile.model.traces import trace_of
from erstwhile.store import evidence, strengths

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


def learn(shelf: Shelf, readings: Sequence[Reading]) -> None:
    # Meanwhile an episode may have been forgotten, or read by someone else.
    states = strengths.at(shelf.tx, [one.entry.position for one in readings])
    unread = [one for one in readings if (state := states.get(one.entry.position)) and not state.consolidated]
    facts.learn(shelf, [(one.entry, one.claims) for one in unread if one.claims])
    shelf.save()
    withdraw(shelf, _no_longer_said(shelf, [one for one in unread if one.entry.key and not one.entry.replaced_by]))
    # The latest version of a trace takes the place of the earlier ones.
    runs = list({witness(one.entry): one for one in unread if one.sketch}.values())
    earlier = evidence.from_witnesses(shelf.tx, [witness(one.entry) for one in runs])
    withdraw(shelf, [one for one in earlier if one.kind in ("competence", "plan")])
    competences.learn(shelf, [(one.entry, one.sketch) for one in runs if one.sketch])
    plans.learn(shelf, [(one.entry, one.shape, one.stated_graph) for one in runs if one.shape])
    shelf.save()
    strengths.change(shelf.tx, [one.entry.position for one in unread], consolidated=True)


def _no_longer_said(shelf: Shelf, latest: Sequence[Reading]) -> list[Evidence]:
    said = {(facts.fact_id(one.entry.scope, claim), witness(one.entry)) for one in latest for claim in one.claims}
    earlier = evidence.from_witnesses(shelf.tx, [witness(one.entry) for one in latest])
    return [
        one
        for one in earlier
        if one.kind == "fact" and not one.detail.get("exclusive") and (one.record, one.witness) not in said
    ]


def withdraw(shelf: Shelf, gone: Sequence[Evidence]) -> None:
    evidence.remove(shelf.tx, gone)
    refresh(shelf, shelf.with_ids(one.record for one in gone).values())


def refresh(shelf: Shelf, entries: Collection[KnowledgeEntry]) -> None:
    """Works records out again from the evidence that they have now. One that has none is erased."""
    facts.refresh(shelf, [entry for entry in entries if entry.kind == "fact"])
    keeping.refresh(shelf, [entry for entry in entries if entry.kind == "lesson"])
    others = [entry for entry in entries if entry.kind in ("competence", "plan")]
    runs: defaultdict[str, list[Evidence]] = defaultdict(list)
    for one in evidence.of_records(shelf.tx, [entry.id for entry in others]):
        runs[one.record].append(one)
    shelf.erase([entry for entry in others if not runs[entry.id]])
    for entry in others:
        if own := runs[entry.id]:
            entry.body, entry.content = {}, ""
            (plans if entry.kind == "plan" else competences).describe(entry, Tally().counting(own), own)
