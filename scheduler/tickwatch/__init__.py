"""Tickwatch: cron tasks and one-off jobs from a SQL database, with an account of every run."""

from tickwatch.cron import Cron
from tickwatch.errors import (
    ConfigurationError,
    ConflictError,
    DuplicateJobError,
    InvalidArgumentError,
    InvalidCronError,
    RunnerError,
    StorageError,
    TaskSchedulerError,
    UnknownJobError,
    UnknownTaskError,
    WaitTimeoutError,
)
from tickwatch.execution.context import CurrentJob, current_job
from tickwatch.models import Execution, ExecutionError, Job, TaskInfo, TaskStats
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
    "InvalidArgumentError",
    "InvalidCronError",
    "Job",
    "Runner",
    "RunnerError",
    "ScheduleRepository",
    "ScheduledTask",
    "Scheduler",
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
