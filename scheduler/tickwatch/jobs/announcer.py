"""Send `task.dispatched` for new jobs, but only once they are committed."""

import os
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from weakref import WeakSet

from tickwatch.clock import to_datetime
from tickwatch.errors import StorageError
from tickwatch.events import TaskDispatched
from tickwatch.repository import ScheduleRepository
from tickwatch.repository.records import NewJob, Receipt
from tickwatch.runtime.bus import Events

Stored = tuple[NewJob, Receipt]
# A job whose commit is awaited, when to stop waiting, and whether the signal was muted when it was enqueued.
Expected = tuple[Stored, float, bool]

# A job that is still not visible this many seconds after its caller began to commit is taken to be rolled back.
COMMIT_WAIT = 2.5
FIRST_PAUSE, LONGEST_PAUSE = 0.02, 0.5


class Announcer:
    """One thread at most waits for the commits of callers' transactions, and it ends when none is left."""

    def __init__(self, repository: Callable[[], ScheduleRepository], events: Events) -> None:
        self._repository = repository
        self._events = events
        self._reset()
        _announcers.add(self)

    def announce(self, stored: Iterable[Stored], connection: object = None) -> None:
        """Announce jobs now or, if they were stored through a caller's connection, once that has committed."""
        if not self._events.has_subscribers(TaskDispatched.name):
            return
        if connection is not None:
            muted = self._events.task_dispatched.is_muted
            self._repository().intake.after_commit(connection, partial(self._expect, list(stored), muted))
        else:
            self._publish(stored)

    def _publish(self, stored: Iterable[Stored], muted: bool | None = None) -> None:
        self._events.publish(
            [
                TaskDispatched(receipt.task_id, job.task, job.handler, job_id, job.queue)
                for job, receipt in stored
                for job_id in receipt.ids
            ],
            muted,
        )

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._expected: list[Expected] = []
        self._watching = False

    def _expect(self, stored: list[Stored], muted: bool) -> None:
        with self._lock:
            self._expected += [(each, time.monotonic() + COMMIT_WAIT, muted) for each in stored]
            if not self._watching:
                threading.Thread(target=self._watch, name="tickwatch-commits", daemon=True).start()
                self._watching = True

    def _watch(self) -> None:
        """The commit may yet fail, or a savepoint may have undone the job, so only the database can tell."""
        unseen: list[Expected] = []
        pause = FIRST_PAUSE
        while True:
            with self._lock:
                pause = FIRST_PAUSE if self._expected else min(4 * pause, LONGEST_PAUSE)
                waiting, self._expected = unseen + self._expected, []
                if not waiting:
                    self._watching = False
                    return
            time.sleep(pause)
            now, unseen = time.monotonic(), []
            for stored, deadline, muted in waiting:
                if self._is_visible(stored[1]):
                    self._publish([stored], muted)
                elif now < deadline:
                    unseen.append((stored, deadline, muted))

    def _is_visible(self, receipt: Receipt) -> bool:
        with suppress(StorageError):
            found = self._repository().jobs.get(receipt.ids[0])
            # SQLite gives the id of a job that was rolled back to the next job.
            return found is not None and found.enqueued_at == to_datetime(receipt.enqueued_at)
        return False


_announcers: WeakSet[Announcer] = WeakSet()


def _forget_threads() -> None:
    for announcer in _announcers:
        announcer._reset()


os.register_at_fork(after_in_child=_forget_threads)
