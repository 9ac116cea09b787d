"""Replays Claude Code transcripts in order, as the hooks see them, and prints each prompt with its injection."""

import argparse
import json
import tempfile
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from erstwhile import Memory
from erstwhile.importers.runs import text_content

Line = dict[str, Any]


def prompt_of(line: Line) -> str:
    is_typed = line.get("type") == "user" and not any(map(line.get, ("isMeta", "isSidechain", "isCompactSummary")))
    text = text_content(line["message"]["content"]) if is_typed else ""
    # The host answers its own commands and writes its own notices, without running the prompt hook.
    return "" if text.startswith(("<", "[Request interrupted")) else text


def turns_of(path: Path) -> Iterator[list[Line]]:
    turn: list[Line] = []
    for line in map(json.loads, path.read_text("utf-8").splitlines()):
        if prompt_of(line):
            if turn:
                yield turn
            turn = [line]
        elif turn:
            turn.append(line)
    if turn:
        yield turn


def show(title: str, text: str) -> int:
    """Prints the items of a brief, and returns their number."""
    lines = text.splitlines()[2:-1]
    print(title, *(f"    > {line}" for line in lines), sep="\n")
    return len(lines)


def replay(data: Path, folder: Path) -> None:
    sessions = [turns for path in data.glob("*.jsonl") if (turns := list(turns_of(path)))]
    now = datetime.now(UTC)
    starts, prompts = list[int](), list[int]()
    with Memory(folder / "memory.db", config={"background": False}, clock=lambda: now) as memory:
        for turns in sorted(sessions, key=lambda turns: turns[0][0]["timestamp"]):
            for turn in turns:
                now, conversation = datetime.fromisoformat(turn[0]["timestamp"]), turn[0]["sessionId"]
                if turn is turns[0]:
                    starts.append(show(f"\nSTART {now:%Y-%m-%d %H:%M}", memory.brief(conversation=conversation).text))
                prompt = prompt_of(turn[0])
                brief = memory.brief(prompt, conversation=conversation, standing=False)
                prompts.append(show(f"  PROMPT {' '.join(prompt.split())[:200]}", brief.text))
                now = max(datetime.fromisoformat(line["timestamp"]) for line in turn if "timestamp" in line)
                (transcript := folder / "turn.jsonl").write_text("\n".join(map(json.dumps, turn)), "utf-8")
                memory.import_path(transcript)
                memory.flush()
            memory.consolidate()
        print("\nPROFILE", *(f"    {item.kind}: {item.text}" for item in memory.profile().statements), sep="\n")
    for name, counts in (("starts", starts), ("prompts", prompts)):
        print(f"{sum(map(bool, counts))} of {len(counts)} {name} got an injection, with {sum(counts)} lines in all")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="A folder of one project's transcripts.")
    with tempfile.TemporaryDirectory() as folder:
        replay(parser.parse_args().data, Path(folder))


if __name__ == "__main__":
    main()
