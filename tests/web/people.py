"""A user and a coding project, stored as applications and hooks store them."""

import json
from pathlib import Path

from tests.integrations.hooks.support import turn

NAME = "acme/../<b>Åsa</b> 山田?#&+% "


def add_user(memory, scope, suffix=""):
    said = ["I live in Leeds.", "I'm allergic to peanuts.", "Thanks! I moved to Bristol."]
    for day, text in enumerate(said, 1):
        messages = [{"role": "user", "content": text + suffix}, {"role": "assistant", "content": f"Noted.{suffix}"}]
        memory.add_messages(messages, scope, conversation=f"day {day}{suffix}", timestamp=f"2026-03-0{day}T12:00Z")
        memory.flush()


def add_project(memory, suffix="", scope=None):
    calls = [
        {"tool": "Bash", "args": {"command": "pytest"}, "error": "ModuleNotFoundError: No module named 'yaml'"},
        {"tool": "Bash", "args": {"command": "pip install pyyaml"}, "result": "Successfully installed"},
        {"tool": "Bash", "args": {"command": "pytest"}, "result": "12 passed"},
    ]
    for number in range(2):
        memory.record(tool_graph=calls, goal=f"Fix bug {number}", outcome="success", scope=scope)
    report = f"I added the retries, but the migration still needs to be written.{suffix}"
    lines = [
        *turn(1, f"Never force-push to main.{suffix}"),
        *turn(2, f"Add retries to the webhook sender.{suffix}", report),
    ]
    dated = [json.loads(line) | {"timestamp": f"2026-03-14T10:0{at}:00Z"} for at, line in enumerate(lines)]
    Path("session.jsonl").write_text("\n".join(map(json.dumps, dated)))
    memory.import_path("session.jsonl", scope=scope)
    memory.flush()
