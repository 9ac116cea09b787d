import json
import subprocess
import sys
from contextlib import closing

from erstwhile.store import open_store

PROGRAM = """
import json, sys, typing
from concurrent.futures import ThreadPoolExecutor
from erstwhile import Memory

loaded = {"imported": list(sys.modules)}
for name, method in vars(Memory).items():
    if callable(method) and not name.startswith("_"):
        typing.get_type_hints(method)
with Memory(sys.argv[1], config={"embedder": {"provider": "none"}}) as memory:
    memory.remember("The kiln is fired on Fridays.")
    loaded["written"] = list(sys.modules)
    calls = [memory.brief, memory.status, memory.runs, memory.tasks, lambda: memory.call("memory_list")["episodes"]]
    with ThreadPoolExecutor(len(calls)) as pool:
        list(pool.map(lambda call: call(), calls))
print(json.dumps(loaded))
"""


def test_a_program_imports_only_what_it_uses_and_threads_may_race_for_the_rest(tmp_path):
    with closing(open_store(address := str(tmp_path / "m.db"))):
        result = subprocess.run([sys.executable, "-c", PROGRAM, address], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    loaded = json.loads(result.stdout)
    assert {"sqlalchemy", "erstwhile.knowledge", "erstwhile.extraction"}.isdisjoint(loaded["imported"])
    unused = {"sqlalchemy.dialects.postgresql", "alembic", "erstwhile.context", "erstwhile.importers"}
    assert unused.isdisjoint(loaded["written"])
