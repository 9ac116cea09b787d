"""The tables of the current format. `workspace` leads every key and index, so they can be sharded by it."""

from erstwhile.store.schema.agents import notes, runs, sightings, steps
from erstwhile.store.schema.indexes import (
    extractions,
    facets,
    mentions,
    passages,
    tallies,
    task_updates,
    tickets,
    vectors,
)
from erstwhile.store.schema.learning import evidence, knowledge, schedules, strengths
from erstwhile.store.schema.log import episodes, streams, tombstones, workspaces
from erstwhile.store.schema.service import api_keys, jobs, outbox, receipts
from erstwhile.store.schema.shared import metadata

__all__ = [
    "api_keys",
    "episodes",
    "evidence",
    "extractions",
    "facets",
    "jobs",
    "knowledge",
    "mentions",
    "metadata",
    "notes",
    "outbox",
    "passages",
    "receipts",
    "runs",
    "schedules",
    "sightings",
    "steps",
    "streams",
    "strengths",
    "tallies",
    "task_updates",
    "tickets",
    "tombstones",
    "vectors",
    "workspaces",
]
