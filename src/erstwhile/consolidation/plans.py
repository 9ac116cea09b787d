"""Plan graph synthesis: runs with the same graph become one plan."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import reduce
from statistics import mean
from typing import Any

from erstwhile.consolidation import patterns
from erstwhile.consolidation.patterns import SAMPLE, SUCCESSES_NEEDED, Tally
from erstwhile.consolidation.shapes import Shape, ShapeNode
from erstwhile.experience.words import purpose
from erstwhile.knowledge.shelf import Shelf
from erstwhile.knowledge.witnesses import evidence_of
from erstwhile.model.episodes import LogEntry
from erstwhile.model.fields import JsonObject
from erstwhile.model.knowledge import Evidence, KnowledgeEntry, PlanGraph, PlanMetrics, PlanNode
from erstwhile.model.traces import Edge
from erstwhile.store import evidence
from erstwhile.text.hashing import digest

# A graph that the caller stated needs no second run, as a stated claim doesn't, unless it is smaller than this.
_STATED_NODES = 3


def plan_id(scope: str | None, shape: Shape) -> str:
    return f"plan_{digest(scope, shape.signature)[:23]}"


def learn(shelf: Shelf, runs: Sequence[tuple[LogEntry, Shape, bool]]) -> None:
    """Each run comes with whether the caller stated its graph."""
    plans = shelf.with_ids(plan_id(entry.scope, shape) for entry, shape, _ in runs)
    added: defaultdict[str, list[Evidence]] = defaultdict(list)
    for entry, shape, is_stated in runs:
        id = plan_id(entry.scope, shape)
        if id not in plans:
            plans[id] = shelf.new(id=id, kind="plan", scope=entry.scope, topic=id)
        detail = shape.model_dump(mode="json", exclude_none=True)
        added[id].append(evidence_of(entry, "plan", id, detail, is_stated and len(shape.nodes) >= _STATED_NODES))
    evidence.add(shelf.tx, [one for own in added.values() for one in own])
    for id, own in added.items():
        tally = patterns.tally_of(plans[id]).counting(own)
        sample = own if tally.runs == len(own) else evidence.latest(shelf.tx, id, SAMPLE)
        if tally.successes and not plans[id].content and not patterns.successes(sample):
            sample = evidence.of_records(shelf.tx, [id])
        describe(plans[id], tally, sample)


def describe(entry: KnowledgeEntry, tally: Tally, sample: Sequence[Evidence]) -> None:
    worked = patterns.successes(sample)
    is_proven = tally.successes >= SUCCESSES_NEEDED or any(run.stated for run in worked) or bool(entry.content)
    metrics = PlanMetrics(
        execution_count=tally.runs,
        failure_rate=round(tally.failures / max(tally.successes + tally.failures, 1), 4),
        avg_latency_ms=tally.latency,
        last_executed_at=tally.last,
    )
    if is_proven and worked:
        plan = _graph([Shape.model_validate(run.detail) for run in worked], metrics)
        entry.body = plan.model_dump(mode="json", exclude_none=True)
        entry.content = f"Plan: {plan.intent}. Steps: {', '.join(node.op for node in plan.nodes)}."
    elif is_proven:
        entry.body = entry.body | {"metrics": metrics.model_dump(mode="json")}
    patterns.judge(entry, tally, is_proven)


def _graph(shapes: list[Shape], metrics: PlanMetrics) -> PlanGraph:
    data = _usual_data_edges(shapes)
    nodes, inputs, latencies = [], {}, {}
    for same in zip(*(shape.nodes for shape in shapes), strict=True):
        id = same[0].id
        passed = {
            edge.argument: f"{{{edge.source}{f'.{edge.field}' if edge.field else ''}}}"
            for edge in data
            if edge.target == id
        }
        params: dict[str, Any] = {}
        for name, type in {name: type for node in reversed(same) for name, type in node.args.items()}.items():
            if name in passed or _is_constant(name, same):
                params[name] = passed.get(name) or same[0].options[name]
            else:
                params[name], inputs[name] = f"{{{name}}}", type
        nodes.append(PlanNode(id=id, op=same[0].op, params=params, repeats=any(node.repeats for node in same)))
        if times := [node.duration_ms for node in same if node.duration_ms is not None]:
            latencies[id] = round(mean(times), 1)
    when = ", ".join(sorted(trigger.signal for trigger in patterns.triggers([shape.cues for shape in shapes])))
    return PlanGraph(
        intent=f"{purpose([node.op for node in nodes])}{f' (asked about: {when})' if when else ''}",
        nodes=nodes,
        edges=[*(edge for edge in shapes[0].edges if edge.kind == "control"), *data],
        inputs_schema=inputs,
        constraints=reduce(_shared, [shape.environment for shape in shapes if shape.environment] or [{}]),
        metrics=metrics.model_copy(update={"node_latency_ms": latencies}),
    )


def _usual_data_edges(shapes: list[Shape]) -> list[Edge]:
    """For each argument that came from a result in at least half of the runs, its most common origin."""
    origins: defaultdict[tuple[str, str], Counter[Edge]] = defaultdict(Counter)
    for edge in (edge for shape in shapes for edge in shape.edges if edge.kind == "data"):
        origins[edge.target, edge.argument or ""][edge] += 1
    return [seen.most_common(1)[0][0] for _, seen in sorted(origins.items()) if 2 * seen.total() >= len(shapes)]


def _is_constant(name: str, same: Sequence[ShapeNode]) -> bool:
    return len(same) > 1 and all(
        name in node.options and node.options[name] == same[0].options.get(name) for node in same
    )


def _shared(one: JsonObject, other: JsonObject) -> JsonObject:
    both = {name: (one[name], other[name]) for name in one if name in other}
    nested = {name: _shared(*pair) for name, pair in both.items() if all(isinstance(value, dict) for value in pair)}
    return {name: nested.get(name, a) for name, (a, b) in both.items() if nested.get(name) or a == b}
