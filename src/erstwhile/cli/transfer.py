"""The `import` and `export` commands."""

import json
import shutil
import sys
import tempfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from erstwhile.cli.app import AsJson, Target, command
from erstwhile.cli.output import echo, enrich_and_consolidate, print_json, progress, warn
from erstwhile.errors import InvalidError, counted, quoted

if TYPE_CHECKING:
    from erstwhile.types.transfer import ImportReport

_PATHS_SHOWN = 5
_FORMATS = (
    "slack, chatgpt, claude-ai, text, html, pdf, git, github, jira, claude-code, codex, gemini, cursor, openai, "
    "otel, openinference, csv, json, jsonl, mem0, mcp-memory or task-data"
)


@command("import")
def import_paths(
    target: Target,
    paths: Annotated[list[str], typer.Argument(help="Files, folders, zips or repositories; - is standard input.")],
    format: Annotated[str | None, typer.Option(help=f"{_FORMATS}. Default: detected from the content.")] = None,
    scope: Annotated[str | None, typer.Option(help="The scope of episodes that have none.")] = None,
    stream: Annotated[
        str | None, typer.Option(help="The stream of episodes that have none; created if missing.")
    ] = None,
    include_forgotten: Annotated[
        bool, typer.Option("--include-forgotten", help="Also import records that were forgotten.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what would be added and ignored, and store nothing.")
    ] = False,
    date_order: Annotated[str | None, typer.Option(help="dmy, mdy or ymd: how to read a date like 01/02/03.")] = None,
    exclude: Annotated[
        list[str] | None,
        typer.Option(metavar="GLOB", help="Leave out a folder's files that match, as in .gitignore. Repeatable."),
    ] = None,
    encoding: Annotated[
        str | None, typer.Option(help="The encoding of text, such as cp1250. Default: detected.")
    ] = None,
    column: Annotated[
        list[str] | None,
        typer.Option(metavar="FIELD=NAME", help="The column or JSON field that holds an episode's field. Repeatable."),
    ] = None,
    status: Annotated[
        list[str] | None,
        typer.Option(metavar="WORDING=STATUS", help="What the status of a ticket or decision means. Repeatable."),
    ] = None,
    unshare: Annotated[
        bool, typer.Option("--unshare", help="Erase the shared copies of the records that now have a scope.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Import chats, documents, git history, tickets, agents' runs, episodes, or an export."""
    columns, statuses = _pairs("--column", column, "content=Body"), _pairs("--status", status, "Parked=blocked")
    with (
        tempfile.TemporaryDirectory() as folder,
        (_dry_run_target(target, folder) if dry_run else target).open() as memory,
    ):
        piped = Path(folder, "stdin", "stdin.jsonl")
        if "-" in paths:
            piped.parent.mkdir()
            with piped.open("wb") as file:
                shutil.copyfileobj(sys.stdin.buffer, file)
        with progress("Importing") as advance:
            sources = [piped if path == "-" else path for path in paths]
            report = memory.import_path(
                *sources,
                format=format,
                scope=scope,
                stream=stream,
                include_forgotten=include_forgotten,
                progress=advance,
                dry_run=dry_run,
                date_order=date_order,
                exclude=exclude or (),
                encoding=encoding,
                columns=columns,
                statuses=statuses,
                unshare=unshare,
            )
        print_json(report) if as_json else _print_report(report, dry_run, unshare)
        if not dry_run:
            enrich_and_consolidate(memory)
    if any(skipped.malformed for skipped in report.skipped):
        raise typer.Exit(1)


def _pairs(flag: str, values: list[str] | None, example: str) -> dict[str, str]:
    pairs = {}
    for value in values or ():
        left, equals, right = value.rpartition("=")
        if not equals:
            raise InvalidError(f"{flag} {quoted(value)} has no equals sign; write it as {flag} {example}")
        pairs[left.strip()] = right.strip()
    return pairs


def _dry_run_target(target: Target, folder: str) -> Target:
    """Opening a missing store would create it, so a dry run uses an empty temporary store instead."""
    from erstwhile.config import store_address

    address = store_address(target.store, target.settings())
    if "://" in address or Path(address).expanduser().exists():
        return target
    warn(f"note: there is no store at {address} yet.")
    return replace(target, store=str(Path(folder, "empty.db")))


def _print_report(report: "ImportReport", dry_run: bool, unshare: bool) -> None:
    by_type = ", ".join(f"{count:,} {type}" for type, count in sorted(report.added.items()))
    verb = "Would add" if dry_run else "Added"
    echo(f"{verb} {counted(sum(report.added.values()), 'episode')}{f' ({by_type})' if by_type else ''}.")
    if report.added:
        scopes = f" ({_first_few(sorted(report.scopes))})" if report.scopes else ""
        in_scopes = f"In {counted(len(report.scopes), 'scope')}{scopes}" if scopes else "In a user's scope"
        echo(f"Shared with every user: {report.shared:,}. {in_scopes}: {sum(report.scopes.values()):,}.")
    if unshare:
        echo(f"Shared copies {'to erase' if dry_run else 'erased'}: {len(report.shared_copies):,}.")
    if report.knowledge:
        echo(f"Knowledge {'to restore' if dry_run else 'restored'}: {report.knowledge:,}.")
    if report.unchanged:
        echo(f"Already there: {report.unchanged:,}.")
    if report.corrected:
        verb = "Would correct" if dry_run else "Corrected"
        echo(f"{verb} the date, author or other fields of {counted(report.corrected, 'document')}.")
    if report.restored:
        echo(f"{'Would restore' if dry_run else 'Restored'} {counted(report.restored, 'retired document')}.")
    if report.retired:
        verb = "Would retire" if dry_run else "Retired"
        echo(f"{verb} {counted(len(report.retired), 'document')} (deleted or left out): {_first_few(report.retired)}")
    if report.forgotten:
        echo(f"Left out because they were forgotten here: {report.forgotten:,} (see --include-forgotten).")
    if report.masked:
        echo(f"{'Would mask' if dry_run else 'Masked'} {counted(report.masked, 'secret')}.")
    if report.ignored:
        echo(f"Files and folders left out as ignored or excluded: {report.ignored:,}.")
    places_by_reason = defaultdict(list)
    for skipped in report.skipped:
        if skipped.malformed:
            echo(f"Skipped {skipped.place}: {skipped.reason}")
        else:
            places_by_reason[skipped.reason].append(skipped.place)
    for reason, places in places_by_reason.items():
        echo(f"Ignored ({reason}): {_first_few(places)}")
    for format, fields in report.ignored_fields.items():
        echo(f"Ignored (fields of {format}): {', '.join(fields) if dry_run else _first_few(fields)}")
    for sample in report.samples if dry_run else ():
        echo(f"Sample: {json.dumps(sample, ensure_ascii=False)}")
    # A notice about a file starts with its name, and many files may have the same notice.
    places_by_notice = defaultdict(list)
    for notice in report.notices:
        place, separator, text = notice.partition(": ")
        places_by_notice[separator + text].append(place)
    for text, places in places_by_notice.items():
        warn(f"note: {_first_few(places)}{text}")


def _first_few(places: list[str]) -> str:
    more = len(places) - _PATHS_SHOWN
    return ", ".join(places[:_PATHS_SHOWN]) + (f" and {more:,} more (--json lists all)" if more > 0 else "")


@command("export")
def export(
    target: Target,
    salvage: Annotated[bool, typer.Option("--salvage", help="Skip damaged records, and report what was lost.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Also print an error as JSON.")] = False,
) -> None:
    """Write everything in the workspace to standard output, as JSON Lines that `import` restores."""
    with target.open() as memory, progress("Exporting") as advance:
        if not salvage:
            target.note_if_empty(memory)
        for count, record in enumerate(memory.salvage(warn) if salvage else memory.export(), 1):
            print_json(record)
            advance(count)
