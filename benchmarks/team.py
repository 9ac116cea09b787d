"""Repeats, changes and compatible statements of a team, as facts and as lessons, all in one workspace."""

import argparse
import json
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from erstwhile import Memory

CASES = Path(__file__).with_name("data") / "team_cases.jsonl"

Case = dict[str, Any]
Result = tuple[str, bool, Case]


def say(memory: Memory, text: str, month: int, times: int) -> list[str]:
    return [memory.remember(text, author=f"author {n}", timestamp=f"2025-{month:02}-{n + 1:02}") for n in range(times)]


def fact_results(memory: Memory, cases: list[Case]) -> Iterator[Result]:
    """A statement that is to be changed, and each compatible one, is made twice. The others are made once."""
    firsts = [say(memory, case["first"], 1, 1 + (case["group"] != "repeat")) for case in cases]
    memory.consolidate()
    seconds = [say(memory, case["second"], 6, 1 + (case["group"] == "compatible")) for case in cases]
    memory.consolidate()
    memory.flush()
    facts = [record for record in memory.export() if record["record"] == "knowledge" and record["kind"] == "fact"]
    statuses = {fact["id"]: fact["status"] for fact in facts if fact.get("status", "candidate") != "candidate"}
    supported = defaultdict(set)
    for id in statuses:
        for source in memory.get(id).sources:
            supported[source].add(id)
    for case, first, second in zip(cases, firsts, seconds, strict=True):
        old, new = supported[first[0]], supported[second[0]]
        if case["group"] == "repeat":
            yield "A reworded repeat becomes one fact", bool(old & new), case
        elif case["group"] == "change":
            hits = memory.recall(case["question"], k=5)
            yield "After a change, the current value comes first", bool(hits) and hits[0].id in {*second, *new}, case
            yield "A change is not taken for a repeat", not old & new, case
            yield "After a change, the old fact is closed", any(statuses[id] == "superseded" for id in old), case
        else:
            is_intact = not old & new and all(statuses[id] == "active" for id in old | new)
            yield "Of compatible statements, neither is closed, contested or merged", is_intact, case
            yield "Of compatible statements, both are active facts", is_intact and bool(old and new), case


def lesson_results(memory: Memory, cases: list[Case]) -> Iterator[Result]:
    ids = [[memory.learn(case[text]).memory_id for text in ("first", "second")] for case in cases]
    active = {lesson.id for lesson in memory.lessons()}
    for case, (old, new) in zip(cases, ids, strict=True):
        if case["group"] == "lesson_repeat":
            yield "A reworded lesson is merged", old == new, case
        elif case["group"] == "lesson_change":
            yield "A correction supersedes the lesson", old not in active and new in active, case
            # Without a question, the old lesson is the query, which favours it.
            found = [lesson.id for lesson in memory.retrieve(case.get("question") or case["first"]).retrieved_memory]
            yield (
                "A correction is retrieved above the lesson",
                [id for id in found if id in (old, new)][:1] == [new],
                case,
            )
        else:
            yield "Compatible lessons both stay", old != new and {old, new} <= active, case


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", choices=["tuning", "held_out"], default="tuning")
    parser.add_argument("--store", help="Default: a temporary SQLite file")
    parser.add_argument("--misses", action="store_true", help="Print each case that fails")
    arguments = parser.parse_args()
    cases = [
        case for case in map(json.loads, CASES.read_text("utf-8").splitlines()) if case["split"] == arguments.split
    ]
    results = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        for measure, is_lesson in ((fact_results, False), (lesson_results, True)):
            store, workspace = arguments.store or Path(folder, "team.db"), f"{Path(folder).name}-{measure.__name__}"
            with Memory(store, workspace, {"background": False}) as memory:
                chosen = [case for case in cases if case["group"].startswith("lesson") == is_lesson]
                for name, is_right, case in measure(memory, chosen):
                    results[name].append(is_right)
                    if arguments.misses and not is_right:
                        print(f"{name}: {case['first']} | {case['second']}")
    print("| Measure | Result | Cases |\n|---|---|---|")
    for name, outcomes in results.items():
        print(f"| {name} | {sum(outcomes) / len(outcomes):.2f} | {len(outcomes)} |")


if __name__ == "__main__":
    main()
