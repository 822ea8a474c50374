"""The child processes of a worker. One thread waits on all their pipes, and never on the database."""

import selectors
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from itertools import groupby
from operator import attrgetter

from tickwatch.child.protocol import Boot
from tickwatch.errors import ConfigurationError
from tickwatch.models import StartFailure, Status
from tickwatch.repository.records import LEASE, LogPiece
from tickwatch.runtime.bus import Events
from tickwatch.tasks.registry import Registry
from tickwatch.worker.committer import Committer
from tickwatch.worker.configuration import WorkerConfiguration
from tickwatch.worker.pool.assignment import Assignment
from tickwatch.worker.pool.async_check import check_async
from tickwatch.worker.pool.async_slots import AsyncSlots
from tickwatch.worker.pool.durations import Durations
from tickwatch.worker.pool.process import Child
from tickwatch.worker.pool.slots import GROUP_WAIT, Room, SerialSlots, Slots
from tickwatch.worker.pool.spawner import Spawner
from tickwatch.worker.pool.tracker import Tracker
from tickwatch.worker.recorder import Recorder
from tickwatch.worker.waiter import Waiter

# How often timeouts and waiting jobs are looked at, while there are jobs and while there are none.
BUSY_CHECK, IDLE_CHECK = 0.03, 1.0
# With this many jobs out, or while children have more to go on with, a short nap lets results gather. Each would
# otherwise wake this thread.
NAP_ABOVE, NAP = 100, 0.001
# Keeps a heartbeat small.
WAITS_REPORTED = 50


class Pool:
    """All its state is behind one lock. `on_room` is called when there is more room than `room` last reported."""

    def __init__(
        self,
        configuration: WorkerConfiguration,
        registry: Registry,
        events: Events,
        recorder: Recorder,
        committer: Committer,
        boot: Callable[[bool], Boot],
        on_room: Callable[[], None],
    ) -> None:
        self._registry = registry
        self._recorder = recorder
        self._on_room = on_room
        self._watched: dict[bool, Room] = {}
        self._durations: dict[str, Durations] = defaultdict(Durations)
        self._lock = threading.RLock()
        self._tracker = Tracker(events, configuration.max_memory_growth * 2**20, recorder.add, self._hand_back)
        self._serial = SerialSlots(configuration.concurrency)
        self._slots: dict[bool, Slots] = {
            False: self._serial,
            True: AsyncSlots(configuration.async_concurrency, self._tracker.suspects),
        }
        self._waiter = Waiter()
        self._spawner = Spawner(boot, events, self._waiter, self._tracker, committer, self._remove)
        self._checked_at = self._pause = 0.0
        self._closing = False

    @property
    def broken(self) -> ConfigurationError | None:
        """Return the error that keeps children from starting, if it is worth giving up for."""
        with self._lock:
            return self._spawner.starts.error if self.cannot_start() else None

    def cannot_start(self) -> StartFailure | None:
        with self._lock:
            return self._spawner.starts.problem(any(slots.usable for slots in self._slots.values()))

    def room(self, kinds: Collection[bool]) -> dict[bool, Room]:
        """Return the room for `def` jobs (False) and async ones (True), and from now on watch just these for more."""
        with self._lock:
            self._watched = {is_async: self._slots[is_async].room() for is_async in kinds}
            return dict(self._watched)

    def durations(self, handler: str) -> Durations:
        """Return the handler's recent durations, for others to read. Only the pool changes them."""
        with self._lock:
            return self._durations[handler]

    def grow(self) -> None:
        """Start more children for `def` jobs, if there are slots for them."""
        self._serial.in_demand = True
        self._waiter.wake()

    def busy(self, is_async: bool) -> int:
        with self._lock:
            return self._slots[is_async].busy()

    def has_backlog(self) -> bool:
        """Say whether claimed jobs are waiting for slots. This takes no lock, so it may be a moment out of date."""
        return any(slots.queue for slots in self._slots.values())

    def job_waits(self) -> list[tuple[int, int]]:
        """If every slot of one kind has a handler that waits for another job, return some such pairs of ids."""
        with self._lock:
            for slots in self._slots.values():
                running = {job.claim.id for child in slots.children if child.job_waits for job in child.jobs.values()}
                waits = {job: awaited for child in slots.children for job, awaited in child.job_waits if job in running}
                if len(waits) >= slots.size:
                    return list(waits.items())[:WAITS_REPORTED]
            return []

    def held(self) -> list[Assignment]:
        with self._lock:
            return [job for slots in self._slots.values() for job in slots.held()]

    def add(self, jobs: Sequence[Assignment]) -> None:
        with self._lock:
            if self._closing:
                self._hand_back(jobs)
                return
            for durations, own in groupby(jobs, attrgetter("durations")):
                durations.observe_sizes([len(job.claim.args) + len(job.claim.journal or "") for job in own])
            for is_async, slots in self._slots.items():
                slots.add([job for job in jobs if job.handler.is_async is is_async])
                self._hand_out(slots, time.monotonic())
            wanting = any(slots.queue and len(slots.children) < slots.size for slots in self._slots.values())
            pause = GROUP_WAIT if self._serial.grouped else BUSY_CHECK
            if wanting or self._pause > pause or any(child.unsent for child in self._children()):
                self._waiter.wake()

    def stop_jobs(self, jobs: Collection[Assignment], status: Status) -> None:
        """Stop those that have started, and hand back the rest."""
        wanted, now = set(map(id, jobs)), time.monotonic()
        with self._lock:
            for slots in self._slots.values():
                for child in slots.children:
                    if any(id(job) in wanted for job in child.jobs.values()):
                        self._requeue(slots, child.take_back())
                        self._tracker.read(child, now)
                    for job in [job for job in child.jobs.values() if id(job) in wanted]:
                        self._requeue(slots, self._tracker.stop(child, job, status, now))
                self._hand_back(slots.withdraw(lambda job: id(job) in wanted))
            self._waiter.wake()

    def renewed(self, jobs: Sequence[Assignment], at: float) -> None:
        with self._lock:
            for job in jobs:
                job.renewed_at = at
            for child in self._children():
                if child.guarded:
                    child.update_guard()

    def unsaved_logs(self, jobs: Sequence[Assignment]) -> list[tuple[Assignment, list[LogPiece]]]:
        with self._lock:
            return [(job, pieces) for job in jobs if job.log and (pieces := job.log.unsaved())]

    def drain(self) -> None:
        """Start nothing more, and hand back what has not started."""
        with self._lock:
            self._closing = True
            for slots in self._slots.values():
                for child in slots.children:
                    self._requeue(slots, child.take_back())
            self._waiter.wake()

    @property
    def drained(self) -> bool:
        with self._lock:
            return not any(child.ready for child in self._children()) and not self.held()

    def close(self) -> None:
        """Kill whatever is left. Call once the loop has been stopped."""
        with self._lock:
            self._waiter.wake()
            self._closing = True
            self._spawner.close(time.monotonic())
        self._tracker.echo.close()

    def release(self) -> None:
        """Free the descriptors, once the loop has ended."""
        with self._lock:
            self._waiter.close()

    def step(self) -> float:
        ready = self._waiter.wait(self._pause)
        self._pause = BUSY_CHECK
        with self._lock:
            now = time.monotonic()
            self._waiter.call_back(ready, now)
            self._spawner.review(now)
            self._requeue(self._serial, self._serial.held_up(now))
            checking = now - self._checked_at >= BUSY_CHECK
            for slots in self._slots.values():
                if checking:
                    self._check(slots, now)
                self._hand_out(slots, now)
                self._resize(slots, now)
            self._checked_at = now if checking else self._checked_at
            children = self._children()
            for child in children:
                if child.unsent:
                    self._waiter.watch(child.inbox, child.flush, selectors.EVENT_WRITE)
            out = sum([len(child.jobs) for child in children])
            may_nap = out > NAP_ABOVE or self._serial.have_more_to_do()
            more_room = self._has_more_room()
            self._pause = BUSY_CHECK if out or self._closing or self.held() else IDLE_CHECK
            if self._serial.grouped:
                self._pause = GROUP_WAIT
        if more_room:
            self._on_room()
        if may_nap:
            time.sleep(NAP)
        return 0.0

    def _children(self) -> list[Child]:
        return [child for slots in self._slots.values() for child in slots.children]

    def _has_more_room(self) -> bool:
        rooms = [(self._slots[is_async].room(), before) for is_async, before in self._watched.items()]
        if grown := any(room.exceeds(before) and room.units >= 1 and room.slots > 0 for room, before in rooms):
            self._watched = {}
        return grown

    def _hand_back(self, jobs: Sequence[Assignment]) -> None:
        self._recorder.hand_back([job.key for job in jobs])

    def _requeue(self, slots: Slots, jobs: list[Assignment]) -> None:
        if jobs:
            # What is left of a sequence has no slot of its own under the limit, so it must be claimed anew.
            self._hand_back([job for job in jobs if job.sequence])
            slots.requeue([job for job in jobs if not job.sequence])
            self._hand_back(slots.withdraw(lambda job: job.stop is not None))

    def _hand_out(self, slots: Slots, now: float) -> None:
        slots.advance()
        if self._closing:
            self._hand_back(slots.withdraw(lambda _: True))
        elif slots.queue and now - slots.queue[0].renewed_at > LEASE:
            # This process was frozen or cut off, and another worker may have these jobs by now.
            self._hand_back(slots.withdraw(lambda job: now - job.renewed_at > LEASE))
        elif slots.queue:
            for child, jobs in slots.hand_out(now):
                if jobs and time.monotonic() > jobs[0].start_by:
                    # The next claim is then one job to a slot, so that a slow database cannot make every job late.
                    jobs[0].durations.turned_slow()
                    self._hand_back(jobs)
                else:
                    self._tracker.give(child, jobs, now)

    def _check(self, slots: Slots, now: float) -> None:
        for child in slots.children:
            if child.is_async:
                self._requeue(slots, check_async(child, self._tracker, now))
            if child.jobs:
                self._requeue(slots, self._tracker.check(child, now))
        if slots.queue or slots.followers:
            self._hand_out(slots, now)
            self._hand_back(slots.stale(now))

    def _resize(self, slots: Slots, now: float) -> None:
        for child in slots.children if self._closing else ():
            child.retiring = True
        for child in slots.surplus(now):
            self._waiter.forget(child.inbox)
            child.retire()
        slots.can_grow, slots.must_import = not self._spawner.starts.failing, not self._spawner.shares_import
        if self._closing:
            return
        # After a failure one child is started even if none is needed, since only that shows whether the fault is over.
        shortage = slots.shortage(now) if slots.can_grow else int(not slots.starting)
        if shortage > 0 and any(each.is_async is slots.is_async for each in self._registry.handlers.values()):
            for _ in range(shortage):
                if new := self._spawner.spawn(slots.is_async, now):
                    slots.children.append(new)

    def _remove(self, child: Child, status: int, expired: bool, now: float) -> None:
        slots = self._slots[child.is_async]
        self._requeue(slots, self._tracker.child_ended(child, status, expired, self._closing, now))
        slots.children = [each for each in slots.children if each is not child]
