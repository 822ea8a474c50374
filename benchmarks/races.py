"""Tickwatch against its peers, in turn, on the same machine and servers."""

import json
import os
import statistics
import time
from functools import partial

from benchmarks import app as ours
from benchmarks import stamps
from benchmarks.arena import arena, medians, timed
from benchmarks.report import Figure
from benchmarks.seeding import add_schedules
from tests.support.servers import Redis

JOBS = 100_000
# Peers that manage a few thousand a second or fewer get fewer jobs, which spares them a large table.
FEW_JOBS = 10_000
SCHEDULES = 10_000
TRICKLE, PAUSE = 200, 0.025


def our_drain(server, task=ours.plain, nodes=1, **env):
    with arena(server) as place:
        task.enqueue_many({"n": n} for n in range(JOBS))
        return place.drain(JOBS, nodes, **env)


def peer_drain(server, peer, jobs, processes, *settings):
    with arena(server) as place:
        place.call_peer(peer, "load", jobs)
        with place.peer_workers(peer, processes, *settings):
            stamps.wait_for(place.stamps, jobs)
        return stamps.rate(stamps.read(place.stamps, jobs))


def best(candidates):
    """Try each labelled measure once, and return the fastest."""
    return max(candidates.items(), key=lambda item: item[1]())


def our_best(server, task):
    return best({f"{nodes} process{'es' * (nodes > 1)}": partial(our_drain, server, task, nodes) for nodes in (1, 2)})


def drain(postgres):
    settings, peer = best(
        {
            f"batches of {batch:,}, {processes} processes": partial(
                peer_drain, postgres, "pgqueuer", JOBS, processes, batch
            )
            for processes, batch in ((2, 200), (2, 500), (2, 1000), (3, 500))
        }
    )
    (plain_nodes, plain), (async_nodes, awaited) = our_best(postgres, ours.plain), our_best(postgres, ours.awaited)
    defaults = partial(peer_drain, postgres, "pgqueuer", FEW_JOBS, 1)
    theirs, plain, awaited, their_defaults, one = medians(peer, plain, awaited, defaults, partial(our_drain, postgres))
    yield Figure(f"Drain, PostgreSQL, `def`, {plain_nodes}", plain, "jobs/s", f"PGQueuer, {settings}", theirs)
    yield Figure(f"Drain, PostgreSQL, `async def`, {async_nodes}", awaited, "jobs/s", f"PGQueuer, {settings}", theirs)
    yield Figure("Drain, PostgreSQL, one process on defaults", one, "jobs/s", "PGQueuer", their_defaults)

    with Redis() as redis:
        os.environ["BENCH_BROKER"] = redis.url
        celery, procrastinate, plain = medians(
            partial(peer_drain, None, "celery", FEW_JOBS, 2),
            partial(peer_drain, postgres, "procrastinate", FEW_JOBS // 2, 2),
            partial(our_drain, postgres),
        )
    yield Figure("Drain, PostgreSQL, one process", plain, "jobs/s", "Celery on Redis, 2 processes", celery)
    yield Figure("Drain, PostgreSQL, one process", plain, "jobs/s", "Procrastinate, 2 processes", procrastinate)


def drain_sqlite(_):
    settings, peer = best(
        {
            f"{workers} {kind}": partial(peer_drain, None, "huey", FEW_JOBS, 1, workers, kind)
            for workers, kind in ((1, "thread"), (2, "thread"), (2, "process"))
        }
    )
    nodes, plain = our_best(None, ours.plain)
    theirs, plain = medians(peer, plain)
    yield Figure(f"Drain, SQLite, {nodes}", plain, "jobs/s", f"Huey with fsync, {settings}", theirs)


def enqueue(postgres):
    def our_rate(count, load):
        with arena(postgres):
            ours.app.tasks.sync()
            return count / timed(lambda: load(range(count)))

    def their_rate(count, batch):
        with arena(postgres) as place:
            return count / float(place.call_peer("pgqueuer", "load", count, batch))

    batch, peer = best({batch: partial(their_rate, JOBS, batch) for batch in (1_000, 10_000, JOBS)})
    bulk, their_bulk, single, their_single = medians(
        partial(our_rate, JOBS, lambda numbers: ours.plain.enqueue_many({"n": n} for n in numbers)),
        peer,
        partial(our_rate, 3_000, lambda numbers: list(map(ours.plain.enqueue, numbers))),
        partial(their_rate, 3_000, 1),
    )
    yield Figure("Bulk enqueue, PostgreSQL", bulk, "jobs/s", f"PGQueuer, batches of {batch:,}", their_bulk)
    yield Figure("Single enqueue, PostgreSQL", single, "jobs/s", "PGQueuer", their_single)


def _median_delay(place, sent):
    stamps.wait_for(place.stamps, TRICKLE)
    started = stamps.read(place.stamps, TRICKLE)
    return 1000 * statistics.median(started[n] - at for n, at in enumerate(sent))


def our_latency(server):
    with arena(server) as place, place.serving() as [node]:
        node.wait_ready()
        time.sleep(1)
        sent = []
        for n in range(TRICKLE):
            time.sleep(PAUSE)
            sent.append(time.time())
            ours.plain.enqueue(n)
        return _median_delay(place, sent)


def latency(postgres):
    def theirs():
        with arena(postgres) as place:
            place.call_peer("pgqueuer", "load", 0)
            with place.peer_workers("pgqueuer", 1):
                time.sleep(2)
                return _median_delay(place, json.loads(place.call_peer("pgqueuer", "trickle", TRICKLE, PAUSE)))

    own, peer = medians(partial(our_latency, postgres), theirs)
    yield Figure("Enqueue to start, idle worker, PostgreSQL, median", own, "ms", "PGQueuer", peer)


def schedules(postgres):
    def last_start(place, due):
        stamps.wait_for(place.stamps, SCHEDULES)
        return max(stamps.read(place.stamps, SCHEDULES).values()) - due

    def own():
        with arena(postgres) as place:
            due = add_schedules(SCHEDULES, lead=6)
            with place.serving():
                return last_start(place, due)

    def theirs():
        with arena(postgres) as place:
            due = float(place.call_peer("apscheduler", "load", SCHEDULES, 3))
            with place.peer_workers("apscheduler", 1):
                return last_start(place, due)

    seconds, peer = medians(own, theirs)
    yield Figure("10,000 schedules due at once, PostgreSQL, until the last starts", seconds, "s", "APScheduler 3", peer)
