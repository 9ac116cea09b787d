"""Values, documents and runs in an export."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from erstwhile.log.reader import invalid_cursor
from erstwhile.log.removal import tombstone_digests
from erstwhile.state import runs as run_records
from erstwhile.store import Transaction, runs, state, tombstones
from erstwhile.text.hashing import digest
from erstwhile.types.runs import Run
from erstwhile.types.state import Note
from erstwhile.types.transfer import ExportPage, NoteRecord, RunRecord, StepRecord, TransferRecord

CURSORS = ("notes:", "runs:")

_RECORDS_PER_PAGE = 50


def export_page(tx: Transaction, cursor: str) -> ExportPage:
    try:
        kind, first, second = [*cursor.split(":"), ""][:3]
        if kind == "notes":
            return _notes_page(tx, (bytes.fromhex(first).hex(), bytes.fromhex(second).decode()))
        return _runs_page(tx, min(abs(int(first)), 2**40), min(abs(int(second)), 2**31 - 1))
    except ValueError:
        raise invalid_cursor(cursor) from None


def _notes_page(tx: Transaction, after: tuple[str, str]) -> ExportPage:
    if not (notes := state.page(tx, after, _RECORDS_PER_PAGE)):
        return _runs_page(tx, 0, 0)
    last = notes[-1]
    return ExportPage(
        records=[{"record": "note", **note.model_dump(mode="json", exclude_defaults=True)} for note in notes],
        next_cursor=f"notes:{state.slot(last.kind, last.scope, last.space)}:{last.key.encode().hex()}",
    )


def _runs_page(tx: Transaction, last_run: int, last_step: int) -> ExportPage:
    """Starts at the run after number `last_run`, and within that run at the step after `last_step`."""
    records: list[dict[str, Any]] = []
    while len(records) < _RECORDS_PER_PAGE:
        if (row := runs.after(tx, last_run)) is None:
            return ExportPage(records=records, next_cursor="tombstones:")
        if not last_step:
            records.append(
                {
                    "record": "run",
                    "run": run_records.with_current_status(tx, row).model_dump(mode="json", exclude_defaults=True),
                }
            )
        steps = runs.steps_of(tx, row.run.id, last_step, _RECORDS_PER_PAGE)
        records += [
            {"record": "step", "run": row.run.id, "step": step.model_dump(mode="json", exclude_defaults=True)}
            for step in steps
        ]
        last_run, last_step = (last_run, steps[-1].number) if len(steps) == _RECORDS_PER_PAGE else (row.number, 0)
    return ExportPage(records=records, next_cursor=f"runs:{last_run}:{last_step}")


def mark(note: Note) -> str:
    return digest("note", note.kind, note.scope, note.space, note.key)


def restore(tx: Transaction, records: Sequence[TransferRecord], include_forgotten: bool, now: datetime) -> None:
    """Imports values, documents and runs. A stored value that is newer than the imported one is kept."""
    for record in records:
        if isinstance(record, NoteRecord):
            note = Note(**record.model_dump(exclude={"record"}))
            stored = state.find(tx, state.slot(note.kind, note.scope, note.space), note.key)
            if (stored is None or stored.updated_at < note.updated_at) and (
                include_forgotten or not tombstones.among(tx, [mark(note)])
            ):
                state.put(tx, note)
        elif isinstance(record, RunRecord):
            run = Run(**record.run.model_dump())
            if runs.find(tx, run.id) is None and (
                include_forgotten or not tombstones.among(tx, tombstone_digests(run.id, None))
            ):
                runs.add(tx, run, None)
        elif isinstance(record, StepRecord) and runs.find(tx, record.run):
            run_records.add_steps(tx, record.run, [record.step], now)
