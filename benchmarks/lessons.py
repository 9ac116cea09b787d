"""Whether a lesson foretells a failed call on tau2-bench runs: `python -m benchmarks.lessons PATH`."""

import argparse
from collections import Counter, defaultdict
from pathlib import Path
from statistics import mean
from typing import Any

from benchmarks.tau2 import Clock, Run, error_words, folds, has_failed, learned, load
from erstwhile import Lesson

K = 3
ALGORITHMS = ("ACE", "ReasoningBank", "ReMe")


def failures(runs: list[Run]) -> list[tuple[Run, int]]:
    return [(run, index) for run in runs for index, call in enumerate(run.calls) if has_failed(call)]


def kind(call: dict[str, Any]) -> tuple[str, str]:
    return call["tool"], error_words(call["result"])


def agrees(fix: str, run: Run, index: int) -> bool | None:
    """Whether a fix names what this run then changed, or the tool that it turned to. None if it never recovered."""
    failed, later = run.calls[index], [call for call in run.calls[index + 1 :] if not has_failed(call)]
    retry = next((call for call in later if call["tool"] == failed["tool"]), None)
    if retry is None:
        return any(f"use {call['tool']} instead" in fix for call in later[:3]) if run.outcome == "success" else None
    changed = [name for name in retry["args"] | failed["args"] if retry["args"].get(name) != failed["args"].get(name)]
    named = fix.partition(" (as in")[0].partition("with a different ")[2].split(", ")
    return any(name in named for name in changed) if changed else "unchanged" in fix


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, help="The runs, one JSON object a line")
    parser.add_argument("--store", help="Default: a temporary SQLite file")
    arguments = parser.parse_args()
    found: defaultdict[str, list[tuple[Lesson | None, Run, int]]] = defaultdict(list)
    frequent, possible = [], []
    for known, asked in folds(load(arguments.path)):
        counts = Counter(kind(run.calls[index]) for run, index in failures(known))
        for run, index in failures(asked):
            error = kind(run.calls[index])
            frequent.append(error in [other for other, _ in counts.most_common() if other[0] == error[0]][:K])
            possible.append(error in counts)
        for algorithm in ALGORITHMS:
            settings = {"retrieval_algo": algorithm, "summary_algo": algorithm, "data_file": False}
            with learned(known, arguments.store, Clock(), {"task_memory": settings}) as memory:
                for run, index in failures(asked):
                    call = run.calls[index]
                    lessons = memory.retrieve(f"{run.goal} {call['tool']}", K).retrieved_memory
                    same = (
                        lesson for lesson in lessons if (lesson.tool, error_words(lesson.error or "")) == kind(call)
                    )
                    found[algorithm].append((next(same, None), run, index))
    print(f"| Method | The same error in the top {K} | This run's own fix |\n|---|---|---|")
    for algorithm, cases in found.items():
        fixes = [(lesson.fix, run, index) for lesson, run, index in cases if lesson and lesson.fix]
        judged = [verdict for fix in fixes if (verdict := agrees(*fix)) is not None]
        print(f"| {algorithm}, with a fix | {len(fixes) / len(cases):.3f} | {mean(judged):.2f} of {len(judged)} |")
    print(f"| The tool's most frequent errors, with or without a fix | {mean(frequent):.3f} | |")
    print(f"| Any error that the other folds hold | {mean(possible):.3f} | |\n\n{len(possible)} failed calls")


if __name__ == "__main__":
    main()
