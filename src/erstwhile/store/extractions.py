"""What was extracted from each episode, and the index of its entities."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import Literal

from pydantic import TypeAdapter
from sqlalchemy import func, select

from erstwhile.store.base import WORKSPACE, Transaction, batches
from erstwhile.store.filters import conditions
from erstwhile.store.schema import episodes, extractions, mentions
from erstwhile.text.hashing import digest_number
from erstwhile.types.episodes import Extraction
from erstwhile.types.filters import Selection

By = Literal["entity", "topic"]

_EXTRACTION = TypeAdapter(Extraction)
_SAME_EPISODE = (mentions.c.workspace == episodes.c.workspace, mentions.c.position == episodes.c.position)


def put(tx: Transaction, extracted: Mapping[int, tuple[Extraction, Mapping[str, str]]]) -> None:
    """Replaces the extractions at these positions. Each comes with a map from entity key to topic."""
    remove(tx, list(extracted))
    rows = [
        {"position": at, "found": _EXTRACTION.dump_python(extraction, mode="json", exclude_none=True)}
        for at, (extraction, _) in extracted.items()
    ]
    tx.insert(extractions, rows)
    tx.insert(
        mentions,
        [
            {"position": at, "entity": digest_number(key), "topic": digest_number(topic)}
            for at, (_, topics) in extracted.items()
            for key, topic in topics.items()
        ],
    )


def remove(tx: Transaction, positions: Sequence[int]) -> None:
    tx.delete_among(mentions.c.position, positions)
    tx.delete_among(extractions.c.position, positions)


def at(tx: Transaction, positions: Sequence[int]) -> dict[int, Extraction]:
    statement = select(extractions.c.position, extractions.c.found).where(extractions.c.workspace == WORKSPACE)
    rows = (row for batch in batches(positions) for row in tx.run(statement.where(extractions.c.position.in_(batch))))
    return {position: _EXTRACTION.validate_python(stored) for position, stored in rows}


def scopes_mentioning(tx: Transaction, key: str, selection: Selection) -> dict[str | None, int]:
    statement = select(episodes.c.scope, func.count()).where(*_SAME_EPISODE, mentions.c.entity == digest_number(key))
    return tx.pairs(statement.where(*conditions(selection)).group_by(episodes.c.scope))


def latest_mentioning(
    tx: Transaction, by: By, key: str, selection: Selection, limit: int, *, earliest: bool = False
) -> dict[int, datetime]:
    """The positions and times of the latest, or earliest, selected episodes with this entity or topic."""
    statement = select(episodes.c.position, episodes.c.timestamp).where(
        *_SAME_EPISODE, mentions.c[by] == digest_number(key)
    )
    order = [column if earliest else column.desc() for column in (episodes.c.timestamp, episodes.c.position)]
    statement = statement.where(*conditions(selection)).order_by(*order)
    return tx.pairs(statement.limit(limit))


def frequencies(tx: Transaction, topics: Collection[str]) -> dict[str, int]:
    by_number = {digest_number(topic): topic for topic in topics}
    counted = select(mentions.c.topic, func.count(mentions.c.position.distinct())).group_by(mentions.c.topic)
    rows = tx.run(counted.where(mentions.c.workspace == WORKSPACE, mentions.c.topic.in_(by_number)))
    return {by_number[number]: count for number, count in rows}
