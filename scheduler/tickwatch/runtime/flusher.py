"""Flush an exporter without being held up by its server. OpenTelemetry's `force_flush` even ignores its timeout."""

import asyncio
import threading
import time
from collections.abc import Callable
from math import inf

from tickwatch.runtime.bus import Events
from tickwatch.runtime.loop import Loop

# A flush that has taken this long is facing a dead server, and nobody waits for the next.
STUCK_AFTER = 1.0
# A handler that is being stopped is killed after a second, so a flush may take only part of that.
STOPPED_WAIT = 0.3
IDLE = 3600.0
POLL = 0.01


class Flusher:
    def __init__(self, name: str, flush: Callable[[], object]) -> None:
        self._flush = flush
        self._pause = IDLE
        self._changed = threading.Condition()
        # When the last flush to finish began.
        self._flushed_until = -inf
        # Started now, because a thread cannot be started once the program is exiting.
        self._loop = Loop(name, self._step, Events())
        self._loop.start()

    def repeat(self, pause: float) -> None:
        """From now on, also flush every `pause` seconds."""
        self._pause = pause
        self._loop.wake()

    def flush(self, wait: float) -> None:
        if (asked := self._ask()) is not None:
            with self._changed:
                self._changed.wait_for(lambda: self._flushed_until >= asked, wait)

    async def aflush(self, wait: float) -> None:
        # Polling needs no thread from the loop's pool, which handlers may have filled.
        if (asked := self._ask()) is not None:
            while self._flushed_until < asked and time.monotonic() < asked + wait:
                await asyncio.sleep(POLL)

    def _ask(self) -> float | None:
        """Ask for a flush and return the time, or None if it is not worth waiting for."""
        asked, busy_since = time.monotonic(), self._loop.busy_since
        self._loop.wake()
        return asked if busy_since is None or asked - busy_since < STUCK_AFTER else None

    def _step(self) -> float:
        began = time.monotonic()
        self._flush()
        with self._changed:
            self._flushed_until = began
            self._changed.notify_all()
        return self._pause
