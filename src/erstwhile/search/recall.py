"""The recall pipeline, from a query to its hits."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from typing import get_args

from erstwhile.errors import describe
from erstwhile.log import reader
from erstwhile.providers.embedding import EmbeddingModel
from erstwhile.providers.onnx import Reranker
from erstwhile.search import candidates, languages, questions, ranking, rules, updates
from erstwhile.search.candidates import Pool, records_at
from erstwhile.search.decision_links import DecisionLinks, link_decisions
from erstwhile.search.fact_sources import FactSources, reconcile_pool
from erstwhile.search.query import ParsedQuery, parse_query
from erstwhile.search.questions.conditions import Answer
from erstwhile.search.ranking import ScoredEpisode
from erstwhile.search.rules import Duplicates
from erstwhile.store import Store, Transaction, episodes, evidence, extractions, jobs, knowledge, strengths, timeline
from erstwhile.store.base import WorkspaceState
from erstwhile.store.batching import batching, prefetch
from erstwhile.store.columns import Vector
from erstwhile.store.filters import EVERYTHING, effective, has_filters
from erstwhile.text.passages import read_on
from erstwhile.types import conventions
from erstwhile.types.episodes import KNOWLEDGE_KINDS, EpisodeType, LogEntry
from erstwhile.types.filters import Filters, Scopes, Selection
from erstwhile.types.knowledge import SOURCES_SHOWN
from erstwhile.types.salience import Retention, salience
from erstwhile.types.search import Hit, Recalled

# An episode up to this length is returned whole, unless it is a document.
_MAX_WHOLE_CHARACTERS = 4000
# A whole episode that is longer than this also carries its best passage.
_MAX_SHORT_CHARACTERS = 1200
_TIE = 1e-6
_STORED_FIELDS = Hit.model_fields.keys() & LogEntry.model_fields.keys() - {"content"}


@dataclass(frozen=True)
class _Request:
    filters: Filters
    types: Sequence[str] | None
    k: int
    now: datetime
    with_traces: bool

    def selection(self, tx: Transaction) -> Selection:
        return replace(reader.selection(tx, self.filters), with_traces=self.with_traces)


@dataclass(frozen=True)
class Search:
    store: Store
    workspace: str
    scopes: Scopes
    model: EmbeddingModel | None
    reranker: Reranker | None
    retention: Retention
    with_traces: bool = True

    def recall(
        self, query: str, filters: Filters, k: int, now: datetime, types: Sequence[str] | None = None
    ) -> Recalled:
        """`types` are episode types or knowledge kinds, and override the types in the filters."""
        return self.recall_with_vector(query, filters, k, now, types)[0]

    def recall_with_vector(
        self, query: str, filters: Filters, k: int, now: datetime, types: Sequence[str] | None = None
    ) -> tuple[Recalled, Vector | None]:
        """Also returns the query's vector, for a caller that compares it with other records."""
        request = _Request(filters, types, k, now, self.with_traces)
        with self._read() as tx:
            state = tx.state
            if self.model is None or self.model.is_loaded or state.model is None:
                _prefetch_first(tx, request, partial(parse_query, tx, query, now))
                question = parse_query(tx, query, now)
                return self._search(tx, request, question, *self._embed(question.topic, state))
            question = parse_query(tx, query, now)
        # An embedder that may be slow runs between two transactions, so that it doesn't hold a connection.
        vector, notice = self._embed(question.topic, state)
        with self._read() as tx:
            _prefetch_first(tx, request, partial(tx.store.frequencies, tx, list(question.weights)))
            vector = vector if tx.state.generation == state.generation else None
            return self._search(tx, request, question, vector, notice)

    @contextmanager
    def _read(self) -> Iterator[Transaction]:
        with self.store.read(self.workspace, self.scopes) as tx:
            yield batching(tx)

    def _search(
        self, tx: Transaction, request: _Request, question: ParsedQuery, vector: Vector | None, notice: str | None
    ) -> tuple[Recalled, Vector | None]:
        selection, types, k, now = request.selection(tx), request.types, request.k, request.now
        pool, answer = _candidates(tx, question, vector, selection, types, k, now)
        links = link_decisions(tx, pool, selection)
        sources = reconcile_pool(tx, pool, question, now, may_add=not (types or answer or has_filters(selection)))
        if tx.state.languages:
            is_english = bool(vector is not None and self.model and self.model.is_english_only)
            pool.add(languages.comparable(pool.passages.values(), question.inflections, reads_english_only=is_english))
        notices = [notice or (_backlog_notice(tx) if self.model else None)]
        if answer and answer.matches.is_exclusive and not answer.pool:
            # The conditions alone chose the hits, so missing vectors changed nothing.
            notices = [answer.notice]
        ranked: list[ScoredEpisode] = []
        if pool.passages:
            ranked, notice = self._rank(tx, question, vector, pool, sources, links, k, now)
            notices.append(notice)
        entries = records_at(tx, [hit.passage.position for hit in ranked])
        by_position = {hit.passage.position: _hit(entries[hit.passage.position], hit, pool) for hit in ranked}
        hits = [links.label(position, sources.label(position, hit)) for position, hit in by_position.items()]
        hits = _with_provenance(tx, hits, sources, now)
        interpretation = answer.interpretation if answer else None
        return Recalled(hits=hits, notices=list(filter(None, notices)), interpretation=interpretation), vector

    def _rank(
        self,
        tx: Transaction,
        question: ParsedQuery,
        vector: Vector | None,
        pool: Pool,
        sources: FactSources,
        links: DecisionLinks,
        k: int,
        now: datetime,
    ) -> tuple[list[ScoredEpisode], str | None]:
        rows, mean_length = list(pool.passages.values()), tx.state.mean_length
        scorer = ranking.Scorer(
            ranking.compute_features(rows, question, vector, mean_length, pool.roles, sources.statements)
        )
        wants_update = not pool.matches and updates.asks_for_current_value(question)
        duplicates, boostable = Duplicates(tx, pool), rules.boostable(question, pool) | sources.involved
        # Most candidates can only lose points from here on, so the rest matter only if the top ones drop below them.
        for limit in [None] if self.reranker else [max(2 * k, updates.DEPTH * wants_update), None]:
            ranked, best_excluded = scorer.top(limit, boostable)
            notice = self._rerank(tx, question.text, ranked, pool)
            positions = [hit.passage.position for hit in ranked]
            prefetch(tx, partial(strengths.at, tx, positions), partial(records_at, tx, positions[: 2 * k]))
            states = strengths.at(tx, positions)
            rules.apply_salience(ranked, {at: salience(state, self.retention, now) for at, state in states.items()})
            if not question.dates:
                rules.lower_future_claims(ranked, _future_claims(tx, ranked, now))
            duplicates.put_newest_first(ranked)
            if wants_update:
                # Facts know of their own changes, and an assistant only repeats values.
                updates.put_updates_first(tx, ranked, question, sources.involved | pool.roles.assistant)
            ranked = rules.apply(ranked, question, pool)
            links.put_amendments_beside(ranked)
            if not question.dates:
                sources.put_current_first(tx, ranked)
            ranked = rules.put_matches_first(ranked, pool.matches) if pool.matches else sources.collapse(ranked)
            # Two commits with the same message are two answers.
            ranked = ranked[:k] if pool.matches and pool.matches.is_ordered else duplicates.diversify(ranked, k)
            if (len(ranked) == k and ranked[-1].total > best_excluded + _TIE) or best_excluded == -math.inf:
                break
        return ranked, notice

    def _embed(self, text: str, state: WorkspaceState) -> tuple[Vector | None, str | None]:
        """The query's vector, or a notice that explains why there is none."""
        if self.model is None:
            return None, None
        stored, dimensions = state.model, state.dimensions
        if (mismatch := self.model.incompatibility(stored, dimensions)) or stored is None:
            return None, mismatch
        try:
            if not self.model.can_read(text):
                return None, None
            vector = self.model.queries([text])[0]
        except Exception as error:  # noqa: BLE001 - the embedder may be the caller's own code
            return None, f"Searched by keywords alone, because the embedder failed: {describe(error)}"
        # Some models report their dimensions only after their first run.
        mismatch = self.model.incompatibility(stored, dimensions)
        return None if mismatch else vector, mismatch

    def _rerank(self, tx: Transaction, query: str, ranked: list[ScoredEpisode], pool: Pool) -> str | None:
        if self.reranker is None:
            return None
        groups = ranking.reranker_passages(ranked[: self.reranker.candidates], pool)
        entries = records_at(tx, {passage.position for group in groups for passage in group})
        try:
            if self.reranker.can_read(query):
                ranking.rerank(self.reranker, query, ranked, groups, entries)
        except Exception as error:  # noqa: BLE001 - the runtime's errors share no base class
            return f"Ranked without the reranker, which failed: {describe(error)}"
        return None


def _prefetch_first(tx: Transaction, request: _Request, read_terms: Callable[[], object]) -> None:
    """All that a recall reads before it searches."""

    def prepare(selected: Callable[[Selection, Sequence[str] | None], Selection | None]) -> None:
        if selection := selected(request.selection(tx), request.types):
            tx.store.expect_search(tx, selection)

    flags = (knowledge.any_stored, knowledge.any_indexed, timeline.last_days, partial(jobs.any_pending, kind="embed"))
    prefetch(
        tx,
        read_terms,
        *(partial(read, tx) for read in (*flags, effective)),
        partial(prepare, _selected_episodes),
        partial(prepare, _selected_knowledge),
    )


def _selected_episodes(selection: Selection, types: Sequence[str] | None) -> Selection | None:
    episode_types = [type for type in get_args(EpisodeType) if type in (types or ())]
    return replace(selection, types=episode_types or None) if episode_types or not types else None


def _selected_knowledge(selection: Selection, types: Sequence[str] | None) -> Selection | None:
    kinds = [kind for kind in KNOWLEDGE_KINDS if not types or kind in types]
    # Knowledge has no stream, channel or single timestamp, so these filters exclude it.
    has_episode_filter = any(
        getattr(selection, name) for name in ("stream", "source", "channel", "key", "since", "until")
    )
    return replace(selection, types=None, kinds=kinds) if kinds and not has_episode_filter else None


def _candidates(
    tx: Transaction,
    question: ParsedQuery,
    vector: Vector | None,
    selection: Selection,
    types: Sequence[str] | None,
    k: int,
    now: datetime,
) -> tuple[Pool, Answer | None]:
    of_episodes = _selected_episodes(selection, types)
    answer = questions.answer(tx, question, vector, of_episodes, k, now) if of_episodes else None
    pool = Pool() if answer and answer.matches.is_exclusive else _gather(tx, question, vector, selection, types, k)
    if of_episodes:
        if answer:
            pool.add(list(answer.pool.passages.values()) if answer.pool else [])
            candidates.add_matches(tx, pool, answer.matches, of_episodes)
        candidates.add_questions(tx, pool, of_episodes)
    return pool, answer


def _gather(
    tx: Transaction,
    question: ParsedQuery,
    vector: Vector | None,
    selection: Selection,
    types: Sequence[str] | None,
    k: int,
) -> Pool:
    of_episodes, of_knowledge = _selected_episodes(selection, types), _selected_knowledge(selection, types)
    of_knowledge = of_knowledge if of_knowledge and knowledge.any_indexed(tx) else None
    # An unfiltered vector search covers the knowledge.
    knowledge_vector = None if not types and of_episodes == EVERYTHING else vector
    searches = ((vector, of_episodes), (knowledge_vector, of_knowledge))
    prefetch(tx, *(partial(candidates.first_search, tx, question, own, part, k) for own, part in searches if part))
    pool = candidates.gather(tx, question, vector, of_episodes, k) if of_episodes else Pool()
    if of_knowledge:
        candidates.add_knowledge(tx, pool, question, knowledge_vector, of_knowledge, k)
    return pool


def _future_claims(tx: Transaction, ranked: Sequence[ScoredEpisode], now: datetime) -> dict[int, set[int]]:
    """For each episode that claims an exclusive value from a future date, the positions of the competing facts."""
    future = [hit.passage.position for hit in ranked if hit.passage.traits["day"] > now.toordinal()]
    if not future:
        return {}
    extracted, rivals = extractions.at(tx, future), {}
    for position, entry in episodes.at(tx, future).items():
        claims = [*entry.claims, *(extracted[position].claims if position in extracted else [])]
        facts = knowledge.with_ids(tx, [row.record for row in evidence.from_sources(tx, [entry.id])])
        topics = {fact.topic for fact in facts.values() if fact.exclusive}
        if topics or any(claim.exclusive for claim in claims):
            rivals[position] = {fact.position for fact in knowledge.of_topics(tx, topics) if fact.id not in facts}
    return rivals


def _with_provenance(tx: Transaction, hits: list[Hit], sources: FactSources, now: datetime) -> list[Hit]:
    ids = [hit.id for hit in hits if hit.type in KNOWLEDGE_KINDS]
    cited = [*ids, *(hit.fact for hit in hits if hit.fact)]
    read_learned = partial(knowledge.with_ids, tx, ids)
    prefetch(tx, read_learned, *(partial(evidence.sources, tx, id, SOURCES_SHOWN) for id in cited))
    learned = read_learned()
    fields: dict[str, dict[str, object]] = {
        id: entry.model_dump(include={"confidence", "support"})
        | {
            "status": entry.status_at(now),
            "content": entry.text,
            "excerpt": False,
            "passage": None,
            "synthetic": True,
            "sources": list(evidence.sources(tx, id, SOURCES_SHOWN)),
        }
        for id, entry in learned.items()
    }
    facts = {fact.id: fact for fact in sources.facts.values()}
    for hit in (hit for hit in hits if hit.fact):
        fact = facts[hit.fact or ""]
        fields[hit.id] = {"support": fact.support, "sources": list(evidence.sources(tx, fact.id, SOURCES_SHOWN))}
    return [hit.model_copy(update=fields[hit.id]) if hit.id in fields else hit for hit in hits]


def _backlog_notice(tx: Transaction) -> str | None:
    if not jobs.any_pending(tx, "embed"):
        return None
    # Before the first vector is stored, a failure most likely means that the model is unavailable.
    failed = [] if tx.state.model else jobs.failures(tx, 1, ["embed"])
    if failed:
        return f"Searched by keywords alone until a flush or a retry succeeds; embedding failed: {failed[0].error}"
    return "Some episodes are not embedded yet, and were searched by keywords alone."


def _hit(entry: LogEntry, ranked: ScoredEpisode, pool: Pool) -> Hit:
    passage = ranked.excerpt
    text = entry.content[passage.start : passage.stop]
    if entry.type != "document" and len(entry.content) > _MAX_SHORT_CHARACTERS:
        text = read_on(entry.content, passage.start, passage.stop)
    excerpt = text != entry.content and (entry.type == "document" or len(entry.content) > _MAX_WHOLE_CHARACTERS)
    ticket = pool.tickets.get(passage.traits.get("ticket", ""))
    is_decision = entry.type == "decision"
    # A decision's outcome and its reasons are in different passages.
    has_passage = not (excerpt or is_decision) and len(entry.content) > _MAX_SHORT_CHARACTERS
    return Hit(
        content=text if excerpt else entry.content,
        score=round(ranked.score, 4),
        why={signal: round(share, 4) for signal, share in ranked.shares().items()},
        excerpt=excerpt,
        passage=text if has_passage and text != entry.content else None,
        heading=passage.heading or None,
        status=ticket.now.status if ticket else conventions.first_text(entry, "status") if is_decision else None,
        synthetic=entry.type == "observation",
        confidence=conventions.confidence(entry),
        **{name: getattr(entry, name) for name in _STORED_FIELDS},
    )
