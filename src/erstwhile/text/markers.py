"""Terms that stand for an episode's author or links. They start with `@`, which no word's term does."""

from functools import lru_cache

from erstwhile.text.hashing import digest
from erstwhile.text.terms import fold


def _marker(kind: str, value: str) -> str:
    return f"@{kind}:{digest(value)[:12]}"


@lru_cache(maxsize=1000)
def by(author: str) -> str:
    return _marker("by", fold(author).strip().removeprefix("@"))


@lru_cache(maxsize=1000)
def by_part(word: str) -> str:
    """For one word of a longer name."""
    return _marker("part", fold(word))


def decision(name: str) -> str:
    return _marker("is", name)


def supersedes(name: str) -> str:
    return _marker("over", name)


def based_on(episode_id: str) -> str:
    return _marker("on", episode_id)
