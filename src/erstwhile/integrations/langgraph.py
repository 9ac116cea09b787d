"""LangGraph's long-term store, on a memory's key-value store."""

import operator
import threading
import time
from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from anyio import from_thread, to_thread

from erstwhile.providers.embedding import Vectors, unit_vectors
from erstwhile.search.texts import CachedEmbedder

try:
    from langgraph.store import base
except ModuleNotFoundError as error:
    raise ImportError('this needs the langgraph extra: in the clone, run pip install ".[langgraph]"') from error

from erstwhile.async_memory import AsyncMemory
from erstwhile.errors import InvalidError, UnavailableError, quoted, suggestion
from erstwhile.integrations.base import KeyValueNamespace, call, sync_memory
from erstwhile.memory import Memory
from erstwhile.text.hashing import digest
from erstwhile.text.terms import STOP_WORDS, index_terms
from erstwhile.types.base import JsonObject

if TYPE_CHECKING:
    from langchain_core.embeddings import Embeddings

__all__ = ["ErstwhileStore"]

_EQUALITIES = {"$eq": operator.eq, "$ne": operator.ne}
_COMPARISONS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
_TEXTS_PER_CALL = 32
_MAX_EMBEDDED_CHARACTERS = 4000
_MAX_LABELS_PER_KEY = 16
# Set in the thread that serves `abatch`, whose embeddings run in the caller's event loop.
_is_async = ContextVar("is_async", default=False)


def _field(value: Any, name: str) -> Any:
    """The field of that name or, failing that, at that path with dots."""
    if name in value:
        return value[name]
    for part in name.split("."):
        value = value.get(part) if isinstance(value, dict) else None
    return value


def _matches_filter(value: Any, expected: Any) -> bool:
    if isinstance(expected, dict):
        if any(name.startswith("$") for name in expected):
            return all(_compare(value, name, operand) for name, operand in expected.items())
        return isinstance(value, dict) and all(
            _matches_filter(value.get(name), inner) for name, inner in expected.items()
        )
    if isinstance(expected, list | tuple):
        return isinstance(value, list) and len(value) == len(expected) and all(map(_matches_filter, value, expected))
    return bool(value == expected)


def _compare(value: Any, name: str, operand: Any) -> bool:
    if name in _EQUALITIES:
        return bool(_EQUALITIES[name](value, operand))
    if name not in _COMPARISONS:
        raise InvalidError(f"the operator {quoted(name)} is unknown; {suggestion(name, _EQUALITIES | _COMPARISONS)}")
    bound, number = _number(operand), _number(value)
    if bound is None and not isinstance(operand, str):
        raise InvalidError(f"{name} compares numbers or strings, and {quoted(operand)} is neither")
    if bound is not None and number is not None:
        return bool(_COMPARISONS[name](number, bound))
    return isinstance(value, str) and isinstance(operand, str) and bool(_COMPARISONS[name](value, operand))


def _number(value: Any) -> float | None:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return None


def _matches_path(namespace: Sequence[str], match_type: str, path: Sequence[str]) -> bool:
    """Whether a namespace has a path as its `prefix` or `suffix`. `*` stands for any one label."""
    if match_type not in ("prefix", "suffix"):
        raise InvalidError(
            f"match_type {quoted(match_type)} is unknown; {suggestion(match_type, ['prefix', 'suffix'])}"
        )
    if len(namespace) < len(path):
        return False
    labels = namespace if match_type == "prefix" else namespace[len(namespace) - len(path) :]
    return all(pattern in ("*", label) for pattern, label in zip(path, labels, strict=False))


class _Encoder:
    """LangGraph's embeddings if it was given any, or else the memory's own model."""

    def __init__(self, memory: Memory, embeddings: "Embeddings | None") -> None:
        self._memory = memory
        self._embeddings = embeddings
        self.name = ""

    def queries(self, texts: Sequence[str]) -> Vectors:
        if not self._embeddings:
            return self.documents(texts)
        if _is_async.get():
            return unit_vectors([from_thread.run(self._embeddings.aembed_query, text) for text in texts])
        return unit_vectors(list(map(self._embeddings.embed_query, texts)))

    def documents(self, texts: Sequence[str]) -> Vectors:
        starts = range(0, len(texts), _TEXTS_PER_CALL)
        return unit_vectors(
            [row for start in starts for row in self._embed(list(texts[start : start + _TEXTS_PER_CALL]))]
        )

    def _embed(self, texts: list[str]) -> list[list[float]]:
        if self._embeddings and _is_async.get():
            return from_thread.run(self._embeddings.aembed_documents, texts)
        if self._embeddings:
            return self._embeddings.embed_documents(texts)
        reply = call(self._memory, "vector_embed", texts=[text[:_MAX_EMBEDDED_CHARACTERS] for text in texts])
        self.name = reply["model"]
        return list(reply["vectors"])


def _scores(embedder: CachedEmbedder, query: str, items: Sequence[Sequence[str]]) -> list[float | None]:
    """For each item, the cosine of its nearest text, as LangGraph defines a score. None if it has no text.

    Texts are embedded when first searched, so a write never waits for a model and a new model needs no reindex.
    """
    texts = list(dict.fromkeys(text for item in items for text in item if text.strip()))
    if not (texts and query.strip()):
        return [None] * len(items)
    try:
        embeddings = embedder.embed(query, texts)
        scores = {text: float(vector @ embeddings.query) for text, vector in embeddings.texts.items()}
    except UnavailableError:
        query_terms = set(index_terms(query)) - STOP_WORDS
        scores = {text: len(query_terms.intersection(index_terms(text))) / max(len(query_terms), 1) for text in texts}
    return [max((scores[text] for text in item if text in scores), default=None) for item in items]


class ErstwhileStore(base.BaseStore):
    """A `BaseStore` on a local or remote memory.

    Args:
        index: LangGraph's settings for search by `query`. Without `embed`, the memory's own model is used.
        ttl: LangGraph's settings for expiry, in minutes.
        scope: The scope that the items belong to. Scopes don't share items.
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
        self._values = KeyValueNamespace(sync_memory(memory), "langgraph", scope)
        self._fields = (index or {}).get("fields") or ["$"]
        embed = (index or {}).get("embed")
        self._embedder = CachedEmbedder(_Encoder(sync_memory(memory), base.ensure_embeddings(embed) if embed else None))
        self._last_sequence = 0
        self._lock = threading.Lock()

    def batch(self, ops: Iterable[base.Op]) -> list[base.Result]:
        """As in LangGraph's own stores, the reads see none of the batch's writes, and a key's last write wins."""
        operations = list(ops)
        results = [None if isinstance(op, base.PutOp) else self._read(op) for op in operations]
        for put in {(op.namespace, op.key): op for op in operations if isinstance(op, base.PutOp)}.values():
            self._put(put)
        return results

    async def abatch(self, ops: Iterable[base.Op]) -> list[base.Result]:
        def batch(operations: list[base.Op]) -> list[base.Result]:
            _is_async.set(True)
            return self.batch(operations)

        return await to_thread.run_sync(batch, list(ops))

    def _read(self, op: base.Op) -> base.Result:
        if isinstance(op, base.GetOp):
            if (record := self._values.get(_key(op.namespace, op.key))) is None:
                return None
            return base.Item(**self._item_fields(record, op.refresh_ttl))
        if isinstance(op, base.SearchOp):
            return self._search(op)
        if isinstance(op, base.ListNamespacesOp):
            return self._namespaces(op)
        raise InvalidError(f"{type(op).__name__} is not an operation of a LangGraph store")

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
            sequence = self._last_sequence = max(self._last_sequence + 1, time.time_ns() // 1000)
        sibling = next(self._values.scan(_namespace_prefix(namespace), page_size=1), None)
        return [sibling[1]["order"][0] if sibling else sequence, sequence]

    def _search(self, op: base.SearchOp) -> list[base.SearchItem]:
        prefix = list(op.namespace_prefix)
        records = [
            record
            for _, record in self._values.scan(_key_prefix(prefix))
            if record["namespace"][: len(prefix)] == prefix
            and all(
                _matches_filter(_field(record["value"], name), expected) for name, expected in (op.filter or {}).items()
            )
        ]
        records.sort(key=lambda record: record["order"])
        scores = _scores(self._embedder, op.query, list(map(_texts, records))) if op.query else [None] * len(records)
        ranked = sorted(zip(scores, records, strict=True), key=lambda pair: (pair[0] is None, -(pair[0] or 0)))
        return [
            base.SearchItem(**self._item_fields(record, op.refresh_ttl), score=score)
            for score, record in ranked[op.offset : op.offset + op.limit]
        ]

    def _namespaces(self, op: base.ListNamespacesOp) -> list[tuple[str, ...]]:
        conditions = op.match_conditions or ()
        start = next((condition.path for condition in conditions if condition.match_type == "prefix"), ())
        records = self._values.scan(_key_prefix(start[: (*start, "*").index("*")]))
        namespaces = {
            namespace[: op.max_depth]
            for namespace in {tuple(record["namespace"]) for _, record in records}
            if all(_matches_path(namespace, condition.match_type, condition.path) for condition in conditions)
        }
        return sorted(namespaces)[op.offset : op.offset + op.limit]

    def _item_fields(self, record: JsonObject, refresh_ttl: bool) -> dict[str, Any]:
        if refresh_ttl and record["seconds"]:
            # A plain write could undo what another process has just put or deleted.
            self._values.compare_and_set(_key(record["namespace"], record["key"]), record, record, record["seconds"])
        times = {name: datetime.fromisoformat(record[name]) for name in ("created_at", "updated_at")}
        return {"namespace": tuple(record["namespace"]), "key": record["key"], "value": record["value"], **times}


def _texts(record: JsonObject) -> list[str]:
    return [text for path in record["fields"] for text in base.get_text_at_path(record["value"], path)]


def _key_prefix(labels: Iterable[str]) -> str:
    """The start of every key under a prefix. Labels are hashed, because they may be of any length and keys may not."""
    return "".join(f"{digest(label)[:12]}." for label in list(labels)[:_MAX_LABELS_PER_KEY])


def _namespace_prefix(namespace: Iterable[str]) -> str:
    return f"{_key_prefix(namespace)}/{digest(*namespace)}/"


def _key(namespace: Iterable[str], key: str) -> str:
    return _namespace_prefix(namespace) + digest(key)
