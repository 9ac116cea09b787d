"""One recall, from the query to its hits."""

import math
from dataclasses import dataclass

from erstwhile.log import reading
from erstwhile.model.episodes import LogEntry
from erstwhile.model.filters import Filters
from erstwhile.model.hits import Hit, Recalled
from erstwhile.providers.embedding import EmbeddingModel, describe
from erstwhile.recall.ranking import Scored, rank
from erstwhile.store import Store, Transaction, episodes, jobs, passages
from erstwhile.store.columns import Vector
from erstwhile.text.terms import query_terms

_CANDIDATES = 100
_MOST_CANDIDATES = 50_000
_TERMS_READ = 256
_TERMS_USED = 48
_EMBEDDED_CHARACTERS = 4000
# Anything but a document comes back whole up to this length.
_WHOLE_CHARACTERS = 4000


@dataclass
class _Meaning:
    vector: Vector | None = None
    notice: str | None = None


def recall(
    store: Store, workspace: str, model: EmbeddingModel | None, query: str, filters: Filters, k: int
) -> Recalled:
    # The model runs between two transactions, so that a slow one holds no connection.
    with store.read(workspace) as tx:
        before = tx.state
    meaning = _meaning(model, query, before.model, before.dimensions)
    with store.read(workspace) as tx:
        vector = meaning.vector if tx.state.generation == before.generation else None
        scored = _search(tx, query, vector, filters, k)
        entries = episodes.at(tx, [one.passage.position for one in scored])
        notice = meaning.notice or (_backlog_notice(tx) if model else None)
    return Recalled(
        hits=[_hit(entries[one.passage.position], one) for one in scored], notices=[notice] if notice else []
    )


def _meaning(model: EmbeddingModel | None, query: str, stored: str | None, dimensions: int | None) -> _Meaning:
    if model is None:
        return _Meaning()
    if (obstacle := model.obstacle(stored, dimensions)) or stored is None:
        return _Meaning(notice=obstacle)
    try:
        vector = model.queries([query[:_EMBEDDED_CHARACTERS]])[0]
    except Exception as error:  # noqa: BLE001 - the embedder may be the caller's own code
        return _Meaning(notice=f"Searched by keywords alone, because the embedder failed: {describe(error)}")
    # Some models tell their width only once they have run.
    obstacle = model.obstacle(stored, dimensions)
    return _Meaning(None if obstacle else vector, obstacle)


def _backlog_notice(tx: Transaction) -> str | None:
    if not jobs.any_pending(tx, "embed"):
        return None
    # Before the first vector, a failure most likely means that the model can't be had.
    failed = [] if tx.state.model else jobs.failures(tx, 1)
    if failed:
        return f"Searched by keywords alone until a flush or a retry succeeds; embedding failed: {failed[0].error}"
    return "Some episodes are not embedded yet, and were searched by keywords alone."


def _search(tx: Transaction, query: str, vector: Vector | None, filters: Filters, k: int) -> list[Scored]:
    selection = reading.selection(tx, filters)
    terms = query_terms(query)[:_TERMS_READ]
    total = tx.state.passages
    counts = tx.store.frequencies(tx, terms) if terms else {}
    rarity = {term: math.log((total + 1) / (counts.get(term, 1) + 0.5) + 0.5) for term in terms}
    weights = {term: rarity[term] for term in sorted(counts, key=counts.__getitem__)[:_TERMS_USED]}
    limit = max(_CANDIDATES, 2 * k)
    while True:
        by_terms = tx.store.matching(tx, weights, selection, limit) if weights else []
        by_meaning = tx.store.nearest(tx, vector, selection, limit) if vector is not None else []
        pool = passages.with_vectors(tx, list({*by_terms, *by_meaning}))
        scored = rank(pool, rarity, vector, tx.state.passage_length / max(total, 1))
        # The passages of a few long documents can fill the lists.
        if len(scored) >= k or max(len(by_terms), len(by_meaning)) < limit or limit >= _MOST_CANDIDATES:
            return scored[:k]
        limit *= 4


def _hit(entry: LogEntry, scored: Scored) -> Hit:
    passage = scored.passage
    text = entry.content[passage.start : passage.stop]
    excerpt = text != entry.content and (entry.type == "document" or len(entry.content) > _WHOLE_CHARACTERS)
    return Hit(
        content=text if excerpt else entry.content,
        score=round(scored.score, 4),
        why={name: round(share, 4) for name, share in scored.why.items()},
        excerpt=excerpt,
        heading=passage.heading or None,
        **entry.model_dump(include=set(Hit.model_fields) - {"content"}),
    )
