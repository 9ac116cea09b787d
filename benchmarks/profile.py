"""The profile and the brief: PrefEval's coverage, noise and delivery, model-labelled cases, and the time of a brief."""

import argparse
import json
import random
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any
from unittest.mock import patch

from erstwhile import Memory
from erstwhile.enrichment.jobs import ModelExtraction
from erstwhile.extraction import rules

CASES = Path(__file__).with_name("data") / "profile_cases.jsonl"
START = datetime(2025, 1, 1, tzinfo=UTC)
BRIEF_TOKENS = 200
# Each case of two messages is run in a profile that already holds this many statements from other cases.
OTHER_STATEMENTS = 5

Case = dict[str, Any]
Results = defaultdict[str, list[bool]]


def say(memory: Memory, scope: str, text: str, day: int) -> str:
    message = [{"role": "user", "content": text}]
    return memory.add_messages(message, scope, conversation=f"day {day}", timestamp=START + timedelta(days=day))[0]


def prefeval(memory: Memory, data: Path, verbose: bool) -> None:
    dataset = json.loads((data / "prefeval/users.json").read_text("utf-8"))
    results: Results = defaultdict(list)
    noise = small_talk_turns = 0
    questions = []
    for number, preferences in enumerate(dataset["users"]):
        scope, small_talk = f"user {number}", dataset["small_talk"][number % len(dataset["small_talk"])]
        sources = [say(memory, scope, item["preference"], day) for day, item in enumerate(preferences)]
        memory.add_messages(small_talk, scope, conversation="small talk", timestamp=START + timedelta(days=30))
        memory.flush()
        statements = memory.profile(scope).statements
        stray = [statement.text for statement in statements if set(sources).isdisjoint(statement.sources)]
        noise += len(stray)
        small_talk_turns += sum(message["role"] == "user" for message in small_talk)
        for item, source in zip(preferences, sources, strict=True):
            own = [statement for statement in statements if source in statement.sources]
            brief = memory.brief(item["question"], scope=scope, max_tokens=BRIEF_TOKENS).text
            words = set(item["preference"].lower().replace('"', "").split())
            is_delivered = any(len(words & set(line.lower().split())) >= 0.8 * len(words) for line in brief.split("\n"))
            results["coverage"].append(bool(own))
            results["delivery"].append(is_delivered)
            questions.append((item["question"], scope))
            if verbose and not (own and is_delivered):
                print(f"MISSED {item['preference']} | {item['question']} | stated: {bool(own)}\n{brief}")
        print(*(f"NOISE {text}\n" for text in stray if verbose), end="")
        # Another user's small talk is about nothing that this user said.
        unrelated = dataset["small_talk"][(number + 5) % len(dataset["small_talk"])]
        for message in (message for message in unrelated if message["role"] == "user"):
            brief = memory.brief(message["content"], scope=scope, standing=False).text
            results["empty for unrelated small talk"].append(not brief)
            print(
                *[f"FILLER {message['content'][:100]!r}: {brief.splitlines()[2:-1]}\n"] if verbose and brief else [],
                end="",
            )
    report(results)
    print(f"noise per 100 user turns: {100 * noise / small_talk_turns:.1f}")
    recall = median_seconds(questions, lambda question, scope: memory.recall(question, scope=scope))
    brief_time = median_seconds(questions, lambda question, scope: memory.brief(question, scope=scope))
    print(f"time of a brief over a recall: {brief_time / recall:.2f} (a recall: {recall * 1000:.1f} ms)")


def median_seconds(questions: list[tuple[str, str]], call: Callable[[str, str], object]) -> float:
    times = []
    for question, scope in questions:
        started = time.perf_counter()
        call(question, scope)
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def judge(memory: Memory, scope: str, case: Case, others: list[str]) -> Iterator[tuple[str, bool]]:
    """Each measure that applies to the case, and whether the case passes it."""
    group = case["group"]
    if "message" in case:
        say(memory, scope, case["message"], 0)
        memory.flush()
        texts = [statement.text.lower() for statement in memory.profile(scope).statements]
        if "key" in case:
            yield f"{group}: found", any(case["key"].lower() in text for text in texts)
        else:
            yield f"{group}: no statement", not texts
        return
    for day, text in enumerate(others):
        say(memory, scope, text, day)
    old = say(memory, scope, case["old"], 10)
    memory.flush()
    before = memory.profile(scope).statements
    new = say(memory, scope, case["new"], 100)
    memory.flush()
    after = memory.profile(scope).statements
    closed = [statement for statement in before if all(statement.id != kept.id for kept in after)]
    is_old_closed = any(old in statement.sources for statement in closed)
    yield "other statements stay", all(old in statement.sources for statement in closed)
    if group == "compatible":
        yield "compatible: neither is closed", not is_old_closed
        yield "compatible: both are in the profile", all(any(id in kept.sources for kept in after) for id in (old, new))
        return
    if case.get("clear", True):
        yield "clear change or denial: closed", is_old_closed
    brief = memory.brief(case["task"], scope=scope, max_tokens=BRIEF_TOKENS)
    lines = brief.text.lower().split("\n")
    dates = [str((START + timedelta(days=day)).date()) for day in (10, 100)]
    shows_old = any(line.startswith(dates[0]) and case["old_key"].lower() in line for line in lines)
    shows_new = any(line.startswith(dates[1]) and case.get("new_key", "").lower() in line for line in lines)
    yield f"{group}: old value not shown alone", shows_new or not shows_old
    if group == "change":
        yield "change: new value in the brief", shows_new


def cases(memory: Memory, path: Path, split: str, limit: int | None, verbose: bool) -> None:
    everything = [json.loads(line) for line in path.read_text("utf-8").splitlines()]
    stated = [case["message"] for case in everything if case["group"] == "stated" and case["split"] == "tuning"]
    chosen = [case for case in everything if case["split"] == split]
    chosen = random.Random(0).sample(chosen, limit) if limit else chosen
    results: Results = defaultdict(list)
    for number, case in enumerate(chosen):
        scope, others = f"case {number}", random.Random(number).sample(stated, OTHER_STATEMENTS * (not limit))
        outcomes = dict(judge(memory, scope, case, others))
        for measure, passed in outcomes.items():
            results[measure].append(passed)
        if verbose and (failed := [measure for measure, passed in outcomes.items() if not passed]):
            texts = [case[field] for field in ("message", "old", "new", "task") if field in case]
            print(failed, " | ".join(texts), others if "other statements stay" in failed else "")
    report(results)


def report(results: Results) -> None:
    for measure, outcomes in sorted(results.items()):
        print(f"{measure}: {sum(outcomes) / len(outcomes):.3f} ({sum(outcomes)} of {len(outcomes)})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="The folder that holds prefeval/users.json.")
    parser.add_argument("--split", help="Run the cases of this split: tuning or held_out.")
    parser.add_argument("--cases", type=Path, default=CASES)
    parser.add_argument("--limit", type=int, help="Run a sample of the cases, with no other statements.")
    parser.add_argument("--store", help="Default: a temporary SQLite file.")
    parser.add_argument("--llm", nargs=2, metavar=("BASE_URL", "MODEL"))
    parser.add_argument("--verbose", action="store_true", help="Print each miss.")
    args = parser.parse_args()
    config: dict[str, Any] = {"background": False}
    if args.llm:
        config["llm"] = {"base_url": args.llm[0], "model": args.llm[1], "timeout": 300}
    # The model's entities play no part in these measures, and would double the time.
    skip_entities = patch.object(ModelExtraction, "_extract", lambda _, entry: rules.extract(entry))
    with tempfile.TemporaryDirectory() as folder, skip_entities:
        store, name = args.store or f"{folder}/memory.db", Path(folder).name.strip("_")
        if args.data:
            with Memory(store, f"prefeval-{name}", config) as memory:
                prefeval(memory, args.data, args.verbose)
        if args.split:
            with Memory(store, f"cases-{name}", config) as memory:
                cases(memory, args.cases, args.split, args.limit, args.verbose)
                if (status := memory.status()).llm_usage:
                    print(f"requests: {status.llm_usage.requests}, messages with no usable reply: {status.failed}")


if __name__ == "__main__":
    main()
