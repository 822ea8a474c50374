"""Celery on a Redis that keeps nothing on disk, with no results stored."""

import os

from celery import Celery

from benchmarks.stamps import stamp

app = Celery(broker=os.environ["BENCH_BROKER"])
app.conf.update(task_ignore_result=True, worker_prefetch_multiplier=100)
noop = app.task(name="noop")(stamp)


def load(count: str) -> None:
    with app.producer_or_acquire() as producer:
        for n in range(int(count)):
            noop.apply_async((n,), producer=producer)


def work() -> None:
    quiet = ["--loglevel=ERROR", "--without-gossip", "--without-mingle", "--without-heartbeat"]
    app.worker_main(["--quiet", "worker", "--pool=solo", f"--hostname=w{os.getpid()}", *quiet])
