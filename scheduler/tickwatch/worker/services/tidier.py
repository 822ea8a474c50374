"""Have the storage clear away what finished jobs leave in the queue."""

import time

from tickwatch.repository import ScheduleRepository, fast_paths

EVERY = 5.0
# An open transaction can keep dead rows from being removed. Even then, tidying takes at most this share of the time.
MOST_SHARE = 0.05


class Tidier:
    def __init__(self, repository: ScheduleRepository) -> None:
        self._repository = repository
        self._due_at = time.monotonic() + EVERY

    def step(self) -> float:
        if (began := time.monotonic()) >= self._due_at:
            try:
                fast_paths.tidy(self._repository)
            finally:
                self._due_at = began + max(EVERY, (time.monotonic() - began) / MOST_SHARE)
        return self._due_at - time.monotonic()
