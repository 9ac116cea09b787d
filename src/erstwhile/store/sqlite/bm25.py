"""BM25 over FTS5's postings, scored in NumPy. FTS5's own ranking takes over a microsecond a match."""

import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from sqlalchemy import BigInteger, Text, bindparam, func, select

from erstwhile.store.base import WORKSPACE, Transaction
from erstwhile.store.columns import Vector
from erstwhile.store.schema import passages
from erstwhile.store.sqlite import fts
from erstwhile.store.sqlite.blocks import Blocks, Records
from erstwhile.store.sqlite.shortlists import Ids, Scored, removed_since
from erstwhile.text.terms import BM25_B, BM25_K1

# Past this many new passages, reading each term again is quicker than reading their terms.
_MAX_NEW_PASSAGES = 2000
_MAX_POSTINGS = 8_000_000
# The memory that a cached term needs in addition to its postings, measured in postings.
_TERM_OVERHEAD = 50

_NEWER = (passages.c.workspace == WORKSPACE, passages.c.id > bindparam("since", type_=BigInteger))
_LENGTHS = select(*(func.group_concat(column, type_=Text) for column in (passages.c.id, passages.c.length))).where(
    *_NEWER, passages.c.id <= bindparam("last")
)
_NEW_PASSAGES = select(passages.c.id, passages.c.traits, passages.c.terms).where(*_NEWER).order_by(passages.c.id)
_RECORD = np.dtype([("id", "<i8"), ("length", "<i4")])


def _length_records(tx: Transaction, after: int, last: int) -> Iterator[Records]:
    ids, lengths = map(fts.numbers, tx.fetch(_LENGTHS, since=after, last=last)[0])
    records = np.empty(len(ids), _RECORD)
    records["id"], records["length"] = ids, lengths
    yield records


LENGTHS = Blocks("lengths", passages.c.id, passages.c.id, _RECORD, _length_records)


@dataclass(frozen=True, slots=True)
class Postings:
    """The passages that hold a term, in rising order, and how often each does."""

    ids: Ids
    counts: Vector


_EMPTY = Postings(np.empty(0, np.int64), np.empty(0, np.float32))


def read(tx: Transaction, term: str) -> Postings:
    instances = fts.instances(tx, term)
    if not len(instances):
        return _EMPTY
    is_edge = np.ones(len(instances) + 1, np.bool_)
    np.not_equal(instances[1:], instances[:-1], out=is_edge[1:-1])
    edges = np.flatnonzero(is_edge)
    return Postings(instances.take(edges[:-1]), (edges[1:] - edges[:-1]).astype(np.float32))


class PostingCache:
    """Caches passage lengths and the postings of queried terms. The workspace's counters tell when it is stale."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._last_passage = self._last_change = self._size = 0
        # By id. Infinite for a passage that is gone, which then scores nothing.
        self._lengths: Vector = np.empty(0, np.float32)
        self._terms: dict[str, Postings] = {}

    def postings(self, tx: Transaction, terms: Iterable[str]) -> dict[str, Postings]:
        """Returns the postings of those terms that occur."""
        by_term = {term: read(tx, term) for term in terms} if tx.writes else self._cached(tx, terms)
        return {term: postings for term, postings in by_term.items() if len(postings.ids)}

    def scores(self, tx: Transaction, weights: Mapping[str, float]) -> Scored:
        by_term, state = self.postings(tx, weights), tx.state
        mean_length = state.mean_length
        total = np.zeros(max((postings.ids[-1] + 1 for postings in by_term.values()), default=0), np.float32)
        for term, postings in by_term.items():
            # A writer sees rows that may yet be rolled back, so it bypasses the cache and its lengths.
            lengths = mean_length if tx.writes else self._lengths.take(postings.ids)
            damping = BM25_K1 * (1 - BM25_B) + BM25_K1 * BM25_B / mean_length * lengths
            np.add.at(total, postings.ids, weights[term] * postings.counts / (postings.counts + damping))
        ids = np.flatnonzero(total[: state.last_passage + 1] > 0)
        return Scored(ids, total.take(ids))

    def _cached(self, tx: Transaction, terms: Iterable[str]) -> dict[str, Postings]:
        with self._lock:
            self._refresh(tx)
            by_term = {term: self._terms.get(term) or read(tx, term) for term in terms}
            # Another thread may have brought the cache past this reader's snapshot.
            if (tx.state.last_passage, tx.state.last_change) == (self._last_passage, self._last_change):
                self._size += sum(
                    len(postings.ids) + _TERM_OVERHEAD for term, postings in by_term.items() if term not in self._terms
                )
                self._terms |= by_term
            if self._size > _MAX_POSTINGS:
                self._clear_terms()
            return by_term

    def _clear_terms(self) -> None:
        self._terms, self._size = {}, 0

    def _refresh(self, tx: Transaction) -> None:
        state = tx.state
        if state.last_change > self._last_change:
            if self._last_passage:
                self._remove(removed_since(tx, self._last_change))
            self._last_change = state.last_change
        if state.last_passage > self._last_passage:
            self._read_lengths(tx)
            if state.last_passage - self._last_passage > _MAX_NEW_PASSAGES:
                self._clear_terms()
            elif self._terms:
                self._extend(tx)
            self._last_passage = state.last_passage

    def _remove(self, removed: Ids) -> None:
        if len(removed):
            self._lengths[removed[removed <= self._last_passage]] = np.inf
            self._clear_terms()

    def _read_lengths(self, tx: Transaction) -> None:
        if (missing := tx.state.last_passage + 1 - len(self._lengths)) > 0:
            padding = np.full(missing + len(self._lengths) // 4, np.inf, np.float32)
            self._lengths = np.concatenate([self._lengths, padding])
        for records in LENGTHS.read(tx, self._last_passage):
            self._lengths.put(records["id"], records["length"], mode="clip")

    def _extend(self, tx: Transaction) -> None:
        added: defaultdict[str, Counter[int]] = defaultdict(Counter)
        for id, traits, terms in tx.with_hidden_rows.fetch(_NEW_PASSAGES, since=self._last_passage):
            for term in fts.indexed_terms(terms, traits):
                if term in self._terms:
                    added[term][id] += 1
        self._terms |= {term: _concatenate(self._terms[term], counts) for term, counts in added.items()}
        self._size += sum(map(len, added.values()))


def _concatenate(old: Postings, new: Mapping[int, int]) -> Postings:
    counts = np.array(list(new.values()), np.float32)
    return Postings(np.concatenate([old.ids, list(new)]), np.concatenate([old.counts, counts]))
