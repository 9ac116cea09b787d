"""Browser sessions: signing in with an API key or a one-time link, and checking the session cookie."""

import base64
import hmac
import re
import secrets
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import Protocol

from cryptography.fernet import Fernet, InvalidToken

from erstwhile import auth
from erstwhile.errors import UnauthenticatedError
from erstwhile.store import Store
from erstwhile.types.administration import ApiKey

_SESSION_LIFETIME = 12 * 3600
# The public part of the key (its id and workspace), then a Fernet token without its padding.
_SESSION = re.compile(r"(.+\.)([A-Za-z0-9_-]+)")


class Authenticator(Protocol):
    cookie: str
    accepts_keys: bool

    def sign_in(self, secret: str) -> str:
        """Exchanges an API key or a link's secret for a session."""

    def authenticate(self, session: str) -> ApiKey:
        """Returns the key whose permissions the session has."""


class KeyAuthenticator:
    cookie, accepts_keys = "erstwhile", True

    def __init__(self, store: Store) -> None:
        self._store = store

    def sign_in(self, secret: str) -> str:
        if not secret:
            raise UnauthenticatedError("paste a key first")
        return open_session(self._store, secret, time.time() + _SESSION_LIFETIME)

    def authenticate(self, session: str) -> ApiKey:
        return resume_session(self._store, session, time.time())


class LinkAuthenticator:
    """Signs in one browser for the life of the process, without storing a key."""

    accepts_keys = False

    def __init__(self, workspace: str) -> None:
        self._secret, self._session = secrets.token_urlsafe(24), secrets.token_urlsafe(32)
        self._unused = threading.Lock()
        self._key = ApiKey(id="link", workspace=workspace, name=None, permission="write", created_at=datetime.now(UTC))
        self.link = f"/ui/enter/{self._secret}"
        # Cookies ignore ports, so two servers on one machine need different cookie names.
        self.cookie = f"erstwhile-{secrets.token_hex(4)}"

    def sign_in(self, secret: str) -> str:
        if not (secrets_match(secret, self._secret) and self._unused.acquire(blocking=False)):
            raise UnauthenticatedError("this link has been used, or is not the one that was printed")
        return self._session

    def authenticate(self, session: str) -> ApiKey:
        if not secrets_match(session, self._session):
            raise UnauthenticatedError("the session has ended")
        return self._key


def secrets_match(candidate: str, secret: str) -> bool:
    return hmac.compare_digest(candidate.encode(errors="replace"), secret.encode())


def open_session(store: Store, key: str, expires_at: float) -> str:
    """Returns a cookie value that any server on the store accepts until a Unix time.

    The expiry and the key's secret are encrypted under the key's stored hash. So the cookie alone can't be extended
    or used on the REST routes, and the store alone isn't enough to forge a cookie.
    """
    auth.authenticate(store, key)
    public_part, _, secret = key.rpartition(".")
    token = _cipher(auth.hash_key(key)).encrypt(f"{int(expires_at)}.{secret}".encode())
    # A cookie value that contains "=" would be quoted.
    return f"{public_part}.{token.decode().rstrip('=')}"


def resume_session(store: Store, session: str, now: float) -> ApiKey:
    if (match := _SESSION.fullmatch(session)) and (stored := auth.find_key(store, match[1])):
        public_part, token = match.groups()
        with suppress(InvalidToken):
            expires_at, _, secret = _cipher(stored[1]).decrypt(token + "=" * (-len(token) % 4)).decode().partition(".")
            if expires_at.isdecimal() and now < int(expires_at):
                return auth.authenticate(store, public_part + secret)
    raise UnauthenticatedError("the session has ended")


def _cipher(key_hash: str) -> Fernet:
    return Fernet(base64.urlsafe_b64encode(hmac.digest(key_hash.encode(), b"session", "sha256")))
