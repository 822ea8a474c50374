"""Celery on Redis. Only a chord's children store results, which it needs in order to count them."""

import os
import warnings

from celery import Celery, chain, chord

from benchmarks.peers import URL, chains
from benchmarks.stamps import stamp

app = Celery(broker=URL, backend=URL)
app.conf.update(task_ignore_result=True, worker_disable_rate_limits=True, worker_enable_remote_control=False)
noop = app.task(name="noop")(stamp)
counted = app.task(name="counted", ignore_result=False)(stamp)


@app.task(name="parent")
def parent(count: int) -> None:
    stamp(0)
    chord(counted.s(n) for n in range(1, count - 1))(noop.si(count - 1))


def load(count: str) -> None:
    with app.producer_or_acquire() as producer:
        for n in range(int(count)):
            noop.apply_async((n,), producer=producer)


def load_chains(count: str) -> None:
    for steps in chains(count):
        chain(*map(noop.si, steps)).delay()


def fan_out(count: str) -> None:
    parent.delay(int(count))


def work(prefetch: str, acks: str) -> None:
    app.conf.update(worker_prefetch_multiplier=int(prefetch), task_acks_late=acks == "late")
    warnings.filterwarnings("ignore", "You're running the worker with superuser")
    quiet = ["--loglevel=ERROR", "--without-gossip", "--without-mingle", "--without-heartbeat"]
    app.worker_main(["--quiet", "worker", "--pool=solo", "--concurrency=1", f"--hostname=w{os.getpid()}", *quiet])
