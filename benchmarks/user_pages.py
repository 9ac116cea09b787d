"""How the pages of users, briefs and projects grow: `python -m benchmarks.user_pages LOCOMO_FILE [--postgres URL]`.

On PostgreSQL it works in schemas of its own, which it drops unless `--folder` is given.
"""

import argparse
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from benchmarks import pages, targets
from benchmarks.bulk_stores import QUIET, TURNS_PER_SESSION, WORKSPACE, Stores, load
from benchmarks.cheap_embedders import Scatter
from benchmarks.corpus import Corpus
from erstwhile import Memory
from erstwhile.providers.embedding import EmbeddingModel
from erstwhile.store import jobs, open_store
from erstwhile.web.rendering import url

_USER = "user-1"
_STATUSES = ["todo", "in_progress", "blocked", "done"]
_EPISODES_PER_RUN = 200
# Building takes time in proportion to the text, and the pages depend on the number of episodes.
_MAX_WORDS = 10
_STATEMENTS = [
    *("I'm allergic to peanuts.", "I live in Leeds.", "I moved to Bristol last week.", "I teach chemistry."),
    *("Always give me measurements in metric.", "I prefer trains to planes.", "I'm saving for a boat."),
]


def episodes(corpus: Corpus, size: int) -> Iterator[dict[str, Any]]:
    """Of every ten sessions, six are each a new user's chat, three are coding sessions, and one updates tickets."""
    start = datetime.now(UTC) - timedelta(minutes=size + 60)
    for number, turn in enumerate(islice(corpus.turns(), size)):
        session, role = number // TURNS_PER_SESSION, ("user", "assistant")[number % 2]
        episode = {
            "content": " ".join(turn["content"].split()[:_MAX_WORDS]),
            "timestamp": start + timedelta(minutes=number),
        }
        message = episode | {"author": role, "metadata": {"role": role, "conversation_id": f"session-{session}"}}
        if session % 10 < 6:
            yield message | {"scope": f"user-{session}"}
        elif session % 10 < 9:
            yield message | {"source": "claude-code"}
        else:
            ticket = {"ticket_id": f"T-{number}", "status": _STATUSES[number % 4], "assignee": f"agent-{number % 3}"}
            yield episode | {"type": "task", "metadata": ticket}


def fill(corpus: Corpus, size: int, address: str) -> None:
    """The bulk is only indexed and embedded. The measured user and the project are then learned as usual."""
    load(address, episodes(corpus, size), EmbeddingModel(Scatter()))
    with closing(open_store(address)) as store, store.write(WORKSPACE) as tx:
        for kind in jobs.KINDS:
            jobs.remove(tx, sorted(jobs.positions(tx, kind)), [kind])
    with Memory(address, config=QUIET, embedder=Scatter()) as memory:
        for number, text in enumerate(_STATEMENTS):
            memory.add_messages([{"role": "user", "content": text}], _USER, conversation=f"about-me-{number}")
        memory.add_messages([{"role": "user", "content": "Never force-push to main."}])
        calls = [
            {"tool": "Bash", "args": {"command": "pytest"}, "error": "ModuleNotFoundError: No module named 'yaml'"},
            {"tool": "Bash", "args": {"command": "pip install pyyaml"}, "result": "Successfully installed"},
            {"tool": "Bash", "args": {"command": "pytest"}, "result": "12 passed"},
        ]
        for number in range(3):
            memory.record(tool_graph=calls, goal=f"Fix bug {number}", outcome="success")
        steps = [{"number": n, "method": "tools.call", "digest": "d", "started_ms": n} for n in range(1, 11)]
        for _ in range(size // _EPISODES_PER_RUN):
            run = memory.call("runs_start", {"agent": "builder"})["id"]
            memory.call("runs_finish", {"id": run, "status": "completed", "steps": steps})
        memory.flush()


def paths(address: str, question: str) -> dict[str, str]:
    with Memory(address, config=QUIET, embedder=Scatter()) as memory:
        message = memory.list(scope=_USER, metadata={"conversation_id": "session-1"}).episodes[10].id
        statement = memory.profile(_USER).statements[0].id
        run = memory.call("runs_list", {"limit": 1})["runs"][0]["id"]
        if not all(memory.call("memory_project")[part] for part in ("commands", "fixes", "rules", "prompts")):
            raise SystemExit("The project view would be empty.")
    of_user = partial(url, scope=_USER)
    return {
        "Users": "/ui/users",
        "Users, found by name": url("/ui/users", q="user-11"),
        "Users, found by a part of a name": url("/ui/users", q="SER-11"),
        "A profile": of_user("/ui/user"),
        "Its history": of_user("/ui/user/history"),
        "A user's conversations": of_user("/ui/user/conversations"),
        "A conversation": of_user("/ui/user/conversation", name="session-1"),
        "A user's export": of_user("/ui/user/export"),
        "Erasure preview": of_user("/ui/user/erase"),
        "Search in a scope": of_user("/ui/search", q=question),
        "Search in a scope, no query": of_user("/ui/search"),
        "A user's brief": of_user("/ui/brief", task=question),
        "A hook's brief": url("/ui/brief", task=question, **{"for": "hook"}),
        "Project": "/ui/project",
        "Workspaces": "/ui/workspaces",
        "A message with its neighbours": f"/ui/records/{message}",
        "A statement": f"/ui/records/{statement}",
        "Correct": f"/ui/correct/{statement}",
        "Tasks by assignee": url("/ui/tasks", assignee="agent-1"),
        "A run": f"/ui/runs/{run}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, help="LoCoMo's JSON file, from which the text is drawn")
    parser.add_argument("--postgres", help="The URL of a database with pgvector. Default: SQLite")
    parser.add_argument("--sizes", type=int, nargs=2, default=[1000, 100_000])
    parser.add_argument("--folder", help="Keep the stores for the next run. Default: a temporary folder")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(arguments.folder or stack.enter_context(tempfile.TemporaryDirectory())).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        stores, corpus = Stores(folder, arguments.postgres), Corpus(arguments.path)
        if not arguments.folder:
            stack.callback(stores.drop)
        addresses = [stores.filled(f"pages_{size}", partial(fill, corpus, size)) for size in arguments.sizes]
        targets.heading()
        for name, small, large in pages.compare([(each, paths(each, *corpus.questions(1))) for each in addresses]):
            targets.row(f"{stores.engine}: {name}", f"{large:.1f} ms", f"{small:.1f} ms", large / small, most=3)


if __name__ == "__main__":
    main()
