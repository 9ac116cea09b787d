"""Stores for the benchmarks of reading at scale, on either engine, and quick ways to fill them."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import quote

import psycopg

from benchmarks.corpus import Corpus
from erstwhile import Memory
from erstwhile.enrichment.jobs import Embedding
from erstwhile.enrichment.worker import Worker
from erstwhile.providers.embedding import EmbeddingModel
from erstwhile.store import open_store

QUIET = {"background": False, "consolidation_interval": "off"}
WORKSPACE = "default"
EPISODES_PER_USER = 100
TURNS_PER_SESSION = 20
_BATCH = 1000
# Parallel workers would need that much shared memory, which a container seldom has.
_BUILD_OPTIONS = "-cmaintenance_work_mem=512MB -cmax_parallel_maintenance_workers=0 "

Episodes = Iterable[dict[str, Any]]


def execute(address: str, statement: str) -> list[tuple[Any, ...]]:
    with psycopg.connect(address, autocommit=True) as connection:
        cursor = connection.execute(statement.encode())
        return cursor.fetchall() if cursor.description else []


class Stores:
    """SQLite files in a folder or, with a URL, PostgreSQL schemas. The folder notes which are filled."""

    def __init__(self, folder: Path, url: str | None) -> None:
        self.url = url
        self.engine = "PostgreSQL" if url else "SQLite"
        self._folder = folder
        self._schemas: set[str] = set()

    def filled(self, name: str, fill: Callable[[str], None]) -> str:
        """The address of a store, which `fill` has filled in this run or in an earlier one."""
        schema, note = f"erstwhile_benchmark_{name}", self._folder / f"{self.engine}-{name}.filled"
        address = str(self._folder / f"{name}.db")
        if self.url:
            address = f"{self.url}{'&' if '?' in self.url else '?'}options={quote(f'-csearch_path={schema},public')}"
            self._schemas.add(schema)
        if not note.exists():
            if self.url:
                execute(self.url, "CREATE EXTENSION IF NOT EXISTS vector")
                execute(self.url, f"DROP SCHEMA IF EXISTS {schema} CASCADE; CREATE SCHEMA {schema}")
            for path in self._folder.glob(f"{name}.db*") if not self.url else ():
                path.unlink()
            fill(address)
            if self.url:
                # As autovacuum would.
                tables = execute(address, "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()")
                execute(address, f"VACUUM ANALYZE {', '.join(table for (table,) in tables)}")
            note.touch()
        return address

    def drop(self) -> None:
        for schema in self._schemas if self.url else ():
            execute(self.url or "", f"DROP SCHEMA {schema} CASCADE")


def users_turns(corpus: Corpus, users: int) -> Iterator[dict[str, Any]]:
    """Each user's sessions are spread evenly among the others'."""
    for number, turn in enumerate(islice(corpus.turns(), users * EPISODES_PER_USER)):
        yield turn | {"scope": f"user-{number // TURNS_PER_SESSION % users}"}


@contextmanager
def loading(address: str, model: EmbeddingModel) -> Iterator[Callable[[Episodes], None]]:
    """Yields a function that remembers and embeds episodes. It does no other enrichment, and keeps no HNSW index."""
    with Memory(address, config=QUIET) as memory, closing(open_store(address)) as store:
        if "://" in address:
            width = len(model.queries(["width"])[0])
            store.expect_vectors(width)
            execute(address, f"DROP INDEX vectors_of_{width}")
        worker = Worker(store, [Embedding(store, model)])

        def add(episodes: Episodes) -> None:
            remaining = iter(episodes)
            while batch := list(islice(remaining, _BATCH)):
                memory.remember(batch)
                worker.catch_up(WORKSPACE, "embed", math.inf)

        yield add


def index_vectors(address: str) -> None:
    # By default an HNSW graph of 100,000 vectors doesn't fit in memory, and is built several times more slowly.
    address = address.replace("options=", f"options={quote(_BUILD_OPTIONS)}", 1) if "://" in address else address
    with closing(open_store(address)) as store:
        with store.read(WORKSPACE) as tx:
            width = tx.state.dimensions or 0
        store.expect_vectors(width)


def load(address: str, episodes: Episodes, model: EmbeddingModel) -> None:
    with loading(address, model) as add:
        add(episodes)
    index_vectors(address)
