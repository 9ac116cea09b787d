"""One thread that polls the store for all of a process's followers, and wakes those that may have something to read.

It keeps no state in a database session, as LISTEN would, so it works through a pooler and sees every process's writes.
"""

import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any
from weakref import WeakSet

from erstwhile.errors import UnavailableError
from erstwhile.log.streams import swarm_stream_id
from erstwhile.operations.episodic import QueryEvents
from erstwhile.store import Store, changes
from erstwhile.store.changes import Added, Named
from erstwhile.types.base import Limits, parse_arguments
from erstwhile.types.filters import ALL_SCOPES, Scopes

POLL_SECONDS = 0.1
# How often it looks for revoked keys, and for followed streams that were archived or erased.
_REVIEW_SECONDS = 0.8


@dataclass(eq=False)
class Subscription:
    """What one follower waits for. It lasts until it is cancelled or garbage collected."""

    watcher: "Watcher"
    workspace: str
    query: QueryEvents
    scopes: Scopes
    # The ids that the query may name. Empty for all streams.
    streams: frozenset[str]
    key_id: str | None
    wake: Callable[[], None]
    # What it depended on at the last review, or None if the watcher hasn't seen it yet.
    standing: frozenset[Named] | None = None
    is_connected = True

    @property
    def is_active(self) -> bool:
        """False in a forked child, which has no watcher's thread."""
        return self.watcher.process == os.getpid()

    def cancel(self) -> None:
        if self.is_active:
            self.watcher.cancel(self)

    def wants(self, episode: Added) -> bool:
        query = self.query
        return (
            episode.scope in self.scopes
            and query.event_type in (None, episode.event_type)
            and query.emitting_agent_id in (None, episode.author)
            and query.team_id in (None, episode.team_id)
        )

    @property
    def named_streams(self) -> set[Named]:
        return {(self.workspace, id) for id in self.streams}

    @property
    def named_keys(self) -> set[Named]:
        return {(self.workspace, self.key_id)} if self.key_id else set()


class Watcher:
    def __init__(self, store: Store, limits: Limits) -> None:
        self.process = os.getpid()
        self._store = store
        self._limits = limits
        self._lock = threading.Lock()
        self._subscriptions: WeakSet[Subscription] = WeakSet()
        self._thread: threading.Thread | None = None
        self._stopped = threading.Event()
        self._ends: dict[str, int] = {}
        self._reviewed_at = 0.0

    def subscribe(
        self,
        workspace: str,
        arguments: Mapping[str, Any],
        wake: Callable[[], None],
        *,
        scope: str | None = None,
        key_id: str | None = None,
    ) -> Subscription:
        """Calls `wake`, in the watcher's thread, whenever the query may have a new result, or may fail."""
        query = parse_arguments(QueryEvents, dict(arguments), self._limits)
        names = [name for name in (query.memory_id, query.swarm_id) if name]
        streams = frozenset([*names, *map(swarm_stream_id, names)])
        scopes = ALL_SCOPES if query.all_scopes else Scopes(scope or query.scope)
        subscription = Subscription(self, workspace, query, scopes, streams, key_id, wake)
        with self._lock:
            self._subscriptions.add(subscription)
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name="erstwhile-follow", daemon=True)
                self._thread.start()
        return subscription

    def cancel(self, subscription: Subscription) -> None:
        with self._lock:
            self._subscriptions.discard(subscription)

    def close(self) -> None:
        self._stopped.set()
        if thread := self._thread:
            thread.join()

    def _run(self) -> None:
        while not self._stopped.wait(POLL_SECONDS) and self._poll():
            pass

    def _poll(self) -> bool:
        """Returns False if no follower is left."""
        with self._lock:
            if not (subscriptions := list(self._subscriptions)):
                self._thread = None
                return False
        try:
            woken = self._with_new_episodes(subscriptions) | self._reviewed(subscriptions)
        except UnavailableError:
            # Each follower then meets the outage itself, and reports it in its own way.
            woken = set(subscriptions)
        for subscription in woken:
            subscription.wake()
        return True

    def _with_new_episodes(self, subscriptions: Collection[Subscription]) -> set[Subscription]:
        ends = changes.log_ends(self._store, {subscription.workspace for subscription in subscriptions})
        added: defaultdict[tuple[str, str | None], list[Added]] = defaultdict(list)
        for workspace, end in ends.items():
            if (earlier := self._ends.get(workspace, end)) < end:
                with self._store.read(workspace) as tx:
                    for episode in changes.added(tx, earlier, end):
                        added[workspace, episode.stream].append(episode)
                        added[workspace, None].append(episode)
        self._ends = ends
        return {
            subscription
            for subscription in (subscriptions if added else ())
            for stream in subscription.streams or [None]
            if any(map(subscription.wants, added.get((subscription.workspace, stream), ())))
        }

    def _reviewed(self, subscriptions: Collection[Subscription]) -> set[Subscription]:
        """Those whose key or stream has changed, and the new ones, which may have missed an earlier poll."""
        if time.monotonic() - self._reviewed_at >= _REVIEW_SECONDS:
            self._reviewed_at = time.monotonic()
        else:
            subscriptions = [subscription for subscription in subscriptions if subscription.standing is None]
        streams = changes.active_streams(self._store, {name for sub in subscriptions for name in sub.named_streams})
        keys = changes.valid_keys(self._store, {name for sub in subscriptions for name in sub.named_keys})
        changed = set()
        for subscription in subscriptions:
            standing = frozenset((subscription.named_streams & streams) | (subscription.named_keys & keys))
            if standing != subscription.standing:
                subscription.standing = standing
                changed.add(subscription)
        return changed
