"""Tickwatch: cron tasks and one-off jobs from a SQL database, with an account of every run."""

from tickwatch import flow
from tickwatch.cron import Cron
from tickwatch.errors import (
    ConfigurationError,
    ConflictError,
    DuplicateJobError,
    InvalidArgumentError,
    InvalidCronError,
    JobCancelledError,
    RunnerError,
    StorageError,
    TaskSchedulerError,
    UnknownJobError,
    UnknownTaskError,
    WaitTimeoutError,
)
from tickwatch.execution.context import CurrentJob, current_job
from tickwatch.execution.steering import Fail, Retry, Snooze, SoftTimeout
from tickwatch.flow import ChildFailed, ReceiveTimeout, StepFailed, WorkflowError
from tickwatch.models import Execution, ExecutionError, Job, Progress, QueueInfo, Step, TaskInfo, TaskStats
from tickwatch.repository import ScheduleRepository
from tickwatch.scheduler import Scheduler
from tickwatch.tasks.manager import TaskManager
from tickwatch.tasks.options import TaskOptions
from tickwatch.tasks.runners import Runner
from tickwatch.tasks.task import ScheduledTask, Task
from tickwatch.worker.worker import Worker

__all__ = [
    "ChildFailed",
    "ConfigurationError",
    "ConflictError",
    "Cron",
    "CurrentJob",
    "DuplicateJobError",
    "Execution",
    "ExecutionError",
    "Fail",
    "InvalidArgumentError",
    "InvalidCronError",
    "Job",
    "JobCancelledError",
    "Progress",
    "QueueInfo",
    "ReceiveTimeout",
    "Retry",
    "Runner",
    "RunnerError",
    "ScheduleRepository",
    "ScheduledTask",
    "Scheduler",
    "Snooze",
    "SoftTimeout",
    "Step",
    "StepFailed",
    "StorageError",
    "Task",
    "TaskInfo",
    "TaskManager",
    "TaskOptions",
    "TaskSchedulerError",
    "TaskStats",
    "UnknownJobError",
    "UnknownTaskError",
    "WaitTimeoutError",
    "Worker",
    "WorkflowError",
    "current_job",
    "flow",
]
