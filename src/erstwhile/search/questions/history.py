"""Questions about what was changed, said or decided: by whom, in which file, when, and first or last."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta
from typing import cast

from erstwhile.search.candidates import Matches, Pool
from erstwhile.search.questions.conditions import Answer, Question, within
from erstwhile.search.questions.files import commits_of, file_candidate, looks_like_path
from erstwhile.search.questions.people import find_people
from erstwhile.search.questions.periods import Period
from erstwhile.search.questions.wording import Wording, without_adjectives
from erstwhile.store import passages, timeline
from erstwhile.store.base import batches
from erstwhile.text.json_text import compact_json
from erstwhile.text.terms import index_terms
from erstwhile.types.episodes import EpisodeType
from erstwhile.types.filters import Selection
from erstwhile.types.search import Interpretation, Order

# The type of record that each role of a word asks for, the most specific first.
_TYPES: dict[str, EpisodeType] = {
    "commit": "code",
    "decision": "decision",
    "message": "message",
    "document": "document",
    "agreement": "decision",
    "speech": "message",
    "change": "code",
    "activity": "code",
}
# Times are stored in UTC, and an author's own day begins up to this much earlier or later.
_MAX_UTC_OFFSET = timedelta(hours=14)
# The hours in UTC that are the same day from California to Moscow.
_SAME_DAY_HOURS = (time(8), time(21))
_MAX_CANDIDATES = 200
_MAX_READ_FOR_TOPIC = 2000


@dataclass(frozen=True)
class _Conditions:
    question: Question
    wording: Wording
    # The role of the word that says what is asked for.
    cue: str
    people: Sequence[str] = ()
    file: str | None = None

    @property
    def type(self) -> EpisodeType:
        return "code" if self.file else _TYPES[self.cue]

    @property
    def order(self) -> Order | None:
        asks_origin = self.file and self.wording.has("creation") and not (self.people or self.period)
        return self.wording.order or ("first" if asks_origin else None)

    @property
    def period(self) -> Period | None:
        last_days = self.question.last_days
        # What was agreed may be in a record of any type.
        last_of_type = None if self.cue == "agreement" else last_days.get(self.type)
        last_day = date.fromordinal(last_of_type or max(last_days.values()))
        return self.wording.period and self.wording.period.not_after(min(last_day, self.question.now.date()))

    def selection(self, *, is_typed: bool = True) -> Selection:
        narrowed = replace(within(self.question.selection, self.period), authors=list(self.people) or None)
        return replace(narrowed, types=[self.type]) if is_typed else narrowed

    def interpretation(self, *, is_typed: bool = True) -> Interpretation:
        period = self.period
        return Interpretation(
            type=self.type if is_typed else None,
            people=list(self.people),
            file=self.file,
            since=period.first if period else None,
            until=period.last if period else None,
            order=self.order,
        )

    def positions(self, selection: Selection, limit: int) -> list[int]:
        tx, newest_first = self.question.tx, self.order != "first"
        if self.file:
            return commits_of(tx, self.file, selection, limit, newest_first=newest_first)
        return timeline.positions(tx, selection, limit, newest_first=newest_first)


def answer(question: Question) -> Answer | None:
    conditions = _conditions(question)
    if conditions is None:
        return _before_or_after(question)
    wording, period = conditions.wording, conditions.period
    if wording.has("uncertain") or wording.is_instruction:
        return None
    if not (conditions.people or conditions.file or period or conditions.order):
        return None
    if period and period.first and period.first > question.now.date():
        return None
    if wording.unexplained:
        return _on_topic(conditions)
    if conditions.cue == "activity" and period and not conditions.file:
        return _activity(conditions, period)
    return _listing(conditions)


def _conditions(question: Question) -> _Conditions | None:
    wording = question.wording
    cue = next((role for role in _TYPES if wording.has(role)), None)
    if cue is None and wording.order and wording.unexplained:
        # "The latest on pricing" has no other word for what is wanted.
        before = wording.at(wording.unexplained[0] - 1)
        cue = "speech" if not before.roles.isdisjoint(("introduces_topic", "determiner")) else None
    cue = cue or ("activity" if wording.has("creation") else None)
    if cue is None or wording.has("tracked") or not question.last_days:
        return None
    conditions = _Conditions(question, wording, cue)
    has_commits = question.allows("code")
    if conditions.type == "code" and not has_commits:
        return None
    # Who said something about a topic is a signal and no filter, because others report what they said.
    is_plain_speech = conditions.type == "message" and (wording.order or not _has_topic_phrase(wording))
    if conditions.type == "code" or is_plain_speech:
        wording, people = find_people(question.tx, wording, timeline.authors(question.tx))
        everything = replace(question.selection, since=None, until=None, types=[conditions.type])
        people = [name for name in people if question.has(replace(everything, authors=[name]))]
        # Someone with no such records may be written about, or may commit under another name.
        conditions = replace(conditions, wording=wording, people=people) if people else conditions
    if has_commits and (conditions.type == "code" or (cue == "speech" and wording.order)):
        conditions = _with_file(conditions)
    return replace(conditions, wording=without_adjectives(conditions.wording))


def _has_topic_phrase(wording: Wording) -> bool:
    return any(
        not wording.at(at - 1).roles.isdisjoint(("introduces_topic", "determiner")) for at in wording.unexplained
    )


def _with_file(conditions: _Conditions) -> _Conditions:
    question, wording = conditions.question, conditions.wording
    if (index := file_candidate(wording)) is None:
        return conditions
    name = wording.words[index].text
    commits = replace(question.selection, types=["code"])
    if commits_of(question.tx, name, commits, 1, newest_first=True) or _is_unknown_file(question, name, commits):
        marked = wording.with_role([index], "file")
        cue = next((role for role in _TYPES if marked.has(role)), "change")
        return replace(conditions, wording=marked, cue=cue, file=name)
    return conditions


def _is_unknown_file(question: Question, name: str, commits: Selection) -> bool:
    """Whether the name is a path that no record mentions, although the commits list their files."""
    terms = index_terms(name.replace("\\", "/").rpartition("/")[2])
    if not (looks_like_path(name) and terms and "." in terms[0]) or terms[0] in question.query.known:
        return False
    latest = timeline.positions(question.tx, commits, question.k, newest_first=True)
    return any(timeline.files_changed(question.tx, latest).values())


def _listing(conditions: _Conditions) -> Answer | None:
    """Every word is explained, so the answer is the records that meet the conditions."""
    question, period, selection = conditions.question, conditions.period, conditions.selection()
    if not question.allows(conditions.type) or (
        conditions.cue == "activity" and not (conditions.people or conditions.file)
    ):
        return _dated(conditions) if conditions.cue in ("agreement", "speech") else None
    is_one_day = bool(period and period.first == period.last and not conditions.order)
    positions = conditions.positions(selection, max(question.k + 1, _MAX_CANDIDATES * is_one_day))
    if not positions and is_one_day and conditions.type == "code":
        positions = conditions.positions(_in_any_zone(selection, question.selection), question.k + 1)
    if not positions:
        return _none(conditions) or (_dated(conditions) if conditions.cue == "agreement" else None)
    if is_one_day and conditions.type == "code":
        times = timeline.times(question.tx, positions)
        positions.sort(key=lambda position: _distance_from_same_day(times[position]))
    # What was agreed may be in a message as well as in a decision record.
    return question.listing(conditions.interpretation(), positions, is_exclusive=conditions.cue != "agreement")


def _in_any_zone(selection: Selection, given: Selection) -> Selection:
    assert selection.since
    assert selection.until
    try:
        since, until = selection.since - _MAX_UTC_OFFSET, selection.until + _MAX_UTC_OFFSET
    except OverflowError:
        return selection
    return replace(selection, since=max(since, given.since or since), until=min(until, given.until or until))


def _distance_from_same_day(at: datetime) -> int:
    """The hours by which a time is so early or late that its author may have counted it to another day."""
    early, late = _SAME_DAY_HOURS
    return max(early.hour - at.hour, at.hour - late.hour + 1, 0)


def _none(conditions: _Conditions) -> Answer | None:
    question, period = conditions.question, conditions.period
    is_about_commits = conditions.type == "code" and (
        conditions.cue == "commit" or conditions.people or conditions.file
    )
    if not (is_about_commits or (period and question.is_empty(period))):
        return None
    if not question.has(replace(question.selection, types=[conditions.type])):
        return None
    parts = [
        f"No {'commit' if conditions.type == 'code' else conditions.type}",
        f"by {' or '.join(map(compact_json, conditions.people))}" if conditions.people else "",
        f"that changes {compact_json(conditions.file)}" if conditions.file else "",
        "is recorded",
        str(period or ""),
    ]
    return question.none(conditions.interpretation(), " ".join(filter(None, parts)))


def _activity(conditions: _Conditions, period: Period) -> Answer | None:
    """What happened in a period that has commits. Without any, it may be told in a chat at any later time."""
    question = conditions.question
    if (commits := _listing(replace(conditions, cue="change"))) is None or commits.notice:
        return commits if commits and question.is_empty(period) else None
    selection = conditions.selection(is_typed=False)
    others = [type for type in question.last_days if type != "code" and question.allows(cast(EpisodeType, type))]
    if conditions.order or not others:
        return commits
    told = question.told_later(period, replace(question.selection, authors=selection.authors))[: question.k // 2]
    rest = conditions.positions(replace(selection, types=cast(list[EpisodeType], others)), question.k + 1)
    # Neither the commits nor the other records of a busy day may crowd the others out.
    half = (question.k + 1) // 2
    leading, trailing = commits.matches.positions[:half], commits.matches.positions[half:]
    positions = list(dict.fromkeys([*leading[:1], *told, *leading, *rest[:half], *trailing, *rest]))
    return question.listing(conditions.interpretation(is_typed=False), positions)


def _on_topic(conditions: _Conditions) -> Answer | None:
    question, wording = conditions.question, conditions.wording
    if conditions.type != "code":
        is_typed = conditions.cue == "decision" and question.allows("decision")
        if conditions.order:
            return _ordered(conditions, is_typed=is_typed)
        return _dated(conditions)
    is_certain = conditions.cue == "commit" or bool(conditions.file)
    if conditions.order and not conditions.file and (is_certain or conditions.cue == "change"):
        return _ordered(conditions, is_typed=is_certain or bool(conditions.people)) or _unknown_wording(conditions)
    if not (conditions.file or conditions.people or (is_certain and conditions.period)):
        return _unknown_wording(conditions)
    selection = conditions.selection()
    listed = conditions.positions(selection, _MAX_CANDIDATES if conditions.file else 1)
    if not listed:
        return _none(conditions) if is_certain and conditions.period else None
    pool = Pool() if conditions.file else question.search(selection)
    pool.add(passages.of_episodes(question.tx, listed))
    if not (relevant := _covering(pool, wording.topic, 0.5)):
        return _unknown_wording(conditions)
    if conditions.order:
        return question.listing(
            conditions.interpretation(), [at for at in listed if at in relevant], is_exclusive=False
        )
    interpretation = conditions.interpretation().model_copy(update={"filtered": False})
    return Answer(interpretation, Matches(sorted(relevant)), pool)


def _unknown_wording(conditions: _Conditions) -> Answer | None:
    """Unexplained words that match no commit may be only a way of asking, so the commits lead and other hits follow."""
    question = conditions.question
    if conditions.wording.names_topic and not (conditions.file and conditions.order):
        return None
    if conditions.cue == "activity" and not conditions.file:
        return None
    positions = conditions.positions(conditions.selection(), (question.k + 1) // 2)
    return question.listing(conditions.interpretation(), positions, is_exclusive=False) if positions else None


def _ordered(conditions: _Conditions, *, is_typed: bool) -> Answer | None:
    """The latest or first records that have every word of the topic lead, and other hits follow."""
    question, topic = conditions.question, conditions.wording.topic
    rarest = next((term for term in question.query.known if term in topic), None)
    if rarest is None or not set(topic) <= set(question.query.known):
        return None
    selection, limit = conditions.selection(is_typed=is_typed), (question.k + 1) // 2
    positions = timeline.with_term(question.tx, rarest, selection, newest_first=conditions.order == "latest")
    found: list[int] = []
    for batch in batches(positions[:_MAX_READ_FOR_TOPIC], _MAX_CANDIDATES // 4):
        pool = Pool()
        pool.add(passages.of_episodes(question.tx, batch))
        # A message that only asks about the topic has no news of it.
        asking = {passage.position for passage in pool if passage.traits.get("question", 0) > 0.5}
        found += filter((_covering(pool, topic, 1) - asking).__contains__, batch)
        if len(found) >= limit:
            break
    interpretation = conditions.interpretation(is_typed=is_typed)
    return question.listing(interpretation, found[:limit], is_exclusive=False) if found else None


def _dated(conditions: _Conditions) -> Answer | None:
    """What was said or agreed before or after a date. "In May" may date the topic instead, and stays a signal."""
    question, period, topic = conditions.question, conditions.period, conditions.wording.topic
    if period is None or (topic and period.first and period.last and conditions.cue != "decision"):
        return None
    pool = question.search(within(question.selection, period))
    if not (_covering(pool, topic, 0.5) if topic else pool.passages):
        return None
    positions = sorted({passage.position for passage in pool})
    return Answer(Interpretation(since=period.first, until=period.last), Matches(positions, is_exclusive=True), pool)


def _before_or_after(question: Question) -> Answer | None:
    """A topic and an open period, as in "pricing before March". The period's records on that topic lead."""
    wording, period = question.wording, question.wording.period
    if period is None or (period.first and period.last) or not wording.topic:
        return None
    if wording.has("uncertain", "ticket") or wording.is_instruction:
        return None
    period = period.not_after(question.now.date())
    pool = question.search(within(question.selection, period))
    if not (relevant := _covering(pool, wording.topic, 1)):
        return None
    interpretation = Interpretation(since=period.first, until=period.last, filtered=False)
    return Answer(interpretation, Matches(sorted(relevant)), pool)


def _covering(pool: Pool, topic: Sequence[str], share: float) -> set[int]:
    """The records with a passage that has at least this share of the topic's terms."""
    return {passage.position for passage in pool if sum(term in passage.terms for term in topic) >= share * len(topic)}
