"""Results as compact text for a model. Stored text is always a JSON string, so that it isn't read as an instruction."""

from collections.abc import Iterable, Sequence

from erstwhile.knowledge.lessons.retrieval import GUIDANCE
from erstwhile.knowledge.lessons.service import NO_SERVICE
from erstwhile.records import registry
from erstwhile.records.views import render
from erstwhile.text.json_text import compact_json, labels
from erstwhile.text.masking import mask_excerpt, mask_start
from erstwhile.text.terms import estimate_tokens
from erstwhile.text.times import in_offset, short_time, with_offset
from erstwhile.types.base import Record
from erstwhile.types.consolidation import Consolidated, KnowledgePage, Pitfall, Suggestion
from erstwhile.types.entities import EntitySummary, EntityView
from erstwhile.types.episodes import Episode, EpisodeDetail, EpisodePage, Event, EventPage, Forgotten, Stream
from erstwhile.types.knowledge import FactPage, SourcePage
from erstwhile.types.lessons import Learned, Retrieved
from erstwhile.types.search import Hit, Interpretation, Recalled, RecordPreview, Related, Task

_MAX_LISTED_CHARACTERS = 2000
_MAX_METADATA_CHARACTERS = 300
_MAX_NEXT_TOOLS = 5
_HITS_HEADER = "Stored text, quoted:"


def as_json(result: Record) -> str:
    return compact_json(result.model_dump(mode="json"))


def _truncate(text: str, max_length: int) -> str:
    # Masked before it is cut, because part of a secret would not be recognised afterwards.
    return text if len(text) <= max_length else f"{mask_start(text, max_length)}… (cut; memory_get has all)"


def _origin_labels(record: Episode | Hit) -> str:
    details = labels(author=record.author, source=record.source, channel=record.channel, scope=record.scope)
    metadata = f" {_truncate(compact_json(record.metadata), _MAX_METADATA_CHARACTERS)}" if record.metadata else ""
    return f"{details}{labels(tags=record.tags)}{metadata}"


def next_page(cursor: str | None) -> list[str]:
    return [f'More follow: repeat the call with cursor "{cursor}".'] if cursor else []


def listing(lines: Iterable[str], if_empty: str, notices: Sequence[str]) -> str:
    return "\n".join([*(list(lines) or [if_empty]), *notices])


def stream(result: Stream) -> str:
    state = ", archived" if result.archived else ""
    times = f"created {short_time(result.created_at)}, updated {short_time(result.updated_at)}"
    details = labels(swarmId=result.swarm_id, scope=result.scope)
    return f"{result.id} {compact_json(result.title)}{details}: {result.event_count} events, {times}{state}"


def event(result: Event) -> str:
    details = labels(type=result.event_type, agent=result.emitting_agent_id, team=result.team_id, tags=result.tags)
    payload = _truncate(compact_json(result.payload), _MAX_LISTED_CHARACTERS)
    return f"{result.id} {short_time(result.timestamp)}{details}: {payload}"


def events(page: EventPage) -> str:
    header = f"{len(page.events)} of {page.total} events, oldest first."
    return "\n".join([header, *map(event, page.events), *next_page(page.next_cursor), *page.notices])


def episodes(page: EpisodePage) -> str:
    lines = [
        f"{episode.id} {episode.type} {with_offset(episode.local_time)}{_origin_labels(episode)}"
        f"{labels(replaced_by=episode.replaced_by)}: {_truncate(compact_json(episode.content), _MAX_LISTED_CHARACTERS)}"
        for episode in page.episodes
    ]
    return listing([*lines, *next_page(page.next_cursor)], "No episodes.", page.notices)


def detail(result: EpisodeDetail) -> str:
    return compact_json(
        {name: value for name, value in result.model_dump(mode="json", exclude_none=True).items() if value}
    )


def forgotten(result: Forgotten) -> str:
    learned = f", and {result.knowledge} learned from that" if result.knowledge else ""
    return " ".join([f"Forgot {result.forgotten}{learned}.", *result.notices])


def task(result: Task) -> str:
    steps = " > ".join(f"{step.status or 'unknown'} {step.timestamp.date()}" for step in result.history)
    title = None if result.content.startswith(result.title) else result.title
    details = labels(title=title, status=result.status, assignee=result.assignee, scope=result.scope, history=steps)
    return f"{compact_json(result.ticket_id)}{details} {result.id}: {compact_json(result.content)}"


def _preview(result: RecordPreview, extra: str = "") -> str:
    about = f"{short_time(result.timestamp)}{labels(author=result.author)}{extra}"
    return f"{result.id} {result.type} {about}: {compact_json(result.content)}"


def entity_summary(result: EntitySummary) -> str:
    spellings = f", spelt {compact_json(result.spellings)}" * (len(result.spellings) > 1)
    return f"{compact_json(result.name)} ({result.kind}, {result.mentions}){spellings}"


def entity(result: EntityView) -> str:
    name = f"{compact_json(result.name)} ({result.kind}){labels(scope=result.scope)}"
    neighbours = ", ".join(
        f"{compact_json(other.name)} ({other.kind}, {other.episodes})" for other in result.neighbours
    )
    return "\n".join(
        [
            f"{name}, spelt {compact_json(result.spellings)}",
            *(f"Not included, but may be meant: {entity_summary(other)}" for other in result.candidates),
            f"Appears with: {neighbours or 'nothing else'}",
            *(f"Stated: {compact_json([link.subject, link.predicate, link.object])}" for link in result.relationships),
            f"The latest {len(result.timeline)} of {result.mentions} episodes, oldest first:",
            *map(_preview, result.timeline),
        ]
    )


def related(result: Related) -> str:
    gap = f"{abs(result.seconds) / 3600:.1f} h {'before' if result.seconds < 0 else 'after'}"
    return _preview(result, f" ({gap}){labels(shared=result.shared)}")


def hit(result: Hit) -> str:
    confidence = result.confidence and round(result.confidence, 2)
    details = labels(status=result.status, synthetic=result.synthetic, confidence=confidence)
    # A fact that has no other source adds nothing to its episode.
    details += labels(fact=result.fact, sources=result.support) if result.support > bool(result.fact) else ""
    details += labels(says=result.fact_text, supersedes=result.supersedes, superseded_by=result.superseded_by)
    content = result.passage or result.content
    if result.excerpt or result.passage:
        details += f" excerpt{labels(under=result.heading)}"
        content = mask_excerpt(content)
    day = in_offset(result.timestamp, result.utc_offset).date()
    return f"{result.id} {result.type} {day}{_origin_labels(result)}{details}: {compact_json(content)}"


def recalled(result: Recalled) -> str:
    lines = [_HITS_HEADER, *map(hit, result.hits)] if result.hits else [] if result.omitted else ["No matches."]
    omitted = [_omitted_notice(result.omitted)] if result.omitted else []
    return "\n".join([*_interpretation_lines(result), *lines, *omitted, *result.notices])


def interpretation(result: Interpretation) -> str:
    fields = result.model_dump(mode="json", exclude={"filtered", "has_more"})
    more = "; raise k for more" if result.has_more and not result.order else ""
    return f"{'Filtered by' if result.filtered else 'Ranked first'}:{labels(**fields)}{more}"


def _interpretation_lines(result: Recalled) -> list[str]:
    return [interpretation(result.interpretation)] if result.interpretation and result.hits else []


def _omitted_notice(count: int) -> str:
    return f"{count} left out to fit max_tokens."


def within_budget(result: Recalled, max_tokens: int) -> Recalled:
    """The best hits whose whole rendered reply fits. A hit that is too long is skipped."""
    if estimate_tokens(recalled(result)) <= max_tokens:
        return result
    available = max_tokens - _tokens([*_interpretation_lines(result), _HITS_HEADER, _omitted_notice(len(result.hits))])
    hits: list[Hit] = []
    for candidate in result.hits:
        if (cost := _tokens([hit(candidate)])) <= available:
            hits.append(candidate)
            available -= cost
    notices = result.notices if _tokens(result.notices) <= available else []
    return result.model_copy(update={"hits": hits, "omitted": len(result.hits) - len(hits), "notices": notices})


def _tokens(lines: Sequence[str]) -> int:
    return sum(estimate_tokens(f"{line}\n") for line in lines)


def pitfall(result: Pitfall) -> str:
    fixes = labels(fixed_by=[f"{fix.description} ({fix.count}x)" for fix in result.fixes])
    return f"{compact_json(result.tool)} failed {result.count}x with {compact_json(result.error)}{fixes}"


def facts(result: FactPage) -> str:
    return listing([*map(render, result.facts), *next_page(result.next_cursor)], "No facts.", result.notices)


def sources(result: SourcePage) -> str:
    lines = [
        f"{source.id} {short_time(source.timestamp)} "
        + (
            "was pruned"
            if source.pruned
            else f"{source.type}{labels(author=source.author)}: {compact_json(source.content)}"
        )
        for source in result.sources
    ]
    return "\n".join([*lines, *next_page(result.next_cursor)]) or "No more sources."


def consolidated(result: Consolidated) -> str:
    counts = ", ".join(f"{name} {count}" for name, count in result if isinstance(count, int))
    return " ".join([f"{counts}.", *result.notices]) + labels(would_prune=result.would_prune)


def suggestion(result: Suggestion) -> str:
    likely = ", ".join(f"{compact_json(entry.tool)} {entry.probability:.2f}" for entry in result.next[:_MAX_NEXT_TOOLS])
    lines = [
        *([f"Likely next: {likely}"] if likely else ["No earlier runs."]),
        *map(render, result.competences),
        *map(render, result.plans),
        *(f"Pitfall: {pitfall(entry)}" for entry in result.pitfalls),
    ]
    return "\n".join([*lines, *result.notices])


def _status_lines(result: Retrieved | Learned) -> list[str]:
    return [
        f"Status: {result.status}{f' ({result.reason})' if result.reason != NO_SERVICE and result.reason else ''}",
        *result.notices,
    ]


def retrieved(result: Retrieved) -> str:
    if not result.retrieved_memory:
        return "\n".join(["No relevant lessons.", *_status_lines(result)])
    first = result.memory_string.partition("\n")[0]
    guidance = [compact_json(first)] if first.startswith(GUIDANCE) else []
    lines = [
        "Lessons, quoted:",
        *guidance,
        *map(render, result.retrieved_memory),
        f"retrieval_id: {result.retrieval_id}",
    ]
    return "\n".join([*lines, *_status_lines(result)])


def learned(result: Learned) -> str:
    return "\n".join(["Learned:", *map(render, result.memory), *_status_lines(result)])


def credited(result: EpisodeDetail) -> str:
    extra = result.model_extra or {}
    counts = labels(helpful=extra.get("helpful"), harmful=extra.get("harmful"), salience=round(result.salience, 3))
    counts += labels(retrieval_counted_once_for=extra.get("credited"))
    return f"{result.id} {result.type}{counts}: {compact_json(mask_start(result.content, 300))}"


def knowledge_page(result: KnowledgePage) -> str:
    return listing(
        [*map(render, registry.records_in(result)), *next_page(result.next_cursor)], "No knowledge.", result.notices
    )
