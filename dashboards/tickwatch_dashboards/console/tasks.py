"""The list of tasks, one task, and what can be done to it."""

from datetime import datetime

from starlette.responses import Response

from tickwatch.cron import find_zone
from tickwatch.errors import InvalidArgumentError, InvalidCronError
from tickwatch.models import Job, Totals
from tickwatch.tasks.stats import compute_stats
from tickwatch_dashboards.console.charts import describe_run, duration_chart
from tickwatch_dashboards.console.ledger import read_ledger
from tickwatch_dashboards.console.listing import list_tasks, status_of
from tickwatch_dashboards.console.visit import Visit

PAGE = 40
STRIP = 20
CHARTED = 150


def tasks_page(visit: Visit) -> Response:
    listing = list_tasks(visit, PAGE)
    recent = {name: visit.app.repository.history.executions(name, STRIP) for name in listing.totals}
    return visit.page("tasks", listing=listing, recent=recent, strip=STRIP, describe_run=describe_run)


def task_page(visit: Visit) -> Response:
    app, task = visit.app, visit.app.tasks.get(_name(visit))
    totals = app.repository.history.totals([task.name]).get(task.name) or Totals(task=task.name)
    runs, ledger = app.tasks.history(task.name, CHARTED), read_ledger(visit, task.name)
    # Oldest first, so that each job is left with its last attempt.
    durations = {run.job_id: run.duration for run in reversed(runs)}
    for job in ledger.entries:
        if isinstance(job, Job) and job.finished and job.id not in durations:
            durations.update((run.job_id, run.duration) for run in app.repository.history.attempts(job.id))
    stats = app.tasks.stats(task.name)
    # Cached figures lag by minutes, which shows when they are of a task's first few runs.
    if stats.total_executions < len(runs):
        stats = compute_stats(app.repository, [task.name])[0]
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
        ledger=ledger,
        durations=durations,
        at=visit.text("at"),
        explanation=explanation,
        problem=problem,
    )


def run_now(visit: Visit) -> Response:
    job = visit.app.tasks.run_now(_name(visit), force=visit.text("force") is not None)
    return visit.redirect(f"/jobs/{job.id}", done="queued")


def enable(visit: Visit) -> Response:
    return visit.redirect("/task", name=visit.app.tasks.enable(_name(visit)).name, done="enabled")


def disable(visit: Visit) -> Response:
    return visit.redirect("/task", name=visit.app.tasks.disable(_name(visit)).name, done="disabled")


def _name(visit: Visit) -> str:
    # In the query and not the path, where proxies and browsers would rewrite slashes and dots.
    if (name := visit.text("name")) is None:
        raise InvalidArgumentError("The address names no task. Choose one from the list of tasks.", "name")
    return name


def _asked_time(visit: Visit) -> datetime | None:
    if (text := visit.text("at")) is None:
        return None
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise InvalidArgumentError(f"{text!r} is not a time. Write it like 2030-01-31T08:00.", "at") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=find_zone(visit.text("zone") or "UTC"))
