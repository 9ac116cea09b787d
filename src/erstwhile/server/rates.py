"""How often each key may call."""

import math

_BURST_SECONDS = 10


class RateLimit:
    """A token bucket for each key."""

    def __init__(self, per_second: float) -> None:
        self._rate = per_second
        self._capacity = max(per_second * _BURST_SECONDS, 1)
        self._buckets: dict[str, tuple[float, float]] = {}

    def wait(self, key_id: str, now: float) -> int:
        """0 if the key may make a request now, which is then counted; else the seconds until it may."""
        if not self._rate:
            return 0
        tokens, counted_at = self._buckets.get(key_id, (self._capacity, now))
        tokens = min(self._capacity, tokens + (now - counted_at) * self._rate)
        self._buckets[key_id] = (tokens - 1 if tokens >= 1 else tokens, now)
        return 0 if tokens >= 1 else math.ceil((1 - tokens) / self._rate)
