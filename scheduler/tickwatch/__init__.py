"""Tickwatch: cron tasks and one-off jobs from a SQL database, with an account of every run."""

from tickwatch.context import CurrentJob, current_job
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
from tickwatch.models import Execution, ExecutionError, Job, TaskInfo, TaskStats
from tickwatch.options import TaskOptions
from tickwatch.repository import ScheduleRepository
from tickwatch.runners import Runner
from tickwatch.scheduled_task import ScheduledTask
from tickwatch.scheduler import Scheduler
from tickwatch.task import Task
from tickwatch.task_manager import TaskManager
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
