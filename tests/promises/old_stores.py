"""A saved store of an earlier format, put back on either engine as its release would have left it."""

import gzip
import sqlite3
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psycopg

from erstwhile.store import migrate, open_store
from tests.promises.save_store import STORES

_COLUMNS = (
    "SELECT table_name, column_name, udt_name FROM information_schema.columns WHERE table_schema = current_schema"
)
_FROM_SQLITE = {"bool": bool, "_text": str.split, "halfvec": lambda blob: str(np.frombuffer(blob, "<f2").tolist())}


def put_back(format, address, folder, variant=""):
    file = Path(folder, "saved.db") if "://" in address else Path(address)
    file.write_bytes(gzip.decompress((STORES / f"format-{format}{variant}.db.gz").read_bytes()))
    if "://" in address:
        with patch.object(migrate, "FORMAT", format):
            open_store(address).close()
        with closing(sqlite3.connect(file)) as old, psycopg.connect(address) as new:
            _copy(old, new)


def _copy(old, new):
    tables = {}
    for table, column, type in new.execute(_COLUMNS):
        tables.setdefault(table, {})[f'"{column}"'] = _FROM_SQLITE.get(type, lambda value: value)
    del tables[migrate.VERSION_TABLE]
    for table, columns in tables.items():
        names = ", ".join(columns)
        rows = old.execute(f"SELECT {names} FROM {table}")
        new.cursor().executemany(
            f"INSERT INTO {table} ({names}) VALUES ({', '.join(['%s'] * len(columns))})",
            [[convert(value) for convert, value in zip(columns.values(), row, strict=True)] for row in rows],
        )
