"""The page of tasks that a search asks for, and the status that a task is shown with."""

from msgspec import Struct

from tickwatch.models import TaskInfo, Totals
from tickwatch.monitoring.queries import RunningJob
from tickwatch_dashboards.console.visit import Visit

# With more groups than this, the filter is a text field and not a menu.
_MOST_GROUPS = 200


class Listing(Struct, frozen=True):
    tasks: list[TaskInfo]
    # Only of the tasks that have run.
    totals: dict[str, Totals]
    running: dict[str, RunningJob]
    search: str | None
    group: str | None
    groups: list[str] | None
    after: str | None
    next: str | None

    def status(self, task: TaskInfo) -> str:
        return status_of(task, self.totals.get(task.name), task.name in self.running)


def list_tasks(visit: Visit, size: int) -> Listing:
    app, search, group, after = visit.app, visit.text("search"), visit.text("group"), visit.text("after")
    tasks = app.tasks.page(size, after, search=search, group=group, with_retired=search is not None)
    totals = app.queries.history.totals([task.name for task in tasks])
    groups = sorted({*app.queries.tasks.groups(), *([group] if group else [])})
    return Listing(
        tasks=tasks,
        totals={name: own for name, own in totals.items() if own.executions},
        running=app.queries.running([task.name for task in tasks]),
        search=search,
        group=group,
        groups=groups if len(groups) <= _MOST_GROUPS else None,
        after=after,
        next=tasks.next,
    )


def status_of(task: TaskInfo, totals: Totals | None, running: bool) -> str:
    if task.retired:
        return "retired"
    if task.error:
        return "broken"
    if running:
        return "running"
    if not task.enabled:
        return "disabled"
    return totals.last_status if totals and totals.last_status else "new"
