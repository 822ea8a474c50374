"""awa-pg on PostgreSQL, with its queue storage engine."""

import asyncio
from dataclasses import dataclass

from awa import AsyncClient

from benchmarks.peers import URL
from benchmarks.stamps import stamp

BATCH = 10_000


@dataclass
class Noop:
    n: int


async def load(count: str) -> None:
    client, jobs = AsyncClient(URL), [Noop(n) for n in range(int(count))]
    await client.migrate()
    await client.install_queue_storage()
    for first in range(0, len(jobs), BATCH):
        await client.enqueue_many_copy(jobs[first : first + BATCH], queue="bench")
    await client.close()


async def work(batch: str) -> None:
    client = AsyncClient(URL, max_connections=20)

    @client.task(Noop, queue="bench")
    async def noop(job) -> None:
        stamp(job.args.n)

    await client.start([{"name": "bench", "max_workers": 4096, "claim_batch_size": int(batch)}], poll_interval_ms=20)
    await asyncio.Event().wait()
