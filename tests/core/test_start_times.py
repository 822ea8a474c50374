"""A `start_at` that is computed from the present, under restarts."""

from datetime import timedelta

import pytest

from tickwatch import Scheduler
from tickwatch.testing import run_jobs

DAY = timedelta(days=1)


@pytest.fixture(params=["in code", "stored"])
def restart(request, sqlite_url, clock):
    apps = []

    def restart(**options):
        apps.append(app := Scheduler(sqlite_url))
        app.configure(clock=clock)
        if request.param == "stored":
            app.tasks.add("report", app.task(name="work")(lambda: None), **options)
        else:
            app.task(name="report", **options)(lambda: None)
        app.tasks.sync()
        return app

    yield restart
    for app in apps:
        app.close()


@pytest.mark.parametrize(
    ("options", "days"),
    [
        (lambda now: {"every": 3 * DAY, "start_at": now}, [3, 6, 9, 12]),
        (lambda now: {"every": 3 * DAY, "start_at": now + 2 * DAY}, [2, 5, 8, 11]),
        (lambda now: {"every": 3 * DAY, "start_at": now, "end_at": now + 30 * DAY}, [3, 6, 9, 12]),
        (lambda now: {"every": 3 * DAY, "start_at": now.replace(second=0)}, [3, 6, 9, 12]),
        (lambda now: {"cron": "0 0 */3 * *", "start_at": now + 2 * DAY}, [3, 6, 9, 12]),
        (lambda now: {"cron": "0 0 */3 * *", "end_at": now + 30 * DAY}, [3, 6, 9, 12]),
    ],
)
def test_daily_restarts_do_not_put_off_a_schedule_that_starts_from_now(restart, clock, options, days):
    began, ticks = clock.now, []
    for _ in range(13):
        app = restart(**options(clock.now))
        ticks += [job.tick for job in run_jobs(app)]
        clock.advance(DAY + timedelta(seconds=7))
    assert ([(tick - began).days for tick in ticks], app.tasks.skips("report")) == (days, [])


def test_a_deliberate_change_of_start_at_takes_effect(restart, clock):
    for lead in (timedelta(hours=1), timedelta(hours=1, seconds=10), timedelta(hours=30), -DAY):
        start = clock.now + lead
        task = restart(every=3 * DAY, start_at=start).tasks.get("report")
        assert (task.options.start_at, task.next_run) == (start, start if start > clock.now else start + 3 * DAY)
        clock.advance(2)
