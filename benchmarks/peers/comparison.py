"""Bulk writes, recall and a cold start, with the systems taking turns."""

import shutil
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from statistics import median

from benchmarks import targets
from benchmarks.corpus import Corpus
from benchmarks.peers.processes import Launcher, Process
from benchmarks.peers.systems import K, Turns
from erstwhile.config import EmbedderConfig
from erstwhile.providers.onnx import OnnxEmbedder

SIZE = 20_000
_BATCH = 1000
_BULK, _BULK_ROUNDS = 2000, 3
_WARM_UP, _QUERIES, _A_TURN = 20, 200, 20
_STARTS = 5
_TIMES_FASTER = {"mem0": 10, "LangGraph": 3}


def _add(process: Process, turns: Turns) -> float:
    batches = (turns[start : start + _BATCH] for start in range(0, len(turns), _BATCH))
    return sum(process.ask("add", batch)[1] for batch in batches) + process.ask("settle")[1]


def bulk(launcher: Launcher, corpus: Corpus) -> None:
    turns = corpus.turns(seed=2)
    rates: dict[str, list[float]] = {"Erstwhile": [], "mem0": []}
    for _ in range(_BULK_ROUNDS):
        first, rest = list(islice(turns, _WARM_UP)), list(islice(turns, _BULK))
        for name, own in rates.items():
            with (
                tempfile.TemporaryDirectory(dir=launcher.folder) as store,
                launcher.start(name, Path(store)) as process,
            ):
                _add(process, first)
                own.append(_BULK / _add(process, rest))
    ours, other = map(median, rates.values())
    targets.row("Bulk remember until enriched", f"{ours:,.0f}/s", f"mem0 {other:,.0f}/s", ours / other, least=4)
    model = OnnxEmbedder(EmbedderConfig(threads=launcher.threads))
    model.embed([turn["content"] for turn in first])
    began = time.perf_counter()
    model.embed([turn["content"] for turn in rest])
    most = _BULK / (time.perf_counter() - began)
    targets.row("The model alone, storing nothing", f"{most:,.0f}/s", f"mem0 {other:,.0f}/s", most / other)


def _filled(launcher: Launcher, corpus: Corpus, name: str) -> Path:
    store = launcher.folder / f"{name}-{SIZE}"
    if not (store / "filled").exists():
        shutil.rmtree(store, ignore_errors=True)
        with launcher.start(name, store) as process:
            _add(process, list(islice(corpus.turns(), SIZE)))
        (store / "filled").touch()
    return store


def _search(process: Process, query: str) -> float:
    hits, seconds = process.ask("search", query)
    if len(hits) != K:
        raise SystemExit(f"A search gave {len(hits)} hits: {query}")
    return seconds


def recall(launcher: Launcher, corpus: Corpus, peers: Sequence[str]) -> None:
    stores = {name: _filled(launcher, corpus, name) for name in ("Erstwhile", *peers)}
    questions = corpus.questions(_WARM_UP + _QUERIES)
    times: dict[str, list[float]] = {name: [] for name in stores}
    with ExitStack() as stack:
        processes = {name: stack.enter_context(launcher.start(name, store)) for name, store in stores.items()}
        for start in range(0, len(questions), _A_TURN):
            for name, process in processes.items():
                times[name] += [1000 * _search(process, query) for query in questions[start : start + _A_TURN]]
    ours, *others = (median(own[_WARM_UP:]) for own in times.values())
    work, own = f"Recall p50 at {SIZE:,}", f"{ours:.1f} ms"
    for name, other in zip(peers, others, strict=True):
        if name in _TIMES_FASTER:
            targets.row(f"{work}, times faster", own, f"{name} {other:.1f} ms", other / ours, least=_TIMES_FASTER[name])
        else:
            targets.row(f"{work}, times slower", own, f"{name} {other:.1f} ms", ours / other, most=1)


def cold_start(launcher: Launcher, corpus: Corpus) -> None:
    stores = {name: _filled(launcher, corpus, name) for name in ("Erstwhile", "mem0")}
    times: dict[str, list[float]] = {name: [] for name in stores}
    for query in corpus.questions(1 + _STARTS):
        for name, store in stores.items():
            began = time.perf_counter()
            with launcher.start(name, store) as process:
                _search(process, query)
                times[name].append(time.perf_counter() - began)
    ours, other = (median(own[1:]) for own in times.values())
    targets.row(
        "A new process's first recall, times faster", f"{ours:.2f} s", f"mem0 {other:.2f} s", other / ours, least=2
    )
