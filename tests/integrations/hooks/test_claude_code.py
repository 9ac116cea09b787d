"""The real Claude Code, with a scripted model on loopback.

To run it: npm install --prefix FOLDER @anthropic-ai/claude-code, and set ERSTWHILE_TEST_CLAUDE_CODE to FOLDER.
"""

import json
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.integrations.hooks.support import DECISION, command
from tests.support import eventually, sqlite_only

pytestmark = [sqlite_only, pytest.mark.slow, pytest.mark.usefixtures("shell", "shop", "own_resident")]

FAILING, WORKING = "python3 scripts/report.py", "PYTHONPATH=src python3 scripts/report.py"


class Model(ThreadingHTTPServer):
    """Anthropic's Messages API. It runs the commands of `script` in turn. The last entry is its answer."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.script, self.requests, self.count = [], [], 0

    def events(self, request):
        self.count += 1
        is_agent = any(tool.get("name") == "Bash" for tool in request.get("tools", ()))
        self.requests += [json.dumps(request["messages"], ensure_ascii=False)] * is_agent
        step = self.script.pop(0) if is_agent and self.script else "The user worked on the shop."
        if is_call := is_agent and bool(self.script):
            block = {"type": "tool_use", "id": f"toolu_{self.count}", "name": "Bash", "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps({"command": step})}
        else:
            block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": step}
        usage = {"input_tokens": 10, "output_tokens": 10}
        message = {"id": f"msg_{self.count}", "type": "message", "role": "assistant", "content": [], "usage": usage}
        yield {"type": "message_start", "message": message | {"model": request["model"]}}
        yield {"type": "content_block_start", "index": 0, "content_block": block}
        yield {"type": "content_block_delta", "index": 0, "delta": delta}
        yield {"type": "content_block_stop", "index": 0}
        yield {"type": "message_delta", "delta": {"stop_reason": "tool_use" if is_call else "end_turn"}, "usage": usage}
        yield {"type": "message_stop"}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if not request.get("stream"):
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in self.server.events(request):
            self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def claude():
    """Runs one prompt, and gives the session's id and the messages of each request that the model received."""
    if not (folder := os.environ.get("ERSTWHILE_TEST_CLAUDE_CODE")):
        pytest.skip("needs Claude Code; set ERSTWHILE_TEST_CLAUDE_CODE to the folder where npm installed it")
    launcher = Path(folder, "node_modules/@anthropic-ai/claude-code/cli-wrapper.cjs")
    with Model() as model:
        threading.Thread(target=model.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{model.server_port}"
        # It gets none of the user's credentials, and the stand-in, as its proxy, refuses any other traffic.
        kept = ("PATH", "HOME", "XDG_", "ERSTWHILE_")
        environment = {name: value for name, value in os.environ.items() if name.startswith(kept)} | {
            "ANTHROPIC_BASE_URL": url,
            "ANTHROPIC_API_KEY": "stand-in",
            "HTTPS_PROXY": url,
            "HTTP_PROXY": url,
            "NO_PROXY": "127.0.0.1",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        }

        def run(prompt, *script, resume=None):
            model.script, model.requests = list(script), []
            line = ["node", launcher, "-p", prompt, "--output-format", "json", "--allowedTools", "Bash"]
            line += ["--resume", resume] if resume else []
            done = subprocess.run(
                line, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=100
            )
            assert done.returncode == 0, done.stdout + done.stderr
            return json.loads(done.stdout)["session_id"], model.requests

        yield run
        model.shutdown()


def test_each_hooks_text_reaches_the_model(claude, project):
    for name, text in {"src/ledger.py": "", "scripts/report.py": "import ledger\nprint('3 invoices')"}.items():
        Path(name).parent.mkdir()
        Path(name).write_text(text)
    command("connect", "claude-code")
    project.remember(DECISION, type="decision")

    answer = "Migrated two of the three tables; `invoices` remains."
    claude("Migrate the billing tables. Don't commit without asking me.", FAILING, WORKING, answer)
    eventually(lambda: project.status().last_consolidation)

    prompt = "Why the job queue and not cron? The nightly exports go to the bucket acme-exports-eu."
    session, (first, after_failure) = claude(prompt, FAILING, "Because runs overlapped.")
    assert "commit without asking" in first and "`invoices` remains" in first
    assert DECISION in first
    assert after_failure.count("PYTHONPATH=src") > first.count("PYTHONPATH=src")

    _, (resumed,) = claude("Tell me again: why the job queue and not cron?", "As I said.", resume=session)
    assert resumed.count(DECISION) == 1

    claude("/compact", resume=session)
    _, (compacted,) = claude("Which bucket do the nightly exports go to?", "That one.", resume=session)
    assert '"tool_result"' in resumed and '"tool_result"' not in compacted
    assert "commit without asking" in compacted
    assert "message (user): The nightly exports go to the bucket acme-exports-eu." in compacted
