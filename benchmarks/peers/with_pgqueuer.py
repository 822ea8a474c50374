"""PGQueuer on asyncpg and uvloop, its fastest combination."""

import asyncio
import json
import time

import asyncpg
from pgqueuer import AsyncpgDriver, Queries, QueueManager

from benchmarks.peers import URL
from benchmarks.stamps import stamp


async def _queries() -> Queries:
    return Queries(AsyncpgDriver(await asyncpg.connect(URL)))


async def load(count: str, batch: str = "10000") -> float:
    """Return the seconds that enqueueing took."""
    queries = await _queries()
    await queries.install()
    started = time.perf_counter()
    for first in range(0, int(count), int(batch)):
        payloads = [b"%d" % n for n in range(first, min(first + int(batch), int(count)))]
        await queries.enqueue(["noop"] * len(payloads), payloads, [0] * len(payloads))
    return time.perf_counter() - started


async def trickle(count: str, pause: str) -> str:
    """Enqueue one at a time, and return when each call began."""
    queries, sent = await _queries(), []
    for n in range(int(count)):
        await asyncio.sleep(float(pause))
        sent.append(time.time())
        await queries.enqueue("noop", b"%d" % n)
    return json.dumps(sent)


async def work(batch: str = "") -> None:
    manager = QueueManager(await _queries())

    @manager.entrypoint("noop")
    async def noop(job) -> None:
        stamp(int(job.payload))

    await manager.run(**{"batch_size": int(batch)} if batch else {})
