"""pydocket on Redis, with one job at a time for each key, and no record of finished jobs."""

from datetime import timedelta

from docket import ConcurrencyLimit, Docket, Worker

from benchmarks.peers import URL
from benchmarks.shapes import KEYS
from benchmarks.stamps import stamp

ONE_PER_KEY = ConcurrencyLimit("key", 1)
POLL = timedelta(milliseconds=10)


async def keyed(n: int, key: int, limit: ConcurrencyLimit = ONE_PER_KEY) -> None:
    stamp(n)


def _docket() -> Docket:
    return Docket(name="bench", url=URL, execution_ttl=timedelta(0))


async def load_keyed(count: str) -> None:
    async with _docket() as docket:
        await docket.add_many(docket.call(keyed)(n, key=n % KEYS) for n in range(int(count)))


async def work(concurrency: str) -> None:
    settings = {"concurrency": int(concurrency), "minimum_check_interval": POLL, "scheduling_resolution": POLL}
    async with _docket() as docket, Worker(docket, **settings) as worker:
        docket.register(keyed)
        await worker.run_forever()
