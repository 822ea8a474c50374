"""The same work in a database that has grown large."""

import os
import statistics
import time
from contextlib import closing
from functools import partial

import httpx2

from benchmarks import app as ours
from benchmarks import stamps
from benchmarks.arena import arena, medians, timed
from benchmarks.races import JOBS, our_drain
from benchmarks.report import Figure, databases
from benchmarks.seeding import add_history, add_schedules, add_week
from tickwatch import Scheduler
from tickwatch.repository.records import NewJob
from tickwatch.scheduling.ticker import Ticker

WAITING, EXECUTIONS, TASKS, HANDLERS = 1_000_000, 2_000_000, 100_000, 1_000
PAGES = [
    "/health/scheduler",
    "/metrics",
    "/health/scheduler/details",
    "/api/tasks",
    "/api/jobs",
    "/api/jobs?state=failed",
    "/api/jobs?task=capped",
    "/api/tasks/plain/stats",
    "/api/tasks/plain/history",
    "/api/status",
    "/",
    "/tasks",
    "/task?name=plain",
    "/task?name=capped",
    "/timeline",
    "/timeline?window=24h",
    "/timeline?window=7d",
    "/timeline?window=7d&search=plain",
    "/jobs",
]


def growth(postgres):
    for name, server in databases(postgres):
        with arena(server) as place:
            os.environ["BENCH_STAMPS"] = os.devnull
            add_history(EXECUTIONS)
            add_schedules(TASKS, lead=86400)
            add_week(1_000)
            ours.app.repository.intake.add_many(
                NewJob(task="gone", handler="gone", queue="scheduler"), ["{}"] * WAITING
            )
            ours.plain.using(delay=86400, priority=-1).enqueue_many([{"n": 0}] * WAITING)
            yield from _reads(place, name)
            ours.plain.enqueue_many({"n": n} for n in range(WAITING + 4 * JOBS))
            large, small = medians(partial(_part_of_drain, place), partial(our_drain, server))
            yield Figure(f"Drain when grown, against an empty database, {name}", 100 * large / small, "%")


def idle_pass(postgres):
    for name, server in databases(postgres):
        with arena(server) as small, closing(Scheduler(small.url)) as small_app:
            add_schedules(10, lead=86400)
            with arena(server):
                add_schedules(TASKS, lead=86400)
                tickers = [Ticker(app.repository, app.events) for app in (ours.app, small_app)]
                rounds = [[timed(ticker.step) for ticker in tickers] for _ in range(500)]
        many, few = map(statistics.median, zip(*rounds, strict=True))
        yield Figure(f"Idle pass with 100,000 stored tasks, against 10, {name}", 100 * many / few, "%")


def _part_of_drain(place):
    place.stamps.unlink(missing_ok=True)
    with place.serving():
        stamps.wait_for(place.stamps, JOBS)
    return stamps.rate(stamps.read(place.stamps))


def _reads(place, name):
    with place.serving(BENCH_HANDLERS=str(HANDLERS)) as [node]:
        node.wait_ready()
        with httpx2.Client(base_url=node.url, headers={"Authorization": f"Bearer {node.token}"}, timeout=30) as client:

            def milliseconds(path):
                started = time.perf_counter()
                assert client.get(path).status_code == 200, path
                return 1000 * (time.perf_counter() - started)

            def cold(path):
                # Longer than any cache lasts but that of statistics, which only the first round finds cold.
                time.sleep(1.2)
                return milliseconds(path)

            # The first request to each part of the app also imports it.
            for path in ("/health/ready", "/api/openapi.json", "/sign-in"):
                client.get(path)
            for path in PAGES:
                yield Figure(f"`{path}` when grown, slowest of three, {name}", max(cold(path) for _ in range(3)), "ms")
                if path in PAGES[:2]:
                    yield Figure(f"`{path}` when grown, cached, {name}", *medians(partial(milliseconds, path)), "ms")
