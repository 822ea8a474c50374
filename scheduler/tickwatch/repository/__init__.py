"""What Tickwatch needs from storage. `tickwatch.testing.conformance` checks an implementation against it.

A repository serves one app. Each method is atomic, durable before it returns, safe to call from any thread, and raises
`StorageError` when it cannot do its work. "Now" is always the storage's clock, never the caller's.

The protocols are in `queue`, `reporting` and `steps`. Those in `fast_paths` are optional.
"""

from typing import Protocol

from tickwatch.clock import Instant
from tickwatch.repository.fast_paths import Hint, Watcher
from tickwatch.repository.queue import (
    Applied,
    ClaimStore,
    Decide,
    FleetOperations,
    Intake,
    JobOperations,
    LeaseStore,
    Meanwhile,
    TaskOperations,
    TickStore,
)
from tickwatch.repository.reporting import FleetReports, HistoryStore, JobReports, NoteStore, TaskReports
from tickwatch.repository.steps import StepStore

__all__ = [
    "Applied",
    "ClaimStore",
    "Decide",
    "FleetStore",
    "Hint",
    "HistoryStore",
    "Intake",
    "JobStore",
    "LeaseStore",
    "Meanwhile",
    "NoteStore",
    "ScheduleRepository",
    "StepStore",
    "TaskStore",
    "TickStore",
    "Watcher",
]


class JobStore(JobOperations, JobReports, Protocol): ...


class TaskStore(TaskOperations, TaskReports, Protocol): ...


class FleetStore(FleetOperations, FleetReports, Protocol): ...


class ScheduleRepository(Protocol):
    @property
    def location(self) -> str:
        """Say where the data is, without secrets."""

    @property
    def intake(self) -> Intake: ...
    @property
    def jobs(self) -> JobStore: ...
    @property
    def claims(self) -> ClaimStore: ...
    @property
    def leases(self) -> LeaseStore: ...
    @property
    def tasks(self) -> TaskStore: ...
    @property
    def ticks(self) -> TickStore: ...
    @property
    def history(self) -> HistoryStore: ...
    @property
    def fleet(self) -> FleetStore: ...
    @property
    def notes(self) -> NoteStore: ...
    @property
    def steps(self) -> StepStore: ...

    def migrate(self) -> int:
        """Bring the storage to the current format and return its version. Any other method does so on first use."""

    def identity(self) -> str:
        """Return text that no other app's storage returns, for use in cache keys."""

    def now(self) -> Instant: ...

    def close(self) -> None:
        """Release connections. The repository opens again if it is used afterwards."""
