"""What was extracted from each episode, and the index of its entities."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from functools import cache
from typing import Literal, NamedTuple

from pydantic import TypeAdapter
from sqlalchemy import ColumnElement, func, select

from erstwhile.store.base import WORKSPACE, Transaction, batches, numbers_table
from erstwhile.store.filters import conditions
from erstwhile.store.schema import episodes, extractions, mentions, person_names
from erstwhile.types.base import JsonObject
from erstwhile.types.episodes import Extraction
from erstwhile.types.filters import Selection

By = Literal["entity", "topic"]

_SAME_EPISODE = (mentions.c.workspace == episodes.c.workspace, mentions.c.position == episodes.c.position)


@cache
def _adapter() -> TypeAdapter[Extraction]:
    return TypeAdapter(Extraction)


class IndexRows(NamedTuple):
    """What indexes one episode's entities."""

    # The entity and topic of each row of `mentions`.
    mentions: set[tuple[int, int]]
    # The word, scope and spelling of each row of `person_names`.
    names: set[tuple[int, int, str]]


def put(tx: Transaction, extracted: Mapping[int, tuple[Extraction, IndexRows]]) -> None:
    """Replaces the extractions at these positions."""
    remove(tx, list(extracted))
    found, mention_rows, name_rows = [], [], []
    for at, (extraction, rows) in extracted.items():
        found.append({"position": at, "found": _adapter().dump_python(extraction, mode="json", exclude_none=True)})
        mention_rows += [{"position": at, "entity": entity, "topic": topic} for entity, topic in rows.mentions]
        name_rows += [
            {"position": at, "word": word, "scope_hash": scope, "spelling": name} for word, scope, name in rows.names
        ]
    tx.insert(extractions, found)
    tx.insert(mentions, mention_rows)
    tx.insert(person_names, name_rows)


def remove(tx: Transaction, positions: Sequence[int]) -> None:
    for table in (person_names, mentions, extractions):
        tx.delete_among(table.c.position, positions)


def at(tx: Transaction, positions: Sequence[int]) -> dict[int, Extraction]:
    statement = select(extractions.c.position, extractions.c.found).where(extractions.c.workspace == WORKSPACE)
    rows = (row for batch in batches(positions) for row in tx.run(statement.where(extractions.c.position.in_(batch))))
    return {position: _adapter().validate_python(stored) for position, stored in rows}


def _mentioning(by: By, numbers: Collection[int], selection: Selection) -> list[ColumnElement[bool]]:
    return [*_SAME_EPISODE, mentions.c[by].in_(numbers), *conditions(selection)]


def mentioned(tx: Transaction, entities: Collection[int], selection: Selection) -> set[int]:
    """Those of these entities that a selected episode mentions."""
    found: set[int] = set()
    for batch in batches([(entity,) for entity in entities]):
        wanted = numbers_table(batch, "entity").c.entity
        any_episode = select(mentions.c.position).where(*_SAME_EPISODE, mentions.c.entity == wanted)
        # A scalar subquery, because PostgreSQL may turn EXISTS into a join that reads every mention.
        first = any_episode.where(*conditions(selection)).order_by(mentions.c.position).limit(1).scalar_subquery()
        found.update(tx.scalars(select(wanted).where(first.is_not(None))))
    return found


def scopes_mentioning(tx: Transaction, entities: Collection[int], selection: Selection) -> set[str | None]:
    return set(tx.scalars(select(episodes.c.scope).distinct().where(*_mentioning("entity", entities, selection))))


def count_mentioning(tx: Transaction, entities: Collection[int], selection: Selection) -> tuple[int, int]:
    """How many selected episodes mention any of these entities, and how many of their mentions have a scope."""
    counts = select(func.count(episodes.c.position.distinct()), func.count(episodes.c.scope))
    total, scoped = tx.run(counts.where(*_mentioning("entity", entities, selection))).one()
    return total, scoped


def latest_mentioning(
    tx: Transaction, by: By, numbers: Collection[int], selection: Selection, limit: int, *, earliest: bool = False
) -> dict[int, datetime]:
    """The positions and times of the latest, or earliest, selected episodes with any of these entities or topics."""
    statement = select(episodes.c.position, episodes.c.timestamp).distinct().where(*_mentioning(by, numbers, selection))
    order = [column if earliest else column.desc() for column in (episodes.c.timestamp, episodes.c.position)]
    return tx.pairs(statement.order_by(*order).limit(limit))


def metadata_of_mentioning(
    tx: Transaction, entities: Collection[int], selection: Selection, limit: int
) -> dict[int, JsonObject]:
    """The metadata of the last selected episodes in the log that mention any of these entities, by position."""
    statement = select(episodes.c.position, episodes.c.metadata).where(*_mentioning("entity", entities, selection))
    return tx.pairs(statement.order_by(episodes.c.position.desc()).limit(limit))


def last_stored(tx: Transaction, entity: int, selection: Selection, limit: int) -> list[int]:
    """The last selected episodes in the log that mention an entity. Unlike the latest in time, they need no sort."""
    statement = select(mentions.c.position).where(*_mentioning("entity", [entity], selection))
    return tx.scalars(statement.order_by(mentions.c.position.desc()).limit(limit))


def frequency(tx: Transaction, by: By, numbers: Collection[int]) -> int:
    """How many of the workspace's episodes have any of these entities or topics."""
    counted = select(func.count(mentions.c.position.distinct()))
    count: int = tx.run(counted.where(mentions.c.workspace == WORKSPACE, mentions.c[by].in_(numbers))).scalar_one()
    return count
