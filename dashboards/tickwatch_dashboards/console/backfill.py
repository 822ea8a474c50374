"""Make up for a task's skipped ticks, once the operator has seen how many there are."""

from datetime import datetime

from starlette.responses import Response

from tickwatch.errors import InvalidArgumentError
from tickwatch_dashboards.console.visit import Visit


def confirm(visit: Visit) -> Response:
    task, (start, end) = visit.app.tasks.get(visit.task_id()), _range(visit)
    ticks = visit.app.tasks.ticks_to_backfill(task.id, start, end, force=True)
    return visit.page("backfill", task=task, ticks=ticks)


def backfill(visit: Visit) -> Response:
    task = visit.app.tasks.get(visit.task_id())
    visit.app.tasks.backfill(task.id, *_range(visit), force=visit.text("force") is not None)
    return visit.redirect("/task", name=task.name, done="backfilled")


def _range(visit: Visit) -> tuple[datetime, datetime]:
    start, end = visit.moment("start"), visit.moment("end")
    if start is None or end is None:
        raise InvalidArgumentError("The address has no range of ticks. Choose Backfill on the task's page.", "start")
    return start, end
