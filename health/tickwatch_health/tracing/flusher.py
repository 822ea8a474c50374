"""Flush a provider without being held up by its collector: the SDK's `force_flush` ignores its timeout."""

import threading
import time
from math import inf

from tickwatch.runtime.bus import Events
from tickwatch.runtime.loop import Loop

# A flush that has taken this long is facing a dead collector, and nobody waits for the next.
STUCK_AFTER = 1.0
IDLE = 3600.0


class Flusher:
    def __init__(self, provider: object) -> None:
        self._force_flush = getattr(provider, "force_flush", lambda: None)
        self._pause = IDLE
        self._changed = threading.Condition()
        # When the last flush to finish began.
        self._flushed_until = -inf
        # Started now, because a thread cannot be started once the program is exiting.
        self._loop = Loop("spans", self._step, Events())
        self._loop.start()

    def repeat(self, pause: float) -> None:
        """From now on, also flush every `pause` seconds."""
        self._pause = pause
        self._loop.wake()

    def flush(self, wait: float) -> None:
        asked, busy_since = time.monotonic(), self._loop.busy_since
        self._loop.wake()
        if busy_since is None or asked - busy_since < STUCK_AFTER:
            with self._changed:
                self._changed.wait_for(lambda: self._flushed_until >= asked, wait)

    def _step(self) -> float:
        began = time.monotonic()
        self._force_flush()
        with self._changed:
            self._flushed_until = began
            self._changed.notify_all()
        return self._pause
