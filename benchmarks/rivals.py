"""Run a peer on one shape of work, at the best of the settings tried."""

import time
from functools import partial

from benchmarks.arena import arena
from benchmarks.shapes import any_order, fanned_in, in_chains

# How long workers get to start, where the work arrives after them.
WARM_UP = 3

_ORDERS = {"load_chains": in_chains, "fan_out": fanned_in}

# For each peer: its name, what its settings mean, and those to try. The first setting is the number of processes.
PEERS = {
    "pgqueuer": ("PGQueuer", "batches of {:,}", [(2, 500), (2, 1000), (2, 2000), (3, 1000)]),
    "huey": ("Huey with fsync", "{} {}", [(1, 1, "thread"), (1, 2, "thread"), (1, 2, "process")]),
    "celery": (
        "Celery",
        "prefetch {:,}, {} acks",
        [(2, 100, "early"), (2, 100, "late"), (2, 1000, "late"), (3, 100, "late")],
    ),
    "procrastinate": ("Procrastinate", "concurrency {}", [(2, 4), (2, 16), (3, 8)]),
    "dramatiq": ("Dramatiq", "prefetch {:,}", [(2, 1000), (3, 1000), (2, 100)]),
    "taskiq": ("taskiq", "batches of {:,}", [(2, 100), (2, 500)]),
    "awa": ("awa-pg", "batches of {:,}", [(1, 512), (2, 512)]),
    "docket": ("pydocket", "concurrency {}", [(2, 20), (2, 50)]),
    "absurd": ("Absurd", "", [(2,), (4,), (6,)]),
    "dbos": ("DBOS", "", [(2,), (3,)]),
}


def peer_rate(server, peer, verb, count, processes, *settings):
    """`verb` is the peer's function that enqueues. A fan-out starts on warm workers, and all else before them."""
    with arena(server) as place:
        if verb != "fan_out":
            place.call_peer(peer, verb, count)
            place.analyse()
        with place.peer_workers(peer, processes, *settings):
            if verb == "fan_out":
                time.sleep(WARM_UP)
                place.call_peer(peer, verb, count)
            return place.rate(count, _ORDERS.get(verb, any_order))


def best(candidates):
    """Try each labelled measure once, and return the fastest."""
    return max(candidates.items(), key=lambda item: item[1]())


def tuned(server, peer, verb, count):
    """Return the label and the measure of the peer at its best."""
    name, meaning, choices = PEERS[peer]

    def label(processes, *settings):
        return ", ".join(filter(None, [name, meaning.format(*settings), in_processes(processes)]))

    return best({label(*each): partial(peer_rate, server, peer, verb, count, *each) for each in choices})


def in_processes(count):
    return f"{count} process{'es' * (count > 1)}"
