"""Knowledge as compact text for a model, with stored text quoted as in `rendering`."""

from erstwhile.knowledge.lessons.retrieval import GUIDANCE, reported_error
from erstwhile.knowledge.lessons.service import NO_SERVICE
from erstwhile.operations.rendering import labels, listing, more
from erstwhile.text.json_text import compact_json
from erstwhile.text.masking import mask_start
from erstwhile.text.times import short_time
from erstwhile.types.consolidation import Consolidated, KnowledgePage, Pitfall, Suggestion
from erstwhile.types.episodes import EpisodeDetail
from erstwhile.types.knowledge import Competence, Fact, FactPage, Knowledge, Plan, SourcePage
from erstwhile.types.lessons import Learned, Lesson, Retrieved

_NEXT_SHOWN = 5


def _state(one: Knowledge) -> str:
    status = None if one.revision.status == "active" else one.revision.status
    return labels(
        status=status,
        scope=one.scope,
        confidence=round(one.confidence, 2),
        sources=one.support,
        pruned=len(one.pruned_sources),
    )


def fact(one: Fact) -> str:
    period = f"{short_time(one.valid_from)} to {short_time(one.valid_to) if one.valid_to else 'now'}"
    return f"{one.id} fact {period}{_state(one)}: {compact_json(one.content)}"


def competence(one: Competence) -> str:
    record = f"worked {one.performance.success_count}, failed {one.performance.failure_count}"
    return f"{one.id} competence ({record}){_state(one)}: {compact_json(one.content)}"


def plan(one: Plan) -> str:
    lines = [f"{one.id} plan{_state(one)}{labels(failure_rate=one.metrics.failure_rate, needs=one.constraints)}: "]
    lines[0] += compact_json(one.content.partition(" Steps: ")[0])
    for node in one.nodes:
        after = [edge.source for edge in one.edges if edge.kind == "control" and edge.target == node.id]
        notes = f"{' repeats' * node.repeats}{f' after {chr(44).join(after)}' if after else ''}"
        lines.append(f"  {node.id} {compact_json(node.op)} {compact_json(node.params)}{notes}")
    return "\n".join(lines)


def pitfall(one: Pitfall) -> str:
    fixes = labels(fixed_by=[f"{fix.description} ({fix.count}x)" for fix in one.fixes])
    return f"{compact_json(one.tool)} failed {one.count}x with {compact_json(one.error)}{fixes}"


def facts(result: FactPage) -> str:
    return listing([*map(fact, result.facts), *more(result.next_cursor)], "No facts.", result.notices)


def page(result: KnowledgePage) -> str:
    lines = [
        *map(fact, result.facts),
        *map(competence, result.competences),
        *map(plan, result.plans),
        *map(lesson, result.lessons),
    ]
    return listing([*lines, *more(result.next_cursor)], "No knowledge.", result.notices)


def sources(result: SourcePage) -> str:
    lines = [
        f"{one.id} {short_time(one.timestamp)} "
        + ("was pruned" if one.pruned else f"{one.type}{labels(author=one.author)}: {compact_json(one.content)}")
        for one in result.sources
    ]
    return "\n".join([*lines, *more(result.next_cursor)]) or "No more sources."


def consolidated(result: Consolidated) -> str:
    counts = ", ".join(f"{name} {count}" for name, count in vars(result).items() if isinstance(count, int))
    return " ".join([f"{counts}.", *result.notices]) + labels(would_prune=result.would_prune)


def suggestion(result: Suggestion) -> str:
    likely = ", ".join(f"{compact_json(one.tool)} {one.probability:.2f}" for one in result.next[:_NEXT_SHOWN])
    lines = [
        *([f"Likely next: {likely}"] if likely else ["No earlier runs to go by."]),
        *map(competence, result.competences),
        *map(plan, result.plans),
        *(f"Pitfall: {pitfall(one)}" for one in result.pitfalls),
    ]
    return "\n".join([*lines, *result.notices])


def lesson(one: Lesson) -> str:
    status = None if one.revision.status == "active" else one.revision.status
    about = labels(
        status=status,
        section=one.section,
        scope=one.scope,
        helpful=one.helpful,
        harmful=one.harmful,
        sources=one.support,
    )
    occasion = one.written_by != "rules" and one.when_to_use.rstrip("…") not in one.content and one.when_to_use
    reported = labels(when=occasion, **{name.lower(): text for name, text in reported_error(one).items()})
    return f"{one.id} lesson{about}{reported}: {compact_json(one.content)}"


def _served(result: Retrieved | Learned) -> list[str]:
    return [
        f"Status: {result.status}{f' ({result.reason})' if result.reason != NO_SERVICE and result.reason else ''}",
        *result.notices,
    ]


def retrieved(result: Retrieved) -> str:
    if not result.retrieved_memory:
        return "\n".join(["No lessons bear on this.", *_served(result)])
    first = result.memory_string.partition("\n")[0]
    guidance = [compact_json(first)] if first.startswith(GUIDANCE) else []
    lines = [
        "Lessons, quoted:",
        *guidance,
        *map(lesson, result.retrieved_memory),
        f"retrieval_id: {result.retrieval_id}",
    ]
    return "\n".join([*lines, *_served(result)])


def learned(result: Learned) -> str:
    return "\n".join(["Learned:", *map(lesson, result.memory), *_served(result)])


def credited(one: EpisodeDetail) -> str:
    own = one.model_extra or {}
    counts = labels(helpful=own.get("helpful"), harmful=own.get("harmful"), salience=round(one.salience, 3))
    counts += labels(retrieval_counted_once_for=own.get("credited"))
    return f"{one.id} {one.type}{counts}: {compact_json(mask_start(one.content, 300))}"
