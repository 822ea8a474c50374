"""Work on many tasks at once: storing them, deploying over them, and catching up on their ticks."""

import time

from benchmarks import app as ours
from benchmarks.arena import RUNS, arena, timed
from benchmarks.report import Figure, Median, databases
from tests.support.waiting import wait_until
from tickwatch.clock import SECOND, system_clock

STORED = 100_000
LATE_TASKS, LATE_TICKS = 300, 100


def _customers(count, **options):
    return ({"name": f"customer-{n}", "handler": "plain", "args": {"n": n}, **options} for n in range(count))


def stored_tasks(postgres):
    def rate(server):
        with arena(server):
            ours.app.tasks.sync()
            tasks = (each | {"cron": f"{n % 60} {n % 24} * * *"} for n, each in enumerate(_customers(STORED)))
            return STORED / timed(lambda: ours.app.tasks.add_many(tasks))

    for name, server in databases(postgres):
        yield Figure(f"Adding 100,000 stored tasks, {name}", Median([rate(server) for _ in range(RUNS)]), "/s")


def _successes():
    return sum(each.successes for each in ours.app.repository.history.totals().values())


def catch_up(postgres):
    jobs = LATE_TASKS * LATE_TICKS

    def rate(server):
        with arena(server) as place:
            # Hourly tasks that were stored long ago. Their next tick is half an hour away, so none falls in the run.
            ours.app.configure(clock=lambda: system_clock() - LATE_TICKS * 3600 * SECOND)
            cron = f"{(time.gmtime().tm_min + 30) % 60} * * * *"
            ours.app.tasks.add_many(_customers(LATE_TASKS, cron=cron, misfire="all"))
            ours.app.configure(clock=None)
            with place.serving():
                wait_until(lambda: time.sleep(0.2) or _successes() >= jobs, 600)
            runs = ours.app.repository.history.executions(None, jobs)
            return jobs / (runs[0].finished_at - min(run.started_at for run in runs)).total_seconds()

    for name, server in databases(postgres):
        label = f'Catching up with `misfire="all"`, 300 tasks, {name}'
        yield Figure(label, Median([rate(server) for _ in range(RUNS)]), "/s")
