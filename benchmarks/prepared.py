"""What bypassing SQLAlchemy gains on SQLite: `python -m benchmarks.prepared LOCOMO_FILE`."""

import argparse
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median
from unittest.mock import patch

from benchmarks.corpus import Corpus
from erstwhile import Memory
from erstwhile.store.base import Transaction
from erstwhile.store.sqlite.engine import SqliteStore
from erstwhile.store.sqlite.prepared import PreparedTransaction

_ROUNDS = 5
# Without a model, so that its time doesn't hide the store's.
_CONFIG = {"embedder": {"provider": "none"}, "background": False}


def workloads(memory: Memory, corpus: Corpus) -> Iterator[tuple[str, list[Callable[[], object]]]]:
    turns = corpus.turns()
    yield "Remember 1,000 at once", [partial(memory.remember, list(islice(turns, 1000))) for _ in range(5)]
    append = partial(memory.append, swarm_id="swarm", event_type="note", emitting_agent_id="agent")
    yield "Append one", [partial(append, payload=turn["content"]) for turn in islice(turns, 300)]
    yield "Recall", [partial(memory.recall, question) for question in corpus.questions(100)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, help="LoCoMo's JSON file, from which the text is drawn")
    corpus = Corpus(parser.parse_args().path)
    seconds: defaultdict[str, defaultdict[type, list[float]]] = defaultdict(lambda: defaultdict(list))
    for transaction in [PreparedTransaction, Transaction] * _ROUNDS:
        with (
            patch.object(SqliteStore, "_transaction", transaction),
            tempfile.TemporaryDirectory() as folder,
            Memory(Path(folder, "memory.db"), config=_CONFIG) as memory,
        ):
            for name, calls in workloads(memory, corpus):
                start = time.perf_counter()
                for call in calls:
                    call()
                seconds[name][transaction].append((time.perf_counter() - start) / len(calls))
    print("| Operation | Prepared (ms) | Through SQLAlchemy (ms) | Ratio |\n|---|---|---|---|")
    for name, samples in seconds.items():
        prepared, plain = (1000 * median(samples[transaction]) for transaction in (PreparedTransaction, Transaction))
        print(f"| {name} | {prepared:.2f} | {plain:.2f} | {plain / prepared:.2f} |")


if __name__ == "__main__":
    main()
