"""A fast, read-only keyword search, for hooks that have no time to import SQLAlchemy.

It supports only the current format, and weights terms by their rarity alone. Everything else uses recall.
"""

import json
import math
import re
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from datetime import UTC, datetime, timedelta
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from erstwhile.errors import UnavailableError

if TYPE_CHECKING:
    import psycopg

_FORMAT = "0005"
_CONNECT_TIMEOUT = 2
_BUSY_TIMEOUT = 0.1
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MAX_WEIGHTED_TERMS, _MAX_SEARCHED_TERMS, _MAX_CANDIDATES = 200, 16, 60
# Without this prior, every word of a new store would count as common.
_PRIOR_PASSAGES = 50
# A word that occurs once weighs 1. A passage must hold this share of the query's weight, or the sufficient weight.
_MIN_WEIGHT_SHARE, _SUFFICIENT_WEIGHT, _UNKNOWN_TERM_WEIGHT = 0.3, 1.5, 0.5

_RECORD_JOIN = "{table} r ON r.workspace = p.workspace AND r.position = p.position"
_SQLITE_MATCHES = f"""
    SELECT r.id, {{shown}}, p.terms FROM search
    CROSS JOIN passages p ON p.workspace = :workspace AND p.id = search.rowid & 0xffffffffff CROSS JOIN {_RECORD_JOIN}
    WHERE search MATCH :query AND {{where}} ORDER BY bm25(search), search.rowid DESC LIMIT :limit
"""
_POSTGRES_MATCHES = f"""
    SELECT r.id, {{shown}}, array_to_string(p.terms, ' ') FROM passages p JOIN {_RECORD_JOIN}
    WHERE p.workspace = :workspace AND p.terms && CAST(:terms AS text[]) AND {{where}}
    ORDER BY (
        SELECT sum(weight) FROM unnest(CAST(:terms AS text[]), CAST(:weights AS float8[])) AS asked(term, weight)
        WHERE term = ANY(p.terms)
    ) DESC, p.id DESC LIMIT :limit
"""
_POSTGRES_COUNTS = """
    SELECT term, (SELECT count(*) FROM passages p WHERE p.workspace = :workspace AND p.terms @> ARRAY[term])
    FROM unnest(CAST(:terms AS text[])) AS term
"""
_VERSION = "SELECT version_num FROM erstwhile_format"
_KNOWLEDGE = "r.kind, r.updated_at, r.author, '{}', coalesce(r.wording, r.content)"
# A hook has no scope, so it reads the shared records only.
_IN_EFFECT = "r.scope IS NULL AND r.status IN ('active', 'contested')"
_EPISODE = "r.type, r.timestamp, r.author, r.metadata"
_SEARCHABLE = """r.scope IS NULL AND r.replaced_by IS NULL AND r.origin != 'run'
    AND r.record_kind IS NULL
    AND r.stream NOT IN (SELECT id FROM streams WHERE workspace = :workspace AND archived)"""


class Excerpt(NamedTuple):
    id: str
    type: str
    day: str
    author: str | None
    conversation: object
    text: str
    path: str | None = None
    # The query's terms that the passage holds, with their weights.
    weights: dict[str, float] | None = None
    # The section of a decision record that says what was decided.
    outcome: str = ""


class Glance(ABC):
    def __init__(self, workspace: str) -> None:
        self._workspace = workspace

    @abstractmethod
    def _rows(self, statement: str, **values: object) -> list[Any]: ...

    @abstractmethod
    def _counts(self, number: int, terms: Sequence[str]) -> dict[str, int]:
        """How many passages hold each term that occurs."""

    @abstractmethod
    def _matches(self, number: int, weights: dict[str, float], **parts: str) -> list[Any]: ...

    def best_lessons(self, limit: int) -> list[Excerpt]:
        statement = f"""SELECT r.id, {_KNOWLEDGE} FROM knowledge r
            WHERE r.workspace = :workspace AND {_IN_EFFECT} AND r.kind = 'lesson'
            ORDER BY r.pinned DESC, r.helpful - r.harmful DESC, r.position DESC LIMIT :limit"""
        return [_excerpt(row) for row in self._rows(statement, limit=limit)]

    def latest(self, limit: int) -> list[Excerpt]:
        """The newest decisions, and whatever else was stored on purpose."""
        statement = f"""SELECT r.id, {_EPISODE}, substr(r.content, 1, 2000) FROM episodes r
            WHERE r.workspace = :workspace AND (r.type = 'decision' OR r.origin = 'stated' AND r.type != 'event')
            AND {_SEARCHABLE} ORDER BY r.position DESC LIMIT :limit"""
        return [_excerpt(row) for row in self._rows(statement, limit=limit)]

    def opening(self, id: str, characters: int) -> str:
        statement = "SELECT substr(content, 1, :limit) FROM episodes WHERE workspace = :workspace AND id = :id"
        return str(self._rows(statement, id=id, limit=characters)[0][0])

    def matching(self, terms: Sequence[str]) -> list[Excerpt]:
        """The knowledge and passages that hold enough of the terms, best first."""
        state = self._rows("SELECT number, passages FROM workspaces WHERE workspace = :workspace")
        if not state:
            return []
        number, passages, query_terms = state[0][0], state[0][1] + _PRIOR_PASSAGES, terms[:_MAX_WEIGHTED_TERMS]
        counts = self._counts(number, query_terms)
        weights = {term: math.log(passages / count) / math.log(passages) for term, count in counts.items()}
        if not weights:
            return []
        query_weight = sum(weights.get(term, _UNKNOWN_TERM_WEIGHT) for term in query_terms)
        needed = min(_SUFFICIENT_WEIGHT, _MIN_WEIGHT_SHARE * query_weight)
        rarest = dict(sorted(weights.items(), key=lambda pair: pair[1])[-_MAX_SEARCHED_TERMS:])
        passage = f"{_EPISODE}, substr(r.content, p.start + 1, p.stop - p.start)"
        scored = [
            ({term: weights[term] for term in weights.keys() & row[-1].split()}, row)
            for shown, table, where in ((_KNOWLEDGE, "knowledge", _IN_EFFECT), (passage, "episodes", _SEARCHABLE))
            for row in self._matches(number, rarest, shown=shown, table=table, where=where)
        ]
        scored.sort(key=lambda pair: -math.fsum(pair[0].values()))
        return [_excerpt(row)._replace(weights=matched) for matched, row in scored if sum(matched.values()) >= needed]


class _SqliteGlance(Glance):
    def __init__(self, connection: sqlite3.Connection, workspace: str) -> None:
        super().__init__(workspace)
        self._connection = connection

    def _rows(self, statement: str, **values: object) -> list[Any]:
        return self._connection.execute(statement, {"workspace": self._workspace, **values}).fetchall()

    def _counts(self, number: int, terms: Sequence[str]) -> dict[str, int]:
        statement = "SELECT doc FROM search_terms WHERE term = :term"
        return {term: count for term in terms for (count,) in self._rows(statement, term=f"{number}_{term}")}

    def _matches(self, number: int, weights: dict[str, float], **parts: str) -> list[Any]:
        query = " OR ".join(f'"{number}_{term}"' for term in weights)
        return self._rows(_SQLITE_MATCHES.format(**parts), query=query, limit=_MAX_CANDIDATES)


class _PostgresGlance(Glance):
    def __init__(self, connection: "psycopg.Connection[Any]", workspace: str) -> None:
        super().__init__(workspace)
        self._connection = connection

    def _rows(self, statement: str, **values: object) -> list[Any]:
        named = re.sub(r":(\w+)", r"%(\1)s", statement)
        return self._connection.execute(named, {"workspace": self._workspace, **values}).fetchall()

    def _counts(self, number: int, terms: Sequence[str]) -> dict[str, int]:
        return {term: count for term, count in self._rows(_POSTGRES_COUNTS, terms=list(terms)) if count}

    def _matches(self, number: int, weights: dict[str, float], **parts: str) -> list[Any]:
        parameters = {"terms": list(weights), "weights": list(weights.values())}
        return self._rows(_POSTGRES_MATCHES.format(**parts), limit=_MAX_CANDIDATES, **parameters)


def _excerpt(row: Sequence[Any]) -> Excerpt:
    id, type, microseconds, author, metadata, text = row[:6]
    day = (_EPOCH + timedelta(microseconds=microseconds)).date().isoformat()
    fields = json.loads(metadata)
    path = fields["path"] if isinstance(fields.get("path"), str) else None
    return Excerpt(id, type, day, author, fields.get("conversation_id"), text, path)


def glance(address: str, workspace: str) -> AbstractContextManager[Glance | None]:
    """Yields None for a store of another format. The driver is imported now, and the store is opened by `with`."""
    if "://" not in address:
        return _open_sqlite(Path(address).expanduser(), workspace)
    import_module("psycopg")
    return _open_postgres(f"postgresql://{address.partition('://')[2]}", workspace)


@contextmanager
def _open_postgres(url: str, workspace: str) -> Iterator[Glance | None]:
    import psycopg

    try:
        with psycopg.connect(url, connect_timeout=_CONNECT_TIMEOUT, client_encoding="UTF8") as connection:
            connection.read_only = True
            connection.execute("SET LOCAL jit = off; SET LOCAL statement_timeout = '5s'")
            version = connection.execute(_VERSION).fetchone()
            yield _PostgresGlance(connection, workspace) if version == (_FORMAT,) else None
    except psycopg.Error as error:
        # The driver's own message may repeat the password.
        raise UnavailableError(f"the PostgreSQL store can't be used ({type(error).__name__})") from None


@contextmanager
def _open_sqlite(path: Path, workspace: str) -> Iterator[Glance | None]:
    try:
        # A read-only connection would leave the write-ahead log's files behind.
        with closing(
            sqlite3.connect(f"{path.resolve().as_uri()}?mode=rw", timeout=_BUSY_TIMEOUT, uri=True)
        ) as connection:
            connection.execute("PRAGMA query_only=ON")
            connection.execute("BEGIN")
            version = connection.execute(_VERSION).fetchone()
            yield _SqliteGlance(connection, workspace) if version == (_FORMAT,) else None
    except sqlite3.Error as error:
        raise UnavailableError(f"the store at {path} can't be used: {error}") from None
