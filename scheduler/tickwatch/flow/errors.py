"""The errors that a workflow can catch."""

from collections.abc import Sequence

from tickwatch.errors import TaskSchedulerError
from tickwatch.execution.steering import Fail, JudgedByCause
from tickwatch.models import ErrorInfo, JobState
from tickwatch.repository.records import SavedStep


class WorkflowError(Fail, TaskSchedulerError):
    """The handler used steps in a way that no further attempt could mend, so the job fails for good."""


class StepError(TaskSchedulerError):
    """The outcome of some steps. If it ends the attempt, they are tried again, and otherwise it is saved."""

    # Set by the run that raises it.
    steps: Sequence[SavedStep] = ()


class StepFailed(StepError, JudgedByCause):
    """A step's function raised. `cause` describes the exception, and is the same on every replay."""

    def __init__(self, step: str, cause: ErrorInfo) -> None:
        super().__init__(step, cause)
        self.step = step
        self.cause = cause

    def __str__(self) -> str:
        return f"Step {self.step!r} raised {self.cause}"


class ChildFailed(StepError, Fail):
    """A child job failed for good, or was cancelled. `failures` has one of these for it and each failed sibling.

    `job_id` is None for a child that ran in place, because its parent was called as a function.
    """

    def __init__(self, task: str, job_id: int | None, state: JobState, cause: ErrorInfo) -> None:
        super().__init__(task, job_id, state, cause)
        self.task = task
        self.job_id = job_id
        self.state = state
        self.cause = cause
        self.failures: Sequence[ChildFailed] = (self,)

    def __str__(self) -> str:
        child = f"Child {self.task}" + ("" if self.job_id is None else f" (job {self.job_id})")
        others = f", as did {len(self.failures) - 1:,} more" if len(self.failures) > 1 else ""
        return f"{child} was cancelled" if self.state == "cancelled" else f"{child} failed{others}: {self.cause}"


class ReceiveTimeout(StepError, Fail, TimeoutError):
    """No message of this name came in the time allowed."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.name = name

    def __str__(self) -> str:
        return f"No message {self.name!r} came in time."
