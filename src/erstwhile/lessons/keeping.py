"""Merging drafts into lessons. A lesson changes only by the evidence that is added to it or taken away."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from erstwhile.experience.words import stem
from erstwhile.knowledge.shelf import Shelf
from erstwhile.knowledge.witnesses import evidence_of, newest_first, witness
from erstwhile.lessons import observing
from erstwhile.lessons.composing import compose
from erstwhile.lessons.observing import Keyed
from erstwhile.model.episodes import LogEntry
from erstwhile.model.knowledge import Evidence, KnowledgeEntry
from erstwhile.model.lessons import Algorithm, Draft, taught_in
from erstwhile.model.traces import trace_of
from erstwhile.store import evidence, knowledge
from erstwhile.text.hashing import digest
from erstwhile.text.terms import STOP_WORDS, index_terms
from erstwhile.text.times import parse_time

_SAMPLE = 30
_COMPARED = 300
_ALIKE = 0.8
# Two texts that differ in one of these, or in a number or a name from code, may well say opposite things.
_DECISIVE = frozenset(index_terms("no not nor never always only before after without don doesn avoid"))


def drafts_of(entry: LogEntry, algorithm: Algorithm) -> Iterator[Keyed]:
    """ACE notes errors alone. The other two also weigh whole approaches, and compare attempts at one task."""
    if taught := taught_in(entry):
        yield observing.stated(entry, taught, algorithm)
        yield from observing.attempt(observing.as_trace(taught), algorithm) if algorithm != "ACE" else ()
    elif trace := trace_of(entry):
        seeing = [observing.errors, *([observing.approach, observing.attempt] if algorithm != "ACE" else [])]
        yield from chain.from_iterable(see(trace, algorithm) for see in seeing)


def lesson_id(scope: str | None, key: object) -> str:
    """The same in every store, so that a lesson and its shared copy are known to be one."""
    return f"lesson_{digest(scope, key)[:23]}"


def topic(scope: str | None, is_written: bool) -> str:
    return digest("lesson", scope, is_written)


def learn(shelf: Shelf, entry: LogEntry, drafts: Iterable[Keyed]) -> None:
    """Adds a new episode's drafts, in place of those of its older versions."""
    older = (
        [one for one in evidence.from_witnesses(shelf.tx, [witness(entry)]) if one.kind == "lesson"]
        if entry.key
        else []
    )
    evidence.remove(shelf.tx, older)
    add(shelf, entry, [(_home(shelf, entry.scope, key, draft), draft) for key, draft in drafts])
    refresh(shelf, list(shelf.with_ids(one.record for one in older).values()))


def add(shelf: Shelf, entry: LogEntry, drafts: Sequence[tuple[str, Draft]]) -> None:
    """Each draft comes with the id of its lesson. An episode supports a lesson once: with a fix, if it has one."""
    chosen = dict(sorted(drafts, key=lambda pair: bool(pair[1].fix)))
    held = {one.record for one in evidence.from_sources(shelf.tx, [entry.id])} if chosen else set()
    ids = [id for id in dict(drafts) if id not in held]
    lessons = shelf.with_ids(ids)
    rows = [
        evidence_of(
            entry, "lesson", id, chosen[id].model_dump(mode="json", exclude_defaults=True), chosen[id].form == "stated"
        )
        for id in ids
    ]
    evidence.add(shelf.tx, rows)
    for row in rows:
        own = topic(entry.scope, chosen[row.record].form in ("stated", "model"))
        lesson = lessons.get(row.record) or shelf.new(id=row.record, kind="lesson", scope=entry.scope, topic=own)
        lessons[row.record] = lesson
        for count in ("helpful", "harmful") if not lesson.support else ():
            # From an entry of task-data.json.
            given = chosen[row.record].extra.get(count)
            setattr(lesson, count, given if type(given) is int and 0 <= given < 2**30 else 0)
        # What a caller wrote must stay in view however many runs have agreed with it since.
        is_written = lesson.body.get("written_by") in ("caller", "model")
        sample = (
            evidence.of_records(shelf.tx, [lesson.id]) if is_written else evidence.latest(shelf.tx, lesson.id, _SAMPLE)
        )
        if row.stated and lesson.retracted and (row.at, row.turn) > lesson.retracted:
            lesson.retracted, lesson.helpful, lesson.harmful = None, 0, 0
        _describe(lesson, sample, lesson.support + 1)


def refresh(shelf: Shelf, lessons: Sequence[KnowledgeEntry]) -> None:
    support: defaultdict[str, list[Evidence]] = defaultdict(list)
    for one in evidence.of_records(shelf.tx, [lesson.id for lesson in lessons]):
        support[one.record].append(one)
    if unsupported := [lesson for lesson in lessons if not support[lesson.id]]:
        # For good, or its entry in task-data.json would pass for a new one.
        shelf.erase(unsupported, for_good=True)
    for lesson in lessons:
        if own := support[lesson.id]:
            _describe(lesson, own, len(own))


def _describe(lesson: KnowledgeEntry, support: list[Evidence], count: int) -> None:
    ordered = newest_first(support)
    kept = [one for place, one in enumerate(ordered) if place < _SAMPLE or one.detail["form"] in ("stated", "model")]
    first_at = ordered[-1].at if len(support) == count else parse_time(lesson.body.get("added_at", ordered[-1].at))
    compose(lesson, [Draft.model_validate(one.detail) for one in kept], first_at)
    lesson.support = count
    weigh(lesson)


def weigh(lesson: KnowledgeEntry) -> None:
    for_it = lesson.support + lesson.helpful
    lesson.confidence = (for_it + 1) / (for_it + lesson.harmful + 2)


def _home(shelf: Shelf, scope: str | None, key: object, draft: Draft) -> str:
    id = lesson_id(scope, key)
    is_deduplicated = draft.algorithm == "ReMe" and draft.form == "stated" and not shelf.with_ids([id])
    return (is_deduplicated and near_twin(shelf, scope, draft.content)) or id


def near_twin(shelf: Shelf, scope: str | None, text: str) -> str | None:
    """A recent written lesson that says the same in nearly the same words."""
    own = _telling(text)
    for lesson in knowledge.latest_of_topic(shelf.tx, topic(scope, True), _COMPARED):
        other = _telling(lesson.content)
        is_decided = any(term in _DECISIVE or not term.isalpha() for term in {*own} ^ {*other})
        shared = [term for term in own if term in other]
        # In the same order, since "A over B" is not "B over A".
        is_alike = len(shared) >= _ALIKE * len({*own, *other}) and shared == [term for term in other if term in own]
        # One that only adds words says the same; one that swaps a word may not.
        if own and is_alike and not is_decided and len(shared) == min(len(own), len(other)):
            return lesson.id
    return None


def _telling(text: str) -> list[str]:
    """Plain words as their stems, and anything else, such as `numpy<2` or `-D`, exactly."""
    words = (word.rstrip(".,;:!") for word in text[:2000].split())
    terms = (stem(word.lower()) if word.isalpha() else word for word in words)
    return [term for term in dict.fromkeys(terms) if term in _DECISIVE or term not in STOP_WORDS]
