"""Recall as a SQLite store grows to a million episodes. Reading the peak memory needs Linux."""

import math
import multiprocessing
import os
import re
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import cache
from itertools import islice
from pathlib import Path
from statistics import mean, median, quantiles
from unittest.mock import patch

import numpy as np

from benchmarks import targets
from benchmarks.cheap_embedders import EMBEDDERS
from benchmarks.corpus import Corpus, kept
from erstwhile import Embedder, Memory
from erstwhile.enrichment.jobs import Embedding
from erstwhile.enrichment.worker import Worker
from erstwhile.providers.embedding import EmbeddingModel
from erstwhile.search.candidates import INITIAL_CANDIDATES
from erstwhile.store import open_store, passages
from erstwhile.store.filters import EVERYTHING
from erstwhile.store.sqlite import vectors

FIRST, SMALL, LARGE = 20_000, 100_000, 1_000_000
_BATCH = 5000
_WARM_UP, _QUERIES, _QUERIES_PER_ROUND = 20, 200, 20
_STARTS = 21
_K = 10
_MAX_MEGABYTES = 1000
_QUIET = {"background": False}
_FIRST_RECALL = f"""
import sys, time
from benchmarks.cheap_embedders import EMBEDDERS
from erstwhile import Memory
memory = Memory(sys.argv[1], config={_QUIET}, embedder=EMBEDDERS[sys.argv[2]])
began = time.perf_counter()
hits = memory.recall(sys.argv[3], {_K})
assert len(hits) == {_K} and not hits.notices
print(time.perf_counter() - began, flush=True)
"""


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


def _first_recall(path: Path, embedder: str, question: str) -> tuple[float, float]:
    """The seconds from starting a process to its first hits, and those of the recall alone."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    command = [sys.executable, "-c", _FIRST_RECALL, str(path), embedder, question]
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=Path(__file__).parents[1], env=environment) as child:
        assert child.stdout
        alone = float(child.stdout.readline())
        return time.perf_counter() - began, alone


def _compare_first_recalls(folder: Path, corpus: Corpus, embedder: str) -> None:
    paths = [_filled(folder, corpus, size, EMBEDDERS[embedder]) for size in (FIRST, LARGE)]
    # The first round caches the bytecode.
    rounds = [[_first_recall(path, embedder, text) for path in paths] for text in corpus.questions(1 + _STARTS)][1:]
    for name, part, pick, most in (
        ("Process start to first recall, median", 0, median, 2),
        ("Process start to first recall, slowest", 0, max, None),
        ("The first recall alone, median", 1, median, None),
    ):
        few, many = (pick([times[part] for times in samples]) for samples in zip(*rounds, strict=True))
        work = f"{name}, at {LARGE:,}, {embedder}"
        targets.row(work, f"{many:.2f} s", f"{few:.2f} s at {FIRST:,}", many / few, most=most)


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
    _compare_first_recalls(folder, corpus, embedder)
    targets.row(f"Peak memory {where}", f"{peak:,.0f} MB", f"{_MAX_MEGABYTES:,} MB", peak / _MAX_MEGABYTES, most=1)
    targets.row(f"Nearest ten vectors {where}", f"{vectors:.3f}", "exact search", vectors, least=0.95)
    targets.row(f"Recall's ten hits {where}", f"{hits:.3f}", "exact search", hits, least=0.95)
