"""Test doubles, and helpers that run the product as users do."""

import json
import os
import subprocess
import sys
import threading
import time
import zlib
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from erstwhile import Claim
from erstwhile.cli.app import app_for
from erstwhile.knowledge.facts.claims import fact_id
from tests import forking

ROOT = Path(__file__).parent.parent
ERSTWHILE = [sys.executable, "-m", "erstwhile"]
RUN = f"run_{0:023}"
NO_MODEL = {"embedder": {"provider": "none"}}

# For a test that is about SQLite, or about something that no engine affects, such as a protocol or a message.
sqlite_only = pytest.mark.parametrize("new_address", ["sqlite"], indirect=True)
postgres_only = pytest.mark.parametrize("new_address", ["postgres"], indirect=True)


class Clock:
    def __init__(self):
        self.now = datetime(2026, 3, 15, 10, 30, tzinfo=UTC)

    def __call__(self):
        return self.now

    def advance(self, **span):
        self.now += timedelta(**span)


class WordEmbedder:
    """Texts that share words get similar vectors. It fails on any text that holds `poison`."""

    def __init__(self, name="words", dimensions=64, poison=None):
        self.name, self.dimensions, self.poison = name, dimensions, poison
        self.seen = []

    def embed(self, texts):
        if self.poison and any(self.poison in text for text in texts):
            raise RuntimeError("this text is poison")
        self.seen += texts
        vectors = np.zeros((len(texts), self.dimensions))
        for row, text in zip(vectors, texts, strict=True):
            for word in text.lower().split():
                row += np.random.default_rng(zlib.crc32(word.encode())).standard_normal(self.dimensions)
        return vectors


def contents(records):
    return [record.content for record in records]


def claim(subject, predicate, object, **more):
    return {"subject": subject, "predicate": predicate, "object": object, **more}


def refund(number, *, trips=False):
    """The calls of a refund run. With `trips`, the run hits an error and recovers."""
    invoice = {"invoice_id": f"INV-{number}"}
    find = {"tool": "find_invoice", "args": {"order": f"A-{number}"}, "result": invoice, "duration_ms": 10}
    failed = {"tool": "refund_invoice", "args": invoice, "result": f"Error: invoice INV-{number} is still open"}
    close = {"tool": "close_invoice", "args": invoice | {"mode": "final"}, "result": "closed", "duration_ms": 20}
    pay = {"tool": "refund_invoice", "args": invoice, "result": "refunded", "duration_ms": 30}
    return [find, *[failed] * trips, close, pay]


def record_refunds(memory, numbers, outcome="success", trips=False, **fields):
    return [
        memory.record(
            tool_graph=refund(n, trips=trips), goal=f"Refund order A-{n} for Quentin", outcome=outcome, **fields
        )
        for n in numbers
    ]


def run(*arguments, env=None, input=None, cwd=None, code=0):
    """Runs the command in a new process, and checks how it ended."""
    arguments, env = list(map(str, arguments)), os.environ | (env or {})
    # Input comes through a real pipe.
    forked = None if input else forking.run(arguments, env, cwd, 200)
    done = forked or subprocess.run(
        [*ERSTWHILE, *arguments],
        env=env,
        input=input,
        cwd=cwd,
        capture_output=True,
        encoding="utf-8",
        timeout=200,
    )
    assert done.returncode == code, done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def invoke(*arguments, code=0):
    """Runs the command in this process, which is quicker, and checks how it ended."""
    arguments = list(map(str, arguments))
    result = CliRunner().invoke(app_for(arguments), arguments, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return result


def public_data(name):
    if not os.environ.get("ERSTWHILE_TEST_DATA"):
        pytest.skip("needs the public data sets; set ERSTWHILE_TEST_DATA to their folder")
    return Path(os.environ["ERSTWHILE_TEST_DATA"], name)


def git(folder, *arguments, **env):
    identity = ["-c", "user.name=Test Author", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True, env=os.environ | env)


@contextmanager
def endpoint(answer):
    """A loopback HTTP server. `answer(path, body, headers)` gives a status, a body and maybe headers."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            status, reply, *headers = answer(self.path, body, self.headers)
            data = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
            self.send_response(status)
            for name, value in ({"Content-Length": len(data)} | dict(*headers)).items():
                self.send_header(name, str(value))
            self.end_headers()
            # A client that timed out has gone.
            with suppress(ConnectionError):
                self.wfile.write(data)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def sample_arguments(stream, episode):
    """Valid arguments for every operation, in an order in which they all succeed."""
    which = {"memoryId": stream}
    glaze = claim("glaze", "needs", "a second coat")
    fact = {"id": fact_id(None, Claim(**glaze))}
    return {
        "episodic_create_memory": {"title": "Another"},
        "episodic_list_memories": {},
        "episodic_get_memory": which,
        "episodic_append_event": which | {"event_type": "note", "emitting_agent_id": "a1", "payload": {"n": 1}},
        "episodic_query_events": which,
        "episodic_get_event_types": which,
        "episodic_get_tags": which,
        "episodic_get_agents": which,
        "episodic_update_title": which | {"title": "Renamed"},
        "episodic_archive_memory": which,
        "episodic_unarchive_memory": which,
        "memory_remember": {
            "content": "The glaze needs a second coat, says Redis.",
            "stream": stream,
            "claims": [glaze],
        },
        "experience_record": {
            "goal": "Fire the pots",
            "tool_graph": [{"tool": "load"}, {"tool": "fire"}],
            "outcome": "success",
        },
        "experience_learn": {"params": {"content": "Dry the pots before firing.", "tools_used": ["fire"]}},
        "experience_retrieve": {"query": "firing pots"},
        "experience_clear": {},
        "memory_add_messages": {"messages": [{"role": "user", "content": "I prefer stoneware."}]},
        "memory_profile": {},
        "memory_brief": {"task": "Fire the bowls"},
        "memory_consolidate": {},
        "memory_facts": {"subject": "glaze"},
        "memory_knowledge": {},
        "memory_sources": fact,
        "memory_revise": fact | {"action": "retract"},
        "memory_pin": {"id": episode},
        "experience_suggest": {"goal": "Fire the bowls", "calls": [{"tool": "load"}]},
        "experience_feedback": fact | {"helpful": True},
        "memory_recall": {"query": "kiln glaze", "stream": stream},
        "memory_get": {"id": episode},
        "memory_list": {"stream": stream},
        "memory_status": {},
        "memory_flush": {},
        "memory_tasks": {"status": ["blocked"]},
        "memory_entity": {"name": "Redis"},
        "memory_merge_entities": {"name": "Redis", "other": "glaze"},
        "memory_split_entities": {"name": "Redis", "other": "glaze"},
        "memory_related": {"id": episode},
        "memory_reindex": {},
        "memory_check": {},
        "memory_scan": {},
        "memory_events": which,
        "memory_activity": {"days": 7},
        "memory_latest": {"stream": stream},
        "memory_streams": {},
        "memory_board": {},
        "memory_salience": {"id": episode},
        "memory_forget_preview": {"id": episode},
        "memory_outdated": {"ids": [episode]},
        "memory_surroundings": {"id": episode},
        "memory_predecessors": {"id": episode},
        "memory_mark": {"id": episode, "mark": "harmful", "request_id": "marked"},
        "memory_undo_mark": {"id": episode, "request_id": "marked"},
        "memory_marked": {"id": episode, "request_id": "marked"},
        "memory_withhold": fact,
        **{f"memory_{name}": {} for name in ("users", "user", "holdings", "statements", "conversations")},
        "memory_transcript": {},
        "memory_project": {},
        "memory_export": {},
        "memory_import": {"records": [{"record": "item", "identity": "one", "content": "An imported note."}]},
        "context_assemble": {"task": "Fire the glaze", "budget": 500},
        "kv_set": {"key": "cone", "value": 6},
        "kv_get": {"key": "cone"},
        "kv_namespaces": {},
        "json_collections": {},
        "kv_list": {},
        "kv_delete": {"key": "cone"},
        "json_save": {"id": "pot", "document": {"glazed": False}},
        "json_get": {"id": "pot"},
        "json_update": {"id": "pot", "patch": {"glazed": True}},
        "json_query": {"where": {"glazed": True}},
        "json_delete": {"id": "pot"},
        "markdown_write": {"text": "Slowly.", "section": "Cooling"},
        "markdown_read": {},
        "markdown_list": {},
        "markdown_delete": {},
        "narrative_add": {"thread": "firing", "text": "Lit it.", "episodes": [episode]},
        "narrative_get": {"thread": "firing"},
        "narrative_list": {},
        "kg_add": claim("kiln", "fires", "glaze"),
        "kg_neighbours": {"name": "glaze"},
        "kg_paths": {"start": "kiln", "end": "a second coat"},
        "vector_add": {"text": "Stoneware."},
        "vector_search": {"query": "Stoneware."},
        "vector_embed": {"texts": ["clay"]},
        "runs_start": {"id": RUN, "agent": "potter"},
        "runs_record": {"id": RUN, "steps": [{"number": 1, "method": "log", "digest": "d"}]},
        "runs_emit": {"id": RUN, "event_type": "lit"},
        "runs_suspend": {"id": RUN, "requested": [{"tool": "fire"}]},
        "runs_decide": {"id": f"{RUN}-1", "approved": True},
        "runs_resume": {"id": RUN},
        "runs_finish": {"id": RUN, "status": "completed"},
        "runs_set_outcome": {"id": RUN, "outcome": "partial"},
        "runs_journal": {"id": RUN},
        "runs_table": {},
        "runs_list": {},
        "runs_get": {"id": RUN},
        "memory_correct": {"id": episode, "content": "The kiln is in the yard."},
        "memory_forget": {"id": episode},
    }
