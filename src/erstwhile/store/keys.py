"""The rows of API keys."""

from datetime import datetime

from sqlalchemy import bindparam, select, update

from erstwhile.model.access import ApiKey
from erstwhile.store.base import WORKSPACE, Store, Transaction
from erstwhile.store.schema import api_keys

_c = api_keys.c
_ALL = select(*(_c[name] for name in ApiKey.model_fields))
_THIS = (_c.workspace == WORKSPACE, _c.id == bindparam("wanted"))
_ONE = _ALL.add_columns(_c.hash).where(*_THIS)


def add(tx: Transaction, key: ApiKey, hash: str) -> None:
    tx.insert(api_keys, [vars(key) | {"hash": hash}])


def find(tx: Transaction, key_id: str) -> tuple[ApiKey, str] | None:
    row = tx.run(_ONE, wanted=key_id).mappings().first()
    return (ApiKey.model_validate(dict(row)), row["hash"]) if row else None


def revoke(tx: Transaction, key_id: str, now: datetime) -> None:
    tx.run(update(api_keys).where(*_THIS, _c.revoked_at.is_(None)), wanted=key_id, revoked_at=now)


def of_every_workspace(store: Store) -> list[ApiKey]:
    with store.connect(write=False) as connection:
        return [ApiKey.model_validate(dict(row)) for row in connection.execute(_ALL.order_by(_c.created_at)).mappings()]
