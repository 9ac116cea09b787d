import json
import os
import subprocess
from datetime import UTC, datetime
from pathlib import Path

import platformdirs

from tests.support import ERSTWHILE, eventually, invoke

DECISION = "Chose the job queue over cron: runs overlapped."
LESSON = "Drain the job queue before a deploy."
QUESTION = "why the job queue and not cron?"


def command(*arguments):
    return invoke(*arguments).stdout.strip()


def hook(name="UserPromptSubmit", line=(*ERSTWHILE, "hook"), raw=None, folder=None, **fields):
    """The context that a hook adds."""
    event = {"hook_event_name": name, "cwd": str(folder or Path.cwd()), "prompt": QUESTION}
    data = json.dumps(event | fields, default=str).encode() if raw is None else raw
    done = subprocess.run(line, input=data, shell=isinstance(line, str), cwd=folder, capture_output=True, timeout=60)
    assert done.returncode == 0 and b"Traceback" not in done.stderr
    print(done.stderr.decode(), end="")
    if not done.stdout:
        return ""
    reply = json.loads(done.stdout)["hookSpecificOutput"]
    assert reply["hookEventName"] == name
    return reply["additionalContext"]


def last_failure():
    return (platformdirs.user_log_path("erstwhile") / "hook.log").read_text()


def turn(number, prompt, answer=None, command="pytest", output="12 passed", session="then"):
    """The lines of a transcript: a prompt, a call, its result and the answer."""
    call = {"type": "tool_use", "id": f"t{number}", "name": "Bash", "input": {"command": command}}
    result = {"type": "tool_result", "tool_use_id": f"t{number}", "content": output}
    answer = answer or f"Done with {number}."
    messages = [("user", prompt), ("assistant", [call]), ("user", [result]), ("assistant", answer)]
    common = {"sessionId": session, "timestamp": datetime.now(UTC).isoformat()}
    return [
        json.dumps(common | {"type": role, "uuid": f"{number}-{at}", "message": {"content": content}}) + "\n"
        for at, (role, content) in enumerate(messages)
    ]


def append(transcript, lines):
    with transcript.open("a") as file:
        file.writelines(lines)


def address_files(state=None):
    return list(Path(state or os.environ["XDG_STATE_HOME"]).glob("erstwhile/hooks/resident-*.json"))


def residents(state=None):
    return [json.loads(file.read_text()) for file in address_files(state)]


def has_exited(resident):
    """A resident process removes its socket last."""
    return not Path(resident["socket"]).exists()


def stop_residents(state=None):
    running = residents(state)
    for file in address_files(state):
        file.unlink()
    eventually(lambda: all(map(has_exited, running)))
