"""Tickwatch: cron tasks and one-off jobs from a SQL database, with an account of every run."""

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
from tickwatch.models import Execution, ExecutionError, Job, Progress, QueueInfo, TaskInfo, TaskStats
from tickwatch.repository import ScheduleRepository
from tickwatch.scheduler import Scheduler
from tickwatch.tasks.manager import TaskManager
from tickwatch.tasks.options import TaskOptions
from tickwatch.tasks.runners import Runner
from tickwatch.tasks.task import ScheduledTask, Task
from tickwatch.worker.worker import Worker

__all__ = [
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
    "Retry",
    "Runner",
    "RunnerError",
    "ScheduleRepository",
    "ScheduledTask",
    "Scheduler",
    "Snooze",
    "SoftTimeout",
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
    "current_job",
]
