"""The first page: how the app is doing, and the maintenance switch."""

from collections.abc import Sequence

from starlette.responses import Response

from tickwatch.clock import SECOND, to_instant
from tickwatch_dashboards.console.charts import WINDOWS, Axis, activity_charts
from tickwatch_dashboards.console.queues import read_depths
from tickwatch_dashboards.console.visit import Visit
from tickwatch_dashboards.console.wording import label, tone
from tickwatch_health import SchedulerHealthCheck
from tickwatch_health.wording import counted

# Activity is kept by the minute, so a week would be too many rows for one page.
CHART_WINDOWS = ("1h", "6h", "24h")
SLOTS = 60
LISTED = 6
MOST_FAILURES = 100
# A task whose latest run failed longer ago than this no longer takes the headline.
FAILING_FOR = 86400 * SECOND


def overview_page(visit: Visit) -> Response:
    from tickwatch_health.alerts import Alerts

    app, (window, axis) = visit.app, _chart_axis(visit)
    app.tasks.sync_once()
    minutes = app.queries.history.activity(axis.start)
    paused = app.queries.jobs.paused_queues()
    runs = sum(minute.executions for minute in minutes)
    health, alerts = SchedulerHealthCheck(app).check(), Alerts(app).firing()
    failing = app.queries.failing(to_instant(visit.now) - FAILING_FOR, LISTED + 1)
    return visit.page(
        "overview",
        health=health,
        alerts=alerts,
        headline=_headline(health["status"], [alert.severity for alert in alerts], len(failing)),
        failing=[run for task in failing[:LISTED] for run in app.queries.history.executions(task, 1)],
        more_failing=len(failing) > LISTED,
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


def _headline(health: str, severities: Sequence[str], failing: int) -> tuple[str, str]:
    """Return the status and the words of the worst that is known. Health alone grades the scheduler, not its jobs."""
    if "critical" in severities and tone(health) != "bad":
        return "critical", f"{counted(severities.count('critical'), 'critical alert')} firing"
    if tone(health) == "good" and failing:
        return "warning", f"{f'Over {LISTED} tasks' if failing > LISTED else counted(failing, 'task')} failing"
    if tone(health) == "good" and severities:
        return "warning", f"{counted(len(severities), 'alert')} firing"
    return health, label(health)


def failures_page(visit: Visit) -> Response:
    window, axis = _chart_axis(visit)
    runs = visit.app.queries.history.failed_executions(axis.start, MOST_FAILURES + 1)
    more = len(runs) > MOST_FAILURES
    return visit.page("failures", window=window, windows=CHART_WINDOWS, runs=runs[:MOST_FAILURES], more=more)


def _chart_axis(visit: Visit) -> tuple[str, Axis]:
    window = visit.choice("window", CHART_WINDOWS) or "1h"
    return window, Axis.around(to_instant(visit.now), WINDOWS[window], SLOTS)


def start_maintenance(visit: Visit) -> Response:
    visit.app.maintenance(True)
    return visit.redirect("/")


def end_maintenance(visit: Visit) -> Response:
    visit.app.maintenance(False)
    return visit.redirect("/", done="resumed")
