"""Imported once by the parent of all children, so that none of them pays for a first use of the library."""

import tempfile
from importlib import import_module

from tests.faults.children import opened
from tests.promises.everything import fill

for name in (
    "erstwhile.importers.sources",
    "erstwhile.store.postgres.engine",
    "sqlalchemy.dialects.postgresql.psycopg",
    "tests.serving",
):
    import_module(name)

with tempfile.TemporaryDirectory() as folder, opened(f"{folder}/warm.db") as memory:
    fill(memory)
