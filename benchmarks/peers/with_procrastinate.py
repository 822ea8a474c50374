"""Procrastinate on PostgreSQL."""

from procrastinate import App, PsycopgConnector

from benchmarks.peers import URL
from benchmarks.stamps import stamp

app = App(connector=PsycopgConnector(conninfo=URL))


@app.task(name="noop")
async def noop(n: int) -> None:
    stamp(n)


async def load(count: str) -> None:
    async with app.open_async():
        await app.schema_manager.apply_schema_async()
        await noop.batch_defer_async(*({"n": n} for n in range(int(count))))


async def work(concurrency: str) -> None:
    async with app.open_async():
        await app.run_worker_async(concurrency=int(concurrency), listen_notify=False)
