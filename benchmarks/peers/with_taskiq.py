"""taskiq on Redis streams, its broker that acknowledges jobs."""

import asyncio

from taskiq.receiver import Receiver
from taskiq_redis import RedisStreamBroker

from benchmarks.peers import URL
from benchmarks.stamps import stamp

broker = RedisStreamBroker(URL, consumer_id="0")


@broker.task("noop")
async def noop(n: int) -> None:
    stamp(n)


async def load(count: str) -> None:
    await broker.startup()
    for n in range(int(count)):
        await noop.kiq(n)
    await broker.shutdown()


async def work(batch: str) -> None:
    broker.is_worker_process, broker.count = True, int(batch)
    receiver = Receiver(broker, validate_params=False, max_async_tasks=int(batch), max_prefetch=int(batch))
    await receiver.listen(asyncio.Event())
