"""Speed beside the peers and at scale: `python -m benchmarks.speed LOCOMO_FILE`."""

import argparse
import os
import sys
import tempfile
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from benchmarks import appends, enrichment, import_time, last_events, scale, targets
from benchmarks.corpus import Corpus
from benchmarks.peers import comparison
from benchmarks.peers.processes import PEERS, Launcher

PARTS = ("import", "append", "steady", "embed", "bulk", "recall", "start", "scale", "scatter", "events")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, help="LoCoMo's JSON file, from which the text is drawn")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS), help="For the part recall")
    parser.add_argument("--folder", help="Keep the peers and stores here for the next run. Default: a temporary folder")
    parser.add_argument("--python", default=sys.executable, help="For the peers. It must load SQLite extensions")
    parser.add_argument("--threads", type=int, default=min(os.cpu_count() or 1, 4), help="Of the model, for all")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(arguments.folder or stack.enter_context(tempfile.TemporaryDirectory())).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        corpus = Corpus(arguments.path)
        launcher = cache(lambda: Launcher(folder, arguments.python, arguments.threads))
        parts = {
            "import": lambda: import_time.compare(folder),
            "append": lambda: appends.compare(folder, corpus),
            "steady": lambda: enrichment.steady(folder, corpus),
            "embed": lambda: enrichment.bulk(folder, corpus, arguments.threads),
            "bulk": lambda: comparison.bulk(launcher(), corpus),
            "recall": lambda: comparison.recall(launcher(), corpus, arguments.peers),
            "start": lambda: comparison.cold_start(launcher(), corpus),
            "scale": lambda: scale.compare(folder, corpus, "words"),
            "scatter": lambda: scale.compare(folder, corpus, "scatter"),
            "events": lambda: last_events.compare(folder),
        }
        targets.heading()
        for name in arguments.only:
            parts[name]()


if __name__ == "__main__":
    main()
