"""Printing for people and for programs. Stored text never reaches a terminal as control codes."""

import json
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
_LOG_EVERY_SECONDS = 5
_CONSOLIDATING_SECONDS = 2


def say(text: str = "") -> None:
    print(_harmless(text), flush=True)


def warn(text: str) -> None:
    print(_harmless(text), file=sys.stderr, flush=True)


def _harmless(text: str) -> str:
    return _CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def without_password(address: str) -> str:
    return _PASSWORD.sub(lambda match: f"{match[1] or match[2]}***", address)


def print_json(value: object) -> None:
    say(json.dumps(value, ensure_ascii=False))


def show_record(record: "Episode | Hit", lead: str = "", heading: str | None = None) -> None:
    """A line that says what and whose a record is, then the start of its text."""
    commit = str(record.metadata.get("commit", ""))[:10]
    about = [record.type, f"{record.timestamp:%Y-%m-%d %H:%M}", record.author, record.metadata.get("path"), commit]
    say(lead + "  ".join(" ".join(str(part).split()) for part in [*about, record.id] if part))
    text = "\n".join(filter(None, [heading and f"[{heading}]", record.content[: _PREVIEW_LINES * _PREVIEW_WIDTH * 2]]))
    lines = [piece for line in text.splitlines() for piece in textwrap.wrap(line, _PREVIEW_WIDTH)]
    for line in [*lines[:_PREVIEW_LINES], *["…"] * (len(lines) > _PREVIEW_LINES)]:
        say(f"    {line}")


@contextmanager
def progress(label: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Shows how far long work has come, on stderr: a bar on a terminal, else a line now and then."""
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
        if time.monotonic() - last >= _LOG_EVERY_SECONDS:
            last = time.monotonic()
            warn(f"{label}: {done:,}{f' of {total:,}' if total else ''}")

    yield log


def wait_for_enrichment(memory: "Memory") -> "Backlog":
    """Drains the queue with a progress bar, and says what had to stay in it."""
    # The first slice runs without our bar, so that a model's download can show its own.
    left = memory.flush(timeout=0)
    if left.pending and not left.notices:
        total = left.pending
        with progress("Indexing", total) as advance:
            left = memory.flush(progress=lambda now: advance(max(0, total - now.pending)))
    for notice in left.notices:
        warn(f"note: {notice}")
    if left.failed and not left.notices:
        warn(f"note: enriching {counted(left.failed, 'episode')} failed and will be retried; see `erstwhile status`")
    return left


def catch_up(memory: "Memory") -> None:
    """For someone who only runs short commands, the end of a write is where the schedule is kept."""
    wait_for_enrichment(memory)
    if not memory.is_remote:
        done = memory.consolidate(if_due=True, seconds=_CONSOLIDATING_SECONDS)
        if done.semantic_extracted or done.competence_extracted or done.plan_graphs_extracted:
            memory.flush(timeout=_CONSOLIDATING_SECONDS)
