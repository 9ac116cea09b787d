"""Evidence recall@10 on BEAM's chats between a user and an assistant: `python -m benchmarks.beam PATH`."""

import argparse
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import mean
from typing import Any

from benchmarks.locomo import K, plain_bm25, remembered, through
from erstwhile import Memory

REPLY_QUESTIONS = Path(__file__).with_name("data") / "reply_questions.jsonl"


@dataclass(frozen=True)
class Question:
    """Messages are named by their indexes in the chat."""

    text: str
    # None for a question that is ours, and not BEAM's.
    ability: str | None
    evidence: frozenset[int]
    by_assistant: frozenset[int]
    # For an update, the messages with the old value and those with the new one.
    old: frozenset[int]
    new: frozenset[int]

    def measures(self, found: list[int]) -> Iterator[tuple[str, float]]:
        found = found[:K]
        if self.ability is None:
            yield "A reply is in the top 3", not self.evidence.isdisjoint(found[:3])
            return
        for name in ("BEAM", self.ability):
            yield name, len(self.evidence.intersection(found)) / len(self.evidence)
        if self.by_assistant:
            yield "The assistant's evidence", len(self.by_assistant.intersection(found)) / len(self.by_assistant)
        if self.old and self.new and self.old != self.new:
            first = next((index for index in found if index in self.old | self.new), None)
            yield "The update is above the old value", first in self.new


@dataclass(frozen=True)
class Chat:
    turns: list[dict[str, Any]]
    questions: list[Question]


def load(path: Path) -> list[Chat]:
    ours = [json.loads(line) for line in REPLY_QUESTIONS.read_text("utf-8").splitlines()]
    chats = map(json.loads, path.read_text("utf-8").splitlines())
    return [_chat(chat, [asked for asked in ours if asked["chat"] == chat["chat"]]) for chat in chats]


def _chat(chat: dict[str, Any], more_questions: list[dict[str, Any]]) -> Chat:
    messages = chat["messages"]
    places = {message["id"]: place for place, message in enumerate(messages)}
    questions = []
    for asked in [*chat["questions"], *more_questions]:
        evidence, old, new = (
            frozenset(map(places.__getitem__, asked.get(key) or ())) for key in ("evidence", "old", "new")
        )
        if evidence:
            by_assistant = frozenset(place for place in evidence if messages[place]["role"] == "assistant")
            questions.append(Question(asked["question"], asked.get("ability"), evidence, by_assistant, old, new))
    turns = [
        {"content": message["content"], "author": message["role"], "timestamp": message["timestamp"]}
        for message in messages
    ]
    return Chat(turns, questions)


def sizes(memory: Memory, question: str) -> Iterator[tuple[str, float]]:
    reply = memory.call("memory_recall", {"query": question, "k": K, "type": "message"})
    yield "Characters of `content` in ten hits", sum(len(hit["content"]) for hit in reply["hits"])
    yield "Characters of `llmContent`", len(reply["llmContent"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, help="The chats, one JSON object a line")
    parser.add_argument("--store", help="Default: a temporary SQLite file")
    parser.add_argument("--config", help="Default: the default settings")
    arguments = parser.parse_args()
    results: defaultdict[str, defaultdict[str, list[float]]] = defaultdict(lambda: defaultdict(list))

    def note(method: str, measures: Iterable[tuple[str, float]]) -> None:
        for name, value in measures:
            results[name][method].append(value)

    for chat in load(arguments.path):
        with remembered(chat.turns, arguments.store, arguments.config) as (memory, ids), plain_bm25(chat.turns) as bm25:
            search = through(memory, ids, "message")
            for question in chat.questions:
                note("Erstwhile", question.measures(search(question.text)))
                note("Erstwhile", sizes(memory, question.text) if question.ability else ())
                note("BM25", question.measures(bm25(question.text)))
    print("| Measure | Erstwhile | Plain BM25 | Questions |\n|---|---|---|---|")
    for name, by_method in sorted(results.items()):
        means = (f"{mean(values):.3f}" if (values := by_method[method]) else "" for method in ("Erstwhile", "BM25"))
        print(f"| {name} | {' | '.join(means)} | {len(by_method['Erstwhile'])} |")


if __name__ == "__main__":
    main()
