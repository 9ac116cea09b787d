"""Whether a question asks for tickets with some status, and which. `benchmarks.train_questions` fits the weights."""

from dataclasses import dataclass
from functools import cache, lru_cache

from erstwhile.extraction.classifier import Features, probability, word_features
from erstwhile.extraction.lexicon import sections
from erstwhile.search.questions.wording import Wording, phrase_spans
from erstwhile.text.terms import index_terms

STATUSES = ("blocked", "in_progress", "in_review", "todo", "done", "open", "unassigned")
# In order of preference, for a tracker's status that names several.
_STORED_STATUSES = ("cancelled", "blocked", "in_review", "done", "in_progress", "todo")
_MIN_PROBABILITY = 0.5
# What a negation makes of each kind of word.
_NEGATED = {"done": "open", "start": "todo", "owner": "unassigned"}
_MAX_COUNTED = 3


@dataclass(frozen=True)
class AskedStatus:
    name: str
    # The question's wording, in which the words that name a status have a role.
    wording: Wording
    # Whether a listed phrase names this status, so that the classifier is not the only evidence.
    is_named: bool


@lru_cache(maxsize=10_000)
def _stems(text: str) -> str:
    return " ".join(index_terms(text.replace("-", " ").replace("_", " ")))


@cache
def _phrases() -> dict[str, frozenset[str]]:
    return {
        _stems(entry): frozenset([role]) for role, entries in sections("ticket_statuses").items() for entry in entries
    }


def marked(wording: Wording) -> Wording:
    """Gives the listed phrases their roles, such as `blocked`."""
    keys = ["" if "date" in word.roles else _stems(word.key) for word in wording.words]
    for start, stop, roles in phrase_spans(keys, _phrases()):
        wording = wording.with_role(range(start, stop), min(roles)) if roles else wording
    return wording


def named(wording: Wording) -> set[str]:
    """The statuses that the phrases of a marked wording name."""
    found = {status for status in STATUSES if wording.has(status)}
    if wording.has("negation"):
        return found - _NEGATED.keys() | {status for role, status in _NEGATED.items() if wording.has(role)}
    return found | ({"in_progress"} if wording.has("start") else set())


def features(wording: Wording) -> Features:
    """The words of a marked wording, and the same with each word replaced by its role."""
    words = ["<date>" if "date" in word.roles else _stems(word.key) for word in wording.words]
    kinds = {*_roles(), "ticket", "date"}
    roles = [
        next((f"<{role}>" for role in sorted(word.roles & kinds)), word.key if word.roles else "<topic>")
        for word in wording.words
    ]
    shape = [role for index, role in enumerate(roles) if not index or role != roles[index - 1]]
    statuses, unexplained = named(wording), min(len(wording.unexplained), _MAX_COUNTED)
    summary = [
        f"#opens {words[0]}",
        f"#unexplained {unexplained} {bool(statuses)}",
        f"#ticket {wording.has('ticket')} {bool(statuses)}",
        *(f"#names {status}" for status in statuses),
    ]
    return word_features(words) | word_features(shape) | dict.fromkeys(summary, 1.0)


@cache
def _roles() -> frozenset[str]:
    return frozenset().union(*_phrases().values())


def for_status(status: str, question_features: Features) -> Features:
    """One model scores every status, with a separate weight for each pair of a status and a feature."""
    paired = {f"{status}: {name}": value for name, value in question_features.items()}
    return paired | {status: 1.0} | ({"#named": 1.0} if f"#names {status}" in question_features else {})


def asked_status(wording: Wording) -> AskedStatus | None:
    wording = marked(wording)
    # The classifier has no class for this status, and would choose another.
    if wording.has("cancelled"):
        is_plain = not (wording.unexplained or named(wording) or wording.has("negation"))
        return AskedStatus("cancelled", wording, True) if is_plain else None
    question_features = features(wording)
    if probability("asks_status", question_features) < _MIN_PROBABILITY:
        return None
    name = max(STATUSES, key=lambda status: probability("which_status", for_status(status, question_features)))
    # "What isn't blocked?" asks for no one status.
    negated = (index for index, word in enumerate(wording.words) if "negation" in word.roles)
    if any(name in wording.at(index + 1).roles | wording.at(index + 2).roles for index in negated):
        return None
    return AskedStatus(name, wording, name in named(wording))


def status_of_people(wording: Wording) -> AskedStatus | None:
    """The one status in a question such as "is Ann blocked?", whose names the classifier took for a topic."""
    names = named(wording)
    is_plain = wording.at(0).key in ("is", "are") and not (wording.unexplained or wording.has("negation", "uncertain"))
    return AskedStatus(names.pop(), wording, True) if is_plain and wording.has("person") and len(names) == 1 else None


def of_stored(status: str | None) -> str:
    """The usual status that a tracker's own, such as `waiting_for_customer`, stands for. Any other is `open`."""
    if status in STATUSES or status == "cancelled":
        return status
    roles = {role for *_, found in phrase_spans(_stems(status or "").split(), _phrases()) for role in found}
    if "negation" in roles:
        return "open"
    usual = next((name for name in _STORED_STATUSES if name in roles), None)
    return usual or ("blocked" if "wait" in (status or "").split("_")[0] else "open")
