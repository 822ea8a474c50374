"""The first page: how the app is doing, and the maintenance switch."""

from starlette.responses import Response

from tickwatch.clock import to_instant
from tickwatch_dashboards.console.charts import WINDOWS, Axis, activity_charts
from tickwatch_dashboards.console.queues import read_depths
from tickwatch_dashboards.console.visit import Visit
from tickwatch_health import SchedulerHealthCheck

# Activity is kept by the minute, so a week would be too many rows for one page.
CHART_WINDOWS = ("1h", "6h", "24h")
SLOTS = 60
LISTED = 6


def overview_page(visit: Visit) -> Response:
    from tickwatch_health.alerts import Alerts

    app, window = visit.app, visit.choice("window", CHART_WINDOWS) or "1h"
    app.tasks.sync_once()
    axis = Axis.around(to_instant(visit.now), WINDOWS[window], SLOTS)
    minutes = app.queries.history.activity(axis.start)
    paused = app.queries.jobs.paused_queues()
    runs = sum(minute.executions for minute in minutes)
    return visit.page(
        "overview",
        health=SchedulerHealthCheck(app).check(),
        alerts=Alerts(app).firing(),
        window=window,
        windows=CHART_WINDOWS,
        charts=activity_charts(axis, minutes),
        runs=runs,
        failures=sum(minute.failures for minute in minutes),
        lag=sum(minute.average_lag * minute.executions for minute in minutes) / runs if runs else None,
        paused=paused,
        depths=read_depths(app, paused),
        upcoming=[(task, task.due_at) for task in app.queries.tasks.soonest(LISTED)],
        failed=app.jobs.list("failed", limit=LISTED),
    )


def start_maintenance(visit: Visit) -> Response:
    visit.app.maintenance(True)
    return visit.redirect("/")


def end_maintenance(visit: Visit) -> Response:
    visit.app.maintenance(False)
    return visit.redirect("/", done="resumed")
