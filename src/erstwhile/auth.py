"""Making, checking and revoking the keys that a server asks for."""

import hashlib
import hmac
import re
import secrets
from datetime import UTC, datetime

from erstwhile.errors import InvalidError, NotFoundError, UnauthenticatedError, quoted, suggestion
from erstwhile.store import Store, service
from erstwhile.text.masking import mask
from erstwhile.types.administration import PERMISSIONS, ApiKey, read_key, write_key

_SESSION = re.compile(r"([0-9]{1,12}-[0-9a-f]{16})\.(.+\.)([0-9a-f]{48})")


def create_key(store: Store, workspace: str, permission: str, name: str | None = None) -> tuple[str, ApiKey]:
    """A new key, which can't be read back later, and its record."""
    if permission not in PERMISSIONS:
        raise InvalidError(f"permission {quoted(permission)} is unknown; {suggestion(permission, PERMISSIONS)}")
    fields = {"workspace": workspace, "name": name, "permission": permission, "created_at": datetime.now(UTC)}
    record = ApiKey.model_validate({"id": secrets.token_hex(6), **fields})
    key = write_key(workspace, record.id, secrets.token_hex(24))
    with store.write(workspace) as tx:
        service.add_key(tx, record, _hash(key))
    return key, record


def list_keys(store: Store, workspace: str | None) -> list[ApiKey]:
    return [key for key in service.all_keys(store) if workspace in (None, key.workspace)]


def revoke_key(store: Store, workspace: str | None, key_or_id: str) -> ApiKey:
    key_id = claimed[1] if (claimed := read_key(key_or_id)) else key_or_id
    for key in list_keys(store, workspace):
        if key.id == key_id:
            now = datetime.now(UTC)
            with store.write(key.workspace) as tx:
                service.revoke_key(tx, key.id, now)
            return key.model_copy(update={"revoked_at": key.revoked_at or now})
    raise NotFoundError(f"no key has the id {quoted(mask(key_id))}; `erstwhile keys list` shows them")


def authenticate(store: Store, key: str | None) -> ApiKey:
    if not key:
        raise UnauthenticatedError("send a key as `Authorization: Bearer KEY`; `erstwhile keys create` makes one")
    if claimed := read_key(key):
        with store.read(claimed[0]) as tx:
            found = service.find_key(tx, claimed[1])
        if found and hmac.compare_digest(found[1], _hash(key)) and found[0].revoked_at is None:
            return found[0]
    raise UnauthenticatedError("the key is unknown or revoked")


def open_session(store: Store, key: str, until: float) -> str:
    """What a browser holds in place of a key, until a time by the wall clock. Any server on the store can check it.

    It is the key with its secret encrypted under the stored hash. So whoever has a session alone can't use the REST
    routes or prolong it, and whoever has the store alone can't make one.
    """
    authenticate(store, key)
    claim, _, secret = key.rpartition(".")
    stamp = f"{int(until)}-{secrets.token_hex(8)}"
    return f"{stamp}.{claim}.{_masked(secret, _hash(key), stamp)}"


def resume_session(store: Store, session: str, now: float) -> ApiKey:
    if (match := _SESSION.fullmatch(session)) and (claimed := read_key(match[2])):
        stamp, claim, secret = match.groups()
        with store.read(claimed[0]) as tx:
            found = service.find_key(tx, claimed[1])
        if found and now < int(stamp.partition("-")[0]):
            return authenticate(store, claim + _masked(secret, found[1], stamp))
    raise UnauthenticatedError("the session has ended")


def _masked(secret: str, hash: str, stamp: str) -> str:
    """Its own inverse."""
    pad = hmac.digest(hash.encode(), stamp.encode(), "sha256")
    return bytes(byte ^ mask for byte, mask in zip(bytes.fromhex(secret), pad, strict=False)).hex()


def _hash(key: str) -> str:
    # A key has 192 random bits, so a fast hash is enough: there is no dictionary to try.
    return hashlib.sha256(key.encode()).hexdigest()
