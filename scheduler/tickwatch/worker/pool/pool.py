"""The child processes of a worker. One thread waits on all their pipes, and never on the database."""

import os
import selectors
import signal
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial

from tickwatch.child.protocol import EXPIRED, SPAWNED, Boot
from tickwatch.errors import ConfigurationError
from tickwatch.events import SchedulerFailed
from tickwatch.models import Status
from tickwatch.repository.records import LEASE
from tickwatch.runtime.bus import Events
from tickwatch.tasks.registry import Registry
from tickwatch.tasks.runners import describe_exit
from tickwatch.worker.configuration import WorkerConfiguration
from tickwatch.worker.pool.assignment import Assignment
from tickwatch.worker.pool.durations import Durations
from tickwatch.worker.pool.forkserver import ForkServerClient
from tickwatch.worker.pool.process import Child
from tickwatch.worker.pool.slots import AsyncSlots, Room, SerialSlots, Slots
from tickwatch.worker.pool.tracker import Tracker, kill_group
from tickwatch.worker.recorder import Recorder

# How often timeouts and waiting jobs are looked at, while there are jobs and while there are none.
BUSY_CHECK, IDLE_CHECK = 0.03, 1.0
# With this many jobs out, a short nap lets results gather, instead of waking this thread for each.
NAP_ABOVE, NAP = 100, 0.001
BOOT_TIMEOUT = 120.0
BOOT_RETRY = 5.0


class Pool:
    """All its state is behind one lock. `on_room` is called when there is more room than `room` last reported."""

    def __init__(
        self,
        configuration: WorkerConfiguration,
        registry: Registry,
        events: Events,
        recorder: Recorder,
        boot: Callable[[bool], Boot],
        on_room: Callable[[], None],
    ) -> None:
        self._registry = registry
        self._events = events
        self._recorder = recorder
        self._boot = boot
        self._on_room = on_room
        self._watched: dict[bool, Room] = {}
        self._durations: dict[str, Durations] = defaultdict(Durations)
        self._lock = threading.RLock()
        self._slots = {False: SerialSlots(configuration.concurrency), True: AsyncSlots(configuration.async_concurrency)}
        self._tracker = Tracker(events, configuration.max_memory_growth * 2**20, recorder.add)
        self._selector = selectors.DefaultSelector()
        self._wakeup, self._alarm = os.pipe()
        os.set_blocking(self._alarm, False)
        self._selector.register(self._wakeup, selectors.EVENT_READ, lambda _: os.read(self._wakeup, 4096))
        self._forkserver: ForkServerClient | None = None
        self._checked_at = self._spawn_after = 0.0
        self._pause = 0.0
        self._closing = False
        # Why the last child to be started never became ready.
        self.broken: ConfigurationError | None = None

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
        self._slots[False].in_demand = True
        self._wake()

    def busy(self, is_async: bool) -> int:
        with self._lock:
            return self._slots[is_async].busy()

    def held(self) -> list[Assignment]:
        with self._lock:
            return [job for slots in self._slots.values() for job in slots.held()]

    def add(self, jobs: Sequence[Assignment]) -> None:
        with self._lock:
            if self._closing:
                self._hand_back(jobs)
                return
            for job in jobs:
                job.durations.observe_size(len(job.claim.args))
            for is_async, slots in self._slots.items():
                slots.add([job for job in jobs if job.handler.is_async is is_async])
                self._hand_out(slots, time.monotonic())
            wanting = any(slots.queue and len(slots.children) < slots.size for slots in self._slots.values())
            if wanting or self._pause != BUSY_CHECK or any(child.unsent for child in self._children()):
                self._wake()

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
            self._wake()

    def renewed(self, jobs: Sequence[Assignment], at: float) -> None:
        with self._lock:
            for job in jobs:
                job.renewed_at = at
            for child in self._children():
                if child.guarded:
                    child.update_guard()

    def unsaved_logs(self) -> list[tuple[Assignment, int, str]]:
        with self._lock:
            return [
                (job, log.size, log.text()) for job in self.held() if (log := job.log) and log.size > log.saved_size
            ]

    def drain(self) -> None:
        """Start nothing more, and hand back what has not started."""
        with self._lock:
            self._closing = True
            for slots in self._slots.values():
                for child in slots.children:
                    self._requeue(slots, child.take_back())
            self._wake()

    @property
    def drained(self) -> bool:
        with self._lock:
            return not any(child.ready for child in self._children()) and not self.held()

    def close(self) -> None:
        """Kill whatever is left. Call once the loop has been stopped."""
        with self._lock:
            self._wake()
            self._closing = True
            self._drop_forkserver(time.monotonic())
        self._tracker.echo.close()

    def release(self) -> None:
        """Free the descriptors, once the loop has ended."""
        with self._lock:
            self._selector.close()
            os.close(self._wakeup)
            os.close(self._alarm)
            self._alarm = -1

    def step(self) -> float:
        ready = self._selector.select(self._pause)
        self._pause = BUSY_CHECK
        with self._lock:
            now = time.monotonic()
            for key, _ in ready:
                # An earlier event of this round may have closed the descriptor.
                if self._selector.get_map().get(key.fd) is key:
                    key.data(now)
            checking = now - self._checked_at >= BUSY_CHECK
            for slots in self._slots.values():
                if checking:
                    self._check(slots, now)
                self._hand_out(slots, now)
                self._resize(slots, now)
            self._checked_at = now if checking else self._checked_at
            children = self._children()
            self._watch_inboxes(children)
            out = sum([len(child.jobs) for child in children])
            more_room = self._has_more_room()
            self._pause = BUSY_CHECK if out or self._closing or self.held() else IDLE_CHECK
        if more_room:
            self._on_room()
        if out > NAP_ABOVE:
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

    def _wake(self) -> None:
        with suppress(OSError):
            os.write(self._alarm, b"\0")

    def _requeue(self, slots: Slots, jobs: list[Assignment]) -> None:
        slots.queue.extendleft(reversed(jobs))

    def _hand_out(self, slots: Slots, now: float) -> None:
        if self._closing:
            self._hand_back(slots.withdraw(lambda _: True))
        elif slots.queue and now - slots.queue[0].renewed_at > LEASE:
            # This process was frozen or cut off, and another worker may have these jobs by now.
            self._hand_back(slots.withdraw(lambda job: now - job.renewed_at > LEASE))
        elif slots.queue:
            for child, jobs in slots.hand_out():
                self._tracker.give(child, jobs, now)

    def _check(self, slots: Slots, now: float) -> None:
        for child in slots.children:
            if child.jobs:
                self._requeue(slots, self._tracker.check(child, now))
            elif not child.ready and not child.ending and now - child.idle_since > BOOT_TIMEOUT:
                child.end()
        if slots.queue:
            self._hand_out(slots, now)
            self._hand_back(slots.stale(now))

    def _resize(self, slots: Slots, now: float) -> None:
        for child in slots.children if self._closing else ():
            child.retiring = True
        for child in slots.surplus(now):
            self._forget(child.inbox)
            child.retire()
        if self._closing or now < self._spawn_after:
            return
        shortage = slots.shortage(now)
        if shortage > 0 and any(each.is_async is slots.is_async for each in self._registry.handlers.values()):
            for _ in range(shortage):
                self._spawn(slots)

    def _spawn(self, slots: Slots) -> None:
        if self._forkserver is None:
            self._forkserver = ForkServerClient()
            self._selector.register(self._forkserver.socket, selectors.EVENT_READ, self._hear_forkserver)
        try:
            child = Child(self._forkserver, self._boot(slots.is_async))
        except OSError as error:
            self._cannot_start(str(error))
            return
        slots.children.append(child)
        self._listen(child.outbox, partial(self._hear_child, child))
        for stream, descriptor in child.raw.items():
            self._listen(descriptor, partial(self._tracker.read_raw, child, stream))

    def _listen(self, descriptor: int, read: Callable[[float], bool]) -> None:
        def on_readable(now: float) -> None:
            if not read(now):
                self._forget(descriptor)

        self._selector.register(descriptor, selectors.EVENT_READ, on_readable)

    def _forget(self, descriptor: int) -> None:
        with suppress(KeyError, ValueError):
            self._selector.unregister(descriptor)

    def _watch_inboxes(self, children: list[Child]) -> None:
        for child in children:
            if child.unsent and child.inbox not in self._selector.get_map():
                self._selector.register(child.inbox, selectors.EVENT_WRITE, partial(self._flush, child))

    def _flush(self, child: Child, now: float) -> None:
        child.flush()
        if not child.unsent:
            self._forget(child.inbox)

    def _hear_child(self, child: Child, now: float) -> bool:
        was_ready, alive = child.ready, self._tracker.read(child, now)
        if child.ready and not was_ready:
            self.broken = None
        child.retiring = child.retiring or not alive
        return alive

    def _hear_forkserver(self, now: float) -> None:
        reports = self._forkserver.read() if self._forkserver else None
        if reports is None:
            for child in self._children():
                kill_group(child)
            self._drop_forkserver(now)
        for operation, number, value in reports or ():
            child = next(child for child in self._children() if child.number == number)
            if operation == SPAWNED:
                child.pid = int(value)
            else:
                self._remove(child, int(value), operation == EXPIRED, now)

    def _drop_forkserver(self, now: float) -> None:
        if self._forkserver is not None:
            self._forget(self._forkserver.socket.fileno())
            self._forkserver.close()
            self._forkserver = None
        for child in self._children():
            self._remove(child, -signal.SIGKILL, False, now)

    def _remove(self, child: Child, status: int, expired: bool, now: float) -> None:
        slots = self._slots[child.is_async]
        unstarted = self._tracker.child_ended(child, status, expired, self._closing, now)
        self._requeue(slots, [job for job in unstarted if job.stop is None])
        self._hand_back([job for job in unstarted if job.stop is not None])
        slots.children.remove(child)
        for descriptor in (child.inbox, child.outbox, *child.raw.values()):
            self._forget(descriptor)
        child.close()
        if not child.ready and not self._closing:
            error = child.boot_error
            self._cannot_start((error.traceback or str(error)) if error else f"it {describe_exit(status)}")

    def _cannot_start(self, reason: str) -> None:
        self._spawn_after = time.monotonic() + BOOT_RETRY
        self.broken = ConfigurationError(f"A child process for jobs could not be started: {reason}")
        self._events.publish([SchedulerFailed("children", 0.0, self.broken)])
