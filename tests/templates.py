"""Empty stores in the current format, made without running the migrations for every test."""

import tempfile
from functools import cache
from pathlib import Path

from erstwhile.store import open_store
from tests import postgres


@cache
def _empty_file():
    with tempfile.TemporaryDirectory() as folder:
        open_store(f"{folder}/empty.db").close()
        return Path(folder, "empty.db").read_bytes()


def initialize(address):
    """Puts an empty store at an address from `new_address`, unless something is there."""
    if "://" in address:
        postgres.initialize(address)
    elif not (path := Path(address)).exists():
        path.touch(0o600)
        path.write_bytes(_empty_file())
