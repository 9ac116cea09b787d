"""How LangGraph's filters, namespace paths and queries choose among items."""

import operator
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from erstwhile.errors import InvalidError, UnavailableError, quoted, suggestion
from erstwhile.integrations.calling import call
from erstwhile.memory import Memory
from erstwhile.text.hashing import digest
from erstwhile.text.terms import STOP_WORDS, index_terms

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
