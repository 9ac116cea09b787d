"""The tools for the graph of facts and for vector search."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Annotated

from pydantic import Field

from erstwhile.errors import InvalidError, NotFoundError, UnavailableError, describe
from erstwhile.knowledge import consolidation
from erstwhile.knowledge.facts import claims
from erstwhile.knowledge.facts.graph import Graph
from erstwhile.log import reader, writer
from erstwhile.log.index import text_of
from erstwhile.operations.base import operation
from erstwhile.operations.rendering import as_json
from erstwhile.operations.session import Session, Write
from erstwhile.providers.embedding import EmbeddingModel, Vectors
from erstwhile.records.unit_of_work import UnitOfWork
from erstwhile.search import entities
from erstwhile.store import Transaction, episodes, passages
from erstwhile.types.base import Arguments, JsonObject, Name, OneOrMany, Scope, Text, Time, byte_size
from erstwhile.types.episodes import Claim, Key, NewEpisode, without_provenance
from erstwhile.types.filters import Filters, ScopeArguments
from erstwhile.types.state import Adjacent, Embeddings, Match, Matches, Neighbours, Paths, Saved

_CO_MENTION_PREDICATE = "is mentioned with"
_CATCH_UP_SECONDS = 5
_MAX_MATCH_CHARACTERS = 4000


class AddFact(Write, Claim):
    timestamp: Time | None = Field(None, description="When it starts to hold. Default: now.")
    author: Name | None = None
    scope: Scope = None


class _GraphQuery(ScopeArguments):
    as_of: Time | None = Field(None, description="Use the facts at this time. Default: now.")
    limit: int = Field(50, ge=1, le=1000)


class FindNeighbours(_GraphQuery):
    name: Name
    predicate: Name | None = Field(None, description="Only links with this predicate.")


class FindPaths(_GraphQuery):
    start: Name
    end: Name
    max_hops: int = Field(4, ge=1, le=8)


class AddVector(Write):
    text: Text
    metadata: JsonObject = Field(default_factory=dict)
    collection: Name | None = None
    key: Key | None = Field(None, description="Replaces the text that was added with this key.")
    scope: Scope = None


class SearchVectors(ScopeArguments):
    query: Text
    k: int = Field(10, ge=1, le=200)
    collection: Name | None = Field(None, description="Default: all of memory.")
    metadata: JsonObject | None = Field(None, description="Has each of these keys with an equal value.")


class Embed(Arguments):
    texts: Annotated[list[Text], OneOrMany, Field(min_length=1, max_length=256)]


@operation("kg_add", "write", as_json)
def add_fact(session: Session, args: AddFact) -> Saved:
    """State a subject, a predicate and an object as a fact that holds immediately, and get the fact's id."""
    claim = Claim(**args.model_dump(include=set(Claim.model_fields)))
    text = claims.sentence(claim.subject, claim.predicate, claim.object)
    episode = NewEpisode(
        content=text, source="kg", claims=[claim], **args.model_dump(include={"timestamp", "author", "scope"})
    )

    def add(tx: Transaction, now: datetime) -> str:
        (entry,) = episodes.with_ids(tx, writer.remember(tx, [episode], now)).values()
        consolidation.learn(UnitOfWork(tx, now), [consolidation.extract(entry, None)])
        return claims.fact_id(args.scope, claim)

    return Saved(id=session.write(args, add))


@operation("kg_neighbours", "read", as_json)
def neighbours(session: Session, args: FindNeighbours) -> Neighbours:
    """List what a name is linked to: by facts in either direction, then by being mentioned together."""
    key = claims.subject_key(args.name)
    with session.read() as tx:
        graph = Graph(tx, args.as_of or session.now())
        adjacent = [
            Adjacent(name=link.object if claims.subject_key(link.subject) == key else link.subject, **vars(link))
            for _, _, link, _ in graph.links([key])
        ]
        linked = {claims.subject_key(neighbour.name) for neighbour in adjacent}
        with suppress(NotFoundError, InvalidError):
            entity = entities.entity(tx, args.name, reader.selection(tx, Filters(until=args.as_of)), 1)
            others = [
                neighbour.name
                for neighbour in entity.neighbours
                if claims.subject_key(neighbour.name) not in linked and not args.as_of
            ]
            adjacent += [
                Adjacent(name=name, subject=entity.name, predicate=_CO_MENTION_PREDICATE, object=name, fact=None)
                for name in others
            ]
    if args.predicate:
        adjacent = [
            neighbour
            for neighbour in adjacent
            if claims.predicate_key(neighbour.predicate) == claims.predicate_key(args.predicate)
        ]
    return Neighbours(neighbours=adjacent[: args.limit], truncated=graph.truncated or len(adjacent) > args.limit)


@operation("kg_paths", "read", as_json)
def paths(session: Session, args: FindPaths) -> Paths:
    """Find the chains of facts that join two names, shortest first. A fact may be followed in either direction."""
    with session.read() as tx:
        graph = Graph(tx, args.as_of or session.now())
        chains = graph.paths(args.start, args.end, args.max_hops, args.limit)
    return Paths(paths=chains, truncated=graph.truncated)


@operation("vector_add", "write", as_json)
def add_vector(session: Session, args: AddVector) -> Saved:
    """Store a text to be found by its meaning, in an optional collection, and get its id."""
    key = args.key and f"vector:{args.collection or ''}:{args.key}"[:4096]
    episode = NewEpisode(
        type="document",
        source="vector",
        content=args.text,
        channel=args.collection,
        metadata=args.metadata,
        key=key,
        scope=args.scope,
    )
    episode.check_size(session.config.limits)
    return Saved(id=session.write(args, lambda tx, now: writer.remember(tx, [episode], now)[0], [text_of(episode)]))


@operation("vector_search", "read", as_json, match_fields=("matches",))
def search_vectors(session: Session, args: SearchVectors) -> Matches:
    """Find the episodes nearest in meaning to a text, by cosine alone. For most questions, memory_recall is better."""
    vector = _embed(session, [args.query], EmbeddingModel.queries)[0]
    catch_up = partial(session.worker.catch_up, session.workspace, "embed", _CATCH_UP_SECONDS)
    is_current = session.worker.for_reader(session.workspace, catch_up)
    filters = Filters(source="vector" if args.collection else None, channel=args.collection, metadata=args.metadata)
    with session.read() as tx:
        if mismatch := session.model and session.model.incompatibility(tx.state.model, tx.state.dimensions):
            raise UnavailableError(mismatch)
        ids = tx.store.nearest(tx, vector, reader.selection(tx, filters), 4 * args.k) if tx.state.model else []
        scored = sorted(
            (
                (float(stored @ vector), passage)
                for passage, stored in passages.with_vectors(tx, ids)
                if stored is not None
            ),
            key=lambda pair: pair[0],
        )
        best = {passage.position: (score, passage) for score, passage in scored}
        entries = episodes.at(tx, best)
    matches = []
    for position, entry in entries.items():
        score, passage = best[position]
        text = (
            entry.content
            if len(entry.content) <= _MAX_MATCH_CHARACTERS
            else entry.content[passage.start : passage.stop]
        )
        metadata = without_provenance(entry.metadata)
        matches.append(Match(id=entry.id, content=text, metadata=metadata, score=round(score, 4)))
    matches.sort(key=lambda match: (-match.score, match.id))
    return Matches(matches=matches[: args.k], notices=[] if is_current else ["Some episodes are not embedded yet."])


@operation(
    "vector_embed",
    "read",
    lambda result: f"{len(result.vectors)} vectors of {result.model}: {as_json(result)[:2000]}",
    internal=True,
    keeps_fixed_scope=True,
)
def embed(session: Session, args: Embed) -> Embeddings:
    """Turn texts into unit vectors with the workspace's embedding model."""
    vectors = _embed(session, args.texts, EmbeddingModel.documents)
    return Embeddings(model=session.model.name if session.model else "", vectors=vectors.tolist())


def _embed(session: Session, texts: list[str], method: Callable[[EmbeddingModel, list[str]], Vectors]) -> Vectors:
    session.config.limits.check("content_bytes", sum(map(byte_size, texts)), "the text to embed")
    if session.model is None:
        raise UnavailableError('this needs an embedding model, and embedder.provider is "none"')
    try:
        return method(session.model, texts)
    except Exception as error:
        raise UnavailableError(f"the embedder failed: {describe(error)}") from error
