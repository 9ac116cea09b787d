"""Writing together with enrichment: steady appends, and remembering in bulk."""

import sqlite3
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks import appends, targets
from benchmarks.corpus import Corpus
from erstwhile import Memory
from erstwhile.config import EmbedderConfig
from erstwhile.enrichment.worker import MAX_BURST_SECONDS
from erstwhile.providers.onnx import OnnxEmbedder

_ROUNDS = 3
_STEADY_SECONDS = 10
_WARM_UP, _BULK, _BATCH = 20, 2000, 1000
_POLL_SECONDS = 0.05

Turns = list[dict[str, Any]]


def _enriched(connection: sqlite3.Connection) -> tuple[int, int]:
    """The numbers of passages that are embedded, and of episodes whose entities are extracted."""
    counts = "SELECT (SELECT count(*) FROM vectors), (SELECT count(*) FROM extractions)"
    embedded, extracted = connection.execute(counts).fetchone()
    return embedded, extracted


def _steady_rates(folder: Path, source: Iterator[appends.Event], size: int, *, background: bool) -> list[float]:
    """The events that are appended, embedded and extracted per second, once a burst no longer delays enrichment."""
    with (
        tempfile.TemporaryDirectory(dir=folder) as scratch,
        appends.through_memory(path := Path(scratch, "log.db"), background=background) as write,
        closing(sqlite3.connect(path)) as connection,
    ):

        def write_for(seconds: float) -> list[float]:
            began, before, written = time.perf_counter(), _enriched(connection), 0
            while (elapsed := time.perf_counter() - began) < seconds:
                write(list(islice(source, size)))
                written += size
            progress = [new - old for new, old in zip(_enriched(connection), before, strict=True)]
            return [number / elapsed for number in (written, *progress)]

        write_for(MAX_BURST_SECONDS + 1)
        return write_for(_STEADY_SECONDS)


def steady(folder: Path, corpus: Corpus) -> None:
    # Made in advance, because a pause to make a batch would end the burst.
    source = cycle(list(islice(appends.events(corpus), 100_000)))
    for work, size, least in (("singly", 1, 0.6), ("in batches", _BATCH, None)):
        rounds = [
            _steady_rates(folder, source, size, background=True) + _steady_rates(folder, source, size, background=False)
            for _ in range(_ROUNDS)
        ]
        ours, embedded, extracted, alone, *_ = map(median, zip(*rounds, strict=True))
        targets.row(
            f"Append {work}, during enrichment",
            f"{ours:,.0f}/s, with {embedded:,.0f}/s embedded and {extracted:,.0f}/s extracted",
            f"without enrichment {alone:,.0f}/s",
            ours / alone,
            least=least,
        )


def _time_when_embedded(path: Path) -> float:
    with closing(sqlite3.connect(path)) as connection:
        waiting = "SELECT 1 FROM jobs WHERE workspace = 'default' AND kind = 'embed' AND attempts = 0 LIMIT 1"
        while connection.execute(waiting).fetchone():
            time.sleep(_POLL_SECONDS)
    return time.perf_counter()


def _bulk_seconds(folder: Path, first: Turns, rest: Turns, threads: int, *, background: bool) -> list[float]:
    """The time until everything is embedded, and until `flush` returns."""
    config = {"background": background, "embedder": {"threads": threads}}
    with (
        ThreadPoolExecutor(1) as watcher,
        tempfile.TemporaryDirectory(dir=folder) as scratch,
        Memory(path := Path(scratch, "memory.db"), "default", config) as memory,
    ):
        memory.remember(first)
        memory.flush()
        began = time.perf_counter()
        for start in range(0, len(rest), _BATCH):
            memory.remember(rest[start : start + _BATCH])
        embedded = watcher.submit(_time_when_embedded, path)
        if (left := memory.flush()).pending:
            raise SystemExit(f"Not everything was enriched: {left}")
        flushed = time.perf_counter()
        return [min(embedded.result(), flushed) - began, flushed - began]


def bulk(folder: Path, corpus: Corpus, threads: int) -> None:
    turns, model = corpus.turns(seed=2), OnnxEmbedder(EmbedderConfig(threads=threads))
    rounds = []
    for _ in range(_ROUNDS):
        first, rest = list(islice(turns, _WARM_UP)), list(islice(turns, _BULK))
        model.embed([turn["content"] for turn in first])
        began = time.perf_counter()
        model.embed([turn["content"] for turn in rest])
        rounds.append(
            [
                time.perf_counter() - began,
                *_bulk_seconds(folder, first, rest, threads, background=True),
                *_bulk_seconds(folder, first, rest, threads, background=False),
            ]
        )
    alone, embedded, enriched, _, in_foreground = (_BULK / median(seconds) for seconds in zip(*rounds, strict=True))
    other = f"the model alone {alone:,.0f}/s"
    targets.row("Bulk remember until embedded", f"{embedded:,.0f}/s", other, embedded / alone)
    targets.row("Bulk remember until enriched", f"{enriched:,.0f}/s", other, enriched / alone, least=0.9)
    targets.row("The same without background threads", f"{in_foreground:,.0f}/s", other, in_foreground / alone)
