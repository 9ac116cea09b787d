"""Briefs for real coding runs: the test command, likely files, known fixes, and silence after a run's own bug."""

import argparse
import json
import re
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

from erstwhile import Memory

UNSCORED_RUNS = 10
TOKENS = 400
SOURCE_FILE = re.compile(r"[\w./-]*[\w-]\.(?:py|pyx|c|js|html|cfg|ini|toml)\b")
TEST_FILE = re.compile(r"(?:^|/)(?:(?:tests?|testing)/|test_|runtests)")
OWN_BUG = re.compile(r"(?:Assertion|Indentation|Type|Attribute)Error\b")
# The two examples in the data set's description, each with the wording of what earlier runs did.
KNOWN_FIXES = {
    "No module named pytest": re.compile(r"`pip install pytest`|use `(?:python3? -m )?pytest`"),
    "No module named 'reproduce_app'": re.compile(r"`mkdir (?:-p )?reproduce_app"),
}

Run = dict[str, Any]


def results(memory: Memory, repository: str, runs: list[Run]) -> Iterator[tuple[str, float]]:
    met: Counter[str] = Counter()
    for number, run in enumerate(runs):
        failures = [
            (index, call["result"].strip().splitlines()[-1])
            for index, call in enumerate(run["tool_graph"])
            if call["status"] != "success"
        ]
        if number >= UNSCORED_RUNS:
            text = memory.brief(run["goal"], max_tokens=TOKENS).text
            yield (
                "Test command",
                ("runtests.py" if repository == "django" else "pytest") in " ".join(re.findall("`.+?`", text)),
            )
            named = [path for path in dict.fromkeys(SOURCE_FILE.findall(text)) if not TEST_FILE.search(path)][:5]
            if run["changed"]:
                yield "Files@5", len(set(named) & set(run["changed"])) / len(run["changed"])
            for index, line in failures:
                advice = memory.brief(calls=run["tool_graph"][: index + 1], max_tokens=TOKENS).text
                if OWN_BUG.match(line):
                    yield "Silence", not advice
                for error, fix in KNOWN_FIXES.items():
                    if error in line and met[error] >= 2:
                        yield "Known fix", bool(fix.search(advice))
        met.update({error for error in KNOWN_FIXES for _, line in failures if error in line})
        memory.record(tool_graph=run["tool_graph"], goal=run["goal"], outcome=run["outcome"])
        memory.consolidate()
        memory.flush()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--lessons", action="store_true", help="Print each repository's lessons")
    parser.add_argument("--only", nargs="*", help="Repositories")
    arguments = parser.parse_args()
    runs = [json.loads(line) for line in arguments.runs.read_text("utf-8").splitlines()]
    scores, counts = defaultdict(list), {}
    for repository, group in groupby(sorted(runs, key=lambda run: run["repository"]), lambda run: run["repository"]):
        if arguments.only and repository not in arguments.only:
            continue
        with (
            tempfile.TemporaryDirectory() as folder,
            Memory(Path(folder, "runs.db"), config={"background": False}) as memory,
        ):
            for name, value in results(memory, repository, list(group)):
                scores[name].append(value)
            counts[repository] = len(lessons := memory.lessons())
            for lesson in lessons if arguments.lessons else ():
                print(f"{repository} ({lesson.support} runs): {lesson.content}")
    for name, values in scores.items():
        print(f"{name}: {sum(values) / len(values):.3f} of {len(values)}")
    print(f"Lessons: {counts}")


if __name__ == "__main__":
    main()
