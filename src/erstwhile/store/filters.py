"""Scopes and selections as SQL conditions."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any, Literal, NamedTuple, cast

from sqlalchemy import ColumnElement, Exists, Select, Table, bindparam, exists, literal, or_, select

from erstwhile.store.base import WORKSPACE, Transaction
from erstwhile.store.schema import episodes, facets, knowledge, passages, runs, streams, workspaces
from erstwhile.text.hashing import digest
from erstwhile.types.episodes import EpisodeType, KnowledgeKind
from erstwhile.types.filters import ALL_SCOPES, SHARED, Scopes, Selection

EVERYTHING = Selection()

Build = Callable[..., Select[*tuple[Any, ...]]]


def in_scopes(table: Table, scopes: Scopes) -> list[ColumnElement[bool]]:
    if scopes.is_all:
        return []
    is_shared = table.c.scope.is_(None)
    if scopes.name is None:
        return [is_shared]
    return [or_(table.c.scope == scopes.name, is_shared) if scopes.with_shared else table.c.scope == scopes.name]


def pinned_positions(tx: Transaction, table: Table, limit: int) -> list[int]:
    """The newest pinned rows that the call may read, up to `limit` of its own scope and as many shared ones."""
    if tx.scopes.is_all:
        return [row[0] for row in tx.fetch(_pinned(table, "all"), max_rows=limit)]
    rows = list(tx.fetch(_pinned(table, "shared"), max_rows=limit))
    if tx.scopes.name is not None:
        rows += tx.fetch(_pinned(table, "one"), in_scope=tx.scopes.name, max_rows=limit)
    return [row[0] for row in rows]


@cache
def _pinned(table: Table, scopes: Literal["all", "one", "shared"]) -> Select[int]:
    by_scope: dict[str, list[ColumnElement[bool]]] = {
        "all": [],
        "one": [table.c.scope == bindparam("in_scope")],
        "shared": [table.c.scope.is_(None)],
    }
    statement = select(table.c.position).where(table.c.workspace == WORKSPACE, table.c.pinned.is_(True))
    return statement.where(*by_scope[scopes]).order_by(table.c.position.desc()).limit(bindparam("max_rows"))


def _any_scoped(*tables: Table) -> ColumnElement[bool]:
    return or_(*(exists().where(table.c.workspace == WORKSPACE, table.c.scope.is_not(None)) for table in tables))


_WORKSPACE = select(workspaces.c.number).where(workspaces.c.workspace == WORKSPACE)
_SEARCHABLE_SCOPED = _WORKSPACE.where(_any_scoped(episodes, knowledge))
_ANYTHING_SCOPED = _WORKSPACE.where(_any_scoped(episodes, knowledge, streams, runs))
_ANY_ARCHIVED = _WORKSPACE.where(exists().where(streams.c.workspace == WORKSPACE, streams.c.archived.is_(True)))


def any_archived(tx: Transaction) -> bool:
    return bool(tx.fetch(_ANY_ARCHIVED))


def in_active_stream(table: Table) -> Exists:
    same_stream = (streams.c.workspace == table.c.workspace, streams.c.id == table.c.stream)
    return exists().where(*same_stream, streams.c.archived.is_(False)).correlate_except(streams)


def any_in_use(tx: Transaction) -> bool:
    return bool(tx.fetch(_ANYTHING_SCOPED))


def any_scoped(tx: Transaction) -> bool:
    """Whether any episode or knowledge has a scope."""
    return bool(tx.cached("any scoped", lambda: tx.fetch(_SEARCHABLE_SCOPED)))


def effective(tx: Transaction) -> Scopes:
    """The transaction's scopes. Where every record is shared they need no filter, which makes a search faster."""
    return ALL_SCOPES if tx.scopes == SHARED and not any_scoped(tx) else tx.scopes


def has_filters(selection: Selection) -> bool:
    """Whether a selection has a condition other than its types and what the call may see."""
    return replace(selection, types=None, hides_archived=False, scopes=ALL_SCOPES, with_traces=True) != EVERYTHING


def facets_of(tags: Sequence[str] | None, metadata: Mapping[str, Any] | None) -> list[int]:
    """A 63-bit hash for each tag and each metadata field."""
    fields = [_facet((name, _normalized(value))) for name, value in metadata.items()] if metadata else ()
    return list(dict.fromkeys([*map(_facet_of_tag, tags or ()), *fields]))


def _facet(tag_or_field: object) -> int:
    return int(digest(tag_or_field)[:16], 16) >> 1


_facet_of_tag = lru_cache(maxsize=1000)(_facet)


def _normalized(value: Any) -> Any:
    # JSON doesn't tell 1 from 1.0.
    return int(value) if isinstance(value, float) and value.is_integer() else value


def conditions(selection: Selection) -> list[ColumnElement[bool]]:
    """Returns the conditions that select rows of `episodes`."""
    c = episodes.c
    equal = (
        (c.stream, selection.stream),
        (c.source, selection.source),
        (c.author, selection.author),
        (c.channel, selection.channel),
        (c.label, selection.event_type),
        (c.team_id, selection.team_id),
        (c.record_kind, selection.record_kind),
    )
    where = [c.workspace == WORKSPACE, *(column == value for column, value in equal if value is not None)]
    if selection.authors:
        where.append(c.author.in_(selection.authors))
    if selection.key is not None:
        where += [c.key_hash.is_not(None), c.key == selection.key]
    if selection.types:
        # An equality, so that the index of decisions is used.
        where.append(_is_among(c.type, selection.types) if len(selection.types) > 1 else c.type == selection.types[0])
    if selection.hides_archived:
        where.append(in_active_stream(episodes))
    if selection.since:
        where.append(c.timestamp >= selection.since)
    if selection.until:
        where.append(c.timestamp <= selection.until)
    where += in_scopes(episodes, selection.scopes)
    if not selection.with_traces:
        where.append(c.record_kind.is_distinct_from("trace"))
    if selection.tags and selection.any_tag:
        where.append(_has_any(facets_of(selection.tags, None)))
    where += [_has_any([facet]) for facet in required_facets(selection)]
    return where


def _is_among(column: ColumnElement[str], names: Sequence[str]) -> ColumnElement[bool]:
    """With a parameter for each name, because a statement that is built once may have no list but `IN_LIST`."""
    return column.in_([literal(name) for name in names])


def alternatives(selection: Selection) -> Iterator[Selection]:
    """Splits a selection that has an "or" into its branches, each of which can use an index."""
    if selection.any_tag and selection.tags and not selection.kinds:
        yield from (replace(selection, tags=[tag], any_tag=False) for tag in selection.tags)
    elif selection.scopes != selection.scopes.owned:
        yield replace(selection, scopes=selection.scopes.owned)
        yield replace(selection, scopes=SHARED)
    else:
        yield selection


def required_facets(selection: Selection) -> list[int]:
    return facets_of(None if selection.any_tag else selection.tags, selection.metadata)


def _has_any(hashes: list[int], table: Table = episodes) -> Exists:
    other = facets.alias()
    same_record = (other.c.workspace == table.c.workspace, other.c.position == table.c.position)
    return exists().where(*same_record, other.c.facet.in_(hashes))


def _knowledge_conditions(selection: Selection) -> list[ColumnElement[bool]]:
    c = knowledge.c
    where = [c.workspace == WORKSPACE, _is_among(c.kind, selection.kinds or ())]
    if selection.author is not None:
        where.append(c.author == selection.author)
    where += in_scopes(knowledge, selection.scopes)
    return [*where, *(_has_any([facet], knowledge) for facet in required_facets(selection))]


def selected_positions(selection: Selection) -> Select[int]:
    table, where = (knowledge, _knowledge_conditions) if selection.kinds else (episodes, conditions)
    return select(table.c.position).where(*where(selection))


def selected_passages(selection: Selection) -> Select[int]:
    """The ids of the passages whose records are selected."""
    record = knowledge.c if selection.kinds else episodes.c
    same_record = (passages.c.workspace == record.workspace, passages.c.position == record.position)
    return selected_positions(selection).with_only_columns(passages.c.id).where(*same_record)


def is_plain(selection: Selection) -> bool:
    """Whether it has no condition other than its types or kinds and what the call may see."""
    return not has_filters(replace(selection, kinds=None))


def fetch_selected(
    tx: Transaction, selection: Selection, build: Build, *options: Hashable, **values: Any
) -> Sequence[Sequence[Any]]:
    """The rows of `build(selection, *options)`.

    Building a statement takes longer than running it, so those of plain selections are built once, for all scopes.
    """
    if not is_plain(selection):
        key = (build, repr(selection), options)
        statement = tx.cached(key, lambda: build(selection, *options))
        return tx.cached((key, repr(values)), lambda: tx.run(statement, **values).all())
    scopes = selection.scopes
    if scopes.name is not None:
        scopes, values = replace(scopes, name=""), values | {"in_scope": scopes.name}
    types, kinds = tuple(selection.types or ()), tuple(selection.kinds or ())
    shape = _Shape(types, kinds, selection.hides_archived, selection.with_traces, scopes)
    return tx.fetch(_built(build, shape, options), **values)


class _Shape(NamedTuple):
    """A plain selection without its scope's name."""

    types: tuple[EpisodeType, ...]
    kinds: tuple[KnowledgeKind, ...]
    hides_archived: bool
    with_traces: bool
    scopes: Scopes


@lru_cache(maxsize=256)
def _built(build: Build, shape: _Shape, options: tuple[Hashable, ...]) -> Select[*tuple[Any, ...]]:
    name = None if shape.scopes.name is None else cast(str, bindparam("in_scope", type_=episodes.c.scope.type))
    selection = Selection(
        types=list(shape.types) or None,
        kinds=list(shape.kinds) or None,
        hides_archived=shape.hides_archived,
        with_traces=shape.with_traces,
        scopes=replace(shape.scopes, name=name),
    )
    return build(selection, *options)
