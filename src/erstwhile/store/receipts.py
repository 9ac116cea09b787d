"""Receipts for writes that carried a `request_id`, so that a retry gets the first answer."""

from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import bindparam, delete, select

from erstwhile.store.base import WORKSPACE, Transaction
from erstwhile.store.schema import receipts
from erstwhile.text.hashing import digest

KEPT_FOR = timedelta(days=7)

_c = receipts.c
_FIND = select(_c.fingerprint, _c.result).where(_c.workspace == WORKSPACE, _c.request == bindparam("digest"))
_EXPIRE = delete(receipts).where(_c.workspace == WORKSPACE, _c.written_at < bindparam("before"))


def find(tx: Transaction, request: str) -> tuple[str, Any] | None:
    """The fingerprint and result of an earlier request."""
    rows = tx.fetch(_FIND, digest=request)
    return (rows[0][0], rows[0][1]) if rows else None


def add(tx: Transaction, request: str, fingerprint: str, result: Any, now: datetime, scope: str | None) -> None:
    tx.change(_EXPIRE, before=now - KEPT_FOR)
    receipt = {"request": request, "fingerprint": fingerprint, "result": result, "written_at": now}
    tx.insert(receipts, [receipt | {"scope_hash": scope and digest(scope)}])


def remove_scope(tx: Transaction, scope: str) -> None:
    tx.run(delete(receipts).where(_c.workspace == WORKSPACE, _c.scope_hash == digest(scope)))
