"""Senses. A sense is a name in one meaning, such as Ruby the person or Ruby the language, as a number."""

from functools import lru_cache
from typing import Literal, get_args

from erstwhile.extraction.lexicon import entity_key, topic
from erstwhile.text.hashing import digest_number
from erstwhile.types.episodes import Mention

# Finer kinds are not told apart, because extractors often disagree on them. "other" is an unknown kind.
# The order is stored. Stores of formats 1 to 4 indexed every name as "other".
Category = Literal["other", "person", "place", "thing"]
CATEGORIES: tuple[Category, ...] = get_args(Category)

# The low bits are the hash of the name's key, and the two above them the category.
Sense = int
_NAME_BITS = 60
SENSE_LIMIT = len(CATEGORIES) << _NAME_BITS


def category_of_kind(kind: str) -> Category:
    return next((category for category in CATEGORIES if category == kind), "thing")


def category_of(sense: Sense) -> Category:
    return CATEGORIES[sense >> _NAME_BITS]


def in_category(sense: Sense, category: Category) -> Sense:
    """The same name in another category."""
    return CATEGORIES.index(category) << _NAME_BITS | sense % (1 << _NAME_BITS)


def homonyms(sense: Sense) -> list[Sense]:
    """The same name in every category."""
    return [in_category(sense, category) for category in CATEGORIES]


@lru_cache(maxsize=4096)
def sense_of(name: str, kind: str = "other") -> Sense:
    return in_category(digest_number(entity_key(name)), category_of_kind(kind))


def by_sense(mentions: list[Mention]) -> dict[Sense, Mention]:
    # "Tomorrow" is a different day each time, so it links no episodes.
    return {sense_of(mention.name, mention.kind): mention for mention in mentions if mention.kind != "temporal"}


def topic_number(sense: Sense, mention: Mention) -> int:
    """A person or a place is a topic of its own, so that it shares none with a thing of the same name."""
    return sense if category_of(sense) in ("person", "place") else digest_number(topic(mention))
