"""The children of one kind and the claimed jobs that await them: who runs what, and how many children there are."""

import math
import os
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, filterfalse, islice
from operator import attrgetter

from tickwatch.worker.pool.assignment import Assignment
from tickwatch.worker.pool.durations import AHEAD
from tickwatch.worker.pool.process import Child
from tickwatch.worker.pool.sequences import Followers

# The most jobs of ordinary size to hold unstarted. Larger claims are no faster.
MOST_HELD = 2_000
# A child is given about this much work at a time: the cost of a hand-over is then small, and little waits behind a
# job that turns out slow.
SLICE = 0.01
# Jobs that were claimed for free slots must start at once. They share a child only if all should end within
# GROUP_WORK, which is sooner than waking a child for each. Any that wait for GROUP_WAIT go to other children.
GROUP_WORK, GROUP_WAIT = 0.001, 0.003
# A job that has not started by now goes back to the database, for any worker to take.
HAND_BACK_AFTER = 0.15
IDLE_FOR = 30.0
# A claim of fewer jobs than this is put off until hardly any are left waiting.
SMALL_CLAIM = 6
# Importing is bound by the processor, so more children than this start no sooner.
STARTING_AT_ONCE = max(2, os.cpu_count() or 1)

_WEIGHT, _CLAIMED_AT, _SEQUENCE = attrgetter("weight"), attrgetter("claimed_at"), attrgetter("sequence")


@dataclass(slots=True, frozen=True)
class Room:
    # Slots not taken up, where a short job takes up a fraction of one.
    slots: float
    # Slots that could start a job this instant.
    idle: int
    # Those of them that need no new child process.
    warm: int
    # How many more jobs of ordinary size may be held.
    units: float

    def exceeds(self, other: "Room") -> bool:
        """Say whether there is more of any kind of room."""
        return self.slots > other.slots or self.idle > other.idle or self.warm > other.warm or self.units > other.units


NO_ROOM = Room(0, 0, 0, 0)


class Slots(ABC):
    is_async: bool

    def __init__(self, size: int) -> None:
        self.size = size
        self.children: list[Child] = []
        self.queue: deque[Assignment] = deque()
        self.followers = Followers()
        # Set while jobs stay unclaimed for want of a ready child.
        self.in_demand = False
        # Cleared while children fail to start. Only those that are ready then count as room.
        self.can_grow = True
        # Cleared once children are forked with the app already imported.
        self.must_import = True

    @property
    def usable(self) -> list[Child]:
        return [child for child in self.children if child.ready and not child.retiring]

    @property
    def starting(self) -> int:
        return sum(not child.ready for child in self.children)

    @property
    def starting_at_once(self) -> int:
        """Forked children at most double in number, since the first few may show that jobs need no more."""
        return STARTING_AT_ONCE if self.must_import else max(STARTING_AT_ONCE, len(self.usable))

    @property
    def capacity(self) -> int:
        """Return how many slots there are children for, or soon can be."""
        return self.size if self.can_grow else min(self.size, self.busy() + self.warm())

    @abstractmethod
    def busy(self) -> int:
        """Return the number of slots in use."""

    @abstractmethod
    def warm(self) -> int:
        """Return how many more jobs the children that are ready could start."""

    @abstractmethod
    def hand_out(self, now: float) -> Iterator[tuple[Child, list[Assignment]]]:
        """Take jobs off the queue for the children that can start them."""

    @abstractmethod
    def shortage(self, now: float) -> int:
        """Return how many more children are wanted."""

    def held(self) -> list[Assignment]:
        return [*self._under_way(), *self.followers]

    def advance(self) -> None:
        """Queue the next job of each sequence whose last has ended or was withdrawn."""
        if self.followers:
            self.queue.extendleft(reversed(self.followers.take_next(self._under_way())))

    def _under_way(self) -> Iterator[Assignment]:
        return chain(self.queue, *(child.jobs.values() for child in self.children))

    def room(self) -> Room:
        # Claiming waits for the first child, so that an app that cannot be imported uses up no attempts.
        size = self.capacity
        if not size or not any(child.ready for child in self.children):
            return NO_ROOM
        waiting = list(map(_WEIGHT, self.queue))
        load = sum(waiting) + sum([job.weight for child in self.children for job in child.jobs.values()])
        units = len(self.queue) * self.queue[-1].durations.units if self.queue else 0
        # Many small claims cost far more than a few large ones.
        ahead, free = sum(waiting) - waiting.count(1.0), size - load
        small = bool(waiting) and free < SMALL_CLAIM * waiting[-1]
        enough = units >= MOST_HELD / 2 or ahead > (free / 5 if small else free)
        spare = 0 if enough else MOST_HELD - units
        idle = size - self.busy() - waiting.count(1.0)
        return Room(free, idle, min(idle, self.warm() - waiting.count(1.0)), spare)

    def add(self, jobs: list[Assignment]) -> None:
        """Queue jobs, putting those that were claimed for a free slot before those that were claimed ahead."""
        waiting = len(self.queue)
        self.queue.extend(self.followers.keep(jobs) if any(map(_SEQUENCE, jobs)) else jobs)
        if waiting and any(job.weight == 1 for job in jobs):
            self.queue = deque(sorted(self.queue, key=lambda job: job.weight < 1))

    def requeue(self, jobs: list[Assignment]) -> None:
        """Put jobs that a child never started back at the front."""
        self.queue.extendleft(reversed(jobs))

    def promised(self) -> set[int]:
        """Return the identities of the waiting jobs that a starting child will take."""
        coming = max(0, self.size - self.busy()) if self.starting and self.can_grow else 0
        return set(map(id, islice(self.queue, coming)))

    def withdraw(self, matches: Callable[[Assignment], bool]) -> list[Assignment]:
        gone = list(filter(matches, self.queue))
        if gone:
            self.queue = deque(filterfalse(matches, self.queue))
        return gone + self.followers.withdraw(matches)

    def stale(self, now: float) -> list[Assignment]:
        """Withdraw the jobs that have waited too long. One that a starting child will take may wait for it."""
        if now - min(map(_CLAIMED_AT, chain(self.queue, self.followers)), default=now) <= HAND_BACK_AFTER:
            return []
        promised = self.promised()
        return self.withdraw(lambda job: now - job.claimed_at > HAND_BACK_AFTER and id(job) not in promised)

    def surplus(self, now: float) -> list[Child]:
        """Return the idle children to retire. One is always kept, so that the next job starts at once."""
        idle = [child for child in self.children if not child.jobs and child.ready and not child.ending]
        return [c for c in idle if c.retiring or (now - c.idle_since > IDLE_FOR and c not in self.usable[:1])]


class SerialSlots(Slots):
    """One child for each `def` job that runs."""

    is_async = False

    def __init__(self, size: int) -> None:
        super().__init__(size)
        # For each child with several jobs that must start at once: the last of them, and when to take them back.
        self.grouped: dict[Child, tuple[Assignment, float]] = {}

    def busy(self) -> int:
        return len([child for child in self.children if child.jobs])

    def warm(self) -> int:
        return len(self._free())

    def room(self) -> Room:
        # A group ends or is broken up within GROUP_WAIT. Claiming for each few slots that it frees would take longer.
        return NO_ROOM if self.grouped else super().room()

    def hand_out(self, now: float) -> Iterator[tuple[Child, list[Assignment]]]:
        queue = self.queue
        for child in self._free()[: max(0, self.size - self.busy())]:
            if not queue:
                return
            first = queue.popleft()
            jobs, work = [first], first.durations.seconds
            if first.sequence:
                jobs += self.followers.take_all(first)
            elif first.weight < 1:
                while queue and (work := work + queue[0].durations.seconds) <= SLICE and queue[0].weight < 1:
                    jobs.append(queue.popleft())
            else:
                while queue and (work := work + queue[0].durations.seconds) <= GROUP_WORK and not queue[0].sequence:
                    jobs.append(queue.popleft())
                if len(jobs) > 1:
                    self.grouped[child] = jobs[-1], now + GROUP_WAIT
            yield child, jobs

    def have_more_to_do(self) -> bool:
        """Say whether the busy children have, on average, another job that may wait behind the one that they run."""
        return not self.grouped and sum([len(child.jobs) - 2 for child in self.children if child.jobs]) > 0

    def held_up(self, now: float) -> list[Assignment]:
        """Take back the jobs that were claimed for free slots and still wait behind another, for other children."""
        jobs = []
        for child, (last, deadline) in list(self.grouped.items()):
            waits = len(child.jobs) > 1 and next(reversed(child.jobs.values())) is last
            if waits and now < deadline:
                continue
            del self.grouped[child]
            if waits:
                jobs += child.take_back()
        for job in jobs:
            job.durations.turned_slow()
        return jobs

    def _free(self) -> list[Child]:
        return [child for child in self.children if not child.jobs and child.ready and not child.retiring]

    def shortage(self, now: float) -> int:
        living = [child for child in self.children if not child.retiring]
        if self.in_demand:
            self.in_demand = False
            return min(self.size - len(living), STARTING_AT_ONCE - self.starting)
        if not self.queue:
            return 0 if living else 1
        if len(living) >= self.size:
            return 0
        # A child that is partway through short jobs will be back for more in a moment.
        taken = sum(_share(child, now) for child in living)
        waiting = sum(map(_demand, self.queue))
        wanted = math.ceil(taken + waiting - 1e-6) - len(living)
        return min(wanted, self.size - len(living), self.starting_at_once - self.starting)


def _demand(job: Assignment) -> float:
    """Return how much of a child a waiting job calls for. One that proves short needs none to itself."""
    seconds = job.durations.seconds
    return 1.0 if job.weight >= 0.5 and seconds > GROUP_WAIT else seconds / AHEAD


def _share(child: Child, now: float) -> float:
    job = child.current
    if job is None:
        return 0.0
    return 1.0 if now - (job.began or now) > 2 * SLICE else min(1.0, job.weight * len(child.jobs))
