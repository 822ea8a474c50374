"""Jobs with concurrency keys, one at a time on each key."""

from functools import partial
from itertools import pairwise

from benchmarks import app as ours
from benchmarks.arena import arena, medians
from benchmarks.report import Figure, databases
from benchmarks.shapes import KEYS

JOBS = 30 * KEYS


def in_order(times: dict[int, float]) -> None:
    lines = ([times[n] for n in range(key, len(times), KEYS)] for key in range(KEYS))
    assert all(a <= b for line in lines for a, b in pairwise(line)), "a key's jobs ran out of order"


def our_keyed_drain(server, blocked: int = 0) -> float:
    """`blocked` jobs wait on one more key, whose place is taken by a job that no worker has a handler for."""
    with arena(server) as place:
        if blocked:
            ours.app.enqueue("undefined", concurrency_key=f"key:{KEYS}")
            ours.keyed.enqueue_many({"n": -1, "key": KEYS} for _ in range(blocked))
        ours.keyed.enqueue_many({"n": n, "key": n % KEYS} for n in range(JOBS))
        return place.drain(JOBS, check=in_order)


def keys(postgres):
    for name, server in databases(postgres):
        for label, blocked in (("", 0), (", beside a key with 100,000 waiting", 100_000)):
            rate = medians(partial(our_keyed_drain, server, blocked))
            yield Figure(f"{KEYS:,} keys, one job at a time each{label}, {name}", *rate, "jobs/s")
