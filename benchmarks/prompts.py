"""What the prompt hook gives in invented projects: `python -m benchmarks.prompts [tuning|test]`.

Each project's sessions are captured by the `Stop` hook. Each prompt then opens a new conversation. The projects and the
patterns that mark a right answer were written by a model.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any
from uuid import uuid4

import yaml

from erstwhile import Memory

PROJECTS = Path(__file__).parent / "data" / "projects"
HOOK = [sys.executable, "-P", "-m", "erstwhile", "hook"]

Data = dict[str, Any]
# The lines that a new conversation is given at its start, and then for a prompt.
Ask = Callable[[str], tuple[list[str], list[str]]]


def messages(turn: Data) -> Iterator[tuple[str, Any]]:
    calls: list[tuple[str, Data]] = [("Edit", {"file_path": path}) for path in turn.get("edits", [])]
    calls += [("Bash", {"command": command}) for command in turn.get("runs", [])]
    if "todos" in turn:
        calls.append(("TodoWrite", {"todos": [{"content": step, "status": "pending"} for step in turn["todos"]]}))
    yield "user", turn["user"]
    yield from (("assistant", text) for text in turn["agent"][:-1])
    for tool, arguments in calls:
        yield "assistant", [{"type": "tool_use", "id": (id := str(uuid4())), "name": tool, "input": arguments}]
        yield "user", [{"type": "tool_result", "tool_use_id": id, "content": "ok"}]
    yield "assistant", turn["agent"][-1]


def write_transcript(session: Data, folder: Path) -> Path:
    path, at = folder / f"{uuid4()}.jsonl", datetime.now(UTC) - timedelta(days=session["days_ago"])
    with path.open("w") as file:
        for role, content in (message for turn in session["turns"] for message in messages(turn)):
            at += timedelta(seconds=20)
            line = {"type": role, "uuid": str(uuid4()), "sessionId": path.stem, "timestamp": at.isoformat()}
            print(json.dumps(line | {"message": {"role": role, "content": content}}), file=file)
    return path


def through_hooks(project: Data, folder: Path) -> Ask:
    store = str(folder / "memory.db")

    def hook(name: str, session: str, **fields: str) -> list[str]:
        event = json.dumps({"hook_event_name": name, "session_id": session, "cwd": str(folder), **fields})
        reply = subprocess.check_output([*HOOK, "--store", store, "--workspace", "w"], input=event, text=True)
        return json.loads(reply)["hookSpecificOutput"]["additionalContext"].splitlines()[2:-1] if reply else []

    for session in project["sessions"]:
        path = write_transcript(session, folder)
        hook("Stop", path.stem, transcript_path=str(path))
    # A start waits for captures that are still running.
    hook("SessionStart", "first", source="startup")
    with Memory(store, workspace="w") as memory:
        for path in folder.glob("*.jsonl"):
            memory.import_path(path)
        memory.flush()
        memory.consolidate()

    def ask(prompt: str) -> tuple[list[str], list[str]]:
        session = str(uuid4())
        return hook("SessionStart", session, source="startup"), hook("UserPromptSubmit", session, prompt=prompt)

    return ask


def score(project: Data, ask: Ask) -> Counter[str]:
    """Prints each prompt with its injection, and counts the results."""
    counts: Counter[str] = Counter()
    for case in project["prompts"]:
        start, lines = ask(case["ask"])
        wanted = case.get("expect") or case.get("files")
        is_useful = bool(wanted and re.search(wanted, "\n".join(lines)))
        is_answered = "expect" in case and bool(re.search(case["expect"], "\n".join([*start, *lines])))
        counts.update(answerable="expect" in case, answered=is_answered, injected=bool(lines), useful=is_useful)
        counts.update(others=not wanted, silent=not (wanted or lines), characters=sum(map(len, lines)))
        is_right = (is_answered or "expect" not in case) and (is_useful or not lines)
        print(f"{'ok  ' if is_right else 'MISS'} {case['ask']}", *(f"       > {line}" for line in lines), sep="\n")
    return counts


def report(counts: Counter[str]) -> None:
    for title, part, whole in (
        ("Answerable prompts whose conversation is given the answer", "answered", "answerable"),
        ("Injections that hold the answer", "useful", "injected"),
        ("Other prompts that are given nothing", "silent", "others"),
    ):
        print(f"| {title} | {counts[part] / max(counts[whole], 1):.2f} of {counts[whole]} |")
    print(f"| Mean characters in an injection's lines | {counts['characters'] / max(counts['injected'], 1):.0f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("split", nargs="?", choices=["tuning", "test"], default="tuning")
    counts: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as temporary:
        os.environ.update(XDG_STATE_HOME=temporary, ERSTWHILE_HOOK_IDLE_SECONDS="20", ERSTWHILE_HOOK_SECONDS="60")
        for path in sorted(PROJECTS.glob(f"{parser.parse_args().split}-*.yaml")):
            (folder := Path(temporary, path.stem)).mkdir()
            project = yaml.safe_load(path.read_text("utf-8"))
            counts.update(score(project, through_hooks(project, folder)))
    report(counts)


if __name__ == "__main__":
    main()
