"""The Tickwatch app under test, with default options except where a workload is about an option."""

import asyncio
import os
import time

from benchmarks.stamps import stamp
from tickwatch import Scheduler, current_job

app = Scheduler()


@app.task
def plain(n: int, padding: str = "") -> None:
    stamp(n)


@app.task
async def awaited(n: int) -> None:
    stamp(n)


@app.task
def chatty(n: int) -> None:
    print("Working on", n)
    stamp(n)


@app.task(retry_delay=0)
def flaky(n: int) -> None:
    if n % 10 == 0 and current_job().attempt == 1:
        raise ValueError("one in ten fails once")
    stamp(n)


@app.task(max_concurrency=8)
def capped(n: int) -> None:
    stamp(n)


@app.task(max_concurrency=8)
async def async_capped(n: int) -> None:
    stamp(n)


@app.task(rate_limit="1000000/s")
def rated(n: int) -> None:
    stamp(n)


@app.task(concurrency_key="key:{key}")
def keyed(n: int, key: int) -> None:
    stamp(n)


@app.task(max_attempts=1)
def only_once(n: int) -> None:
    stamp(n)


@app.task
def sleeper(n: int) -> None:
    stamp(n)
    time.sleep(0.05)


capped_sleeper = app.task(name="capped_sleeper", max_concurrency=8)(sleeper.__wrapped__)


@app.task
async def async_sleeper(n: int) -> None:
    stamp(n)
    await asyncio.sleep(0.05)


@app.task
def cruncher(n: int) -> None:
    until = time.thread_time() + 0.02
    while time.thread_time() < until:
        pass
    stamp(n)


many = [
    app.task(name=f"handler{number}", queue=f"queue{number % 5}")(plain.__wrapped__)
    for number in range(int(os.environ.get("BENCH_HANDLERS", 0)))
]

if os.environ.get("BENCH_CRON"):

    @app.task(cron="* * * * * *")
    def each_second() -> None:
        stamp(int(current_job().tick.timestamp()))
