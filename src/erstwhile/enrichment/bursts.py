"""Letting a burst of writes go first. Enrichment beside it would halve its rate, by the interpreter's lock alone."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# A burst ends with this much silence.
_QUIET_SECONDS = 0.05
# Writes that go on for longer share the process with enrichment, so that the backlog stays bounded.
LONGEST_SECONDS = 5.0


class Bursts:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._began = self._ended = -math.inf
        self._writers: set[object] = set()

    @contextmanager
    def writing(self) -> Iterator[None]:
        if not self._is_open():
            self._began = self._clock()
        self._writers.add(own := object())
        try:
            yield
        finally:
            self._ended = self._clock()
            self._writers.discard(own)

    def _is_open(self) -> bool:
        return bool(self._writers) or self._clock() - self._ended < _QUIET_SECONDS

    def go_first(self) -> bool:
        return self._is_open() and self._clock() - self._began < LONGEST_SECONDS
