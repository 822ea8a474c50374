"""The limits by which health is graded."""

from msgspec import Struct
from msgspec.structs import asdict

from tickwatch.errors import ConfigurationError

_LARGEST = 10**9


class Thresholds(Struct, frozen=True, kw_only=True):
    """Durations are in seconds."""

    # Degraded above this many overlap locks that make ticks skip or whose worker is silent.
    max_locks: int = 10
    # A warning above this many tasks whose tick is due and not yet dispatched.
    max_due_tasks: int = 100
    # How late a tick may be. Longer than a worker's grace period, during which it is live but makes no jobs.
    tick_delay: float = 30.0
    # How long a tick or a job may wait with no live worker for it. Enough for a restart.
    no_worker_delay: float = 10.0
    # How long a job may wait while the workers that could run it have room and finish nothing.
    queue_delay: float = 45.0
    # How long a job may wait while those workers are full and finish nothing.
    busy_delay: float = 3600.0
    # A warning under this share of successes in the window, given at least `min_failures` failures.
    min_success_rate: float = 0.9
    success_window: float = 300.0
    min_failures: int = 3
    # A check keeps its grade for this long after it last failed.
    recovery: float = 10.0
    # How long a write may wait, as for a lock. After this long a worker's leases have run out.
    write_delay: float = 10.0
    # How long a probe waits for the database, Redis and added checks, all at once.
    timeout: float = 1.5

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            most = 1 if name == "min_success_rate" else _LARGEST
            if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= most:
                raise ConfigurationError(f"The threshold {name} must be a number from 0 to {most:,}. Got {value!r}.")
        if not self.timeout:
            raise ConfigurationError("The threshold timeout must be above 0, or no check would have time to answer.")
