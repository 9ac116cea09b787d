"""One system in a process of its own. It reads a request a line, and answers with its result and its time."""

import json
import os
import sqlite3
import sys
import time
import uuid
from pathlib import Path
from typing import Any, Protocol

Turns = list[dict[str, Any]]
K = 10


class System(Protocol):
    def add(self, turns: Turns) -> None: ...

    def settle(self) -> None:
        """Returns when all that was added can be found by meaning."""

    def search(self, query: str) -> list[str]: ...


def _model(model: Path, threads: int) -> Any:
    from benchmarks.peers.minilm import MiniLm

    return MiniLm(model, threads)


class Erstwhile:
    def __init__(self, folder: Path, model: Path, threads: int) -> None:
        from erstwhile import Memory

        self._memory = Memory(folder / "memory.db", config={"embedder": {"threads": threads}})

    def add(self, turns: Turns) -> None:
        self._memory.remember(turns)

    def settle(self) -> None:
        if (left := self._memory.flush()).pending:
            raise RuntimeError(f"not enriched: {left}")

    def search(self, query: str) -> list[str]:
        hits = self._memory.recall(query, K)
        if hits.notices:
            raise RuntimeError(f"not a full search: {hits.notices}")
        return [hit.content for hit in hits]


class _Peer:
    def settle(self) -> None:
        """A peer embeds before `add` returns."""


class Mem0(_Peer):
    def __init__(self, folder: Path, model: Path, threads: int) -> None:
        from mem0 import Memory

        self._model = _model(model, threads)
        # mem0 builds clients for these two. Neither is called, and they point at loopback in case.
        unused = {"provider": "openai", "config": {"api_key": "none", "openai_base_url": "http://127.0.0.1:9"}}
        vectors = {"path": str(folder / "qdrant"), "on_disk": True, "embedding_model_dims": 384}
        self._memory = Memory.from_config(
            {"llm": unused, "embedder": unused, "history_db_path": str(folder / "history.db")}
            | {"vector_store": {"provider": "qdrant", "config": vectors}}
        )
        self._memory.embedding_model = self

    def embed(self, text: str, action: str | None = None) -> Any:
        return self._model([text])[0]

    def embed_batch(self, texts: list[str], action: str | None = None) -> Any:
        return self._model(texts)

    def add(self, turns: Turns) -> None:
        messages = [{"role": "user", "name": turn["author"], "content": turn["content"]} for turn in turns]
        self._memory.add(messages, user_id="all", infer=False)

    def search(self, query: str) -> list[str]:
        return [hit["memory"] for hit in self._memory.search(query, top_k=K, filters={"user_id": "all"})["results"]]


class LangGraph(_Peer):
    def __init__(self, folder: Path, model: Path, threads: int) -> None:
        from langgraph.store.sqlite import SqliteStore

        connection = sqlite3.connect(folder / "store.db", isolation_level=None, check_same_thread=False)
        index = {"dims": 384, "embed": _model(model, threads), "text_fields": ["content"]}
        self._store = SqliteStore(connection, index=index)
        self._store.setup()

    def add(self, turns: Turns) -> None:
        from langgraph.store.base import PutOp

        self._store.batch([PutOp(("all",), uuid.uuid4().hex, turn) for turn in turns])

    def search(self, query: str) -> list[str]:
        return [hit.value["content"] for hit in self._store.search(("all",), query=query, limit=K)]


class Chroma(_Peer):
    def __init__(self, folder: Path, model: Path, threads: int) -> None:
        import chromadb

        self._model = _model(model, threads)
        self._collection = chromadb.PersistentClient(folder).get_or_create_collection("all", embedding_function=None)

    def add(self, turns: Turns) -> None:
        texts = [turn["content"] for turn in turns]
        fields = [{name: value for name, value in turn.items() if name != "content"} for turn in turns]
        self._collection.add([uuid.uuid4().hex for _ in turns], self._model(texts), fields, texts)

    def search(self, query: str) -> list[str]:
        return list(self._collection.query(self._model([query]), n_results=K)["documents"][0])


SYSTEMS = {"Erstwhile": Erstwhile, "mem0": Mem0, "LangGraph": LangGraph, "Chroma": Chroma}


def main(name: str, folder: str, model: str, threads: str) -> None:
    # Whatever a library prints must not be taken for an answer.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    system = SYSTEMS[name](Path(folder), Path(model), int(threads))
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        began = time.perf_counter()
        result = getattr(system, method)(*arguments)
        print(json.dumps([result, time.perf_counter() - began]), file=answers, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
