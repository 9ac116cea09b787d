"""Durable appends, beside raw `sqlite3` with the same durability."""

import json
import random
import secrets
import sqlite3
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from itertools import count, islice
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks import targets
from benchmarks.corpus import Corpus
from erstwhile import Memory

Event = dict[str, Any]
Write = Callable[[list[Event]], object]

_ROUNDS = 5
_SINGLES, _BATCHES, _BATCH = 1000, 5, 1000
_TYPES = ["task_started", "task_completed", "decision", "observation", "handoff", "error"]
_PLAIN_TABLES = """
    CREATE TABLE events (position INTEGER PRIMARY KEY, id, stream, type, agent, timestamp, payload);
    CREATE INDEX by_type ON events (stream, type);
    CREATE INDEX by_agent ON events (stream, agent);
    CREATE INDEX by_time ON events (stream, timestamp);
    CREATE TABLE tags (tag, position, PRIMARY KEY (tag, position)) WITHOUT ROWID;
    CREATE VIRTUAL TABLE search USING fts5(payload, content=events, content_rowid=position);
"""


def events(corpus: Corpus) -> Iterator[Event]:
    rng = random.Random(3)
    for turn in corpus.turns(seed=3):
        tags = [f"area-{rng.randrange(10)}", f"step-{rng.randrange(10)}"]
        yield {
            "type": rng.choice(_TYPES),
            "agent": f"agent-{rng.randrange(8)}",
            "tags": tags,
            "text": turn["content"],
        }


@contextmanager
def through_memory(path: Path, *, background: bool = True) -> Iterator[Write]:
    with Memory(path, config={"background": background}) as memory:
        stream = memory.create_stream("events").id
        # The model is loaded before the clock starts, as it is in a program that has run for a second.
        memory.remember("A first note.")
        memory.flush()

        def write(group: list[Event]) -> None:
            if len(group) > 1:
                batch = [{"content": event["text"], "author": event["agent"], "tags": event["tags"]} for event in group]
                memory.remember(batch, type="event", stream=stream)
            else:
                type, agent, tags, text = group[0].values()
                memory.append(stream, event_type=type, emitting_agent_id=agent, tags=tags, payload=text)

        yield write


def _connect(path: Path) -> "closing[sqlite3.Connection]":
    connection = sqlite3.connect(path, isolation_level="IMMEDIATE")
    connection.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA cache_size=-32768")
    return closing(connection)


@contextmanager
def _same_indexes(path: Path) -> Iterator[Write]:
    """Bare inserts into a store's own tables, so into the same indexes. Nothing is checked, analysed or counted."""
    Memory(path, config={"background": False}).close()
    positions = count(1)
    with _connect(path) as connection:

        def write(group: list[Event]) -> None:
            now = time.time_ns() // 1000
            rows: list[Event] = [
                event | {"at": next(positions), "now": now, "id": f"{now:x}{secrets.token_hex(6)}"} for event in group
            ]
            with connection:
                connection.executemany(
                    "INSERT INTO episodes (workspace, position, id, stream, type, origin, author, label, timestamp, "
                    "recorded_at, pinned, tags, claims, metadata, content) "
                    "VALUES ('default', ?, ?, 'events', 'event', 'stated', ?, ?, ?, ?, 0, ?, '[]', '{}', ?)",
                    [
                        (r["at"], r["id"], r["agent"], r["type"], now, now, json.dumps(r["tags"]), r["text"])
                        for r in rows
                    ],
                )
                connection.executemany(
                    "INSERT INTO facets VALUES ('default', ?, ?, 'events')",
                    [(row["at"], hash(tag)) for row in rows for tag in row["tags"]],
                )
                connection.executemany(
                    "INSERT INTO passages VALUES ('default', :at, :at, 0, 0, 0, '', NULL, NULL, '{}', :text)", rows
                )
                connection.executemany("INSERT INTO search (rowid, terms) VALUES (:at, :text)", rows)
                connection.executemany(
                    "INSERT INTO strengths VALUES ('default', :at, 'stated', :now, 1, 0, 0, 0, 0, NULL)", rows
                )
                connection.executemany(
                    "INSERT INTO jobs VALUES ('default', ?, ?, 0, NULL, 0, NULL)",
                    [(kind, row["at"]) for kind in ("extract", "embed") for row in rows],
                )

        yield write


@contextmanager
def _plain_log(path: Path) -> Iterator[Write]:
    """The least that a searchable log of events could be: three indexes, the tags and FTS5."""
    positions = count(1)
    with _connect(path) as connection:
        connection.executescript(_PLAIN_TABLES)

        def write(group: list[Event]) -> None:
            rows = [(next(positions), secrets.token_hex(12), event) for event in group]
            with connection:
                connection.executemany(
                    "INSERT INTO events VALUES (?, ?, 'events', ?, ?, ?, ?)",
                    [(at, id, event["type"], event["agent"], time.time(), event["text"]) for at, id, event in rows],
                )
                connection.executemany(
                    "INSERT INTO tags VALUES (?, ?)", [(tag, at) for at, _, event in rows for tag in event["tags"]]
                )
                connection.executemany(
                    "INSERT INTO search (rowid, payload) VALUES (?, ?)", [(at, event["text"]) for at, _, event in rows]
                )

        yield write


def _rates(folder: Path, source: Iterator[Event], size: int, writes: int) -> list[float]:
    rates: dict[Callable[[Path], AbstractContextManager[Write]], list[float]] = {
        through_memory: [],
        _same_indexes: [],
        _plain_log: [],
    }
    for _ in range(_ROUNDS):
        batches = [list(islice(source, size)) for _ in range(writes)]
        for writer, samples in rates.items():
            with ExitStack() as stack:
                write = stack.enter_context(
                    writer(Path(stack.enter_context(tempfile.TemporaryDirectory(dir=folder)), "log.db"))
                )
                began = time.perf_counter()
                for batch in batches:
                    write(batch)
                samples.append(size * writes / (time.perf_counter() - began))
    return [median(samples) for samples in rates.values()]


def compare(folder: Path, corpus: Corpus) -> None:
    source = events(corpus)
    for work, size, writes in (("singly", 1, _SINGLES), ("in batches", _BATCH, _BATCHES)):
        ours, same, plain = _rates(folder, source, size, writes)
        work, rate = f"Append {work}", f"{ours:,.0f}/s"
        targets.row(work, rate, f"a plain log {plain:,.0f}/s", ours / plain, least=0.4 if size == 1 else None)
        targets.row(work, rate, f"the same indexes {same:,.0f}/s", ours / same, least=0.4 if size == 1 else 0.2)
