"""The children that run `async def` jobs."""

from collections import defaultdict, deque
from collections.abc import Iterator
from itertools import islice
from operator import attrgetter

from tickwatch.worker.pool.assignment import Assignment
from tickwatch.worker.pool.process import Child
from tickwatch.worker.pool.rate_gate import RateGate
from tickwatch.worker.pool.slots import Slots
from tickwatch.worker.pool.suspects import Suspects

# No more children are started while there are this many of any sort, or this many whose loops are blocked.
MOST_CHILDREN, MOST_BLOCKED = 32, 4

_RATE_LIMIT = attrgetter("handler.options.rate_limit")


class AsyncSlots(Slots):
    """One child for all jobs. There are more while that one is blocked or being replaced, and for suspects."""

    is_async = True

    def __init__(self, size: int, suspects: Suspects) -> None:
        super().__init__(size)
        self._groups = suspects.groups
        self._gate = RateGate()
        self._at_gate: set[int] = set()

    @property
    def usable(self) -> list[Child]:
        return [child for child in super().usable if not child.blocked and child.group is None]

    @property
    def capacity(self) -> int:
        return self.warm()

    def busy(self) -> int:
        return sum(len(child.jobs) for child in self.children)

    def warm(self) -> int:
        return self.size if self.usable else 0

    def requeue(self, jobs: list[Assignment]) -> None:
        for job in jobs:
            self._gate.forget(job)
        super().requeue(jobs)

    def hand_out(self, now: float) -> Iterator[tuple[Child, list[Assignment]]]:
        room, usable = self.size - self.busy(), self.usable
        self._at_gate = set()
        if room <= 0:
            return
        if usable and not self._groups and not any(map(_RATE_LIMIT, islice(self.queue, room))):
            yield usable[0], [self.queue.popleft() for _ in range(min(room, len(self.queue)))]
            return
        given: dict[Child, list[Assignment]] = defaultdict(list)
        waiting, self.queue = self.queue, deque()
        for job in waiting:
            group = self._groups.get(job.claim.id)
            child = next(iter(usable), None) if group is None else self._child_of(group)
            if child and room and self._gate.admits(job, now):
                given[child].append(job)
                room -= 1
            else:
                self.queue.append(job)
                self._at_gate.update([id(job)] if child and room else [])
        yield from given.items()

    def promised(self) -> set[int]:
        return super().promised() | self._at_gate

    def shortage(self, now: float) -> int:
        if sum(child.blocked for child in self.children) >= MOST_BLOCKED:
            return 0
        wanted = 1 + len(self._waiting_groups() - {child.group for child in self.children if not child.retiring})
        missing = wanted - len(self.usable[:1] + self._spare()) - self.starting
        return min(missing, self.starting_at_once - self.starting, MOST_CHILDREN - len(self.children))

    def surplus(self, now: float) -> list[Child]:
        for child in self.children:
            if child.group is not None and not child.jobs and child.group not in self._waiting_groups():
                child.retiring = True
        return super().surplus(now)

    def _waiting_groups(self) -> set[int]:
        return {group for job in self.queue if (group := self._groups.get(job.claim.id))} if self._groups else set()

    def _spare(self) -> list[Child]:
        return [child for child in self.usable[1:] if not child.jobs]

    def _child_of(self, group: int) -> Child | None:
        """Return the child for a group of suspects, setting a spare one aside if the group has none."""
        own = [child for child in self.children if child.group == group and not child.retiring]
        for child in own or self._spare():
            child.group = group
            return None if child.blocked else child
        return None
