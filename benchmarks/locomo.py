"""Evidence recall@10 on LoCoMo, beside plain BM25: `python -m benchmarks.locomo PATH`."""

import argparse
import json
import re
import secrets
import sqlite3
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import groupby
from pathlib import Path
from statistics import mean
from typing import Any, Literal

import numpy as np

from erstwhile import Memory
from erstwhile.config import EmbedderConfig
from erstwhile.providers.embedding import embedding_model
from erstwhile.text.terms import STOP_WORDS

K = 10
CATEGORIES = {1: "multi-hop", 2: "temporal", 3: "open-domain", 4: "single-hop"}

# From a question to the indexes of the turns that it finds.
Search = Callable[[str], list[int]]


@dataclass(frozen=True)
class Question:
    text: str
    category: int
    evidence: frozenset[int]
    # Evidence that names no turn can't be found, and still counts against the score.
    size: int

    def recall(self, found: list[int]) -> float:
        return len(self.evidence.intersection(found[:K])) / self.size


@dataclass(frozen=True)
class Conversation:
    turns: list[dict[str, Any]]
    questions: list[Question]


def load(path: Path) -> list[Conversation]:
    return [_conversation(sample) for sample in json.loads(path.read_text("utf-8"))]


def _conversation(sample: dict[str, Any]) -> Conversation:
    talk = sample["conversation"]
    turns: list[dict[str, Any]] = []
    places: dict[str, int] = {}
    for session in sorted((name for name in talk if re.fullmatch(r"session_\d+", name)), key=lambda n: int(n[8:])):
        at = datetime.strptime(talk[f"{session}_date_time"], "%I:%M %p on %d %B, %Y").replace(tzinfo=UTC)
        for turn in talk[session]:
            image = f" [image: {turn['blip_caption']}]" if turn.get("blip_caption") else ""
            places[turn["dia_id"]] = len(turns)
            turns.append({"content": turn["text"] + image, "author": turn["speaker"], "timestamp": at})
    questions = []
    for asked in sample["qa"]:
        named = {name for entry in asked.get("evidence", ()) for name in re.findall(r"D\d+:\d+", entry)}
        if asked["category"] in CATEGORIES and named:
            evidence = frozenset(places[name] for name in named if name in places)
            questions.append(Question(asked["question"], asked["category"], evidence, len(named)))
    return Conversation(turns, questions)


@contextmanager
def remembered(
    turns: list[dict[str, Any]], store: str | None, config: str | None
) -> Iterator[tuple[Memory, list[str]]]:
    """A new workspace that holds the turns, and their ids."""
    with (
        tempfile.TemporaryDirectory() as folder,
        Memory(store or Path(folder, "locomo.db"), f"locomo-{secrets.token_hex(4)}", config or {}) as memory,
    ):
        ids = memory.remember(turns)
        if (left := memory.flush()).pending:
            raise SystemExit(f"The turns could not be enriched: {left}")
        yield memory, ids


def through(memory: Memory, ids: list[str], type: Literal["message"] | None = None) -> Search:
    """A fact among the hits takes a place, and is no evidence."""
    places = {id: place for place, id in enumerate(ids)}
    return lambda question: [places.get(hit.id, -1) for hit in memory.recall(question, K, type=type)]


@contextmanager
def aged(conversation: Conversation, store: str | None, config: str | None) -> Iterator[tuple[Memory, list[str]]]:
    """The same, with each session recorded and consolidated at its own date, a year after the last."""
    now = conversation.turns[0]["timestamp"]
    with (
        tempfile.TemporaryDirectory() as folder,
        Memory(
            store or Path(folder, "locomo.db"), f"locomo-{secrets.token_hex(4)}", config or {}, lambda: now
        ) as memory,
    ):
        ids = []
        for now, session in groupby(conversation.turns, lambda turn: turn["timestamp"]):  # noqa: B007 - the clock reads it
            ids += memory.remember(list(session))
            memory.consolidate()
        now += timedelta(days=365)
        memory.consolidate()
        memory.flush()
        yield memory, ids


@contextmanager
def plain_bm25(turns: list[dict[str, Any]]) -> Iterator[Search]:
    """SQLite's own BM25 over "author: text", with Porter stemming and no stop words in the query."""
    with closing(sqlite3.connect(":memory:")) as index:
        index.execute("CREATE VIRTUAL TABLE turns USING fts5(text, tokenize='porter unicode61')")
        rows = [(place, f"{turn['author']}: {turn['content']}") for place, turn in enumerate(turns)]
        index.executemany("INSERT INTO turns (rowid, text) VALUES (?, ?)", rows)

        def search(question: str) -> list[int]:
            words = [word for word in re.findall(r"\w\w+", question.lower()) if word not in STOP_WORDS]
            match = " OR ".join(f'"{word}"' for word in words) or '""'
            return [row[0] for row in index.execute("SELECT rowid FROM turns(?) ORDER BY rank LIMIT ?", (match, K))]

        yield search


def vectors_alone(turns: list[dict[str, Any]]) -> Search:
    model = embedding_model(EmbedderConfig())
    assert model is not None
    vectors = model.documents([f"{turn['author']}: {turn['content']}" for turn in turns])
    return lambda question: np.argsort(-vectors @ model.queries([question])[0]).tolist()


class Table:
    def __init__(self) -> None:
        self._scores: defaultdict[str, list[tuple[int, float]]] = defaultdict(list)

    def score(self, method: str, conversation: Conversation, search: Search) -> None:
        self._scores[method] += [
            (question.category, question.recall(search(question.text))) for question in conversation.questions
        ]

    def show(self) -> None:
        print(f"| Method | Recall@{K} | {' | '.join(CATEGORIES.values())} |\n{'|---' * (2 + len(CATEGORIES))}|")
        for method, scores in self._scores.items():
            columns = [
                [score for category, score in scores if wanted in (None, category)] for wanted in (None, *CATEGORIES)
            ]
            print(f"| {method} | {' | '.join(f'{mean(column):.3f}' if column else '' for column in columns)} |")
        print(f"\n{len(scores)} questions")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, help="LoCoMo's JSON file")
    parser.add_argument("--store", help="Default: a temporary SQLite file")
    parser.add_argument("--config", help="Default: the default settings")
    parser.add_argument("--aged", action="store_true", help="Also measure after consolidation and a year of fading")
    parser.add_argument("--vectors", action="store_true", help="Also measure the embedding model alone")
    arguments = parser.parse_args()
    table = Table()
    for conversation in load(arguments.path):
        with plain_bm25(conversation.turns) as search:
            table.score("Plain BM25", conversation, search)
        with remembered(conversation.turns, arguments.store, arguments.config) as (memory, ids):
            table.score("Erstwhile", conversation, through(memory, ids))
        if arguments.vectors:
            table.score("Vectors alone", conversation, vectors_alone(conversation.turns))
        if arguments.aged:
            with aged(conversation, arguments.store, arguments.config) as (memory, ids):
                table.score("A year on, episodes alone", conversation, through(memory, ids, "message"))
                table.score("A year on, facts taking places too", conversation, through(memory, ids))
    table.show()


if __name__ == "__main__":
    main()
