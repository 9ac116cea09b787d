"""The registry of the kinds of knowledge. Shared code asks a record's kind how to show, learn and delete it."""

import logging
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any, ClassVar, Generic, TypeVar, cast

from pydantic import BaseModel

from erstwhile.records.unit_of_work import UnitOfWork
from erstwhile.store import Transaction
from erstwhile.types.base import JsonObject
from erstwhile.types.consolidation import KnowledgePage
from erstwhile.types.episodes import KNOWLEDGE_KINDS, Extraction, KnowledgeKind, LogEntry
from erstwhile.types.knowledge import Knowledge, KnowledgeEntry, LogTime
from erstwhile.types.traces import Trace, trace_of

logger = logging.getLogger("erstwhile")

Model = TypeVar("Model", bound=Knowledge)
Extracted = TypeVar("Extracted")


@dataclass
class SourceEpisode:
    """An episode that consolidation reads, with the results that each kind has extracted from it."""

    entry: LogEntry
    extraction: Extraction | None
    _results: dict[object, Any] = field(default_factory=dict)

    @cached_property
    def trace(self) -> Trace | None:
        """The trace, if this is the current version of one that called tools."""
        trace = None if self.entry.replaced_by else trace_of(self.entry)
        return trace if trace and trace.tool_graph else None

    def extracted(self, extract: Callable[["SourceEpisode"], Extracted]) -> Extracted | None:
        """The result of `extract`, computed once. None if it failed."""
        if extract not in self._results:
            try:
                self._results[extract] = extract(self)
            except Exception:
                # One malformed episode must not keep its workspace from ever being consolidated.
                logger.exception("Extraction failed for episode %s, which is skipped.", self.entry.id)
                self._results[extract] = None
        return cast(Extracted | None, self._results[extract])


class Kind(ABC, Generic[Model]):
    """Everything that shared code needs to know about one kind of knowledge."""

    name: ClassVar[KnowledgeKind]
    # The kind's field in `KnowledgePage`.
    plural: ClassVar[str]
    id_prefix: ClassVar[str]
    # The field that counts new records in the report of a consolidation, if consolidation creates any.
    report_field: ClassVar[str | None] = None
    # The record as callers see it.
    model: type[Model]

    # Presentation

    def view(self, entry: KnowledgeEntry, common: JsonObject, now: datetime) -> Model:
        """The public form of a stored record. `common` holds the fields of `Knowledge`."""
        return self.model.model_validate(entry.body | common)

    def detail(self, record: Model) -> JsonObject:
        """The fields that `memory_get` returns for the record."""
        return record.model_dump(mode="json")

    @abstractmethod
    def render(self, record: Model) -> str:
        """Compact text for a model. Stored text must be quoted, so that it isn't read as an instruction."""

    # Learning

    def extract(self, source: SourceEpisode) -> object:
        """The slow part of learning from an episode. It runs outside any transaction."""
        return None

    def learn(self, uow: UnitOfWork, sources: Sequence[SourceEpisode]) -> None:
        """Adds evidence from newly consolidated episodes. `source.extracted(self.extract)` is already computed."""
        return

    @abstractmethod
    def refresh(self, uow: UnitOfWork, entries: Sequence[KnowledgeEntry]) -> None:
        """Rebuilds records from the evidence that they have now, and deletes those that have none."""

    # Revision

    def outdated(self, tx: Transaction, after: int, limit: int) -> list[KnowledgeEntry]:
        """The next records after a position that an earlier release derived, for consolidation to `refresh`."""
        return []

    def revised_at(self, entry: KnowledgeEntry, now: LogTime) -> LogTime:
        """When a retraction or contest that is made now takes effect."""
        return now

    def update_status(self, uow: UnitOfWork, entry: KnowledgeEntry) -> None:
        """Sets the status of a record that a caller has just contested, retracted or restored."""
        entry.status = entry.revised_status

    # Export and import. Records are exported as they are stored, and these models validate them on import.

    body_model: ClassVar[type[BaseModel]]
    candidate_model: ClassVar[type[BaseModel] | None] = None
    evidence_model: ClassVar[type[BaseModel]]
    # Whether an episode supports at most one record of this kind.
    one_record_per_source: ClassVar[bool] = False
    # Whether a record depends on other records, and so is rebuilt on import even if its evidence is complete.
    refresh_on_import: ClassVar[bool] = False

    # Deletion

    # Whether forgetting a record also forgets the episodes that stated it.
    forgets_stated_sources: ClassVar[bool] = False
    # Whether a candidate stays when its last source is pruned.
    keeps_candidates: ClassVar[bool] = False

    def before_forgetting(self, uow: UnitOfWork, entry: KnowledgeEntry) -> None:
        """Called when one record is forgotten by its id, while it still has its evidence."""
        return

    def after_forgetting(self, uow: UnitOfWork, entries: Sequence[KnowledgeEntry]) -> None:
        """Updates other records that depended on these, which have just been deleted."""
        return

    def before_pruning(self, uow: UnitOfWork, entries: Sequence[KnowledgeEntry]) -> None:
        """Copies to other records any state that must remain after these records are pruned."""
        return


_KINDS: dict[str, Kind[Any]] = {}


def register(kind: Kind[Any]) -> None:
    if kind.name not in KNOWLEDGE_KINDS:
        raise ValueError(f"add {kind.name!r} to KnowledgeKind, which the store, the settings and the schemas share")
    if any(kind.id_prefix == other.id_prefix or kind.name == other.name for other in _KINDS.values()):
        raise ValueError(f"the name or id prefix of {kind.name!r} is already registered")
    _KINDS[kind.name] = kind


def kind_of(name: str) -> Kind[Any]:
    return _KINDS[name]


def kinds() -> list[Kind[Any]]:
    """All kinds, in the order in which consolidation runs them."""
    return [_KINDS[name] for name in KNOWLEDGE_KINDS]


def by_kind(entries: Sequence[KnowledgeEntry]) -> list[tuple[Kind[Any], list[KnowledgeEntry]]]:
    groups = [(kind, [entry for entry in entries if entry.kind == kind.name]) for kind in kinds()]
    return [(kind, members) for kind, members in groups if members]


def id_prefixes() -> str:
    """A regular expression for the prefix of an episode's id or of any knowledge's."""
    return f"(?:{'|'.join(['ep', *(re.escape(kind.id_prefix) for kind in kinds())])})"


def records_in(page: KnowledgePage) -> list[Knowledge]:
    """A page's records of all kinds. From a server, those of a kind without a declared field arrive as plain JSON."""
    return [kind.model.model_validate(record) for kind in kinds() for record in getattr(page, kind.plural)]
