"""How often a "why" question finds its decision record, among chat, tasks and code."""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

from benchmarks import locomo
from erstwhile import Episode, Hit, Memory

HERE = Path(__file__).parent
TUNING_QUESTIONS = HERE / "data" / "why_questions_dev.jsonl"


def load(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def path_of(record: Episode | Hit) -> str:
    return str(record.metadata.get("path")).removeprefix("adrs/")


def fill(memory: Memory, data: Path, asked_in_chat: list[str]) -> None:
    issues = json.loads((data / "imports/github-issues/issues.json").read_text("utf-8"))
    issues += json.loads((data / "imports/github-issues/octokit-issues.json").read_text("utf-8"))
    tasks = [
        {
            "content": f"{issue['title']}\n{issue['body'] or ''}",
            "metadata": {"ticket_id": f"GH-{n}", "status": issue["state"]},
        }
        for n, issue in enumerate(issues, 1)
    ]
    memory.import_path(data / "imports/adrs", HERE.parent)
    memory.remember(tasks, type="task")
    memory.remember(locomo.load(next((data / "locomo").glob("*.json")))[0].turns)
    memory.remember(asked_in_chat, author="asker", channel="questions")
    memory.flush()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="The folder of public data")
    parser.add_argument("--questions", type=Path, default=HERE / "data" / "why_questions.jsonl")
    parser.add_argument("--store", help="Default: a temporary SQLite file")
    parser.add_argument("--config")
    parser.add_argument("--no-repeats", action="store_true", help="Leave the questions themselves out of the chat")
    arguments = parser.parse_args()
    questions = load(arguments.questions)
    with tempfile.TemporaryDirectory() as folder:
        store = arguments.store or Path(folder, "decisions.db")
        with Memory(store, Path(folder).name, arguments.config or {}) as memory:
            # The hardest chat for a question is the question itself.
            fill(memory, arguments.data, [] if arguments.no_repeats else [case["question"] for case in questions])
            print(memory.status().types)
            ranks = []
            for case in questions:
                paths = map(path_of, memory.recall(case["question"]))
                ranks.append(next((rank for rank, path in enumerate(paths, 1) if path in case["records"]), 99))
    for k in (1, 3, 10):
        print(f"In the top {k}: {sum(rank <= k for rank in ranks) / len(ranks):.3f} of {len(ranks)}")


if __name__ == "__main__":
    main()
