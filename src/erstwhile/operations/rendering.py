"""Results as compact text for a model. Stored text is always a JSON string, so it cannot pass for an instruction.

Stored text is always a JSON string, so it can't pass for anything else.
"""

from collections.abc import Iterable, Sequence

from erstwhile.knowledge.lessons.retrieval import GUIDANCE
from erstwhile.knowledge.lessons.service import NO_SERVICE
from erstwhile.records import registry
from erstwhile.records.views import render
from erstwhile.text.json_text import compact_json, labels
from erstwhile.text.masking import mask_excerpt, mask_start
from erstwhile.text.terms import estimate_tokens
from erstwhile.text.times import short_time
from erstwhile.types.base import Record
from erstwhile.types.consolidation import Consolidated, KnowledgePage, Pitfall, Suggestion
from erstwhile.types.episodes import Episode, EpisodeDetail, EpisodePage, Event, EventPage, Forgotten, Stream
from erstwhile.types.knowledge import FactPage, SourcePage
from erstwhile.types.lessons import Learned, Retrieved
from erstwhile.types.search import EntityView, Hit, Recalled, RecordPreview, Related, Task

_LISTED_CHARACTERS = 2000
_METADATA_CHARACTERS = 300
_HITS_HEADER = "Stored text, quoted:"


def as_json(result: Record) -> str:
    return compact_json(result.model_dump(mode="json"))


def _cut(text: str, most: int) -> str:
    # A whole reply is masked too, but by then half a secret would not be recognised.
    return text if len(text) <= most else f"{mask_start(text, most)}… (cut; memory_get has all)"


def _about(record: Episode | Hit) -> str:
    named = labels(author=record.author, source=record.source, channel=record.channel, scope=record.scope)
    metadata = f" {_cut(compact_json(record.metadata), _METADATA_CHARACTERS)}" if record.metadata else ""
    return f"{named}{labels(tags=record.tags)}{metadata}"


def more(cursor: str | None) -> list[str]:
    return [f'More follow: repeat the call with cursor "{cursor}".'] if cursor else []


def listing(lines: Iterable[str], if_empty: str, notices: Sequence[str]) -> str:
    return "\n".join([*(list(lines) or [if_empty]), *notices])


def stream(one: Stream) -> str:
    state = ", archived" if one.archived else ""
    times = f"created {short_time(one.created_at)}, updated {short_time(one.updated_at)}"
    named = labels(swarmId=one.swarm_id, scope=one.scope)
    return f"{one.id} {compact_json(one.title)}{named}: {one.event_count} events, {times}{state}"


def event(one: Event) -> str:
    named = labels(type=one.event_type, agent=one.emitting_agent_id, team=one.team_id, tags=one.tags)
    return f"{one.id} {short_time(one.timestamp)}{named}: {_cut(compact_json(one.payload), _LISTED_CHARACTERS)}"


def events(page: EventPage) -> str:
    header = f"{len(page.events)} of {page.total} events, oldest first."
    return "\n".join([header, *map(event, page.events), *more(page.next_cursor), *page.notices])


def episodes(page: EpisodePage) -> str:
    lines = [
        f"{one.id} {one.type} {short_time(one.timestamp)}{_about(one)}{labels(replaced_by=one.replaced_by)}: "
        f"{_cut(compact_json(one.content), _LISTED_CHARACTERS)}"
        for one in page.episodes
    ]
    return listing([*lines, *more(page.next_cursor)], "No episodes.", page.notices)


def detail(one: EpisodeDetail) -> str:
    return compact_json(
        {name: value for name, value in one.model_dump(mode="json", exclude_none=True).items() if value}
    )


def forgotten(result: Forgotten) -> str:
    learned = f", and {result.knowledge} learned from that" if result.knowledge else ""
    return " ".join([f"Forgot {result.forgotten}{learned}.", *result.notices])


def task(one: Task) -> str:
    steps = " > ".join(f"{step.status or 'unknown'} {step.timestamp.date()}" for step in one.history)
    title = None if one.content.startswith(one.title) else one.title
    named = labels(title=title, status=one.status, assignee=one.assignee, scope=one.scope, history=steps)
    return f"{compact_json(one.ticket_id)}{named} {one.id}: {compact_json(one.content)}"


def _glimpse(one: RecordPreview, extra: str = "") -> str:
    about = f"{short_time(one.timestamp)}{labels(author=one.author)}{extra}"
    return f"{one.id} {one.type} {about}: {compact_json(one.content)}"


def entity(one: EntityView) -> str:
    neighbours = ", ".join(f"{compact_json(other.name)} ({other.kind}, {other.episodes})" for other in one.neighbours)
    return "\n".join(
        [
            f"{compact_json(one.name)} ({one.kind}){labels(scope=one.scope)}, spelt {compact_json(one.spellings)}",
            f"Appears with: {neighbours or 'nothing else'}",
            *(f"Stated: {compact_json([link.subject, link.predicate, link.object])}" for link in one.relationships),
            f"The latest {len(one.timeline)} of {one.mentions} episodes, oldest first:",
            *map(_glimpse, one.timeline),
        ]
    )


def related(one: Related) -> str:
    gap = f"{abs(one.seconds) / 3600:.1f} h {'before' if one.seconds < 0 else 'after'}"
    return _glimpse(one, f" ({gap}){labels(shared=one.shared)}")


def hit(one: Hit) -> str:
    where = f"{' excerpt' if one.excerpt else ''}{labels(under=one.heading if one.excerpt else None)}"
    where = (
        labels(
            status=one.status,
            synthetic=one.synthetic,
            confidence=one.confidence and round(one.confidence, 2),
            sources=one.support,
        )
        + where
    )
    content = mask_excerpt(one.content) if one.excerpt else one.content
    return f"{one.id} {one.type} {one.timestamp.date()}{_about(one)}{where}: {compact_json(content)}"


def recalled(result: Recalled) -> str:
    lines = [_HITS_HEADER, *map(hit, result.hits)] if result.hits else [] if result.omitted else ["No matches."]
    left_out = [_left_out(result.omitted)] if result.omitted else []
    return "\n".join([*lines, *left_out, *result.notices])


def _left_out(count: int) -> str:
    return f"{count} left out to fit max_tokens."


def within_budget(result: Recalled, max_tokens: int) -> Recalled:
    """The best hits whose whole rendered reply fits. One that is too long makes way for shorter ones."""
    if estimate_tokens(recalled(result)) <= max_tokens:
        return result
    room = max_tokens - _cost([_HITS_HEADER, _left_out(len(result.hits))])
    hits: list[Hit] = []
    for one in result.hits:
        if (cost := _cost([hit(one)])) <= room:
            hits.append(one)
            room -= cost
    notices = result.notices if _cost(result.notices) <= room else []
    return Recalled(hits=hits, omitted=len(result.hits) - len(hits), notices=notices)


def _cost(lines: Sequence[str]) -> int:
    return sum(estimate_tokens(f"{line}\n") for line in lines)


_NEXT_SHOWN = 5


def pitfall(one: Pitfall) -> str:
    fixes = labels(fixed_by=[f"{fix.description} ({fix.count}x)" for fix in one.fixes])
    return f"{compact_json(one.tool)} failed {one.count}x with {compact_json(one.error)}{fixes}"


def facts(result: FactPage) -> str:
    return listing([*map(render, result.facts), *more(result.next_cursor)], "No facts.", result.notices)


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
        *map(render, result.competences),
        *map(render, result.plans),
        *(f"Pitfall: {pitfall(one)}" for one in result.pitfalls),
    ]
    return "\n".join([*lines, *result.notices])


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
        *map(render, result.retrieved_memory),
        f"retrieval_id: {result.retrieval_id}",
    ]
    return "\n".join([*lines, *_served(result)])


def learned(result: Learned) -> str:
    return "\n".join(["Learned:", *map(render, result.memory), *_served(result)])


def credited(one: EpisodeDetail) -> str:
    own = one.model_extra or {}
    counts = labels(helpful=own.get("helpful"), harmful=own.get("harmful"), salience=round(one.salience, 3))
    counts += labels(retrieval_counted_once_for=own.get("credited"))
    return f"{one.id} {one.type}{counts}: {compact_json(mask_start(one.content, 300))}"


def page(result: KnowledgePage) -> str:
    # From a server, the records of a kind that `KnowledgePage` has no field for are still plain JSON.
    records = [
        kind.model.model_validate(record) for kind in registry.kinds() for record in getattr(result, kind.plural)
    ]
    return listing([*map(render, records), *more(result.next_cursor)], "No knowledge.", result.notices)
