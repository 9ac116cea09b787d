import asyncio
import json
import os
import random
import subprocess
from pathlib import Path

import pytest

from benchmarks.masking import made_up
from erstwhile import AsyncMemory, DeniedError
from erstwhile.testing import ChatReply
from tests.promises import everything
from tests.serving import in_thread
from tests.support import ERSTWHILE, NO_MODEL, claim, invoke, sqlite_only
from tests.tables import dump, holding

CHANCE = random.Random(3)
PASSWORD, OLD_PASSWORD = made_up("{a16}", CHANCE), made_up("{a16}", CHANCE)
TOKEN_BODY = made_up("{a36}", CHANCE)
TOKEN = f"ghp_{TOKEN_BODY}"
WEAK = "swordfish"
SECRETS = [PASSWORD, OLD_PASSWORD, TOKEN_BODY, WEAK]
RUN = f"run_{2:023}"
DATA_FILE = Path("workspace/agent/task-data.json")


def fill(memory):
    """Puts credentials everywhere. Where writing masks them, a bare copy gets through, as under a weaker masker."""
    memory.remember([f"DB_PASS={OLD_PASSWORD}", f"DB_PASS={PASSWORD} opens the orders database"], key="db", pinned=True)
    memory.remember(f"The kiln uses {TOKEN}.", scope="ada", tags=[TOKEN], metadata={"auth": {"token": PASSWORD}})
    memory.remember("A bookmark.", key=f"https://{TOKEN}@example.com", author=PASSWORD, channel=TOKEN)
    memory.remember(f"# Setup\n\n{'clay ' * 400}\n\nexport API_KEY={PASSWORD}\n\n{'glaze ' * 400}", type="document")
    memory.remember("Rotate it.", type="task", metadata={"ticket_id": TOKEN, "status": "open", "assignee": PASSWORD})
    memory.remember(f"wifi password={WEAK}", claims=[claim("wifi", "opens with", WEAK), claim("bot", "uses", TOKEN)])
    stream = memory.create_stream(f"Deploys with {TOKEN}", request_id="deploys")
    memory.append(stream.id, event_type="login", emitting_agent_id="a1", payload={"password": PASSWORD})
    memory.archive(stream.id)
    for number in range(3):
        failed = {"tool": "connect", "args": {"using": "nothing"}, "error": f"Error: denied, try {PASSWORD}"}
        calls = [failed, {"tool": "connect", "args": {"using": PASSWORD}}, {"tool": "query", "args": {"n": number}}]
        memory.record(tool_graph=calls, goal=f"Count the orders with {PASSWORD}", outcome="success")
    memory.learn(f"Connect with {PASSWORD} before counting orders.", title=PASSWORD)
    memory.call("kv_set", {"key": "api_key", "value": PASSWORD})
    memory.call("kv_set", {"key": TOKEN, "value": 1, "scope": "ada"})
    memory.call("json_save", {"id": "db", "document": {"url": f"postgres://a:{PASSWORD}@db"}, "request_id": "db"})
    memory.call("markdown_write", {"name": "log", "text": f"# Log\n\nsecret: {PASSWORD}"})
    memory.call("runs_start", {"id": RUN, "agent": "counter", "input": {"task": f"Use {PASSWORD}"}})
    step = {"number": 1, "method": "tools.call", "digest": "d", "request": {"text": TOKEN}, "reply": TOKEN}
    memory.call("runs_finish", {"id": RUN, "status": "completed", "output": PASSWORD, "steps": [step]})
    memory.flush()
    memory.consolidate()
    memory.revise(memory.facts("bot")[0].id, "reword", content=f"The bot has {TOKEN}", rationale=f"Was {PASSWORD}")
    memory.flush()


def export(memory):
    (path := Path("backup.jsonl")).write_text("".join(f"{json.dumps(record)}\n" for record in memory.export()))
    return path


def skeleton(memory):
    records = list(memory.export())
    fields = ("record", "position", "pinned", "replaced_by", "supports", "support", "status")
    return [[record.get(name) for name in (*fields, "id")] for record in records]


@pytest.fixture
def memory(open_memory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return open_memory(config={"task_memory": {"enabled": True, "data_file": str(DATA_FILE)}})


def test_a_scan_lists_credentials_without_showing_or_changing_them(memory, address):
    fill(memory)
    before = dump(address)
    reply = memory.call("memory_scan", {})
    assert dump(address) == before
    assert not any(secret.lower() in json.dumps(reply).lower() for secret in SECRETS)
    tables = {"episodes", "evidence", "knowledge", "streams", "notes", "runs", "steps", "receipts"}
    assert ({secret["table"] for secret in reply["secrets"]}, reply["masked"]) == (tables, 0)
    scoped = memory.recall("kiln", scope="ada")[0].id
    fields = {secret["field"] for secret in reply["secrets"] if secret["record"] == scoped}
    assert fields == {"content", "metadata", "tags"}


def test_a_confirmed_scan_leaves_no_credential_in_any_table_or_file(memory, address, open_memory, new_address):
    fill(memory)
    before = skeleton(memory)
    assert {"passages", "extractions", "task_updates"} <= holding(address, SECRETS).keys()
    assert PASSWORD in DATA_FILE.read_text()
    result = memory.scan(confirm=True)
    assert result.masked == result.found > 0
    assert holding(address, SECRETS) == {}
    for file in [DATA_FILE, *(Path(address).parent.glob(f"{Path(address).name}*") if "://" not in address else ())]:
        assert not any(secret.lower().encode() in file.read_bytes().lower() for secret in SECRETS), file
    assert memory.check().ok
    assert memory.flush().pending == 0
    assert PASSWORD not in memory.suggest(goal="Count the orders").model_dump_json()
    assert (memory.scan().found, memory.check().ok, holding(address, SECRETS)) == (0, True, {})
    assert sorted(skeleton(memory), key=str) == sorted(before, key=str)
    assert memory.recall("orders database", type="message")[0].content == ("DB_PASS=[masked] opens the orders database")
    restored = open_memory(new_address())
    restored.import_path(export(memory))
    assert restored.check().ok and len(restored.lessons()) == len(memory.lessons())


def test_a_scan_changes_nothing_else(open_memory, address):
    memory, other = open_memory(), open_memory(workspace="other")
    everything.fill(memory)
    other.remember(f"token={PASSWORD}")
    memory.remember("password=postgres for the postgres user")
    before = json.dumps(list(memory.export()))
    memory.scan(confirm=True)
    expected = before.replace("SECRET=as-stated", "SECRET=[masked]").replace("=postgres", "=[masked]")
    assert json.dumps(list(memory.export())) == expected
    assert other.scan().found == 1


def test_importing_again_does_not_bring_a_credential_back(memory, address, tmp_path):
    (notes := tmp_path / "notes.md").write_text(f"# Access\n\nJust type {PASSWORD} when asked.")
    memory.import_path(notes)
    memory.remember(f"password={PASSWORD}")
    backup = export(memory)
    memory.scan(confirm=True)
    assert [memory.import_path(path).unchanged for path in (notes, backup)] == [1, 2]
    assert holding(address, SECRETS) == {}


def test_a_scan_reads_more_rows_than_one_page(keywords_only):
    keywords_only.remember([f"Note {number}: token={made_up('{a20}', CHANCE)}" for number in range(210)])
    assert keywords_only.scan(confirm=True).masked == 210
    assert keywords_only.scan().found == 0


def test_a_credential_in_a_scope_is_reported_but_not_masked(memory):
    memory.remember("Hello.", scope=TOKEN)
    result = memory.scan(confirm=True)
    assert (result.found, result.masked) == (1, 0) and "forget" in result.notices[0]


def test_an_extraction_that_began_before_the_scan_is_not_saved(open_memory, address):
    class ScanningModel:
        def chat(self, messages, **options):
            if not memory.scan(confirm=True).found:
                return ChatReply(content='{"entities": [], "claims": []}')
            memory.call("memory_flush", {"seconds": 0})
            return ChatReply(content=json.dumps({"entities": [{"name": TOKEN, "kind": "other"}], "claims": []}))

    memory = open_memory(llm=ScanningModel())
    memory.remember(f"The bot uses {TOKEN}.")
    memory.flush()
    assert holding(address, SECRETS) == {}


@sqlite_only
def test_a_server_scans_for_an_admin_key_only(address):
    with in_thread(address) as server:
        with server.memory(server.key("default", "write")) as writer:
            writer.remember(f"password={PASSWORD}")
            with pytest.raises(DeniedError):
                writer.scan()
        with server.memory(server.key("default", "admin")) as admin:
            assert admin.scan(confirm=True).masked == 1


@sqlite_only
def test_the_async_library_scans(address):
    async def scan():
        async with AsyncMemory(address, config=NO_MODEL) as memory:
            await memory.remember(f"password={PASSWORD}")
            return await memory.scan()

    assert asyncio.run(scan()).found == 1


@pytest.mark.usefixtures("shell")
def test_the_command_masks_only_on_confirmation(address):
    id = invoke("remember", f"password={PASSWORD}").stdout.strip()
    invoke("remember", "Hello.", "--workspace", "other")
    listed = invoke("scan", code=1)
    assert f"{id}  episodes.content  password" in listed.stdout and "--workspace: other" in listed.stderr
    assert PASSWORD not in listed.output
    assert json.loads(invoke("scan", "--json", code=1).stdout)["found"] == 1
    assert "Masked 1." in invoke("scan", "--confirm").stdout
    assert "Found no credentials" in invoke("scan").stdout


@sqlite_only
@pytest.mark.usefixtures("shell")
@pytest.mark.parametrize(("answer", "code"), [(b"n\n", 1), (b"y\n", 0)])
def test_the_command_asks_on_a_terminal(address, answer, code):
    controller, terminal = pytest.importorskip("pty").openpty()
    invoke("remember", f"password={PASSWORD}")
    os.write(controller, answer)
    done = subprocess.run([*ERSTWHILE, "scan"], stdin=terminal, stdout=terminal, timeout=60)
    os.close(terminal)
    os.close(controller)
    assert (done.returncode, bool(holding(address, SECRETS))) == (code, bool(code))
