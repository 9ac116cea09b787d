"""Next-tool accuracy and foretold errors on tau2-bench runs: `python -m benchmarks.tau2 PATH`."""

import argparse
import json
import random
import re
import secrets
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import mean
from typing import Any

from erstwhile import Memory


@dataclass(frozen=True)
class Run:
    domain: str
    fold: int
    goal: str
    outcome: Any
    messages: list[dict[str, Any]]
    calls: list[dict[str, Any]]


def load(path: Path) -> list[Run]:
    rows = map(json.loads, path.read_text("utf-8").splitlines())
    return [
        Run(row["domain"], row["fold"], row["goal"], row["outcome"], row["messages"], _calls(row["messages"]))
        for row in rows
    ]


def _calls(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    calls: list[dict[str, Any]] = []
    waiting: defaultdict[str, list[dict[str, Any]]] = defaultdict(list)
    for message in messages:
        for call in message.get("tool_calls") or []:
            calls.append({"tool": call["function"]["name"], "args": json.loads(call["function"]["arguments"])})
            waiting[call["id"]].append(calls[-1])
        if message["role"] == "tool" and waiting[message["tool_call_id"]]:
            waiting[message["tool_call_id"]].pop(0)["result"] = message["content"]
    return calls


def has_failed(call: dict[str, Any]) -> bool:
    return str(call.get("result")).startswith("Error")


def error_words(message: str) -> str:
    """The benchmark's own idea of an error's kind: the words of its message that hold no digit, `_` or placeholder."""
    words = re.findall(r"\w+", re.sub(r"<value>|^Error:", " ", message).lower())
    return " ".join(word for word in words if word.isalpha())


def folds(runs: list[Run]) -> Iterator[tuple[list[Run], list[Run]]]:
    """For each domain and fold: the runs to learn from, and the runs to ask about."""
    for domain, fold in sorted({(run.domain, run.fold) for run in runs}):
        own = [run for run in runs if run.domain == domain]
        yield [run for run in own if run.fold != fold], [run for run in own if run.fold == fold]


class Clock:
    def __init__(self) -> None:
        self.now = datetime(2026, 1, 1, tzinfo=UTC)

    def __call__(self) -> datetime:
        return self.now


@contextmanager
def learned(runs: list[Run], store: str | None, clock: Clock, config: dict[str, Any] | None = None) -> Iterator[Memory]:
    settings = {"background": False} | (config or {})
    with (
        tempfile.TemporaryDirectory() as folder,
        Memory(store or Path(folder, "tau2.db"), f"tau2-{secrets.token_hex(4)}", settings, clock) as memory,
    ):
        for run in runs:
            memory.record(run.messages, goal=run.goal, outcome=run.outcome)
        memory.consolidate()
        memory.flush()
        yield memory


def _steps(runs: list[Run]) -> Iterator[tuple[Run, list[dict[str, Any]], dict[str, Any]]]:
    return ((run, run.calls[:index], call) for run in runs for index, call in enumerate(run.calls))


def accuracy(memory: Memory, runs: list[Run]) -> list[bool]:
    steps = _steps([run for run in runs if run.outcome == "success"])
    return [memory.suggest(run.goal, before).next[0].tool == call["tool"] for run, before, call in steps]


def successors(known: list[Run], runs: list[Run]) -> list[bool]:
    after: defaultdict[str | None, Counter[str]] = defaultdict(Counter)
    for _, before, call in _steps([run for run in known if run.outcome == "success"]):
        after[before[-1]["tool"] if before else None][call["tool"]] += 1
    steps = _steps([run for run in runs if run.outcome == "success"])
    return [
        call["tool"] in dict(after[before[-1]["tool"] if before else None].most_common(1)) for _, before, call in steps
    ]


def _foretold(memory: Memory, runs: list[Run]) -> list[bool]:
    return [
        (call["tool"], error_words(call["result"]))
        in [(one.tool, error_words(one.error)) for one in memory.suggest(run.goal, before).pitfalls]
        for run, before, call in _steps(runs)
        if has_failed(call)
    ]


def _seen_before(known: list[Run], runs: list[Run]) -> list[bool]:
    seen = {(call["tool"], error_words(call["result"])) for *_, call in _steps(known) if has_failed(call)}
    return [(call["tool"], error_words(call["result"])) in seen for *_, call in _steps(runs) if has_failed(call)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, help="The runs, one JSON object a line")
    parser.add_argument("--store", help="Default: a temporary SQLite file")
    parser.add_argument("--runs", type=int, help="Learn from only this many runs of each domain")
    arguments = parser.parse_args()
    scores: defaultdict[str, defaultdict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))
    for runs, asked in folds(load(arguments.path)):
        known = random.Random(0).sample(runs, min(arguments.runs, len(runs))) if arguments.runs else runs
        clock, domain = Clock(), asked[0].domain
        scores["Next tool: the last tool's most frequent successor"][domain] += successors(known, asked)
        with learned(known, arguments.store, clock) as memory:
            scores["Next tool: Erstwhile"][domain] += accuracy(memory, asked)
            clock.now += timedelta(days=365)
            if memory.consolidate().pruned != len(known):
                raise SystemExit("Not every trace was pruned.")
            scores["Next tool: Erstwhile, once every trace is pruned"][domain] += accuracy(memory, asked)
            scores["Errors that a pitfall foretold"][domain] += _foretold(memory, asked)
        scores["Errors of a kind that the other folds hold"][domain] += _seen_before(known, asked)
    domains = sorted(next(iter(scores.values())))
    print(f"| Measure | Cases | All | {' | '.join(domains)} |\n{'|---' * (3 + len(domains))}|")
    for name, by_domain in scores.items():
        columns = [[one for own in by_domain.values() for one in own], *(by_domain[domain] for domain in domains)]
        shares = (f"{mean(column):.3f}" if column else "" for column in columns)
        print(f"| {name} | {len(columns[0]):,} | {' | '.join(shares)} |")


if __name__ == "__main__":
    main()
