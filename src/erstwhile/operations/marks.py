"""Pins and votes that can be undone, for the web page. A mark's receipt holds the state that it replaced."""

from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from pydantic import Field, ValidationError

from erstwhile.errors import NotFoundError
from erstwhile.knowledge import marks, votes
from erstwhile.operations.base import operation
from erstwhile.operations.rendering import as_json
from erstwhile.operations.session import Session, Write
from erstwhile.records import unit_of_work, views
from erstwhile.records.unit_of_work import UnitOfWork
from erstwhile.store import Transaction, service, strengths
from erstwhile.text.hashing import digest
from erstwhile.types.base import JsonObject, Name
from erstwhile.types.filters import ScopeArguments
from erstwhile.types.review import Mark, Marked
from erstwhile.types.salience import salience


class MarkRecord(Write, ScopeArguments):
    id: Name
    mark: Mark


class GetMark(ScopeArguments):
    id: Name
    request_id: Name = Field(description="That of the mark.")


class UndoMark(Write, ScopeArguments):
    id: Name
    request_id: Name = Field(description="That of the mark.")
    actor: Name = Field("caller", description="Who, for the audit trail.")


@operation("memory_mark", "write", as_json, internal=True)
def mark(session: Session, args: MarkRecord) -> Marked:
    """Pin or unpin a record as memory_pin does, or vote on it as experience_feedback does, and get the effect. With a
    request_id, it can be undone."""
    retention, is_pin = session.config.retention, args.mark in ("pin", "unpin")

    def write(tx: Transaction, now: datetime) -> JsonObject:
        uow, record = UnitOfWork(tx, now), (views.find_owned if is_pin else views.find_record)(tx, args.id)
        before, lessons = marks.state_of(tx, record), None
        if is_pin:
            unit_of_work.pin(uow, record, args.mark == "pin")
        else:
            lessons = session.task_memory.credit(uow, record.id, args.mark == "helpful", share=True)
            if lessons is None and votes.admit(tx, record, args.mark == "helpful"):
                unit_of_work.credit(uow, record, args.mark == "helpful", retention)
        uow.save()
        after = marks.state_of(tx, views.find_record(tx, args.id))
        new = strengths.at(tx, [record.position])[record.position]
        old = replace(new, pinned=before.pinned, since=before.since, level=before.level)
        return Marked(
            id=record.id,
            mark=args.mark,
            before=before,
            after=after,
            salience=(salience(old, retention, now), 0.0 if after.retracted else salience(new, retention, now)),
            shared=bool(lessons and session.task_memory.server(tx.workspace)),
        ).model_dump(mode="json")

    marked = Marked(**session.write(args, write))
    if not is_pin:
        session.task_memory.flush(session.workspace, session.worker)
    return marked


@operation("memory_marked", "write", as_json, internal=True)
def get_mark(session: Session, args: GetMark) -> Marked:
    """Get the effect that a pin or a vote had, and whether it has been undone."""
    with session.read() as tx:
        return _find(tx, args.id, args.request_id)


@operation("memory_undo_mark", "write", as_json, internal=True)
def undo_mark(session: Session, args: UndoMark) -> Marked:
    """Put back what a pin or a vote changed. A mark is undone once, however often this is called."""

    def write(tx: Transaction, now: datetime) -> None:
        uow, marked = UnitOfWork(tx, now), _find(tx, args.id, args.request_id)
        record = views.find_record(tx, args.id)
        if marked.mark in ("helpful", "harmful") and marked.before != marked.after:
            votes.withdraw(tx, record, marked.mark == "helpful")
        marks.undo(uow, record, marked.before, marked.after, args.actor)
        uow.save()

    session.write(args.model_copy(update={"request_id": _undo_id(args.request_id), "actor": "caller"}), write)
    session.task_memory.flush(session.workspace, session.worker)
    with session.read() as tx:
        return _find(tx, args.id, args.request_id)


def _undo_id(request_id: str) -> str:
    return f"undo {request_id}"


def _find(tx: Transaction, id: str, request_id: str) -> Marked:
    views.find_record(tx, id)
    made, undone = digest(request_id), digest(_undo_id(request_id))
    receipts = service.find_receipts(tx, [made, undone])
    with suppress(KeyError, ValidationError):
        if (marked := Marked.model_validate(receipts[made].result)).id == id:
            return marked.model_copy(update={"undone": undone in receipts})
    raise NotFoundError("that pin or vote is unknown, or too old to be undone")
