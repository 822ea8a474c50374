"""Races of chains, workflows, fan-outs and keys. Tickwatch is one `serve` process on PostgreSQL."""

import time
from functools import partial

from benchmarks import workflow_app as ours
from benchmarks.arena import arena, medians
from benchmarks.report import Figure
from benchmarks.rivals import WARM_UP, tuned
from benchmarks.shapes import KEYS, STEPS, fanned_in, in_chains
from tests.support.servers import Redis

COUNT = 10_000
APP = {"BENCH_APP": ours.__name__}


def our_chains(server, task, count=COUNT):
    with arena(server) as place:
        task.enqueue_many({"n": n} for n in range(0, count, STEPS))
        return place.drain(count, check=in_chains, **APP)


def our_fan_out(server, count=COUNT):
    with arena(server) as place, place.serving(**APP) as [node]:
        node.wait_ready()
        time.sleep(WARM_UP)
        ours.parent.enqueue(count + 2)
        return place.rate(count + 2, fanned_in)


def our_keyed(server, count=COUNT):
    with arena(server) as place:
        ours.one_per_key.enqueue_many({"n": n, "key": n % KEYS} for n in range(count))
        return place.drain(count, **APP)


def _race(own, peers):
    """Run all in turn. Each of ours is set against the first peer, and the first of ours against the others too."""
    peers = dict(peers)
    rates = dict(zip([*own, *peers], medians(*own.values(), *peers.values()), strict=True))
    (first, *_), (fastest, *others) = own, peers
    for name, peer in [(name, fastest) for name in own] + [(first, peer) for peer in others]:
        yield Figure(name, rates[name], "jobs/s", peer, rates[peer])


def chains(postgres):
    own = {
        "1,000 chains of 10, each handler enqueueing the next": partial(our_chains, postgres, ours.enqueueing_chain),
        "The same chains, `async def`": partial(our_chains, postgres, ours.async_enqueueing_chain),
        "1,000 workflows of 10 `call`s": partial(our_chains, postgres, ours.calling_chain),
    }
    with Redis() as redis:
        yield from _race(own, [tuned(redis, peer, "load_chains", COUNT) for peer in ("dramatiq", "celery")])


def steps(postgres):
    own = {
        "1,000 workflows of 10 steps, `def`": partial(our_chains, postgres, ours.stepping_chain),
        "1,000 workflows of 10 steps, `async def`": partial(our_chains, postgres, ours.async_stepping_chain),
    }
    yield from _race(own, [tuned(postgres, peer, "load_chains", COUNT // 2) for peer in ("absurd", "dbos")])


def fan_out(postgres):
    own = {"10,000 children and a final step": partial(our_fan_out, postgres)}
    with Redis() as redis:
        sizes = {"dramatiq": COUNT + 2, "celery": COUNT // 4}
        yield from _race(own, [tuned(redis, peer, "fan_out", count) for peer, count in sizes.items()])


def keyed(postgres):
    own = {"1,000 keys, one job at a time each": partial(our_keyed, postgres)}
    with Redis() as redis:
        peers = [tuned(redis, "docket", "load_keyed", COUNT), tuned(postgres, "dbos", "load_keyed", COUNT // 2)]
        yield from _race(own, peers)
