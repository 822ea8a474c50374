"""How soon a burst of jobs starts, and in how much memory, when the app is slow to import and large."""

import time

import psutil

from benchmarks import app as ours
from benchmarks import stamps
from benchmarks.arena import arena
from benchmarks.report import Figure
from tests.support.nodes import Node

JOBS = 16


def heavy_import(postgres):
    with (
        arena() as place,
        Node(place.folder, "-A", "benchmarks.heavy_app", "worker", "--grace", 0, env=place.env) as node,
    ):
        node.wait_ready()
        ours.app.jobs.wait(ours.app.enqueue("predict", {"n": JOBS}).id, 120)
        enqueued = time.time()
        for n in range(JOBS):
            ours.app.enqueue("predict", {"n": n, "seconds": 60})
        stamps.wait_for(place.stamps, JOBS + 1)
        last = max(stamps.read(place.stamps).values())
        worker = psutil.Process(node.pid)
        family = [process.memory_full_info() for process in worker.children(recursive=True)]
        own = worker.memory_full_info()
    yield Figure(f"Django and 300 MB: enqueue to the last start of {JOBS} jobs, SQLite", 1000 * (last - enqueued), "ms")
    yield Figure("One process that has imported that app (RSS)", max(each.rss for each in family) / 2**20, "MB")
    whole = sum(each.pss for each in (own, *family))
    yield Figure(f"The worker, its fork server and the {JOBS} children (PSS)", whole / 2**20, "MB")
