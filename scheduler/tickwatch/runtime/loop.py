"""The one runner behind every background service: it owns sleeping, errors, progress stamps and shutdown."""

import secrets
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Literal

from tickwatch.events import SchedulerFailed
from tickwatch.runtime.bus import Events

# The loops of a worker. Their names appear in `SchedulerFailed.loop`, in health's reasons and as a metric's label.
WorkerLoop = Literal[
    "children",
    "claims",
    "heartbeat",
    "leases",
    "listener",
    "logs",
    "outcomes",
    "pruner",
    "reaper",
    "requests",
    "resumer",
    "ticks",
    "tidier",
]

# A step that waits on descriptors returns after this many seconds, well before it would count as stuck.
LONGEST_WAIT = 5.0
FIRST_BACKOFF = 0.1
# The longest wait after a step has raised. It is much shorter than a lease, so that after a database outage workers
# renew their leases before another worker's reaper takes their jobs for lost.
LONGEST_BACKOFF = 2.0


class Sleeper:
    """A sleep that others can end early. Unlike a `threading.Event`, it may be woken from a signal handler."""

    def __init__(self) -> None:
        self._wakeups: SimpleQueue[bool] = SimpleQueue()

    def wake(self, *_: object) -> None:
        if self._wakeups.empty():
            self._wakeups.put(True)

    def sleep(self, seconds: float) -> bool:
        """Return True, and early, if `wake` is called or has been since the last sleep."""
        with suppress(Empty):
            return self._wakeups.get(timeout=max(0.0, seconds))
        return False


class Loop:
    """Calls `step` on a thread of its own, sleeping for the seconds that it returns or until woken.

    For a step that does its own waiting, `interrupt` ends that wait when the loop is stopped.
    """

    def __init__(
        self, name: str, step: Callable[[], float], events: Events, interrupt: Callable[[], None] = lambda: None
    ) -> None:
        self.name = name
        # When the step in progress began, on the monotonic clock.
        self.busy_since: float | None = None
        # Since when every step has raised.
        self.failing_since: float | None = None
        self._step = step
        self._interrupt = interrupt
        self._events = events
        self._sleeper = Sleeper()
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name=f"tickwatch-{name}", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def wake(self, *_: object) -> None:
        self._sleeper.wake()

    def stop(self) -> None:
        self._stopped.set()
        self._interrupt()
        self._sleeper.wake()

    def join(self, timeout: float) -> None:
        if self._thread.is_alive():
            self._thread.join(max(0.0, timeout))

    def _run(self) -> None:
        _keep_out_of_sentrys_traces()
        backoff = FIRST_BACKOFF
        while not self._stopped.is_set():
            self.busy_since = started = time.monotonic()
            try:
                pause = self._step()
            except BaseException as error:
                self._events.publish([SchedulerFailed(self.name, time.monotonic() - started, error)])
                self.busy_since, self.failing_since = None, self.failing_since or started
                self._stopped.wait(backoff)
                backoff = min(backoff * 2, LONGEST_BACKOFF)
            else:
                self.busy_since, self.failing_since, backoff = None, None, FIRST_BACKOFF
                if pause > 0:
                    self._sleeper.sleep(pause)


def _keep_out_of_sentrys_traces() -> None:
    """Put this thread in a trace that is not sampled. Version 3 of the SDK would send each query as a new trace."""
    if sentry_sdk := sys.modules.get("sentry_sdk"):
        sentry_sdk.continue_trace({"sentry-trace": f"{secrets.token_hex(16)}-{secrets.token_hex(8)}-0"})
