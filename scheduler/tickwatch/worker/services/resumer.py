"""Resume parents whose children ended without being counted off, as when an older release cancelled one."""

from tickwatch.repository import ScheduleRepository

# Nothing in normal running depends on this, so it is rare, and leaves parents that have only just parked alone.
EVERY, PARKED_FOR = 5.0, 2.0


class Resumer:
    def __init__(self, repository: ScheduleRepository) -> None:
        self._repository = repository

    def step(self) -> float:
        # A repository that was written without workflows has no such part.
        if steps := getattr(self._repository, "steps", None):
            steps.resume_stalled(PARKED_FOR)
        return EVERY
