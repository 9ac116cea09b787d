"""Scoped recall on PostgreSQL among 10,000 users: `python -m benchmarks.million LOCOMO_FILE URL`.

Fifty users' messages are stored and embedded as usual, and SQL copies their rows for the other users. It works in a
schema of its own, which takes about 3 GB and is dropped unless `--folder` is given.
"""

import argparse
import random
import tempfile
import time
from contextlib import ExitStack, closing
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import mean

import numpy as np
from sqlalchemy import select

from benchmarks.bulk_stores import (
    EPISODES_PER_USER,
    QUIET,
    TURNS_PER_SESSION,
    WORKSPACE,
    Stores,
    execute,
    index_vectors,
    loading,
    users_turns,
)
from benchmarks.corpus import Corpus
from erstwhile import Memory
from erstwhile.config import EmbedderConfig
from erstwhile.providers.embedding import EmbeddingModel, embedding_model
from erstwhile.store import Store, open_store, schema
from erstwhile.store.base import WORKSPACE as WORKSPACE_PARAMETER
from erstwhile.store.columns import Vector
from erstwhile.store.postgres import term_counts
from erstwhile.types.filters import Scopes, Selection
from erstwhile.types.search import TURN_BITS

_ORIGINAL_USERS, _SHARED_EPISODES = 50, 200
_WARM_UP, _QUERIES, _COMPARED = 20, 500, 100
_K = 10
_INDEXES = """SELECT indexname, indexdef FROM pg_indexes
    WHERE schemaname = current_schema() AND tablename = '{}' AND indexname NOT LIKE '%\\_pkey'"""


def _copy_rows(address: str, copies: int) -> None:
    """The copies of each session follow one another, so a user's sessions lie far apart, as in a real log."""

    def spread(number: str) -> str:
        size = TURNS_PER_SESSION
        return f"((({number}) - 1) / {size} * {copies} + copy) * {size} + (({number}) - 1) % {size} + 1"

    position = spread("position")
    changes = {
        "episodes": {"position": position, "id": "id || '.' || copy", "scope": "scope || '.' || copy"},
        "passages": {
            "id": spread("id"),
            "position": position,
            "conversation": "conversation # copy",
            "slot": f"(({spread(f'slot >> {TURN_BITS}')}) << {TURN_BITS}) + slot % {2**TURN_BITS}",
        },
        "vectors": {"passage": spread("passage")},
        "strengths": {"position": position},
    }
    for name, changed in changes.items():
        table, indexes = schema.metadata.tables[name], execute(address, _INDEXES.format(name))
        names = [f'"{column.name}"' for column in table.c]
        values = [changed.get(column.name, f'"{column.name}"') for column in table.c]
        key = list(table.primary_key)[1].name
        # A session at a time, so that the rows are stored in order with no sort.
        statements = [
            "SET maintenance_work_mem = '1GB'",
            f"CREATE TEMPORARY TABLE original AS SELECT *, ({key} - 1) / {TURNS_PER_SESSION} AS session FROM {name}",
            "CREATE INDEX ON original (session)",
            f"TRUNCATE {name}",
            *(f"DROP INDEX {index}" for index, _ in indexes),
            f"""INSERT INTO {name} ({", ".join(names)}) SELECT {", ".join(values)} FROM
            (SELECT number, copy FROM generate_series(0, (SELECT max(session) FROM original)) AS number,
            generate_series(0, {copies - 1}) AS copy ORDER BY 1, 2) AS places,
            LATERAL (SELECT * FROM original WHERE session = number OFFSET 0) AS turns""",
            *(definition for _, definition in indexes),
        ]
        execute(address, ";".join(statements))
    totals = {
        "streams": ("event_count", "scoped_count"),
        "tallies": ("episodes",),
        "term_counts": ("frequency",),
        "workspaces": ("last_position", "passages", "passage_length"),
    }
    for name, columns in totals.items():
        execute(address, f"UPDATE {name} SET {', '.join(f'{column} = {column} * {copies}' for column in columns)}")
    execute(address, "UPDATE workspaces SET (last_passage, last_counted) = (SELECT max(id), max(id) FROM passages)")
    execute(address, "TRUNCATE jobs")


def _fill(corpus: Corpus, model: EmbeddingModel, copies: int, address: str) -> None:
    with loading(address, model) as add:
        add(users_turns(corpus, _ORIGINAL_USERS))
        with closing(open_store(address)) as store, store.write(WORKSPACE) as tx:
            term_counts.rebuild(tx)
        _copy_rows(address, copies)
        add(islice(corpus.turns(seed=2), _SHARED_EPISODES))


def _share_of_exact(store: Store, scope: str, query: Vector) -> float:
    """The vector search's share of the ten nearest, which NumPy finds among all the vectors that the scope sees."""
    episode, passage, vector = schema.episodes.c, schema.passages.c, schema.vectors.c
    visible = select(vector.passage, vector.embedding).where(
        *(table.workspace == WORKSPACE_PARAMETER for table in (episode, passage, vector)),
        (episode.scope == scope) | episode.scope.is_(None),
        passage.position == episode.position,
        vector.passage == passage.id,
    )
    with store.read(WORKSPACE) as tx:
        cosines = {id: float(embedding.astype(np.float32) @ query) for id, embedding in tx.run(visible)}
        found = store.nearest(tx, query, Selection(scopes=Scopes(scope), hides_archived=True), _K)
    return len(set(found).intersection(sorted(cosines, key=cosines.__getitem__)[-_K:])) / _K


def _measure(address: str, corpus: Corpus, model: EmbeddingModel, copies: int) -> None:
    chance, times = random.Random(1), []
    asked = [
        (question, f"user-{chance.randrange(_ORIGINAL_USERS)}.{chance.randrange(copies)}")
        for question in corpus.questions(_WARM_UP + _QUERIES)
    ]
    with Memory(address, config=QUIET) as memory:
        for question, scope in asked:
            began = time.perf_counter()
            hits = memory.recall(question, _K, scope=scope)
            times.append(1000 * (time.perf_counter() - began))
            if hits.notices or any(hit.scope not in (scope, None) for hit in hits):
                raise SystemExit(f"A recall was incomplete or left its scope: {question}")
    with closing(open_store(address)) as store:
        share = mean(_share_of_exact(store, scope, model.queries([text])[0]) for text, scope in asked[:_COMPARED])
    ((episodes, scopes),) = execute(address, "SELECT count(*), count(DISTINCT scope) FROM episodes")
    p50, p99 = np.percentile(times[_WARM_UP:], [50, 99])
    print("| Episodes | Scopes | Scoped recall p50 | p99 | Share of the exact top ten |\n|---|---|---|---|---|")
    print(f"| {episodes:,} | {scopes:,} | {p50:.0f} ms | {p99:.0f} ms | {share:.3f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, help="LoCoMo's JSON file, from which the text is drawn")
    parser.add_argument("url", help="Of a database with pgvector")
    parser.add_argument("--users", type=int, default=10_000, help=f"Each has {EPISODES_PER_USER} episodes")
    parser.add_argument("--hnsw", action="store_true", help="Build the vector index too, which takes far longer")
    parser.add_argument("--folder", help="Keep the schema for the next run, and note that here")
    arguments = parser.parse_args()
    corpus, model = Corpus(arguments.path), embedding_model(EmbedderConfig())
    assert model is not None
    copies = max(arguments.users // _ORIGINAL_USERS, 1)
    with ExitStack() as stack:
        folder = Path(arguments.folder or stack.enter_context(tempfile.TemporaryDirectory()))
        folder.mkdir(parents=True, exist_ok=True)
        stores = Stores(folder, arguments.url)
        if not arguments.folder:
            stack.callback(stores.drop)
        address = stores.filled(f"copies_{copies}", partial(_fill, corpus, model, copies))
        if arguments.hnsw:
            index_vectors(address)
        _measure(address, corpus, model, copies)


if __name__ == "__main__":
    main()
