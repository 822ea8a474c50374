"""What limits, single attempts and MariaDB cost, each against the plain drain on PostgreSQL, and concurrent callers."""

import asyncio
from functools import partial

from benchmarks import app as ours
from benchmarks.arena import arena, medians, timed
from benchmarks.races import our_drain
from benchmarks.report import Figure
from tests.support.servers import MariaDB

CALLERS, CALLS = 100, 100


def _drain(server, task, jobs):
    with arena(server) as place:
        task.enqueue_many({"n": n} for n in range(jobs))
        return place.drain(jobs)


def limits(postgres):
    cases = {
        "`max_concurrency=8`": partial(_drain, postgres, ours.capped, 50_000),
        "`max_concurrency=8`, `async def`": partial(_drain, postgres, ours.async_capped, 30_000),
        "A rate limit that never binds": partial(_drain, postgres, ours.rated, 50_000),
        "`max_attempts=1`": partial(_drain, postgres, ours.only_once, 30_000),
    }
    plain, *rates = medians(partial(our_drain, postgres), *cases.values())
    for label, rate in zip(cases, rates, strict=True):
        yield Figure(f"{label}, PostgreSQL", rate, "jobs/s", "The plain drain", plain)


def drain_mariadb(postgres):
    with MariaDB() as mariadb:
        rate, plain = medians(partial(_drain, mariadb, ours.plain, 50_000), partial(our_drain, postgres))
    yield Figure("Drain, MariaDB", rate, "jobs/s", "PostgreSQL", plain)


def concurrent_enqueue(postgres):
    def rate(enqueue):
        async def caller():
            for n in range(CALLS):
                await enqueue(n)

        async def callers():
            await asyncio.gather(*(caller() for _ in range(CALLERS)))

        with arena(postgres):
            ours.app.tasks.sync()
            return CALLERS * CALLS / timed(lambda: asyncio.run(callers()))

    in_threads = partial(asyncio.to_thread, ours.plain.enqueue)
    shared, apart = medians(partial(rate, ours.plain.aenqueue), partial(rate, in_threads))
    yield Figure(f"{CALLERS} concurrent `aenqueue` calls, PostgreSQL", shared, "jobs/s", "`enqueue` in threads", apart)
