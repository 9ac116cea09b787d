"""The last ten events by one filter, in a short stream and a long one."""

import random
import time
from contextlib import closing
from datetime import datetime, timedelta
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks import targets
from benchmarks.corpus import START, kept
from erstwhile import Memory
from erstwhile.log import streams, writer
from erstwhile.store import open_store
from erstwhile.types.episodes import LogEntry

SHORT, LONG = 10_000, 1_000_000
_SWARM = "crew"
_BATCH = 5000
_ROUNDS = 101
# The first so many events have values that never come again, which a walk from the end would find last.
_RARE = 20


def _at(number: int) -> datetime:
    return START + timedelta(seconds=number)


def _event(number: int, stream: str, chance: random.Random) -> LogEntry:
    def one_of(kind: str, choices: int) -> str:
        return f"{kind}-rare" if number < _RARE else f"{kind}-{chance.randrange(choices)}"

    return LogEntry(
        id=f"ep_{number:023x}",
        type="event",
        stream=stream,
        content=f"Step {number} is done.",
        payload=f"Step {number} is done.",
        timestamp=_at(number),
        recorded_at=_at(number),
        event_type=one_of("type", 6),
        author=one_of("agent", 20),
        team_id=one_of("team", 4),
        scope=one_of("user", 100),
        tags=[one_of("area", 10), one_of("step", 10)],
    )


def _filled(folder: Path, size: int) -> Path:
    """Written as `append` writes them, but many to a commit."""
    with kept(folder / f"events-{size}.db") as (path, partial):
        if partial:
            chance = random.Random(1)
            with closing(open_store(str(partial))) as store:
                for start in range(0, size, _BATCH):
                    with store.write("default") as tx:
                        stream, batch = streams.for_appending(tx, None, _SWARM, START).id, writer.Batch(tx, START)
                        for number in range(start, start + _BATCH):
                            batch.add(_event(number, stream, chance))
                        batch.save()
    return path


def _filters(size: int) -> dict[str, dict[str, Any]]:
    named = {"event_type": "type", "emitting_agent_id": "agent", "team_id": "team", "scope": "user", "tags": "area"}
    return {
        "no filter": {},
        **{
            f"{name}, {label}": {name: f"{kind}-{value}"}
            for name, kind in named.items()
            for label, value in (("common", 1), ("rare", "rare"))
        },
        "any tag, common": {"tags": ["area-1", "step-2"], "tag_mode": "any"},
        "any tag, rare": {"tags": ["area-rare", "step-rare"], "tag_mode": "any"},
        "since the start": {"since": START},
        "since the middle": {"since": _at(size // 2)},
        "since just now": {"since": _at(size - 10)},
        "until the start": {"until": _at(_RARE)},
        "until the middle": {"until": _at(size // 2)},
        "the last minutes": {"last_minutes": 5},
    }


def _milliseconds(memory: Memory, filters: dict[str, Any]) -> float:
    began = time.perf_counter()
    page = memory.events(swarm_id=_SWARM, last_count=10, all_scopes="scope" not in filters, **filters)
    taken = time.perf_counter() - began
    if len(page.events) != 10:
        raise SystemExit(f"{len(page.events)} events for {filters}")
    return 1000 * taken


def compare(folder: Path) -> None:
    settings = {"background": False}
    with (
        Memory(_filled(folder, SHORT), config=settings, clock=lambda: _at(SHORT)) as short,
        Memory(_filled(folder, LONG), config=settings, clock=lambda: _at(LONG)) as long,
    ):
        for name in _filters(SHORT):
            pairs = [
                (_milliseconds(short, _filters(SHORT)[name]), _milliseconds(long, _filters(LONG)[name]))
                for _ in range(_ROUNDS)
            ]
            few, many = map(median, zip(*pairs, strict=True))
            targets.row(
                f"Last 10 of {LONG:,}: {name}", f"{many:.2f} ms", f"{few:.2f} ms at {SHORT:,}", many / few, most=2
            )
