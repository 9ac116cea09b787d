"""Questions with structure: those that name a person, file, period, record type, ticket status or order."""

from datetime import datetime

from erstwhile.search.query import ParsedQuery
from erstwhile.search.questions import history, tickets
from erstwhile.search.questions.conditions import Answer, Question
from erstwhile.search.questions.wording import read
from erstwhile.store import Transaction
from erstwhile.store.columns import Vector
from erstwhile.types.filters import Selection


def answer(
    tx: Transaction, query: ParsedQuery, vector: Vector | None, selection: Selection, k: int, now: datetime
) -> Answer | None:
    """The records that meet the question's conditions, or None if it has none that are certain."""
    if query.asks_why or not (wording := read(query.text, query.dates, now)):
        return None
    question = Question(tx, query, wording, vector, selection, k, now)
    by_status = tickets.answer(question)
    if by_status and by_status.interpretation.filtered:
        return by_status
    by_history = history.answer(question)
    # A status that the wording only suggests gives way to a reading that explains every word.
    is_exact = by_history and by_history.interpretation.filtered and by_history.matches.positions
    return by_history if is_exact and not wording.has("ticket") else by_status or by_history
