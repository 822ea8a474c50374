"""How much memory this process uses."""

import resource
import sys
from time import monotonic_ns

# A reading is repeated once jobs have run for this many nanoseconds since, or once it is this old.
MEASURE_AFTER_WORK, MEASURE_AFTER_AGE = 2_000_000, 100_000_000


def peak_memory() -> int:
    """Return the most memory that this process has held, in bytes."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


class MemoryMeter:
    """The size of this process after each job. A reading costs more than a short job, so short jobs share one."""

    def __init__(self) -> None:
        import psutil

        self._process = psutil.Process()
        self._measure(monotonic_ns())

    def after_job(self, started: int, ended: int) -> None:
        """Bring `memory` and `peak` up to date, if need be. The times are nanoseconds on the monotonic clock."""
        self._unmeasured += ended - (started if started > self._measured_at else self._measured_at)
        if self._unmeasured > MEASURE_AFTER_WORK or ended - self._measured_at > MEASURE_AFTER_AGE:
            self._measure(ended)

    def _measure(self, now: int) -> None:
        self.memory: int = self._process.memory_info().rss
        self.peak = max(self.memory, peak_memory())
        self._measured_at, self._unmeasured = now, 0
