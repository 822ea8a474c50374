"""Async jobs that were in a process when it crashed, and that run apart until it is known which one crashes it."""

import itertools
from collections.abc import Sequence

# The suspects of one crash are split into this many groups, each with a child of its own. A group that crashes is split
# again, so one culprit among 500 jobs is alone after three crashes.
GROUPS = 8
# A suspect that another worker takes is never cleared here, so the oldest are forgotten.
MOST_REMEMBERED = 10_000


class Suspects:
    def __init__(self) -> None:
        # The group of each job, by its id.
        self.groups: dict[int, int] = {}
        self._numbers = itertools.count(1)

    def split(self, job_ids: Sequence[int]) -> None:
        self.groups.update(zip(job_ids, itertools.cycle([next(self._numbers) for _ in range(GROUPS)])))
        for job_id in list(self.groups)[:-MOST_REMEMBERED]:
            del self.groups[job_id]

    def clear(self, job_id: int) -> None:
        self.groups.pop(job_id, None)
