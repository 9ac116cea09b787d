"""Competence extraction: runs that used much the same tools become one competence."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from statistics import mean

from erstwhile.knowledge import patterns
from erstwhile.knowledge.patterns import SAMPLE, SUCCESSES_NEEDED, Tally
from erstwhile.records.evidence import evidence_of
from erstwhile.records.unit_of_work import UnitOfWork
from erstwhile.store import evidence, knowledge
from erstwhile.text.hashing import digest
from erstwhile.traces.results import is_read_only, pattern_name, tool_label
from erstwhile.traces.sketches import Sketch
from erstwhile.types.episodes import LogEntry
from erstwhile.types.knowledge import Evidence, KnowledgeEntry, Performance, RecipeStep, Skill

ID_PREFIX = "comp"

_ALIKE = 0.6
_ALIKE_WHEN_LONG = 0.35
# What a run changed says more about its purpose than what it looked up on the way.
_LOOKING_WEIGHT = 0.2
_COMPARED = 300
_IN_A_RECIPE = 1 / 3
_FAILURE_MODES = 5


def likeness(one: Collection[str], other: Collection[str]) -> float:
    """The share of their tools that two patterns have in common, or 0 if that is too little."""

    def weight(tools: set[str]) -> float:
        return sum(_LOOKING_WEIGHT if is_read_only(tool) else 1 for tool in sorted(tools))

    either = weight({*one, *other})
    share = weight({*one} & {*other}) / (either or 1)
    # Long runs for one purpose differ in what each found to fix, so less is asked of them.
    return share if share >= min(max(0.8 - 0.06 * either, _ALIKE_WHEN_LONG), _ALIKE) else 0


def learn(shelf: UnitOfWork, runs: Sequence[tuple[LogEntry, Sketch]]) -> None:
    """Every run joins a record. One with too few successes stays a candidate, and still informs suggestions."""
    families: dict[str, list[KnowledgeEntry]] = {}
    added: defaultdict[str, list[Evidence]] = defaultdict(list)
    for entry, sketch in runs:
        topic, tools = digest("competence", entry.scope), _pattern(sketch)
        if topic not in families:
            families[topic] = shelf.take(knowledge.latest_of_topic(shelf.tx, topic, _COMPARED))
        alike = [(share, one) for one in families[topic] if (share := likeness(tools, one.body["core"]))]
        # A proven pattern has the first claim, so that its near misses and its failures are counted with it.
        competence = max(alike, key=lambda pair: (pair[1].status != "candidate", pair[0]), default=(0, None))[1]
        if competence is None:
            id = f"{ID_PREFIX}_{digest(topic, entry.id)[:23]}"
            competence = shelf.with_ids([id]).get(id) or shelf.new(
                id=id, kind="competence", scope=entry.scope, topic=topic, body={"core": tools}
            )
            families[topic].append(competence)
        detail = sketch.model_dump(mode="json", exclude_none=True)
        added[competence.id].append(evidence_of(entry, "competence", competence.id, detail))
    evidence.add(shelf.tx, [one for own in added.values() for one in own])
    for id, competence in shelf.with_ids(added).items():
        tally = patterns.tally_of(competence).counting(added[id])
        sample = added[id] if tally.runs == len(added[id]) else evidence.latest(shelf.tx, id, SAMPLE)
        if len(patterns.successes(sample)) < min(tally.successes, SUCCESSES_NEEDED) and not competence.content:
            sample = evidence.of_records(shelf.tx, [id])
        describe(competence, tally, sample)


def _pattern(sketch: Sketch) -> list[str]:
    """A tool that never worked was no part of a success, but may be the very point at which a failure failed."""
    return [tool for tool, use in sketch.tools.items() if use.worked or sketch.outcome != "success"] or list(
        sketch.tools
    )


def describe(entry: KnowledgeEntry, tally: Tally, sample: Sequence[Evidence]) -> None:
    worked = [Sketch.model_validate(run.detail) for run in patterns.successes(sample)]
    performance = Performance(
        success_count=tally.successes,
        failure_count=tally.failures,
        success_rate=round(tally.success_rate, 4),
        avg_latency_ms=tally.latency,
        last_used_at=tally.last,
    )
    if len(worked) >= SUCCESSES_NEEDED:
        skill, core = _skill(worked, sample, performance)
        entry.body = skill.model_dump(mode="json") | {"core": core}
        steps = ", ".join(f"{step.tool}{' (optional)' * step.optional}" for step in skill.recipe)
        when = ", ".join(sorted(trigger.signal for trigger in skill.triggers))
        entry.content = f"{skill.skill_name}. {f'When asked about: {when}. ' if when else ''}Steps: {steps}."
    elif tally.successes >= SUCCESSES_NEEDED:
        # Lately it has only failed, so the recipe stays as it was.
        entry.body = entry.body | {"performance": performance.model_dump(mode="json")}
    else:
        entry.body, entry.content = {"core": _pattern([*worked, Sketch.model_validate(sample[-1].detail)][0])}, ""
    patterns.judge(entry, tally, tally.successes >= SUCCESSES_NEEDED)


def _skill(worked: list[Sketch], sample: Sequence[Evidence], performance: Performance) -> tuple[Skill, list[str]]:
    places: defaultdict[str, list[float]] = defaultdict(list)
    for tools in map(_pattern, worked):
        for place, tool in enumerate(tools):
            places[tool].append((place + 0.5) / len(tools))
    shares = {
        tool: len(places[tool]) / len(worked) for tool in sorted(places, key=lambda tool: (mean(places[tool]), tool))
    }
    top = max(shares.values())
    core = [tool for tool, share in shares.items() if share > 0.5 * top]
    required = [tool for tool, share in shares.items() if share >= 0.9 * top]
    recipe = [
        RecipeStep(
            step=tool_label(tool),
            tool=tool,
            args_schema=next(one.tools[tool].args for one in worked if tool in one.tools),
            optional=tool not in required,
            repeats=3 * sum(tool in one.tools and one.tools[tool].repeats for one in worked) >= len(places[tool]),
        )
        for tool, share in shares.items()
        if share >= _IN_A_RECIPE * top
    ]
    slips = Counter(f"{slip['tool']}: {slip['kind']}" for run in sample for slip in run.detail["slips"])
    skill = Skill(
        skill_name=pattern_name(core),
        triggers=patterns.triggers([one.cues for one in worked]),
        recipe=recipe,
        required_tools=required,
        failure_modes=sorted(slips, key=lambda slip: (-slips[slip], slip))[:_FAILURE_MODES],
        performance=performance,
    )
    return skill, core
