"""Browser sessions: signing in with an API key or a one-time link, and checking the session cookie."""

import base64
import hmac
import re
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple, Protocol

from cryptography.fernet import Fernet, InvalidToken

from erstwhile import auth
from erstwhile.errors import NotFoundError, UnauthenticatedError, quoted
from erstwhile.store import Store
from erstwhile.types.administration import ApiKey, read_key

_SESSION_LIFETIME = 12 * 3600
_SEPARATOR = "|"
# Browsers drop a cookie of over 4,096 bytes, and no more real sessions than this fit in one.
_MAX_COOKIE_BYTES, _MAX_SESSIONS = 4000, 32
# The public part of the key (its id and workspace), then a Fernet token without its padding.
_SESSION = re.compile(r"(.+\.)([A-Za-z0-9_-]+)")


class Visit(NamedTuple):
    """A visitor's access to one workspace."""

    key: ApiKey
    # The secret from which the tokens of this workspace's forms are made.
    session: str

    @property
    def csrf(self) -> str:
        """It names its workspace, so that a form acts where it was opened, whatever other tabs have done since."""
        name = self.key.workspace.encode()
        return f"{name.hex()}_{hmac.digest(self.session.encode(), b'csrf ' + name, 'sha256').hex()}"


def workspace_of_token(csrf: str) -> str | None:
    try:
        return bytes.fromhex(csrf.partition("_")[0]).decode() or None
    except ValueError:
        return None


class Authenticator(Protocol):
    cookie: str
    accepts_keys: bool

    def sign_in(self, store: Store, secret: str, cookie: str) -> tuple[str, str | None]:
        """Returns the cookie's new value, and the workspace that the secret is for, if it is for only one."""

    def authenticate(self, store: Store, cookie: str, workspace: str | None) -> Visit:
        """Opens a workspace, or the visitor's first."""

    def keys(self, store: Store, cookie: str) -> list[ApiKey]:
        """The visitor's permissions in each workspace that they may open."""


class KeyAuthenticator:
    """The cookie holds a session for each workspace whose key the visitor has signed in with."""

    cookie, accepts_keys = "erstwhile", True

    def sign_in(self, store: Store, secret: str, cookie: str) -> tuple[str, str | None]:
        if not secret:
            raise UnauthenticatedError("paste a key first")
        session = open_session(store, secret, time.time() + _SESSION_LIFETIME)
        sessions = {visit.key.workspace: visit.session for visit in self._visits(store, cookie)}
        sessions[workspace := _workspace_of(session) or ""] = session
        if len(joined := _SEPARATOR.join(sessions.values())) > _MAX_COOKIE_BYTES:
            raise UnauthenticatedError("a browser can hold no more workspaces; sign out, and add those that you need")
        return joined, workspace

    def authenticate(self, store: Store, cookie: str, workspace: str | None) -> Visit:
        for visit in self._visits(store, cookie, workspace):
            return visit
        raise UnauthenticatedError("the session has ended")

    def keys(self, store: Store, cookie: str) -> list[ApiKey]:
        return [visit.key for visit in self._visits(store, cookie)]

    def _visits(self, store: Store, cookie: str, workspace: str | None = None) -> Iterator[Visit]:
        for session in cookie[:_MAX_COOKIE_BYTES].split(_SEPARATOR)[:_MAX_SESSIONS]:
            if workspace in (None, _workspace_of(session)):
                with suppress(UnauthenticatedError):
                    yield Visit(resume_session(store, session, time.time()), session)


def _workspace_of(session: str) -> str | None:
    claim = read_key(session)
    return claim[0] if claim else None


class LinkAuthenticator:
    """Signs in the store's owner, who may open every workspace, without storing a key.

    The session lasts only as long as the process, because any program may listen on the port after that.
    """

    accepts_keys = False

    def __init__(self, workspace: str) -> None:
        self._secret, self._session = secrets.token_urlsafe(24), secrets.token_urlsafe(32)
        self._unused = threading.Lock()
        self._key = ApiKey(id="link", workspace=workspace, name=None, permission="write", created_at=datetime.now(UTC))
        self.workspace = workspace
        self.link = f"/ui/enter/{self._secret}"
        # Cookies ignore ports, so two servers on one machine need different cookie names.
        self.cookie = f"erstwhile-{secrets.token_hex(4)}"

    def sign_in(self, store: Store, secret: str, cookie: str) -> tuple[str, str | None]:
        if not (secrets_match(secret, self._secret) and self._unused.acquire(blocking=False)):
            raise UnauthenticatedError("this link has been used, or is not the one that was printed")
        return self._session, None

    def authenticate(self, store: Store, cookie: str, workspace: str | None) -> Visit:
        if not secrets_match(cookie, self._session):
            raise UnauthenticatedError("the session has ended")
        if workspace not in (None, self.workspace) and workspace not in store.workspaces():
            raise NotFoundError(f"this store has no workspace {quoted(workspace)}")
        return Visit(self._key.model_copy(update={"workspace": workspace or self.workspace}), self._session)

    def keys(self, store: Store, cookie: str) -> list[ApiKey]:
        names = dict.fromkeys([self.workspace, *store.workspaces()]) if secrets_match(cookie, self._session) else {}
        return [self._key.model_copy(update={"workspace": name}) for name in names]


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
