"""Rows that belong to no record, and knowledge that has lost its evidence."""

from sqlalchemy import ColumnElement, Exists, Table, delete, exists, func, select

from erstwhile.store import schema
from erstwhile.store.base import WORKSPACE, Transaction
from erstwhile.store.schema import episodes, evidence, knowledge, workspaces
from erstwhile.types.knowledge import INDEXED_STATUSES

_CURRENT = episodes.c.replaced_by.is_(None)
_NOT_A_SUBMISSION = episodes.c.record_kind.is_distinct_from("lesson_submission")
_INDEXED = knowledge.c.status.in_(INDEXED_STATUSES)


def _has(table: Table, owner: Table, *where: ColumnElement[bool], by: tuple[str, str] | None = None) -> Exists:
    column, owner_column = by or ("position", "position")
    return exists().where(owner.c.workspace == table.c.workspace, owner.c[owner_column] == table.c[column], *where)


def _orphan_conditions() -> dict[Table, list[ColumnElement[bool]]]:
    """For each table, the conditions that make a row an orphan. Owner tables come before their dependants."""
    s = schema
    return {
        s.passages: [~_has(s.passages, episodes, _CURRENT, _NOT_A_SUBMISSION), ~_has(s.passages, knowledge, _INDEXED)],
        s.vectors: [~_has(s.vectors, s.passages, by=("passage", "id"))],
        s.facets: [~_has(s.facets, episodes), ~_has(s.facets, knowledge, _INDEXED)],
        s.extractions: [~_has(s.extractions, episodes, _CURRENT)],
        s.mentions: [~_has(s.mentions, s.extractions)],
        s.person_names: [~_has(s.person_names, s.extractions)],
        s.knowledge_terms: [~_has(s.knowledge_terms, knowledge)],
        s.strengths: [~_has(s.strengths, episodes), ~_has(s.strengths, knowledge, knowledge.c.status != "candidate")],
        s.jobs: [~_has(s.jobs, episodes), ~_has(s.jobs, knowledge)],
        s.task_updates: [~_has(s.task_updates, episodes, episodes.c.type == "task")],
        s.tickets: [~_has(s.tickets, s.task_updates, by=("ticket", "ticket"))],
        s.steps: [~_has(s.steps, s.runs, by=("run", "id"))],
        s.sightings: [~_has(s.sightings, s.runs, by=("run", "id"))],
    }


def _count(tx: Transaction, table: Table, *where: ColumnElement[bool]) -> int:
    statement = select(func.count()).select_from(table).where(table.c.workspace == WORKSPACE, *where)
    count: int = tx.run(statement).scalar_one()
    return count


def by_table(tx: Transaction) -> dict[str, int]:
    return {table.name: count for table, where in _orphan_conditions().items() if (count := _count(tx, table, *where))}


def remove(tx: Transaction) -> None:
    """Deletes the orphans. The caller must then repair the keyword index and the counters."""
    for table, where in _orphan_conditions().items():
        tx.run(delete(table).where(table.c.workspace == WORKSPACE, *where))


def count_other_model_vectors(tx: Transaction) -> int:
    """Counts the vectors that were not made by the workspace's model."""
    vectors = schema.vectors
    same = (workspaces.c.dimensions == vectors.c.dimensions,)
    return _count(tx, vectors, ~_has(vectors, workspaces, *same, by=("model", "model")))


def count_unattached_evidence(tx: Transaction) -> int:
    """Counts the evidence whose record is missing. An import adds evidence before its knowledge."""
    return _count(tx, evidence, ~_has(evidence, knowledge, by=("record", "id")))


def evidence_counts(tx: Transaction, ids: list[str]) -> dict[str, int]:
    counted = select(evidence.c.record, func.count()).group_by(evidence.c.record)
    rows = tx.run(counted.where(evidence.c.workspace == WORKSPACE, evidence.c.record.in_(ids)))
    return {row[0]: row[1] for row in rows}
