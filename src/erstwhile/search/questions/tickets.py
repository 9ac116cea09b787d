"""Questions about tickets: by status, by assignee, and finished within a period."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

from erstwhile.search.candidates import Matches, Pool
from erstwhile.search.questions import statuses
from erstwhile.search.questions.conditions import Answer, Question, within
from erstwhile.search.questions.people import find_people
from erstwhile.search.questions.periods import Period
from erstwhile.search.questions.wording import Wording
from erstwhile.store import passages, tasks
from erstwhile.store.filters import EVERYTHING
from erstwhile.text.json_text import compact_json
from erstwhile.text.terms import index_terms
from erstwhile.types.search import Interpretation, TicketState

_OPEN = ("todo", "in_progress", "in_review", "blocked", "open")
_COVERS: dict[str | None, Sequence[str]] = {
    "in_progress": ("in_progress", "in_review"),
    "open": _OPEN,
    "unassigned": _OPEN,
    None: (*_OPEN, "done", "cancelled"),
}
_STATE_NAMES = {"todo": "waiting to be started", "unassigned": "open and unassigned", None: "recorded"}
_MAX_CANDIDATES = 200
_PRONOUNS = frozenset({"i", "we", "it", "this", "that", "they", "he", "she", "you", "all"})


@dataclass(frozen=True)
class _Conditions:
    question: Question
    wording: Wording
    # None for any status.
    status: str | None
    people: Sequence[str]
    # When the tickets were finished.
    period: Period | None

    @property
    def interpretation(self) -> Interpretation:
        period = self.period
        return Interpretation(
            type="task",
            status=self.status,
            people=list(self.people),
            since=period.first if period else None,
            until=period.last if period else None,
            order=self.wording.order,
        )

    def has_status(self, stored: str | None) -> bool:
        return statuses.of_stored(stored) in _COVERS.get(self.status, [self.status])

    def holds(self, state: TicketState) -> bool:
        now = state.now
        if not self.has_status(now.status) or (self.people and now.assignee not in self.people):
            return False
        times, changed = within(EVERYTHING, self.period), state.status_changed_at
        is_in_period = (times.since or changed) <= changed <= (times.until or changed)
        return is_in_period and not (self.status == "unassigned" and now.assignee)

    def states(self, limit: int) -> list[TicketState]:
        tx, times = self.question.tx, within(EVERYTHING, self.period)
        likely = tasks.Criteria(
            statuses=[status for status in tasks.statuses_in_use(tx) if self.has_status(status)],
            assignees=[""] if self.status == "unassigned" else self.people,
            since=times.since,
            until=times.until,
        )
        found = tasks.by_last_update(tx, self.question.selection, likely, newest_first=self.wording.order != "first")
        return list(islice(filter(self.holds, found), limit))


def answer(question: Question) -> Answer | None:
    if not question.allows("task") or any(question.query.exact.values()):
        return None
    asked = statuses.asked_status(question.wording) or _asked_of_people(question)
    wording = asked.wording if asked else question.wording
    if not (asked or wording.has("tracked")) or not _is_question(wording) or _asks_for_other_records(wording):
        return None
    if not asked and (wording.has("filing", "uncertain", "commit", "speech", "message") or wording.period):
        return None
    # Whoever filed a ticket is its author, and is found by name like any other word.
    people: list[str] = []
    if not (wording.has("filing") and wording.unexplained):
        wording, people = find_people(
            question.tx, wording, tasks.assignees(question.tx, question.selection), as_object=True
        )
    status = asked.name if asked else None
    if status == "unassigned" and people:
        return None
    today = question.now.date()
    period = wording.period and wording.period.not_after(today) if status == "done" else None
    if status != "done" and wording.period and wording.period.last and wording.period.last < today:
        # A ticket's present status says nothing about an earlier day.
        return None
    conditions = _Conditions(question, wording, status, people, period)
    if wording.unexplained or wording.has("uncertain") or (asked and not asked.is_named):
        return _leading(conditions) if asked and not _is_keyword_search(wording, asked.name) else None
    if not (asked or people or wording.order):
        return None
    if states := conditions.states(question.k + 1):
        return question.listing(conditions.interpretation, [state.latest.position for state in states])
    return _none(conditions)


def _asked_of_people(question: Question) -> statuses.AskedStatus | None:
    wording = statuses.marked(question.wording)
    if not statuses.named(wording):
        return None
    with_people, _ = find_people(question.tx, wording, tasks.assignees(question.tx, question.selection))
    asked = statuses.status_of_people(with_people)
    return asked and replace(asked, wording=wording)


def _asks_for_other_records(wording: Wording) -> bool:
    """True for "which decisions are pending?", but not for "what is waiting on a decision?"."""
    for word in wording.words:
        if not word.roles.isdisjoint(("commit", "decision", "document", "message")):
            return not wording.has("ticket")
        if not word.roles.isdisjoint(("introduces_topic", "waiting", "blocked")):
            break
    return False


def _is_question(wording: Wording) -> bool:
    """False for "close the ticket", "it is done" and "done"."""
    first, second = wording.at(0), wording.at(1)
    if "?" in wording.text:
        return True
    if len(wording.words) == 1:
        return not wording.has("done", "open", "start")
    is_verb = not first.roles.isdisjoint(("done", "open", "start", "owner", "in_review", "blocked"))
    is_statement = first.key in _PRONOUNS and not wording.has("ticket") and "what" not in wording.text.lower()
    return not (wording.is_instruction or is_statement or (is_verb and "determiner" in second.roles))


def _is_keyword_search(wording: Wording, status: str) -> bool:
    """In a few topic words, one that can mean a status, as "queue" and "review" can, is a topic too."""
    is_explicit = "?" in wording.text or wording.has("ticket") or status.replace("_", " ") in wording.text.lower()
    return not is_explicit and 0 in wording.unexplained and not wording.has("filler")


def _none(conditions: _Conditions) -> Answer | None:
    question, wording, period = conditions.question, conditions.wording, conditions.period
    counts = tasks.count_by_status(question.tx, question.selection)
    if not any(counts) or not question.has(replace(question.selection, types=["task"])):
        return None
    # People also work on and finish things that have no ticket.
    is_about_work = conditions.status == "done" or (
        conditions.status == "in_progress" and "progress" not in wording.text.lower()
    )
    if is_about_work and not wording.has("ticket") and not (period and question.is_empty(period)):
        return None
    parts = [
        "No ticket",
        f"assigned to {' or '.join(map(compact_json, conditions.people))}" if conditions.people else "",
        f"was finished {period}"
        if period
        else f"is {_STATE_NAMES.get(conditions.status) or conditions.status}".replace("_", " "),
    ]
    return question.none(conditions.interpretation, " ".join(filter(None, parts)))


def _leading(conditions: _Conditions) -> Answer | None:
    """Some words are unexplained, so the tickets that have them come first, and other hits follow."""
    question, wording = conditions.question, conditions.wording
    topic = wording.topic
    pool = question.search(replace(question.selection, types=["task"])) if topic else Pool()
    states = {state.latest.ticket: state for state in conditions.states(_MAX_CANDIDATES)}
    pool.add(passages.of_episodes(question.tx, [state.latest.position for state in states.values()]))
    states = pool.tickets | states
    terms = {ticket: set(index_terms(state.now.assignee or "")) for ticket, state in states.items()}
    for passage in pool:
        terms.get(passage.traits.get("ticket", ""), set()).update(passage.terms)
    on_topic = [states[ticket] for ticket in states if 2 * len(terms[ticket].intersection(topic)) >= len(topic)]
    chosen = list(filter(conditions.holds, on_topic))
    # The words are a real topic if other tickets have them. If none does, they may be only a way of asking.
    if not chosen and not (on_topic and wording.names_topic) and not _names_someone(wording):
        chosen = list(filter(conditions.holds, states.values()))
    if not chosen or (not on_topic and _status_describes_topic(wording)):
        return None
    interpretation = conditions.interpretation.model_copy(update={"filtered": False, "order": None})
    return Answer(interpretation, Matches([state.latest.position for state in chosen]))


def _status_describes_topic(wording: Wording) -> bool:
    """Whether the status is an adjective of something that is not a ticket, as in "what happens to closed shops"."""
    return any(
        "introduces_topic" in wording.at(index - 2).roles
        and not wording.at(index - 1).roles.isdisjoint(statuses.STATUSES)
        for index in wording.unexplained
    )


def _names_someone(wording: Wording) -> bool:
    """Whether an unexplained word looks like the name of someone, or something, that has no such ticket."""
    words = [wording.words[index] for index in wording.unexplained if index or wording.words[index].is_possessive]
    return any(word.is_possessive or word.text.istitle() or word.text[0] == "@" for word in words)
