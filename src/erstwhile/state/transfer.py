"""Values, documents and runs in an export."""

from collections.abc import Sequence
from typing import Any

from erstwhile.errors import InvalidError, quoted
from erstwhile.log.removal import tombstone_digests
from erstwhile.state import runs as run_records
from erstwhile.store import Transaction, runs, state, tombstones
from erstwhile.text.hashing import digest
from erstwhile.types.runs import Run
from erstwhile.types.state import Note
from erstwhile.types.transfer import ExportPage, NoteRecord, RunRecord, StepRecord, TransferRecord

CURSORS = ("notes:", "runs:")

_RECORDS_A_PAGE = 50


def export_page(tx: Transaction, cursor: str) -> ExportPage:
    try:
        kind, first, second = [*cursor.split(":"), ""][:3]
        if kind == "notes":
            return _notes(tx, (bytes.fromhex(first).hex(), bytes.fromhex(second).decode()))
        return _runs(tx, min(abs(int(first)), 2**40), min(abs(int(second)), 2**31 - 1))
    except ValueError:
        raise InvalidError(f"cursor {quoted(cursor)} is not one that an earlier reply gave") from None


def _notes(tx: Transaction, after: tuple[str, str]) -> ExportPage:
    if not (found := state.page(tx, after, _RECORDS_A_PAGE)):
        return _runs(tx, 0, 0)
    last = found[-1]
    return ExportPage(
        records=[{"record": "note", **note.model_dump(mode="json", exclude_defaults=True)} for note in found],
        next_cursor=f"notes:{state.slot(last.kind, last.scope, last.space)}:{last.key.encode().hex()}",
    )


def _runs(tx: Transaction, done: int, step: int) -> ExportPage:
    """From the run after number `done`, and within it from the step after `step`."""
    records: list[dict[str, Any]] = []
    while len(records) < _RECORDS_A_PAGE:
        if (row := runs.after(tx, done)) is None:
            return ExportPage(records=records, next_cursor="tombstones:")
        if not step:
            records.append(
                {"record": "run", "run": run_records.as_it_is(row).model_dump(mode="json", exclude_defaults=True)}
            )
        steps = runs.steps_of(tx, row.run.id, step, _RECORDS_A_PAGE)
        records += [
            {"record": "step", "run": row.run.id, "step": one.model_dump(mode="json", exclude_defaults=True)}
            for one in steps
        ]
        done, step = (done, steps[-1].number) if len(steps) == _RECORDS_A_PAGE else (row.number, 0)
    return ExportPage(records=records, next_cursor=f"runs:{done}:{step}")


def mark(note: Note) -> str:
    return digest("note", note.kind, note.scope, note.space, note.key)


def restore(tx: Transaction, records: Sequence[TransferRecord], include_forgotten: bool) -> None:
    """A value that is newer here stays."""
    for record in records:
        if isinstance(record, NoteRecord):
            note = Note(**record.model_dump(exclude={"record"}))
            held = state.find(tx, state.slot(note.kind, note.scope, note.space), note.key)
            if (held is None or held.updated_at < note.updated_at) and (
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
            run_records.add_steps(tx, record.run, [record.step])
