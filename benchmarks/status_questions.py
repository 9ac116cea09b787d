"""Questions about ticket status in varied wording, through recall, on a store with tickets and distracting records."""

import argparse
import re
import tempfile
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import cycle
from pathlib import Path
from typing import Any

from benchmarks.locomo import load
from erstwhile import Memory
from erstwhile.text.dates import find_dates

QUESTIONS = Path(__file__).with_name("data") / "status_questions.txt"
NOW = datetime(2026, 10, 15, 12, tzinfo=UTC)
STATUSES = ["blocked", "in_progress", "in_review", "todo", "done"]
RIGHT_STATUSES = {"in_progress": ["in_progress", "in_review"], "open": STATUSES[:4], "unassigned": STATUSES[:4]}
NAME = re.compile(r"(?<=\s)[A-Z][a-z]+\b")
TITLES = [
    f"{verb} the {subject}"
    for verb in ("Rewrite", "Measure", "Document")
    for subject in (
        "invoice export",
        "login form",
        "nightly backup",
        "search index",
        "price list",
        "alert rules",
        "wiki",
    )
]
DISTRACTORS = [
    "Escalation policy: when a ticket is blocked or on hold for two days, tell the team lead what is holding it up.",
    "Code review guide: every change needs one approval. Work that is waiting for review is checked each morning.",
    "Definition of done: a task is finished when it is tested, merged, shipped and closed.",
    "Backlog grooming: we go through the tickets that are not started, and pick what is next.",
    "Ownership: an unassigned ticket with no owner is up for grabs, and anyone may claim it.",
    "We limit work in progress, so that nobody is working on more than two things at a time.",
    "The weekly report lists what is still open, what is left and which items are outstanding.",
]


def tickets(questions: list[str]) -> Iterator[dict[str, Any]]:
    """A ticket of each status for everyone whom a question names, some unassigned, and one done in each period."""
    names = sorted({name for text in questions for name in NAME.findall(text) if not find_dates(f"in {name}", NOW)})
    days = {min(phrase.last, NOW.date()) for text in questions for phrase in find_dates(text, NOW)}
    rows = [(status, name, NOW.date() - timedelta(40)) for name in [*names, None] for status in STATUSES]
    rows += [("done", name, day) for day in sorted(days) for name in names]
    for number, ((status, assignee, day), title) in enumerate(zip(rows, cycle(TITLES)), 1):
        metadata = {"ticket_id": f"WRK-{number}", "status": status, "assignee": assignee}
        yield {"type": "task", "content": title, "timestamp": day.isoformat(), "metadata": metadata}


def is_right(label: str, hit: dict[str, Any]) -> bool:
    has_status = hit["type"] == "task" and hit["status"] in RIGHT_STATUSES.get(label, [label])
    return has_status and not (label == "unassigned" and hit["metadata"]["assignee"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="The folder of public data")
    parser.add_argument("--split", choices=["tuning", "held_out"], default="tuning")
    parser.add_argument("--config")
    parser.add_argument("--misses", action="store_true", help="Print each question that is answered wrongly")
    arguments = parser.parse_args()
    rows = (line.split("\t") for line in QUESTIONS.read_text("utf-8").splitlines())
    cases = [(label, text) for split, label, text in rows if split == arguments.split]
    counts: Counter[str] = Counter()
    with (
        tempfile.TemporaryDirectory() as folder,
        Memory(Path(folder, "statuses.db"), config=arguments.config or {}, clock=lambda: NOW) as memory,
    ):
        memory.remember(list(tickets([text for _, text in cases])))
        memory.remember(DISTRACTORS, type="document")
        memory.import_path(arguments.data / "imports/adrs")
        memory.remember(load(next((arguments.data / "locomo").glob("*.json")))[0].turns[:200])
        memory.flush()
        for label, text in cases:
            reply = memory.call("memory_recall", {"query": text})
            read_as = reply.get("interpretation") or {}
            if label == "none":
                is_miss = bool(read_as.get("status"))
                counts.update(others=1, misread=is_miss, filtered=is_miss and read_as["filtered"])
            else:
                is_miss = not (reply["hits"] and is_right(label, reply["hits"][0]))
                counts.update(asked=1, right=not is_miss)
            if is_miss and arguments.misses:
                print(f"{label}, read as {read_as.get('status')}: {text}")
    print(f"The first hit has the status asked for: {counts['right'] / counts['asked']:.3f} of {counts['asked']}")
    print(
        f"Other questions read as asking for a status: {counts['misread'] / counts['others']:.3f} of {counts['others']}"
    )
    print(f"Of those, with the other records filtered out: {counts['filtered']}")


if __name__ == "__main__":
    main()
