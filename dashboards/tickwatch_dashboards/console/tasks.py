"""The list of tasks, one task, and what can be done to it."""

from datetime import datetime

from starlette.responses import Response

from tickwatch.cron import find_zone
from tickwatch.errors import InvalidArgumentError, InvalidCronError
from tickwatch.models import Job
from tickwatch_dashboards.console.charts import describe_run, duration_chart
from tickwatch_dashboards.console.listing import list_tasks, status_of
from tickwatch_dashboards.console.task_history import read_history
from tickwatch_dashboards.console.visit import Visit

PAGE = 40
STRIP = 20
CHARTED = 150


def tasks_page(visit: Visit) -> Response:
    listing = list_tasks(visit, PAGE)
    recent = {name: visit.app.queries.history.executions(name, STRIP) for name in listing.totals}
    return visit.page("tasks", listing=listing, recent=recent, strip=STRIP, describe_run=describe_run)


def task_page(visit: Visit) -> Response:
    app, task = visit.app, visit.app.tasks.get(_task_id(visit))
    totals = app.queries.history.totals([task.name])[task.name]
    runs, history = app.tasks.history(task.name, CHARTED), read_history(visit, task.name)
    # Oldest first, so that each job is left with its last attempt.
    durations = {run.job_id: run.duration for run in reversed(runs)}
    for job in history.entries:
        if isinstance(job, Job) and job.finished and job.id not in durations:
            durations.update((run.job_id, run.duration) for run in app.queries.history.attempts(job.id))
    stats = app.tasks.stats(task.name)
    # Cached statistics can be minutes old, and would then count fewer runs than this page lists.
    if stats.total_executions < len(runs):
        stats = app.tasks.stats(task.name, fresh=True)
    explanation = problem = None
    try:
        explanation = app.tasks.explain(task.name, _asked_time(visit))
    except (InvalidArgumentError, InvalidCronError) as error:
        problem = error
    return visit.page(
        "task",
        task=task,
        status=status_of(task, totals, bool(app.jobs.list("running", task.name, limit=1))),
        totals=totals,
        stats=stats,
        chart=duration_chart(runs) if runs else None,
        history=history,
        durations=durations,
        at=visit.text("at"),
        explanation=explanation,
        problem=problem,
    )


def run_now(visit: Visit) -> Response:
    job = visit.app.tasks.run_now(_task_id(visit), force=visit.text("force") is not None)
    return visit.redirect(f"/jobs/{job.id}", done="queued")


def enable(visit: Visit) -> Response:
    return visit.redirect("/task", name=visit.app.tasks.enable(_task_id(visit)).name, done="enabled")


def disable(visit: Visit) -> Response:
    return visit.redirect("/task", name=visit.app.tasks.disable(_task_id(visit)).name, done="disabled")


def _task_id(visit: Visit) -> int:
    """Return the id of the task that the address names. A name of digits is never taken for an id."""
    # The name is in the query and not the path, where proxies and browsers would rewrite slashes and dots.
    if (name := visit.text("name")) is None:
        raise InvalidArgumentError("The address names no task. Choose one from the list of tasks.", "name")
    return visit.app.tasks.named(name, fresh=True).id


def _asked_time(visit: Visit) -> datetime | None:
    if (text := visit.text("at")) is None:
        return None
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise InvalidArgumentError(f"{text!r} is not a time. Write it like 2030-01-31T08:00.", "at") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=find_zone(visit.text("zone") or "UTC"))
