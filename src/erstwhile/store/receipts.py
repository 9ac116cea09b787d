"""Receipts for writes that carried a `request_id`, so that a retry gets the first answer."""

from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import bindparam, delete, insert, select

from erstwhile.store.base import WORKSPACE, Transaction
from erstwhile.store.schema import receipts

KEPT_FOR = timedelta(days=7)

_c = receipts.c
_FIND = select(_c.fingerprint, _c.result).where(_c.workspace == WORKSPACE, _c.request == bindparam("wanted"))
_EXPIRE = delete(receipts).where(_c.workspace == WORKSPACE, _c.written_at < bindparam("before"))
_INSERT = insert(receipts)


def find(tx: Transaction, request: str) -> tuple[str, Any] | None:
    """The fingerprint and result of an earlier request."""
    row = tx.run(_FIND, wanted=request).first()
    return (row[0], row[1]) if row else None


def add(tx: Transaction, request: str, fingerprint: str, result: Any, now: datetime) -> None:
    tx.run(_EXPIRE, before=now - KEPT_FOR)
    tx.insert(_INSERT, [{"request": request, "fingerprint": fingerprint, "result": result, "written_at": now}])
