"""The list of tasks, one task, and what can be done to it."""

from datetime import UTC

from starlette.responses import Response

from tickwatch.errors import InvalidArgumentError, InvalidCronError
from tickwatch.models import Job, Skip
from tickwatch_dashboards.console.charts import describe_run, duration_chart
from tickwatch_dashboards.console.listing import list_tasks, status_of
from tickwatch_dashboards.console.run_now import codec_to_ask_for
from tickwatch_dashboards.console.task_history import read_history
from tickwatch_dashboards.console.visit import Visit

PAGE = 40
STRIP = 20
CHARTED = 150
# The jobs that make up for a longer skip are counted only on the page that offers to backfill it.
MOST_COUNTED = 5_000


def tasks_page(visit: Visit) -> Response:
    listing = list_tasks(visit, PAGE)
    recent = {name: visit.app.queries.history.executions(name, STRIP) for name in listing.totals}
    return visit.page("tasks", listing=listing, recent=recent, strip=STRIP, describe_run=describe_run)


def task_page(visit: Visit) -> Response:
    app, task = visit.app, visit.app.tasks.get(visit.task_id())
    totals = app.queries.history.totals([task.name])[task.name]
    runs, history = app.tasks.history(task.name, CHARTED), read_history(visit, task.name)
    # Oldest first, so that each job is left with its last attempt.
    durations = {run.job_id: run.duration for run in reversed(runs)}
    for job in history.entries:
        if isinstance(job, Job) and job.finished and job.id not in durations:
            durations.update((run.job_id, run.duration) for run in app.queries.history.attempts(job.id))
    skips = [each for each in history.entries if isinstance(each, Skip) and each.count <= MOST_COUNTED]
    backfilled = {skip: app.queries.history.count_backfilled(skip) for skip in skips}
    stats = app.tasks.stats(task.name)
    # Cached statistics can be minutes old, and would then count fewer runs than this page lists.
    if stats.total_executions < len(runs):
        stats = app.tasks.stats(task.name, fresh=True)
    at = explanation = problem = None
    try:
        # The script turns times in UTC into the browser's zone, like all the others on the page.
        explanation = app.tasks.explain(task.name, at := visit.moment("at"), zone=UTC)
    except (InvalidArgumentError, InvalidCronError) as error:
        problem = error
    running = task.name in app.queries.running([task.name])
    return visit.page(
        "task",
        task=task,
        status=status_of(task, totals, running),
        needs_arguments=codec_to_ask_for(visit, task) is not None,
        totals=totals,
        stats=stats,
        chart=duration_chart(runs) if runs else None,
        history=history,
        durations=durations,
        backfilled=backfilled,
        at=at,
        explanation=explanation,
        problem=problem,
    )


def enable(visit: Visit) -> Response:
    return visit.redirect("/task", name=visit.app.tasks.enable(visit.task_id()).name, done="enabled")


def disable(visit: Visit) -> Response:
    return visit.redirect("/task", name=visit.app.tasks.disable(visit.task_id()).name, done="disabled")
