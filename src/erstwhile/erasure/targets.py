"""What a caller can ask to erase, and the plan of everything that goes with it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar

from erstwhile.deletion import Deletion, close_scope, reach, run_episodes
from erstwhile.log import reader, removal
from erstwhile.state import runs as run_records
from erstwhile.store import Transaction, episodes, erasures, evidence, jobs, knowledge, pagination, runs
from erstwhile.store.erasures import Erasure
from erstwhile.traces import quoted_messages
from erstwhile.types.base import MEGABYTE
from erstwhile.types.filters import Filters, Selection
from erstwhile.types.knowledge import KnowledgeEntry
from erstwhile.types.runs import RUN_ID, Run

# Up to this many episodes, knowledge records or bytes are erased in one transaction.
MAX_AT_ONCE = 200
MAX_BYTES = MEGABYTE


class Target(ABC):
    """The records that a call names, among those that it owns."""

    # Whether the number of records to report includes the erased episodes.
    reports_episodes: ClassVar[bool] = True

    @abstractmethod
    def episodes(self, tx: Transaction, after: int = 0) -> list[int]:
        """The positions of the named episodes."""

    def knowledge(self, tx: Transaction) -> list[KnowledgeEntry]:
        """The named knowledge records."""
        return []

    def is_large(self, tx: Transaction) -> bool:
        """Whether it has too much for one transaction, apart from its episodes and what was learned from them."""
        return False

    def forget(self, deletion: Deletion) -> int:
        """Erases all of it in one transaction. Returns the number of records to report."""
        deletion.forget_episodes(self.episodes(deletion.tx))
        return len(deletion.episodes)

    def begin(self, deletion: Deletion, erasure: Erasure) -> int:
        """Does the part of a large erasure that can't wait. Returns how many records to report besides episodes."""
        return 0


@dataclass(frozen=True)
class Matching(Target):
    filters: Filters

    def episodes(self, tx: Transaction, after: int = 0) -> list[int]:
        selection = replace(reader.selection(tx, self.filters, with_archived=True), scopes=tx.scopes.owned)
        return episodes.all_selected(tx, selection, after)


@dataclass(frozen=True)
class WholeScope(Target):
    scope: str

    def episodes(self, tx: Transaction, after: int = 0) -> list[int]:
        return pagination.positions(tx, Selection(scopes=tx.scopes.owned), after=after)

    def is_large(self, tx: Transaction) -> bool:
        return erasures.scope_exceeds(tx, self.scope, MAX_AT_ONCE)

    def forget(self, deletion: Deletion) -> int:
        close_scope(deletion.tx, self.scope)
        deletion.forget_scope(self.scope)
        return len(deletion.episodes)

    def begin(self, deletion: Deletion, erasure: Erasure) -> int:
        close_scope(deletion.tx, self.scope)
        erasure.is_whole_scope = True
        erasures.mark_knowledge(
            deletion.tx, erasure.id, knowledge.positions_in_scope(deletion.tx, self.scope), "rebuild"
        )
        return 0


@dataclass(frozen=True)
class OneRecord(Target):
    """An episode, a knowledge record or a run."""

    id: str

    def episodes(self, tx: Transaction, after: int = 0) -> list[int]:
        named = episodes.with_ids(tx, [self.id]).values()
        own = [entry.position for entry in named if entry.scope in tx.scopes.owned and entry.position > after]
        return own or run_episodes(tx, self.runs(tx), after)

    def runs(self, tx: Transaction) -> list[Run]:
        row = runs.find(tx, self.id) if RUN_ID.fullmatch(self.id) else None
        return run_records.family(tx, [self.id]) if row and row.run.scope in tx.scopes.owned else []

    def forget(self, deletion: Deletion) -> int:
        return deletion.forget_record(self.id)

    def begin(self, deletion: Deletion, erasure: Erasure) -> int:
        family = self.runs(deletion.tx)
        deletion.forget_run_records(family)
        erasure.streams = [run.id for run in family]
        return len(family)


class Lessons(Target):
    """Every lesson, with the submissions that stated them."""

    reports_episodes = False

    def episodes(self, tx: Transaction, after: int = 0) -> list[int]:
        return pagination.positions(tx, Selection(scopes=tx.scopes.owned, record_kind="lesson_submission"), after=after)

    def knowledge(self, tx: Transaction) -> list[KnowledgeEntry]:
        return [lesson for lesson in knowledge.page(tx, 0, None, kinds=["lesson"]) if lesson.scope in tx.scopes.owned]

    def forget(self, deletion: Deletion) -> int:
        count = self.count(deletion.tx)
        self._cancel_reflection(deletion.tx)
        deletion.forget_knowledge(self.knowledge(deletion.tx))
        super().forget(deletion)
        return count

    def begin(self, deletion: Deletion, erasure: Erasure) -> int:
        self._cancel_reflection(deletion.tx)
        return self.count(deletion.tx)

    def count(self, tx: Transaction) -> int:
        return knowledge.count_owned(tx, "lesson")

    def _cancel_reflection(self, tx: Transaction) -> None:
        queued = episodes.at(tx, jobs.positions(tx, "reflect"))
        jobs.remove(tx, [position for position, entry in queued.items() if entry.scope in tx.scopes.owned], ["reflect"])


@dataclass
class Plan:
    """The positions of what an erasure covers. It is made without the lock, from the log up to `through`."""

    target: Target
    through: int
    episodes: set[int]
    forgotten: set[int]
    # The knowledge that these episodes support.
    supported: set[int]
    is_large: bool

    @classmethod
    def of(cls, tx: Transaction, target: Target) -> "Plan":
        named = target.episodes(tx)
        # A message's traces are in its scope.
        covered = removal.with_dependants(tx, named) if isinstance(target, WholeScope) else reach(tx, named)
        forgotten, supported = {entry.position for entry in target.knowledge(tx)}, evidence.supported_by(tx, covered)
        is_large = (
            max(len(covered), len(forgotten | supported)) > MAX_AT_ONCE
            or len(episodes.within_size(tx, sorted(covered), MAX_BYTES)) < len(covered)
            or target.is_large(tx)
        )
        return cls(target, tx.state.last_position, covered, forgotten, supported, is_large)

    def catch_up(self, tx: Transaction) -> None:
        """Adds what was written after the plan was made. The caller holds the lock."""
        if tx.state.last_position == self.through:
            return
        derived = episodes.at(tx, episodes.derived_after(tx, self.through)).values()
        late = {*self.target.episodes(tx, self.through)}
        if not isinstance(self.target, WholeScope):
            late |= quoted_messages.among(tx, [entry for entry in derived if entry.scope in tx.scopes], self.episodes)
        late |= removal.left_unsupported(tx, derived, self.episodes | late)
        late = reach(tx, late) - self.episodes
        self.episodes |= late
        self.supported |= evidence.supported_by(tx, late)
        self.supported |= evidence.supported_after(tx, self.through, self.episodes)
