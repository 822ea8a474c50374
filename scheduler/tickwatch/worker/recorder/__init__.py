"""Store outcomes and hand back unstarted jobs, in batches, for as long as it takes."""

import threading
import time
from collections.abc import Callable, Sequence
from math import inf

from tickwatch.events import ExecutionEnded, TaskFailed
from tickwatch.repository import ScheduleRepository
from tickwatch.repository.records import Outcome
from tickwatch.repository.refusals import BAD_ROW
from tickwatch.runtime.bus import Events
from tickwatch.runtime.loop import Loop
from tickwatch.worker.recorder.refused import Record, RefusedOutcomes

# Unless an outcome is urgent, it waits LINGER seconds for others to join it, and batches are SPACING seconds apart.
LINGER, SPACING = 0.01, 0.08
# A batch is full at this many jobs, or at this many bytes of their arguments, results and logs.
BATCH, BATCH_BYTES = 2_000, 4_000_000

OnStored = Callable[[list[ExecutionEnded], list[TaskFailed]], None]


def _size(outcomes: Sequence[Outcome]) -> int:
    return sum([len(each.claim.args) + len(each.result or "") + len(each.log or "") for each in outcomes])


class Recorder:
    """`on_stored` is called after each batch, even one that only handed jobs back."""

    def __init__(self, repository: ScheduleRepository, events: Events, record: Record, on_stored: OnStored) -> None:
        self._repository = repository
        self._record = record
        self._on_stored = on_stored
        self._lock = threading.Lock()
        self._outcomes: list[Outcome] = []
        self._unstarted: list[tuple[int, int]] = []
        self._bytes = 0
        # Halved while the store refuses a row of the batch, until that row is alone.
        self._batch = BATCH
        self._refused = RefusedOutcomes(repository, events, record)
        self._due_at, self._stored_at = inf, -inf
        self._hurried_at = 0.0
        self.handed_back = 0
        # Since when some outcome has been set aside because the store refuses it.
        self.refused_since: float | None = None
        self.loop = Loop("outcomes", self.step, events)

    @property
    def waiting(self) -> int:
        return len(self._outcomes) + len(self._unstarted)

    @property
    def batches(self) -> float:
        """Return how much is waiting, where 1 is a full batch."""
        return max((self.waiting + len(self._refused)) / BATCH, self._bytes / BATCH_BYTES)

    @property
    def overdue_by(self) -> float:
        return time.monotonic() - self._due_at

    def claims(self) -> list[tuple[int, int]]:
        """Return the ids and tokens of the jobs that are still to be dealt with."""
        with self._lock:
            waiting = [(outcome.claim.id, outcome.claim.token) for outcome in self._outcomes]
            return waiting + self._unstarted + self._refused.claims()

    def add(self, outcomes: list[Outcome], urgent: bool) -> None:
        with self._lock:
            self._outcomes += outcomes
            self._bytes += _size(outcomes)
            spaced = max(LINGER, self._stored_at + SPACING - time.monotonic())
            self._hurry(0.0 if urgent or self.batches >= 1 else spaced)

    def hand_back(self, jobs: Sequence[tuple[int, int]]) -> None:
        """Release jobs that never started, by id and token."""
        if jobs:
            with self._lock:
                self._unstarted += jobs
                self.handed_back += len(jobs)
                self._hurry(0.0)

    def step(self) -> float:
        if self._refused.due_in <= 0:
            self._on_stored(*self._refused.retry())
        self.refused_since = (self.refused_since or time.monotonic()) if len(self._refused) else None
        with self._lock:
            if (wait := self._due_at - time.monotonic()) > 0:
                return min(wait, self._refused.due_in, 60.0)
            # They stay in the lists until they are stored, so that a failure here loses none.
            outcomes, unstarted = self._outcomes[: self._batch], self._unstarted[:BATCH]
            size = self._bytes if len(outcomes) == len(self._outcomes) else _size(outcomes)
            self._stored_at = started = time.monotonic()
        if unstarted:
            self._repository.leases.release(unstarted)
        try:
            executed, failed = self._record(outcomes) if outcomes else ([], [])
        except BAD_ROW as error:
            if len(outcomes) > 1:
                self._batch = len(outcomes) // 2
                return 0.0
            executed, failed = self._refused.add(outcomes[0], error)
        searching, self._batch = self._batch < BATCH, min(BATCH, 2 * self._batch)
        with self._lock:
            del self._outcomes[: len(outcomes)], self._unstarted[: len(unstarted)]
            self._bytes -= size
            hurried = self._hurried_at >= started or self.batches >= 1 or searching
            self._due_at = inf if not self.waiting else started if hurried else started + SPACING
        self._on_stored(executed, failed)
        return 0.0

    def _hurry(self, wait: float) -> None:
        now = time.monotonic()
        if not wait:
            self._hurried_at = now
        if now + wait < self._due_at:
            self._due_at = now + wait
            self.loop.wake()
