"""Plan graph synthesis: runs whose tool graphs have the same shape become one plan."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import reduce
from itertools import groupby
from statistics import mean
from typing import Any

from erstwhile.knowledge import patterns
from erstwhile.knowledge.patterns import SAMPLE, SUCCESSES_NEEDED, Tally
from erstwhile.records.evidence import evidence_of
from erstwhile.records.registry import SourceEpisode
from erstwhile.records.unit_of_work import UnitOfWork
from erstwhile.store import evidence
from erstwhile.text.hashing import digest
from erstwhile.text.json_text import compact_json
from erstwhile.text.terms import STOP_WORDS
from erstwhile.traces.commands import by_step, command_of, split_step
from erstwhile.traces.files import path_argument
from erstwhile.traces.memory_calls import without_memory_calls
from erstwhile.traces.results import argument_values, is_identifying, pattern_name
from erstwhile.traces.sketches import argument_types, trace_keywords
from erstwhile.types.base import JsonObject, Record
from erstwhile.types.episodes import LogEntry
from erstwhile.types.knowledge import Evidence, KnowledgeEntry, PlanGraph, PlanMetrics, PlanNode
from erstwhile.types.traces import Call, Edge, Outcome, Trace

ID_PREFIX = "plan"

_MIN_NODES = 2
_MAX_NODES = 40
_OPTION = re.compile(r"[^\W\d](?:[^\W\d]|[ .-]){0,59}")
_MAX_SETTINGS = 30
# A graph that the caller stated becomes a plan after one run, if it has at least this many nodes.
_MIN_STATED_NODES = 3


class ShapeNode(Record):
    id: str
    op: str
    args: dict[str, str]
    options: JsonObject
    repeats: bool
    command: str | None = None
    duration_ms: float | None = None


class Shape(Record):
    signature: str
    outcome: Outcome
    duration_ms: float | None = None
    cues: list[str]
    nodes: list[ShapeNode]
    edges: list[Edge]
    environment: JsonObject


# The calls that make one node, and the indexes of the nodes that it follows.
Group = tuple[list[Call], set[int]]


def shape(trace: Trace) -> Shape | None:
    """None for a run too short or too long to be a plan. A successful run's failed calls are omitted."""
    trace = without_memory_calls(trace)
    if any(map(command_of, trace.tool_graph)):
        trace = _programs_only(trace)
    groups = _stated_groups(trace) if trace.stated_graph else _layered_groups(trace)
    if not _MIN_NODES <= len(groups) <= _MAX_NODES:
        return None
    labels: list[tuple[int, str, str]] = []
    for calls, parents in groups:
        depth = 1 + max((labels[parent][0] for parent in parents), default=0)
        labels.append((depth, calls[0].tool, digest(sorted(labels[parent] for parent in parents))))
    order = sorted(range(len(groups)), key=labels.__getitem__)
    names = {index: f"n{number}" for number, index in enumerate(order, 1)}
    node_of = {call.id: names[index] for index, (calls, _) in enumerate(groups) for call in calls}
    control = [
        Edge(source=names[parent], target=names[index], kind="control")
        for index in order
        for parent in sorted(groups[index][1], key=order.index)
    ]
    user_text = " ".join([trace.goal, *(turn.text for turn in trace.dialogue if turn.role == "user")])[:100_000].lower()
    data = _data_edges(trace, node_of)
    return Shape(
        signature=digest(sorted(labels)),
        outcome=trace.outcome,
        duration_ms=trace.duration_ms,
        cues=trace_keywords(trace),
        nodes=[_node(names[index], groups[index][0], user_text, data) for index in order],
        edges=[*control, *data],
        environment=_settings(trace.environment, 3),
    )


def _programs_only(trace: Trace) -> Trace:
    """A coding run as the named programs and other tools that it ran, without its looking at and editing files."""
    calls = by_step(trace.tool_graph)
    if trace.stated_graph:
        return trace.model_copy(update={"tool_graph": calls})
    kept = [call for call in calls if split_step(call.tool)[1] or not (command_of(call) or path_argument(call))]
    return trace.model_copy(update={"tool_graph": kept})


def _is_included(trace: Trace, call: Call) -> bool:
    return not call.failed or trace.outcome != "success"


def _stated_groups(trace: Trace) -> list[Group]:
    groups: list[Group] = []
    nodes_of: dict[str, set[int]] = {}
    for call in trace.tool_graph[: 10 * _MAX_NODES]:
        parents = {index for parent in call.depends_on for index in nodes_of[parent]}
        nodes_of[call.id] = {len(groups)} if _is_included(trace, call) else parents
        groups += [([call], parents)] if _is_included(trace, call) else []
    return groups if len(nodes_of) == len(trace.tool_graph) else []


def _layered_groups(trace: Trace) -> list[Group]:
    """Parallel or consecutive calls of one tool become one repeating node."""
    groups: list[Group] = []
    layer: dict[str, int] = {}
    included = (call for call in trace.tool_graph if _is_included(trace, call))
    for _, parallel in groupby(included, lambda call: call.depends_on):
        calls = list(parallel)
        tools = sorted({call.tool for call in calls})
        if tools != list(layer):
            parents, layer = set(layer.values()), {tool: len(groups) + place for place, tool in enumerate(tools)}
            groups += [([], parents) for _ in tools]
        for call in calls:
            groups[layer[call.tool]][0].append(call)
    return groups


def _data_edges(trace: Trace, node_of: dict[str, str]) -> list[Edge]:
    values = {value for call in trace.tool_graph for _, value in argument_values(call.args)}
    edges: dict[tuple[str, str], Edge] = {}
    for edge in trace.edges:
        source, target = node_of.get(edge.source), node_of.get(edge.target)
        if edge.kind == "data" and source and target and source != target:
            argument = (edge.argument or "input").partition(".")[0][:60]
            field = edge.field and ".".join("*" if part in values else part for part in edge.field.split("."))
            edges.setdefault(
                (target, argument), Edge(source=source, target=target, kind="data", argument=argument, field=field)
            )
    return list(edges.values())


def _node(id: str, calls: list[Call], user_text: str, data: list[Edge]) -> ShapeNode:
    times = [call.duration_ms for call in calls if call.duration_ms is not None]
    passed = {edge.argument for edge in data if edge.target == id}
    return ShapeNode(
        id=id,
        op=split_step(calls[0].tool)[0],
        command=split_step(calls[0].tool)[1],
        args=argument_types(calls[-1].args),
        options={name: value for name, value in _options(calls, user_text).items() if name not in passed},
        repeats=sum(not call.failed for call in calls) > 1,
        duration_ms=sum(times) if times else None,
    )


def _options(calls: list[Call], user_text: str) -> JsonObject:
    """Arguments that may be constants of the plan: flags and plain lower-case words that the agent chose itself."""
    seen: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    for call in calls:
        for name in argument_types(call.args) if isinstance(call.args, dict) else ():
            seen[name][compact_json(call.args.get(name))[:100]] = call.args.get(name)
    single = {name: next(iter(values.values())) for name, values in seen.items() if len(values) == 1}
    return {name: value for name, value in single.items() if not is_identifying(name) and _is_option(value, user_text)}


def _is_option(value: object, user_text: str) -> bool:
    if isinstance(value, str) and value.islower() and _OPTION.fullmatch(value):
        return not any(word in user_text for word in value.split() if word not in STOP_WORDS)
    return isinstance(value, bool)


def _settings(environment: JsonObject, depth: int) -> JsonObject:
    settings: JsonObject = {}
    for name, value in list(environment.items())[:_MAX_SETTINGS]:
        if isinstance(value, dict) and depth > 1:
            value = _settings(value, depth - 1)
        elif len(compact_json(value)) > 200:
            continue
        # "os_name" and "model_name" are settings, but "user_name" identifies a person.
        if value != {} and len(name) <= 60 and not is_identifying(re.sub(r"(?i)(?<=.)name$", "", name)):
            settings[name] = value
    return settings


def shape_of(source: SourceEpisode) -> Shape | None:
    return shape(source.trace) if source.trace else None


def plan_id(scope: str | None, shape: Shape) -> str:
    return f"{ID_PREFIX}_{digest(scope, shape.signature)[:23]}"


def learn(uow: UnitOfWork, runs: Sequence[tuple[LogEntry, Shape, bool]]) -> None:
    """Each run comes with whether the caller stated its graph."""
    plans = uow.with_ids(plan_id(entry.scope, shape) for entry, shape, _ in runs)
    added: defaultdict[str, list[Evidence]] = defaultdict(list)
    for entry, shape, is_stated in runs:
        id = plan_id(entry.scope, shape)
        if id not in plans:
            plans[id] = uow.new(id=id, kind="plan", scope=entry.scope, topic=id)
        detail = shape.model_dump(mode="json", exclude_none=True)
        added[id].append(evidence_of(entry, "plan", id, detail, is_stated and len(shape.nodes) >= _MIN_STATED_NODES))
    evidence.add(uow.tx, [row for rows in added.values() for row in rows])
    for id, rows in added.items():
        tally = patterns.tally_of(plans[id]).plus(rows)
        sample = rows if tally.runs == len(rows) else evidence.latest(uow.tx, id, SAMPLE)
        if tally.successes and not plans[id].content and not patterns.successes(sample):
            sample = evidence.of_records(uow.tx, [id])
        describe(plans[id], tally, sample)


def describe(entry: KnowledgeEntry, tally: Tally, sample: Sequence[Evidence]) -> None:
    successful = patterns.successes(sample)
    is_proven = tally.successes >= SUCCESSES_NEEDED or any(run.stated for run in successful) or bool(entry.content)
    metrics = PlanMetrics(
        execution_count=tally.runs,
        failure_rate=round(tally.failures / max(tally.successes + tally.failures, 1), 4),
        avg_latency_ms=tally.latency,
        last_executed_at=tally.last,
    )
    if is_proven and successful:
        plan = _graph([Shape.model_validate(run.detail) for run in successful], metrics)
        entry.body = plan.model_dump(mode="json", exclude_none=True)
        entry.content = f"Plan: {plan.intent}. Steps: {', '.join(node.command or node.op for node in plan.nodes)}."
    elif is_proven:
        entry.body = entry.body | {"metrics": metrics.model_dump(mode="json")}
    patterns.apply_tally(entry, tally, is_proven)


def _graph(shapes: list[Shape], metrics: PlanMetrics) -> PlanGraph:
    data = _common_data_edges(shapes)
    nodes, inputs, latencies = [], {}, {}
    for occurrences in zip(*(shape.nodes for shape in shapes), strict=True):
        id = occurrences[0].id
        passed = {
            edge.argument: f"{{{edge.source}{f'.{edge.field}' if edge.field else ''}}}"
            for edge in data
            if edge.target == id
        }
        params: dict[str, Any] = {}
        for name, type in {name: type for node in reversed(occurrences) for name, type in node.args.items()}.items():
            if name in passed or _is_constant(name, occurrences):
                params[name] = passed.get(name) or occurrences[0].options[name]
            else:
                params[name], inputs[name] = f"{{{name}}}", type
        nodes.append(
            PlanNode(
                id=id,
                op=occurrences[0].op,
                command=occurrences[0].command,
                params=params,
                repeats=any(node.repeats for node in occurrences),
            )
        )
        if times := [node.duration_ms for node in occurrences if node.duration_ms is not None]:
            latencies[id] = round(mean(times), 1)
    keywords = ", ".join(sorted(trigger.signal for trigger in patterns.triggers([shape.cues for shape in shapes])))
    steps = [node.command or node.op for node in nodes]
    return PlanGraph(
        intent=f"{pattern_name(steps)}{f' (asked about: {keywords})' if keywords else ''}",
        nodes=nodes,
        edges=[*(edge for edge in shapes[0].edges if edge.kind == "control"), *data],
        inputs_schema=inputs,
        constraints=reduce(_intersection, [shape.environment for shape in shapes if shape.environment] or [{}]),
        metrics=metrics.model_copy(update={"node_latency_ms": latencies}),
    )


def _common_data_edges(shapes: list[Shape]) -> list[Edge]:
    """For each argument that came from a result in at least half of the runs, its most common origin."""
    origins: defaultdict[tuple[str, str], Counter[Edge]] = defaultdict(Counter)
    for edge in (edge for shape in shapes for edge in shape.edges if edge.kind == "data"):
        origins[edge.target, edge.argument or ""][edge] += 1
    return [seen.most_common(1)[0][0] for _, seen in sorted(origins.items()) if 2 * seen.total() >= len(shapes)]


def _is_constant(name: str, occurrences: Sequence[ShapeNode]) -> bool:
    return len(occurrences) > 1 and all(
        name in node.options and node.options[name] == occurrences[0].options.get(name) for node in occurrences
    )


def _intersection(left: JsonObject, right: JsonObject) -> JsonObject:
    both = {name: (left[name], right[name]) for name in left if name in right}
    nested = {
        name: _intersection(*pair) for name, pair in both.items() if all(isinstance(value, dict) for value in pair)
    }
    return {name: nested.get(name, a) for name, (a, b) in both.items() if nested.get(name) or a == b}
