"""Creating, checking and revoking a server's API keys."""

import hashlib
import hmac
import secrets
from collections.abc import Sequence
from datetime import UTC, datetime

from erstwhile.errors import InvalidError, NotFoundError, UnauthenticatedError, quoted, suggestion
from erstwhile.store import Store, service
from erstwhile.text.masking import mask
from erstwhile.types.administration import PERMISSIONS, ApiKey, read_key, write_key
from erstwhile.types.base import parse
from erstwhile.types.filters import ScopeArguments


def create_key(
    store: Store, workspace: str, permission: str, name: str | None = None, scope: str | None = None
) -> tuple[str, ApiKey]:
    """Returns a new key and its record. Only the key's hash is stored."""
    if permission not in PERMISSIONS:
        raise InvalidError(f"permission {quoted(permission)} is unknown; {suggestion(permission, PERMISSIONS)}")
    if scope is not None and not scope.strip():
        # An unset variable must not give a key for the whole workspace.
        raise InvalidError("scope must not be empty")
    scope = parse(ScopeArguments, {"scope": scope}).scope
    fields = {"workspace": workspace, "name": name, "permission": permission, "created_at": datetime.now(UTC)}
    record = ApiKey.model_validate({"id": secrets.token_hex(6), "scope": scope, **fields})
    key = write_key(workspace, record.id, secrets.token_hex(24))
    with store.write(workspace) as tx:
        service.add_key(tx, record, hash_key(key))
    return key, record


def list_keys(store: Store, workspace: str | None) -> list[ApiKey]:
    return [key for key in service.all_keys(store) if workspace in (None, key.workspace)]


def revoke_key(store: Store, workspace: str | None, key_or_id: str) -> ApiKey:
    key_id = claim[1] if (claim := read_key(key_or_id)) else key_or_id
    for key in list_keys(store, workspace):
        if key.id == key_id:
            now = datetime.now(UTC)
            with store.write(key.workspace) as tx:
                service.revoke_key(tx, key.id, now)
            return key.model_copy(update={"revoked_at": key.revoked_at or now})
    raise NotFoundError(f"no key has the id {quoted(mask(key_id))}; `erstwhile keys list` shows them")


def authenticate(store: Store, key: str | None) -> ApiKey:
    return verified(key, find_key(store, key or ""))


def verified(key: str | None, stored: tuple[ApiKey, str] | None) -> ApiKey:
    """The key's record, given what is stored under its id."""
    if not key:
        raise UnauthenticatedError("send a key as `Authorization: Bearer KEY`; `erstwhile keys create` makes one")
    if stored:
        record, key_hash = stored
        if hmac.compare_digest(key_hash, hash_key(key)) and record.revoked_at is None:
            return record
    raise UnauthenticatedError("the key is unknown or revoked")


def find_key(store: Store, key: str) -> tuple[ApiKey, str] | None:
    """Returns the record and hash stored under a key's id. The key's secret is not checked."""
    if (claim := read_key(key)) is None:
        return None
    return find_keys(store, claim[0], [claim[1]])[0]


def find_keys(store: Store, workspace: str, ids: Sequence[str]) -> list[tuple[ApiKey, str] | None]:
    """Like `find_key`, for several ids in one statement."""
    return list(map(service.find_keys(store, workspace, set(ids)).get, ids))


def hash_key(key: str) -> str:
    # A key has 192 random bits, so a fast hash is enough: a dictionary attack is impossible.
    return hashlib.sha256(key.encode()).hexdigest()
