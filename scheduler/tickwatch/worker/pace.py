"""How long each handler's jobs have lately taken, and so how many a worker may hold."""

from dataclasses import dataclass

# A worker holds no job that it does not expect to start within this time.
AHEAD = 0.05
# The least that a job costs on its way through a child, however little its handler does.
FLOOR = 0.000_01
# Jobs count against the number held by their size as well, in units of this many bytes.
UNIT_BYTES = 4_096


@dataclass(slots=True)
class Pace:
    # A handler that has never run is taken to be slow.
    seconds: float = AHEAD
    samples: int = 0
    size: float = 0.0

    @property
    def weight(self) -> float:
        """Return the share of a slot that one job takes up."""
        return min(1.0, self.seconds / AHEAD)

    @property
    def units(self) -> float:
        return max(1.0, self.size / UNIT_BYTES)

    @property
    def trusted(self) -> int:
        """Return the most jobs to ask for at once: one quick run says little about the next thousand."""
        return 16 * self.samples

    def observe(self, seconds: float, count: int) -> None:
        """Take in the total time of some jobs. A slowdown counts at once, and a recovery by halves."""
        mean = seconds / count + FLOOR
        self.seconds = max(mean, (min(self.seconds, 2 * AHEAD) + mean) / 2) if self.samples else mean
        self.samples += count

    def turned_slow(self) -> None:
        self.seconds = max(self.seconds, AHEAD)
        self.samples = 0
