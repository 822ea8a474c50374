"""Notice that the database's clock has jumped, by comparing it with this process's steady one."""

import time
from math import inf

from tickwatch.clock import SECOND, Instant
from tickwatch.scheduling.clock_steps import SMALL_STEP

# For this many seconds after a jump, the clock may yet be put right.
DOUBTED_FOR = 60.0


class ClockJumps:
    def __init__(self) -> None:
        self._offset: float | None = None
        self._jumped_at = -inf

    def jumped_lately(self, now: Instant) -> bool:
        """Take a reading of the database's clock, and say whether it is in doubt."""
        steady = time.monotonic()
        before, self._offset = self._offset, now - steady * SECOND
        if before is not None and abs(self._offset - before) > SMALL_STEP:
            self._jumped_at = steady
        return steady - self._jumped_at < DOUBTED_FOR
