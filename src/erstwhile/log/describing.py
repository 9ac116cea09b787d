"""The terms and traits under which a passage is indexed."""

import re
from itertools import islice

from erstwhile.model import conventions
from erstwhile.model.episodes import LogEntry
from erstwhile.model.traits import Traits
from erstwhile.text import markers
from erstwhile.text.asking import ASKS_WHY
from erstwhile.text.dates import find_dates
from erstwhile.text.flatten import leaves
from erstwhile.text.terms import STOP_WORDS, fold, index_terms

_METADATA_VALUES = 2000
_METADATA_CHARACTERS = 50_000
_SUBJECT_FIELDS = ("title", "ticket_id", "decision_id", "commit", "files_changed")
_SUBJECT_TERMS = 100
# Finding dates in every passage of a long document would hold up its write.
_DATED_CHARACTERS = 4000
_NAME_WORDS = 4

_SENTENCE_BREAK = re.compile(r"(?<=[.!?])\s+|\n")
_DURATION = re.compile(
    r"(?i)\b(?:ago|recently|the other day|(?:19|20)\d\d"
    r"|(?:\d{1,4}|a|few|two|three|four|five|six|seven|eight|nine|ten) (?:day|week|month|year)s?)\b"
)
_DURATION_CUES = ("ago", "recently", "19", "20", "day", "week", "month", "year")
_NAME = re.compile(r" (?<=[a-z] )[\"']?[A-Z][a-z]")
# A name that a verb or a possessive follows is talked about; any other may only be addressed.
_TALKED_ABOUT = re.compile(r"\b([A-Z][a-z]{1,20})(?:['’]s [a-z]| (?:is|was|has|had|will|said|[a-z]{2,15}(?:s|ed))\b)")


def field_terms(entry: LogEntry) -> list[str]:
    """The terms of an episode's metadata, tags and author."""
    fields = islice(leaves(entry.metadata), _METADATA_VALUES) if entry.metadata else ()
    values = [str(value) for _, value in fields if type(value) in (str, int)]
    names = filter(None, [entry.author, entry.event_type, *entry.tags])
    return index_terms("\n".join([*names, *values])[:_METADATA_CHARACTERS])


def author_markers(entry: LogEntry) -> list[str]:
    words = (entry.author or "").split()
    parts = [markers.by_part(word) for word in words] if 1 < len(words) <= _NAME_WORDS else []
    return [markers.by(entry.author), *parts] if entry.author else []


def link_markers(entry: LogEntry) -> list[str]:
    if entry.type != "decision":
        return [markers.based_on(source) for source in conventions.sources(entry)]
    own = map(markers.decision, conventions.decision_names(entry))
    return [*own, *map(markers.supersedes, conventions.decision_names(entry, "supersedes"))]


def successor_markers(entry: LogEntry) -> list[str]:
    """Either side may state a supersession."""
    stated_here = map(markers.decision, conventions.decision_names(entry, "superseded_by"))
    return [*stated_here, *map(markers.supersedes, conventions.decision_names(entry))]


def episode_traits(entry: LogEntry) -> Traits:
    traits = Traits(type=entry.type, day=entry.timestamp.toordinal(), body=0)
    named = [
        text
        for field in _SUBJECT_FIELDS
        if field in entry.metadata
        for text in conventions.texts(entry.metadata[field])
    ]
    if named and (subject := _content_terms("\n".join(named[:_SUBJECT_TERMS]))):
        traits["subject"] = subject[:_SUBJECT_TERMS]
    if entry.type == "decision":
        traits["retired"], traits["successors"] = conventions.is_retired(entry), successor_markers(entry)
    elif entry.type == "task":
        traits["ticket"] = conventions.ticket_group(entry)
    elif entry.type == "observation" and (confidence := conventions.confidence(entry)) is not None:
        traits["confidence"] = confidence
    return traits


def add_text_traits(traits: Traits, entry: LogEntry, text: str) -> None:
    if len(entry.content) <= _DATED_CHARACTERS:
        dates = find_dates(text, entry.timestamp)
        if dates:
            traits["days"] = [(phrase.first.toordinal(), phrase.last.toordinal()) for phrase in dates]
        if dates or _tells_duration(text):
            traits["tells_time"] = True
    if _NAME.search(text):
        traits["tells_name"] = True
    if entry.type != "message":
        return
    if "?" in text and (questions := [part for part in _SENTENCE_BREAK.split(text) if part.rstrip("! ").endswith("?")]):
        traits["question"] = round(sum(map(len, questions)) / len(text), 2)
        traits["asked"] = _content_terms(" ".join(questions))
        if text.rstrip().endswith(questions[-1]) and ASKS_WHY.search(questions[-1]):
            traits["ends_with_why"] = True
    if about := {fold(name) for name in _TALKED_ABOUT.findall(text)} - STOP_WORDS:
        traits["about"] = sorted(about)


def _tells_duration(text: str) -> bool:
    lowered = text.lower()
    return (not text.isascii() or any(map(lowered.__contains__, _DURATION_CUES))) and bool(_DURATION.search(text))


def _content_terms(text: str) -> list[str]:
    return [term for term in dict.fromkeys(index_terms(text)) if term not in STOP_WORDS]
