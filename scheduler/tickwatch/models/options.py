"""A task's options, complete and checked."""

from datetime import datetime
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

RetryStrategy = Literal["exponential", "linear", "fixed"]
Misfire = Literal["latest", "all", "skip"]
OnOverlap = Literal["skip", "queue", "replace"]

MAX_PRIORITY = 2**31 - 1

_DAY = 86400.0

Count = Annotated[int, Meta(ge=1, le=2**31 - 1)]


class Options(Struct, frozen=True, kw_only=True):
    """A task's options, complete and checked. Durations are in seconds."""

    cron: str | None = None
    every: Annotated[float, Meta(ge=0.1)] | None = None
    timezone: str = "UTC"
    queue: str = "scheduler"
    priority: Annotated[int, Meta(ge=-MAX_PRIORITY, le=MAX_PRIORITY)] = 0
    group: str = "default"
    timeout: Annotated[float, Meta(gt=0)] | None = 60.0
    soft_timeout: Annotated[float, Meta(gt=0)] | None = None
    max_attempts: Count = 3
    retry_delay: float = 60.0
    retry_strategy: RetryStrategy = "exponential"
    max_retry_delay: float | None = None
    retry_jitter: Annotated[float, Meta(ge=0, le=1)] = 0.0
    # Exception classes, each as its module and qualified name. No `retry_on` means that every class is retried.
    retry_on: tuple[str, ...] | None = None
    no_retry_on: tuple[str, ...] = ()
    without_overlapping: bool = True
    on_overlap: OnOverlap = "skip"
    max_concurrency: Count | None = None
    rate_limit: str | None = None
    concurrency_key: str | None = None
    key_concurrency: Count = 1
    unique: str | None = None
    debounce: float | None = None
    expires: Annotated[float, Meta(gt=0)] | None = None
    run_in_maintenance_mode: bool = False
    misfire: Misfire = "latest"
    jitter: float = 0.0
    start_at: datetime | None = None
    end_at: datetime | None = None
    aliases: tuple[str, ...] = ()

    def delay_after(self, attempt: int) -> float:
        """Return the seconds to wait after this attempt failed."""
        factor = {"exponential": 2 ** min(attempt - 1, 64), "linear": attempt, "fixed": 1}[self.retry_strategy]
        cap = max(_DAY, self.retry_delay) if self.max_retry_delay is None else self.max_retry_delay
        return float(min(self.retry_delay * factor, cap))

    def overridden(self, overrides: str | None) -> "Options":
        """Apply the JSON of a stored task's own job options."""
        return msgspec.structs.replace(self, **msgspec.json.decode(overrides)) if overrides else self
