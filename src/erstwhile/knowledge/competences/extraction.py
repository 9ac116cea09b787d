"""Competence extraction: runs that used similar tools become one competence."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from statistics import mean

from erstwhile.knowledge import patterns
from erstwhile.knowledge.patterns import SAMPLE, SUCCESSES_NEEDED, Tally
from erstwhile.records.evidence import evidence_of
from erstwhile.records.unit_of_work import UnitOfWork
from erstwhile.store import evidence, knowledge
from erstwhile.text.hashing import digest
from erstwhile.traces.commands import CODING_TOOLS, split_step
from erstwhile.traces.results import is_read_only, pattern_name, tool_label
from erstwhile.traces.sketches import Sketch
from erstwhile.types.episodes import LogEntry
from erstwhile.types.knowledge import Evidence, KnowledgeEntry, Performance, RecipeStep, Skill

ID_PREFIX = "comp"

_MIN_SIMILARITY = 0.6
_MIN_SIMILARITY_OF_LONG_RUNS = 0.35
# A run's writes indicate its purpose better than its reads do.
_READ_ONLY_WEIGHT = 0.2
_MAX_COMPARED = 300
_MIN_RECIPE_SHARE = 1 / 3
_MAX_FAILURE_MODES = 5


def similarity(left: Collection[str], right: Collection[str]) -> float:
    """The weighted Jaccard similarity of two sets of tools, or 0 if it is below the threshold."""

    def weight(tools: set[str]) -> float:
        return sum(_READ_ONLY_WEIGHT if is_read_only(tool) else 1 for tool in sorted(tools))

    union = weight({*left, *right})
    share = weight({*left} & {*right}) / (union or 1)
    # Long runs with one purpose vary more, so their threshold is lower.
    return share if share >= min(max(0.8 - 0.06 * union, _MIN_SIMILARITY_OF_LONG_RUNS), _MIN_SIMILARITY) else 0


def learn(uow: UnitOfWork, runs: Sequence[tuple[LogEntry, Sketch]]) -> None:
    """Every run joins a record. One with too few successes stays a candidate, and still informs suggestions."""
    by_topic: dict[str, list[KnowledgeEntry]] = {}
    added: defaultdict[str, list[Evidence]] = defaultdict(list)
    for entry, sketch in runs:
        topic, tools = digest("competence", entry.scope), _pattern(sketch)
        if topic not in by_topic:
            by_topic[topic] = uow.track(knowledge.latest_of_topic(uow.tx, topic, _MAX_COMPARED))
        similar = [(share, other) for other in by_topic[topic] if (share := similarity(tools, other.body["core"]))]
        # A proven competence is preferred, so that its near misses and failures count towards it.
        competence = max(similar, key=lambda pair: (pair[1].status != "candidate", pair[0]), default=(0, None))[1]
        if competence is None:
            id = f"{ID_PREFIX}_{digest(topic, entry.id)[:23]}"
            competence = uow.with_ids([id]).get(id) or uow.new(
                id=id, kind="competence", scope=entry.scope, topic=topic, body={"core": tools}
            )
            by_topic[topic].append(competence)
        detail = sketch.model_dump(mode="json", exclude_none=True)
        added[competence.id].append(evidence_of(entry, "competence", competence.id, detail))
    evidence.add(uow.tx, [row for rows in added.values() for row in rows])
    for id, competence in uow.with_ids(added).items():
        tally = patterns.tally_of(competence).plus(added[id])
        sample = added[id] if tally.runs == len(added[id]) else evidence.latest(uow.tx, id, SAMPLE)
        if len(patterns.successes(sample)) < min(tally.successes, SUCCESSES_NEEDED) and not competence.content:
            sample = evidence.of_records(uow.tx, [id])
        describe(competence, tally, sample)


def _pattern(sketch: Sketch) -> list[str]:
    """The run's tools. A tool that always failed is omitted from a successful run, but kept in a failed one."""
    tools = [tool for tool, use in sketch.tools.items() if use.worked or sketch.outcome != "success"]
    # Nearly every coding run looks at and edits files, so only its programs tell it from another.
    programs = [tool for tool in tools if split_step(tool)[1]]
    return programs or tools or list(sketch.tools)


def describe(entry: KnowledgeEntry, tally: Tally, sample: Sequence[Evidence]) -> None:
    successful = [Sketch.model_validate(run.detail) for run in patterns.successes(sample)]
    performance = Performance(
        success_count=tally.successes,
        failure_count=tally.failures,
        success_rate=round(tally.success_rate, 4),
        avg_latency_ms=tally.latency,
        last_used_at=tally.last,
    )
    if len(successful) >= SUCCESSES_NEEDED:
        skill, core = _skill(successful, sample, performance)
        entry.body = skill.model_dump(mode="json") | {"core": core}
        steps = ", ".join(f"{step.command or step.tool}{' (optional)' * step.optional}" for step in skill.recipe)
        keywords = ", ".join(sorted(trigger.signal for trigger in skill.triggers))
        entry.content = f"{skill.skill_name}. {f'When asked about: {keywords}. ' if keywords else ''}Steps: {steps}."
    elif tally.successes >= SUCCESSES_NEEDED:
        # Too few of the recent runs succeeded, so the recipe is unchanged.
        entry.body = entry.body | {"performance": performance.model_dump(mode="json")}
    else:
        entry.body, entry.content = {"core": _pattern([*successful, Sketch.model_validate(sample[-1].detail)][0])}, ""
    says_nothing = all(tool.lower() in CODING_TOOLS for tool in entry.body["core"])
    patterns.apply_tally(entry, tally, tally.successes >= SUCCESSES_NEEDED and not says_nothing)


def _skill(successful: list[Sketch], sample: Sequence[Evidence], performance: Performance) -> tuple[Skill, list[str]]:
    positions: defaultdict[str, list[float]] = defaultdict(list)
    for tools in map(_pattern, successful):
        for index, tool in enumerate(tools):
            positions[tool].append((index + 0.5) / len(tools))
    shares = {
        tool: len(positions[tool]) / len(successful)
        for tool in sorted(positions, key=lambda tool: (mean(positions[tool]), tool))
    }
    top = max(shares.values())
    core = [tool for tool, share in shares.items() if share > 0.5 * top]
    required = [tool for tool, share in shares.items() if share >= 0.9 * top]
    recipe = [
        RecipeStep(
            step=tool_label(tool),
            tool=split_step(tool)[0],
            command=split_step(tool)[1],
            args_schema=next(sketch.tools[tool].args for sketch in successful if tool in sketch.tools),
            optional=tool not in required,
            repeats=3 * sum(tool in sketch.tools and sketch.tools[tool].repeats for sketch in successful)
            >= len(positions[tool]),
        )
        for tool, share in shares.items()
        if share >= _MIN_RECIPE_SHARE * top
    ]
    errors = Counter(f"{error['tool']}: {error['kind']}" for run in sample for error in run.detail["slips"])
    skill = Skill(
        skill_name=pattern_name(core),
        triggers=patterns.triggers([sketch.cues for sketch in successful]),
        recipe=recipe,
        required_tools=list(dict.fromkeys(split_step(tool)[0] for tool in required)),
        failure_modes=sorted(errors, key=lambda error: (-errors[error], error))[:_MAX_FAILURE_MODES],
        performance=performance,
    )
    return skill, core
