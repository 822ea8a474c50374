"""The health check as its user sees it."""

from contextlib import suppress
from copy import deepcopy
from datetime import datetime

from tickwatch import Scheduler
from tickwatch.errors import ConfigurationError, StorageError
from tickwatch.models import TaskInfo, Totals
from tickwatch.runtime.checks import check_limit, check_name
from tickwatch_health.grading import BUILT_IN
from tickwatch_health.monitor import Check, Monitor
from tickwatch_health.reports import STATUSES, DetailedReport, HealthReport, HealthStatus, TaskReport
from tickwatch_health.thresholds import Thresholds


class SchedulerHealthCheck:
    """Grades an app's whole fleet. All instances for one app share their thresholds, added checks and recent grade."""

    def __init__(self, app: Scheduler, thresholds: Thresholds | None = None) -> None:
        self._app = app
        self._monitor = app.observers.get(Monitor)
        if thresholds is not None:
            if not isinstance(thresholds, Thresholds):
                raise ConfigurationError(f"thresholds must be a Thresholds, not a {type(thresholds).__name__}.")
            self._monitor.configure(thresholds)

    @property
    def thresholds(self) -> Thresholds:
        return self._monitor.thresholds

    def check(self, *, fresh: bool = False) -> HealthReport:
        """Return the grade and its reasons, up to a second old unless `fresh`. A hung database does not hang this."""
        return deepcopy(self._monitor.assess(fresh).result().report)

    def add_check(self, name: str, fn: Check, status: HealthStatus = "warning") -> None:
        """Add a `def` or `async def` check, or replace one that was added under this name.

        It fails, with the grade `status`, by returning False or a reason, by raising, or by taking too long.
        """
        if check_name(name) in BUILT_IN:
            raise ConfigurationError(f"{name!r} is a built-in check. Choose another name.")
        if not callable(fn):
            raise ConfigurationError(f"The check {name!r} must be a function that takes no arguments.")
        if status not in STATUSES[1:]:
            raise ConfigurationError(f"status must be one of {', '.join(STATUSES[1:])}. Got {status!r}.")
        self._monitor.add(name, fn, status)

    def detailed_report(self, limit: int = 1_000, after: str | None = None) -> DetailedReport:
        """Return the grade, a summary of all tasks, and a row for each of `limit` tasks by name."""
        check_limit(limit)
        # Fresh, so that the reads below are made only of a database that has just answered.
        assessment = self._monitor.assess(fresh=True).result()
        report: DetailedReport = {"overall": deepcopy(assessment.report), "tasks": [], "summary": None, "next": None}
        if assessment.facts is not None:
            with suppress(StorageError):
                self._add_tasks(report, limit, after)
        return report

    def _add_tasks(self, report: DetailedReport, limit: int, after: str | None) -> None:
        queries, page = self._app.queries, self._app.tasks.page(limit, after)
        totals, counts = queries.history.totals([task.name for task in page]), queries.tasks.counts()
        report["summary"] = {
            "total": counts.total,
            "enabled": counts.enabled,
            "disabled": counts.total - counts.enabled,
            "with_errors": counts.with_errors + queries.tasks.count_failing(),
        }
        report["tasks"] = [_row(task, totals[task.name]) for task in page]
        report["next"] = page.next


def _row(task: TaskInfo, totals: Totals) -> TaskReport:
    return {
        "id": task.id,
        "name": task.name,
        "enabled": task.enabled,
        "cron": task.cron,
        "every": task.options.every,
        "next_run": _iso(task.next_run),
        "last_execution": _iso(totals.last_execution),
        "last_status": totals.last_status,
        "success_rate": totals.success_rate,
        "total_executions": totals.executions,
        "error": task.error,
    }


def _iso(moment: datetime | None) -> str | None:
    return None if moment is None else moment.isoformat()
