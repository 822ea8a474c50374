"""The steps of a workflow."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

from tickwatch.models.jobs import ErrorInfo

# A "message" has been sent to the job, and no step has received it yet.
StepKind = Literal["step", "call", "map", "sleep", "receive", "message"]
StepState = Literal["waiting", "completed", "failed", "cancelled"]
# The most steps in a job, and the most children in one call.
MAX_STEPS, MAX_CHILDREN = 10_000, 100_000


class ChildCounts(Struct, frozen=True, kw_only=True):
    """A step's children by state. Those that have been pruned count only in `total`."""

    total: int
    completed: int = 0
    failed: int = 0
    cancelled: int = 0
    running: int = 0
    pending: int = 0


class Step(Struct, frozen=True, kw_only=True):
    """One step of a workflow. `caught` says that the handler went on after it failed.

    A `call` has the id, result and error of its child. `until` is when a sleep ends or a receive times out.
    """

    number: int
    kind: StepKind
    name: str
    state: StepState
    started_at: datetime
    finished_at: datetime | None = None
    result: Any = None
    error: ErrorInfo | None = None
    caught: bool = False
    child_id: int | None = None
    children: ChildCounts | None = None
    until: datetime | None = None

    @property
    def duration(self) -> float | None:
        return None if self.finished_at is None else (self.finished_at - self.started_at).total_seconds()
