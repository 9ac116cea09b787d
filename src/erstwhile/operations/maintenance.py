"""Operations for programs and operators: status, the queue, following, transfer, checks and scans."""

from contextlib import suppress
from datetime import datetime

from pydantic import Field

from erstwhile.enrichment import integrity
from erstwhile.enrichment.secret_scan import Scan
from erstwhile.errors import DeniedError, UnavailableError
from erstwhile.knowledge import consolidation, source_changes
from erstwhile.knowledge import transfer as knowledge_transfer
from erstwhile.log import exports, imports, streams
from erstwhile.log.index import text_of
from erstwhile.operations import erasing, rendering
from erstwhile.operations.base import operation
from erstwhile.operations.episodic import QueryEvents, events_page
from erstwhile.operations.session import Session, Write
from erstwhile.records.unit_of_work import UnitOfWork
from erstwhile.state import transfer
from erstwhile.store import Transaction, episodes, jobs, knowledge, migrate, service, strengths
from erstwhile.store import streams as stream_rows
from erstwhile.text.json_text import compact_json
from erstwhile.types.administration import Backlog, Checked, Flushed, Scanned, Status
from erstwhile.types.base import MEGABYTE, Arguments, JsonObject, NoArguments, byte_size
from erstwhile.types.episodes import EventPage
from erstwhile.types.transfer import (
    ChangeRecord,
    EvidenceRecord,
    ExportPage,
    Imported,
    ItemRecord,
    KnowledgeRecord,
    TransferRecord,
)

_MAX_FAILURES_SHOWN = 10
# A follower holds its page for as long as its client takes to read it.
_FOLLOWED_PAGE_BYTES = MEGABYTE


class Flush(Arguments):
    seconds: float = Field(10, ge=0, le=30, description="About how long to wait.")
    through: int | None = Field(None, ge=0, lt=2**62, description="From an earlier reply, to keep waiting.")


class Reindex(Write):
    pass


class Export(Arguments):
    cursor: str | None = Field(None, description="nextCursor from an earlier reply.")
    salvage: bool = Field(False, description="Skip damaged records instead of stopping.")


class ScanArguments(Arguments):
    confirm: bool = Field(False, description="Mask what is found. This can't be undone.")


class Import(Write):
    records: list[TransferRecord]
    include_forgotten: bool = False
    dry_run: bool = Field(False, description="Count what would be added, and store nothing.")


@operation("memory_status", "read", rendering.as_json, keeps_fixed_scope=True)
def status(session: Session, args: NoArguments) -> Status:
    """Report where the store is, what the workspace holds, the enrichment backlog, failed jobs and the model."""
    configured = None
    with suppress(UnavailableError):
        configured = session.model.name if session.model else None
    notices, is_fixed = session.refresh_lessons(), session.scopes.is_fixed
    with session.read() as tx:
        backlog = _own_backlog(session, tx) if is_fixed else session.worker.backlog(tx)
        notices = [] if is_fixed else [*backlog.notices, *notices, *session.task_memory.backlog_notices(tx)]
        types = episodes.counts_by_type(tx)
        notices += session.store.index_notices(tx)
        return Status(
            store=session.store.location,
            workspace=session.workspace,
            format=migrate.FORMAT,
            episodes=sum(types.values()),
            types=types,
            streams=stream_rows.count(tx),
            knowledge=knowledge.count_by_kind(tx),
            unconsolidated=strengths.count_unconsolidated(tx),
            last_consolidation=service.last_consolidation(tx),
            next_consolidation=consolidation.next_run(tx, session.config.consolidation_interval),
            model=tx.state.model,
            dimensions=tx.state.dimensions,
            configured_model=configured,
            llm=session.llm.name if session.llm else None,
            llm_usage=session.llm.usage if session.llm and not is_fixed else None,
            failures=[] if is_fixed else jobs.failures(tx, _MAX_FAILURES_SHOWN),
            **vars(backlog) | {"notices": notices},
        )


def _own_backlog(session: Session, tx: Transaction) -> Backlog:
    pending, failed = episodes.count_queued(tx, [job.kind for job in session.worker.kinds])
    return Backlog(pending=pending, failed=failed)


@operation("memory_flush", "write", rendering.as_json, keeps_fixed_scope=True)
def flush(session: Session, args: Flush) -> Flushed:
    """Wait until the episodes stored so far are enriched, retrying failed jobs once."""
    if not session.scopes.is_fixed:
        session.eraser.finish_all(session.workspace)
    flushed = session.worker.flush(session.workspace, args.seconds, args.through)
    if session.scopes.is_fixed:
        # One end user can't have the whole store rewritten at will. The scrub follows within a minute.
        with session.read() as tx:
            return flushed.model_copy(update=vars(_own_backlog(session, tx)))
    notices = session.task_memory.flush(session.workspace, session.worker) if flushed.settled else []
    return flushed.model_copy(update={"notices": [*flushed.notices, *notices, *session.eraser.scrub()]})


@operation("memory_reindex", "admin", rendering.as_json, slow=True)
def reindex(session: Session, args: Reindex) -> Backlog:
    """Switch the workspace to the configured embedding model, rebuild its keyword index, and queue every episode."""
    integrity.check_model(session.model)
    session.eraser.finish_all(session.workspace)
    integrity.repair(session.store, session.workspace, session.now())
    session.write(args, lambda tx, now: integrity.begin_reindex(tx, session.model))
    integrity.rebuild_indexes(session.store, session.workspace)
    with session.read() as tx:
        return session.worker.backlog(tx)


@operation("memory_check", "admin", rendering.as_json, slow=True)
def check(session: Session, args: NoArguments) -> Checked:
    """Check the store's integrity, and the workspace's indexes against its log. Nothing is changed."""
    session.eraser.finish_all(session.workspace)
    return integrity.check(session.store, session.workspace)


@operation("memory_events", "read", rendering.events)
def events(session: Session, args: QueryEvents) -> EventPage:
    """Read events as episodic_query_events does; with neither memoryId nor swarmId, from every active stream."""
    everywhere = args.memory_id is None and args.swarm_id is None
    with session.read() as tx:
        stream = streams.by_either_id(tx, args.memory_id) if args.memory_id and not args.swarm_id else None
        if not (stream or everywhere):
            stream = streams.find(tx, args.memory_id, args.swarm_id)
        active = stream and streams.active(stream)
        return events_page(tx, args, session.now(), active, _FOLLOWED_PAGE_BYTES, everywhere=everywhere)


@operation(
    "memory_export",
    "read",
    lambda page: f"{len(page.records)} records; nextCursor {page.next_cursor}",
    keeps_fixed_scope=True,
)
def export(session: Session, args: Export) -> ExportPage:
    """Read everything in the workspace as records that memory_import restores, a page at a time."""
    if args.salvage and session.scopes.is_fixed:
        raise DeniedError("salvage covers the whole workspace, and this caller is limited to one scope")
    if not args.salvage:
        # An erasure also hides the knowledge that it only weakens, which a backup must have.
        session.eraser.finish_all(session.workspace)

    def page() -> ExportPage:
        with session.store.read(session.workspace, session.scopes.owned) as tx:
            if args.cursor and args.cursor.startswith(transfer.CURSORS):
                return transfer.export_page(tx, args.cursor)
            return exports.export_page(tx, args.cursor)

    return exports.salvage_page(session.read, page, args.cursor) if args.salvage else page()


@operation("memory_import", "write", rendering.as_json)
def import_records(session: Session, args: Import) -> Imported:
    """Add the records of an export, or an importer's items, skipping those already stored or forgotten."""
    for index, record in enumerate(args.records):
        if isinstance(record, ItemRecord):
            record.check_size(session.config.limits, f"records[{index}].")
            size = byte_size(compact_json(record.payload))
            session.config.limits.check("document_bytes", size, f"records[{index}].payload, at {size:,} bytes,")
        elif isinstance(record, ChangeRecord):
            size = byte_size(compact_json(record.metadata))
            session.config.limits.check("content_bytes", size, f"records[{index}].metadata, at {size:,} bytes,")
    learned = [record for record in args.records if isinstance(record, EvidenceRecord | KnowledgeRecord)]
    for record in learned:
        knowledge_transfer.check(record)
    if args.dry_run:
        ids = {record.id for record in learned if isinstance(record, KnowledgeRecord) and record.status != "candidate"}
        with session.read() as tx:
            preview = imports.RecordImporter(tx, session.now(), args.include_forgotten).preview(args.records)
            return preview.model_copy(update={"knowledge": len(ids - knowledge.with_ids(tx, list(ids)).keys())})

    def write(tx: Transaction, now: datetime) -> JsonObject:
        importer = imports.RecordImporter(tx, now, args.include_forgotten)
        imported = importer.add(args.records)
        source_changes.apply(UnitOfWork(tx, now), importer.changes)
        transfer.restore(tx, args.records, args.include_forgotten, now)
        session.task_memory.absorb(UnitOfWork(tx, now), importer.events)
        restored = knowledge_transfer.restore(UnitOfWork(tx, now), learned, args.include_forgotten) if learned else 0
        importer.add_tombstones(args.records)
        return imported.model_dump() | {"knowledge": restored}

    with session.read() as tx:
        unknown = imports.RecordImporter(tx, session.now(), args.include_forgotten).unknown(args.records)
    return Imported(**session.write(args, write, map(text_of, unknown)))


@operation("memory_scan", "admin", rendering.as_json, destructive=True, slow=True)
def scan(session: Session, args: ScanArguments) -> Scanned:
    """List where the workspace holds credentials, in all scopes and without showing them. With confirm, mask them in
    every record and index."""
    session.eraser.finish_all(session.workspace)
    result = Scan(session.store, session.workspace).run(confirm=args.confirm)
    if not args.confirm:
        return result
    # Also when nothing was found, because an earlier scan may have been interrupted before this step.
    notices = [*result.notices, *session.eraser.scrub(always=True), *erasing.remove_copies(session)]
    if result.masked:
        notices += session.task_memory.scan_notices(session.workspace)
    return result.model_copy(update={"notices": notices})
