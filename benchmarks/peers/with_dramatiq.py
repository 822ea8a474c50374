"""Dramatiq on Redis: pipelines for chains, and a group with a callback for a fan-out."""

import signal

import dramatiq
from dramatiq.brokers.redis import RedisBroker
from dramatiq.middleware import GroupCallbacks
from dramatiq.rate_limits.backends import RedisBackend

from benchmarks.peers import URL, chains
from benchmarks.stamps import stamp

broker = RedisBroker(url=URL)
broker.add_middleware(GroupCallbacks(RedisBackend(url=URL)))
dramatiq.set_broker(broker)
noop = dramatiq.actor(stamp, actor_name="noop")


@dramatiq.actor
def parent(count: int) -> None:
    stamp(0)
    children = dramatiq.group(map(noop.message, range(1, count - 1)))
    children.add_completion_callback(noop.message(count - 1))
    children.run()


def load(count: str) -> None:
    for n in range(int(count)):
        noop.send(n)


def load_chains(count: str) -> None:
    for steps in chains(count):
        dramatiq.pipeline(noop.message_with_options(args=(n,), pipe_ignore=True) for n in steps).run()


def fan_out(count: str) -> None:
    parent.send(int(count))


def work(prefetch: str) -> None:
    worker = dramatiq.Worker(broker, worker_threads=1, worker_timeout=50)
    worker.queue_prefetch = int(prefetch)
    broker.emit_after("process_boot")
    worker.start()
    signal.pause()
