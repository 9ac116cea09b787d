"""Text and JSON output. Control characters are escaped, so stored text cannot control the terminal."""

import json
import logging
import re
import sys
import textwrap
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from erstwhile.errors import counted

if TYPE_CHECKING:
    from erstwhile.memory import Memory
    from erstwhile.types.administration import Backlog
    from erstwhile.types.episodes import Episode
    from erstwhile.types.search import Hit

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_PASSWORD = re.compile(r"(://[^/@:]*:)[^/]*(?=@)|([?&]password=)[^&]*")
_PREVIEW_LINES = 6
_PREVIEW_WIDTH = 100
_PROGRESS_INTERVAL_SECONDS = 5
_CONSOLIDATION_SECONDS = 2


def echo(text: str = "") -> None:
    print(_escape_controls(text), flush=True)


def warn(text: str) -> None:
    print(_escape_controls(text), file=sys.stderr, flush=True)


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warn(f"{'warning' if record.levelno >= logging.WARNING else 'note'}: {record.getMessage()}")


def show_private_notes() -> None:
    """Has every command say so when it replaces private text."""
    logger = logging.getLogger("erstwhile.private")
    logger.setLevel(logging.INFO)
    if not any(isinstance(handler, _Notes) for handler in logger.handlers):
        logger.addHandler(_Notes())


def _escape_controls(text: str) -> str:
    return _CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def redact_password(address: str) -> str:
    return _PASSWORD.sub(lambda match: f"{match[1] or match[2]}***", address)


def print_json(value: object) -> None:
    """Prints one line of JSON. The value may be, or contain, a pydantic model."""
    echo(json.dumps(value, ensure_ascii=False, default=lambda model: model.model_dump(mode="json")))


def show_record(
    record: "Episode | Hit", prefix: str = "", heading: str | None = None, passage: str | None = None
) -> None:
    """Prints a record's type, time, author and id, then the matching passage or the start of its text."""
    from erstwhile.text.times import in_offset

    commit = str(record.metadata.get("commit", ""))[:10]
    time = in_offset(record.timestamp, record.utc_offset).isoformat(" ", "minutes").removesuffix("+00:00")
    header = [record.type, time, record.author, record.metadata.get("path"), commit]
    header += [f"({status})" if (status := getattr(record, "status", None)) not in (None, "active") else None]
    echo(prefix + "  ".join(" ".join(str(part).split()) for part in [*header, record.id] if part))
    body = passage or record.content[: _PREVIEW_LINES * _PREVIEW_WIDTH * 2]
    text = "\n".join(filter(None, [heading and f"[{heading}]", body]))
    lines = [piece for line in text.splitlines() for piece in textwrap.wrap(line, _PREVIEW_WIDTH)]
    shown = lines if passage else lines[:_PREVIEW_LINES]
    for line in [*shown, *["…"] * (len(lines) > len(shown))]:
        echo(f"    {line}")


@contextmanager
def progress(label: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Shows progress on stderr: a bar on a terminal, otherwise a line every few seconds."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

        columns = (label, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
        with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(label, total=total)
            yield lambda done: bar.update(task, completed=done)
        return
    last = time.monotonic()

    def log(done: int) -> None:
        nonlocal last
        if time.monotonic() - last >= _PROGRESS_INTERVAL_SECONDS:
            last = time.monotonic()
            warn(f"{label}: {done:,}{f' of {total:,}' if total else ''}")

    yield log


def wait_for_enrichment(memory: "Memory") -> "Backlog":
    """Drains the queue with a progress bar, and reports the jobs that remain."""
    # The first batch runs without a progress bar, because a model download shows its own.
    backlog = memory.flush(timeout=0)
    if backlog.pending and not backlog.notices:
        total = backlog.pending
        with progress("Indexing", total) as advance:
            backlog = memory.flush(progress=lambda current: advance(max(0, total - current.pending)))
    for notice in backlog.notices:
        warn(f"note: {notice}")
    if backlog.failed and not backlog.notices:
        warn(f"note: enriching {counted(backlog.failed, 'episode')} failed and will be retried; see `erstwhile status`")
    return backlog


def enrich_pending(memory: "Memory") -> None:
    """Enriches a batch of what earlier commands left pending, since there may be no background worker."""
    if not memory.is_remote:
        # Passing `through` leaves failed jobs to their backoff, so a model that is down doesn't slow each read.
        memory.call("memory_flush", {"seconds": 0, "through": 2**53})


def enrich_and_consolidate(memory: "Memory") -> None:
    """Runs due work after a write, since a user of short commands has no background worker."""
    wait_for_enrichment(memory)
    if not memory.is_remote:
        report = memory.consolidate(if_due=True, seconds=_CONSOLIDATION_SECONDS)
        if report.semantic_extracted or report.competence_extracted or report.plan_graphs_extracted:
            memory.flush(timeout=_CONSOLIDATION_SECONDS)
