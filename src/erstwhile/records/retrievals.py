"""Retrieval ids. An id encodes its records, so that retrieving writes nothing and works with a read key."""

import re
import secrets
from collections.abc import Sequence

from erstwhile.store import Transaction, episodes, knowledge
from erstwhile.types.base import MAX_NAME_LENGTH
from erstwhile.types.episodes import LogEntry
from erstwhile.types.filters import Scopes
from erstwhile.types.knowledge import KnowledgeEntry

# Knowledge is named by the start of its id, which is a hash. An episode's id starts with a time, so it is given whole.
_DIGITS = 10
_PREFIXES = {"lesson": "", "fact": "x", "plan": "y", "ep": "z"}
_PART = re.compile(rf"z[0-9a-f]{{23}}|[xy]?[0-9a-f]{{{_DIGITS}}}")
_ID = re.compile(rf"ret_[0-9a-f]{{8}}_((?:{_PART.pattern})*)")


def retrieval_id(ids: Sequence[str]) -> str:
    """An id for these records, or for as many of the first as fit in one."""
    retrieval = f"ret_{secrets.token_hex(4)}_"
    for prefix, _, digits in (id.partition("_") for id in ids):
        part = _PREFIXES.get(prefix, "?") + (digits if prefix == "ep" else digits[:_DIGITS])
        if _PART.fullmatch(part) and len(retrieval + part) <= MAX_NAME_LENGTH:
            retrieval += part
    return retrieval


def without_records(retrieval: str, ids: Sequence[str]) -> str | None:
    """The same retrieval, as if it had not returned these records. None if that leaves it empty."""
    start, _, parts = retrieval.rpartition("_")
    left_out = {retrieval_id([id]).rpartition("_")[2] for id in ids}
    kept = "".join(part for part in _PART.findall(parts) if part not in left_out)
    return f"{start}_{kept}" if kept else None


def is_retrieval(id: str) -> bool:
    return bool(_ID.fullmatch(id))


def retrieved(tx: Transaction, retrieval: str, scopes: Scopes) -> list[LogEntry | KnowledgeEntry]:
    """The records of a retrieval that still exist within the scopes."""
    records: list[LogEntry | KnowledgeEntry] = []
    kinds = {letter: prefix for prefix, letter in _PREFIXES.items()}
    for part in dict.fromkeys(_PART.findall(match[1]) if (match := _ID.fullmatch(retrieval)) else ()):
        letter = part[0] if part[0] in kinds else ""
        start = f"{kinds[letter]}_{part.removeprefix(letter)}"
        if letter == "z":
            records += episodes.with_ids(tx, [start]).values()
        else:
            records += [entry for entry in knowledge.with_id_starting(tx, start) if entry.status != "candidate"]
    return [record for record in records if record.scope in scopes]
