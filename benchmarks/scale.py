"""Recall as a SQLite store grows to a million episodes. Reading the peak memory needs Linux."""

import math
import multiprocessing
import re
import sqlite3
import time
import zlib
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import cache, lru_cache
from itertools import islice
from pathlib import Path
from statistics import mean, quantiles
from unittest.mock import patch

import numpy as np
from numpy.typing import NDArray

from benchmarks import targets
from benchmarks.corpus import Corpus, kept
from erstwhile import Embedder, Memory
from erstwhile.enrichment.jobs import Embedding
from erstwhile.enrichment.worker import Worker
from erstwhile.providers.embedding import EmbeddingModel
from erstwhile.search.candidates import INITIAL_CANDIDATES
from erstwhile.store import open_store, passages
from erstwhile.store.filters import EVERYTHING
from erstwhile.store.sqlite import vectors
from erstwhile.text.terms import query_terms

SMALL, LARGE = 100_000, 1_000_000
_BATCH = 5000
_WARM_UP, _QUERIES, _QUERIES_PER_ROUND = 20, 200, 20
_K = 10
_QUIET = {"background": False}


@lru_cache(maxsize=20_000)
def _direction(text: str) -> NDArray[np.float32]:
    return np.random.default_rng(zlib.crc32(text.encode())).standard_normal(384, np.float32)


class Words:
    """The sum of a random vector for each word: texts that share words are near, as they are for a real model."""

    name, dimensions = "words", 384

    def embed(self, texts: Sequence[str]) -> list[NDArray[np.float32]]:
        return [np.sum([_direction(term) for term in query_terms(text) or [text]], axis=0) for text in texts]


class Scatter:
    """A random vector for each text: no text has near neighbours, which is the hardest case for an index."""

    name, dimensions = "scatter", 384

    def embed(self, texts: Sequence[str]) -> list[NDArray[np.float32]]:
        return [_direction.__wrapped__(text) for text in texts]


EMBEDDERS: dict[str, Embedder] = {"words": Words(), "scatter": Scatter()}


def _filled(folder: Path, corpus: Corpus, size: int, embedder: Embedder) -> Path:
    """A store of chat, with every vector. Entity extraction, which recall doesn't read, is left in the queue."""
    with kept(folder / f"{embedder.name}-{size}.db") as (path, partial):
        if partial:
            turns = corpus.turns()
            with (
                Memory(partial, config=_QUIET, embedder=embedder) as memory,
                closing(open_store(str(partial))) as store,
            ):
                worker = Worker(store, [Embedding(store, EmbeddingModel(embedder))])
                for _ in range(size // _BATCH):
                    memory.remember(list(islice(turns, _BATCH)))
                    worker.catch_up(memory.workspace, "embed", math.inf)
    return path


@cache
def _memory(path: Path, embedder: str) -> Memory:
    return Memory(path, config=_QUIET, embedder=EMBEDDERS[embedder])


def _timed(path: Path, embedder: str, questions: list[str]) -> list[float]:
    memory, times = _memory(path, embedder), []
    for question in questions:
        began = time.perf_counter()
        hits = memory.recall(question, _K)
        times.append(1000 * (time.perf_counter() - began))
        if len(hits) != _K or hits.notices:
            raise RuntimeError(f"{len(hits)} hits for {question!r}: {hits.notices}")
    return times


def _peak_megabytes() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def _agreement_of_hits(path: Path, embedder: str, questions: list[str]) -> float:
    """The share of recall's hits that stay the same when every vector is compared."""
    memory = _memory(path, embedder)
    approximate = [{hit.id for hit in memory.recall(question, _K)} for question in questions]
    with patch.object(vectors, "EXACT_UP_TO", math.inf):
        exact = [{hit.id for hit in memory.recall(question, _K)} for question in questions]
    return mean(len(found & expected) / _K for found, expected in zip(approximate, exact, strict=True))


def _agreement_of_vectors(path: Path, embedder: str, questions: list[str]) -> float:
    """The share of the ten nearest vectors, by a scan of those on disk, that the store finds."""
    queries = EmbeddingModel(EMBEDDERS[embedder]).queries(questions)
    best = np.empty((0, len(questions)), np.float32)
    with closing(sqlite3.connect(path)) as connection:
        cursor = connection.execute("SELECT embedding FROM vectors")
        while rows := cursor.fetchmany(20_000):
            block = np.frombuffer(b"".join(row[0] for row in rows), "<f2").reshape(len(rows), -1).astype(np.float32)
            best = np.partition(np.concatenate([best, block @ queries.T]), -_K, axis=0)[-_K:]
    shares = []
    with closing(open_store(str(path))) as store, store.read("default") as tx:
        for query, tenth in zip(queries, best.min(axis=0), strict=True):
            found = passages.with_vectors(tx, store.nearest(tx, query, EVERYTHING, INITIAL_CANDIDATES))
            # By cosine and not by id, because equal texts tie.
            shares.append(
                min(sum(float(vector @ query) >= tenth - 1e-6 for _, vector in found if vector is not None), _K) / _K
            )
    return mean(shares)


def compare(folder: Path, corpus: Corpus, embedder: str) -> None:
    paths = [_filled(folder, corpus, size, EMBEDDERS[embedder]) for size in (SMALL, LARGE)]
    questions = corpus.questions(_WARM_UP + _QUERIES)
    times: list[list[float]] = [[], []]
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn) as small, ProcessPoolExecutor(1, spawn) as large:
        for start in range(0, len(questions), _QUERIES_PER_ROUND):
            for samples, process, path in zip(times, (small, large), paths, strict=True):
                samples += process.submit(
                    _timed, path, embedder, questions[start : start + _QUERIES_PER_ROUND]
                ).result()
        peak = large.submit(_peak_megabytes).result()
        hits = large.submit(_agreement_of_hits, paths[1], embedder, questions[_WARM_UP:]).result()
    vectors = _agreement_of_vectors(paths[1], embedder, questions[_WARM_UP:])
    where = f"at {LARGE:,}, {embedder}"
    for name, cut, most in (("p50", 49, 5), ("p95", 94, None)):
        few, many = (quantiles(samples[_WARM_UP:], n=100)[cut] for samples in times)
        targets.row(f"Recall {name} {where}", f"{many:.1f} ms", f"{few:.1f} ms at {SMALL:,}", many / few, most=most)
    targets.row(
        f"First recall {where}",
        f"{times[1][0] / 1000:.1f} s",
        f"{times[0][0] / 1000:.1f} s at {SMALL:,}",
        times[1][0] / times[0][0],
    )
    targets.row(f"Peak memory {where}", f"{peak:,.0f} MB", "1,500 MB", peak / 1500, most=1)
    targets.row(f"Nearest ten vectors {where}", f"{vectors:.3f}", "exact search", vectors, least=0.95)
    targets.row(f"Recall's ten hits {where}", f"{hits:.3f}", "exact search", hits, least=0.95)
