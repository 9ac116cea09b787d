"""Stable hashes and new ids. The hashes are stored, so the algorithm must never change."""

import hashlib
import json
import secrets
import time

_SORTED = json.JSONEncoder(sort_keys=True, separators=(",", ":"))


def digest(*parts: object) -> str:
    """A hash of JSON values that ignores the order of an object's keys."""
    return hashlib.sha256(_SORTED.encode(parts).encode()).hexdigest()[:32]


def digest_number(*parts: object) -> int:
    """The same hash as 60 bits, for an integer column."""
    return int(digest(*parts)[:15], 16)


def new_id(prefix: str) -> str:
    """A unique id. It starts with the time, so that new ids are adjacent in an index."""
    return f"{prefix}_{time.time_ns() // 1_000_000:011x}{secrets.token_hex(6)}"
