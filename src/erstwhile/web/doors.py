"""The two ways in: a key on a server, and a one-time link on one's own machine."""

import hmac
import secrets
import threading
import time
from datetime import UTC, datetime
from typing import Protocol

from erstwhile import access
from erstwhile.errors import UnauthenticatedError
from erstwhile.model.access import ApiKey
from erstwhile.store import Store

_SESSION_SECONDS = 12 * 3600


class Door(Protocol):
    cookie: str
    takes_keys: bool

    def enter(self, secret: str) -> str:
        """A session, in exchange for a key or a link's secret."""

    def admit(self, session: str) -> ApiKey:
        """What the session's holder may do."""


class KeyDoor:
    cookie, takes_keys = "erstwhile", True

    def __init__(self, store: Store) -> None:
        self._store = store

    def enter(self, secret: str) -> str:
        if not secret:
            raise UnauthenticatedError("paste a key first")
        return access.open_session(self._store, secret, time.time() + _SESSION_SECONDS)

    def admit(self, session: str) -> ApiKey:
        return access.resume_session(self._store, session, time.time())


class LinkDoor:
    """Lets in one browser, for as long as the process lives. It leaves no key in the store."""

    takes_keys = False

    def __init__(self, workspace: str) -> None:
        self._secret, self._session = secrets.token_urlsafe(24), secrets.token_urlsafe(32)
        self._unused = threading.Lock()
        self._key = ApiKey(id="link", workspace=workspace, name=None, permission="write", created_at=datetime.now(UTC))
        self.link = f"/ui/enter/{self._secret}"
        # Cookies ignore ports, so two of these on one machine need two names.
        self.cookie = f"erstwhile-{secrets.token_hex(4)}"

    def enter(self, secret: str) -> str:
        if not (same(secret, self._secret) and self._unused.acquire(blocking=False)):
            raise UnauthenticatedError("this link has been used, or is not the one that was printed")
        return self._session

    def admit(self, session: str) -> ApiKey:
        if not same(session, self._session):
            raise UnauthenticatedError("the session has ended")
        return self._key


def same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode())
