"""Commands that bring back the files that agents replaced."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from erstwhile.cli.app import AsJson, Target, app, command
from erstwhile.cli.output import print_json, say, warn

_PATHS_SHOWN = 5

files = typer.Typer(help="List and restore the files that agents replaced.", no_args_is_help=True)
app.add_typer(files, name="files", rich_help_panel="Agents")
PathInFolder = Annotated[str | None, typer.Argument(help="A file or a folder, relative to the run's folder.")]
Folder = Annotated[str, typer.Option(help="The folder that the run worked in.")]


@command("history", group=files)
def history(
    target: Target,
    path: PathInFolder = None,
    folder: Folder = ".",
    limit: Annotated[int, typer.Option(min=1, help="The most changes to list.")] = 50,
    as_json: AsJson = False,
) -> None:
    """List the writes, rollbacks and restores in a folder, newest first."""
    from erstwhile.folder import recovery

    changes = recovery.list_changes(Path(folder).expanduser(), path)
    if as_json:
        print_json({"changes": changes[:limit], "truncated": len(changes) > limit})
        return
    for change in changes[:limit]:
        paths = [f"{verb} {_summary(change[verb])}" for verb in ("replaced", "created") if change[verb]]
        columns = [change["id"], change["created_at"], f"{change['action']:8}", change["run_id"], "; ".join(paths)]
        say("  ".join(filter(None, columns)))
    if not changes:
        warn(f"note: no run has written there. The folder is {Path(folder).resolve()}; --folder names another.")
    elif len(changes) > limit:
        warn(f"note: there are {len(changes):,} changes; --limit lists more.")


@command("restore", group=files)
def restore(
    target: Target,
    path: PathInFolder = None,
    source: Annotated[
        str | None,
        typer.Option("--from", help="The id of a change, a run or a checkpoint. Default: the path's last change."),
    ] = None,
    folder: Folder = ".",
    as_json: AsJson = False,
) -> None:
    """Bring back what a write or a rollback replaced. What this replaces is saved too."""
    from erstwhile.folder import recovery

    result = recovery.restore(Path(folder).expanduser(), path, source)
    if as_json:
        print_json(result)
    else:
        for verb in ("restored", "removed"):
            for name in result[verb]:
                say(f"{verb.capitalize()} {name}")
        if result["restored"] or result["removed"]:
            where = "" if folder == "." else f" --folder {shlex.quote(folder)}"
            say(f"To undo: erstwhile files restore --from {result['id']}{where}")
        elif not result["skipped"]:
            say("Nothing differs from the saved version.")
    if result["skipped"]:
        warn(f"error: can't replace {_summary(result['skipped'])}; move away whatever is there, and try again.")
        raise typer.Exit(1)


def _summary(names: list[str]) -> str:
    more = len(names) - _PATHS_SHOWN
    return ", ".join(names[:_PATHS_SHOWN]) + (f" and {more:,} more" if more > 0 else "")
