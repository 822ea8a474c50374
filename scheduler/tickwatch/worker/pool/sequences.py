"""Jobs that were claimed to run one after another on one slot, as a fleet-wide limit has counted them."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence

from tickwatch.worker.pool.assignment import Assignment

_numbers = itertools.count(1)


def form_sequences(jobs: Sequence[Assignment], slots: int, start_by: float) -> None:
    """Share jobs among so many slots, in turn, so that they start roughly in order."""
    for slot in range(slots):
        number = next(_numbers)
        for job in jobs[slot::slots]:
            job.sequence, job.start_by = number, start_by
    for before, job in zip(jobs, jobs[slots:], strict=False):
        before.followed, job.weight = True, job.durations.weight


class Followers:
    """The jobs of each sequence that wait behind the one that is queued or running."""

    def __init__(self) -> None:
        self._waiting: dict[int, deque[Assignment]] = {}

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def __iter__(self) -> Iterator[Assignment]:
        return itertools.chain.from_iterable(self._waiting.values())

    def keep(self, jobs: list[Assignment]) -> list[Assignment]:
        """Keep all but the first job of each sequence, and return the jobs that are not kept."""
        others = []
        for job in jobs:
            if job.sequence in self._waiting:
                self._waiting[job.sequence].append(job)
            else:
                others.append(job)
                if job.sequence:
                    self._waiting[job.sequence] = deque()
        return others

    def take_all(self, first: Assignment) -> Iterable[Assignment]:
        return self._waiting.pop(first.sequence, ())

    def take_next(self, under_way: Iterable[Assignment]) -> list[Assignment]:
        """Return the next job of each sequence that has none among those under way."""
        self._waiting = {number: jobs for number, jobs in self._waiting.items() if jobs}
        free = self._waiting.keys() - {job.sequence for job in under_way}
        jobs = [self._waiting[number].popleft() for number in sorted(free)]
        for job in jobs:
            job.weight = 1.0
        return jobs

    def withdraw(self, matches: Callable[[Assignment], bool]) -> list[Assignment]:
        if gone := list(filter(matches, self)):
            self._waiting = {key: deque(itertools.filterfalse(matches, jobs)) for key, jobs in self._waiting.items()}
        return gone
