"""Scopes and filters: which records a read or a deletion is about."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from erstwhile.errors import InvalidError, NotFoundError, quoted
from erstwhile.types.base import Arguments, JsonObject, Name, OneOrMany, Scope, Tags, Time, Until, parse
from erstwhile.types.episodes import EpisodeType, Key, KnowledgeKind, RecordKind


@dataclass(frozen=True, slots=True)
class Scopes:
    """One scope, or with no `name` the shared records. `scope in scopes` tests a record's scope."""

    name: str | None = None
    with_shared: bool = True
    is_all: bool = False
    # Set for a caller that is confined to `name`. It may not even learn what other scopes have.
    is_fixed: bool = field(default=False, compare=False)

    def __contains__(self, scope: str | None) -> bool:
        return self.is_all or scope == self.name or (scope is None and self.with_shared)

    @property
    def owned(self) -> "Scopes":
        """What a call may change or erase. A scope can read the shared records, but doesn't own them."""
        return self if self.name is None else replace(self, with_shared=False)


SHARED = Scopes()
ALL_SCOPES = Scopes(is_all=True)


def out_of_scope(what: str, scopes: Scopes) -> NotFoundError:
    """The error for something that exists, but that the call may not read or change."""
    if scopes.name is None:
        return NotFoundError(f"{what} belongs to a scope; give that scope, or all_scopes")
    return NotFoundError(f"{what} is not in the scope {quoted(scopes.name)}")


def only_scope(holders: Collection[str | None], what: str) -> str | None:
    """Returns the one scope that has a name. With `all_scopes`, a name that several scopes have is ambiguous."""
    if len(holders) > 1:
        raise InvalidError(f"{what} exists in {len(holders):,} scopes; give one of them as scope")
    return next(iter(holders), None)


class ScopeArguments(Arguments):
    """The arguments of an operation that reads, changes or erases stored records."""

    scope: Scope = None
    all_scopes: bool = Field(False, description="Cover every scope. For operators.")

    @model_validator(mode="after")
    def _one_scope_or_all(self) -> Self:
        if self.all_scopes and self.scope is not None:
            raise ValueError("give scope or all_scopes, not both")
        return self


class Filters(ScopeArguments):
    """The filters that list, recall and forget share. All that are given must hold."""

    type: Annotated[list[EpisodeType], OneOrMany] | None = Field(None, description="Any of these types.")
    stream: Name | None = Field(None, description="The id of a stream or a swarm.")
    source: Name | None = None
    author: Name | None = None
    channel: Name | None = None
    key: Key | None = None
    tags: Tags | None = Field(None, description="Has all of these tags.")
    metadata: JsonObject | None = Field(None, description="Has each of these keys with an equal value.")
    since: Time | None = Field(None, description="Happened at or after this time (ISO 8601).")
    until: Until | None = Field(None, description="Happened at or before this time or day (ISO 8601).")


@dataclass(frozen=True, slots=True)
class Selection:
    """Filters as the store applies them, with streams resolved."""

    types: list[EpisodeType] | None = None
    stream: str | None = None
    hides_archived: bool = False
    source: str | None = None
    author: str | None = None
    # Any of these, as well as `author` if that is given.
    authors: list[str] | None = None
    channel: str | None = None
    key: str | None = None
    event_type: str | None = None
    team_id: str | None = None
    record_kind: RecordKind | None = None
    tags: list[str] | None = None
    any_tag: bool = False
    metadata: dict[str, Any] | None = None
    since: datetime | None = None
    until: datetime | None = None
    scopes: Scopes = ALL_SCOPES
    with_traces: bool = True
    # Selects knowledge of these kinds, and no episodes.
    kinds: list[KnowledgeKind] | None = None


def scope_name(name: str) -> str:
    """Validates a scope that is given apart from a call's arguments."""
    return parse(ScopeArguments, {"scope": name}).scope or name
