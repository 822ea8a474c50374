"""Procrastinate on PostgreSQL."""

import os

from procrastinate import App, PsycopgConnector

from benchmarks.stamps import stamp

app = App(connector=PsycopgConnector(conninfo=os.environ["BENCH_URL"]))


@app.task(name="noop")
async def noop(n: int) -> None:
    stamp(n)


async def load(count: str) -> None:
    async with app.open_async():
        await app.schema_manager.apply_schema_async()
        await noop.batch_defer_async(*({"n": n} for n in range(int(count))))
        await app.connector.execute_query_async("ANALYZE")


async def work() -> None:
    async with app.open_async():
        await app.run_worker_async(concurrency=10)
