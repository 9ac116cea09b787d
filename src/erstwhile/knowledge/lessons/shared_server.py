"""The client of a shared lesson server: it sends this store's lessons through an outbox, and retrieves others'."""

import secrets
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from erstwhile.errors import (
    ArchivedError,
    ConflictError,
    ErstwhileError,
    InvalidError,
    NotFoundError,
    TooLargeError,
)
from erstwhile.providers.http import ServerClient
from erstwhile.store import Store, Transaction, episodes, service
from erstwhile.types.base import JsonObject
from erstwhile.types.filters import Scopes
from erstwhile.types.lessons import Algorithm, Lesson, Retrieved, submission_of

_PERMANENT_ERRORS = (InvalidError, NotFoundError, ConflictError, ArchivedError, TooLargeError)


def queue_submissions(tx: Transaction, ids: Sequence[str]) -> None:
    """Queues only the ids, so that a lesson submission that is forgotten in the meantime is never sent."""
    service.add_to_outbox(tx, "experience_learn", [{"episode": id} for id in ids])


def queue_forgetting(tx: Transaction, ids: Sequence[str]) -> None:
    service.add_to_outbox(tx, "memory_forget", [{"key": _key(id), "confirm": True, "all_scopes": True} for id in ids])


def queue_feedback(tx: Transaction, id: str, helpful: bool, scopes: Scopes) -> None:
    call = {"id": id, "helpful": helpful, "request_id": secrets.token_hex(16), "local_only": True}
    service.add_to_outbox(tx, "experience_feedback", [call | _scope_arguments(scopes)])


def _scope_arguments(scopes: Scopes) -> JsonObject:
    return {"all_scopes": True} if scopes.is_all else {"scope": scopes.name}


def _key(episode_id: str) -> str:
    return f"shared:{episode_id}"


class SharedServer:
    def __init__(self, url: str, key: str | None, timeout: float) -> None:
        self._client = ServerClient(url, key, timeout)
        self._send_lock = threading.Lock()

    def call(self, tool: str, arguments: JsonObject) -> JsonObject:
        return self._client.call(tool, arguments)

    def retrieve(self, query: str, k: int, scopes: Scopes, algorithm: Algorithm) -> list[Lesson]:
        arguments = {"query": query, "k": k, "algorithm": algorithm, "local_only": True} | _scope_arguments(scopes)
        return Retrieved.model_validate(self.call("experience_retrieve", arguments)).retrieved_memory

    def send(self, store: Store, workspace: str, gate: Callable[[], AbstractContextManager[None]]) -> None:
        """Empties the outbox. Every call is idempotent, so senders in other processes need no lease."""
        with self._send_lock:
            while True:
                with gate(), store.read(workspace) as tx:
                    if (message := service.first_in_outbox(tx)) is None:
                        return
                    number, tool, arguments = message
                    call = _submission_arguments(tx, arguments["episode"]) if tool == "experience_learn" else arguments
                try:
                    if call:
                        self.call(tool, call)
                except ErstwhileError as error:
                    # A permanently rejected call is dropped, unless the server accepts no lessons at all.
                    if not isinstance(error, _PERMANENT_ERRORS) or (
                        isinstance(error, NotFoundError) and tool == "experience_learn"
                    ):
                        raise
                with gate(), store.write(workspace) as tx:
                    service.remove_from_outbox(tx, number)

    def close(self) -> None:
        self._client.close()


def _submission_arguments(tx: Transaction, episode_id: str) -> JsonObject | None:
    entry = episodes.with_ids(tx, [episode_id]).get(episode_id)
    if entry is None or (taught := submission_of(entry)) is None:
        return None
    attribution = entry.model_dump(include={"scope", "author", "tags", "metadata"})
    return {
        "params": taught.model_dump(mode="json", exclude={"extra"}),
        "key": _key(entry.id),
        "local_only": True,
        **attribution,
    }
