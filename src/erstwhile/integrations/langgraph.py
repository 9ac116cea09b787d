"""LangGraph's long-term store, kept in a memory's values."""

import operator
import threading
import time
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import numpy as np
from anyio import to_thread
from numpy.typing import NDArray

from erstwhile.async_memory import AsyncMemory
from erstwhile.errors import InvalidError, UnavailableError, quoted, suggestion
from erstwhile.integrations.base import Values, blocking, call
from erstwhile.memory import Memory
from erstwhile.text.hashing import digest
from erstwhile.text.terms import STOP_WORDS, index_terms
from erstwhile.types.base import JsonObject

if TYPE_CHECKING:
    from langchain_core.embeddings import Embeddings

_EQUALITIES = {"$eq": operator.eq, "$ne": operator.ne}
_ORDERS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
_TEXTS_A_CALL = 32
_CHARACTERS_EMBEDDED = 4000
_VECTORS_KEPT = 20_000

Vector = NDArray[np.float32]


def fits(value: Any, wanted: Any) -> bool:
    if isinstance(wanted, dict):
        if any(name.startswith("$") for name in wanted):
            return all(_holds(value, name, operand) for name, operand in wanted.items())
        return isinstance(value, dict) and all(fits(value.get(name), inner) for name, inner in wanted.items())
    if isinstance(wanted, list | tuple):
        return isinstance(value, list) and len(value) == len(wanted) and all(map(fits, value, wanted))
    return bool(value == wanted)


def _holds(value: Any, name: str, operand: Any) -> bool:
    if name in _EQUALITIES:
        return bool(_EQUALITIES[name](value, operand))
    if name not in _ORDERS:
        raise InvalidError(f"the operator {quoted(name)} is unknown; {suggestion(name, _EQUALITIES | _ORDERS)}")
    if (bound := _number(operand)) is None:
        raise InvalidError(f"{name} compares numbers, and {quoted(operand)} is none")
    return (number := _number(value)) is not None and bool(_ORDERS[name](number, bound))


def _number(value: Any) -> float | None:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return None


def has_path(namespace: Sequence[str], end: str, path: Sequence[str]) -> bool:
    """Whether a namespace has a path as its `prefix` or `suffix`. `*` stands for any one label."""
    if end not in ("prefix", "suffix"):
        raise InvalidError(f"match_type {quoted(end)} is unknown; {suggestion(end, ['prefix', 'suffix'])}")
    if len(namespace) < len(path):
        return False
    labels = namespace if end == "prefix" else namespace[len(namespace) - len(path) :]
    return all(wanted in ("*", label) for wanted, label in zip(path, labels, strict=False))


class Similarity:
    """Texts are embedded when first searched, so a write never waits for a model and a new model needs no reindex."""

    def __init__(self, memory: Memory, embeddings: "Embeddings | None") -> None:
        self._memory = memory
        self._embeddings = embeddings
        self._kept: dict[str, Vector] = {}
        self._lock = threading.Lock()

    def best(self, query: str, items: Sequence[Sequence[str]]) -> list[float | None]:
        """For each item, the score of its nearest text; None if it has no text."""
        texts = list(dict.fromkeys(text for item in items for text in item if text.strip()))
        try:
            scores = self._cosines(query, texts) if texts and query.strip() else {}
        except UnavailableError:
            asked = set(index_terms(query)) - STOP_WORDS
            scores = {text: len(asked.intersection(index_terms(text))) / max(len(asked), 1) for text in texts}
        return [max((scores[text] for text in item if text in scores), default=None) for item in items]

    def _cosines(self, query: str, texts: list[str]) -> dict[str, float]:
        if self._embeddings:
            model, asked = "", _unit(self._embeddings.embed_query(query))
        else:
            reply = call(self._memory, "vector_embed", texts=[query[:_CHARACTERS_EMBEDDED]])
            model, asked = reply["model"], _unit(reply["vectors"][0])
        names = {text: digest(model, text) for text in texts}
        with self._lock:
            vectors = {text: self._kept.pop(name) for text, name in names.items() if name in self._kept}
        missing = [text for text in texts if text not in vectors]
        for start in range(0, len(missing), _TEXTS_A_CALL):
            some = missing[start : start + _TEXTS_A_CALL]
            vectors |= zip(some, map(_unit, self._embedded(some)), strict=True)
        with self._lock:
            self._kept |= {names[text]: vector for text, vector in vectors.items()}
            for name in list(self._kept)[:-_VECTORS_KEPT]:
                del self._kept[name]
        return {text: float(vector @ asked) for text, vector in vectors.items()}

    def _embedded(self, texts: list[str]) -> list[list[float]]:
        if self._embeddings:
            return self._embeddings.embed_documents(texts)
        return list(call(self._memory, "vector_embed", texts=[one[:_CHARACTERS_EMBEDDED] for one in texts])["vectors"])


def _unit(numbers: Sequence[float]) -> Vector:
    vector = np.asarray(numbers, dtype=np.float32)
    return np.asarray(vector / (np.linalg.norm(vector) or 1), dtype=np.float32)


try:
    from langgraph.store import base
except ModuleNotFoundError as error:
    raise ImportError('this needs the langgraph extra: in the clone, run pip install ".[langgraph]"') from error


__all__ = ["ErstwhileStore"]

_LABELS_IN_A_KEY = 16


class ErstwhileStore(base.BaseStore):
    """A `BaseStore` on a memory, local or served.

    Args:
        index: LangGraph's settings for search by `query`. Without `embed`, the memory's own model is used.
        ttl: LangGraph's settings for expiry, in minutes.
        scope: Whose items these are. Each scope has its own.
    """

    supports_ttl = True

    def __init__(
        self,
        memory: Memory | AsyncMemory,
        *,
        index: base.IndexConfig | None = None,
        ttl: base.TTLConfig | None = None,
        scope: str | None = None,
    ) -> None:
        self.ttl_config = ttl
        self._values = Values(blocking(memory), "langgraph", scope)
        self._fields = (index or {}).get("fields") or ["$"]
        embed = (index or {}).get("embed")
        self._similarity = Similarity(blocking(memory), base.ensure_embeddings(embed) if embed else None)
        self._last_turn = 0
        self._lock = threading.Lock()

    def batch(self, ops: Iterable[base.Op]) -> list[base.Result]:
        """As in LangGraph's own stores, the reads see none of the batch's writes, and a key's last write wins."""
        listed = list(ops)
        results = [None if isinstance(op, base.PutOp) else self._read(op) for op in listed]
        for put in {(op.namespace, op.key): op for op in listed if isinstance(op, base.PutOp)}.values():
            self._put(put)
        return results

    async def abatch(self, ops: Iterable[base.Op]) -> list[base.Result]:
        return await to_thread.run_sync(self.batch, list(ops))

    def _read(self, op: base.Op) -> base.Result:
        if isinstance(op, base.GetOp):
            if (record := self._values.get(_key(op.namespace, op.key))) is None:
                return None
            return base.Item(**self._shown(record, op.refresh_ttl))
        if isinstance(op, base.SearchOp):
            return self._search(op)
        if isinstance(op, base.ListNamespacesOp):
            return self._namespaces(op)
        raise InvalidError(f"{type(op).__name__} is no operation of a LangGraph store")

    def _put(self, op: base.PutOp) -> None:
        key = _key(op.namespace, op.key)
        if op.value is None:
            self._values.delete(key)
            return
        if op.ttl is not None and op.ttl <= 0:
            raise InvalidError("ttl must be a number of minutes above 0, or None")
        now = datetime.now(UTC).isoformat()
        old = self._values.get(key) or {"created_at": now, "order": self._next_order(op.namespace)}
        seconds = op.ttl and op.ttl * 60
        record = {"namespace": op.namespace, "key": op.key, "value": dict(op.value), "updated_at": now}
        fields = self._fields if op.index is None else op.index or []
        self._values.set(key, old | record | {"fields": fields, "seconds": seconds}, seconds)

    def _next_order(self, namespace: tuple[str, ...]) -> list[int]:
        """Items are listed namespace by namespace, each in the order in which it was first written."""
        with self._lock:
            turn = self._last_turn = max(self._last_turn + 1, time.time_ns() // 1000)
        sibling = next(self._values.under(_folder(namespace), page=1), None)
        return [sibling[1]["order"][0] if sibling else turn, turn]

    def _search(self, op: base.SearchOp) -> list[base.SearchItem]:
        prefix = list(op.namespace_prefix)
        records = [
            record
            for _, record in self._values.under(_branch(prefix))
            if record["namespace"][: len(prefix)] == prefix
            and all(fits(record["value"].get(name), wanted) for name, wanted in (op.filter or {}).items())
        ]
        records.sort(key=lambda record: record["order"])
        scores = self._similarity.best(op.query, list(map(_texts, records))) if op.query else [None] * len(records)
        ranked = sorted(zip(scores, records, strict=True), key=lambda pair: (pair[0] is None, -(pair[0] or 0)))
        return [
            base.SearchItem(**self._shown(record, op.refresh_ttl), score=score)
            for score, record in ranked[op.offset : op.offset + op.limit]
        ]

    def _namespaces(self, op: base.ListNamespacesOp) -> list[tuple[str, ...]]:
        conditions = op.match_conditions or ()
        start = next((one.path for one in conditions if one.match_type == "prefix"), ())
        held = self._values.under(_branch(start[: (*start, "*").index("*")]))
        found = {
            namespace[: op.max_depth]
            for namespace in {tuple(record["namespace"]) for _, record in held}
            if all(has_path(namespace, one.match_type, one.path) for one in conditions)
        }
        return sorted(found)[op.offset : op.offset + op.limit]

    def _shown(self, record: JsonObject, refresh_ttl: bool) -> dict[str, Any]:
        if refresh_ttl and record["seconds"]:
            # A plain write could undo what another process has just put or deleted.
            self._values.swap(_key(record["namespace"], record["key"]), record, record, record["seconds"])
        times = {name: datetime.fromisoformat(record[name]) for name in ("created_at", "updated_at")}
        return {"namespace": tuple(record["namespace"]), "key": record["key"], "value": record["value"], **times}


def _texts(record: JsonObject) -> list[str]:
    return [text for path in record["fields"] for text in base.get_text_at_path(record["value"], path)]


def _branch(labels: Iterable[str]) -> str:
    """The start of every key under a prefix. Labels are hashed, because they may be of any length and keys may not."""
    return "".join(f"{digest(label)[:12]}." for label in list(labels)[:_LABELS_IN_A_KEY])


def _folder(namespace: Iterable[str]) -> str:
    return f"{_branch(namespace)}/{digest(*namespace)}/"


def _key(namespace: Iterable[str], key: str) -> str:
    return _folder(namespace) + digest(key)
