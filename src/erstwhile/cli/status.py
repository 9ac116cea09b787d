"""The `status` command."""

from erstwhile.cli.app import AsJson, Target, command
from erstwhile.cli.output import print_json, say
from erstwhile.errors import counted


@command("status", "Upkeep")
def status(target: Target, as_json: AsJson = False) -> None:
    """Show the store and workspace and why they were chosen, with counts, backlog, failed jobs and model."""
    with target.open() as memory:
        now = memory.status()
        is_empty = target.note_if_empty(memory)
    if not is_empty:
        target.note_default_workspace()
    location = target.location
    files = [str(layer.path) for layer in location.layers]
    if as_json:
        reasons = {"store_reason": location.store_reason, "workspace_reason": location.workspace_reason}
        print_json(now.model_dump(mode="json") | reasons | {"settings": files})
        return
    by_type = ", ".join(f"{count:,} {type}" for type, count in now.types.items())
    unused = f"{now.configured_model} (no vectors yet)" if now.configured_model else "none: keywords only"
    last, next = (
        f"{at:%Y-%m-%d %H:%M} UTC" if at else "none" for at in (now.last_consolidation, now.next_consolidation)
    )
    rows = {
        "store": f"{now.store} (format {now.format}; {location.store_reason})",
        "workspace": f"{now.workspace} ({location.workspace_reason})",
        "settings": ", ".join(files) or "the defaults",
        "episodes": f"{now.episodes:,}{f' ({by_type})' if by_type else ''}",
        "streams": f"{now.streams:,}",
        "knowledge": ", ".join(counted(count, kind) for kind, count in now.knowledge.items()) or "none",
        "model": f"{now.model} ({now.dimensions} dimensions)" if now.model else unused,
        "backlog": f"{now.pending:,} pending, of which {now.failed:,} failed",
        "learning": f"{now.unconsolidated:,} to consolidate; last run {last}, next {next}",
    }
    for name, value in rows.items():
        say(f"{name:10} {value}")
    for error in dict.fromkeys(job.error for job in now.failures):
        same = [job for job in now.failures if job.error == error]
        others = " and others" if len(same) > 1 else ""
        say(f"{'failed':10} {same[0].episode}{others}, after {counted(same[0].attempts, 'attempt')}: {error}")
    for notice in now.notices:
        say(f"{'note':10} {notice}")
