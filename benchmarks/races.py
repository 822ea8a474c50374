"""Tickwatch against its peers, in turn, on the same machine and servers."""

import json
import statistics
import time
from functools import partial

from benchmarks import app as ours
from benchmarks import stamps
from benchmarks.arena import arena, medians, timed
from benchmarks.report import Figure
from benchmarks.rivals import best, in_processes, peer_rate, tuned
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


def our_best(server, task):
    return best({in_processes(nodes): partial(our_drain, server, task, nodes) for nodes in (1, 2)})


def drain(postgres):
    label, peer = tuned(postgres, "pgqueuer", "load", JOBS)
    (plain_nodes, plain), (async_nodes, awaited) = our_best(postgres, ours.plain), our_best(postgres, ours.awaited)
    defaults = partial(peer_rate, postgres, "pgqueuer", "load", FEW_JOBS, 1)
    theirs, plain, awaited, their_defaults, one = medians(peer, plain, awaited, defaults, partial(our_drain, postgres))
    yield Figure(f"Drain, PostgreSQL, `def`, {plain_nodes}", plain, "jobs/s", label, theirs)
    yield Figure(f"Drain, PostgreSQL, `async def`, {async_nodes}", awaited, "jobs/s", label, theirs)
    yield Figure("Drain, PostgreSQL, one process on defaults", one, "jobs/s", "PGQueuer", their_defaults)


def drain_others(postgres):
    """The slower peers get fewer jobs, so that each run takes a few seconds."""
    with Redis() as redis:
        entries = [(redis, "taskiq", 30_000), (redis, "dramatiq", 30_000), (redis, "celery", FEW_JOBS)]
        entries += [(postgres, "awa", 30_000), (postgres, "procrastinate", 3_000)]
        peers = dict(tuned(server, peer, "load", count) for server, peer, count in entries)
        plain, *theirs = medians(partial(our_drain, postgres), *peers.values())
    for label, rate in zip(peers, theirs, strict=True):
        yield Figure("Drain, PostgreSQL, one process", plain, "jobs/s", label, rate)


def drain_sqlite(_):
    label, peer = tuned(None, "huey", "load", FEW_JOBS)
    nodes, plain = our_best(None, ours.plain)
    theirs, plain = medians(peer, plain)
    yield Figure(f"Drain, SQLite, {nodes}", plain, "jobs/s", label, theirs)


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
            place.analyse()
            with place.serving():
                return last_start(place, due)

    def theirs():
        with arena(postgres) as place:
            due = float(place.call_peer("apscheduler", "load", SCHEDULES, 3))
            place.analyse()
            with place.peer_workers("apscheduler", 1):
                return last_start(place, due)

    seconds, peer = medians(own, theirs)
    yield Figure("10,000 schedules due at once, PostgreSQL, until the last starts", seconds, "s", "APScheduler 3", peer)
