"""The class form of a task."""

from collections.abc import Callable
from typing import Any, ClassVar

from tickwatch.models import ExecutionError
from tickwatch.tasks.options import TaskOptions


class ScheduledTask:
    """Subclass it, define `handle`, and pass the class to `Scheduler.register`.

    The attributes are read from the class; those left at None take the app's defaults. Each job gets a new instance.
    """

    name: ClassVar[str | None] = None
    cron_expression: ClassVar[str | None] = None
    priority: ClassVar[int | None] = None
    group: ClassVar[str | None] = None
    run_in_maintenance_mode: ClassVar[bool | None] = None
    without_overlapping: ClassVar[bool | None] = None
    options: ClassVar[TaskOptions] = {}

    # A `def` or an `async def` method, whose parameters are the job's arguments.
    handle: ClassVar[Callable[..., Any]]

    def __init__(self) -> None:
        self.initialize()

    def initialize(self) -> None:
        """Prepare the instance before `handle` or `failed` is called."""

    def failed(self, error: ExecutionError) -> Any:
        """Called once, after the last attempt at a job has failed."""
