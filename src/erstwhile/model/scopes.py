"""Scopes: the arguments that name them, and the set of scopes that one call may reach."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

from pydantic import Field, model_validator

from erstwhile.errors import InvalidError, NotFoundError, quoted
from erstwhile.model.fields import Arguments, Scope


@dataclass(frozen=True, slots=True)
class Scopes:
    """One scope, or with no `name` the shared records. `scope in scopes` tests a record's scope."""

    name: str | None = None
    with_shared: bool = True
    is_all: bool = False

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
    """Each scope has its own names, so with `all_scopes` a name can be read only if one scope alone has it."""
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
