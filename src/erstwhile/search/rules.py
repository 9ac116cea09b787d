"""What exact names, decisions, tasks and observations do to the order, beyond their text's evidence."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from erstwhile.search.candidates import Pool
from erstwhile.search.query import Question
from erstwhile.search.ranking import Ranked, in_order
from erstwhile.store.base import Passage
from erstwhile.text.terms import STOP_WORDS

_MARGIN = 0.5
# An exact name or a ticket in the asked state is relevant whatever its text, and must not fall to `min_score`.
_CERTAIN = 12.0
_DECISION_POINTS = 0.5
_POINTS_A_LOG_PASSAGE = -0.3
_FACT_POINTS = 0.5
_FADED_POINTS = -0.5
_RETIRED_POINTS = -0.5
_FUTURE_POINTS = -3.0
_ASKING_POINTS = -10.0
_CONFIDENCE_POINTS = 3.0
_UNSTATED_CONFIDENCE = 0.7
# A decision is on a question's subject if it is this much about it, and nearly as much as the best statement is.
_ON_SUBJECT = 0.25
_OF_THE_BEST = 0.75
_MOST_TERMS = 0.66
_FEW_WORDS = 3
_RULED_TYPES = frozenset({"decision", "task", "observation", "fact"})


def fade(ranked: Sequence[Ranked], saliences: Mapping[int, float]) -> None:
    """Enough to put the fresher of two like answers first, and too little to bury a good one."""
    for one in ranked:
        one.add("fading", _FADED_POINTS * (1 - saliences.get(one.passage.position, 1)))


def lower_future_claims(ranked: Sequence[Ranked], rivals: Mapping[int, set[int]]) -> None:
    """A question with no date is about the present, so the fact that holds takes the place of a later value."""
    for future in (hit for hit in ranked if hit.passage.position in rivals):
        for fact in (hit for hit in ranked if hit.passage.position in rivals[future.passage.position]):
            fact.add("time", max(future.total - fact.total, 0))
        future.add("time", _FUTURE_POINTS)


def may_raise(question: Question, pool: Pool) -> Callable[[Passage], bool]:
    """Tells the passages whose place `apply` can improve, or that it needs to see."""
    if question.asks_why and any(passage.traits["type"] == "decision" for passage in pool):
        return lambda _: True
    exact = question.exact.keys()
    return lambda passage: passage.traits["type"] in _RULED_TYPES or bool(exact and not exact.isdisjoint(passage.terms))


def apply(ranked: list[Ranked], question: Question, pool: Pool) -> list[Ranked]:
    sizes = Counter(passage.position for passage in pool if passage.traits["type"] == "decision")
    for one in ranked:
        traits = one.passage.traits
        if traits["type"] == "decision":
            # The best of many passages is good by chance more often than the best of few.
            one.add("context", _POINTS_A_LOG_PASSAGE * math.log(sizes[one.passage.position]))
            one.add("type", _RETIRED_POINTS if traits["retired"] else _DECISION_POINTS)
        elif traits["type"] == "fact":
            one.add("type", _FACT_POINTS)
        elif traits["type"] == "observation":
            one.add(
                "type", _CONFIDENCE_POINTS * (traits.get("confidence", _UNSTATED_CONFIDENCE) - _UNSTATED_CONFIDENCE)
            )
    if question.exact:
        _lift([one for one in ranked if _holds_exact_name(one, question)], ranked, "exact", _CERTAIN)
    if question.asks_why and (decisions := _decisions_on_subject(ranked, question)):
        # With the answer on record, others asking the same are of little use.
        for one in ranked:
            if _only_asks(one, question):
                one.add("type", _ASKING_POINTS)
        _lift(decisions, ranked, "type")
    if pool.in_state:
        ranked = [one for one in ranked if "ticket" not in one.passage.traits or one.passage.position in pool.in_state]
        _lift([one for one in ranked if one.passage.position in pool.in_state], ranked, "type", _CERTAIN)
    if any(one.passage.traits["type"] in ("decision", "task") for one in ranked):
        _put_successors_first(ranked, pool)
    return in_order(ranked)


def _lift(chosen: Sequence[Ranked], ranked: Sequence[Ranked], signal: str, floor: float = 0) -> None:
    """Raises the chosen, keeping their order, until all of them stand above the rest and the floor."""
    if not chosen:
        return
    positions = {one.passage.position for one in chosen}
    rest = max((one.total for one in ranked if one.passage.position not in positions), default=0)
    needed = max(rest, floor) + _MARGIN - min(one.total for one in chosen)
    for one in chosen:
        one.add(signal, max(needed, 0) + _MARGIN)


def _holds_exact_name(one: Ranked, question: Question) -> bool:
    # What may be a brand counts in code, or as the whole query.
    is_code = one.passage.traits["type"] == "code" or len(question.text.split()) == 1
    held = (term for term, holds in zip(question.known, one.holds, strict=True) if holds and term in question.exact)
    return any(question.exact[term] or is_code for term in held)


def _decisions_on_subject(ranked: Sequence[Ranked], question: Question) -> list[Ranked]:
    weights = [question.weights[term] for term in question.known]
    whole = sum(question.weights.values()) or 1

    def covered(one: Ranked) -> float:
        return sum(weight for weight, holds in zip(weights, one.holds, strict=True) if holds) / whole

    def about(one: Ranked) -> float:
        return 0.6 * one.cosine + 0.4 * covered(one)

    def holds_most_terms(one: Ranked) -> bool:
        # By count as well as by weight: one rare word in common doesn't make the subject the same.
        held = {term for term, holds in zip(question.known, one.holds, strict=True) if holds}
        return covered(one) >= _MOST_TERMS and len(held & question.subject) >= _MOST_TERMS * len(question.subject)

    best = max((about(one) for one in ranked if not _only_asks(one, question)), default=0)
    return [
        one
        for one in ranked
        if one.passage.traits["type"] == "decision"
        and about(one) >= _ON_SUBJECT
        and (about(one) >= _OF_THE_BEST * best or holds_most_terms(one))
    ]


def _only_asks(one: Ranked, question: Question) -> bool:
    """Whether a message is a question, with its mark or without: a "why" that adds little to the query's words."""
    passage = one.passage
    if passage.traits["type"] != "message":
        return False
    added = passage.wording - STOP_WORDS - question.weights.keys()
    is_marked = passage.traits.get("question", 0) > 0.5 or "ends_with_why" in passage.traits
    return is_marked or ("why" in passage.terms and len(added) <= _FEW_WORDS)


def _put_successors_first(ranked: Sequence[Ranked], pool: Pool) -> None:
    """A superseding decision, or a ticket's latest episode, takes the place that the earlier one earned."""
    by_position = {one.passage.position: one for one in ranked}
    by_marker: dict[str, set[int]] = {}
    for passage in pool:
        if passage.traits["type"] == "decision":
            for term in passage.terms[passage.traits["body"] :]:
                by_marker.setdefault(term, set()).add(passage.position)
    pairs = []
    for old in ranked:
        traits = old.passage.traits
        later = {position for marker in traits.get("successors", ()) for position in by_marker.get(marker, ())}
        if state := pool.tickets.get(traits.get("ticket", "")):
            later.add(state.latest.position)
        pairs += [(old, by_position[position]) for position in later & by_position.keys() - {old.passage.position}]
    # Each pass settles one more link of a chain; the bound ends a circle.
    for _ in range(min(len(pairs), 20)):
        if not (wrong := [(old, new) for old, new in pairs if new.total <= old.total]):
            break
        for old, new in wrong:
            new.add("type", max(old.total - new.total, 0))
            old.add("type", -_MARGIN / 10)
