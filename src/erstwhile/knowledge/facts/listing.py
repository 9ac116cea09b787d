"""Finding the facts about a subject, under each of its names."""

import heapq
from collections.abc import Iterator
from itertools import groupby
from operator import attrgetter

from erstwhile.knowledge.facts.claims import predicate_key, subject_key
from erstwhile.search.entities.resolver import resolver_of_call
from erstwhile.store import Transaction, knowledge
from erstwhile.types.knowledge import INDEXED_STATUSES, FactBody, KnowledgeEntry

_BATCH_SIZE = 500
_STATUSES = (*INDEXED_STATUSES, "superseded")
_POSITION = attrgetter("position")


def matching(tx: Transaction, subject: str | None, predicate: str | None, after: int) -> Iterator[KnowledgeEntry]:
    """The facts after a position that have held at some time, in order."""
    relation = predicate_key(predicate) if predicate else None
    if not subject:
        return _scan(tx, after, predicate=relation)
    keys = {subject_key(name) for name in resolver_of_call(tx).names_of(subject)}
    scans = [_scan(tx, after, subject=key, predicate=relation) for key in keys]
    if not predicate:
        scans += [filter(_is_inferred, _scan(tx, after, object=key)) for key in keys]
    return (next(same) for _, same in groupby(heapq.merge(*scans, key=_POSITION), _POSITION))


def _is_inferred(fact: KnowledgeEntry) -> bool:
    """Whether a sentence's wording or a model chose its subject, and not the caller."""
    return FactBody.model_validate(fact.body).founder[0]


def _scan(tx: Transaction, after: int, **keys: str | None) -> Iterator[KnowledgeEntry]:
    while True:
        entries = knowledge.page(tx, after, _BATCH_SIZE, kinds=["fact"], statuses=_STATUSES, **keys)
        yield from entries
        if len(entries) < _BATCH_SIZE:
            return
        after = entries[-1].position
