"""The one runner behind every background service: it owns sleeping, errors, progress stamps and shutdown."""

import threading
import time
from collections.abc import Callable

from tickwatch.bus import Events
from tickwatch.events import SchedulerFailed

FIRST_BACKOFF = 0.1
# Well inside a lease, so that a worker has renewed its claims before any reaper resumes.
LONGEST_BACKOFF = 2.0


class Loop:
    """Calls `step` on a thread of its own, sleeping for the seconds that it returns or until woken."""

    def __init__(self, name: str, step: Callable[[], float], events: Events) -> None:
        self.name = name
        # When the step in progress began, on the monotonic clock.
        self.busy_since: float | None = None
        self._step = step
        self._events = events
        self._woken = threading.Event()
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name=f"tickwatch-{name}", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def wake(self, *_: object) -> None:
        if not self._woken.is_set():
            self._woken.set()

    def stop(self) -> None:
        self._stopped.set()
        self._woken.set()

    def join(self, timeout: float) -> None:
        if self._thread.is_alive():
            self._thread.join(max(0.0, timeout))

    def _run(self) -> None:
        backoff = FIRST_BACKOFF
        while True:
            self._woken.clear()
            if self._stopped.is_set():
                return
            self.busy_since = started = time.monotonic()
            try:
                pause, waiter, backoff = self._step(), self._woken, FIRST_BACKOFF
            except BaseException as error:
                self._events.publish([SchedulerFailed(self.name, time.monotonic() - started, error)])
                pause, waiter, backoff = backoff, self._stopped, min(backoff * 2, LONGEST_BACKOFF)
            self.busy_since = None
            if pause > 0:
                waiter.wait(pause)
