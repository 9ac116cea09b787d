"""How reads grow with a workspace: `python -m benchmarks.scale_reads LOCOMO_FILE [--postgres URL]`.

On PostgreSQL it works in schemas of its own, which it drops unless `--folder` is given.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from functools import partial
from itertools import islice, pairwise
from pathlib import Path
from statistics import mean, median
from unittest.mock import patch

from sqlalchemy import update

from benchmarks import round_trips, targets
from benchmarks.bulk_stores import EPISODES_PER_USER, QUIET, WORKSPACE, Stores, execute, load, users_turns
from benchmarks.cheap_embedders import EMBEDDERS
from benchmarks.corpus import Corpus
from benchmarks.server_load import served
from erstwhile import Memory, auth
from erstwhile.log import streams
from erstwhile.providers.embedding import EmbeddingModel
from erstwhile.store import open_store, schema

PARTS = ("users", "across", "long", "archived", "ticket", "suggest", "trips")
_EMBEDDER = EMBEDDERS["words"]
_FEW_USERS, _MANY_USERS = 30, 300
_WARM_UP, _QUERIES = 10, 60
_ACTIVE_EPISODES, _FEW_ARCHIVED = 1000, 400
_FEW_TICKETS, _RUNS = 300, 200
_BLOCKS = """SELECT sum(heap_blks_read + heap_blks_hit + idx_blks_read + idx_blks_hit)
    FROM pg_statio_user_tables WHERE schemaname = current_schema()"""


def _open(address: str) -> Memory:
    return Memory(address, config=QUIET, embedder=_EMBEDDER)


def _medians(calls: Sequence[Callable[[int], object]]) -> list[float]:
    """The median milliseconds of each call. They take turns, and each turn has its own number."""
    times: list[list[float]] = [[] for _ in calls]
    for number in range(_WARM_UP + _QUERIES):
        for call, own in zip(calls, times, strict=True):
            began = time.perf_counter()
            if not call(number):
                raise SystemExit(f"Call {number} found nothing.")
            own.append(1000 * (time.perf_counter() - began))
    return [median(own[_WARM_UP:]) for own in times]


class Benchmark:
    def __init__(self, stores: Stores, corpus: Corpus) -> None:
        self._stores = stores
        self._corpus = corpus
        self._questions = corpus.questions(_WARM_UP + _QUERIES)

    def _row(self, work: str, calls: Sequence[Callable[[int], object]], most: float) -> None:
        ours, other = _medians(calls)
        targets.row(f"{self._stores.engine}: {work}", f"{ours:.1f} ms", f"{other:.1f} ms", ours / other, most=most)

    def _compare(self, work: str, addresses: Sequence[str], call: Callable[[Memory, int], object], most: float) -> None:
        with ExitStack() as stack:
            self._row(work, [partial(call, stack.enter_context(_open(address))) for address in addresses], most)

    def _of_users(self, users: int) -> str:
        fill = partial(load, episodes=users_turns(self._corpus, users), model=EmbeddingModel(_EMBEDDER))
        return self._stores.filled(f"users_{users}", fill)

    def _recall_of_user(self, memory: Memory, number: int) -> object:
        return memory.recall(self._questions[number], scope=f"user-{number % _FEW_USERS}")

    def _recall_across(self, memory: Memory, number: int) -> list[str]:
        return [hit.id for hit in memory.recall(self._questions[number], all_scopes=True)]

    def users(self) -> None:
        addresses = [self._of_users(users) for users in (_MANY_USERS, _FEW_USERS)]
        work = f"one user's recall among {_MANY_USERS} users, over {_FEW_USERS}"
        self._compare(work, addresses, self._recall_of_user, 1.25)
        if self._stores.url:
            many, few = map(self._blocks_per_recall, addresses)
            targets.row("PostgreSQL: the same, in blocks read", f"{many:.0f}", f"{few:.0f}", many / few, most=1.5)

    def _blocks_per_recall(self, address: str) -> float:
        def blocks() -> int:
            # A connection reports its counts as it ends.
            time.sleep(1)
            return int(execute(address, _BLOCKS)[0][0])

        before = blocks()
        with _open(address) as memory:
            for number in range(_QUERIES):
                self._recall_of_user(memory, number)
        return (blocks() - before) / _QUERIES

    def across(self) -> None:
        addresses = [self._of_users(users) for users in (_MANY_USERS, _FEW_USERS)]
        sizes = [f"{users * EPISODES_PER_USER:,}" for users in (_MANY_USERS, _FEW_USERS)]
        self._compare(f"recall across scopes at {sizes[0]}, over {sizes[1]}", addresses, self._recall_across, 2)
        if self._stores.url:
            from erstwhile.store.postgres import search

            with _open(addresses[0]) as memory:
                found = [self._recall_across(memory, number) for number in range(_QUERIES)]
                with patch.object(search, "SCORED_MATCHES", 10**9):
                    exact = [self._recall_across(memory, number) for number in range(_QUERIES)]
            share = mean(len(set(ours) & set(other)) / len(other) for ours, other in zip(found, exact, strict=True))
            targets.row("PostgreSQL: its share of the top ten when every keyword match is scored", "", "", share)

    def long(self) -> None:
        words = " ".join(turn["content"] for turn in islice(self._corpus.turns(seed=2), 1000)).split()
        with _open(self._of_users(_MANY_USERS)) as memory:

            def recall(length: int, scoped: bool, number: int) -> object:
                query = " ".join(words[60 * number :][:length])
                return memory.recall(query, scope="user-0") if scoped else memory.recall(query, all_scopes=True)

            for scoped, where in ((False, "across scopes"), (True, "in a scope")):
                calls = [partial(recall, length, scoped) for length in (60, 6)]
                self._row(f"a 60-word query over a 6-word one, {where}", calls, 4)

    def archived(self) -> None:
        def fill(number: int, address: str) -> None:
            with closing(open_store(address)) as store:
                with store.write(WORKSPACE) as tx:
                    ids = [streams.create(tx, "Finished", datetime.now(UTC), None).id for _ in range(number)]
                turns = self._corpus.turns()
                active = list(islice(turns, _ACTIVE_EPISODES))
                finished = [next(turns) | {"stream": id} for id in ids]
                load(address, finished + active, EmbeddingModel(_EMBEDDER))
                with store.write(WORKSPACE) as tx:
                    tx.run(update(schema.streams).where(schema.streams.c.title == "Finished").values(archived=True))

        numbers = (10 * _FEW_ARCHIVED, _FEW_ARCHIVED)
        addresses = [self._stores.filled(f"archived_{number}", partial(fill, number)) for number in numbers]
        work = f"recall with {numbers[0]:,} archived streams, over {numbers[1]}"
        self._compare(work, addresses, lambda memory, number: memory.recall(self._questions[number]), 1.5)

    def ticket(self) -> None:
        def fill(tickets: int, address: str) -> None:
            with _open(address) as memory:
                for status in ("todo", "done"):
                    fields = [{"ticket_id": f"T-{number}", "status": status} for number in range(tickets)]
                    for start in range(0, tickets, 1000):
                        updates = [{"content": f"Now {status}", "metadata": own} for own in fields[start:][:1000]]
                        memory.remember(updates, type="task")

        numbers = (10 * _FEW_TICKETS, _FEW_TICKETS)
        addresses = [self._stores.filled(f"tickets_{number}", partial(fill, number)) for number in numbers]
        work = f"one ticket among {numbers[0]:,}, over {numbers[1]}"
        self._compare(work, addresses, lambda memory, number: memory.tasks(ticket_id=f"T-{number}"), 1.5)

    def suggest(self) -> None:
        def fill(address: str) -> None:
            with _open(address) as memory:
                for number in range(_RUNS):
                    tools = ["find_order", f"check_rule_{number % 7}", ("refund", "exchange")[number % 2], "notify"]
                    calls = [{"tool": tool, "args": {"order": number}} for tool in tools]
                    goal = f"Please {tools[2]} order {number}"
                    memory.record(goal=goal, tool_graph=calls, outcome="success")
                    # As many end users have a run each, whose structure a new one is given too.
                    calls.insert(1, {"tool": tools[2], "error": f"rule {number % 7} was not checked"})
                    memory.record(goal=goal, tool_graph=calls, outcome="success", scope=f"user-{number}")
                memory.consolidate()

        with _open(self._stores.filled("users_runs", fill)) as memory:
            calls = [
                lambda number: memory.suggest("Refund my order", scope=f"new-{number}").next,
                lambda _: memory.suggest("Refund my order").next,
            ]
            self._row("`suggest` for a new end user, over no scope", calls, 2)

    def trips(self) -> None:
        """Through a real server with the default model: with the key's check, BEGIN and COMMIT."""
        if not self._stores.url:
            return
        turns = list(islice(self._corpus.turns(), 3 * EPISODES_PER_USER))
        replies = [" ".join(turn["content"] for turn in turns[start:][:6]) for start in range(60, 300, 6)]

        def fill(address: str) -> None:
            with Memory(address, "notes", QUIET) as notes, Memory(address, "chats", QUIET) as chats:
                notes.remember([{"content": turn["content"], "author": turn["author"]} for turn in turns[:100]])
                notes.remember([{"content": turn["content"]} for turn in turns[100:]], scope="ann", type="document")
                for turn, reply in zip(turns[:40], replies, strict=True):
                    said = [{"role": "user", "content": turn["content"]}, {"role": "assistant", "content": reply}]
                    chats.add_messages(said, scope="ann")
                notes.flush()
                chats.flush()

        address = self._stores.filled("trips", fill)
        with closing(open_store(address)) as store:
            keys = {name: auth.create_key(store, name, "read")[0] for name in ("notes", "chats")}
        cases = [("notes", "ann", "in a scope"), ("notes", None, "with no scope")]
        cases += [("chats", "ann", "in a chat with an assistant, with a profile")]
        with round_trips.counting(address) as proxy, served(proxy.url, **QUIET) as url:
            for workspace, scope, where in cases:
                counts = [proxy.count]
                with Memory(url, api_key=keys[workspace]) as memory:
                    for question in self._questions:
                        memory.recall(question, scope=scope)
                        counts.append(proxy.count)
                each = [after - before for before, after in pairwise(counts[_WARM_UP:])]
                work = f"PostgreSQL: SQL round trips of a recall {where}"
                targets.row(work, f"median {median(each):g}", f"mean {mean(each):.1f}", median(each), most=8)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, help="LoCoMo's JSON file, from which the text is drawn")
    parser.add_argument("--postgres", help="The URL of a database with pgvector. Default: SQLite")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--folder", help="Keep the stores for the next run. Default: a temporary folder")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(arguments.folder or stack.enter_context(tempfile.TemporaryDirectory())).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        stores = Stores(folder, arguments.postgres)
        if not arguments.folder:
            stack.callback(stores.drop)
        benchmark = Benchmark(stores, Corpus(arguments.path))
        targets.heading()
        for name in arguments.only:
            getattr(benchmark, name)()


if __name__ == "__main__":
    main()
