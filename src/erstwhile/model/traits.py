"""What ranking knows of a passage besides its terms and its vector. It is worked out once, at the write."""

from typing import NotRequired, TypedDict

# A slot is a sitting's number, then this many bits for the turn within it.
TURN_BITS = 20


class Traits(TypedDict):
    type: str
    # The day on which it happened, as an ordinal.
    day: int
    # How many of the passage's terms are from its text; the rest are from the episode's fields.
    body: int
    # The terms of its title, ids and files.
    subject: NotRequired[list[str]]
    # The spans of days that the text points to, and whether it tells a time or a name at all.
    days: NotRequired[list[tuple[int, int]]]
    tells_time: NotRequired[bool]
    tells_name: NotRequired[bool]
    # The share of its characters that are in questions, and their terms.
    question: NotRequired[float]
    asked: NotRequired[list[str]]
    ends_with_why: NotRequired[bool]
    # A turn: its Unix time, whether it follows another author, its share of new terms, and whom it talks about.
    at: NotRequired[int]
    reply: NotRequired[bool]
    fresh: NotRequired[float]
    about: NotRequired[list[str]]
    confidence: NotRequired[float]
    # A decision: whether it no longer stands, and the markers of the decisions that would supersede it.
    retired: NotRequired[bool]
    successors: NotRequired[list[str]]
    # A task: its ticket, as the store groups them.
    ticket: NotRequired[str]
