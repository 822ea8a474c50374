"""A worker's options."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, TypedDict

from tickwatch.clock import Duration, to_seconds
from tickwatch.errors import ConfigurationError, did_you_mean
from tickwatch.runtime.checks import check_name


class WorkerOptions(TypedDict, total=False):
    queues: Sequence[str]
    concurrency: int
    async_concurrency: int
    grace: Duration
    limit: int | None
    time_limit: Duration | None
    failure_limit: int | None
    max_memory_growth: int
    keep_days: float
    run_jobs: bool


@dataclass(frozen=True, kw_only=True)
class WorkerConfiguration:
    # Empty means all queues.
    queues: tuple[str, ...] = ()
    concurrency: int = 16
    async_concurrency: int = 500
    # Five seconds less than Kubernetes waits before it kills.
    grace: float = 25.0
    limit: int | None = None
    time_limit: float | None = None
    failure_limit: int | None = None
    # A child is replaced once it has grown by this many megabytes since it started.
    max_memory_growth: int = 512
    keep_days: float = 30.0
    # False for a process that only makes jobs of ticks.
    run_jobs: bool = True
    # The `Worker` that this one is a fork of. Naming its class here would make a circle of imports.
    forked_from: Any = None

    @property
    def is_fork(self) -> bool:
        return self.forked_from is not None

    def changed(self, options: WorkerOptions) -> "WorkerConfiguration":
        known = [field.name for field in fields(self) if field.name != "forked_from"]
        for name in options.keys() - set(known):
            raise ConfigurationError(f"There is no worker option {name!r}.{did_you_mean(name, known)}")
        return replace(self, **{name: _checked(name, value) for name, value in options.items()})


def _checked(name: str, value: Any) -> Any:
    if value is None and name.endswith("limit"):
        return None
    if name == "queues":
        return tuple(check_name(queue, "queue") for queue in ([value] if isinstance(value, str | int) else value or ()))
    if name in ("grace", "time_limit"):
        return to_seconds(value, name)
    if name == "run_jobs":
        return bool(value)
    if not isinstance(value, int | float if name == "keep_days" else int) or not 0 < value < 2**53:
        raise ConfigurationError(f"{name} must be a number above 0. Got {value!r}.")
    return value
