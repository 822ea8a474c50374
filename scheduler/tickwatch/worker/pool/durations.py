"""How long each handler's jobs have lately taken, and so how many a worker may hold."""

from collections.abc import Sequence
from dataclasses import dataclass

# A worker holds no job that it does not expect to start within this time.
AHEAD = 0.05
# Jobs that take longer than this are claimed only for a free slot. Claiming late costs them little.
LONG = 0.25
# A slowdown that has lasted this long counts in full. A shorter one is usually a child that waited for a processor.
CONVINCING = 0.01
# The least that a job costs on its way through a child, however little its handler does, and the cost of each byte.
FLOOR, PER_BYTE = 1e-5, 1e-8
# Jobs count against the number held by their size as well, in units of this many bytes.
UNIT_BYTES = 4_096


@dataclass(slots=True, eq=False)
class Durations:
    # A handler that has never run is taken to be slow.
    seconds: float = LONG
    samples: int = 0
    size: float = 0.0

    @property
    def weight(self) -> float:
        """Return the share of a slot that one job takes up, when a slot has one job running and others waiting."""
        return 1.0 if self.seconds >= LONG else self.seconds / (self.seconds + AHEAD)

    @property
    def units(self) -> float:
        return max(1.0, self.size / UNIT_BYTES)

    @property
    def trusted(self) -> int:
        """Return the most jobs to ask for at once: one quick run says little about the next thousand."""
        return 16 * self.samples

    def observe(self, seconds: float, count: int) -> None:
        """Take in the total time of some jobs. A recovery counts by halves, and a slowdown by how long it lasts."""
        mean = seconds / count + FLOOR + PER_BYTE * self.size
        if not self.samples:
            self.seconds = mean
        elif mean > self.seconds:
            share = min(1.0, seconds / CONVINCING)
            self.seconds = 1 / (share / mean + (1 - share) / self.seconds)
        else:
            self.seconds = max(mean, (min(self.seconds, LONG) + mean) / 2)
        self.samples += count

    def observe_sizes(self, sizes: Sequence[int]) -> None:
        """Move a fifth of the way to the sizes' mean, for each of them."""
        self.size += (sum(sizes) / len(sizes) - self.size) * (1 - 0.8 ** len(sizes))

    def turned_slow(self) -> None:
        self.seconds = max(self.seconds, LONG)
        self.samples = 0
