"""The tools that merge and split entities."""

from datetime import datetime

from pydantic import Field

from erstwhile.errors import InvalidError, quoted
from erstwhile.extraction.senses import Sense, category_of, homonyms, sense_of
from erstwhile.log import reader
from erstwhile.operations import rendering
from erstwhile.operations.base import operation
from erstwhile.operations.session import Session, Write
from erstwhile.search.entities import choices
from erstwhile.search.entities.grouping import Choice, Group
from erstwhile.search.entities.resolver import Resolver
from erstwhile.store import Transaction
from erstwhile.types.base import Name, Record, Scope
from erstwhile.types.entities import EntitySummary
from erstwhile.types.episodes import EntityKind
from erstwhile.types.filters import Filters

_CATCH_UP_SECONDS = 5


class _TwoNames(Write):
    name: Name
    other: Name
    kind: EntityKind | None = Field(None, description="Of name, if it has several meanings.")
    other_kind: EntityKind | None = None
    scope: Scope = None


class MergeEntities(_TwoNames):
    pass


class SplitEntities(_TwoNames):
    pass


class Entities(Record):
    entities: list[EntitySummary] = Field(description="What the two names now refer to.")


def _render(result: Entities) -> str:
    return "\n".join(map(rendering.entity_summary, result.entities))


@operation("memory_merge_entities", "write", _render)
def merge_entities(session: Session, args: MergeEntities) -> Entities:
    """Record that two names are one entity, such as a nickname and a full name."""
    return _choose(session, args, is_merge=True)


@operation("memory_split_entities", "write", _render)
def split_entities(session: Session, args: SplitEntities) -> Entities:
    """Record that a name is not the same entity as another. This undoes a merge, whether automatic or not."""
    return _choose(session, args, is_merge=False)


def _choose(session: Session, args: _TwoNames, *, is_merge: bool) -> Entities:
    def write(tx: Transaction, now: datetime) -> list[Sense]:
        first, second = _senses(Resolver(tx, args.scope, reader.selection(tx, Filters())), args, is_merge)
        if first != second:
            choices.add(tx, args.scope, Choice(first, second, is_merge), now)
        elif not is_merge:
            raise InvalidError(
                f"{quoted(args.name)} and {quoted(args.other)} can't be split, because they are spellings of one name "
                "or only one of them is mentioned"
            )
        return [first, second]

    session.worker.catch_up(session.workspace, "extract", _CATCH_UP_SECONDS)
    senses = session.write(args, write)
    with session.read() as tx:
        resolver = Resolver(tx, args.scope, reader.selection(tx, Filters()))
        groups = dict.fromkeys(map(resolver.resolve(senses).group_of, senses))
        return Entities(entities=[summary for group in groups for summary in resolver.summaries([group])])


def _senses(resolver: Resolver, args: _TwoNames, is_merge: bool) -> tuple[Sense, Sense]:
    """The senses that two names mean. Without a kind, a name takes the meaning that is like the other's."""
    firsts, seconds = _meanings(resolver, args.name, args.kind), _meanings(resolver, args.other, args.other_kind)
    pairs = [(first, second) for first in firsts for second in seconds]
    alike = [(first, second) for first, second in pairs if category_of(first) == category_of(second)]
    first, second = (alike or pairs)[0]
    categories = {category_of(first), category_of(second)} - {"other"}
    if is_merge and len(categories) > 1 and not (args.kind and args.other_kind):
        raise InvalidError(
            f"{quoted(args.name)} is a {category_of(first)} and {quoted(args.other)} is a {category_of(second)}; "
            "give kind and other_kind to merge them anyway"
        )
    return first, second


def _meanings(resolver: Resolver, name: str, kind: EntityKind | None) -> list[Sense]:
    """The senses of a name, starting with the one that `memory_entity` would show."""
    best, others = resolver.find(name, kind)
    if kind and sense_of(name, kind) in best:
        return [sense_of(name, kind)]
    senses = homonyms(sense_of(name))
    groups: list[Group] = [best, *(group for group in others if not kind and not group.isdisjoint(senses))]
    # A known category sorts after the unknown one. A short name that is never mentioned stands for its person.
    return [max(group.intersection(senses) or group) for group in groups]
