"""A quick, read-only look into a SQLite store by keyword, for a hook that has no time to import SQLAlchemy.

It knows one format, and weighs terms by their rarity alone. Everything else goes through recall.
"""

import json
import math
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

from erstwhile.errors import UnavailableError

_FORMAT = "0002"
_WAIT_SECONDS = 0.1
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_TERMS_WEIGHED, _TERMS_SEARCHED, _CANDIDATES = 200, 16, 60
# Without these imagined passages, every word of a new store would count as common.
_PRIOR_PASSAGES = 50
# A word that occurs once weighs 1. A passage must hold this share of the query's weight, or that much in all.
_SHARE_NEEDED, _ALWAYS_ENOUGH, _UNKNOWN_WORD = 0.3, 1.5, 0.5

_MATCHES = """
    SELECT r.id, {shown}, p.terms FROM search
    CROSS JOIN passages p ON p.workspace = :workspace AND p.id = search.rowid & 0xffffffffff
    CROSS JOIN {table} r ON r.workspace = p.workspace AND r.position = p.position
    WHERE search MATCH :query AND {where} ORDER BY bm25(search), search.rowid DESC LIMIT :most
"""
_KNOWLEDGE = "r.kind, r.updated_at, r.author, '{}', coalesce(r.wording, r.content)"
_STANDS = "r.status IN ('active', 'contested')"
_EPISODE = "r.type, r.timestamp, r.author, r.metadata"
_IN_PLAY = """r.replaced_by IS NULL AND r.origin != 'run' AND r.label NOT IN ('trace', 'learn')
    AND r.stream NOT IN (SELECT id FROM streams WHERE workspace = :workspace AND archived)"""


class Glimpse(NamedTuple):
    id: str
    type: str
    day: str
    author: str | None
    conversation: object
    text: str


class Glance:
    def __init__(self, connection: sqlite3.Connection, workspace: str) -> None:
        self._connection = connection
        self._workspace = workspace

    def _rows(self, statement: str, **values: object) -> list[Any]:
        return self._connection.execute(statement, {"workspace": self._workspace, **values}).fetchall()

    def best_lessons(self, most: int) -> list[Glimpse]:
        statement = f"""SELECT r.id, {_KNOWLEDGE} FROM knowledge r
            WHERE r.workspace = :workspace AND {_STANDS} AND r.kind = 'lesson'
            ORDER BY r.pinned DESC, r.helpful - r.harmful DESC, r.position DESC LIMIT :most"""
        return [_glimpse(row) for row in self._rows(statement, most=most)]

    def latest(self, most: int) -> list[Glimpse]:
        """The newest decisions, and whatever else was stored on purpose."""
        statement = f"""SELECT r.id, {_EPISODE}, substr(r.content, 1, 2000) FROM episodes r
            WHERE r.workspace = :workspace AND (r.type = 'decision' OR r.origin = 'stated' AND r.type != 'event')
            AND {_IN_PLAY} ORDER BY r.position DESC LIMIT :most"""
        return [_glimpse(row) for row in self._rows(statement, most=most)]

    def matching(self, terms: Sequence[str]) -> list[Glimpse]:
        """The knowledge and passages that hold enough of the terms, best first."""
        state = self._rows("SELECT number, passages FROM workspaces WHERE workspace = :workspace")
        if not state:
            return []
        prefix, passages = f"{state[0][0]}_", state[0][1] + _PRIOR_PASSAGES
        asked = terms[:_TERMS_WEIGHED]
        weights = {
            term: math.log(passages / count) / math.log(passages)
            for term in asked
            for (count,) in self._rows("SELECT doc FROM search_terms WHERE term = :term", term=prefix + term)
        }
        if not weights:
            return []
        needed = min(_ALWAYS_ENOUGH, _SHARE_NEEDED * sum(weights.get(term, _UNKNOWN_WORD) for term in asked))
        query = " OR ".join(f'"{prefix}{term}"' for term in sorted(weights, key=weights.__getitem__)[-_TERMS_SEARCHED:])
        passage = f"{_EPISODE}, substr(r.content, p.start + 1, p.stop - p.start)"
        scored = [
            (sum(weights[term] for term in weights.keys() & row[-1].split()), row)
            for shown, table, where in ((_KNOWLEDGE, "knowledge", _STANDS), (passage, "episodes", _IN_PLAY))
            for row in self._rows(_MATCHES.format(shown=shown, table=table, where=where), query=query, most=_CANDIDATES)
        ]
        return [_glimpse(row) for score, row in sorted(scored, key=lambda pair: -pair[0]) if score >= needed]


def _glimpse(row: Sequence[Any]) -> Glimpse:
    id, type, microseconds, author, metadata, text = row[:6]
    day = (_EPOCH + timedelta(microseconds=microseconds)).date().isoformat()
    return Glimpse(id, type, day, author, json.loads(metadata).get("conversation_id"), text)


@contextmanager
def glance(path: Path, workspace: str) -> Iterator[Glance | None]:
    """None for a store of another format."""
    try:
        # A read-only connection would leave the write-ahead log's files behind.
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=rw", _WAIT_SECONDS, uri=True)) as connection:
            connection.execute("PRAGMA query_only=ON")
            connection.execute("BEGIN")
            found = connection.execute("SELECT version_num FROM erstwhile_format").fetchone()
            yield Glance(connection, workspace) if found == (_FORMAT,) else None
    except sqlite3.Error as error:
        raise UnavailableError(f"the store at {path} can't be used: {error}") from None
